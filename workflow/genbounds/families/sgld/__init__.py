"""The bounds for Langevin dynamics of Negrea et al. 2019, and those that they improve on."""
