"""Reads a table of examples as people save it. Nothing that could mean two things is guessed."""
