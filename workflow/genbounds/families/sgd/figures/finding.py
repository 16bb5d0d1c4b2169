"""Sums up what a run has found: in finding.md, and in the headline that the run ends with."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from genbounds.core.intervals import Estimate
from genbounds.core.system import write_text
from genbounds.families.sgd.catalogue import BUILT_IN
from genbounds.families.sgd.figures import looks, selection, tables
from genbounds.families.sgd.figures.claims import (
    CIFAR10,
    CLAIMS,
    IN_PART,
    MNIST,
    UNDECIDED,
    Regime,
    verdict,
)
from genbounds.families.sgd.figures.claims_page import findings
from genbounds.families.sgd.figures.exact_bounds import (
    NAMES,
    distance_text,
    distances,
    draw_distances,
    experiment_label,
    is_limit,
    ratio_text,
)
from genbounds.families.sgd.quantities import (
    APPROXIMATED,
    EXACT,
    IN_ERROR,
    SHAPED,
    WITH_REAL_NOISE,
    exact_name,
)
from genbounds.families.sgd.summaries.summary import Results
from genbounds.report import style
from genbounds.report.tables import (
    csv_text,
    estimate_text,
    markdown_table,
    markdown_text,
    number_text,
)

CLOSE = 0.1
"""The share of the gap within which two numbers count as matching."""
FAR = 2
"""The factor from which one bound counts as far tighter than another."""
NEGLIGIBLE = 0.01
MEASURES = "Theorem 2 is tight, but it measures the gap and does not explain it"
NEUTRAL = "The bounds beside the measured gap"
BACKGROUND = (
    "The *gap* is how much higher a model's loss is on new examples than on its training set. Peng "
    "et al. (2025) report that their bound on it, Theorem 2, is far tighter than two earlier ones, "
    "Propositions 1 and 2. All three imagine noise on the trained weights. Each has a *held-out "
    "term*, the rise in the loss on new examples, which can be left out if it is not negative. The "
    "table has each bound in both forms, with real noise in place of the paper's Taylor expansion."
)
VACUOUS_NOTE = "A vacuous bound is about the loss of a network with random weights, or more."
LIMIT_NOTE = (
    "† At the largest noise that was tried. This form tends to the gap as the noise grows, for any "
    "algorithm, so its value says only where the noise stopped growing."
)
DATA_READ = (
    "With the held-out term, every bound is estimated on held-out labels: those of a probe set, "
    "and of the other models' training sets. Without it, those labels only check that the form is "
    "valid. In both forms, Theorem 2 moves each model towards the other models, so it also draws "
    "on what they have learnt from their labels, and on a validation set to steer that move. The "
    "propositions take from the other models only how widely the weights vary, and any batch-norm "
    "statistics."
)
DATA_READ_BY_SHAPED = "Shaped noise also takes its shape from them and from their training sets."
AUTHORS = (
    "They credit the tightness to flatness. They name Theorem 2's reliance on gradients and "
    "Hessians of the true distribution as its major limitation, since a model cannot then certify "
    "itself, and note that its most information-theoretic parts vanish in their experiments "
    "(Sections 4 and 6, Appendix E). They also give held-out data to both propositions, in the "
    "Taylor expansion (Appendix C.5)."
)
VERDICTS = {
    "holds": ("holds", "hold"),
    IN_PART: ("holds where tested", "hold where tested"),
    "fails": ("fails", "fail"),
    UNDECIDED: ("needs a larger study", "need a larger study"),
}
MAX_FURTHER_BOUNDS = 2


def write_finding(results: Results, paths: Sequence[Path]) -> None:
    """Writes the page, the table and the figure to `paths`, in that order."""
    table = tables.with_terms(results)
    found = distances(table, tables.noise_table(results))
    page_path, table_path, *image_paths = paths
    write_text(page_path, finding_page(found, table))
    write_text(table_path, csv_text(found))
    draw_distances(found, table, image_paths)


def finding_page(found: pd.DataFrame, table: pd.DataFrame) -> str:
    experiments = [bounds for _, bounds in found.groupby("experiment", sort=False)]
    title = MEASURES if experiments and all(map(_is_measured, experiments)) else NEUTRAL
    parts = [f"# {title}", BACKGROUND]
    if experiments:
        parts += [markdown_table(_side_by_side(found)), markdown_text(_notes(found))]
        points = list(_explanations(found))
    else:
        points = [("No numbers.", "Each base cell has diverged, or lacks the exact bounds.")]
    if table.preset.iloc[0] != "custom":
        points.append(("What do the authors say?", AUTHORS))
        points.append(("Is the paper right?", f"{_comparison(experiments)} {_claims(table)}"))
        scales = " ".join(_scale(table, regime) for regime in (MNIST, CIFAR10))
        points.append(("Was this run at the paper's scale?", scales))
    lines = [f"- **{markdown_text(head)}** {markdown_text(text)}" for head, text in points]
    missed = map(markdown_text, selection.missed_tolerances(table))
    return "\n\n".join([*parts, "\n".join(lines), *missed]) + "\n"


def _form_row(bounds: pd.DataFrame, bound: str, form: str) -> pd.Series:
    """Returns one experiment's row for a bound in one form. It is blank if there is none."""
    return bounds.set_index(["bound", "form"]).reindex([(bound, form)]).iloc[0]


def _is_measured(bounds: pd.DataFrame) -> bool:
    """Whether Theorem 2 matches the gap, with next to nothing from its information term."""
    theorem = _form_row(bounds, "omniscient", "full")
    return abs(theorem.ratio - 1) < CLOSE and theorem.information < NEGLIGIBLE * theorem.value


def _side_by_side(found: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for _, bounds in found.groupby("experiment", sort=False):
        place = {"data": experiment_label(bounds, found), "gap": number_text(bounds.gap.iloc[0])}
        for bound, forms in bounds.groupby("bound", sort=False):
            texts = {
                row.form: f"{distance_text(row)} †" if is_limit(row) else distance_text(row)
                for _, row in forms.iterrows()
            }
            rows.append(
                {
                    **place,
                    "bound": NAMES[bound],
                    "without the held-out term": texts.get("label_free", "not a bound here"),
                    "with it": texts["full"],
                }
            )
            place = dict.fromkeys(place, "")
    return pd.DataFrame(rows)


def _notes(found: pd.DataFrame) -> str:
    notes = [LIMIT_NOTE]
    if found.is_vacuous.any():
        notes.append(VACUOUS_NOTE)
    if found.ratio.isna().any():
        notes.append("Where this study cannot tell the gap from 0, the bound itself is given.")
    return " ".join(notes)


def _explanations(found: pd.DataFrame) -> Iterator[tuple[str, str]]:
    experiments = [bounds for _, bounds in found.groupby("experiment", sort=False)]
    yield "What does Theorem 2 measure?", _share_of_information(found)
    gains = [
        f"On {experiment_label(bounds, found)}, {gain}."
        for bounds in experiments
        if (gain := _gain_from_shaping(bounds))
    ]
    if gains:
        preamble = (
            "Shaped noise is larger in the directions in which the loss is flat. It is one shape "
            "of many, and is compared here without the held-out term."
        )
        yield "How much does flatness buy?", " ".join([preamble, *gains])
    has_shaped = SHAPED in set(found.bound)
    yield (
        "What has each number read?",
        f"{DATA_READ} {DATA_READ_BY_SHAPED}" if has_shaped else DATA_READ,
    )


def _share_of_information(found: pd.DataFrame) -> str:
    theorem = found[found.bound == "omniscient"]
    share = (theorem.information / theorem.value.abs()).max()
    at = f"With its parameter λ at {style.number(theorem.lam.max())}, the largest value here,"
    if share < NEGLIGIBLE:
        return (
            f"{at} its information-theoretic term is under {NEGLIGIBLE:.0%} of it. It has in "
            "effect replaced each model by the mean of models trained on other labelled data. "
            "For that mean, the model's training set is a test set. So the bound compares a test "
            "loss with a training loss, which is a measurement of the gap."
        )
    size = f"up to {share:.0%} of it" if share <= 1 else "not negligible"
    return (
        f"{at} its information-theoretic term is {size}. As λ grows, it replaces each model by the "
        "mean of models that were trained on other data, and becomes a measurement of the gap."
    )


def _gain_from_shaping(bounds: pd.DataFrame) -> str:
    """Compares the two kinds of noise without the held-out term. Empty unless both have it."""
    shaped, isotropic = (
        _form_row(bounds, name, "label_free") for name in (SHAPED, "neu_isotropic")
    )
    if math.isnan(shaped.value + isotropic.value):
        return ""
    if shaped.is_vacuous and isotropic.is_vacuous:
        return "Proposition 2 is vacuous with either kind of noise"
    change = shaped.value / isotropic.value - 1
    clause = f"the shape {'lowers' if change < 0 else 'raises'} Proposition 2 by {abs(change):.0%}"
    if not (shaped.high < isotropic.low or isotropic.high < shaped.low):
        clause += ", which may be sampling error"
    factor = isotropic.value / _form_row(bounds, "omniscient", "label_free").value
    if factor >= FAR:
        clause += f", while Theorem 2's shift divides that bound by {ratio_text(factor)}"
    return clause


def _comparison(experiments: Sequence[pd.DataFrame]) -> str:
    """Sets Theorem 2 against the best proposition, with neither using its held-out term."""
    factors = []
    for bounds in experiments:
        values = bounds[bounds.form == "label_free"].set_index("bound").value
        best = values.drop("omniscient", errors="ignore").min()
        factors.append(best / values.get("omniscient", math.nan))
    if not factors or any(map(math.isnan, factors)):
        return ""
    if min(factors) >= FAR:
        return "Theorem 2 is far tighter, as reported, even when no bound has its held-out term."
    return "Without the held-out term, Theorem 2 is not far tighter in every experiment here."


def _claims(table: pd.DataFrame) -> str:
    """Counts the verdicts, in a sentence. A claim on which experiments disagree is undecided."""
    on_paper, _ = findings(table)
    counts: Counter[str] = Counter()
    for claim in CLAIMS:
        if verdicts := {verdict(one.tests) for one in on_paper if one.claim == claim}:
            counts[verdicts.pop() if len(verdicts) == 1 else UNDECIDED] += 1
    tested = counts.total()
    if not tested:
        return f"This study tests none of the paper's {len(CLAIMS)} claims."
    outcomes = _joined([*_outcomes(counts)])
    if tested == len(CLAIMS):
        return f"Of the paper's {tested} empirical claims, {outcomes}."
    return f"This study tests {tested} of the paper's {len(CLAIMS)} claims: {outcomes}."


def _outcomes(counts: Counter[str]) -> Iterator[str]:
    for name, (singular, plural) in VERDICTS.items():
        if count := counts[name]:
            yield f"{count} {singular if count == 1 else plural}"


def _scale(table: pd.DataFrame, regime: Regime) -> str:
    is_base = table.sweeps.str.contains(r"/base\b")
    cells = table[is_base & (table.dataset == regime.dataset) & (table.model == regime.model)]
    claims = sum(claim.regime == regime for claim in CLAIMS)
    subject = f"the {regime.title}"
    if claims > 1:
        subject += f", which {claims} of the claims are about"
    if cells.empty:
        return f"Not for {subject}: this study leaves it out."
    first = cells.iloc[0]
    differences = [
        f"{_size_name(name, regime)} {first[name]:,g}, not {papers:,}"
        for name, papers in regime.scale
        if first[name] != papers
    ]
    if differences:
        return f"Not for {subject} ({'; '.join(differences)})."
    return f"Yes for {subject}."


def _size_name(setting: str, regime: Regime) -> str:
    is_a_factor = regime.model == "resnet" and setting in ("width", "depth")
    name = style.setting_name(setting)
    return f"relative {name}" if is_a_factor else name


def _joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def headline(table: pd.DataFrame) -> str:
    """Returns a few lines for each base cell or, if the table has no sweeps, for its one cell.

    A table without Theorem 2 has none, so that every target of a study gives the same lines.
    """
    if table.empty or "omniscient" not in set(table.bound):
        return ""
    sweeps = selection.sweeps_of(table)
    bases = [sweep for sweep in sweeps if sweep.endswith("/base")]
    cells = {
        base.replace("/base", ", base cell"): selection.sweep_rows(table, base) for base in bases
    }
    if not sweeps:
        cells = {"the cell": table}
    return "\n".join(line for name, rows in cells.items() for line in _headline_lines(name, rows))


def _headline_lines(name: str, rows: pd.DataFrame) -> Iterator[str]:
    """Yields the exact bounds, in the loss and in 0-1 error; then the paper's approximations."""
    if rows.status.iloc[0] == "diverged":
        yield f"{name}: its training diverged"
        return
    names = list(rows.bound.unique())
    further = [bound for bound in names if bound not in BUILT_IN]
    exact = [bound for bound in map(exact_name, WITH_REAL_NOISE) if bound in names]
    texts = [_gap(rows), *(_bound(rows, one) for one in exact + further[:MAX_FURTHER_BOUNDS])]
    if left_out := further[MAX_FURTHER_BOUNDS:]:
        texts.append(f"{len(left_out)} more in bounds.csv")
    yield f"{name}: {'; '.join(texts)}"
    if in_error := [bound for bound in names if bound in IN_ERROR]:
        texts = [_gap(rows[rows.bound.isin(in_error)]), *(_bound(rows, one) for one in in_error)]
        yield f"{name}, in 0-1 error: {'; '.join(texts)}"
    approximations = "; ".join(_bound(rows, bound) for bound in APPROXIMATED)
    yield f"{name}, the paper's approximations, which need not be bounds: {approximations}"
    if rows.splits.iloc[0] == 2:
        yield f"{name}: estimates from two models can be far off; three splits give intervals"


def _gap(rows: pd.DataFrame) -> str:
    return f"gap {estimate_text(Estimate.in_columns(rows.iloc[0], 'cross_gap'))}"


def _bound(rows: pd.DataFrame, bound: str) -> str:
    row = selection.bound_rows(rows, bound).iloc[0]
    remarks = "" if row.converged else ", not converged"
    if row.form == "full":
        remarks += ", with the held-out term"
    name = looks.short_name(EXACT.get(bound, bound), row.lam)
    return f"{name}: {estimate_text(Estimate.in_columns(row))}{remarks}"
