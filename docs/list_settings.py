"""Writes reference/settings.md from the defaults, limits and docstrings of the settings."""

import ast
import inspect
import itertools
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from genbounds.core.settings.problem import Architecture, Problem, Source
from genbounds.core.settings.training import Training
from genbounds.families.certificates import settings as methods
from genbounds.families.certificates.plan import Experiment as Certificates
from genbounds.families.cmi.plan import Supersamples
from genbounds.families.contrasts.plan import Contrast
from genbounds.families.extensions.plan import Extensions, Rates
from genbounds.families.sgd.cell_settings import Cell, Experiment, Experiments, OwnBound
from genbounds.families.sgld.settings import Langevin
from genbounds.report.settings import Appearance

PAGE = Path(__file__).parent / "reference" / "settings.md"
OPENING = """# Settings

These are all the keys of a study file. [Run a study](../how-to/studies.md) shows how they fit
together. A preset may set other values than the defaults here. This page is generated from the code
by `docs/list_settings.py`."""
INTERNAL = {"design", "index", "epoch"}
"""Only genbounds itself sets these."""
FOLLOW_THE_MODEL = {(Architecture, "width")}


def own(kind: type[BaseModel], *bases: type[BaseModel], but: str = "") -> list[str]:
    taken = {but, *INTERNAL, *(name for base in bases for name in base.model_fields)}
    return [name for name in kind.model_fields if name not in taken]


SECTIONS: list[tuple[str, str, type[BaseModel], list[str]]] = [
    (
        "The study",
        "These keys stand at the top level. So do `sgld`, `cmi`, `certificates` and `extensions`, "
        "which have sections of their own below. In any path, `~` and `$NAME` are expanded, unless "
        "the path exists as it is written.",
        Experiments,
        own(Experiments),
    ),
    ("An experiment", "Each entry under `experiments` has these.", Experiment, own(Experiment)),
    (
        "Data",
        "The settings in this table and the next three describe a cell. They go in an experiment's "
        "`base`, and any of them can be swept. The defaults are the paper's for MNIST. See also "
        "[your own data](../how-to/data.md).",
        Problem,
        own(Source) + own(Problem, Source, Architecture),
    ),
    ("Model", "See also [your own model](../how-to/models.md).", Architecture, own(Architecture)),
    (
        "Training",
        "See also [your own training](../how-to/training.md).",
        Training,
        own(Training, Problem),
    ),
    (
        "Estimating the SGD bounds",
        "Changing these trains nothing again. [The SGD bounds](../theory/sgd.md) explains the "
        "terms.",
        Cell,
        own(Cell, Training, but="lambdas"),
    ),
    (
        "Your own bound",
        "An entry under `bounds` is either `file.py:function` or a mapping of these keys.",
        OwnBound,
        own(OwnBound),
    ),
    (
        "A contrast",
        "Each entry under `contrasts` is [one comparison](../how-to/contrasts.md), and has these.",
        Contrast,
        own(Contrast),
    ),
    ("Style", "These keys go under `style`.", Appearance, own(Appearance)),
    (
        "SGLD",
        "Each entry under `sgld` is one experiment with [Langevin dynamics](../theory/sgld.md). It "
        "also takes the settings of [data](#data) and [model](#model). With `experiment: NAME`, "
        "those and `n` default to that experiment's.",
        Langevin,
        own(Langevin, Problem),
    ),
    (
        "Supersamples",
        "Each entry under `cmi` is one experiment on the "
        "[supersample bounds](../theory/supersample.md).",
        Supersamples,
        own(Supersamples),
    ),
    (
        "Certificates",
        "Each entry under `certificates` gives [certificates](../how-to/certify.md#in-a-study) on "
        "one data set.",
        Certificates,
        own(Certificates),
    ),
    ("Pick-to-Learn", "These go under `pick_to_learn`.", methods.Picking, own(methods.Picking)),
    ("PAC-Bayes", "These go under `pac_bayes`.", methods.Posterior, own(methods.Posterior)),
    ("Compression", "These go under `compression`.", methods.Compressing, own(methods.Compressing)),
    (
        "Extensions",
        "These keys go under `extensions`, for [the paper's further "
        "results](../theory/extensions.md).",
        Extensions,
        own(Extensions),
    ),
    ("Convex problems", "These go under `rates`.", Rates, own(Rates)),
]


def docstrings(kind: type[BaseModel]) -> dict[str, str]:
    """The text under each field, in the class or in its bases."""
    found = {}
    for base in reversed(kind.mro()[: kind.mro().index(BaseModel)]):
        body: Any = ast.parse(inspect.getsource(base)).body[0]
        for field, after in itertools.pairwise(body.body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(after.value).split())
    return found


def shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(shown, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}".replace("e+0", "e") if isinstance(value, float) else str(value)


def row(kind: type[BaseModel], name: str, meaning: str) -> str:
    field = kind.model_fields[name]
    default = field.default
    is_blank = (
        field.is_required() or default in (None, "", (), {}) or isinstance(default, BaseModel)
    )
    value = "" if is_blank or (kind, name) in FOLLOW_THE_MODEL else f"`{shown(default)}`"
    schema = kind.model_json_schema()["properties"][name]
    most = next((one["le"] for one in [schema, *schema.get("anyOf", [])] if "le" in one), None)
    return f"| `{name}` | {value} | {meaning}{f' At most {most:,.0f}.' if most else ''} |"


def page() -> str:
    parts = [OPENING]
    for title, introduction, kind, names in SECTIONS:
        meanings = docstrings(kind)
        rows = [row(kind, name, meanings[name]) for name in names]
        table = "\n".join(["| key | default | meaning |", "|---|---|---|", *rows])
        parts += [f"## {title}", introduction, table]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
