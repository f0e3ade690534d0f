"""Speed and memory, each beside a peer in the same run. docs/figures.md has the method and the results."""
