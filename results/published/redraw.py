"""Draws every published figure again, without data or a cache.

The paper's figures, Table 1 and the claims come from the cells' summaries, and each other figure
from the table that was published beside it.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from genbounds import families
from genbounds.core.system import write_text
from genbounds.engine.cache.artifacts import package_versions
from genbounds.engine.config import yaml_files
from genbounds.engine.config.study_files import merged_settings
from genbounds.engine.planning.family import Target
from genbounds.engine.planning.plan import Plan
from genbounds.families.certificates.targets import draw_certificates
from genbounds.families.cmi.targets import write_cmi
from genbounds.families.compare.targets import draw_bounds, draw_ranking, ranking_page
from genbounds.families.extensions.targets import write_extensions
from genbounds.families.measures.targets import draw_measures
from genbounds.families.sgd.catalogue import FINDING
from genbounds.families.sgd.experiment_link import unmeasured_remark
from genbounds.families.sgd.figures.audit import write_audit
from genbounds.families.sgd.figures.claims_page import claims_page
from genbounds.families.sgd.figures.exact_bounds import draw_noise
from genbounds.families.sgd.figures.finding import headline, write_finding
from genbounds.families.sgd.figures.redrawing import redraw, write_results
from genbounds.families.sgd.figures.tables import bounds_table, noise_table, with_terms
from genbounds.families.sgd.stages.audit import COLUMNS as AUDIT_COLUMNS
from genbounds.families.sgd.summaries.merging import merge
from genbounds.families.sgd.summaries.summary import Results
from genbounds.families.sgld.targets import write_sgld
from genbounds.report.page import Section, page_text
from genbounds.report.style import images, origin
from genbounds.report.tables import csv_text

PUBLISHED = Path(__file__).parent / "workstation"
OUTPUT = Path("results/redrawn")
FULL_WIDTH = PUBLISHED.with_name("full_width")
FULL_WIDTH_OUTPUT = Path("results/redrawn_full_width")
BLANK_TEXT = {"variant": "", "held_out": ""}
"""The columns in which a blank is empty text, and no missing number."""
SNAPSHOTS = Target(
    "figure_snapshots",
    caption="The gap and the bounds along training",
    outputs=["figures/figure_snapshots.png", "snapshots.csv"],
    draw="redraw",
)
"""The preset has no snapshots, so they were run apart from it."""


def table(name: str) -> pd.DataFrame:
    return pd.read_csv(PUBLISHED / name).fillna(BLANK_TEXT)


def draw_sgd(results: Results) -> None:
    """The audit's rank correlations are taken again, over the cells that have summaries."""
    list(write_results(results, OUTPUT))
    list(redraw(PUBLISHED / "snapshots.csv", OUTPUT))
    bounds = bounds_table(results)
    write_audit(table("audit.csv")[list(AUDIT_COLUMNS)], bounds, OUTPUT)
    draw_noise(noise_table(results), bounds, images(OUTPUT / "figures/noise"))


def draw_other_families(source: str) -> None:
    write_sgld(table("sgld/curves.csv"), table("sgld/held_out.csv"), OUTPUT / "sgld", source)
    corollaries = table("extensions/corollaries.csv")
    write_extensions(corollaries, table("extensions/rates.csv"), OUTPUT / "extensions", source)
    write_cmi(table("cmi/cmi.csv"), OUTPUT / "cmi", source)
    certificates = table("certificates/certificates.csv")
    draw_certificates(certificates, images(OUTPUT / "certificates/certificates"), source)


def draw_comparison(results: Results) -> None:
    source = origin(results.preset, results.note)
    draw_bounds(table("compare/bounds.csv"), images(OUTPUT / "compare/bounds"), source)

    measures = table("measures/measures.csv")
    source += unmeasured_remark(measures.cell_id.nunique(), len(results.cells))
    draw_measures(measures, images(OUTPUT / "measures/measures"), source)

    ranking = table("compare/ranking.csv")
    draw_ranking(ranking, images(OUTPUT / "compare/ranking"), source)
    write_text(OUTPUT / "compare/ranking.md", ranking_page(ranking, source))


def write_report() -> None:
    """As the target `report` would, with each target's files that have been published."""
    settings = merged_settings([], {"preset": "workstation"})
    plan = Plan(settings, families.built_in(), [])
    targets = [*plan.targets.values(), SNAPSHOTS]
    groups = plan.groups()
    sections = [
        Section(one.name, one.caption, _drawn(one.outputs), groups.get(one.name, ""), one.leads)
        for one in targets
    ]
    text = page_text(
        title="genbounds report: the preset workstation",
        note=plan.study.note,
        headlines=headline(table("bounds.csv")).splitlines(),
        warnings=[],
        sections=[section for section in sections if section.paths],
        settings=yaml_files.dump(settings),
        versions=package_versions(),
    )
    write_text(OUTPUT / "report.html", text)


def _drawn(names: Sequence[str]) -> list[Path]:
    """The redrawn files of those that are published, or else the published ones."""
    published = [name for name in names if (PUBLISHED / name).exists() or name in FINDING]
    return [OUTPUT / name if (OUTPUT / name).exists() else PUBLISHED / name for name in published]


def draw_full_width(workstation: Results, folder: Path) -> None:
    """Writes the finding and the verdicts of the two base cells that have the paper's networks."""
    full_width = merge([FULL_WIDTH]).results
    (mnist,) = (cell for cell in workstation.cells if "mnist/base" in cell.sweeps)
    both = full_width._replace(cells=[mnist._replace(sweeps=["mnist/base"]), *full_width.cells])
    write_finding(both, [folder / name for name in FINDING])
    write_text(folder / "claims.md", claims_page(with_terms(full_width)))
    write_text(folder / "bounds.csv", csv_text(bounds_table(full_width)))
    write_text(folder / "noise.csv", csv_text(noise_table(full_width)))


def draw_all() -> None:
    results = merge([PUBLISHED]).results
    draw_sgd(results)
    draw_other_families(origin(results.preset))
    draw_comparison(results)
    write_report()
    draw_full_width(results, FULL_WIDTH_OUTPUT)
    print(f"Wrote {OUTPUT} and {FULL_WIDTH_OUTPUT}")


if __name__ == "__main__":
    draw_all()
