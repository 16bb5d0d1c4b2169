"""The target `contrasts`."""
