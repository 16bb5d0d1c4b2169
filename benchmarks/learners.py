"""What `supersample` gains from several cores, and what `assess` costs."""

import contextlib
import itertools
from functools import partial

import numpy as np
import torch
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier

from benchmarks.harness import Bench, Rows, faster, times
from benchmarks.models import forward_pass, trained
from genbounds import assess, supersample

N = 2000
MASKS = 30


def on_two_cores(bench: Bench) -> Rows:
    """The learner uses one core. The time of ours includes starting its processes."""
    x, y = make_classification(2 * N, random_state=0)
    learner = GradientBoostingClassifier(random_state=0)

    def loop() -> None:
        for mask in np.random.default_rng(0).integers(2, size=(MASKS, N)):
            rows = 2 * np.arange(N) + mask
            clone(learner).fit(x[rows], y[rows]).predict(x)

    ours, _ = bench.seconds(lambda: supersample(learner, (x, y), n=N, masks=MASKS, cores=2))
    get_reusable_executor().shutdown()
    theirs, _ = bench.seconds(loop)
    name = f"`supersample` of gradient boosting, n = {N:,}, on 2 cores"
    yield name, f"{ours:.3g} s", f"a loop over its fits: {theirs:.3g} s", faster(ours, theirs)


def assessing(bench: Bench) -> Rows:
    """With its defaults, on as many test examples as training examples."""
    for kind, n in itertools.product(["MLP", "CNN", "transformer"], [5000, 500]):
        model, _, *sets = trained(bench, kind)
        train, test = ((x[:n], y[:n]) for x, y in sets)
        one_pass = partial(forward_pass, model, torch.cat([train[0], test[0]]))
        with contextlib.redirect_stdout(None):
            ours, _ = bench.seconds(partial(assess, model, train, test))
        (once,) = bench.medians(one_pass, rounds=1)
        name = f"`assess`, {kind}, {n:,} and {n:,} images"
        yield name, f"{ours:.3g} s", f"one forward pass: {once:.3g} s", times(ours, once)
