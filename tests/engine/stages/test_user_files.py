import re

import pytest

from genbounds import estimate_bounds, load_cell
from genbounds.core.errors import InputError
from genbounds.families.sgd.targets import bounds_table
from lab import cells_of, compute, study

MODEL = """\
from torch import nn
from sizes import HIDDEN
def build(shape, classes, extra=0):
    size = HIDDEN + extra
    return nn.Sequential(nn.Flatten(), nn.Linear(64, size), nn.ReLU(), nn.Linear(size, classes))
"""
BOUND = "def bound(cell):\n    return cell.loss(cell.models[0], cell.probe)\n"


@pytest.fixture
def own(lab):
    for name, text in {"net.py": MODEL, "sizes.py": "HIDDEN = 3", "mine.py": BOUND}.items():
        (lab.folder / name).write_text("\ufeff" + text.replace("\n", "\r\n"), newline="")
    top = {"bounds": {"mine": "mine.py:bound"}}
    return lab.write(study({"model_args.extra": [1]}, top, model="net.py:build", width=None))


def checks_of(plan):
    """Those that the first training waits for."""
    return plan.graph.preflights[cells_of(plan)[0].trainings[0].key]


def test_own_model_and_bound_reach_the_table(own):
    plan = own.plan()
    compute(*checks_of(plan), *plan.targets["tables"].reads)
    rows = bounds_table(plan.reports["tables"].settings.report).query("bound == 'mine'")
    assert rows["model_args.extra"].tolist() == ["unset", 1]
    cell = load_cell(own.folder / "results", rows.cell_id.iloc[1])
    assert cell.models[0][1].out_features == 4
    assert rows.value.iloc[1] == cell.loss(cell.models[0], cell.probe)
    assert cells_of(plan)[0].user_bounds["mine"].read()["held_out"] == ["probe"]
    assert "figure_toy_extra" in plan.targets["figures"].includes


@pytest.mark.parametrize(
    ("file", "reruns"),
    [
        ("mine.py", {"user_bound"}),
        ("net.py", {"user_bound", "train", "bound"}),
        ("sizes.py", {"user_bound", "train", "bound"}),
        ("tiny.npz", {"user_bound", "train", "bound", "prepare"}),
        ("unrelated.py", set()),
    ],
)
def test_an_edit_reruns_what_depends_on_it(own, file, reruns):
    before = own.plan().graph.jobs
    with (own.folder / file).open("a") as opened:
        opened.write("\n# edited\n")
    changed = {job.rule for key, job in own.plan().graph.jobs.items() if key not in before}
    assert changed & {"user_bound", "train", "bound", "prepare"} == reruns


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("net.py", "import absent\n", "net.py, line 1: ModuleNotFoundError"),
        ("net.py", "def build(:\n", "net.py: SyntaxError"),
        ("net.py", "def make(): pass\n", "net.py defines no function 'build'"),
        ("net.py", "def build(): pass\n", "net.py: TypeError: build() takes 0 positional"),
        ("net.py", "def build(*a, **k): pass\n", "net.py:build must return a torch.nn.Module"),
        ("net.py", MODEL.replace("(64,", "(63,"), "net.py: RuntimeError: mat1 and mat2"),
        ("net.py", MODEL.replace("classes))", "classes), nn.Flatten(0))"), "logits of shape"),
        ("net.py", MODEL.replace("classes))", "2))"), "but the data has 3 classes"),
        ("net.py", MODEL.replace("classes))", "9))"), "but the data has 3 classes"),
        (
            "net.py",
            "import itertools\nN = itertools.count()\n" + MODEL.replace("+ extra", "+ next(N)"),
            "net.py:build must give the same model each time",
        ),
        ("mine.py", "import absent\n", "mine.py, line 1: ModuleNotFoundError"),
        ("mine.py", "def bound(a, b): pass\n", "mine.py:bound must take one argument"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named_by_the_checks_before_training(own, file, text, message):
    (own.folder / file).write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        compute(*checks_of(own.plan()))
    assert not own.artifacts("train")


@pytest.mark.parametrize(
    ("result", "message"),
    [("float('nan')", "value: should be a finite"), ("{'valeu': 1}", "did you mean 'value'")],
)
def test_bad_result_of_a_bound_is_named(own, result, message):
    (own.folder / "mine.py").write_text(f"def bound(cell): return {result}")
    with pytest.raises(InputError, match=f"mine.py:bound.*{message}"):
        compute(cells_of(own.plan())[0].user_bounds["mine"])


AWKWARD = """\
from types import SimpleNamespace

import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune


class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.first = prune.l1_unstructured(nn.Linear(64, 3), "weight", 0.5)
        self.last = nn.Linear(3, classes)

    def train(self, mode=True):
        super().train(mode)

    def forward(self, x):
        x /= 4
        return SimpleNamespace(logits=self.last(self.first(x.flatten(1)).relu()).squeeze())


def build(shape, classes, **options):
    return Net(classes)
"""


def test_an_awkward_model_goes_through_the_workflow_and_gives_the_apis_rows(own):
    (own.folder / "net.py").write_text(AWKWARD)
    top = {"lambdas": [1e9]}
    settings = study(top=top, model="net.py:build", width=None, batch_size=59, max_probes=4)
    plan = own.write(settings).plan()
    compute(*checks_of(plan), *plan.targets["tables"].reads)
    table = bounds_table(plan.reports["tables"].settings.report)
    cell = load_cell(own.folder / "results", table.cell_id[0])
    sets = {name: getattr(cell, name) for name in ("validation", "probe", "test", "steps")}
    again = estimate_bounds(cell.models, cell.train_sets, **sets, lambdas=[1e9], max_probes=4)
    ours, theirs = (rows.set_index("bound").loc["omniscient"] for rows in (again, table))
    for column in ("gap", "cross_gap", "penalty"):
        assert ours[column] == pytest.approx(theirs[column], rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("F.dropout(self.first(x.flatten(1)))", "another output each time"),
        ("self.first((x - x.mean(0)).flatten(1))", "depends on the rest of its batch"),
        ("(h := self.first(x.flatten(1))) * h.detach()", "the first derivative"),
    ],
    ids=range(3),
)
def test_a_model_that_lacks_a_property_is_refused_before_training(own, change, message):
    (own.folder / "net.py").write_text(AWKWARD.replace("self.first(x.flatten(1)).relu()", change))
    with pytest.raises(InputError, match=f"(?=.*net.py:build).*{message}"):
        compute(*checks_of(own.plan()))


@pytest.mark.parametrize("name", ["lambdas", "gradient", "absolute"])
def test_a_bound_cannot_read_a_setting_that_its_key_leaves_out(own, name):
    (own.folder / "mine.py").write_text(f"def bound(cell): return cell.settings.{name}")
    with pytest.raises(InputError, match=f"AttributeError.*{name}"):
        compute(cells_of(own.plan())[0].user_bounds["mine"])
