"""Applies the user's choices of colours, labels, fonts and sizes while figures are drawn."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
import seaborn as sns
from matplotlib import font_manager
from matplotlib.mathtext import MathTextParser

from genbounds.core.errors import InputError, suggest
from genbounds.report.settings import Appearance

FONT_SIZE_KEYS = (
    "axes.labelsize",
    "axes.titlesize",
    "xtick.labelsize",
    "ytick.labelsize",
    "legend.fontsize",
)

_current = ContextVar("appearance", default=Appearance())  # noqa: B039 (it is frozen)


@contextmanager
def using(appearance: Appearance) -> Iterator[None]:
    _validate(appearance)
    token = _current.set(appearance)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Appearance:
    return _current.get()


def label(name: str, usual: str) -> str:
    """Returns the user's label, or `usual`. If two names share a label, each name follows it."""
    labels = current().labels
    if (given := labels.get(name.lower())) is None:
        return usual
    return f"{given} ({name})" if [*labels.values()].count(given) > 1 else given


def colour(name: str, usual: Any, position: int | None = None) -> Any:
    """Returns the user's colour, else the one at `position` in the style sheet, else `usual`."""
    cycle = style_sheet().get("axes.prop_cycle")
    colours = cycle.by_key().get("color") if cycle else None
    if colours and position is not None:
        usual = colours[position % len(colours)]
    return current().colours.get(name.lower(), usual)


def style_sheet() -> Any:
    name = current().matplotlib
    if name is None:
        return {}
    if Path(name).is_file():
        return mpl.rc_params_from_file(name, use_default_template=False)
    if name not in matplotlib.style.library:
        hint = suggest(name, matplotlib.style.available)
        raise InputError(f"style.matplotlib: {name!r} is neither a file nor a style; {hint}")
    return matplotlib.style.library[name]


def theme() -> Any:
    """Returns Matplotlib's parameters: ours, overridden by the style sheet, then by the study."""
    appearance = current()
    sheet = dict(style_sheet())
    parameters = {
        **sns.axes_style("ticks"),
        **sns.plotting_context("paper"),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.color": "0.92",
        "font.sans-serif": ["DejaVu Sans"],
        "pdf.fonttype": 42,
        "savefig.dpi": 170,
    }
    following_the_font = dict.fromkeys(FONT_SIZE_KEYS, "medium")
    parameters |= (following_the_font if "font.size" in sheet else {}) | sheet
    if appearance.font_size:
        parameters |= following_the_font | {"font.size": appearance.font_size}
    if appearance.font:
        parameters["font.family"] = [appearance.font, "DejaVu Sans"]
    return parameters


def figure_size(rows: int, columns: int, panel: tuple[float, float]) -> tuple[float, float]:
    """Returns the size in inches. A style sheet's size is the whole width, and one row's height."""
    appearance = current()
    width, height = style_sheet().get("figure.figsize", (max(panel[0] * columns, 6.0), panel[1]))
    return appearance.width or width, (appearance.panel_height or height) * rows


def _validate(appearance: Appearance) -> None:
    for name, given in appearance.colours.items():
        if not mpl.colors.is_color_like(given):
            raise InputError(
                f"style.colours.{name}: {given!r} is not a colour; try red or '#1f77b4'"
            )
    for name, text in appearance.labels.items():
        try:
            if mpl.cbook.is_math_text(text):
                MathTextParser("path").parse(text)
        except ValueError:
            raise InputError(f"style.labels.{name}: Matplotlib cannot set {text!r}") from None
    try:
        if appearance.font:
            wanted = font_manager.FontProperties(family=[appearance.font])
            font_manager.findfont(wanted, fallback_to_default=False)
    except ValueError:
        raise InputError(f"style.font: {appearance.font!r} is not installed; try serif") from None
