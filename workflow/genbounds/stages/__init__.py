"""The workflow's jobs. Each is a function, named for its rule, from inputs to an output."""
