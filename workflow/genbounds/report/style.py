"""One look for every figure: colours, labels, axes and captions."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from genbounds.core.intervals import Estimate
from genbounds.core.settings.problem import TITLES
from genbounds.core.system import atomic
from genbounds.report import appearance

PANEL = (2.9, 2.5)
USUAL_FONT_SIZE = 12 * 0.8
"""Seaborn's font size for a paper, in points."""
CHARACTERS_PER_INCH = 13.8
"""How densely tick labels are set at that size."""
_PALETTE = sns.color_palette("colorblind")
BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, YELLOW, SKY = _PALETTE
GAP: dict[str, Any] = {
    "label": "Measured gap",
    "color": "black",
    "linestyle": "--",
    "marker": "x",
    "zorder": 5,
}
BARS = "Bars are 95% confidence intervals, where those can be estimated."
LONGEST_LABEL = 17
MARKERS = "osD^v<>ph*"
SETTINGS = {
    "lr": "learning rate",
    "n": "examples per model",
    "grid": "learning rate and batch size",
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@contextmanager
def canvas(
    paths: Sequence[Path],
    rows: int,
    columns: int,
    title: str,
    footer: str,
    panel: tuple[float, float] = PANEL,
    caption: str = "",
) -> Iterator[Any]:
    """Gives a grid of axes, then adds the title, legend and footer and saves the figure.

    The footer explains the labels. The caption says what to look for; it is stored in the PNG,
    where the report finds it.
    """
    with mpl.rc_context(appearance.theme()):
        width, height = appearance.figure_size(rows, columns, panel)
        figure = Figure((width, height), layout="constrained")
        axes = figure.subplots(rows, columns, squeeze=False)
        yield axes
        chosen = appearance.current()
        if chosen.title:
            figure.suptitle(
                plain(textwrap.fill(title, round(11 * width / _font_scale()))),
                fontweight="bold",
                y=1 + 0.08 / figure.get_figheight(),
                va="bottom",
                in_layout=False,
            )
        extras = _legend_and_footer(figure, footer if chosen.footer else "", width)
        extras += [*figure.get_default_bbox_extra_artists(), *figure.texts]
        for path in paths:
            kind = path.suffix[1:]
            metadata = {"CreationDate": None} if kind == "pdf" else {"Description": caption}
            with atomic(path) as temporary:
                figure.savefig(
                    temporary,
                    format=kind,
                    pad_inches=0.03 if chosen.width else None,
                    metadata=metadata,
                    bbox_inches="tight",
                    bbox_extra_artists=extras,
                )
            if path != paths[-1]:
                figure.set_layout_engine("none")  # the next file keeps this one's layout


def _legend_and_footer(figure: Figure, footer: str, width: float) -> list[Any]:
    """Adds the legend and the footer below the panels, where they can cover nothing."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        if not ax.get_legend():
            handles, labels = ax.get_legend_handles_labels()
            entries.update(zip(labels, handles, strict=True))
    anchor: Any = figure.transFigure
    artists: list[Any] = []
    if entries:
        fitting = max(1, int(width / _font_scale() / (0.65 + 0.065 * max(map(len, entries)))))
        columns = math.ceil(len(entries) / math.ceil(len(entries) / fitting))
        anchor = figure.legend(
            list(entries.values()),
            list(entries),
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            ncols=columns,
            frameon=False,
        )
        anchor.set_in_layout(False)
        artists.append(anchor)
    text = plain("\n".join(textwrap.fill(line, round(17 * width)) for line in footer.splitlines()))
    note = mpl.text.Annotation(
        text,
        (0.5, 0),
        (0, -3),
        anchor,
        "offset points",
        ha="center",
        va="top",
        fontsize=7,
        color="0.3",
    )
    note.set_in_layout(False)
    return [*artists, figure.add_artist(note)]


def _font_scale() -> float:
    return mpl.rcParams["font.size"] / USUAL_FONT_SIZE


def images(stem: Path) -> list[Path]:
    return [stem.with_name(f"{stem.name}.{kind}") for kind in ("png", "pdf")]


def curve(ax: Axes, x: Any, estimate: Estimate, **style: Any) -> None:
    """Plots a line with its 95% intervals, as `BARS` tells the reader."""
    defaults: dict[str, Any] = {
        "marker": "o",
        "markersize": 3.5,
        "linewidth": 1.3,
        "elinewidth": 0.7,
        "capsize": 1.5,
    }
    values = np.atleast_1d(np.asarray(estimate.value, float))
    ax.errorbar(x, values, bar_lengths(estimate), **defaults | style)


def bar_lengths(estimate: Estimate) -> np.ndarray:
    """Returns the lengths below and above each value, for `errorbar`. A blank interval has none."""
    value, _, low, high = (np.atleast_1d(np.asarray(part, float)) for part in estimate)
    return np.abs(np.broadcast_arrays(value - low, high - value))


def gap_look() -> dict[str, Any]:
    chosen = {"label": appearance.label("gap", GAP["label"])}
    return GAP | chosen | {"color": appearance.colour("gap", GAP["color"])}


def scale_y(ax: Axes, values: Any, symmetric: bool = False) -> None:
    """Chooses the y scale: log if the values span decades, and symlog if some are not positive."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    sizes = np.abs(values[values != 0])
    if not sizes.size or (sizes.max() < 10 * sizes.min() and not symmetric):
        linear_y(ax)
    elif values.min() > 0 and not symmetric:
        ax.set_yscale("log")
        ax.set_ylim(values.min() / 1.6, values.max() * 1.6)
        ax.yaxis.set_major_formatter(FuncFormatter(_log_tick))
        ax.yaxis.set_minor_formatter(NullFormatter())
        if sizes.max() < 100 * sizes.min():
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        linear = 10 ** math.floor(math.log10(max(np.quantile(sizes, 0.1), sizes.max() / 1e4)))
        ax.set_yscale("symlog", linthresh=linear)
        ax.axhline(0, color="0.6", linewidth=0.6, zorder=1)


def linear_y(ax: Axes) -> None:
    ax.ticklabel_format(axis="y", scilimits=(-2, 4), useMathText=True, useOffset=False)


def _log_tick(value: float, _: int) -> str:
    if 1e-3 <= value < 1e4:
        return f"{value:g}"
    digit, exponent = f"{value:.0e}".split("e")
    return f"{digit}×{number(10.0 ** int(exponent))}".removeprefix("1×")


def place_x(ax: Axes, values: pd.Series, label: str) -> dict[Any, Any]:
    """Puts a tick at each swept value, and returns their positions.

    Values that span decades get a log axis. Words, and decades together with 0, are evenly spaced.
    """
    numeric = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    ticks = sorted(values.unique(), key=None if numeric else str)
    positive = [tick for tick in ticks if numeric and tick > 0]
    wide = bool(positive) and max(positive) >= 8 * min(positive)
    if wide and len(positive) == len(ticks):
        ax.set_xscale("log")
        ax.xaxis.set_minor_locator(NullLocator())
    even = not numeric or (wide and len(positive) < len(ticks))
    positions = {tick: index if even else tick for index, tick in enumerate(ticks)}
    labels = shortened([number(tick, beside=ticks) for tick in ticks])
    upright = sum(map(len, labels)) > 20
    places = ax.xaxis.get_transform().transform(np.array([*positions.values()], float))
    widths = [1 if upright else len(text) for text in labels]
    shown = _uncrowded(places, widths, _characters_across(ax))
    labels = [plain(text) if index in shown else "" for index, text in enumerate(labels)]
    ax.set_xticks(list(positions.values()), labels, rotation=90 if upright else 0)
    ax.set_xlabel(label)
    return positions


def dodged(ax: Axes, positions: pd.Series, steps: float, lines: int) -> pd.Series:
    """Moves a line a little along the axis, so that the bars of several do not hide each other."""
    scale = ax.xaxis.get_transform()
    places = scale.transform(positions.to_numpy(float))
    step = (np.ptp(places) or 1) * min(0.02, 0.1 / lines)
    return pd.Series(scale.inverted().transform(places + steps * step), positions.index)


def _characters_across(ax: Axes) -> float:
    inches = ax.bbox.width / ax.figure.dpi
    return inches * CHARACTERS_PER_INCH / _font_scale()


def _uncrowded(places: np.ndarray, widths: Sequence[int], characters: float) -> list[int]:
    """Picks the labels that fit side by side, shortest first. Widths are in characters."""
    character = np.ptp(places) / characters
    shown: list[int] = []
    for i in sorted(range(len(widths)), key=widths.__getitem__):
        free = (abs(places[i] - places[j]) - character * (widths[i] + widths[j]) / 2 for j in shown)
        if all(space >= character / 3 for space in free):
            shown.append(i)
    return shown


def number(value: Any, beside: Iterable[Any] = ()) -> str:
    """Formats 1000 as 10³ and 0.005 as itself. Anything else is shown as text.

    Beside a number such as 0.005, 0.001 is a decimal too, so that the two compare at a glance.
    """
    if not _is_number(value):
        return str(value)
    decimal = f"{value:g}"
    if not _is_power_of_ten(value) or 1e-3 < value < 1e3:
        return decimal
    others = [other for other in beside if _is_number(other) and other > 0]
    if "e" not in decimal and not all(map(_is_power_of_ten, others)):
        return decimal
    return "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)


def shortened(texts: Sequence[str]) -> list[str]:
    """Shortens long labels, to leave space for the panels. Those that differ stay different."""
    if max(map(len, texts), default=0) <= LONGEST_LABEL:
        return list(texts)
    half = LONGEST_LABEL // 2
    cut = [
        text if len(text) <= LONGEST_LABEL else f"{text[:half]}…{text[-half:]}" for text in texts
    ]
    if len(set(cut)) == len(set(texts)):
        return cut
    return [
        f"{text} ({sorted(set(texts)).index(whole) + 1})"
        for text, whole in zip(cut, texts, strict=True)
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def _is_power_of_ten(value: float) -> bool:
    return 0 < value < math.inf and math.isclose(math.log10(value), round(math.log10(value)))


def setting_name(setting: str) -> str:
    usual = SETTINGS.get(setting, setting.rpartition("_args.")[2].replace("_", " "))
    return appearance.label(setting, usual)


def data_name(dataset: str) -> str:
    name, comma, classes = dataset.partition(", classes")
    return TITLES.get(name, name) + comma + classes


def origin(preset: str, note: str = "") -> str:
    """Returns a sentence that says which study a figure or table comes from."""
    return f"Preset {preset}: {note}".removesuffix(": ").rstrip(".") + "."


def not_converged(names: Iterable[str]) -> str:
    """Returns a footer's last sentence, which lists the numbers that have not converged, if any."""
    listed = "; ".join(dict.fromkeys(names))
    return f" Not converged: {listed}." if listed else ""


def plain(text: str) -> str:
    """Keeps Matplotlib from reading the user's text as mathematics."""
    return text.replace("$", r"\$")
