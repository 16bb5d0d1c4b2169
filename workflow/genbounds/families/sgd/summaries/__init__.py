"""Small text files that stand for finished cells, so that results outlive their cache.

Planning reads them, so nothing here imports torch or pandas.
"""
