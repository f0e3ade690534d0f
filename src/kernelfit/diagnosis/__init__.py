"""Failure logs to causes."""
