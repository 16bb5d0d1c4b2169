"""The table, the figure and the files of the certificates. The report's contents are `Planned`."""

from collections.abc import Iterator

import pandas as pd

from genbounds.core.files import write_text
from genbounds.engine.cache.job import warnings_of
from genbounds.engine.planning.family import Report
from genbounds.engine.stages.opening import open_pool
from genbounds.families.certificates.quantities import COUNTS, in_per_cent
from genbounds.families.certificates.study.figures import draw_certificates
from genbounds.families.certificates.study.found import certificates_of
from genbounds.families.certificates.study.plan import saved_as
from genbounds.families.certificates.study.saving import save
from genbounds.report.markup import csv_text
from genbounds.report.quantities import Number
from genbounds.report.style import origin


def draw(report: Report) -> str:
    rows = []
    for name, planned in report.contents.items():
        for found in certificates_of(planned):
            n, test_error = found.measured()
            file = saved_as(name, found.method)
            save(found, planned.experiment.pretrained, report.folder / file)
            available = len(open_pool(found.subject.input("data").path).y_train)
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
