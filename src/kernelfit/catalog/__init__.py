"""Facts about GPUs, drivers, toolkits, OptiX and error codes: data files, and look-ups."""
