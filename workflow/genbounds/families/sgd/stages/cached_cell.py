"""Loads a cell's trained models and data, for notebooks and for the user's own bounds."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Risk
from genbounds.core.data.examples import Examples
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError, suggest
from genbounds.core.models.calling import in_evaluation_mode
from genbounds.core.models.weights import flatten, private_copy
from genbounds.core.settings.base import check
from genbounds.engine.cache import artifacts
from genbounds.engine.config.user_files import UserFile
from genbounds.engine.stages.load_artifacts import (
    changed_since_training,
    initial_model,
    load_pool,
    read_training,
    stored_files,
    with_provenance,
)
from genbounds.families.sgd.cell_settings import HessianTraceSettings
from genbounds.families.sgd.formulas.covariance import Covariance, Part, deviations_of
from genbounds.families.sgd.formulas.exact import Exact, cross_fitted, with_variance
from genbounds.families.sgd.formulas.noise import (
    Scales,
    fold,
    noise_scales,
    under_noise,
    under_shaped_noise,
)
from genbounds.families.sgd.formulas.optimum import Sampled, variance_terms
from genbounds.families.sgd.formulas.rows import Ensemble
from genbounds.families.sgd.formulas.split import Centre, Split
from genbounds.families.sgd.quantities import APPROXIMATED
from genbounds.families.sgd.records import AtWeights
from genbounds.families.sgd.settings import Estimation
from genbounds.families.sgd.stages.estimation import gives_stored_losses
from genbounds.families.sgd.stages.load_split import loss_of, network_of, trained_models


class CachedCell:
    """A cell's trained models and data sets, each loaded on first use.

    Data sets are pairs (x, y), as the models saw them but for augmentation.

    Attributes:
        settings: the settings of the data, training and traces, such as `settings.lr`. Those of
            Theorem 2's solve, such as `lambdas`, do not belong to a cached cell.
        train_sets: each model's training set.
        validation: held out; so are `probe` and `test`.
        steps: the number of updates in each training.
        n: the size of each training set.
        loss_cap: the cap on the loss.
    """

    def __init__(
        self,
        traces: Sequence[Path],
        files: Mapping[str, UserFile],
        device: torch.device,
    ) -> None:
        stored = [artifacts.read(path) for path in traces]
        self._traces = [AtWeights(**artifact) for artifact in stored]
        self._trainings = [
            path.parent / artifact["inputs"]["model"][0]
            for path, artifact in zip(traces, stored, strict=True)
        ]
        self._pool = load_pool(traces[0].parent / stored[0]["inputs"]["data"][0])
        self._files = files
        self._device = device
        self.settings = HessianTraceSettings.model_construct(**stored[0]["settings"])
        self.steps = self._traces[0].steps
        self.n = self._traces[0].n
        self._loss = loss_of(self.settings, self._pool, files)
        self.loss_cap = self._loss.cap
        self.diverged = any(trace.diverged for trace in self._traces)

    @cached_property
    def models(self) -> list[nn.Module]:
        """The trained models, in evaluation mode."""
        models = trained_models(
            self._trainings, self.settings, self._pool, self._files, self._device
        )
        return [
            with_provenance(private_copy(model), self._pool, rows, self.settings)
            for model, rows in zip(models, self._rows, strict=True)
        ]

    @cached_property
    def initial_model(self) -> nn.Module:
        model = initial_model(self.settings, self._pool, self._files)
        return in_evaluation_mode(model.to(self._device))

    @cached_property
    def train_sets(self) -> list[Examples]:
        return [self._pool.training(rows, self.settings, self._device) for rows in self._rows]

    @cached_property
    def curves(self) -> list[dict[str, np.ndarray]]:
        """Each model's running loss and accuracy in each epoch, and its trackers' numbers."""
        names = {"loss", "accuracy", *self.settings.trackers}
        stored = (artifacts.read(path, "curves")["curves"] for path in self._trainings)
        return [
            {k: v[: self.settings.epoch] for k, v in curves.items() if k.split(".")[0] in names}
            for curves in stored
        ]

    @cached_property
    def tracked(self) -> dict[str, list[Any]]:
        """Each tracker's result for each model, by the tracker's name."""
        stored = [read_training(path, self.settings.epoch, "tracked") for path in self._trainings]
        return {name: [one["tracked"][name] for one in stored] for name in self.settings.trackers}

    @cached_property
    def validation(self) -> Examples:
        return self._held_out[0]

    @cached_property
    def probe(self) -> Examples:
        return self._held_out[1]

    @cached_property
    def test(self) -> Examples:
        return self._held_out[2]

    @cached_property
    def update_variance(self) -> float:
        """Σ_t Var(W_t − W_{t−1})."""
        return self._update_variance.mean

    def loss(self, model: nn.Module, data: Examples) -> float:
        """Returns the model's mean loss on the data, in the loss whose gap is bounded."""
        network = Network(model)
        with network.full_precision():
            return Risk(network, Examples(*data), self._loss).value()

    def noise_bound(self, scale: Any, *, noise_draws: int = 2) -> dict[str, float]:
        """Computes the exact Proposition 2, with your own noise scale for each weight.

        Args:
            scale: the standard deviations, up to a common factor, which is chosen for you. Give a
                number or a tensor for each parameter, in a list or in a dictionary by name, or
                one vector for all the weights. They must not depend on `models` or `train_sets`,
                or the bound comes out too low. To fit them to those, give a function
                `scale(models, train_sets)`, which is called with some models at a time and
                measured on the others.
            noise_draws: how often noise is drawn for each model.

        Returns:
            The `value` in the cell's loss, its `stderr` unless there are only two models, and the
            terms `trajectory` and `sigma2`. A bound of yours may return this as it is.
        """
        if self.diverged:
            raise InputError("noise_bound: a training of this cell has diverged")
        settings = check(Estimation, {"noise_draws": noise_draws}, "noise_bound")
        splits = [self._split(i, settings) for i in range(len(self.models))]
        sets = self.train_sets
        cross = [split.cross_losses(sets[:i] + sets[i + 1 :]) for i, split in enumerate(splits)]
        trained = [trace.trained for trace in self._traces if trace.trained]
        ensemble = Ensemble(trained, self._traces[0].factor, self.steps, cross=cross)
        baselines = ensemble.baselines(self._update_variance)
        propositions = [bound for bound in baselines if bound.name in APPROXIMATED]
        scales = noise_scales(ensemble, propositions, splits[0])

        def fit(indices: Sequence[int]) -> Any:
            return scale(
                [private_copy(self.models[j]) for j in indices], [sets[j] for j in indices]
            )

        if callable(scale):
            exact = _fitted_scale_bound(fit, splits, ensemble, scales)
        else:
            exact = _fixed_scale_bound(scale, splits, ensemble, scales)
        row = exact.rows()[0]
        names = ("value", "stderr", "trajectory", "sigma2")
        return {name: float(row[name]) for name in names if not math.isnan(row[name])}

    def _watch_labels(self) -> dict[str, "WatchedLabels"]:
        """Replaces each held-out set's labels by ones that notice when they are used."""
        watched = {}
        for name, (x, y) in zip(("validation", "probe", "test"), self._held_out, strict=True):
            watched[name] = y.as_subclass(WatchedLabels)
            setattr(self, name, Examples(x, watched[name]))
        return watched

    def _split(self, i: int, settings: Estimation) -> Split:
        train = self.train_sets[i]
        network = network_of(self.models[i], train, self._loss, self._files)
        centre = Centre.mean_of(self.models[:i] + self.models[i + 1 :])
        validation, _, test = self._held_out  # only the probe set counts as read
        seed = subseed(self.settings.seed, i)
        return Split(
            network, centre, train, validation, self.probe, test, self._loss, settings, seed
        )

    @cached_property
    def _update_variance(self) -> Sampled:
        return variance_terms(np.array([trace.update_deviation for trace in self._traces]))

    @cached_property
    def _rows(self) -> list[torch.Tensor]:
        stored = (artifacts.read(path, "indices") for path in self._trainings)
        return [torch.from_numpy(training["indices"]) for training in stored]

    @cached_property
    def _held_out(self) -> list[Examples]:
        return self._pool.held_out_sets(self.settings, self._device)


def load_cell(
    results_dir: str | os.PathLike[str], cell_id: str, *, device: str | torch.device = "cpu"
) -> CachedCell:
    """Loads the models and data sets behind the rows of bounds.csv that have this `cell_id`.

    Args:
        results_dir: the study's results folder, which holds the folder `cache`.
        cell_id: a value from the first column of bounds.csv.
        device: where to put the models and the data.

    Example:
        >>> import pandas as pd, genbounds
        >>> table = pd.read_csv("results/custom/bounds.csv")
        >>> cell = genbounds.load_cell("results", table.cell_id[0])
        >>> len(cell.models) == len(cell.train_sets) == cell.settings.splits
        True
    """
    cache = Path(results_dir) / "cache"
    folders = {
        f"{folder.parent.name}_{folder.name.partition('-')[2]}": folder
        for folder in cache.glob("*/hessian_trace-*")
    }
    folder = folders.get(cell_id.partition("+")[0])
    if folder is None:
        hint = f"; {suggest(cell_id, list(folders)[:50])}" if folders else ""
        raise InputError(f"{cache} holds no cell {cell_id!r}{hint}")
    header = artifacts.read(folder / "0.safetensors", "settings")
    traces = [folder / f"{split}.safetensors" for split in range(header["settings"]["splits"])]
    files = stored_files(traces[0])
    cell = CachedCell(traces, files, torch.device(device))
    _check_functions(cell, traces[0], files)
    return cell


def _check_functions(cell: CachedCell, trace: Path, files: Mapping[str, UserFile]) -> None:
    """Raises if the user's model or criterion has changed since the weights were trained."""
    own = [str(files[role]) for role in ("model", "criterion") if role in files]
    if own and not gives_stored_losses(trace, files, cell._pool):
        raise changed_since_training(" or ".join(own))


def _fixed_scale_bound(
    scale: Any, splits: Sequence[Split], ensemble: Ensemble, scales: Scales
) -> Exact:
    """Computes the bound for a scale that depends on no model, so that all of them measure V."""
    deviations = [split.deviation() for split in splits]
    covariance = _diagonal_covariance(scale, splits[0].network).normalised(deviations)
    variance = variance_terms(np.array([*map(covariance.squared_norm, deviations)]))
    noisy = [under_noise(split, [], scales, (), covariance) for split in splits]
    return with_variance(ensemble, variance, noisy, len(splits[0].train.y))


def _fitted_scale_bound(
    fit: Callable[[Sequence[int]], Any], splits: Sequence[Split], ensemble: Ensemble, scales: Scales
) -> Exact:
    """Computes the cross-fitted bound. `fit` gives a scale from the models with those indices."""
    weights = [split.network.weights() for split in splits]
    measured = []
    for i, split in enumerate(splits):
        partner, fitted = fold(i, len(splits))
        deviations = deviations_of([weights[j] for j in fitted])
        covariance = _diagonal_covariance(fit(fitted), split.network).normalised(deviations)
        measured.append(under_shaped_noise(split, covariance, weights[partner], scales, ()))
    return cross_fitted(ensemble, measured, len(splits[0].train.y))


def _diagonal_covariance(scale: Any, network: Network) -> Covariance:
    """Builds a diagonal Σ from a scale for each parameter (list or dictionary) or one for all."""
    named = {name: w for name, w in network.model.named_parameters() if w.requires_grad}
    if isinstance(scale, Mapping):
        if missing := [name for name in named if name not in scale]:
            raise InputError(f"noise_bound: the scale lacks the parameter {missing[0]}")
        scale = [scale[name] for name in named]
    if isinstance(scale, list | tuple):
        if len(scale) != len(named):
            raise InputError(
                f"noise_bound: the scale has {len(scale)} entries, and the model has {len(named)} "
                f"parameters that train: {', '.join(named)}"
            )
        scale = flatten(map(_expanded, scale, named.values(), named))
    scale = _expanded(scale, network.zeros(), "the weights")
    if not (scale.isfinite() & (scale > 0)).all():
        raise InputError(
            "noise_bound: each standard deviation must be a finite number above 0; if some are 0, "
            "as those of a dead unit may be, add a small constant"
        )
    return Covariance([Part((scale / scale.max()).to(network.dtype))])


def _expanded(scale: Any, like: Tensor, name: str) -> Tensor:
    try:
        return torch.as_tensor(scale).detach().to(like.device, torch.float64).expand(like.shape)
    except (RuntimeError, TypeError, ValueError) as error:
        given = f"shape {tuple(scale.shape)}" if hasattr(scale, "shape") else type(scale).__name__
        raise InputError(
            f"noise_bound: the scale for {name} must be a number, or a tensor that fits the shape "
            f"{tuple(like.shape)}; got {given}"
        ) from error


class WatchedLabels(torch.Tensor):
    """Labels that notice any use of their values. What is computed from them is a plain tensor."""

    was_read = False

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        about = getattr(getattr(func, "__self__", func), "__name__", "")  # a method or property
        if about not in ("__len__", "size", "shape", "dtype", "device"):
            for leaf in pytree.tree_leaves((args, kwargs)):
                if isinstance(leaf, cls):
                    leaf.was_read = True
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))
