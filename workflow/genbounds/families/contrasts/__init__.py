"""Comparisons of the arms of a sweep, paired by seed."""
