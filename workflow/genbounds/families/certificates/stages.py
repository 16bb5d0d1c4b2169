"""The jobs that train a study's models to certify, and store their weights and counts."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.data.examples import Examples
from genbounds.core.data.groups import Groups
from genbounds.core.data.pool import Pool, random_order
from genbounds.core.data.sample import Sample
from genbounds.core.errors import InputError, tagged_with_job
from genbounds.core.models.calling import in_evaluation_mode
from genbounds.core.models.weights import InitialChecksums
from genbounds.core.predicting.networks import predictions, validated_classifier
from genbounds.core.settings.problem import Problem
from genbounds.core.settings.training import Training
from genbounds.core.training.loop import run, to_arrays
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.checkpoint import Checkpoint
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.lookup import Entry
from genbounds.engine.cache.reads import current_read
from genbounds.engine.stages.checks import try_models
from genbounds.engine.stages.load_artifacts import (
    changed_since_training,
    initial_model,
    load_pool,
    load_state,
    load_training,
    stored_files,
    weights_read,
    with_provenance,
)
from genbounds.families.certificates.compression import Compressor, decode_network
from genbounds.families.certificates.digests import arithmetic_of
from genbounds.families.certificates.learner import check_distortion, check_trained, ready_to_train
from genbounds.families.certificates.losses import ERRORS
from genbounds.families.certificates.pac_bayes import (
    PosteriorTraining,
    StochasticModel,
    check_rate,
    sampled_predictions,
)
from genbounds.families.certificates.pick_to_learn import Picker
from genbounds.families.certificates.plan import PacBayes
from genbounds.families.certificates.settings import Learning
from genbounds.families.certificates.start import refuse_learnt_start


def pick_to_learn(job: Job, device: torch.device) -> None:
    """Trains a model by Pick-to-Learn, and stores it with its compression set."""
    pool, sample, model = _load_inputs(job, device)
    data = sample.representatives().given
    network = ready_to_train(model, data, _model_name(job))
    picker = Picker(network, data, job.settings, sample.members())
    frozen = InitialChecksums.of_frozen(network.model)
    checkpoint = Checkpoint(job)
    run(picker, checkpoint)
    check_trained(network, data, _model_name(job))
    test = pool.held_out(job.settings, device)
    job.write(
        state=to_arrays(frozen.changed(network.model.state_dict())),
        compression_set=certified_rows(job.settings, pool)[picker.compression_set()].numpy(),
        picks=len(picker.picks),
        **_common_outputs(network.model, data, predictions(network, test.x), test),
    )
    checkpoint.discard()


def pac_bayes(job: Job, device: torch.device) -> None:
    """Trains a PAC-Bayes prior and posterior, and stores the posterior with its counts."""
    pool, sample, model = _load_inputs(job, device)
    data = sample.representatives().given
    network = ready_to_train(model, data, _model_name(job))
    training = PosteriorTraining(network, data, job.settings, sample.members())
    frozen = InitialChecksums.of_frozen(network.model)
    checkpoint = Checkpoint(job)
    run(training, checkpoint)
    stochastic = training.model()
    test = pool.held_out(job.settings, device)
    job.write(
        state=to_arrays(frozen.changed(stochastic.mean.state_dict())),
        scales=to_arrays(stochastic.scales),
        counts=training.counts(),
        **_common_outputs(
            network.model, data, sampled_predictions(stochastic, network, test.x), test
        ),
    )
    checkpoint.discard()


def compression(job: Job, device: torch.device) -> None:
    """Trains a compressed model, and stores it with its message and its training errors."""
    pool, sample, model = _load_inputs(job, device)
    data = sample.representatives().given
    start = ERRORS.validate(model, data, only_predicts=False)
    compressor = Compressor(start, sample, ERRORS, job.settings)
    checkpoint = Checkpoint(job)
    run(compressor, checkpoint)
    message = compressor.message()
    network = decode_network(start, message, job.settings.seed)
    check_trained(network, data, _model_name(job))
    test = pool.held_out(job.settings, device)
    job.write(
        state=to_arrays(
            InitialChecksums.of_frozen(start.model).changed(network.model.state_dict())
        ),
        message=np.frombuffer(message, np.uint8),
        errors=int(ERRORS.of_examples(network, data).sum()),
        **_common_outputs(network.model, data, predictions(network, test.x), test),
    )
    checkpoint.discard()


def predict(job: Job, device: torch.device) -> None:
    """Stores an ordinary (SGD-trained) model's predictions on the held-out examples."""
    trained = load_training(job.input("model"), device)
    if trained.diverged:
        guesses = torch.full((len(trained.held_out.y),), -1)
    else:
        network = validated_classifier(trained.model, trained.held_out, _model_name(job))
        guesses = predictions(network, trained.held_out.x)
    job.write(**_common_outputs(trained.model, trained.train, guesses, trained.held_out))


def _load_inputs(job: Job, device: torch.device) -> tuple[Pool, Sample, nn.Module]:
    pool = load_pool(job.input("data").path)
    model = initial_model(job.settings, pool, job.files).to(device)
    return pool, certified_sample(job.settings, pool, device), model


def _model_name(job: Job) -> str:
    return str(job.files.get("model", job.settings.model))


def _common_outputs(
    model: nn.Module, train: Examples, guesses: Tensor, held_out: Examples
) -> dict[str, Any]:
    """Builds the entries that every one of these jobs stores."""
    return {
        "n": len(train.y),
        "predictions": guesses.numpy(),
        "test_errors": int((guesses != held_out.y.cpu()).sum()),
        "arithmetic": arithmetic_of(model),
    }


def certified_rows(settings: Any, pool: Pool) -> Tensor:
    """Picks the pool's first n examples, which are a cell's first split if that has as many."""
    return random_order(len(pool.y_train), settings.seed, "splits")[: settings.n]


def certified_sample(settings: Problem, pool: Pool, device: torch.device) -> Sample:
    """Loads the examples that a method both trains and certifies on."""
    rows = certified_rows(settings, pool)
    members = pool.members(rows, settings, device)
    if members is None:
        return _sample(pool.training(rows, settings, device), settings)
    groups = Groups(torch.arange(len(members.examples.y)), members.sizes)
    return replace(_sample(members.examples, settings), fixed_groups=groups)


def held_out_sample(
    settings: Problem, pool: Pool, device: torch.device, is_labelled: bool
) -> Sample:
    x, y = pool.held_out(settings, device)
    return _sample(Examples(x, y if is_labelled else torch.zeros_like(y)), settings)


def _sample(examples: Examples, settings: Problem) -> Sample:
    """Wraps examples without checking them for repeats, which the study has already handled."""
    return Sample(examples, repeats="keep" if settings.repeats == "keep" else None)


def check_models(jobs: Sequence[Job], device: torch.device) -> None:
    """Validates each job's initial model and settings before anything is trained."""
    try_models(jobs, device, lambda job, model, examples: None)
    for job in jobs:
        pool = load_pool(job.input("data").path)
        sample = pool.training(torch.arange(2), job.settings, device)
        if isinstance(job.settings, Learning):
            check_distortion(job.settings, sample.x)
        if isinstance(job.settings, PacBayes):
            check_rate(job.settings, len(certified_rows(job.settings, pool)))
        if _may_have_learnt(job):
            _check_start(
                job, pool, pool.training(certified_rows(job.settings, pool), job.settings, device)
            )


def check_ordinary_starts(jobs: Sequence[Job], device: torch.device) -> None:
    """Refuses an initial model that knows the held-out examples on which it is to be certified."""
    for job in filter(_may_have_learnt, jobs):
        pool = load_pool(job.input("data").path)
        _check_start(job, pool, pool.held_out(job.settings, device))


def _may_have_learnt(job: Job) -> bool:
    """Whether the initial model comes from the user's code, and so may be pretrained."""
    return "model" in job.files


def _check_start(job: Job, pool: Pool, data: Examples) -> None:
    model = initial_model(job.settings, pool, job.files).to(data.y.device)
    with tagged_with_job(job.key):
        Sample(data, repeats="keep").refuse_if_seen_by(model, _model_name(job), "examples")
        if not job.settings.pretrained:
            network = validated_classifier(model, data, _model_name(job))
            refuse_learnt_start(network, data, _model_name(job), "pretrained: true")


def load_model(path: str | os.PathLike[str], *, device: str | torch.device = "cpu") -> nn.Module:
    """Loads a model that a study has certified.

    Args:
        path: the study's `results_dir`, joined with the column `model` of its certificates.csv.
        device: where to put the model.

    Example:
        >>> import pandas as pd
        >>> from genbounds import certificates
        >>> table = pd.read_csv("results/custom/certificates/certificates.csv")
        >>> certificates.load_model(f"results/{table.model[0]}").training
        False
    """
    path = Path(path)
    if path.is_file() and not _is_in_a_cache(path):
        raise InputError(
            f"{path} is not a model in a study's cache. load_model takes a path from the column "
            "model of certificates.csv. Open a file of torch.save with torch.load, and a .cert "
            "file with certificates.verify"
        )
    stored = artifacts.read(path, "settings", "inputs", "indices", "entry", "study")
    pool = load_pool(path.parent / stored["inputs"]["data"][0])
    settings = Training.model_construct(**stored["settings"])
    files = stored_files(path)
    model = initial_model(settings, pool, files).to(device)
    for read in Entry(**stored["entry"]).reads if stored.get("entry") and "model" in files else ():
        study = Path(stored["study"]) if Path(stored["study"]).exists() else Path.cwd()
        now = (
            weights_read(model, files["model"])
            if read.kind == "weights"
            else current_read(read, study)
        )
        if now and read.kind != "package" and not read.agrees(now):
            raise changed_since_training(read)
    is_ordinary = "indices" in stored
    rows = torch.from_numpy(stored["indices"]) if is_ordinary else certified_rows(settings, pool)
    return load_stored_model(path, with_provenance(model, pool, rows, settings))


def _is_in_a_cache(path: Path) -> bool:
    """Whether the path has an artifact's form, `<stage>-<key>/<part>.safetensors`."""
    is_of_a_stage = re.fullmatch(r"\w+-[0-9a-f]{12,}", path.absolute().parent.name)
    return bool(is_of_a_stage) and path.suffix == ".safetensors"


def load_stored_model(path: Path, start: nn.Module) -> nn.Module:
    """Loads an artifact's weights into the initial model. PAC-Bayes gives a `StochasticModel`."""
    load_state(start, path)
    in_evaluation_mode(start)
    scales = artifacts.read(path, "scales").get("scales")
    if scales is None:
        return start
    return StochasticModel(start, {name: torch.from_numpy(one) for name, one in scales.items()})
