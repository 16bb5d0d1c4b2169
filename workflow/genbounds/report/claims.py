"""The paper's claims, each put as statistics with a range in which the claim holds."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from genbounds.report import markup, selection, style
from genbounds.report.statistics import DRAWS, Redraws, interval, kendall

FOLLOWS = 0.5
"""The τ above which a bound is said to follow the gap: three pairs in four are in its order."""
UNDECIDED = "undecided at this noise level"


class Test(NamedTuple):
    name: str
    draws: np.ndarray
    low: float = -math.inf
    high: float = math.inf

    def verdict(self) -> str:
        """Empty for a statistic that is shown only for comparison."""
        _, low, high = interval(self.draws)
        if (self.low, self.high) == (-math.inf, math.inf):
            return ""
        if self.low < low and high < self.high:
            return "holds"
        return "fails" if high <= self.low or low >= self.high else UNDECIDED

    def requirement(self) -> str:
        if self.high == math.inf:
            return "" if self.low == -math.inf else f"> {self.low:g}"
        return f"< {self.high:g}" if self.low == -math.inf else f"{self.low:g} to {self.high:g}"


class Evidence:
    """One experiment's sweeps. Each claim's method yields no test where it lacks the cells."""

    def __init__(self, table: pd.DataFrame, experiment: str) -> None:
        self.table, self.experiment, self.draw = table, experiment, Redraws()

    def rows(self, bound: str, sweep: str = "grid") -> pd.DataFrame:
        name = f"{self.experiment}/{sweep}"
        rows = selection.usable(selection.sweep_rows(self.table, name), name)
        return selection.typed(selection.bound_rows(rows, bound)).sort_values("cell_id")

    def trend(self, bound: str, column: str, along: str, within: str) -> np.ndarray:
        rows = self.rows(bound)
        return kendall(
            self.draw(rows, column), rows[along].to_numpy(float), rows[within].to_numpy()
        )

    def agreement(self, rows: pd.DataFrame) -> np.ndarray:
        return kendall(self.draw(rows, "value"), self.draw(rows, "gap"))

    def level(self, bound: str, column: str) -> np.ndarray:
        return self.draw(self.rows(bound), column, common=True)

    def batch_size(self) -> Iterator[Test]:
        yield Test("τ(gap, batch size)", self.trend("wang_mao", "gap", "batch_size", "lr"), low=0)
        yield Test(
            "τ(Prop. 1, batch size)", self.trend("wang_mao", "value", "batch_size", "lr"), high=0
        )

    def follows_grid(self) -> Iterator[Test]:
        yield Test("τ(Thm. 2, gap)", self.agreement(self.rows("omniscient")), low=FOLLOWS)
        for bound in ("wang_mao", "neu_isotropic"):
            yield Test(f"τ({style.NAMES[bound]}, gap)", self.agreement(self.rows(bound)))

    def tightness(self) -> Iterator[Test]:
        ratio = self.level("omniscient", "value").mean(1) / self.level("omniscient", "gap").mean(1)
        yield Test("mean Thm. 2 / mean gap − 1", ratio - 1, -0.05, 0.05)

    def trajectory_trends(self) -> Iterator[Test]:
        yield Test(
            "τ(A, batch size)", self.trend("omniscient", "trajectory", "batch_size", "lr"), low=0
        )
        yield Test(
            "τ(A, learning rate)", self.trend("omniscient", "trajectory", "lr", "batch_size"), low=0
        )

    def flat_trajectory(self) -> Iterator[Test]:
        rows = self.rows("neu_isotropic")
        x = np.log(rows.batch_size)
        x = (x - x.groupby(rows.lr).transform("mean")).to_numpy()
        slope = np.log(np.abs(self.draw(rows, "trajectory"))) @ x / (x @ x)
        yield Test("slope of log A in log batch size", slope, -0.25, 0.25)

    def trajectory_orders(self) -> Iterator[Test]:
        for bound, order in {"wang_mao": 0, "neu_isotropic": -2, "omniscient": -8}.items():
            size = np.log10(np.abs(np.median(self.level(bound, "trajectory"), 1)))
            yield Test(f"log₁₀ of {style.NAMES[bound]}'s median A", size, order - 1, order + 1)

    def population_traces(self) -> Iterator[Test]:
        pair = "neu_isotropic_pop", "neu_isotropic"
        population, empirical = (np.median(self.level(bound, "flatness"), 1) for bound in pair)
        yield Test("median B with / without the population Hessian", population / empirical, low=2)

    def follows_sweeps(self) -> Iterator[Test]:
        for sweep in ("data_usage", "label_noise", "width", "depth", "weight_decay"):
            name = f"τ(Thm. 2, gap) over {style.setting_name(sweep)}"
            yield Test(name, self.agreement(self.rows("omniscient", sweep)), low=FOLLOWS)
        baselines = [
            self.agreement(self.rows(b, "weight_decay")) for b in ("wang_mao", "neu_isotropic")
        ]
        yield Test("the worse baseline's τ over weight decay", np.minimum(*baselines), high=FOLLOWS)

    def noise(self) -> Iterator[Test]:
        def log_sigma2(bound: str) -> np.ndarray:
            return (
                2
                / 3
                * np.log10(np.abs(self.level(bound, "trajectory") / self.level(bound, "flatness")))
            )

        orders = np.median(log_sigma2("neu_isotropic") - log_sigma2("omniscient"), 1)
        yield Test("median log₁₀ of σ*² in Prop. 2 / in Thm. 2", orders, low=2)

    def penalty_share(self) -> Iterator[Test]:
        A, B, P = (
            np.abs(self.level("omniscient", t)) for t in ("trajectory", "flatness", "penalty")
        )
        yield Test(
            "median share of P", np.median(P / (P + 1.5 * np.cbrt(2 * A**2 * B)), 1), low=0.9
        )

    def weight_scale(self) -> Iterator[Test]:
        for loss, rows in self.rows("omniscient", "weight_scale").groupby("loss"):
            if loss == "capped":
                rise = kendall(self.draw(rows, "gap"), rows.weight_scale.to_numpy(float))
                yield Test("τ(gap, weight scale)", rise, low=FOLLOWS)
            yield Test(f"τ(Thm. 2, gap), {loss} loss", self.agreement(rows), low=FOLLOWS)
            if len(negative := rows[rows.gap < 0]):
                value = self.draw(negative, "value", common=True).mean(1)
                yield Test(f"mean Thm. 2 where the {loss} gap is negative", value, high=0)


CLAIMS: dict[str, Callable[[Evidence], Iterator[Test]]] = {
    "As the batch shrinks the gap falls, but Proposition 1 rises": Evidence.batch_size,
    "Theorem 2 follows the gap across batch size and learning rate": Evidence.follows_grid,
    "Theorem 2 is within a few per cent of the gap": Evidence.tightness,
    "Its trajectory term rises with the batch size and the rate": Evidence.trajectory_trends,
    "Proposition 2's trajectory term is nearly flat in the batch size": Evidence.flat_trajectory,
    "The trajectory terms are of order 1, 10⁻² and 10⁻⁸": Evidence.trajectory_orders,
    "Population traces far exceed empirical ones": Evidence.population_traces,
    "Theorem 2 follows every sweep; a baseline misses weight decay": Evidence.follows_sweeps,
    "σ*² is orders of magnitude smaller for Theorem 2": Evidence.noise,
    "The penalty makes up nearly all of Theorem 2": Evidence.penalty_share,
    "The gap grows with the weight scale, and Theorem 2 follows it": Evidence.weight_scale,
}


def judge(table: pd.DataFrame, experiment: str) -> list[list[Test]]:
    """Each claim's tests. Those that the cells cannot define are left out."""
    evidence = Evidence(table, experiment)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = [list(tests(evidence)) for tests in CLAIMS.values()]
    return [[test for test in tests if np.isfinite(test.draws).all()] for tests in found]


def verdict(tests: list[Test]) -> str:
    """A claim holds when all its tests do, and fails when any does."""
    verdicts = {test.verdict() for test in tests}
    return next((v for v in ("fails", UNDECIDED, "holds") if v in verdicts), "not tested")


def claims_page(table: pd.DataFrame) -> str:
    sweeps = selection.sweeps_of(table)
    results = {
        name: judge(table, name) for name in dict.fromkeys(s.partition("/")[0] for s in sweeps)
    }
    summary = pd.DataFrame({"claim": [f"{i}. {claim}" for i, claim in enumerate(CLAIMS, 1)]})
    summary = summary.assign(
        **{f"on {name}": list(map(verdict, tests)) for name, tests in results.items()}
    )
    method = (
        f"{selection.table_origin(table)} "
        f"Theorem 2 is taken at λ = {style.number(table.lam.max())}. "
        f"Intervals (95%) come from {DRAWS} redraws of each value within its standard error. "
        "A test holds if its interval lies in the required range, and fails if it lies outside. "
        "τ is Kendall's; against batch size or rate, it compares cells that share the other."
    )
    parts = [
        "# The paper's claims",
        *map(markup.markdown_text, [method, *selection.left_out(table, sweeps)]),
    ]
    parts.append(markup.markdown_table(summary))
    for index, claim in enumerate(summary.claim):
        rows = [_row(name, test) for name, tests in results.items() for test in tests[index]]
        details = (
            markup.markdown_table(pd.DataFrame(rows)) if rows else "This study lacks the cells."
        )
        parts += [f"## {markup.markdown_text(claim)}", details]
    return "\n\n".join(parts) + "\n"


def _row(experiment: str, test: Test) -> dict[str, str]:
    value, low, high = map(markup.figure_text, interval(test.draws))
    shown = {"statistic": test.name, "value": value, "interval": f"{low} to {high}"}
    return {
        "experiment": experiment,
        **shown,
        "required": test.requirement(),
        "verdict": test.verdict(),
    }
