"""Writes the tables and figures of the SGLD bounds.

They show the bounds against time, against the number of held-out points, and beside the slides of
Negrea et al. A report's contents are each experiment's jobs.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import logit

from genbounds.core.intervals import Estimate, column_names
from genbounds.core.system import write_text
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.family import Report
from genbounds.families.sgld.formulas import Runs
from genbounds.families.sgld.plan import QUANTITIES
from genbounds.report import appearance, style, tables
from genbounds.report.quantities import ERROR, Number
from genbounds.report.style import origin
from genbounds.report.tables import estimate_text

ERRORS = ("train_error", "test_error", "gap")
HEADLINE_BOUNDS = ("negrea", "langevin_cmi", "mou")

SLIDES = {
    "train_error": ("25.52", "16.17", "12.38", "21.89", "14.07", "10.78"),
    "test_error": ("25.57", "16.29", "12.45", "22.93", "14.72", "11.24"),
    "mou": ("33.8 ± 1.4", "76.0 ± 3.0", "139.4 ± 5.9", "46.5 ± 2.2", "78.6 ± 3.0", "130.6 ± 4.6"),
    "negrea": ("10.0 ± 1.6", "20.5 ± 4.0", "29.0 ± 6.7", "15.3 ± 2.8", "25.8 ± 4.4", "49.2 ± 10.4"),
}
"""Negrea et al.'s per cents after epochs 1, 2 and 3 of the MNIST MLP, then of the MNIST CNN."""
SLIDES_COLUMNS = [(name, epoch) for name in ("mnist_mlp", "mnist_cnn") for epoch in (1, 2, 3)]

BOUND_LOOKS: dict[str, dict[str, Any]] = {
    "negrea": {"color": style.BLUE},
    "negrea_pointwise": {"color": style.SKY, "linestyle": "--"},
    "langevin_cmi": {"color": style.GREEN},
    "mou": {"color": style.RED},
    "mou_matched": {"color": style.RED, "linestyle": "-."},
    "pensia": {"color": style.PURPLE},
    "pensia_proxy": {"color": style.PURPLE, "linestyle": "--"},
    "negrea_pointwise_one_path": {"color": style.SKY, "linestyle": ":"},
    "langevin_cmi_one_path": {"color": style.GREEN, "linestyle": ":"},
}
LOOKS: dict[str, dict[str, Any]] = {
    **{bound.name: {"label": bound.label, **BOUND_LOOKS[bound.name]} for bound in QUANTITIES},
    "train_error": {"label": "Training error", "color": style.GREY},
    "test_error": {"label": "Test error", "color": style.BROWN, "linestyle": ":"},
    "gap": style.GAP | {"marker": ""},
}
MOST_COLUMNS = 4
BANDS = "Bands are 95% confidence intervals, which need at least two runs."
CURVES_FOOTER = (
    "Langevin dynamics is gradient descent with Gaussian noise in each step. The bounds are named "
    "after their authors. CMI is conditional mutual information, and the proxy for the Lipschitz "
    "constant L is the largest gradient seen."
)
CAPTIONS = {
    "curves": "Each experiment has its bounds above its errors. A bound is of use while it stays "
    "under the grey line at 1. Compare it with the measured gap in the panel below.",
    "held_out": "The bound compares training with a run that lacks h of the n examples. Look for "
    "the h at which it is lowest.",
}


def draw(report: Report) -> str:
    experiments = {name: _read_runs(jobs) for name, jobs in report.contents.items()}
    write_sgld(
        curves_table(experiments),
        held_out_table(experiments),
        report.folder / "sgld",
        origin(report.preset),
        _remarks(experiments),
    )
    return "\n".join(_headline(name, runs) for name, runs in experiments.items())


def numbers(report: Report) -> Iterator[Number]:
    """Yields each bound after the last step. They are blank if a run diverged before it."""
    for experiment, jobs in report.contents.items():
        runs = _read_runs(jobs)
        settings = runs.settings
        gap = _final(runs, runs.errors()["gap"])
        bounds = runs.bounds()
        del bounds["negrea_slides_constant"]  # which is no bound
        for name, estimate in bounds.items():
            yield Number(
                "pensia_proxy" if name == "pensia" and not settings.clip_norm else name,
                **_final(runs, estimate).columns(),
                **gap.columns("measured"),
                dataset=settings.data_name(),
                learner="langevin",
                n=settings.n,
                cell=experiment,
                converged=settings.steps in runs.steps,
                jobs=jobs,
            )


def _read_runs(jobs: Sequence[Job]) -> Runs:
    settings = jobs[0].settings
    by_outer_run = itertools.groupby(jobs, lambda job: job.part % settings.INNER_STRIDE)
    return Runs.of(settings, [[job.read() for job in inner] for _, inner in by_outer_run])


def _final(runs: Runs, estimate: Estimate) -> Estimate:
    return estimate.at(-1) if runs.settings.steps in runs.steps else Estimate(math.nan)


def _headline(experiment: str, runs: Runs) -> str:
    if runs.settings.steps not in runs.steps:
        return f"sgld, {experiment}: a run diverged"
    bounds = runs.bounds()
    texts = [f"gap in error {estimate_text(_final(runs, runs.errors()['gap']))}"]
    for quantity in QUANTITIES:
        if quantity.name in HEADLINE_BOUNDS and quantity.name in bounds:
            texts.append(f"{quantity.label}: {estimate_text(_final(runs, bounds[quantity.name]))}")
    return f"sgld, {experiment}: {'; '.join(texts)}"


def _remarks(experiments: Mapping[str, Runs]) -> str:
    """Says why a curve is short or missing."""
    remarks = ""
    diverged = [name for name, runs in experiments.items() if runs.settings.steps not in runs.steps]
    if diverged:
        remarks += f" Cut short, having diverged: {', '.join(diverged)}."
    lacking = [
        name
        for name, runs in experiments.items()
        if runs.settings.batch == runs.settings.n and runs.slot_sums is None
    ]
    if lacking:
        remarks += f" Runs of the first release have no Langevin CMI: {', '.join(lacking)}."
    return remarks


def curves_table(experiments: Mapping[str, Runs]) -> pd.DataFrame:
    frames = []
    for name, runs in experiments.items():
        settings = runs.settings
        steps = runs.steps.astype(int)
        for quantity, estimate in (runs.errors() | runs.bounds()).items():
            frames.append(
                pd.DataFrame(
                    {
                        "experiment": name,
                        "dataset": settings.dataset,
                        "model": settings.model,
                        "n": settings.n,
                        "batch_size": settings.batch,
                        "step": steps,
                        "epoch": steps * settings.batch / settings.n,
                        "bound": quantity,
                        **estimate.columns(),
                        "proxy": quantity == "pensia" and not settings.clip_norm,
                    }
                )
            )
    return pd.concat(frames, ignore_index=True)


def held_out_table(experiments: Mapping[str, Runs]) -> pd.DataFrame:
    """Tabulates the final `negrea` bound against h. Training ignores h, so the runs serve all h."""
    rows = []
    for name, runs in experiments.items():
        n = runs.settings.n
        few = np.geomspace(1, n / 2, 12).round().astype(int)
        for h in np.unique([*few, *(n - few)]) if len(runs.steps) else []:
            rows.append([name, n, h, *runs.negrea(int(h)).at(-1)])
    return pd.DataFrame(rows, columns=["experiment", "n", "held_out", *column_names("value")])


def slides_table(curves: pd.DataFrame) -> pd.DataFrame:
    """Sets our per cents beside the slides'. Their bound is compared under either constant."""
    rows = []
    for column, (name, epoch) in enumerate(SLIDES_COLUMNS):
        is_there = (curves.experiment == name) & np.isclose(curves.epoch, epoch)
        there = curves[is_there].set_index("bound")
        for quantity in (*SLIDES, "negrea_slides_constant") if len(there) else ():
            ours = Estimate.in_columns(there.loc[quantity]).scaled(100)
            printed = SLIDES.get(quantity, SLIDES["negrea"])[column]
            rows.append([name, epoch, quantity, *ours, printed])
    return pd.DataFrame(
        rows, columns=["experiment", "epoch", "quantity", *column_names("value"), "slides"]
    )


def slides_page(slides: pd.DataFrame, origin: str) -> str:
    text = (
        f"{origin} Values are per cents, and ours have 95% intervals in brackets. "
        "The settings behind the slides are not known, so our "
        "schedules are our own and the comparison is context, not a test. The row "
        "negrea_slides_constant is too small by a factor of √2, as on the slides, and is no bound."
    )
    ours = [tables.estimate_text(Estimate.in_columns(row)) for _, row in slides.iterrows()]
    shown = slides.assign(ours=ours)[["experiment", "epoch", "quantity", "ours", "slides"]]
    body = (
        tables.markdown_table(shown) if len(shown) else "No experiment matches the slides' columns."
    )
    return f"# The table of Negrea et al.\n\n{tables.markdown_text(text)}\n\n{body}\n"


def write_sgld(
    curves: pd.DataFrame, held_out: pd.DataFrame, folder: Path, origin: str, remarks: str = ""
) -> None:
    """Writes every table and figure. The figures' footer ends with the remarks."""
    slides = slides_table(curves)
    for name, table in {"curves": curves, "held_out": held_out, "slides_table": slides}.items():
        write_text(folder / f"{name}.csv", tables.csv_text(table))
    write_text(folder / "slides_table.md", slides_page(slides, origin))
    footer = f"{origin} {BANDS} A bound above 1 says nothing.{remarks}"
    experiments = dict(list(curves.groupby("experiment", sort=False)))
    _draw_curves(list(experiments.values()), style.images(folder / "curves"), footer)

    title = "The bound of Negrea et al. against the number of held-out points"
    with style.canvas(
        style.images(folder / "held_out"), 1, 1, title, footer, caption=CAPTIONS["held_out"]
    ) as axes:
        if experiments:
            name = "mnist_mlp" if "mnist_mlp" in experiments else next(iter(experiments))
            _against_held_out(axes[0, 0], held_out[held_out.experiment == name])
            axes[0, 0].set_title(_heading(experiments[name]))


def _draw_curves(experiments: Sequence[pd.DataFrame], paths: Sequence[Path], footer: str) -> None:
    """Draws each experiment's bounds against the epoch, in a panel above that of its errors."""
    count = max(1, len(experiments))
    bands = math.ceil(count / MOST_COLUMNS)
    columns = math.ceil(count / bands)
    title = "Langevin dynamics: bounds on the gap in 0-1 error"
    with style.canvas(
        paths, 2 * bands, columns, title, f"{footer} {CURVES_FOOTER}", caption=CAPTIONS["curves"]
    ) as axes:
        pairs = [axes[2 * band : 2 * band + 2, i] for band in range(bands) for i in range(columns)]
        for (top, bottom), curves in zip(pairs, experiments, strict=False):
            _against_time(top, bottom, curves)
        for ax in (ax for pair in pairs[count:] for ax in pair):
            ax.remove()


def _against_time(top: Axes, bottom: Axes, curves: pd.DataFrame) -> None:
    curves = curves[curves.bound.isin(LOOKS)]
    for quantity, rows in curves.groupby("bound", sort=False):
        name = "pensia_proxy" if rows.proxy.any() else quantity
        look = LOOKS[name] | {"label": appearance.label(name, LOOKS[name]["label"])}
        look["color"] = appearance.colour(name, look["color"])
        _band(bottom if quantity in ERRORS else top, rows.epoch, rows, **look)
    top.axhline(1, color="0.5", linewidth=0.6, zorder=1)
    style.scale_y(top, curves[~curves.bound.isin(ERRORS)].value)
    top.set(ylabel="bound on the gap", xlabel="epoch")
    top.set_title(_heading(curves), fontsize=8)
    bottom.set(xlabel="epoch", ylabel=ERROR)


def _against_held_out(ax: Axes, rows: pd.DataFrame) -> None:
    """Draws the bound against h on a logit axis, since it rises only as h nears n."""
    n = rows.n.iloc[0]
    _band(ax, logit(rows.held_out.astype(float) / n), rows, color=style.BLUE, marker=".")
    few = [h for h in (1, 100, 10_000) if h == 1 or h <= n / 10]
    ticks = {h: f"{h:,}" for h in few} | {n - h: f"n − {h:,}" for h in few} | {n / 2: "n/2"}
    ax.set_xticks([logit(h / n) for h in ticks], list(ticks.values()))
    ax.set(
        xlabel="examples h that the prior does not see (logit scale)",
        ylabel="bound on the gap, at the end",
    )
    style.scale_y(ax, rows.value)


def _heading(curves: pd.DataFrame) -> str:
    first = curves.iloc[0]
    model = {"mlp": "MLP", "cnn": "CNN", "cifar_cnn": "CNN"}.get(first.model, first.model)
    batches = "full batch" if first.batch_size == first.n else f"batch {first.batch_size}"
    return style.plain(f"{style.data_name(first.dataset)} {model}, n = {first.n:,}, {batches}")


def _band(ax: Axes, x: pd.Series, rows: pd.DataFrame, **look: Any) -> None:
    value, low, high = rows[["value", "low", "high"]].to_numpy(float).T
    ax.plot(x, value, **look)
    ax.fill_between(x.to_numpy(float), low, high, color=look["color"], alpha=0.15, linewidth=0)
