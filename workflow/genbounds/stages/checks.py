"""Tries the device, the data and the user's code on a few examples, before anything trains."""

import contextlib
import inspect
import itertools
from functools import cache

import torch

from genbounds.cache.job import Job
from genbounds.config.cell import Cell
from genbounds.config.problem import Architecture
from genbounds.curvature.hessian import Hessian
from genbounds.curvature.network import Network
from genbounds.curvature.risk import Loss, Risk
from genbounds.data.pool import Pool
from genbounds.data.tensors import check_logits
from genbounds.digest import key
from genbounds.errors import InputError
from genbounds.models.build import build_model
from genbounds.stages.opening import open_pool
from genbounds.training.per_example import ExampleGradients, gradient_layers


def preflight(job: Job, device: torch.device) -> None:
    """Its settings are the trainings that wait for it, and its files are the user's bounds."""
    for file in job.files.values():
        try:
            inspect.signature(file.load()).bind("cell")
        except TypeError as error:
            raise InputError(f"{file} must take one argument, the cell") from error
    pools, tried = cache(open_pool), set()
    for training in job.settings:
        settings, data = training.settings, training.input("data")
        pool = pools(data.path)
        try:
            settings.check_sizes(len(pool.y_train), len(pool.y_test))
        except ValueError as error:
            raise InputError(f"{settings.dataset}: {error}") from None
        if getattr(settings, "augment", False) and len(pool.shape) != 3:
            raise InputError(f"augment: needs images, not examples of shape {pool.shape}")
        if (kind := key(data.key, settings.keeping(Architecture).changed())) not in tried:
            tried.add(kind)
            _try_model(training, pool, device)
    job.write()


def _try_model(training: Job, pool: Pool, device: torch.device) -> None:
    settings, factory = training.settings, training.files.get("model")
    name = str(factory or settings.model)
    model, again = (build_model(settings, pool.shape, pool.classes, factory) for _ in range(2))
    with factory.blamed() if factory else contextlib.nullcontext():
        pairs = itertools.zip_longest(
            model.parameters(), again.parameters(), fillvalue=torch.zeros(0)
        )
        if not all(torch.equal(a, b) for a, b in pairs):
            raise InputError(
                f"{name} must give the same model each time, in shape and weights, as all splits "
                "start from it; draw any random numbers with torch"
            )
        count = min(3 if pool.classes == 2 else 2, len(pool.y_train))  # tells the two axes apart
        examples = pool.training(torch.arange(count), settings, device)
        logits = model.to(device)(examples.x)
        if check_logits(logits, count, pool.classes - 1, name) > pool.classes:
            raise InputError(
                f"{name} has the output shape {tuple(logits.shape)}, "
                f"but the data has {pool.classes} classes"
            )
        if not isinstance(settings, Cell) or settings.design == "prior":
            ExampleGradients(model, gradient_layers(model), *examples)
        elif factory:
            network = Network(model)
            with network.full_precision():
                Hessian(Risk(network, examples, Loss(float("inf"))))(network.zeros())
