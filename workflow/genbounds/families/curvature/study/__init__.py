"""The targets `alignment` and `curvature`."""
