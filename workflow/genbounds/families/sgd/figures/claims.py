"""States each of the paper's claims as statistics, with the range in which the claim holds."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from genbounds.core.intervals import Estimate
from genbounds.core.settings.problem import KNOWN_DATASETS
from genbounds.core.settings.training import MAX_SPLITS
from genbounds.engine.planning.planner import MAX_TRAININGS
from genbounds.families.sgd.figures import selection
from genbounds.families.sgd.formulas.optimum import AS_RUN, DRAWS, Growth, mean_over_seeds, resample
from genbounds.families.sgd.quantities import SHORT_NAMES
from genbounds.report import style
from genbounds.report.statistics import UNDEFINED, Interval, kendall_interval, percentile_interval

FITTED = 0.95
"""The training accuracy below which the paper leaves a cell out of its grid (Appendix C.3)."""

MIN_TAU = 0.5
"""The τ above which a bound is said to follow the gap: three pairs in four are in its order."""
BASELINES = ("wang_mao", "neu_isotropic")
UNDECIDED = "undecided at this noise level"
IN_PART = "holds where tested"
NOT_TESTED = "not tested"
ORDERS = 2
"""The fewest orders of magnitude that the paper's phrase can mean: a factor of 100."""
LOOSER = 2
"""The smallest factor that the paper's "much looser" can mean."""


class Evidence:
    """One experiment's cells, with the paired draws that the claims are tested on.

    `table` is a results table with the columns `terms` and `curve`.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        experiment: str,
        only_fitted: bool = False,
        growth: Growth = AS_RUN,
    ) -> None:
        self._table = table
        self._experiment = experiment
        self._only_fitted = only_fitted
        self._growth = growth

    def grown(self, growth: Growth) -> "Evidence":
        """Returns the same estimates, with the sampling noise of a larger study."""
        return Evidence(self._table, self._experiment, self._only_fitted, growth)

    @property
    def lambdas(self) -> list[float]:
        return sorted(self._table.lam.dropna().unique())

    def rows(self, bound: str, sweep: str = "grid", lam: float | None = None) -> pd.DataFrame:
        """Returns a row for each cell of the sweep that counts, in an order no study changes.

        Other sweeps than the grid include cells that are meant to be hard to fit, as with noisy
        labels. Such a sweep counts as a whole, if any of its cells is fitted. Theorem 2 is taken at
        `lam`, or else at the largest λ.
        """
        name = f"{self._experiment}/{sweep}"
        rows = selection.usable(selection.sweep_rows(self._table, name), name)
        if self._only_fitted:
            fitted = rows.train_accuracy >= FITTED
            rows = rows[fitted if sweep == "grid" else fitted | fitted.any()]
        rows = rows if lam is None else rows[rows.lam == lam]
        rows = selection.typed(selection.bound_rows(rows, bound)).sort_values("cell_id")
        return rows if rows.empty or rows.terms.isna().any() else self._over_seeds(rows)

    def grid_or_base(self, bound: str, lam: float | None = None) -> pd.DataFrame:
        """Returns the rows for a claim that needs no sweep: the grid's, or else the base cell's."""
        has_grid = f"{self._experiment}/grid" in selection.sweeps_of(self._table)
        return self.rows(bound, "grid" if has_grid else "base", lam)

    def scale(self) -> str:
        """Describes the size of the experiment's first cell, to say what a verdict rests on."""
        base = selection.sweep_rows(self._table, f"{self._experiment}/base")
        cells = base if len(base) else selection.experiment_rows(self._table, self._experiment)
        first = cells.iloc[0]
        return f"width {first.width:g}, n = {first.n:,g}"

    def _over_seeds(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Merges the rows of the cells that differ only in their seed."""
        groups = rows.groupby(selection.alike(rows, "seed"), sort=False)
        return groups.head(1).assign(
            terms=[mean_over_seeds([*seeds.terms], self._growth.seeds) for _, seeds in groups],
            cross_gap=groups.cross_gap.mean().to_numpy(),
            seed=0,
        )

    def most_growth(self) -> Growth:
        """Finds how far a study of the paper's data can grow in each way, and still be run."""
        cells = selection.experiment_rows(self._table, self._experiment).drop_duplicates("cell_id")
        data = KNOWN_DATASETS[cells.dataset.iloc[0], "official"]
        splits = min(MAX_SPLITS, data.train_size // cells.n.max()) // cells.splits.max()
        held_out = pd.to_numeric(pd.Series(cells.get("heldout_size")), errors="coerce").max()
        probes = data.heldout_size // held_out if held_out > 0 else 1
        return Growth(int(splits), int(probes), MAX_TRAININGS // int(cells.splits.sum()))

    def narrowed(self, estimate: Estimate) -> Interval:
        """Narrows an estimate's interval to what the splits of the grown study would give."""
        value, _, low, high = estimate
        return Interval(
            value, *(value + (end - value) / math.sqrt(self._growth.splits) for end in (low, high))
        )

    def draws(self, rows: pd.DataFrame, column: str) -> np.ndarray:
        """Returns the column as measured and then in each draw, with the rows along axis 1."""
        by_row = [resample(terms, self._growth)[column] for terms in rows.terms]
        return np.reshape(by_row, (len(rows), 1 + DRAWS)).T

    def trend(self, rows: pd.DataFrame, column: str, along: str) -> Interval:
        """Computes τ between a column and a setting, over pairs of cells that differ only in it."""
        setting = rows[along].to_numpy(float)
        return kendall_interval(self.draws(rows, column), setting, selection.alike(rows, along))

    def agreement(self, rows: pd.DataFrame) -> Interval:
        """Computes τ between a bound and the gap. The bound is taken as the gap plus its excess.

        For Theorem 2, that is `value` without the probe set's sampling error. For the others it is
        `value`.
        """
        gap = self.draws(rows, "cross_gap")
        return kendall_interval(gap + self.draws(rows, "excess"), gap)


class Test(NamedTuple):
    """A statistic with its interval, and the range from `low` to `high` that a claim requires."""

    name: str
    cells: int
    interval: Interval
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_defined(self) -> bool:
        """Whether the study has the cells that the statistic needs."""
        return bool(np.isfinite(self.interval).all())

    def verdict(self) -> str:
        """Compares the interval with the range. Empty if it is shown only for comparison."""
        if (self.low, self.high) == (-math.inf, math.inf):
            return ""
        if not self.is_defined:
            return NOT_TESTED
        if self.low < self.interval.low and self.interval.high < self.high:
            return "holds"
        is_outside = self.interval.high <= self.low or self.interval.low >= self.high
        return "fails" if is_outside else UNDECIDED

    def requirement(self) -> str:
        if self.high == math.inf:
            return "" if self.low == -math.inf else f"> {self.low:g}"
        return f"< {self.high:g}" if self.low == -math.inf else f"{self.low:g} to {self.high:g}"


class Regime(NamedTuple):
    """The data and the model that the paper makes a claim on."""

    dataset: str
    model: str
    title: str
    scale: tuple[tuple[str, int], ...]
    """The paper's values of the settings that make a run expensive."""


CIFAR10 = Regime(
    "cifar10",
    "resnet",
    "ResNet-18 on CIFAR-10",
    (("width", 1), ("depth", 1), ("n", 8333), ("epochs", 200)),
)
MNIST = Regime("mnist", "mlp", "MLP on MNIST", (("width", 512), ("n", 10_000), ("epochs", 500)))


class Claim(NamedTuple):
    text: str
    regime: Regime
    source: str
    """Where the paper says it."""
    tests: Callable[[Evidence], Iterator[Test]]

    def judge(self, evidence: Evidence) -> list[Test]:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # for no cells
            return list(self.tests(evidence))


def verdict(tests: list[Test]) -> str:
    """Combines a claim's tests: it holds when all of them do, and fails when any does."""
    verdicts = {test.verdict() for test in tests}
    if "fails" in verdicts:
        return "fails"
    if UNDECIDED in verdicts:
        return UNDECIDED
    if "holds" in verdicts:
        return IN_PART if NOT_TESTED in verdicts else "holds"
    return NOT_TESTED


def batch_size(evidence: Evidence) -> Iterator[Test]:
    rows = evidence.rows("wang_mao")
    gap = evidence.trend(rows, "cross_gap", "batch_size")
    bound = evidence.trend(rows, "value", "batch_size")
    yield Test("τ(gap, batch size)", len(rows), gap, low=0)
    yield Test("τ(Prop. 1, batch size)", len(rows), bound, high=0)


def follows_grid(evidence: Evidence) -> Iterator[Test]:
    rows = evidence.rows("omniscient")
    yield Test("τ(Thm. 2, gap)", len(rows), evidence.agreement(rows), low=MIN_TAU)
    plotted = kendall_interval(evidence.draws(rows, "value"), evidence.draws(rows, "cross_gap"))
    yield Test("τ(Thm. 2 as plotted, gap)", len(rows), plotted)
    for bound in BASELINES:
        agreement = evidence.agreement(evidence.rows(bound))
        yield Test(f"τ({SHORT_NAMES[bound]}, gap)", len(rows), agreement)


def tightness(evidence: Evidence) -> Iterator[Test]:
    rows = evidence.grid_or_base("omniscient")
    excess = evidence.draws(rows, "excess").mean(1)
    gap = evidence.draws(rows, "cross_gap").mean(1)
    yield Test("mean excess / mean gap", len(rows), percentile_interval(excess / gap), -0.05, 0.05)


def trajectory_trends(evidence: Evidence) -> Iterator[Test]:
    rows = evidence.rows("omniscient")
    for setting in ("batch_size", "lr"):
        trend = evidence.trend(rows, "trajectory", setting)
        yield Test(f"τ(A, {style.setting_name(setting)})", len(rows), trend, low=0)


def flat_trajectory(evidence: Evidence) -> Iterator[Test]:
    """Tests the least-squares slope of log A, within cells that differ only in their batch size."""
    rows = evidence.rows("neu_isotropic")
    log_batch = np.log(rows.batch_size.astype(float))
    lowest = log_batch.groupby(selection.alike(rows, "batch_size")).transform("min")
    above_lowest = log_batch - lowest  # exactly 0 where a group has one batch size
    group_mean = above_lowest.groupby(selection.alike(rows, "batch_size")).transform("mean")
    x = (above_lowest - group_mean).to_numpy()
    slope = np.log(evidence.draws(rows, "trajectory")) @ x / (x @ x)
    interval = percentile_interval(slope)
    yield Test("slope of log A in log batch size", len(rows), interval, -0.25, 0.25)


def trajectory_orders(evidence: Evidence) -> Iterator[Test]:
    for bound, order in {"wang_mao": 0, "neu_isotropic": -2, "omniscient": -8}.items():
        rows = evidence.grid_or_base(bound)
        size = np.log10(np.median(evidence.draws(rows, "trajectory"), 1))
        name = f"log₁₀ of {SHORT_NAMES[bound]}'s median A"
        yield Test(name, len(rows), percentile_interval(size), order - 1, order + 1)


def population_traces(evidence: Evidence) -> Iterator[Test]:
    rows = evidence.grid_or_base("neu_isotropic")
    empirical = np.median(evidence.draws(rows, "flatness"), 1)
    population = np.median(
        evidence.draws(evidence.grid_or_base("neu_isotropic_pop"), "flatness"), 1
    )
    ratio = percentile_interval(population / empirical)
    yield Test("median B with / without the population Hessian", len(rows), ratio, low=10**ORDERS)


def follows_sweeps(evidence: Evidence) -> Iterator[Test]:
    for sweep in ("data_usage", "label_noise", "width", "depth", "weight_decay"):
        rows = evidence.rows("omniscient", sweep)
        name = f"τ(Thm. 2, gap) over {style.setting_name(sweep)}"
        yield Test(name, len(rows), evidence.agreement(rows), low=MIN_TAU)
    baselines = [evidence.agreement(evidence.rows(bound, "weight_decay")) for bound in BASELINES]
    worse = Interval(*np.min(baselines, 0))
    yield Test("the worse baseline's τ over weight decay", len(rows), worse, high=MIN_TAU)


def _at_largest(lam: float, evidence: Evidence, low: float) -> float:
    """Requires `low` only at the largest λ, since the paper claims nothing of a small one."""
    return low if lam == max(evidence.lambdas) else -math.inf


def noise(evidence: Evidence) -> Iterator[Test]:
    def log_sigma2(rows: pd.DataFrame) -> np.ndarray:
        """Computes log₁₀ σ*², where σ*² = (A / 2B)^(2/3)."""
        A = evidence.draws(rows, "trajectory")
        B = np.abs(evidence.draws(rows, "flatness"))
        return 2 / 3 * np.log10(A / (2 * B))

    baseline = log_sigma2(evidence.grid_or_base("neu_isotropic"))
    for lam in evidence.lambdas:
        orders = baseline - log_sigma2(evidence.grid_or_base("omniscient", lam=lam))
        median = percentile_interval(np.median(orders, 1))
        name = f"median log₁₀ of σ*² in Prop. 2 / in Thm. 2, at λ = {style.number(lam)}"
        yield Test(name, orders.shape[1], median, low=_at_largest(lam, evidence, ORDERS))


def penalty_share(evidence: Evidence) -> Iterator[Test]:
    for lam in evidence.lambdas:
        rows = evidence.grid_or_base("omniscient", lam=lam)
        penalty = evidence.draws(rows, "penalty")
        rest = evidence.draws(rows, "value") - penalty
        share = percentile_interval(np.median(np.abs(penalty) / (np.abs(penalty) + rest), 1))
        name = f"median share of P, at λ = {style.number(lam)}"
        yield Test(name, len(rows), share, low=_at_largest(lam, evidence, 0.9))


def weight_scale(evidence: Evidence) -> Iterator[Test]:
    scaled = evidence.rows("omniscient", "weight_scale")
    capped = scaled[scaled.loss == "capped"]
    rise = evidence.trend(capped, "cross_gap", "weight_scale")
    yield Test("τ(gap, weight scale)", len(capped), rise, low=MIN_TAU)
    for loss in ("capped", "filtered"):
        rows = scaled[scaled.loss == loss]
        yield Test(f"τ(Thm. 2, gap), {loss} loss", len(rows), evidence.agreement(rows), low=MIN_TAU)
        negative = rows[rows.cross_gap < 0]
        if len(negative):
            value = percentile_interval(evidence.draws(negative, "value").mean(1))
            name = f"mean Thm. 2 where the {loss} gap is negative"
            yield Test(name, len(negative), value, high=0)


def with_validation_set(evidence: Evidence) -> Iterator[Test]:
    """Compares Proposition 2 with Theorem 2 on the base cell, when both read the probe set.

    The exact bounds have no paired draws, so their ratio gets the widest interval of the two ends.
    """
    proposition = evidence.rows("neu_isotropic_exact", "base")
    theorem = evidence.rows("omniscient_exact", "base")
    exact = UNDEFINED
    if len(proposition) and len(theorem):
        last = pd.DataFrame(proposition.curve.iloc[0], dtype=float).nlargest(1, "noise").iloc[0]
        above = evidence.narrowed(Estimate.in_columns(last, "full"))
        below = evidence.narrowed(Estimate.in_columns(theorem.iloc[0]))
        if below.low > 0:
            exact = Interval(*np.divide(above, [below.estimate, below.high, below.low]))
    yield Test("exact Prop. 2 at the largest noise / exact Thm. 2", len(theorem), exact, low=LOOSER)

    theorem = evidence.rows("omniscient", "base")
    values = evidence.draws(evidence.rows("neu_isotropic_pop", "base"), "value")
    ratio = percentile_interval((values / evidence.draws(theorem, "value")).mean(1))
    yield Test("the same ratio in the paper's approximation", len(theorem), ratio)


CLAIMS = (
    Claim(
        "As the batch shrinks the gap falls, but Proposition 1 rises",
        CIFAR10,
        "Section 1 and Figure 1",
        batch_size,
    ),
    Claim(
        "Theorem 2 follows the gap across batch size and learning rate",
        CIFAR10,
        "Section 4 and Figure 3",
        follows_grid,
    ),
    Claim("Theorem 2 is within a few per cent of the gap", CIFAR10, "Section 1", tightness),
    Claim(
        "Its trajectory term rises with the batch size and the rate",
        CIFAR10,
        "Section 4 and Appendix C.4.1",
        trajectory_trends,
    ),
    Claim(
        "Proposition 2's trajectory term is nearly flat in the batch size",
        CIFAR10,
        "Appendix C.4.1 and Figure C.1",
        flat_trajectory,
    ),
    Claim(
        "The trajectory terms are of order 1, 10⁻² and 10⁻⁸",
        CIFAR10,
        "Appendix C.4.1",
        trajectory_orders,
    ),
    Claim(
        "Population traces exceed empirical ones by orders of magnitude",
        CIFAR10,
        "Appendix C.5 and Figures C.6 and C.7",
        population_traces,
    ),
    Claim(
        "Theorem 2 follows every sweep; a baseline misses weight decay",
        CIFAR10,
        "Section 4 and Figure 4",
        follows_sweeps,
    ),
    Claim(
        "At a large λ, σ*² is orders of magnitude smaller for Theorem 2",
        CIFAR10,
        "Appendix C.5 and Table 1",
        noise,
    ),
    Claim(
        "At a large λ, the penalty makes up nearly all of Theorem 2",
        CIFAR10,
        "Section 4 and Figure 3",
        penalty_share,
    ),
    Claim(
        "The gap grows with the weight scale, and Theorem 2 follows it",
        MNIST,
        "Appendix C.6 and Figure C.9",
        weight_scale,
    ),
    Claim(
        "Even with a validation set, the earlier bounds are much looser",
        CIFAR10,
        "Appendix E",
        with_validation_set,
    ),
)
