"""Names and files to machines."""
