"""What each of the family's numbers is."""

from genbounds.families.sgd.settings import SELF_CERTIFIED
from genbounds.scheduling.family import Quantity

LOSSES = {"capped": "capped cross-entropy", "filtered": "filtered cross-entropy"}
"""By the setting `loss`."""
CAPPED = LOSSES["capped"]

QUANTITIES = (
    Quantity("wang_mao", "Prop. 1", "expected", CAPPED),
    Quantity("wang_mao_pop", "Prop. 1, population Hessian", "expected", CAPPED, "probe"),
    Quantity("neu_isotropic", "Prop. 2", "expected", CAPPED),
    Quantity("neu_isotropic_pop", "Prop. 2, population Hessian", "expected", CAPPED, "probe"),
    Quantity("omniscient", "Thm. 2", "expected", CAPPED, "validation probe"),
    Quantity(SELF_CERTIFIED, "Self-certified (heuristic)", "measure", CAPPED),
)
