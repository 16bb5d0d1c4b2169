"""The rule files against the plan."""

import ast
import itertools
import re

from genbounds.families.sgd.catalogue import PAPER
from lab import ROOT, study


def named_edges():
    """From each `study.needs(rule, input=earlier rule, ...)` in the rule files."""
    text = "".join(path.read_text() for path in (ROOT / "workflow" / "rules").glob("*.smk"))
    calls = [ast.parse(call).body[0].value for call in re.findall(r"study\.needs\([^)]*\)", text)]
    return {
        (call.args[0].value, keyword.arg, keyword.value.value)
        for call in calls
        for keyword in call.keywords
    }


def test_each_rule_names_the_very_edges_of_its_jobs(lab):
    (lab.folder / "mine.py").write_text("def bound(cell): return 1")
    head = {"base": {"backbone": "any/name", "model": "linear"}, "methods": ["compression"]}
    changes = {"bounds": {"mine": "mine.py:bound"}, "certificates": {"head": head}}
    changes["shaped_noise"] = True
    graph = lab.write({"preset": "demo", **changes}).plan().graph
    edges = {
        (job.rule, name, "prepare" if need.rule == "features" else need.rule)
        for job in (graph.jobs | graph.uncached).values()
        for name, needs in graph.needs(job).items()
        for need in needs
    }
    assert edges == named_edges()  # a backbone's features take the place of the prepared data


def test_the_rule_graph_has_no_edge_that_others_imply(lab):
    output = lab.write(study()).run("tables", "--rulegraph")
    rules = dict(re.findall(r'(\d+)\[label = "(\w+)"', output))
    edges = {(rules[a], rules[b]) for a, b in re.findall(r"(\d+) -> (\d+)", output)}
    chain = ["prepare", "preflight", "train", "hessian_trace", "ihvp", "bound", "real_noise"]
    chain += ["summary", "tables"]
    branch = {("hessian_trace", "cross_losses"), ("cross_losses", "summary")}
    assert edges == set(itertools.pairwise(chain)) | branch


def test_each_rule_names_the_function_and_the_settings_of_its_stage(lab):
    text = "".join(path.read_text() for path in (ROOT / "workflow" / "rules").glob("*.smk"))
    docstrings = dict(re.findall(r'rule (\w+):\n +"""(.*?)"""', text, re.DOTALL))
    for name, stage in lab.write(study()).plan().stages.items():
        module, function = stage.run.removeprefix("genbounds.").split(":")
        assert f"{module.replace('.', '/')}.py:{function}." in docstrings[name]
        assert name == "preflight" or f"`{stage.settings.__name__}`" in docstrings[name]


def test_the_papers_rules_and_the_snakefiles_example_are_those_of_the_plan(lab):
    plan = lab.write({"preset": "paper"}).plan()
    text = (ROOT / "workflow" / "rules" / "paper.smk").read_text()
    calls = [ast.literal_eval(call) for call in re.findall(r"study\.outputs(\([^)]*\))", text)]
    names = [*(figure.name for figure in PAPER), "table_1"]
    assert calls == [(name, *plan.targets[name].outputs) for name in names]
    example = re.search(r"results/(cache/\S+)", (ROOT / "Snakefile").read_text())[1]
    assert any(job.path.match(example) for job in plan.graph.jobs.values())
