"""The supersample bounds as quantities, and the fewest masks that can estimate them."""

from genbounds.report.quantities import ERROR, Quantity

HELD_OUT = "the n unselected examples"

FEWEST_MASKS = 16
"""With fewer masks, the estimates for a learner that memorises are on average over 5% too low."""
TOO_FEW_MASKS = (
    f"the information is estimated by counting, and with fewer than {FEWEST_MASKS} masks that "
    "makes the bounds too small"
)


def _bound(name: str, label: str, about: str = "gap") -> Quantity:
    return Quantity(name, label, "expected", ERROR, HELD_OUT, about)


QUANTITIES = (
    _bound("f_cmi", "f-CMI"),
    _bound("e_cmi", "e-CMI"),
    _bound("ld_cmi", "Loss-difference CMI"),
    _bound("ld_variance", "Loss difference, with variance"),
    _bound("single_weighted", "Single loss, weighted"),
    _bound("single_fast", "Single loss, fast rate"),
    _bound("binary_kl_risk", "Binary KL", "test error"),
    _bound("binary_js_risk", "Binary Jensen-Shannon", "test error"),
)
