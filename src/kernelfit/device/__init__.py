"""The real driver of this machine."""
