"""Section 5 and Appendix D of Peng et al. 2025, which the paper proves without evaluating."""
