"""Paths to artifacts: folders, archives, environments and images."""
