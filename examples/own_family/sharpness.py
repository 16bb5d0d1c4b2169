"""Sharpness (Foret et al. 2021): how much one small step uphill raises the training loss."""

import torch
from matplotlib.figure import Figure
from torch.nn.functional import cross_entropy

from genbounds import Family, Number, Quantity, Settings, Stage, Target, Training, load_training


class Step(Settings):
    radius: float = 0.05


class Options(Step):
    base: Training = Training()
    batch_sizes: tuple[int, ...] = (20, 60, 180)


def ascent(job, device):
    trained = load_training(job.input("model"), device)
    model = trained.model
    loss = cross_entropy(model(trained.train.x), trained.train.y)
    gap = cross_entropy(model(trained.held_out.x), trained.held_out.y) - loss
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
    with torch.no_grad():
        for weight, gradient in zip(model.parameters(), gradients, strict=True):
            weight += job.settings.radius * gradient / norm
        rise = cross_entropy(model(trained.train.x), trained.train.y) - loss
    job.write(rise=rise.item(), gap=gap.item(), n=len(trained.train.y), ok=not trained.diverged)


def numbers(report):
    for job in report.reads:
        result = job.read()
        training = job.input("model")
        cell = f"batch {training.settings.batch_size}, split {training.part}"
        yield Number(
            "sharpness",
            result["rise"],
            measured=result["gap"],
            converged=result["ok"],
            dataset=training.settings.dataset,
            n=result["n"],
            cell=cell,
            jobs=[job],
        )


def draw(report):
    results = [job.read() for job in report.reads]
    figure = Figure((4, 3), layout="constrained")
    ax = figure.add_subplot(xlabel="sharpness (nats)", ylabel="gap (nats)")
    ax.scatter([result["rise"] for result in results], [result["gap"] for result in results])
    figure.savefig(report.paths[0], dpi=150)


def plan(planner, options):
    jobs = []
    for batch_size in options.batch_sizes:
        for training in planner.trainings(options.base.with_changes(batch_size=batch_size)):
            jobs += planner.jobs(ASCENT, options, inputs={"model": [training]})
    return [Target("sharpness", jobs, outputs=["sharpness.png"], draw=draw, numbers=numbers)]


ASCENT = Stage("ascent", Step, ascent)
SHARPNESS = Quantity("sharpness", "Sharpness", kind="measure", loss="cross-entropy")
family = Family(Options, plan, stages=[ASCENT], quantities=[SHARPNESS])
