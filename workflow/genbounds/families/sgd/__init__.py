"""The bounds for SGD of Peng et al. 2025: Propositions 1 and 2, and Theorem 2."""
