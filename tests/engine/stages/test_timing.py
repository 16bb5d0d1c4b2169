import math

import torch

from genbounds.engine.cache import record_files
from genbounds.engine.cache.checkpoint import Checkpoint
from genbounds.engine.console.progress import share_done
from genbounds.engine.stages import worker
from genbounds.engine.stages.reports import Times, seconds_of
from lab import cells_of, compute


def test_a_numbers_cost_counts_each_job_behind_it_once(lab):
    (cell,) = cells_of(lab.plan())
    compute(*cell.bounds)
    solves = [job.input("solve") for job in cell.bounds]
    beyond, training = (sum(map(seconds_of, jobs)) for jobs in (cell.traces, cell.trainings))
    assert Times().of(cell.traces) == (round(beyond, 2), round(training, 2))
    solves[0].path.unlink()
    beyond += sum(map(seconds_of, solves + cell.bounds))
    assert abs(Times().of(cell.bounds)[0] - beyond) < 0.0051 < beyond


def test_a_training_tells_its_progress_and_has_no_time_if_it_resumed(lab, monkeypatch):
    training = cells_of(lab.plan(checkpoint_seconds=0))[0].trainings[0]
    compute(*training.input_jobs())
    training.path.parent.mkdir(parents=True)
    shares = []
    monkeypatch.setattr(Checkpoint, "discard", lambda _: shares.append(share_done(training.path)))
    worker.run(training, torch.device("cpu"))
    assert shares == [0.25] and record_files.read_timing(training.path).seconds > 0
    training.path.unlink()
    worker.run(training, torch.device("cpu"))
    assert math.isnan(Times().of([training])[1])


def test_an_earlier_releases_time_is_taken_from_its_log(lab):
    training = cells_of(lab.plan())[0].trainings[0]
    training.log.parent.mkdir(parents=True)
    as_released = "2026-11-02 09:14:07,311 done in 7.25 s, with 7.19 s of CPU time, in a process"
    training.log.write_text(as_released)
    assert seconds_of(training) == 7.25
