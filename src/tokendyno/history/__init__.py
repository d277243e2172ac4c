"""What many nights show that one cannot."""
