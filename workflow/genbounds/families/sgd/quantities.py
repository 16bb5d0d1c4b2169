"""Describes each number that the family reports: its label, kind, loss and held-out sets."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from genbounds.core.intervals import Estimate
from genbounds.families.sgd.settings import SELF_CERTIFIED
from genbounds.report.quantities import ERROR, Quantity

LOSSES = {"capped": "capped cross-entropy", "filtered": "filtered cross-entropy"}
"""The name of the loss, by the setting `loss`."""
CRITERIA = {
    "cross_entropy": "cross-entropy",
    "logistic": "cross-entropy",
    "squared": "squared error",
    "next_token": "cross-entropy per token",
    "per_token": "cross-entropy per token",
}
CAPPED = LOSSES["capped"]

APPROXIMATIONS = {
    "wang_mao": "Prop. 1",
    "wang_mao_pop": "Prop. 1, population Hessian",
    "neu_isotropic": "Prop. 2",
    "neu_isotropic_pop": "Prop. 2, population Hessian",
    "omniscient": "Thm. 2",
}
"""The paper's own rows, which take the effect of the noise to second order."""
APPROXIMATED = ("wang_mao", "neu_isotropic", "omniscient")
"""The approximations that also have exact rows."""
SHAPED = "neu_shaped"
"""Proposition 2 with noise that is shaped by the curvature. It has only exact rows."""
SHORT_NAMES = APPROXIMATIONS | {SHAPED: "Prop. 2, shaped noise"}

OTHER_SPLITS = "other_splits"
"""In the column `held_out`: the other models' training sets, which are held out from this one."""
CHECK = "check"
"""In the column `held_out`: labels that are read only to check that `label_free` is a bound."""
HELD_OUT = {
    "wang_mao_pop": "probe",
    "neu_isotropic_pop": "probe",
    "omniscient": f"validation probe {OTHER_SPLITS}",
    SHAPED: f"{OTHER_SPLITS} {CHECK}",
}


def exact_name(bound: str, in_error: bool = False) -> str:
    return f"{bound}_exact_error" if in_error else f"{bound}_exact"


WITH_REAL_NOISE = (*APPROXIMATED, SHAPED)
EXACT = {exact_name(name, in_error): name for in_error in (False, True) for name in WITH_REAL_NOISE}
"""The rows with real noise, each with the name of its bound."""
IN_ERROR = {exact_name(name, in_error=True) for name in WITH_REAL_NOISE}

QUANTITIES = (
    *(
        Quantity(
            name, f"{label} (approximation)", "approximation", CAPPED, HELD_OUT.get(name, "none")
        )
        for name, label in APPROXIMATIONS.items()
    ),
    *(
        Quantity(
            name,
            SHORT_NAMES[of] + (" (exact, 0-1 error)" if name in IN_ERROR else " (exact)"),
            "expected",
            ERROR if name in IN_ERROR else CAPPED,
            HELD_OUT.get(of, CHECK),
        )
        for name, of in EXACT.items()
    ),
    Quantity(SELF_CERTIFIED, "Self-certified (heuristic)", "measure", CAPPED, OTHER_SPLITS),
)
BY_NAME = {quantity.name: quantity for quantity in QUANTITIES}
MODEL_MEASUREMENTS = (
    Quantity("gap", "Gap", "measured", CAPPED, OTHER_SPLITS),
    Quantity("train_loss", "Training loss", "measured", CAPPED),
    Quantity("test_loss", "Test loss", "measured", CAPPED, "test"),
    Quantity("train_accuracy", "Training accuracy", "measured", ERROR),
    Quantity("test_accuracy", "Test accuracy", "measured", ERROR, "test"),
)
"""The plain measurements that a contrast can name."""

DESCRIPTION = ("bound_label", "units", "kind")
"""The columns in which a user's bound describes itself."""


def description(bound: str) -> dict[str, str]:
    """Returns a built-in row's `kind` and `units`. A user's bound is `expected` by default."""
    kind = BY_NAME[bound].kind if bound in BY_NAME else "expected"
    return {"kind": kind} | ({"units": ERROR} if bound in IN_ERROR else {})


def is_of_the_gap(details: Mapping[str, Any]) -> bool:
    """Whether a user's bound can share the gap's axis."""
    has_its_units = details.get("units", "nats").lower() in ("nats", "nat", "loss")
    return has_its_units and details.get("kind", "expected") in ("expected", "approximation")


def loss_name(loss: str, criterion: str) -> str:
    return LOSSES[loss].replace("cross-entropy", CRITERIA.get(criterion, criterion))


def quantity_of(
    row: Mapping[str, Any], loss: str, read_by_theorem_2: str = "validation probe"
) -> Quantity:
    """Describes a row of bounds.csv, with its cell's loss and the held-out sets that it read."""
    bound = row["bound"]
    if bound not in BY_NAME:
        in_loss = is_of_the_gap({"units": row.get("units", "nats")})
        label, kind = row.get("bound_label", bound), row.get("kind", "expected")
        return Quantity(bound, label, kind, loss if in_loss else row["units"])
    quantity = BY_NAME[bound]
    held_out = f"probe {OTHER_SPLITS}" if row.get("form") == "full" else quantity.held_out
    if EXACT.get(bound, bound) == "omniscient":
        held_out = f"{read_by_theorem_2} {OTHER_SPLITS}"
    return replace(quantity, loss=ERROR if bound in IN_ERROR else loss, held_out=held_out)


def common_columns(row: Mapping[str, Any], gap: str = "cross_gap") -> dict[str, Any]:
    """Converts a row of bounds.csv to the common results table's `variant` and `measured`."""
    measured = Estimate.in_columns({gap: math.nan, **row}, gap).columns("measured")
    lam = row.get("lam") or math.nan
    return {"variant": "" if math.isnan(lam) else f"lam={lam:g}", **measured}
