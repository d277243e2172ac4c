"""`tokendyno shrink`: from a load that fails to the few requests that make it fail."""
