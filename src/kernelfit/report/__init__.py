"""Results to text, JSON, Markdown and HTML."""
