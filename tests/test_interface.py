"""The public names: their signatures, their examples, and the one table that they return."""

import doctest
import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import genbounds
import oracle
from genbounds import InputError, certificates
from genbounds.core.settings.training import TraceSettings
from genbounds.families.certificates.settings import Compressing, Picking, Posterior
from genbounds.families.sgd.settings import Estimation
from lab import BASE, Lab, compute, study
from plots import curves

COMMON = "family quantity kind loss value stderr low high delta measured held_out".split()  # noqa: SIM905
PUBLIC = {name: getattr(one, name) for one in (genbounds, certificates) for name in one.__all__}
FUNCTIONS = {name: item for name, item in PUBLIC.items() if inspect.isfunction(item)}
FUNCTIONS["UpdateRecorder"] = genbounds.UpdateRecorder


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    certified = {"toy": {"base": BASE, "methods": ["hold_out"]}}
    top = {"certificates": certified, "lambdas": [1e3]}
    lab = Lab(tmp_path_factory.mktemp("finished"), study(top=top))
    plan = lab.plan()
    reports = [plan.reports[name] for name in ("tables", "certificates", "quantities")]
    compute(*plan.targets["quantities"].reads, *reports)
    return lab


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_each_argument_and_its_example_runs(name, finished, monkeypatch):
    function = FUNCTIONS[name]
    text = inspect.getdoc(function)
    arguments = text.partition("Args:")[2].splitlines()
    documented = {word.strip() for line in arguments for word in line.partition(":")[0].split(",")}
    parameters = inspect.signature(function).parameters
    assert parameters.keys() <= documented
    assert not any(one.kind is one.VAR_KEYWORD for one in parameters.values())

    monkeypatch.chdir(finished.folder)
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("hessian_trace", TraceSettings),
        ("estimate_bounds", Estimation),
        ("pick_to_learn", Picking),
        ("pac_bayes", Posterior),
        ("by_compression", Compressing),
    ],
)
def test_a_keyword_has_the_default_of_the_studys_setting(name, settings):
    parameters = inspect.signature(FUNCTIONS[name]).parameters
    assert {key: parameters[key].default for key in settings.model_fields} == dict(settings())


def data(count=200):
    x = torch.randn(count, 4)
    return x, (x[:, 0] + torch.randn(count) > 0).long()


@pytest.mark.parametrize("seed", [None, -1, 0.5])
def test_every_seed_is_a_whole_number(seed):
    model = nn.Linear(4, 2)
    calls = [
        lambda: genbounds.hessian_trace(model, data(), seed=seed),
        lambda: genbounds.estimate_bounds(**oracle.case(oracle.toy(nn.ReLU)), seed=seed),
        lambda: genbounds.complexity_measures(model, data(), initial_model=model, seed=seed),
        lambda: genbounds.UpdateRecorder(model, seed),
        lambda: certificates.pick_to_learn(model, data(), delta=0.05, seed=seed),
        lambda: certificates.pac_bayes(model, data(), delta=0.05, seed=seed),
    ]
    for call in calls:
        with pytest.raises(InputError, match=r"^seed: "):
            call()


def test_a_method_that_comes_out_can_go_in_where_it_is_right():
    relu, tanh = (nn.Sequential(nn.Linear(4, 8), f(), nn.Linear(8, 2)) for f in (nn.ReLU, nn.Tanh))
    examples = data()
    exact = genbounds.hessian_trace(relu, examples)
    assert isinstance(exact, genbounds.Trace)
    for method in (exact.method, "output_probes", "hutchinson"):
        found = genbounds.hessian_trace(relu, examples, trace=method)
        assert found.method == method and found.value == pytest.approx(exact.value, rel=0.1)
    for method in ("exact", "output_probes"):
        with pytest.raises(InputError, match=r"would be wrong .* use auto or hutchinson"):
            genbounds.hessian_trace(tanh, examples, trace=method)


@pytest.fixture(scope="module")
def frames():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    runs = [rng.integers(2, size=shape) for shape in [(16, 20), (16, 20, 2), (20, 2)]]
    model, start = nn.Linear(4, 2), nn.Linear(4, 2)
    return {
        "sgd": genbounds.estimate_bounds(**oracle.case(oracle.toy(nn.ReLU)), lambdas=[1, 1e3]),
        "cmi": genbounds.supersample_bounds(*runs),
        "measures": genbounds.complexity_measures(model, data(), initial_model=start),
        "certificates": certificates.hold_out(model, data(), delta=0.05).to_frame(),
    }


def test_every_frame_begins_as_quantities_csv_does(frames, finished):
    quantities = finished.table("quantities.csv")
    described = ["quantity", "kind", "loss", "label", "about"]
    for family, frame in {"": quantities, **frames}.items():
        assert list(frame)[: len(COMMON)] == COMMON
        assert frame[["family", "held_out", *described]].notna().all(axis=None)
        assert not family or set(frame.family) == {family}
    for family in ("sgd", "measures"):
        in_study = quantities[quantities.family == family][described]
        assert set(map(tuple, frames[family][described].values)) <= set(map(tuple, in_study.values))
    assert frames["sgd"].measured.equals(frames["sgd"].cross_gap)
    assert frames["certificates"].delta.item() == 0.05


def drawn_values(figure):
    bars = [one for ax in figure.axes for one in ax.containers if "Measured" not in one.get_label()]
    return sorted(one.lines[0].get_xdata()[0] for one in bars)


def test_plot_draws_any_of_them_alone_or_joined(frames, finished):
    tables = [*frames.values(), finished.table("quantities.csv"), finished.table()]
    tables += [pd.concat(frames.values()), pd.concat([finished.table(), frames["cmi"]])]
    for table in tables:
        assert drawn_values(genbounds.plot(table)) == sorted(table.value.dropna())
    joined = genbounds.plot(tables[-2])
    assert [ax.get_xlabel() for ax in joined.axes[:3]] == [
        "capped cross-entropy",
        "0-1 error",
        "0-1 error, bound on the test error",
    ]


def test_joined_families_keep_their_own_measurements_against_a_setting(frames):
    both = pd.concat([frames["sgd"], frames["cmi"]])
    table = pd.concat([both.assign(width=8), both.assign(width=16, value=2 * both.value)])
    lines = curves(genbounds.plot(table, bounds=["f_cmi", "neu_isotropic_exact_error"]).axes[0])
    f_cmi = frames["cmi"].iloc[0]
    assert lines["f-CMI"] == [f_cmi.value, 2 * f_cmi.value]
    assert lines["Measured gap (cmi)"] == [f_cmi.measured] * 2
    assert lines["Measured gap (sgd)"] == [frames["sgd"].measured.iloc[-1]] * 2


def test_certificates_are_never_averaged(frames):
    table = pd.concat([frames["certificates"].assign(seed=s, value=0.1 * s) for s in (1, 2)])
    assert curves(genbounds.plot(table).axes[0])["Hold-out"] == [0.1, 0.2]
    with pytest.raises(InputError, match="several rows for one point"):
        genbounds.plot(table.assign(width=8), "width")


def test_two_calls_share_the_callers_axes(frames):
    listed, logarithmic = Figure().subplots(2)
    logarithmic.set_yscale("log")
    widths = pd.concat([frames["cmi"].assign(width=width) for width in (8, 16)])
    for name in ("f_cmi", "e_cmi"):
        genbounds.plot(frames["cmi"], bounds=name, ax=listed)
        genbounds.plot(widths, bounds=name, ax=logarithmic)
    assert [label.get_text() for label in listed.get_yticklabels()] == ["f-CMI", "e-CMI"]
    assert {"f-CMI", "e-CMI"} < curves(logarithmic).keys() and logarithmic.get_yscale() == "log"


def test_a_studys_cells_are_drawn_side_by_side_with_a_frame_that_has_none(frames, finished):
    one = finished.table("quantities.csv").query("quantity == 'omniscient_exact_error'")
    table = pd.concat([one, one.assign(cell="another"), frames["cmi"].iloc[:1]])
    ticks = [label.get_text() for label in genbounds.plot(table).axes[0].get_xticklabels()]
    name = one.cell.item()
    assert ticks == ["another", "cmi", f"{name[:8]}…{name[-8:]}"]


USES_THE_LIBRARY = """
import contextlib, doctest, sys, genbounds
from genbounds import certificates
for function in (
    genbounds.hessian_trace, genbounds.estimate_bounds, genbounds.supersample_bounds,
    genbounds.supersample,
    genbounds.complexity_measures, genbounds.UpdateRecorder, certificates.pick_to_learn,
    certificates.pac_bayes, certificates.hold_out, certificates.by_disagreement,
    certificates.by_compression, certificates.verify,
):
    exec(doctest.script_from_examples(function.__doc__), {})
with contextlib.redirect_stdout(None):
    exec(doctest.script_from_examples(genbounds.assess.__doc__), {})
print(*[name for name in sys.modules if name.startswith(("genbounds.engine", "snakemake"))], end="")
"""


@pytest.mark.long
def test_estimators_and_certificates_import_neither_the_engine_nor_snakemake(tmp_path):
    command = [sys.executable, "-c", USES_THE_LIBRARY]
    assert subprocess.check_output(command, text=True, cwd=tmp_path) == ""
