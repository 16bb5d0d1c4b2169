import argparse
import platform
from pathlib import Path

import torch

from benchmarks import (
    certifying,
    checks,
    commands,
    curvature,
    estimation,
    launches,
    learners,
    refusals,
    rivals,
    sizes,
    spectra,
    training,
    workflow,
)
from benchmarks.harness import Bench

BENCHMARKS = {
    "mlp_trace": estimation.mlp_trace,
    "resnet_trace": estimation.resnet_trace,
    "smooth_traces": curvature.smooth_traces,
    "resnet_products": curvature.resnet_products,
    "all_bounds": estimation.all_bounds,
    "exact_bounds": estimation.exact_bounds,
    "shaped_noise": estimation.shaped_noise,
    "spectrum": spectra.spectrum,
    "outputs": sizes.outputs,
    "table": sizes.table,
    "supersample": learners.on_two_cores,
    "assess": learners.assessing,
    "certify": certifying.from_a_table,
    "pipeline": certifying.of_a_pipeline,
    "checks": checks.bounds,
    "certificate_checks": checks.certificates,
    "refusals": refusals.on_real_data,
    "mlp_step": training.mlp_step,
    "resnet_epoch": training.resnet_epoch,
    "sgld_step": training.sgld_step,
    "launches": launches.launches,
    "supersample_formulas": rivals.supersample_formulas,
    "supersample_trainings": rivals.supersample_trainings,
    "langevin_cmi": rivals.langevin_cmi,
    "finer_gap": workflow.finer_gap,
    "job_overhead": workflow.job_overhead,
    "nothing_to_do": workflow.nothing_to_do,
    "waits": workflow.waits,
    "commands": commands.commands,
    "recording": workflow.recording,
    "scaling": workflow.scaling,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
parser.add_argument("--data-dir", type=Path, default=Path("data"))
parser.add_argument("--results-dir", type=Path, default=Path("results"), help="caches the models")
parser.add_argument("--device", type=torch.device, default="cpu")
options = parser.parse_args()

torch.set_num_threads(1)
torch.set_flush_denormal(True)
bench = Bench(options.data_dir.absolute(), options.results_dir.absolute(), options.device)
print(f"torch {torch.__version__}, {platform.machine()}, {options.device}, one thread\n")
print("| work | ours | baseline | result |\n|---|---|---|---|")
for name in options.only:
    for row in BENCHMARKS[name](bench):
        print(f"| {' | '.join(row)} |", flush=True)
