"""A warning stays with the results that it is about."""

import pytest

from genbounds.families.sgd.figures.tables import bounds_table
from genbounds.families.sgd.summaries.merging import merge
from lab import study

SIGMOID = """
from torch import nn

def build(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes), nn.Sigmoid())
"""


@pytest.mark.slow
def test_a_warning_reaches_the_tables_and_the_report_of_a_later_run(lab):
    (lab.folder / "net.py").write_text(SIGMOID)
    settings = study(top={"default_targets": ["tables"], "lambdas": 1}, epochs=1)
    plain = settings["experiments"]["toy"]["base"]
    own = {name: value for name, value in plain.items() if name != "width"}
    settings["experiments"]["odd"] = {"base": own | {"model": "net.py:build"}}
    lab.write(settings).run("summaries")
    lab.run("report", "quantities")
    merged = bounds_table(merge([lab.results]).results).replace({"": None})
    for table in (lab.table(), merged):
        assert table.warnings.notna().tolist() == (table.model == "net.py:build").tolist()
    assert lab.table("quantities.csv").warnings.str.contains("ends in a sigmoid").any()
    assert (
        "<strong>Warning:</strong> net.py:build ends in"
        in (lab.results / "report.html").read_text()
    )
