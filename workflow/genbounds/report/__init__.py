"""The common table of results, and the code that all figures and pages share."""
