"""The figures, tables and verdicts, from data frames of results."""
