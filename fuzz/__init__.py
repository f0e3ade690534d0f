"""Coverage-guided fuzzing of every parser, with atheris: `python -m fuzz NAME SECONDS`."""
