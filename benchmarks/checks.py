"""What the checks add to the calls that they guard, on the base MNIST cell."""

import copy
from functools import partial

import torch

from benchmarks.harness import Bench, Rows
from genbounds import certificates as certifying
from genbounds import estimate_bounds
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.trace import best_method
from genbounds.core.data.examples import Examples
from genbounds.core.data.fingerprints import record_training_inputs
from genbounds.core.data.sample import Sample
from genbounds.core.models.weights import private_copy
from genbounds.families.certificates.start import has_learnt
from genbounds.families.sgd.validate_ensemble import refuse_leaks


def _row(name: str, checking: float, whole: float) -> tuple[str, str, str, str]:
    rest = whole - checking
    baseline = f"the rest of the call: {rest:.3g} s"
    return f"the checks of `{name}`", f"{checking:.2g} s", baseline, f"{checking / rest:.1%} more"


def bounds(bench: Bench) -> Rows:
    cell = bench.cell("mnist")
    held_out = {name: getattr(cell, name) for name in ("validation", "probe", "test")}

    def checks() -> None:
        refuse_leaks(cell.train_sets, held_out, None)
        for model, train in zip(cell.models, cell.train_sets, strict=True):
            network, _ = validate_model(model, [train, *held_out.values()], "the model")
            best_method(network, train.x)

    def call() -> None:
        estimate_bounds(cell.models, cell.train_sets, **held_out, steps=cell.steps)

    yield _row("estimate_bounds", *bench.medians(checks, call, rounds=2))


def certificates(bench: Bench) -> Rows:
    """Those of the data, of the start and of what the models have seen, with default options.

    The start's check takes a random number of draws, so it is timed over ten starts.
    """
    cell = bench.cell("mnist")
    data, fresh = cell.train_sets[:2]
    starts = [copy.deepcopy(cell.initial_model) for _ in range(10)]
    torch.manual_seed(0)
    for layer in (layer for start in starts for layer in start.modules()):
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()

    def of_data(examples: Examples, *models: torch.nn.Module) -> Sample:
        sample = Sample(examples).independent("data")
        for model in models:
            sample.refuse_if_seen_by(model, "the model", "examples")
        private_copy(models[0])
        return sample

    def of_training() -> None:
        for start in starts:
            record_training_inputs(private_copy(start), of_data(data, start).input_fingerprints)
            has_learnt(Network(start), data)

    checking = bench.medians(of_training, rounds=1)[0] / len(starts)
    for method in (certifying.pick_to_learn, certifying.pac_bayes):
        whole, _ = bench.seconds(partial(method, starts[0], data, delta=0.05))
        yield _row(method.__name__, checking, whole)

    model, other = cell.models[0], cell.models[2]
    certified = certifying.hold_out(other, cell.train_sets[3], delta=0.05)
    call = partial(certifying.hold_out, model, fresh, delta=0.05)
    yield _row("hold_out", *bench.medians(partial(of_data, fresh, model), call, rounds=15))
    call = partial(certifying.by_disagreement, model, certified, fresh.x, delta=0.05)
    checks = partial(of_data, fresh, model, other)
    yield _row("by_disagreement", *bench.medians(checks, call, rounds=15))
