"""Turns a model into a validated `Network`, or refuses it and names the property that it lacks."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.built_in import CROSS_ENTROPY, PerToken
from genbounds.core.curvature.checks import derivatives, outputs, sequences
from genbounds.core.curvature.checks.outputs import Float64Network, evaluating
from genbounds.core.curvature.network import Network, logits_on
from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import Inputs, few_of
from genbounds.core.devices import private_random_numbers
from genbounds.core.errors import InputError
from genbounds.core.models.calling import OutputError
from genbounds.core.models.weights import weights_of


def validate_model(
    model: nn.Module,
    sets: Sequence[Examples],
    name: str,
    order: int = 2,
    criterion: Criterion = CROSS_ENTROPY,
    only_predicts: bool = False,
) -> tuple[Network, int]:
    """Return a validated copy of the model, and the length of its outputs' last axis.

    `order` is that of the derivatives that will be taken. A model that `only_predicts` needs no
    weights, and may be quantised. The model is left as it was.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"{name} must be a torch.nn.Module, not {type(model).__name__}")
    with _with_name(name):
        network = Network(model)
    if not only_predicts:
        weights_of(model)  # raises if the whole model is frozen
    samples = [few_of(examples.x) for examples in sets]
    x = samples[0]
    # Should the copy reach into the caller's model, that is in evaluation mode too.
    with _with_name(name), private_random_numbers(), network.full_precision(), evaluating(model):
        checksums = _checksums(network)
        network.convention.needs_two_rows = True  # until tested: x may hold a batch of one
        sequences.align_virtual_tokens(network, criterion)
        logits = _first_logits(network, x)
        network.convention.needs_two_rows = not _takes_one_row(network, x)
        float64 = _float64_copy(network, x, name, order)
        is_one_by_one = only_predicts and is_quantised(model)
        if sequences.settle_padding(float64 or network, sets, criterion, is_one_by_one):
            logits = network(x)
        if not (only_predicts or logits.requires_grad):
            raise InputError(
                f"the output of {name} has no gradient in any of its weights; "
                "remove no_grad or detach from its forward"
            )
        outputs.check_weights_are_its_own(network, x, logits, name)
        outputs.check_outputs(logits, sets[0], criterion, name)
        with torch.no_grad():
            for sample, examples in zip(samples[1:], sets[1:], strict=True):
                outputs.check_outputs(network(sample), examples, criterion, name)
        network.convention.goes_one_by_one = is_one_by_one
        outputs.check_deterministic(float64 or network, x, name)
        outputs.check_batch_independence(float64 or network, x, name)
        if _checksums(network) != checksums:
            raise InputError(
                f"{name} changes its own weights when it is called; move that, or an embedding's "
                "max_norm, out of its forward"
            )
        outputs.check_same_as(model, network, x, name)
        if isinstance(criterion, PerToken):
            sequences.check_causal(float64 or network, sets[0], criterion, name)
        sequences.check_own_loss(network, sets[0], criterion, name)
        if order:
            outputs.check_idle_weights(network, x, logits, name)
            derivatives.check_derivatives_exist(network, x, name, order)
        if float64 and order:
            derivatives.check_derivatives(float64, x, name, order)
    return network, logits.shape[-1] if logits.ndim > 1 else 1


def is_quantised(model: object) -> bool:
    held = pytree.tree_leaves(dict(model.state_dict())) if isinstance(model, nn.Module) else []
    return any(
        isinstance(one, Tensor) and (one.is_quantized or one.dtype == torch.int8) for one in held
    )


def _checksums(network: Network) -> list[int]:
    """Checksum the weights, since a copy of a large model's would take much memory."""
    return [zlib.crc32(w.detach().cpu().contiguous().numpy().data) for w in network.parameters]


def _first_logits(network: Network, x: Inputs) -> Tensor:
    """Find the form in which the model takes its inputs. If none works, raise the first error."""
    convention = network.convention
    errors = []
    for form in itertools.product(["spread", "whole", "lone"], ["given", "real", "long"]):
        convention.arguments, convention.integers_as = form
        try:
            return network(x)
        except OutputError:
            raise
        except Exception as error:
            errors.append(error)
    raise errors[0]


@torch.no_grad()
def _takes_one_row(network: Network, x: Inputs) -> bool:
    try:
        alone = logits_on(network.model, x[:1], replace(network.convention, needs_two_rows=False))
    except Exception:
        return False
    return not outputs.differ(network(x[:1]), alone)


def _float64_copy(network: Network, x: Inputs, name: str, order: int) -> Float64Network | None:
    """Copy the network in float64. Return None if that fails and no curvature is needed."""
    float64 = Float64Network(network)
    try:
        float64(x)
    except (RuntimeError, TypeError) as error:
        if order < 2:  # only the curvature rests on torch's derivatives being right
            return None
        raise InputError(
            f"{name} does not run in float64 ({error}), so its derivatives cannot be checked; let "
            "that operation follow the dtype of its input"
        ) from error
    return float64


@contextmanager
def _with_name(name: str) -> Iterator[None]:
    """Report an exception as an `InputError` that names the model, with the original as cause."""
    try:
        yield
    except OutputError as error:
        raise InputError(f"{name} {error}") from None
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} fails on a batch of a few examples, in evaluation mode: "
            f"{type(error).__name__}: {error}"
        ) from error
