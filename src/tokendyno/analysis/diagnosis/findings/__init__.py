"""A finding is a function of a record, named like its kind. It gives evidence and advice, or None."""
