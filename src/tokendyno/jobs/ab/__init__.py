"""`tokendyno ab`: which of several ways to serve one case is best."""
