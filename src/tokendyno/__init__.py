"""A dynamometer for LLM inference engines. docs/api.md says what is public."""

__version__ = "0.1.0"
