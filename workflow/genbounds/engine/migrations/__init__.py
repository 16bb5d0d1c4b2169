"""Brings a cache that an earlier release wrote up to date.

`upgrade` is the one entry, which the runner calls before a run's jobs. `jobs` has the parts that
need torch, which run in other processes. Old formats that need no change on disk are read beside
the present ones, by `cache/released_keys.py` and `families/sgd/summaries/released.py`.
"""
