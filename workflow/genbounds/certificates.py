"""Guarantees on one model's error or bounded loss, which hold with probability 1 − δ.

Each function checks what it can, and refuses data or a model that would make its result false.
What it cannot check is in the result's `assumptions`. If you keep the best of m runs, pass
`tried=m`.
"""

import lazy_loader

# The names in certificates.pyi load on first use, so that `from_predictions` imports no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub("genbounds", __file__)
