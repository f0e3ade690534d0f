"""The project's words as frozen values, and its error types."""
