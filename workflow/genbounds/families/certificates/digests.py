"""Records what a verifier compares: digests of the data, the model and the machine, and weights.

Another machine may compute features or draw initial weights with other rounding. So beside an exact
hash, a digest has a few sums, which rounding moves only a little. No digest depends on the order of
the examples, unless the method does.
"""

import copy
import hashlib
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import has_one_shape, pieces, tensors_of
from genbounds.core.data.sample import Sample, as_numbers
from genbounds.core.devices import device_of, hardware_name, with_float64
from genbounds.core.models.calling import in_evaluation_mode
from genbounds.core.models.weights import frozen_parameters, private_copy
from genbounds.families.certificates.certificate_file import (
    COMPRESSION_SET,
    MESSAGE,
    SCALES,
    Arithmetic,
    Digest,
    Ingredients,
)
from genbounds.families.certificates.pac_bayes import StochasticModel

SUMS_OF_DATA = 64
SUMS_OF_A_TENSOR = 4
SUMS_OF_PREDICTIONS = 16
ROUNDING = 5e-5
"""The tolerance of a sum, relative to the norm of the numbers that enter it."""
DRIFT = 2e-6
"""The relative error that all the numbers in a column may share."""
NEAR_TIES = 3
"""How many of a network's predictions may change on other hardware."""
MOST_COLUMNS = 1024
WIDE = 256
"""With more real columns than this, as in a network's features, rounding spreads between them."""
ROWS_AT_ONCE = 1024


def ingredients_of(
    method: Any, model: Any, sample: Sample, predictions: Any = None, by: Any = None, **options: Any
) -> Ingredients:
    """Records how a certificate was made, with digests of its data, model and predictions.

    `predictions` and `by` have an entry for each unit, or for each of `sample.all_members()`.
    """
    data = DataDigests(sample, model)
    return Ingredients(
        method=method,
        options=options,
        repeats=sample.repeats,
        has_groups=sample.has_groups,
        start=model_digest(model),
        data=data.of_rows(method),
        columns=data.of_columns(),
        predictions=None if predictions is None else data.of_predictions(predictions),
        subgroups=None if by is None else data.of_predictions(by),
        arithmetic=arithmetic_of(model),
    )


class DataDigests:
    """Digests of one sample. With `has_columns=False`, they are those of a file in format 1."""

    def __init__(self, sample: Sample, model: Any, has_columns: bool = True) -> None:
        self._groups = sample.groups
        self._has_groups = sample.has_groups
        self._has_columns = has_columns
        self._is_network = isinstance(model, nn.Module)
        self._examples = sample.all_members()
        self._names: list[str] = []
        if self._examples.rows and has_columns:  # with the ids, which the model may read
            self._names, x = as_numbers(
                self._examples.rows.x, getattr(model, "feature_names_in_", ())
            )
            self._examples = Sample(Examples(torch.from_numpy(x), self._examples.given.y))

    def of_columns(self) -> Digest:
        """Digests each column's sum and then each one's norm. Whole numbers have no rounding."""
        sums, norms, scales, is_real = self._columns
        root = math.sqrt(len(self._examples.given.y))
        tolerances = np.where(is_real, (ROUNDING + DRIFT * root) * scales, 1e-14 * norms) * root
        firsts = np.arange(0, len(sums), math.ceil(len(sums) / MOST_COLUMNS) or 1)
        sums, norms, tolerances = (
            np.add.reduceat(one, firsts) for one in (sums, norms, tolerances)
        )
        return Digest(sums=[*sums, *norms], tolerances=[*tolerances, *tolerances])

    def name_of_column(self, index: int) -> str:
        """Names the column behind an entry of `of_columns`, for a message."""
        count = len(self._columns[0])
        step = math.ceil(count / MOST_COLUMNS)
        index = index % math.ceil(count / step) * step
        if index >= count - self._label_columns:
            return "the labels"
        name = repr(self._names[index]) if self._names else index + 1
        return f"column {name}" + (" or the next ones" if step > 1 else "")

    def of_rows(self, method: str) -> Digest:
        """Digests the examples. Order counts only for PAC-Bayes, which splits them by position."""
        y = self._examples.given.y
        values, squares = self._projections
        if not y.is_floating_point():
            values = (values + 1) * (2 + np.cos(_row_sums(y.clamp(min=0))))
        elif not self._label_columns:
            values, squares = values + _row_sums(y), squares + _real_norm(y) ** 2
        starts = self._groups.starts.numpy()
        prints = self._examples.prints[1 if self._has_columns else 0]
        # A group's first example represents it, and so has more weight.
        prints = np.add.reduceat(prints, starts) + 2 * prints[starts]
        values = np.add.reduceat(values, starts)
        if method != "pac_bayes":
            values, prints = np.sort(values), np.sort(prints)
        tolerance = ROUNDING * math.sqrt(squares / SUMS_OF_DATA) + 1e-6
        groups = f" in {len(starts):,} groups" if self._has_groups else ""
        return Digest(
            exact=hashlib.sha256(prints.tobytes()).hexdigest(),
            shapes=f"{len(y):,} examples{groups}",
            sums=[part.sum() for part in np.array_split(values, SUMS_OF_DATA)],
            tolerances=[tolerance] * SUMS_OF_DATA if squares else [],
        )

    def of_predictions(self, predictions: Any) -> Digest:
        """Digests the predictions as sums, weighting each by a smooth function of its inputs."""
        values = self._projections[0]
        if len(predictions) != len(values):
            predictions = predictions.repeat(self._groups.sizes.numpy())
        rates = 20 / math.sqrt(len(self._columns[0]) or 1) * _multipliers(SUMS_OF_PREDICTIONS)
        waves = np.cos(values[:, None] * rates + np.arange(SUMS_OF_PREDICTIONS))
        if not isinstance(predictions, pd.Categorical):
            numbers = np.nan_to_num(predictions.reshape(len(values), -1).sum(1), posinf=0, neginf=0)
            tolerance = 1e-3 * np.linalg.norm(numbers) + 1e-9
            return Digest(sums=list(numbers @ waves), tolerances=[tolerance] * len(rates))
        hashes = pd.util.hash_array(predictions.categories.to_numpy(object))[predictions.codes]
        signs = (hashes[:, None] >> np.arange(len(rates), dtype=np.uint64)) % 2 * 2.0 - 1
        pairs = np.sort(pd.util.hash_array(self._examples.input_fingerprints[1] + hashes))
        return Digest(
            exact=hashlib.sha256(pairs.data).hexdigest(),
            sums=list((signs * waves).sum(0)),
            tolerances=[2.0 * NEAR_TIES if self._is_network else 0.5] * len(rates),
        )

    @cached_property
    def _tensors(self) -> list[Tensor]:
        """The inputs and any real labels, as matrices. Inputs of several lengths give none."""
        x, y = self._examples.given
        if not (self._has_columns and has_one_shape(x)):
            return []
        ((_, batch),) = pieces(x)
        tensors = [*tensors_of(batch), *([y] if y.is_floating_point() else [])]
        return [one.detach().reshape(len(y), -1) for one in tensors]

    @property
    def _label_columns(self) -> int:
        """The number of columns that hold real-valued labels."""
        y = self._examples.given.y
        return y[0].numel() if self._tensors and y.is_floating_point() else 0

    @cached_property
    def _columns(self) -> tuple[np.ndarray, ...]:
        """Each column's sum, its norm, the size of a typical entry, and if it has fractions."""
        totals = [torch.zeros(3, 0)]
        for tensor in self._tensors:
            parts = (part.cpu().double() for part in tensor.split(ROWS_AT_ONCE))
            each = [torch.stack([p.sum(0), p.square().sum(0), p.frac().any(0)]) for p in parts]
            totals.append(torch.stack(each).sum(0))
        sums, squares, fractions = torch.cat(totals, 1).numpy()
        scales, is_real = np.sqrt(squares / len(self._examples.given.y)), fractions > 0
        if is_real.sum() > WIDE:
            scales = np.maximum(scales, np.median(scales[is_real]) / 10)
        return sums, np.sqrt(squares), np.where(scales > 0, scales, 1), is_real

    @cached_property
    def _projections(self) -> tuple[np.ndarray, float]:
        """A random sum of each example's columns, and the total square of what can be rounded."""
        values = np.zeros(len(self._examples.given.y))
        if self._tensors:
            _, _, scales, is_real = self._columns
            ends = np.cumsum([tensor.shape[1] for tensor in self._tensors])
            weights = np.split(_multipliers(len(scales)) / scales, ends[:-1])
            values += sum(map(_row_sums, self._tensors, weights))
            return values, float(len(values) * is_real.sum())
        squares = 0.0
        for positions, batch in pieces(self._examples.given.x):
            for tensor in tensors_of(batch):
                values[positions.numpy()] += _row_sums(tensor)
                squares += _real_norm(tensor) ** 2
        return values, squares


def model_digest(model: Any) -> Digest:
    """Digests a model's tensors. A learner's state cannot be read, so only its class counts."""
    exact = hashlib.sha256()
    shapes = hashlib.sha256(b"" if isinstance(model, nn.Module) else type(model).__name__.encode())
    sums: list[float] = []
    tolerances: list[float] = []
    for tensor in _tensors_of(model):
        shapes.update(repr(tuple(tensor.shape)).encode())
        exact.update(tensor.view(-1).view(torch.uint8).numpy().data)
        rows = _row_sums(tensor if tensor.ndim > 1 else tensor.view(-1, 1))
        weighted = np.array_split(rows * _multipliers(len(rows)), SUMS_OF_A_TENSOR)
        sums += np.nan_to_num([part.sum() for part in weighted]).tolist()
        tolerances += [ROUNDING * _real_norm(tensor) / SUMS_OF_A_TENSOR] * SUMS_OF_A_TENSOR
    if isinstance(model, nn.Module):  # the trainable weights span the subspace
        shapes.update(bytes(weight.requires_grad for weight in model.parameters()))
    return Digest(
        exact=exact.hexdigest(), shapes=shapes.hexdigest(), sums=sums, tolerances=tolerances
    )


def _tensors_of(model: Any) -> Iterator[Tensor]:
    state = dict(model.state_dict()) if isinstance(model, nn.Module) else {}
    for leaf in pytree.tree_leaves(state):
        if isinstance(leaf, Tensor) and leaf.numel():
            plain = leaf.dequantize() if leaf.is_quantized else leaf.to_dense()
            yield plain.detach().cpu().contiguous()


def _row_sums(tensor: Tensor, weights: np.ndarray | None = None) -> np.ndarray:
    rows = tensor.detach().reshape(len(tensor), -1)
    multipliers = torch.from_numpy(_multipliers(rows.shape[1]) if weights is None else weights)
    parts = rows.split(ROWS_AT_ONCE)
    return torch.cat([part.cpu().double() @ multipliers for part in parts]).numpy()


def _real_norm(tensor: Tensor) -> float:
    """Computes the norm of a float tensor. It is 0 for whole numbers, which have no rounding."""
    return tensor.float().norm().nan_to_num(0, 0).item() if tensor.is_floating_point() else 0


def _multipliers(count: int) -> np.ndarray:
    """Draws fixed pseudo-random weights, between 0.5 and 1.5 in size and of either sign."""
    uniform = np.random.PCG64(0).random_raw(count) / 2.0**63 - 1
    return uniform + np.copysign(0.5, uniform)


def arithmetic_of(model: Any) -> Arithmetic:
    """Describes how this machine rounds, which decides whether a training repeats bit for bit."""
    device = with_float64(torch.zeros(0, device=device_of(model))).device
    packages = {"torch", "numpy", "genbounds"}
    if not isinstance(model, nn.Module):
        packages.add(type(model).__module__.partition(".")[0])
    versions = {name: getattr(sys.modules[name], "__version__", "") for name in sorted(packages)}
    return Arithmetic(
        hardware=hardware_name(device),
        software=", ".join(f"{name} {version}" for name, version in versions.items() if version),
        threads=torch.get_num_threads(),
        flushes_denormals=_flushes_denormals(),
        sample=_kernel_hash(device),
    )


@contextmanager
def with_arithmetic(author: Arithmetic | None) -> Iterator[None]:
    """Temporarily adopts the author's thread count and denormal flushing, as any machine can."""
    with ExitStack() as stack:
        if author:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(torch.set_flush_denormal, _flushes_denormals())
            torch.set_num_threads(author.threads)
            torch.set_flush_denormal(author.flushes_denormals)
        yield


def _flushes_denormals() -> bool:
    return not torch.tensor(1e-30, dtype=torch.float32) * 1e-10


def _kernel_hash(device: torch.device) -> str:
    """Hashes a small fixed computation, whose bits depend on the kernels that the device uses."""
    numbers = np.random.PCG64(0).random_raw((96, 512)) / 2.0**63 - 1
    x = torch.from_numpy(numbers).float().to(device)
    images = x.view(12, 16, 16, 16)
    results = [x @ x.T, F.conv2d(images, images[:8, :, :3, :3]), x.log_softmax(1), x.sum()]
    return hashlib.sha256(b"".join(one.cpu().numpy().tobytes() for one in results)).hexdigest()[:12]


def evaluation_copy(model: Any) -> Any:
    """Copies a model. A torch model's copy is in evaluation mode and has no gradients."""
    if not isinstance(model, nn.Module):
        return copy.deepcopy(model)
    copied = in_evaluation_mode(private_copy(model))
    copied.zero_grad()
    return copied


def arrays_of(model: Any, message: bytes | None, compression_set: Any) -> dict[str, Tensor]:
    """Collects the arrays of a certificate's file. A message replaces the weights."""
    if message:
        return {MESSAGE: torch.tensor(list(message), dtype=torch.uint8)}
    kept = {} if compression_set is None else {COMPRESSION_SET: compression_set}
    return _weights_of(model) | kept


def _weights_of(model: Any) -> dict[str, Tensor]:
    """Collects the weights but for a frozen base, which the initial model's digest covers.

    A learner with `fit` and `predict` has none to store.
    """
    if isinstance(model, StochasticModel):
        return _weights_of(model.mean) | {SCALES + k: v for k, v in model.scales.items()}
    if not isinstance(model, nn.Module):
        return {}
    has_base = any(weight.requires_grad for weight in model.parameters())
    base = frozen_parameters(model) if has_base else {}
    return {
        name: tensor
        for name, tensor in model.state_dict().items()
        if isinstance(tensor, Tensor) and not tensor.is_quantized and name not in base
    }
