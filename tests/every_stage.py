"""A study in which every stage that can use a GPU has a small job."""

import shutil

from genbounds.doctor.comparing import STUDY
from lab import BASE, EXAMPLE_FAMILY

SMALL = {"train_size": 40, "heldout_size": 12, "epochs": 1, "max_probes": 2, "max_iterations": 2}
OWN_PARTS = {"optimizer": "mine.py:adam", "criterion": "mine.py:loss", "loss_cap": 9}
EVERY_FAMILY = {
    "preset": "custom",
    "lambdas": [1e3],
    "shaped_noise": True,
    "bounds": {"mine": "mine.py:bound"},
    "experiments": {
        "dense": {"base": BASE | SMALL | {"splits": 3}},
        "own": {
            "base": BASE
            | SMALL
            | {"model": "mine.py:build", "width": None, "augment": True, "splits": 3, **OWN_PARTS}
        },
    },
    "sgld": {
        "toy": {"dataset": "tiny.npz", "width": 6, "n": 30, "steps": 2, "beta": 99, "runs": 1}
    },
    "extensions": {"base": BASE | SMALL, "indices": 2},
    "cmi": {"toy": {"base": BASE | {"epochs": 1}, "n": 10, "supersamples": 1, "masks": 16}},
    "certificates": {"toy": STUDY["certificates"]["small"] | {"base": BASE}},
    "families": {"sharpness": "sharpness.py:family"},
    "sharpness": {"base": BASE, "batch_sizes": [20]},
}
OWN_CODE = """
import torch
from torch import nn
def build(shape, classes):
    layers = nn.Conv2d(1, 2, 3, 2, bias=False), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(18, classes))
def adam(parameters, settings):
    return torch.optim.Adam(parameters, foreach=False)
loss = nn.CrossEntropyLoss(reduction="none")
def bound(cell):
    return cell.loss(cell.models[0], cell.probe)
"""
"""A bias before batch norm would have only rounding error for a gradient, which Adam magnifies."""


def gpu_jobs(lab, device):
    """The last part of each stage, in an order in which they can run."""
    (lab.folder / "mine.py").write_text(OWN_CODE)
    shutil.copy(EXAMPLE_FAMILY, lab.folder)
    plan = lab.write(EVERY_FAMILY).plan(device=str(device))
    last_parts = {job.key: job for job in plan.graph.jobs.values() if job.device != "cpu"}
    slow_audits = [job for job in last_parts.values() if "audit" in job.rule and job.files]
    jobs = [job for job in last_parts.values() if job not in slow_audits]
    only_on_cpu = {"prepare", "features", "summary", "measures_summary", "rates", "ascent"}
    assert {job.rule for job in jobs} >= plan.stages.keys() - only_on_cpu
    return jobs
