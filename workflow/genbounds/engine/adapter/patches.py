"""The places where Snakemake offers no setting or plugin, so that we replace a function."""

import contextlib
import shlex
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from operator import attrgetter
from typing import Any, NoReturn

from snakemake.api import DAGApi
from snakemake.jobs import Job
from snakemake.persistence import PersistenceBase
from snakemake_interface_executor_plugins import utils as command_lines

from genbounds.core.errors import InputError

WHAT_WOULD_RUN = "`genbounds status` shows what is done, and --dry-run what would run and why."
REFUSED_COMMANDS = {
    "delete_output": (
        "--delete-all-output or --delete-temp-output",
        "Other studies may share the cache; `genbounds clean` deletes only what none uses.",
    ),
    "summary": ("--summary or --detailed-summary", WHAT_WOULD_RUN),
    "list_changes": ("--list-changes or its like", WHAT_WOULD_RUN),
}
"""By the method of Snakemake's that would run. These know nothing of the cache's keys or locks."""


def require(owner: Any, *names: str) -> None:
    """If a patch missed its target, a retry on a cluster could delete finished weights."""
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise InputError(
                f"Snakemake {version('snakemake')} or its plugin has no {name}, which genbounds "
                "relies on. Install the versions in envs/tested.txt, or upgrade genbounds"
            ) from None


def apply(is_main: bool) -> None:
    """The main process also checks what only its cluster jobs will replace."""
    require(Job, "remove_existing_output")
    require(PersistenceBase, "lock")
    require(command_lines, "format_cli_value", "is_quoted")
    if not is_main:  # a second attempt would begin by deleting what the first finished
        Job.remove_existing_output = _do_nothing
    # It does not say who holds it, so `running.locks` takes its place.
    PersistenceBase.lock = lambda self: contextlib.nullcontext()
    _quote_commands()
    require(DAGApi, *REFUSED_COMMANDS)
    for method, (options, remedy) in REFUSED_COMMANDS.items():
        setattr(DAGApi, method, partial(refuse, options, remedy))


def refuse(options: str, remedy: str, *arguments: Any, **keywords: Any) -> NoReturn:
    sys.exit(f"genbounds: this workflow does not work with {options}. {remedy}")


def on_execution(callback: Callable[[str], None]) -> None:
    """Has it called with the name of the executor that was asked for, which a dry run hides."""
    require(DAGApi, "execute_workflow")
    original = DAGApi.execute_workflow

    def execute(self: Any, executor: str = "local", **settings: Any) -> Any:
        callback(executor)
        return original(self, executor, **settings)

    DAGApi.execute_workflow = execute


def _quote_commands() -> None:
    """Snakemake quotes a job's arguments as Python does, which leaves `$` to the shell."""
    original = command_lines.format_cli_value

    def quoted(value: Any, quote: bool = False, base64_encode: bool = False) -> str:
        is_text = isinstance(value, str) and not command_lines.is_quoted(value)
        if is_text and quote and not base64_encode:
            return shlex.quote(value)
        return original(value, quote, base64_encode)

    command_lines.format_cli_value = quoted


async def _do_nothing(job: Any) -> None:
    pass
