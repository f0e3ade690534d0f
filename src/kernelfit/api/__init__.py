"""One typed function a command."""
