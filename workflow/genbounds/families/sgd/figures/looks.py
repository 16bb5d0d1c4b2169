"""Each bound's name and colour, which are the same in every figure."""

import math

from genbounds.families.sgd.quantities import QUANTITIES
from genbounds.report import style

NAMES = {quantity.name: quantity.label for quantity in QUANTITIES}
NAMES |= {"gap": style.GAP["label"], "hold_out": "Hold-out estimate"}
COLOURS = {
    **dict.fromkeys(["wang_mao", "wang_mao_pop"], style.RED),
    **dict.fromkeys(["neu_isotropic", "neu_isotropic_pop"], style.ORANGE),
    "omniscient": style.BLUE,
}
FURTHER_COLOURS = [style.GREEN, style.PURPLE, style.BROWN, style.GREY, style.PINK, style.YELLOW]


def bound_name(bound: str, lam: float = math.nan) -> str:
    name = NAMES.get(bound, bound)
    return name if math.isnan(lam) else f"{name}, λ = {style.number(lam)}"
