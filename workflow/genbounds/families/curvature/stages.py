"""The jobs that measure the curvature of one split's model, on its training set."""

import torch

from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.lanczos import EigenvalueSearch, norm, quadrature
from genbounds.engine.cache.job import Job
from genbounds.families.sgd.stages.estimation import read_trained
from genbounds.families.sgd.stages.load_split import load_split

TOP = 5
TOLERANCE = 0.01
MAX_PRODUCTS = 100
NODES = 30


def directional_curvature(job: Job, device: torch.device) -> None:
    """Computes νᵀHν / ‖ν‖², where ν is the model's distance from the mean of the others."""
    if (trained := read_trained(job)) is None:
        return job.write(row={})
    split = load_split(job, device)
    direction = split.deviation() / (norm(split.deviation()) or 1)
    with split.network.full_precision():
        along = torch.dot(direction, Hessian(split.risk(split.train), budget=0)(direction)).item()
    trace = trained.point.train_trace
    row = {"hessian_trace": trace.value, "hessian_trace_stderr": trace.stderr}
    job.write(row=row | {"weights": split.network.size, "directional_curvature": along})


def spectrum(job: Job, device: torch.device) -> None:
    """Finds the largest eigenvalues, and distributes a random vector and ν over all of them."""
    if read_trained(job) is None:
        return job.write(row={}, densities={})
    split = load_split(job, device)
    with split.network.full_precision():
        hessian = Hessian(split.risk(split.train))
        search = EigenvalueSearch(hessian, split.network.zeros(), split.seed)
        pairs, converged = search.largest(TOP, TOLERANCE, MAX_PRODUCTS)
        densities = {"all": search.density(pairs, NODES)}
        if length := norm(split.deviation()):
            densities["difference"] = quadrature(hessian, split.deviation() / length, NODES)
    row: dict[str, float] = {"converged": converged}
    for rank, pair in enumerate(pairs, 1):
        name = "top_eigenvalue" if rank == 1 else f"eigenvalue_{rank}"
        row |= {name: pair.value, f"{name}_error": pair.error}
    job.write(row=row, densities={name: list(points) for name, points in densities.items()})
