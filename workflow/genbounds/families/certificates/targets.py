"""Writes the target `certificates`: its table, its figure and each certificate's file.

The report's `contents` map each experiment's name to its `Planned`.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from genbounds.core.intervals import Estimate
from genbounds.core.system import write_text
from genbounds.engine.cache.job import warnings_of
from genbounds.engine.planning.family import Report
from genbounds.engine.stages.load_artifacts import load_pool
from genbounds.families.certificates.plan import certificate_path
from genbounds.families.certificates.quantities import COUNTS, in_per_cent
from genbounds.families.certificates.study_files import certificates_of, save
from genbounds.report import style
from genbounds.report.quantities import ERROR, Number
from genbounds.report.style import origin
from genbounds.report.tables import csv_text

CAPTION = (
    "Each bar is a guarantee on one model's error, and the cross is that model's error on the test "
    "set. The closer the two are, the tighter the guarantee."
)


def draw(report: Report) -> str:
    """Writes the target's files, and returns the summary to print."""
    rows = []
    for name, planned in report.contents.items():
        for found in certificates_of(planned):
            n, test_error = found.measured()
            file = certificate_path(name, found.method)
            save(found, planned.experiment.pretrained, report.folder / file)
            available = len(load_pool(found.subject.input("data").path).y_train)
            row = {
                "experiment": name,
                "dataset": found.subject.settings.data_name(),
                "method": found.certificate.quantity.name,
                "label": found.certificate.quantity.label,
                "certificate": found.certificate.value,
                "delta": planned.experiment.delta,
                "tried": planned.experiment.tried,
                **test_error.columns("test_error"),
                "held_out": found.certificate.quantity.held_out,
                "n": n,
                "share_of_data": n / available,
                **(dict.fromkeys(COUNTS) | found.counts),
                "model": found.model.relative_to(report.folder.parent).as_posix(),
                "file": file,
                "assumptions": "; ".join(found.certificate.assumptions),
                "warnings": "; ".join(warnings_of(found.jobs)),
            }
            rows.append(row)
    table = pd.DataFrame(rows).astype({name: "Int64" for name in COUNTS if name != "kl"})
    table_path, *image_paths = report.paths[:3]
    write_text(table_path, csv_text(table))
    draw_certificates(table, image_paths, origin(report.preset))
    lines = [
        f"certificates, {row.experiment}, {row.label}: error at most "
        f"{in_per_cent(row.certificate)} at δ = {row.delta:g}; "
        f"measured {row.test_error:.2%}; from {row.n:,} training examples ({row.share_of_data:.0%})"
        for row in table.itertuples()
    ]
    return "\n".join([*lines, "certificates: certificates.csv lists what each of them assumes"])


def numbers(report: Report) -> Iterator[Number]:
    for name, planned in report.contents.items():
        for found in certificates_of(planned):
            n, test_error = found.measured()
            yield Number(
                found.certificate.quantity,
                found.certificate.value,
                delta=planned.experiment.delta,
                **test_error.columns("measured"),
                dataset=found.subject.settings.data_name(),
                n=n,
                cell=name,
                learner=found.learner,
                jobs=found.jobs,
            )


def draw_certificates(table: pd.DataFrame, paths: Sequence[Path], origin: str) -> None:
    """Plots each certificate beside its model's test error, with a panel for each experiment."""
    experiments = list(table.groupby("experiment", sort=False))
    title = "Certificates: each model's error is at most its bar"
    footer = (
        f"{origin} Each holds with probability 1 − δ. Whiskers are 95% confidence intervals. The "
        "ordinary model is trained by plain SGD, and n is the number of training examples."
    )
    with style.canvas(paths, len(experiments), 1, title, footer, (6.4, 2.1), CAPTION) as axes:
        for ax, (name, rows) in zip(axes[:, 0], experiments, strict=True):
            _panel(ax, name, rows)


def _panel(ax: Axes, name: str, rows: pd.DataFrame) -> None:
    places = range(len(rows))
    reads_labels = rows.held_out != "none"
    kinds = {
        False: {"label": "Certificate, with no held-out label", "color": style.BLUE},
        True: {
            "label": "Certificate, from labels kept from the model or its prior",
            "color": style.GREY,
        },
    }
    for place, row, reads in zip(places, rows.itertuples(), reads_labels, strict=True):
        bars = ax.barh(place, row.certificate, 0.6, alpha=0.6, **kinds[reads])
        ax.bar_label(bars, [in_per_cent(row.certificate)], padding=3)
    ax.errorbar(
        rows.test_error,
        places,
        xerr=style.bar_lengths(Estimate.in_columns(rows, "test_error")),
        fmt="x",
        color="black",
        label="Test error",
    )
    ax.set_yticks(places, [f"{row.label}\nn = {row.n:,}" for row in rows.itertuples()], fontsize=7)
    ax.set(
        xlim=(0, 1.15 * max(rows.certificate.max(), rows.test_error_high.max())),
        ylim=(len(rows) - 0.5, -0.5),
    )
    ax.set_xlabel(ERROR)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    first = rows.iloc[0]
    among_tried = f", divided among {first.tried:,} settings" if first.tried > 1 else ""
    ax.set_title(
        style.plain(f"{name}: {style.data_name(first.dataset)}\nδ = {first.delta:g}{among_tried}"),
        fontsize="small",
    )
