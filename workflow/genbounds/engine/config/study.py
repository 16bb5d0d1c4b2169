"""The settings that every study has, whatever its families."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from genbounds.core.settings.base import (
    Count,
    Name,
    NonNegative,
    Paths,
    Seed,
    Settings,
    Values,
    Word,
    check,
)
from genbounds.engine.config.user_files import expanded
from genbounds.report.settings import Appearance

Preset = Word[Literal["paper", "workstation", "laptop", "demo", "custom"]]


def _validate_device(name: str) -> str:
    kind, colon, index = name.partition(":")
    is_numbered_gpu = kind == "cuda" and colon and index.isdecimal()
    if name not in ("auto", "cpu", "cuda", "mps") and not is_numbered_gpu:
        raise ValueError(f"cannot run on {name!r}; choose from auto, cpu, cuda, cuda:N and mps")
    return name


def _no_braces(folder: Path) -> Path:
    if set("{}") & set(str(folder)):
        raise ValueError("cannot contain braces, which Snakemake takes for wildcards")
    return folder


def _listed_folders(value: Any) -> Any:
    """Wraps a single folder in a list. It is not split, since its name may hold a comma."""
    return [value] if isinstance(value, str | Path) else value


Folder = Annotated[Path, AfterValidator(expanded)]


class Runtime(Settings):
    """Where and how jobs run. None of this enters a cache key."""

    data_dir: Folder = Path("data")
    """Where data sets are looked for and downloaded to. It may be read-only if they are there."""
    results_dir: Annotated[Folder, AfterValidator(_no_braces)] = Path("results")
    """Where the cache, the tables and the figures go. The path cannot contain braces."""
    device: Word[Annotated[str, AfterValidator(_validate_device)]] = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a CUDA GPU if torch can compute on
    one."""
    jobs_per_gpu: Annotated[Count, Field(le=256)] = 1
    """How many jobs share one GPU, on your own machine or in one submission to Slurm."""
    keep_solutions: bool = True
    """False deletes Theorem 2's shifted weights once they are used, which saves disk space. The
    presets `paper` and `workstation` set it to false."""
    checkpoint_seconds: NonNegative = 30
    """The shortest time between two checkpoints of a training."""


class Study(Runtime):
    """The keys that belong to no family. Planning adds each family's to them."""

    preset: Preset = "paper"
    """The ready-made study that yours starts from: `demo`, `laptop`, `workstation`, `paper`, or
    `custom`, which is empty."""
    note: str = ""
    """A remark to print under every figure."""
    seed: Seed = 0
    """The seed of the initial weights, the splits, the batches, the label noise and the
    estimators."""
    default_targets: Values[Name] | None = None
    """What `genbounds run` makes if you name no target. Without it, that is `figures` and
    `claims`."""
    style: Appearance = Appearance()
    """The size, fonts, colours and labels of the figures."""
    summaries: Annotated[tuple[Folder, ...], BeforeValidator(_listed_folders)] = ()
    """Folders with summaries from another machine. The study skips the cells that they cover."""
    prefer_summaries: Folder | None = None
    """Which of those folders counts, if two of them disagree about a cell."""
    depends_on: Paths = ()
    """Files or folders that your code reads in a way that cannot be recorded, as through Parquet or
    safetensors. When one changes, all the results of your code are computed again."""
    families: dict[Name, str] = Field(default={})
    """Your own families of bounds, each as `name: file.py:family`."""


def runtime_of(settings: Mapping[str, Any]) -> Runtime:
    """Extracts and validates the runtime settings from a study's merged settings."""
    return check(Runtime, {key: settings[key] for key in Runtime.model_fields if key in settings})
