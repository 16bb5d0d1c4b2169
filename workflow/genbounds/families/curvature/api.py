"""The spectrum of the Hessian, for a model that the caller has trained."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import nn

from genbounds.core.criteria.user_criterion import criterion_of
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.lanczos import EigenvalueSearch
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Data, as_examples
from genbounds.core.devices import retry_on_oom
from genbounds.core.errors import InputError
from genbounds.core.intervals import Estimate
from genbounds.core.settings.base import Count, Positive, Seed, Settings
from genbounds.families.curvature.quantities import TOP_EIGENVALUE
from genbounds.report.tables import result_row, results_table


class Options(Settings):
    """The validated keyword arguments of `hessian_spectrum`."""

    top: Annotated[Count, Field(le=100)]
    density: bool
    loss_cap: Positive | None
    tolerance: Annotated[Positive, Field(ge=1e-6, lt=1)]
    max_products: Annotated[Count, Field(le=2000)]
    probes: Annotated[Count, Field(le=1000)]
    nodes: Annotated[Count, Field(le=1000)]
    seed: Seed
    evaluation_batch: Count | None


@dataclass(frozen=True)
class Spectrum:
    """The eigenvalues of a Hessian. `genbounds.plot` draws them.

    Attributes:
        top: the largest eigenvalues in descending order, each as often as it is repeated.
        errors: for each of those, a distance within which the Hessian has an eigenvalue. The true
            error is usually far smaller.
        converged: whether all of them met the tolerance.
        size: the number of weights, and so of eigenvalues.
        products: how many Hessian-vector products it all took.
        density: if asked for, all the eigenvalues as weighted points, in the columns `eigenvalue`
            and `weight`. The weights sum to 1, and `probe` says which random vector gave a point.
    """

    top: np.ndarray
    errors: np.ndarray
    converged: bool
    size: int
    products: int
    density: pd.DataFrame | None = None

    def __repr__(self) -> str:
        pairs = zip(self.top, self.errors, strict=True)
        values = ", ".join(f"{value:.4g} ± {error:.1g}" for value, error in pairs)
        return f"Spectrum(top=[{values}], size={self.size}, converged={self.converged})"

    def share_above(self, eigenvalue: float) -> Estimate:
        """Estimates the share of eigenvalues above this one, with a 95% interval over probes."""
        if self.density is None:
            raise InputError("share_above needs the density; pass density=True")
        above = self.density.weight.where(self.density.eigenvalue > eigenvalue, 0)
        by_probe = above.groupby(self.density.probe).sum()
        return Estimate(*map(float, Estimate.of_mean(by_probe * len(by_probe)).nonnegative()))

    def to_frame(self) -> pd.DataFrame:
        """Returns the top eigenvalues as rows of the common table of results, with a `rank`."""
        rows = [
            {"value": value, "low": value - error, "high": value + error, "rank": rank}
            for rank, (value, error) in enumerate(zip(self.top, self.errors, strict=True), 1)
        ]
        return results_table((result_row("curvature", TOP_EIGENVALUE, r) for r in rows), ["rank"])


@torch.inference_mode(False)
@retry_on_oom
def hessian_spectrum(
    model: nn.Module,
    data: Data,
    *,
    top: int = 5,
    density: bool = False,
    criterion: Any = "cross_entropy",
    loss_cap: float | None = None,
    tolerance: float = 0.01,
    max_products: int = 300,
    probes: int = 4,
    nodes: int = 30,
    seed: int = 0,
    evaluation_batch: int | None = None,
) -> Spectrum:
    """Finds the top eigenvalues of the Hessian of a model's mean loss, and the density of them all.

    The model is taken in evaluation mode.

    Args:
        model, data, criterion, evaluation_batch: as for `hessian_trace`.
        loss_cap: an example whose loss is above this adds no curvature. By default it is
            12 ln(classes) for a cross-entropy, and otherwise there is no limit.
        top: how many of the largest eigenvalues to find. A negative one counts as small.
        density: whether to estimate the distribution of all the eigenvalues too.
        tolerance: the most that each may be in error, as a share of its value.
        max_products: the most Hessian-vector products to spend on the largest eigenvalues. Each
            keeps a vector of the model's size in memory.
        probes: the random vectors for the density. Each takes `nodes` further products.
        nodes: the points with which each probe describes the density.
        seed: of the random vectors.

    Example:
        >>> import torch, genbounds
        >>> model = torch.nn.Linear(2, 1, bias=False)
        >>> data = torch.tensor([[3.0, 0.0], [0.0, 1.0]]), torch.zeros(2, 1)
        >>> found = genbounds.hessian_spectrum(model, data, top=2, criterion="squared")
        >>> found.top.round(3).tolist()
        [9.0, 1.0]
    """
    options = Options.from_keywords(locals())
    criterion = criterion_of(criterion)
    examples = as_examples(data, "data", targets=criterion.targets, model=model)
    network, columns = validate_model(model, [examples], "the model", criterion=criterion)
    usual_cap = math.inf if criterion.targets == "numbers" else criterion.default_cap(columns)
    loss = Loss(options.loss_cap or usual_cap, criterion=criterion)
    count = options.probes if options.density else 0
    with network.full_precision():
        risk = Risk(network, examples, loss, options.evaluation_batch)
        search = EigenvalueSearch(Hessian(risk), network.zeros(), options.seed)
        pairs, converged = search.largest(options.top, options.tolerance, options.max_products)
        draws = [search.density(pairs, options.nodes) for _ in range(count)]
    tables = [
        pd.DataFrame({"probe": probe, "eigenvalue": values, "weight": weights / len(draws)})
        for probe, (values, weights) in enumerate(draws)
    ]
    values, errors = np.array([pair[:2] for pair in pairs]).T
    points = pd.concat(tables, ignore_index=True) if tables else None
    return Spectrum(values, errors, converged, network.size, search.products, points)
