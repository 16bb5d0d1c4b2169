"""Propositions 1 and 2 and Theorem 2 of Peng et al. 2025."""
