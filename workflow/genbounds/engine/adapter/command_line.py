"""Runs Snakemake's command line for `genbounds run`, and filters and shortens its log."""

import contextlib
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from snakemake.cli import args_to_api, parse_args, parse_config
from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.logging import logger
from snakemake.utils import available_cpu_count
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

from genbounds.core.errors import InputError
from genbounds.engine.config.study_files import read_file, tidy_overrides

JOB_FAILED = "a job failed for "
"""The start of the error message of a job that has recorded its own cause."""
ROUTINE_MESSAGES = (
    JOB_FAILED,
    "Exiting because a job execution failed",
    "At least one job did not complete successfully",
    "--keep-incomplete mode is set",
)
"""Hidden, since the run says them in its own words. If Snakemake rewords one, it is shown too."""
OUTPUT_OPTIONS = (
    *("verbose", "printshellcmds", "debug_dag", "show_failed_logs", "logger"),
    *("touch", "no_hooks"),
)
"""With any of these, or with --quiet, Snakemake's output is left as it is."""
TRACEBACK = re.compile(r'^(Traceback \(most.*|\s+File ".*", line .*(\n    .*)*)$', re.MULTILINE)
HOW_TO_SEE_MORE = "(--verbose shows where this was raised)"
USAGE = re.compile(r"usage: .*: error:", re.DOTALL)
"""Snakemake's usage text: over a hundred lines, before any error about the command line."""
NO_SLURM_PLUGIN = (
    "Slurm needs Snakemake's plugin for it, which is the extra genbounds[slurm]. To add it: "
    "pip install 'snakemake-executor-plugin-slurm>=2.8,<3'"
)


def run_snakemake(arguments: list[str], is_verbose: bool) -> bool:
    """Runs Snakemake's command, by default on every core. Returns whether it succeeded."""
    try:
        parser, options = _parse_arguments(arguments, is_verbose)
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


def parsed_overrides(entries: Sequence[str]) -> dict[str, Any]:
    """Parses the KEY=X entries after --config, as Snakemake does."""
    try:
        return parse_config(entries)
    except ValueError as error:
        raise InputError(f"--config: {error} Put any targets before --config.") from None


def _parse_arguments(arguments: list[str], is_verbose: bool) -> tuple[Any, Any]:
    """Returns Snakemake's parser and options.

    Unless the user asks for Snakemake's output, selects `LogHandler` and drops start-up messages.
    """
    stderr = io.StringIO()
    try:
        with contextlib.redirect_stderr(stderr):
            parser, options = parse_args(arguments)
        sets_output = any(getattr(options, name) for name in OUTPUT_OPTIONS)
        if not (is_verbose or sets_output or options.quiet is not None):
            registry = LoggerPluginRegistry()
            registry.register_plugin(f"{registry.module_prefix}genbounds", sys.modules[__name__])
            options.logger = ["genbounds"]
            stderr.truncate(0)
        return parser, options
    except SystemExit:
        complaint = USAGE.sub("", stderr.getvalue())
        if "slurm" in complaint and not ExecutorPluginRegistry().is_installed("slurm"):
            stderr.truncate(0)
            raise InputError(NO_SLURM_PLUGIN) from None
        raise
    finally:
        sys.stderr.write(USAGE.sub("genbounds run:", stderr.getvalue()))


def _without_traceback(record: logging.LogRecord) -> bool:
    if _event_of(record) == LogEvent.ERROR:
        text, frames = TRACEBACK.subn("", str(record.msg))
        text = "\n".join(filter(str.strip, text.splitlines()))
        record.msg = f"{text}\n{HOW_TO_SEE_MORE}" if frames else text
    return True


class LogHandler(LogHandlerBase):
    """A logger plugin that shows only the warnings and errors that are not known to be routine.

    The log file has the rest.
    """

    writes_to_stream = has_filter = True
    writes_to_file = has_formatter = needs_rulegraph = False
    is_in_use = False
    say: Callable[[str], None] = partial(print, file=sys.stderr)

    def __post_init__(self) -> None:
        LogHandler.is_in_use = True
        self._shown: set[str] = set()
        self._info_messages: list[str] | None = []
        """The only output of a command such as --unlock. A command that runs jobs drops them."""

    def emit(self, record: logging.LogRecord) -> None:
        text = str(record.msg).strip()
        if _event_of(record) in (LogEvent.WORKFLOW_STARTED, LogEvent.RUN_INFO, LogEvent.ERROR):
            self._info_messages = None
        if record.levelno < logging.WARNING:
            if self._info_messages is not None:
                self._info_messages.append(text)
        elif text not in self._shown and not _is_routine(record):
            self._shown.add(text)
            LogHandler.say(text)

    def flush(self) -> None:
        while self._info_messages:
            LogHandler.say(self._info_messages.pop(0))


class Listener:
    """Calls back on events that only Snakemake's log reveals, such as a failed job."""

    def __init__(
        self, on_failure: Callable[[Sequence[str], str], bool], unknown_target: Callable[[], str]
    ) -> None:
        """`on_failure` gets a failed job's outputs and message. It returns True if it reported."""
        self.is_interrupted = False
        self.when_nothing_is_to_be_done: Callable[[], None] = lambda: None
        """Called in place of `onsuccess`, which Snakemake skips if it has no job to run."""
        self.when_jobs_are_known: Callable[[], None] = lambda: None
        """Called once the jobs are planned. A dry run needs it, since it has no `onstart`."""
        self._on_failure = on_failure
        self._unknown_target = unknown_target
        logger.addFilter(self._on_record)

    def catch_signals(self) -> None:
        """Records SIGINT and SIGTERM, after which Snakemake ends just as after a failure."""

        def on_signal(handler: Callable[..., Any], *arguments: Any) -> None:
            self.is_interrupted = True
            os.write(2, b"\ngenbounds: stopping, once the running jobs have ended\n")
            handler(*arguments)

        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)):
                signal.signal(number, partial(on_signal, handler))

    def _on_record(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        if _event_of(record) == LogEvent.GROUP_ERROR:
            record.is_reported = self._report(fields["job_error_info"], fields["aux_logs"])
        elif _event_of(record) == LogEvent.JOB_ERROR:  # an indented one is part of a group's
            record.is_reported = fields["indent"] or self._report([fields], fields["log"][1:])
        elif fields.get("exception") == "MissingRuleException":
            record.msg = self._unknown_target() or record.msg
        elif record.msg == NOTHING_TO_BE_DONE_MSG:
            self.when_nothing_is_to_be_done()
        elif _event_of(record) == LogEvent.RUN_INFO:
            self.when_jobs_are_known()
        return True

    def _report(self, jobs: list[dict], cluster_logs: list[str]) -> bool:
        cause = jobs[0]["rule_msg"] or "it ended before it could give a cause."
        message = "\n".join([cause.strip(), *(f"the cluster's log: {log}" for log in cluster_logs)])
        return self._on_failure([path for job in jobs for path in job["output"]], message)


def _event_of(record: logging.LogRecord) -> LogEvent | None:
    return getattr(record, "event", None)


def _is_routine(record: logging.LogRecord) -> bool:
    return vars(record).get("is_reported") or any(
        words in str(record.msg) for words in ROUTINE_MESSAGES
    )
