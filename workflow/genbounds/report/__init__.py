"""What figures and tables share: a style, markup, and rank correlations."""
