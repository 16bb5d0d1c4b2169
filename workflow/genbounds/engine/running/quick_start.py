"""Imported by the fork server alone, before all else.

Imports make no garbage, and looking for some would take a sixth of their time.
"""

import gc

gc.disable()
