"""Each bound's name and colour, which are the same in every figure."""

import itertools
import math
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from genbounds.families.sgd.quantities import (
    APPROXIMATED,
    BY_NAME,
    DESCRIPTION,
    EXACT,
    IN_ERROR,
    QUANTITIES,
    SHAPED,
    SHORT_NAMES,
    is_of_the_gap,
)
from genbounds.report import appearance, style
from genbounds.report.quantities import ERROR

NAMES = {quantity.name: quantity.label for quantity in QUANTITIES}
NAMES |= {"gap": style.GAP["label"], "hold_out": "Hold-out estimate"}
COLOURS = {
    "omniscient": style.BLUE,
    "neu_isotropic": style.GREEN,
    "wang_mao": style.RED,
    "neu_isotropic_pop": style.GREY,
    "wang_mao_pop": style.BROWN,
    SHAPED: "#004d36",
}
FURTHER_COLOURS = [style.PURPLE, style.ORANGE, style.SKY, style.PINK, style.YELLOW]
KEYS = {
    "omniscient": "Thm. 2 (Peng et al. 2025) moves each model towards the others, the further the "
    "larger λ is.",
    "approximation": "An approximation is the Taylor expansion that the paper plots, which can "
    "fall below the gap.",
}
LOSS_AXES = {
    **dict.fromkeys(("cross_entropy", "logistic"), "loss (nats)"),
    **dict.fromkeys(("next_token", "per_token"), "loss (nats per token)"),
    "squared": "squared error",
}


def key(bounds: Collection[str]) -> str:
    """Returns the sentences with which a footer explains these bounds."""
    topics = {EXACT.get(bound, bound) for bound in bounds}
    topics |= {BY_NAME[bound].kind for bound in bounds if bound in BY_NAME}
    return " ".join(text for topic, text in KEYS.items() if topic in topics)


def bound_name(bound: str, lam: float = math.nan, own_label: str = "") -> str:
    name = appearance.label(bound, own_label or NAMES.get(bound, bound))
    return name if math.isnan(lam) else f"{name}, λ = {style.number(lam)}"


def short_name(bound: str, lam: float = math.nan) -> str:
    """Names a bound without saying whether it is exact or the approximation."""
    return bound_name(bound, lam, SHORT_NAMES.get(bound, ""))


def row_name(row: pd.Series) -> str:
    """Names a row's bound, escaped for a figure."""
    own_label = _details(row).get("bound_label") or NAMES.get(row.bound, row.bound)
    return bound_name(row.bound, row.lam, style.plain(own_label))


def colours(bounds: Iterable[str]) -> dict[str, Any]:
    """Colours the built-in bounds and these. A style sheet's cycle begins with Theorem 2."""
    further = [bound for bound in bounds if bound not in (*COLOURS, *EXACT)]
    usual = COLOURS | dict(zip(further, itertools.cycle(FURTHER_COLOURS)))
    order = sorted(usual, key=lambda bound: bound in COLOURS and bound not in APPROXIMATED)
    found = {bound: appearance.colour(bound, usual[bound], i) for i, bound in enumerate(order)}
    return found | {name: appearance.colour(name, found[of]) for name, of in EXACT.items()}


def marks(bound: str, lam: float, lambdas: list[float]) -> dict[str, Any]:
    """Chooses a line's markers. Theorem 2's often coincide, so a smaller λ gets wide, open ones."""
    if bound in EXACT:
        look = marks(EXACT[bound], lam, lambdas)
        return look | {"marker": "*", "markersize": 9, "linewidth": 2.4}
    if math.isnan(lam):
        marker = "^" if bound.startswith("wang_mao") else "v" if bound in COLOURS else "P"
        return {"marker": marker}
    rank = lambdas.index(lam)
    look = {
        "marker": style.MARKERS[rank % len(style.MARKERS)],
        "linestyle": ["-", "-.", ":"][rank % 3],
    }
    return {**look, "markerfacecolor": "none", "markersize": 6} if rank else look


def loss_axis(rows: pd.DataFrame) -> str:
    criteria = set(rows.criterion) if "criterion" in rows else {"cross_entropy"}
    names = {LOSS_AXES.get(criterion, "loss") for criterion in criteria}
    return appearance.label("loss_axis", names.pop() if len(names) == 1 else "loss")


def axis_labels(rows: pd.DataFrame) -> pd.Series:
    """Labels each row's axis. Other units and other kinds do not share the gap's axis."""
    usual = loss_axis(rows)

    def axis(row: pd.Series) -> str:
        details = _details(row)
        if is_of_the_gap(details):
            return usual
        units = details.get("units", "")
        kind = details.get("kind", "expected").replace("_", " ")
        words = [units] if kind == "expected" else [units, kind]
        return style.plain(", ".join(filter(None, words)))

    return pd.Series([axis(row) for _, row in rows.iterrows()], rows.index, dtype=str)


def shares_the_gaps_axis(rows: pd.DataFrame) -> pd.Series:
    shares = [is_of_the_gap(_details(row)) for _, row in rows.iterrows()]
    return pd.Series(shares, rows.index, dtype=bool)


def _details(row: pd.Series) -> dict[str, str]:
    """Returns a row's label, units and kind. A built-in bound has only units, if in 0-1 error."""
    if row.get("bound") in BY_NAME:
        return {"units": ERROR} if row.bound in IN_ERROR else {}
    return {name: text for name in DESCRIPTION if isinstance(text := row.get(name), str) and text}
