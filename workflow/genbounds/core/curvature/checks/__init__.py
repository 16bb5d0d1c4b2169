"""Validates, on a few examples, the properties of a model that the estimators rely on.

A list of known layers would always miss one, so nothing here asks what a model is made of.
"""
