"""Bytes or text to values, one file a format."""
