"""Small text files that hold the results of finished cells, so that they outlive the cache.

Planning reads them, so nothing here imports torch or pandas.
"""
