"""Builds, calls and copies models: the papers' networks and the user's own."""
