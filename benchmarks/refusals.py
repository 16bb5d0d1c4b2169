"""How often the checks refuse honest calls on real data."""

from collections.abc import Iterator

import pandas as pd
import torch

from benchmarks.harness import Bench, Rows
from genbounds.core.curvature.network import Network
from genbounds.core.data.official import load_official
from genbounds.core.data.pool import Pool
from genbounds.core.data.sample import Sample
from genbounds.core.data.splitting import check_independence
from genbounds.core.data.user_data import load_own
from genbounds.core.models.build import build_model
from genbounds.core.settings.problem import Problem, Source
from genbounds.engine.config.user_files import UserFile
from genbounds.families.certificates.start import has_learnt

STARTS = 100
CPU = torch.device("cpu")


def _pools(bench: Bench) -> Iterator[tuple[str, Pool]]:
    """The last two only if the data folder has them."""
    for name in ("mnist", "fashion_mnist"):
        yield name, Pool.of(load_official(name, bench.data_dir), name)
    if (images := bench.data_dir / "cifar10-subset.npz").exists():
        yield "cifar10", load_own(UserFile.at(images), Source())
    if (census := bench.data_dir / "adult" / "adult.csv").exists():
        table = pd.read_csv(census)
        x = table.select_dtypes("number").to_numpy("float32")
        y = pd.factorize(table.income)[0]
        parts = {"x_train": x[:20_000], "y_train": y[:20_000]}
        yield "adult", Pool.of(parts | {"x_test": x[20_000:], "y_test": y[20_000:]}, "adult")


def on_real_data(bench: Bench) -> Rows:
    """A refusal of the data itself would end the benchmark with its message."""
    for name, pool in _pools(bench):
        check_independence(pool, None, name)
        data = pool.training(torch.arange(len(pool.y_train)), Problem(normalise=False), CPU)
        Sample(data).independent(name)
        refused = 0
        for seed in range(STARTS):
            model = ("cnn", "bn_cnn")[seed % 2] if pool.has_pixels and seed % 5 == 0 else "mlp"
            settings = Problem(model=model, init=("xavier", "he", "torch")[seed % 3], seed=seed)
            refused += has_learnt(Network(build_model(settings, pool.shape, pool.classes)), data)
        yield f"untrained starts on {name}", f"{refused} of {STARTS} refused", "", ""
