"""Whether the user's model and criterion still give the losses that a trace's job stored."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from genbounds.core.curvature.checks.admission import admit
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Risk
from genbounds.core.data.pool import Pool
from genbounds.engine.cache import artifacts
from genbounds.engine.config.user_files import UserFile
from genbounds.families.sgd.records import AtWeights
from genbounds.families.sgd.study.settings import Measuring
from genbounds.families.sgd.study.stages.opening import loss_of, trained_models

CPU = torch.device("cpu")
EXAMPLES = 32
TOLERANCE = 1e-3
"""The stored losses may come from a GPU."""


def gives_stored_losses(trace: Path, files: Mapping[str, UserFile], pool: Pool) -> bool:
    stored = artifacts.read(trace)
    trained = AtWeights(**stored).trained
    if trained is None or stored["diverged"]:
        return True
    settings = Measuring.model_construct(**stored["settings"])
    training = trace.parent / stored["inputs"]["model"][0]
    test = pool.held_out_sets(settings, CPU)[2].rows(slice(EXAMPLES))
    loss = loss_of(settings, pool, files)
    (model,) = trained_models([training], settings, pool, files, CPU)
    network = admit(model, [test], "the model", 0, loss.criterion)[0] if files else Network(model)
    with network.full_precision():
        now = Risk(network, test, loss).losses()
    before = trained.test_losses[:EXAMPLES]
    return bool(np.linalg.norm(now - before) <= TOLERANCE * np.linalg.norm(before) + 1e-6)
