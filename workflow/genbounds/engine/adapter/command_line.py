"""Runs Snakemake's command line for `genbounds run`, and keeps its complaints short."""

import contextlib
import io
import logging
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from snakemake.cli import args_to_api, parse_args, parse_config
from snakemake.logging import logger
from snakemake.utils import available_cpu_count
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

from genbounds.core.errors import InputError
from genbounds.engine.adapter import log
from genbounds.engine.config.reading import read_file, tidy_overrides

OUTPUT_OPTIONS = (
    *("verbose", "printshellcmds", "debug_dag", "show_failed_logs", "logger"),
    *("touch", "no_hooks"),
)
"""With any of these, or with --quiet, Snakemake's output is left as it is."""
TRACEBACK = re.compile(r'^(Traceback \(most.*|\s+File ".*", line .*(\n    .*)*)$', re.MULTILINE)
HOW_TO_SEE_MORE = "(--verbose shows where this was raised)"
USAGE = re.compile(r"usage: .*: error:", re.DOTALL)
"""Over a hundred lines, which come before any complaint about the command line."""
NO_SLURM_PLUGIN = (
    "Slurm needs Snakemake's plugin for it, which is the extra genbounds[slurm]. To add it: "
    "pip install 'snakemake-executor-plugin-slurm>=2.8,<3'"
)


def run_snakemake(arguments: list[str], is_verbose: bool) -> bool:
    """Snakemake's own command, which here uses every core unless it is told otherwise."""
    try:
        parser, options = _parsed(arguments, is_verbose)
        tidy_overrides(parsed_overrides(options.config or ()))
        for path in options.configfile or ():  # Snakemake would read it first, and with no limits
            if not read_file(Path(path)):
                raise InputError(f"{path} has no settings; `genbounds init FOLDER` writes some")
        if options.cores is None and options.jobs is None and options.executor in (None, "local"):
            options.cores = available_cpu_count()
        if not is_verbose:
            logger.addFilter(_without_traceback)
        return args_to_api(options, parser)
    except InputError as error:
        sys.exit(f"genbounds: {error}")
    except Exception as error:
        if is_verbose:
            raise
        sys.exit(f"genbounds: Snakemake cannot use this command line: {error}\n{HOW_TO_SEE_MORE}")


def _without_traceback(record: logging.LogRecord) -> bool:
    if log.event_of(record) == LogEvent.ERROR:
        text, frames = TRACEBACK.subn("", str(record.msg))
        text = "\n".join(filter(str.strip, text.splitlines()))
        record.msg = f"{text}\n{HOW_TO_SEE_MORE}" if frames else text
    return True


def _parsed(arguments: list[str], is_verbose: bool) -> tuple[Any, Any]:
    """Snakemake's parser and options. A brief run leaves out its opening remarks."""
    remarks = io.StringIO()
    try:
        with contextlib.redirect_stderr(remarks):
            parser, options = parse_args(arguments)
        is_chosen = any(getattr(options, name) for name in OUTPUT_OPTIONS)
        if not (is_verbose or is_chosen or options.quiet is not None):
            registry = LoggerPluginRegistry()
            registry.register_plugin(f"{registry.module_prefix}genbounds", log)
            options.logger = ["genbounds"]
            remarks.truncate(0)
        return parser, options
    except SystemExit:
        complaint = USAGE.sub("", remarks.getvalue())
        if "slurm" in complaint and not ExecutorPluginRegistry().is_installed("slurm"):
            remarks.truncate(0)
            raise InputError(NO_SLURM_PLUGIN) from None
        raise
    finally:
        sys.stderr.write(USAGE.sub("genbounds run:", remarks.getvalue()))


def parsed_overrides(entries: Sequence[str]) -> dict[str, Any]:
    """What follows --config, as Snakemake reads it."""
    try:
        return parse_config(entries)
    except ValueError as error:
        raise InputError(f"--config: {error} Put any targets before --config.") from None
