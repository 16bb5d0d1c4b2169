"""The loop that every training shares: rounds, curves, checkpoints and progress."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from genbounds.core.models.weights import InitialChecksums
from genbounds.core.progress import progress
from genbounds.core.training.object_state import ObjectState, digest_of_state, on_host

log = logging.getLogger(__name__)

Contents = Callable[[], dict[str, Any]]
"""A function that gives a checkpoint's contents, called only if they are written."""


class NotResumed(Exception):
    """The checkpoint did not bring the user's code back to the state that it had."""


class Checkpoint(Protocol):
    """Where an unfinished training is kept."""

    user_code: list[Any]
    """The user's functions that the training calls."""

    def load(self) -> dict[str, Any] | None: ...

    def offer(self, contents: Contents, share_done: float) -> None: ...

    def saved_on_sigterm(self) -> AbstractContextManager[None]: ...


class Process(Protocol):
    """A training that runs in rounds, such as epochs, and can resume after any of them."""

    rounds: int

    def advance(self, index: int) -> dict[str, float]:
        """Run one round and measure it. Its randomness depends only on the index."""

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that later rounds depend on."""


@runtime_checkable
class HasAttachments(Protocol):
    def attachments(self) -> tuple[list[Any], ObjectState]:
        """Return the other objects that later rounds depend on, and what saves them."""


def run(
    process: Process, checkpoint: Checkpoint | None = None, shown_as: str = ""
) -> dict[str, np.ndarray]:
    """Run the remaining rounds, and return each measurement over all rounds.

    A loss that is not finite ends the run. With `shown_as`, it has a progress bar of that name.
    """
    history: list[dict[str, float]] = []
    initial = InitialChecksums(process.state() if checkpoint else {})
    if checkpoint and (saved := checkpoint.load()):
        history = saved["history"]
        restore(process, saved)
        if saved.get("digest") != _digest(process, checkpoint):
            raise NotResumed
        log.info("resuming at round %d", len(history) + 1)

    with checkpoint.saved_on_sigterm() if checkpoint else nullcontext():
        rounds = range(len(history), process.rounds)
        shown = progress(shown_as, rounds) if shown_as else rounds
        _run_rounds(process, shown, history, checkpoint, initial)
    return {name: np.array([row.get(name, math.nan) for row in history]) for name in history[-1]}


def _run_rounds(
    process: Process,
    rounds: Iterable[int],
    history: list[dict[str, float]],
    checkpoint: Checkpoint | None,
    initial: InitialChecksums,
) -> None:
    first = len(history)
    started = time.monotonic()
    for index in rounds:
        history.append(measured := process.advance(index))
        if not math.isfinite(measured["loss"]):
            break
        seconds_per_round = (time.monotonic() - started) / (index + 1 - first)
        seconds_left = seconds_per_round * (process.rounds - index - 1)
        if checkpoint and seconds_left:
            contents = checkpoint_contents(process, history, initial, _digest(process, checkpoint))
            checkpoint.offer(contents, (index + 1) / process.rounds)
        log.info(
            "round %d of %d: loss %.4g, %.0f s left",
            index + 1,
            process.rounds,
            measured["loss"],
            seconds_left,
        )


def checkpoint_contents(
    process: Process,
    history: list[dict[str, float]],
    initial: InitialChecksums,
    digest: str | None = None,
) -> Contents:
    """Copy a checkpoint's contents on the device, to be written during the next round.

    They leave out what a fresh process has anyway, such as frozen weights.
    """
    rounds = len(history)
    state = {name: tensor.clone() for name, tensor in process.state().items()}
    attached = None
    if isinstance(process, HasAttachments):
        objects, saver = process.attachments()
        attached = saver.saved(objects)

    def contents() -> dict[str, Any]:
        changed = initial.changed(state)
        return {
            "history": history[:rounds],
            "state": to_arrays(changed),
            "unchanged": sorted(state.keys() - changed.keys()),
            "attached": on_host(attached),
            "digest": digest,
        }

    return contents


def restore(process: Process, saved: Mapping[str, Any]) -> None:
    for name, tensor in process.state().items():
        if name in saved["state"]:
            tensor.copy_(torch.from_numpy(saved["state"][name]))
        elif name not in saved.get("unchanged", ()):  # a sum that an earlier genbounds lacked
            tensor.fill_(math.nan)
    if isinstance(process, HasAttachments) and saved.get("attached"):
        objects, saver = process.attachments()
        saver.restored(saved["attached"], objects)


def _digest(process: Process, checkpoint: Checkpoint) -> str | None:
    """Hash the state of the user's code, including whatever a checkpoint cannot hold."""
    if not checkpoint.user_code:
        return None
    held = [*vars(process).values()]
    models = [getattr(one, "model", one) for one in held]
    attached = process.attachments()[0] if isinstance(process, HasAttachments) else []
    modules = [one for one in models if isinstance(one, torch.nn.Module)]
    return digest_of_state([modules, attached, checkpoint.user_code])


def to_arrays(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
