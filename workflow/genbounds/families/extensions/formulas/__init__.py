"""Theorems 3 to 5 of Peng et al. on convex problems, by simulation in NumPy.

The examples are exchangeable, so a mean over the index i is taken at the last one.
"""
