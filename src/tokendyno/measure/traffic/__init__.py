"""What is sent: generated prompts, conversations and recorded traffic. `load/` is how it is sent."""
