"""`genbounds.plot`, which sits above the families because it accepts the tables of them all."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genbounds.core.errors import InputError, suggest
from genbounds.core.intervals import column_names
from genbounds.core.settings.base import check
from genbounds.families.certificates.quantities import COUNTS
from genbounds.families.sgd.figures import looks
from genbounds.families.sgd.figures.redrawing import NOT_SETTINGS, as_results
from genbounds.families.sgd.quantities import BY_NAME, EXACT, IN_ERROR
from genbounds.report import appearance, plotting
from genbounds.report.quantities import ERROR
from genbounds.report.settings import Appearance
from genbounds.report.tables import results_table

CERTIFICATE_COLUMNS = {
    "method": "quantity",
    "certificate": "value",
    "experiment": "variant",
    **dict(zip(column_names("test_error"), column_names("measured"), strict=True)),
}
DESCRIPTIVE = ["dataset", "tried", "n", "share_of_data", "model", "file"]
"""Columns of certificates.csv that differ between experiments, but are not settings to plot."""

NOT_AXES = {*NOT_SETTINGS, *COUNTS, "cell_id", "floor", "reason", "assumptions"}
COLUMN_DEFAULTS = {"family": "", "variant": "", "kind": "expected", "loss": "loss", "about": "gap"}
"""Defaults for the columns that a table of the user's own making may lack."""


def plot(
    table: Any,
    x: str | None = None,
    *,
    lines: str | None = None,
    bounds: Sequence[str] | None = None,
    style: Mapping[str, Any] | str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws each bound beside what it bounds, with 95% intervals.

    Numbers that cannot share an axis, such as a loss and an error rate, get a panel each.

    Args:
        table: any data frame that genbounds returns, or several joined with `pandas.concat`; or a
            study's quantities.csv, bounds.csv, snapshots.csv or certificates.csv. Or a `Spectrum`.
        x: the column for the horizontal axis. By default, the one setting that varies; if none
            does, the bounds are listed one below another. Rows that differ only in `seed` are
            averaged.
        lines: a column with a line for each of its values, and then each bound has a panel of its
            own. By default it is `arm`, if the table has arms and another setting varies too.
        bounds: the names, from the column `quantity`, of those to show. By default, all.
        style: what a study file has under `style`, or the name of a Matplotlib style.
        ax: Matplotlib axes to draw in, in place of a new figure. The SGD bounds in 0-1 error,
            which need a panel of their own, are then left out unless `bounds` names them.

    Returns:
        The figure, for you to change or save.

    Example:
        >>> import numpy as np, pandas as pd, genbounds
        >>> rng = np.random.default_rng(0)
        >>> tables = []
        >>> for n in (20, 80):
        ...     masks, labels = rng.integers(2, size=(30, n)), rng.integers(2, size=(n, 2))
        ...     guesses = rng.integers(2, size=(30, n, 2))
        ...     tables.append(genbounds.supersample_bounds(masks, guesses, labels).assign(n=n))
        >>> figure = genbounds.plot(pd.concat(tables), bounds=["f_cmi", "e_cmi"])
        >>> figure.axes[0].get_xlabel()
        'examples per model'
    """
    chosen = check(
        Appearance, {"matplotlib": style} if isinstance(style, str) else style or {}, "style"
    )
    if not isinstance(table, pd.DataFrame) and hasattr(table, "density"):
        with appearance.using(chosen), mpl.rc_context(appearance.theme()):
            return plotting.draw_spectrum(table, ax)
    rows = _common_rows(table)
    chosen.check_colours([*BY_NAME, *rows.quantity])
    if bounds is not None:
        bounds = [bounds] if isinstance(bounds, str) else bounds
        for name in set(bounds) - (names := set(rows.quantity)):
            raise InputError(f"bounds: the table has no {name!r}; {suggest(name, names)}")
        rows = rows[rows.quantity.isin(bounds)]
    elif ax and not rows.quantity.isin(IN_ERROR).all():
        rows = rows[~rows.quantity.isin(IN_ERROR)]
    if rows.empty:
        raise InputError("the table has no value to draw")
    with appearance.using(chosen), mpl.rc_context(appearance.theme()):
        return plotting.draw(rows, x, lines, ax, looks.colours(rows.quantity.unique()), NOT_AXES)


def _common_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Converts to common rows that have a value, each exact SGD bound above its approximation."""
    if isinstance(table, pd.DataFrame) and {"method", "certificate"} <= {*table}:
        table = _from_certificates(table)
    is_table = isinstance(table, pd.DataFrame) and {"bound", "quantity"} & {*table}
    if not is_table or "value" not in table:
        raise InputError(
            "plot needs one spectrum, or a data frame with the columns value, and quantity or bound"
        )
    if "difference_low" in table:
        raise InputError("this is a contrast's table, whose figure lies beside its file")
    rows = results_table(table.to_dict("records"), table.columns)
    if (lacking := rows.quantity.isna()).any():  # they are from a bounds.csv
        of_cells = as_results(rows.loc[lacking, table.columns])
        rows = results_table([*of_cells, *rows[~lacking].to_dict("records")], rows.columns)
    rows = rows.dropna(subset="value").astype(dict.fromkeys([*COLUMN_DEFAULTS, "label"], object))
    for name, text in (COLUMN_DEFAULTS | {"label": rows.quantity}).items():
        rows[name] = rows[name].where(rows[name].notna(), text)
    pairs = rows.groupby([rows.family, rows.quantity.replace(EXACT), rows.variant], sort=False)
    order = pd.DataFrame({"pair": pairs.ngroup(), "is_second": ~rows.quantity.isin(EXACT)})
    return rows.loc[order.sort_values(["pair", "is_second"], kind="stable").index]


def _from_certificates(table: pd.DataFrame) -> pd.DataFrame:
    """Converts a study's certificates.csv to rows of the common table of results."""
    rows = table.rename(columns=CERTIFICATE_COLUMNS).drop(columns=DESCRIPTIVE, errors="ignore")
    return rows.assign(
        family="certificates", kind="high_probability", loss=ERROR, about="test error"
    )
