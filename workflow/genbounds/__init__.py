"""Reproduce, check and extend generalization bounds.

The public names load on first use, so that planning a workflow never imports torch. `__init__.pyi`
lists them.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
