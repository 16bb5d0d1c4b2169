import os
import sys

# In a clone, this process and its jobs use the clone's package, whatever else is installed.
source = os.path.join(workflow.basedir, "workflow")
sys.path.insert(0, source)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [source, os.getenv("PYTHONPATH")]))

from genbounds.scheduling.binding import Binding
from genbounds.scheduling.order import QUICK

study = Binding(workflow)


report: "workflow/captions/workflow.rst"


wildcard_constraints:
    folder=r"[^/]+",
    cell=r"[^/]+",
    key=r"[0-9a-f]{12}",
    part=r"\d+",


rule all:
    """The study's default targets."""
    input:
        study.outputs(*study.default_targets),
        study.summaries(*study.default_targets),


include: "workflow/rules/prepare.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/estimate.smk"
include: "workflow/rules/analyse.smk"
include: "workflow/rules/report.smk"


onstart:
    study.start()


onsuccess:
    study.finish()
