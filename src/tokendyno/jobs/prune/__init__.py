"""Removes old results, and never what is still needed."""
