"""The quantity that each certificate method reports, and the counts behind it."""

import math

from genbounds.report.quantities import ERROR, Quantity


def _certificate(name: str, label: str, held_out: str = "none") -> Quantity:
    return Quantity(name, label, "high_probability", ERROR, held_out, about="test error")


PICK_TO_LEARN = _certificate("pick_to_learn", "Pick-to-Learn")
DATA_FREE = _certificate("pac_bayes", "PAC-Bayes, data-free prior")
LEARNED_PRIOR = _certificate(
    "pac_bayes_learned", "PAC-Bayes, learned prior", "training examples, from the prior"
)
COMPRESSION = _certificate("compression", "Compression")
HOLD_OUT = _certificate("hold_out", "Ordinary model, by hold-out", "validation probe test")
DISAGREEMENT = _certificate("disagreement", "Ordinary model, by disagreement")

QUANTITIES = (PICK_TO_LEARN, DATA_FREE, LEARNED_PRIOR, COMPRESSION, HOLD_OUT, DISAGREEMENT)
COUNTS = (
    "picks",
    "k",
    "kl",
    "certified_on",
    "errors",
    "draws",
    "disagreements",
    "unlabelled",
    "bits",
)
"""The names of the counts that a certificate may be computed from."""


def in_per_cent(certificate: float) -> str:
    """Formats a certificate as a percentage, rounded up so that what is printed still holds."""
    return f"{math.ceil(1e4 * certificate) / 100:.2f}%"
