# A study's settings (config.yaml, over a preset) expand into *cells*. A cell is one choice of data,
# model and hyperparameters, and has a model for each of its *splits* of the data. These rules lead
# from a cell to a figure, and all but the first two and the last two run once for each split:
#
#   prepare -> preflight -> train -> hessian_trace -> ihvp -> bound -> real_noise -> summary -> figure_c4
#
# In the paper preset, the first model of MNIST at learning rate 0.01 and batch size 60 is
#
#   results/cache/mnist_mlp_lr0.01_b60/train-a49b2179b265/0.safetensors
#                 {folder}             rule  {key}        {part}
#
# The folder is only for people. The key is a hash of the settings that the rule depends on, and of
# its inputs' keys. So a changed setting gives a new path, and equal work is done once.
# genbounds/engine/planning/ makes the jobs and their keys before Snakemake reads any rule. A rule
# then finds its job by the key in its output, and `runner.run` calls the function that the rule's
# docstring names, with that job's settings. Paths in the docstrings are within workflow/genbounds/.

import os
import sys

from snakemake.utils import min_version

min_version("9.27")

# In a clone, this process and its jobs use the clone's package, whatever else is installed.
source = os.path.join(workflow.basedir, "workflow")
sys.path.insert(0, source)

from genbounds.engine.running.children import set_up_imports

set_up_imports(source)

from genbounds import families
from genbounds.engine.binding import QUICK, Binding
from genbounds.engine.runner import Runner

# `runner` reads config.yaml, --configfile and --config over a preset, plans the jobs, and runs them.
runner = Runner(workflow, families.built_in())
# `study` tells each rule the paths and the resources of its jobs. See engine/binding.py.
study = Binding(runner)


report: "workflow/captions/workflow.rst"


wildcard_constraints:
    folder=r"[^/]+",
    cell=r"[^/]+",
    key=r"[0-9a-f]{12}",
    part=r"\d+",


# This resource limits how many of the jobs in one Slurm submission run at once.
resource_scopes:
    turn="local",


rule all:
    """The study's default targets."""
    input:
        study.files_of(*runner.default_targets),


include: "workflow/rules/shared.smk"


for name, family in families.built_in().items():
    if family.stages:

        include: f"workflow/rules/{name}.smk"


include: "workflow/rules/paper.smk"
include: "workflow/rules/targets.smk"


onstart:
    runner.start()


onsuccess:
    runner.finish()


onerror:
    runner.fail()
