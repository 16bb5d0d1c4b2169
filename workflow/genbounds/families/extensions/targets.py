"""Writes the tables and figures of the corollaries and of the convex problems.

They are Section 5 and Appendix D of Peng et al. A report's contents are a `Shown`.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from genbounds.core.intervals import Error, Estimate
from genbounds.core.system import write_text
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.family import Report
from genbounds.families.extensions.formulas import fitted_slope
from genbounds.families.extensions.plan import CONVEX_BOUNDS, COROLLARIES, RESULTS
from genbounds.families.sgd.formulas.optimum import Sampled, optimal_bound
from genbounds.families.sgd.formulas.rows import COLUMNS, Row
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.quantities import loss_name
from genbounds.families.sgd.stages.summarising import Measured
from genbounds.report import style, tables
from genbounds.report.quantities import Number, Quantity
from genbounds.report.style import origin

RATES_FOOTER = (
    "In brackets are the fitted slopes. Theorems and equations are numbered as in Peng et al. "
    "2025, whose bound is called omniscient. It shifts the weights by ΔG. L is the loss's "
    "Lipschitz constant, and D the diameter of the domain."
)
COROLLARIES_FOOTER = (
    "The grey band is the gap's interval. The omniscient bound of Peng et al. 2025 shifts the "
    "weights by ΔG, the further the larger λ is. CMI is conditional mutual information."
)
RATES_CAPTION = (
    "Both axes are logarithmic, so a slope is a rate of convergence. A bound has the right rate if "
    "its line is parallel to that of the gap or excess risk which it bounds."
)
COROLLARIES_CAPTION = (
    "Each panel is one variant of Theorem 2. See how far its points lie above the dashed line of "
    "the gap without a shift (left), and how they approach it as λ grows."
)
COLOURS = {
    "unperturbed": style.ORANGE,
    "worst_case": style.GREY,
    "omniscient": style.BLUE,
    "proposition_3": style.BLUE,
    "proposition_4": style.PURPLE,
}
LOOKS: dict[str, dict[str, Any]] = {
    **{bound.name: {"label": bound.label, "color": COLOURS[bound.name]} for bound in CONVEX_BOUNDS},
    "excess_risk": {"label": "Excess risk", "color": style.GREEN},
    "printed_d6": {"label": "Eq. (D.6) as printed: no bound", "color": style.RED, "linestyle": ":"},
    "gap": style.GAP,
}
PANELS: dict[str, tuple[str, list[tuple[str, str, Iterable[str]]]]] = {
    "theorem_3": (
        "Theorem 3: projected subgradient descent on convex Lipschitz losses",
        [("hinge", "Hinge loss", LOOKS), ("linear", "Hard linear instance", LOOKS)],
    ),
    "theorem_4": (
        "Theorem 4: exact empirical risk minimisation",
        [("erm", "Hard linear instance", LOOKS)],
    ),
    "theorem_5": (
        "Theorem 5: SGD on realisable least squares",
        [
            ("smooth", "Gap of the last iterate", ["proposition_3", "gap"]),
            ("smooth", "Excess risk of the averaged iterate", ["proposition_4", "excess_risk"]),
        ],
    ),
}


def draw(report: Report) -> None:
    corollaries = corollaries_table(report.contents.cells)
    rates = rates_table(report.contents.rates)
    write_extensions(corollaries, rates, report.folder / "extensions", origin(report.preset))


def numbers(report: Report) -> Iterator[Number]:
    for quantity in COROLLARIES:
        cells = [cell for cell in report.contents.cells if cell.sweeps == [quantity.name]]
        yield from _corollary_numbers(quantity, cells)
    for job in report.contents.rates:
        yield from _convex_numbers(job)


def _corollary_numbers(quantity: Quantity, cells: Sequence[CellJobs]) -> Iterator[Number]:
    """Yields one result's bounds, each under the id of its first cell.

    With ΔG = 0, nothing reads the validation set.
    """
    settings = cells[0].cell
    probe = quantity.held_out.removeprefix("validation ")
    for row in corollaries_table(cells).itertuples():
        is_perturbed = not math.isnan(row.lam)
        variant = f"lam={row.lam:g}" if is_perturbed else "unperturbed"
        held_out = settings.held_out_sets().replace("probe", probe) if is_perturbed else probe
        yield Number(
            replace(quantity, loss=loss_name(settings.loss, settings.criterion), held_out=held_out),
            **Estimate.in_columns(row._asdict()).columns(),
            **Estimate.in_columns(row._asdict(), "gap").columns("measured"),
            dataset=row.dataset,
            n=row.n,
            cell=cells[0].cell_id,
            variant=variant if row.status == "ok" else "",
            converged=row.status == "ok" and bool(row.converged),
            jobs=[job for cell in cells for job in (cell.bounds if is_perturbed else cell.traces)],
        )


def _convex_numbers(job: Job) -> Iterator[Number]:
    for (problem, n), rows in rates_table([job]).groupby(["problem", "n"]):
        by_name = rows.set_index("quantity")
        for quantity in CONVEX_BOUNDS:
            if quantity.name in by_name.index:
                yield Number(
                    quantity.name,
                    **Estimate.in_columns(by_name.loc[quantity.name]).columns(),
                    **Estimate.in_columns(by_name.loc[quantity.about]).columns("measured"),
                    dataset="simulated",
                    n=n,
                    cell=problem,
                    jobs=[job],
                )


def corollaries_table(cells: Iterable[CellJobs]) -> pd.DataFrame:
    """Builds each result's rows: one for ΔG = 0, one per λ. Corollary D.1 averages its cells."""
    frames = []
    for (result,), group in itertools.groupby(cells, lambda jobs: jobs.sweeps):
        result_cells = list(group)
        measured = list(map(Measured.of, result_cells))
        head = {"result": result, "dataset": result_cells[0].cell.dataset, "n": measured[0].n}
        if any(one.diverged for one in measured):
            frames.append(pd.DataFrame([head | {"status": "diverged"}]))
            continue
        rows = [
            one.ensemble.row(bound)
            for one in measured
            for bound in (one.ensemble.unperturbed(), *one.omniscient())
        ]
        same = pd.DataFrame(rows).groupby(["bound", "lam"], dropna=False, sort=False)
        pooled = (
            [_pooled(alike, measured[0]) for _, alike in same] if len(result_cells) > 1 else rows
        )
        frames.append(pd.DataFrame(pooled).assign(**head, status="ok"))
    results = [*COLUMNS[: COLUMNS.index("converged") + 1], "low", "high", "gap_low", "gap_high"]
    columns = ["result", "dataset", "n", "status", *results]
    return pd.concat(frames, ignore_index=True).reindex(columns=columns)


def _pooled(cells: pd.DataFrame, first_cell: Measured) -> Row:
    """Computes Corollary D.1 from one bound's row in the cell of each sampled example.

    A cell has only k examples, and the root of so noisy a mean would be biased low. So the cells
    are averaged under the root, which by concavity is no smaller than the mean of their roots. The
    gap keeps the errors of one cell, since all of them share one test set.
    """
    factor = first_cell.ensemble.factor
    variance = Sampled(np.square(cells.trajectory.to_numpy()) / factor)
    trace = Sampled(2 * cells.flatness.to_numpy() / first_cell.steps)
    bound = optimal_bound(
        variance, trace, Sampled(cells.penalty.to_numpy()), factor, first_cell.steps
    )
    means = cells.drop(columns="bound").mean(skipna=False).to_dict()
    return means | bound | {"bound": cells.bound.iloc[0], "converged": cells.converged.all()}


def rates_table(jobs: Sequence[Job]) -> pd.DataFrame:
    """Builds a row for each problem, n and quantity."""
    table = pd.DataFrame([row for job in jobs for row in job.read()["rows"]])
    error = Error(table.stderr, jobs[0].settings.repeats - 1)
    return table.assign(**Estimate.of(table.value, error).columns())


def slopes_table(rates: pd.DataFrame) -> pd.DataFrame:
    """Fits the power of n that each quantity of each problem follows."""
    groups = rates.groupby(["problem", "quantity"], sort=False)
    rows = []
    for names, group in groups:
        n, value, stderr, high = group[["n", "value", "stderr", "high"]].to_numpy().T
        slope, slope_stderr = fitted_slope(n, value, stderr)
        _, half_width = fitted_slope(n, value, high - value)
        rows.append((*names, slope, slope_stderr, slope - half_width, slope + half_width))
    return pd.DataFrame(rows, columns=["problem", "quantity", "slope", "stderr", "low", "high"])


def write_extensions(
    corollaries: pd.DataFrame, rates: pd.DataFrame, folder: Path, origin: str
) -> None:
    slopes = slopes_table(rates)
    for name, table in {"corollaries": corollaries, "rates": rates, "slopes": slopes}.items():
        write_text(folder / f"{name}.csv", tables.csv_text(table))
    footer = f"{origin} {style.BARS}"
    _draw_corollaries(corollaries, folder, footer)
    rates = rates.merge(slopes[["problem", "quantity", "slope"]])
    footer += f" {RATES_FOOTER}"
    for name, (title, panels) in PANELS.items():
        with style.canvas(
            style.images(folder / name), 1, len(panels), title, footer, (3.8, 3.6), RATES_CAPTION
        ) as axes:
            for ax, (problem, heading, quantities) in zip(axes[0], panels, strict=True):
                _rates_panel(
                    ax, rates[(rates.problem == problem) & rates.quantity.isin([*quantities])]
                )
                ax.set(title=heading, ylabel="loss")


def _rates_panel(ax: Axes, rows: pd.DataFrame) -> None:
    for quantity, look in LOOKS.items():
        if len(line := rows[rows.quantity == quantity]):
            label = f"{look['label']} ({line.slope.iloc[0]:+.2f})".replace("-", "−")
            style.curve(ax, line.n, Estimate.in_columns(line), **look | {"label": label})
    style.place_x(ax, rows.n, "sample size n")
    style.scale_y(ax, rows.value)
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, fontsize=7)


def _draw_corollaries(table: pd.DataFrame, folder: Path, footer: str) -> None:
    """Draws a panel for each result, with its bounds against λ above the measured gap."""
    first = table.iloc[0]
    missed = table[(table.status == "ok") & table.converged.eq(False)]
    footer += f" {COROLLARIES_FOOTER}"
    footer += style.not_converged(missed.result.map(RESULTS))
    title = f"Theorem 2 and its corollaries: {style.data_name(first.dataset)}, n = {first.n:,}"
    with style.canvas(
        style.images(folder / "corollaries"),
        1,
        len(RESULTS),
        title,
        footer,
        (2.4, 2.6),
        COROLLARIES_CAPTION,
    ) as axes:
        for ax, (result, heading) in zip(axes[0], RESULTS.items(), strict=True):
            rows = table[(table.result == result) & (table.status == "ok")]
            ax.set_title(heading if len(rows) else f"{heading}\n(diverged)")
            for x, row in enumerate(rows.itertuples()):
                style.curve(
                    ax,
                    [x],
                    Estimate.in_columns(row._asdict()),
                    markersize=5,
                    linestyle="",
                    **LOOKS[row.bound] | {"label": f"{LOOKS[row.bound]['label']} (approximation)"},
                )
            labels = ["ΔG = 0" if math.isnan(lam) else style.number(lam) for lam in rows.lam]
            ax.set_xticks(range(len(rows)), labels)
            for gap, low, high in rows[["gap", "gap_low", "gap_high"]].head(1).to_numpy():
                ax.axhline(
                    gap, color="black", linestyle="--", linewidth=1, label=style.GAP["label"]
                )
                ax.axhspan(low, high, color="black", alpha=0.12, linewidth=0)
            ax.set(xlabel="λ", xlim=(-0.5, max(len(rows), 1) - 0.5))
            style.scale_y(ax, table[["value", "gap"]])
        axes[0, 0].set_ylabel("loss (nats)")
