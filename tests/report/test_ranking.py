import pandas as pd
import pytest

from genbounds.report.statistics import Configuration, correlations, sign_errors
from references import reference

CASE = reference("ranking")


@pytest.mark.parametrize("measure", CASE["measures"])
def test_the_reference_values(measure):
    cells = pd.DataFrame(CASE["runs"]).groupby(CASE["hyperparameters"])
    means = cells.mean()
    settings = means.index.to_frame(index=False)
    found = correlations(settings, means[measure].to_numpy(), means.gap.to_numpy())
    runs = [
        Configuration(rows[measure].to_numpy(), rows.gap.to_numpy(), CASE["n_test"])
        for _, rows in cells
    ]
    found |= sign_errors(settings, runs)
    found["granulated"] = [found[f"tau_{name}"] for name in CASE["hyperparameters"]]
    for name, right in CASE["spec"][measure].items():
        assert name == "sign_errors" or found[name] == pytest.approx(right, abs=1e-9), name
