"""Hold-out certificates, against the scripts that a user would write in their place."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.harness import Bench, Rows
from genbounds import certificates

SCRIPT = """
import sys
import pandas as pd
from scipy import stats
table = pd.read_csv(sys.argv[1])
positives = table[table.label == "yes"]
for rows in [positives, *(rows for _, rows in positives.groupby("sex"))]:
    missed = (rows.prediction != "yes").sum()
    print(stats.beta.isf(0.05 / 3, missed + 1, len(rows) - missed))
"""
OPTIONS = "--label label --prediction prediction --by sex --criterion false_negative_rate"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BATCH = 32


def from_a_table(bench: Bench) -> Rows:
    """Each as a whole process, with its imports."""
    rng = np.random.default_rng(0)
    run = partial(subprocess.run, check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.csv")
        for rows in (1000, 1_000_000):
            columns = {name: rng.choice(["yes", "no"], rows) for name in ("label", "prediction")}
            pd.DataFrame(columns).assign(sex=rng.choice(["F", "M"], rows)).to_csv(path, index=False)
            command = ["-m", "genbounds", "certify", path, *OPTIONS.split(), "--positive", "yes"]
            ours, theirs = bench.medians(
                partial(run, [sys.executable, *command, "--output", path.with_suffix(".cert")]),
                partial(run, [sys.executable, "-c", SCRIPT, path]),
            )
            name, baseline = f"`genbounds certify` on {rows:,} rows", "pandas and scipy"
            yield (
                name,
                f"{ours:.2g} s",
                f"{baseline}: {theirs:.2g} s",
                f"{ours / theirs:.2f}× the time",
            )


def of_a_pipeline(bench: Bench) -> Rows:
    """Needs `sst2/dev.csv` in the data folder, and downloads the model."""
    from transformers import pipeline

    table = pd.read_csv(bench.data_dir / "sst2" / "dev.csv")[:400]
    texts, labels = table.text.tolist(), table.label.tolist()
    classifier = pipeline("text-classification", SENTIMENT, device=bench.device)

    @torch.no_grad()
    def loop() -> None:
        for start in range(0, len(texts), BATCH):
            batch = classifier.tokenizer(
                texts[start : start + BATCH], padding=True, return_tensors="pt"
            )
            classifier.model(**batch.to(bench.device)).logits.argmax(1)

    call = partial(certificates.hold_out, classifier, (texts, labels), delta=0.05)
    ours, theirs = bench.medians(call, loop, rounds=2)
    name, baseline = "`hold_out` of DistilBERT on 400 sentences", f"a loop in batches of {BATCH}"
    yield name, f"{ours:.3g} s", f"{baseline}: {theirs:.3g} s", f"{ours / theirs:.2f}× the time"
