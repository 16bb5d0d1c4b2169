"""The published certificates open, and their counts give their values."""

import math

import pandas as pd
import pytest

from genbounds import certificates
from genbounds.families.certificates import certificate_file
from genbounds.families.certificates.compression import decode
from lab import ROOT

RECORDS = ROOT / "results" / "published" / "records"
ROWS = list(pd.read_csv(RECORDS / "certificates.csv").itertuples())


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.experiment} {row.method}")
def test_a_published_file_holds_its_row_of_the_table(row):
    saved = certificate_file.read(RECORDS / row.file.removeprefix("certificates/"))
    assert saved.claim.value == pytest.approx(row.certificate, rel=1e-12)
    delta = saved.claim.delta / saved.claim.tried
    assert (saved.claim.delta, saved.claim.tried) == pytest.approx((row.delta, row.tried))
    if row.method == "compression":
        message = saved.arrays[certificate_file.MESSAGE].numpy().tobytes()
        assert 8 * len(message) == row.bits and decode(message).levels.any()
        value = certificates.occam_bound(row.errors / row.n, row.bits, row.n, delta)
        assert math.isclose(value, row.certificate)
