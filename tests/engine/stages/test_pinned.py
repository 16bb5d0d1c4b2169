"""Cached artifacts are reused until a key changes, so keys and numbers must change together.

If a number here moves, raise that stage's version, then update both. Other random draws of
an unbiased estimate need no new version, since what was stored is as right as before.
"""

import numpy as np
import pytest

from lab import BASE, cells_of, compute, study

SGLD = {"dataset": "tiny.npz", "width": 6, "n": 30, "batch_size": 5, "steps": 8, "beta": 99}
RESNET = {"model": "resnet", "width": 0.05, "depth": 0.5, "augment": True, "epochs": 1}
MEASURES = {
    "train": lambda a: [a["curves"]["loss"][-1], np.square(a["sketch"]).sum()],
    "hessian_trace": lambda a: [
        a["trained"]["point"]["train_trace"]["value"],
        a["update_deviation"],
    ],
    "cross_losses": lambda a: [*a["losses"]["other_sets"], a["losses"]["centre_train_loss"]],
    "ihvp": lambda a: [a["solves"][0]["squared_norm"]],
    "bound": lambda a: [a["perturbed"][-1]["point"]["probe_trace"]["value"]],
    "real_noise": lambda a: [
        a["noisy"]["at_weights"]["train_rise"][3, 0],
        a["noisy"]["fresh_error"],
    ],
    "shaped_noise": lambda a: [
        a["noisy"]["variance"],
        a["noisy"]["losses"]["at_weights"]["train_rise"][3, 0],
    ],
    "audit_split": lambda a: [a["rises"][0], a["norms"]["squared_product"]],
    "audit_rounding": lambda a: a["squared_norms"][:1],
    "langevin": lambda a: [a["curves"]["variance"][-1], a["pointwise"][-1].sum()],
    "rates": lambda a: [a["rows"][0]["value"]],
    "supersample": lambda a: [a["predictions"].sum(), a["masks"].sum()],
    "complexity": lambda a: [a["measures"][name][0] for name in ("path_norm", "pacbayes_init")],
    "pick_to_learn": lambda a: [len(a["compression_set"]), np.square(a["state"]["1.weight"]).sum()],
    "pac_bayes": lambda a: [a["counts"]["kl"], a["counts"]["errors"]],
}
PINNED = {
    "train": (1, [0.37358, 0.45203]),
    "hessian_trace": (1, [9.0651, 0.32553]),
    "cross_losses": (1, [0.73215, 0.48849]),
    "ihvp": (1, [0.10938]),
    "bound": (1, [21.233]),
    "real_noise": (1, [1.4776, 0.26667]),
    "shaped_noise": (1, [1.2048, 1.3716]),
    "audit_split": (1, [2.5036, 0.20583]),
    "audit_rounding": (1, [1.2778e-7]),
    "langevin": (1, [1247.9, 267.1]),
    "rates": (1, [0.88528]),
    "supersample": (1, [240, 49]),
    "complexity": (1, [0.47766, 0.95233]),
    "pick_to_learn": (1, [86, 12.927]),
    "pac_bayes": (1, [4.1296e-6, 170]),
    "resnet train": (1, [1.8033, 1.9881]),
    "resnet hessian_trace": (1, [3.3057, 3.3608]),
}


def measure(lab, name):
    extensions = {"rates": {"sizes": [3, 4], "repeats": 3}}
    top = {"sgld": {"toy": SGLD}, "extensions": extensions}
    top["cmi"] = {"toy": {"base": BASE, "n": 20}}
    top["certificates"] = {"toy": {"base": BASE, "pick_to_learn": {"rounds": 5, "final_steps": 9}}}
    settings = study(top=top, label_noise=0.1, **(RESNET if name.startswith("resnet") else {}))
    if name == "shaped_noise":
        settings = study(top={"shaped_noise": True}, splits=4)
    rule = name.removeprefix("resnet ")
    job = next(job for job in lab.write(settings).plan().graph.jobs.values() if job.rule == rule)
    compute(job)
    return job.version, MEASURES[rule](job.read())


@pytest.mark.parametrize("name", PINNED)
def test_numbers_go_with_their_version(lab, name):
    version, numbers = PINNED[name]
    assert measure(lab, name) == (version, pytest.approx(numbers, rel=2e-3))


def test_keys_of_the_papers_base_cells(lab):
    plan = lab.write("").plan()
    bases = [jobs for jobs in cells_of(plan) if jobs.sweeps[0].endswith("/base")]
    assert [jobs.bounds[0].key for jobs in bases] == ["0848b46e2a9a", "d61158619269"]
