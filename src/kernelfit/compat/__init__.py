"""What a driver loads. Pure rules, with no I/O."""
