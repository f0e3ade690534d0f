"""Holds kernelfit's rules against real drivers. docs/measured.md says how to add a GPU's record."""
