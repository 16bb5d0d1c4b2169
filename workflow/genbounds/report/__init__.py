"""Figures and tables, from data frames of results."""
