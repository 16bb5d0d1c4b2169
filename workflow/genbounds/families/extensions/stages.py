"""The job that simulates one convex problem at each sample size."""

import numpy as np
import torch

from genbounds.core.digest import subseed
from genbounds.engine.cache.job import Job
from genbounds.families.extensions.formulas import erm, hinge, linear, smooth
from genbounds.families.extensions.plan import RATE_PROBLEMS

SIMULATIONS = {"hinge": hinge, "linear": linear, "erm": erm, "smooth": smooth}


def rates(job: Job, device: torch.device) -> None:
    problem = RATE_PROBLEMS[job.part]
    settings = job.settings
    rows = []
    for n in settings.sizes:
        rng = np.random.default_rng(subseed(settings.seed, problem, n))
        for quantity, (value, stderr) in SIMULATIONS[problem](n, settings.repeats, rng).items():
            rows.append(
                {"problem": problem, "n": n, "quantity": quantity, "value": value, "stderr": stderr}
            )
    job.write(rows=rows)
