"""Snakemake's log: the events that a run listens for, and a logger plugin that says little."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.logging import logger
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

JOB_FAILED = "a job failed for "
"""Begins the message of a job that has recorded its own cause."""
ROUTINE = (
    JOB_FAILED,
    "Exiting because a job execution failed",
    "At least one job did not complete successfully",
    "--keep-incomplete mode is set",
)
"""The run says these in its own words. If Snakemake rewords one, it is merely shown as well."""


class LogHandler(LogHandlerBase):
    """Shows every warning and error that is not known to be routine. The log file has the rest."""

    writes_to_stream = has_filter = True
    writes_to_file = has_formatter = needs_rulegraph = False
    is_in_use = False
    say: Callable[[str], None] = partial(print, file=sys.stderr)

    def __post_init__(self) -> None:
        LogHandler.is_in_use = True
        self._shown: set[str] = set()
        self._remarks: list[str] | None = []
        """All that a command such as --unlock has to say. One that runs jobs drops them."""

    def emit(self, record: logging.LogRecord) -> None:
        text = str(record.msg).strip()
        if event_of(record) in (LogEvent.WORKFLOW_STARTED, LogEvent.RUN_INFO, LogEvent.ERROR):
            self._remarks = None
        if record.levelno < logging.WARNING:
            if self._remarks is not None:
                self._remarks.append(text)
        elif text not in self._shown and not _is_routine(record):
            self._shown.add(text)
            LogHandler.say(text)

    def flush(self) -> None:
        while self._remarks:
            LogHandler.say(self._remarks.pop(0))


class Listener:
    def __init__(
        self, on_failure: Callable[[Sequence[str], str], bool], unknown_target: Callable[[], str]
    ) -> None:
        """`on_failure` gets a failed job's outputs and message, and says if it told the user."""
        self.is_interrupted = False
        self.when_nothing_is_to_be_done: Callable[[], None] = lambda: None
        """Snakemake then ends without `onsuccess`."""
        self.when_jobs_are_known: Callable[[], None] = lambda: None
        """A dry run has no `onstart`."""
        self._on_failure = on_failure
        self._unknown_target = unknown_target
        logger.addFilter(self._hear)

    def notice_signals(self) -> None:
        """Snakemake ends in the same way after Ctrl-C as after a failure."""

        def noticed(handler: Callable[..., Any], *arguments: Any) -> None:
            self.is_interrupted = True
            os.write(2, b"\ngenbounds: stopping, once the running jobs have ended\n")
            handler(*arguments)

        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)):
                signal.signal(number, partial(noticed, handler))

    def _hear(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        if event_of(record) == LogEvent.GROUP_ERROR:
            record.is_told = self._report(fields["job_error_info"], fields["aux_logs"])
        elif event_of(record) == LogEvent.JOB_ERROR:  # an indented one is part of a group's
            record.is_told = fields["indent"] or self._report([fields], fields["log"][1:])
        elif fields.get("exception") == "MissingRuleException":
            record.msg = self._unknown_target() or record.msg
        elif record.msg == NOTHING_TO_BE_DONE_MSG:
            self.when_nothing_is_to_be_done()
        elif event_of(record) == LogEvent.RUN_INFO:
            self.when_jobs_are_known()
        return True

    def _report(self, jobs: list[dict], cluster_logs: list[str]) -> bool:
        said = jobs[0]["rule_msg"] or "it ended before it could give a cause."
        message = "\n".join([said.strip(), *(f"the cluster's log: {log}" for log in cluster_logs)])
        return self._on_failure([path for job in jobs for path in job["output"]], message)


def event_of(record: logging.LogRecord) -> LogEvent | None:
    return getattr(record, "event", None)


def _is_routine(record: logging.LogRecord) -> bool:
    return vars(record).get("is_told") or any(words in str(record.msg) for words in ROUTINE)
