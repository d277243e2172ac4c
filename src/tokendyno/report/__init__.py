"""Verdicts and findings for people and for other tools, one file a format."""
