"""A log line for each attempt and ending, with the run, step and tool as fields. No prompt or output is in it."""

import json
import logging
from datetime import UTC, datetime

from ..core.events import Event

logger = logging.getLogger("timeward")
_RECEIPT_FIELDS = (
    "step",
    "tool",
    "attempt",
    "role",
    "result",
    "failure",
    "duration_ms",
    "queued_ms",
    "decision",
    "dead_letter",
)
_FIELDS = ("run", *_RECEIPT_FIELDS, "stop_reason", "agents", "port")


def log_event(event: Event) -> None:
    if not logger.isEnabledFor(logging.INFO):
        return
    if receipt := event.receipt:
        logger.info("attempt", extra={"run": event.run, **{name: getattr(receipt, name) for name in _RECEIPT_FIELDS}})
    elif approval := event.approval:
        needed = "answer needed" if approval.question else "approval needed"
        logger.info(needed, extra={"run": event.run, "tool": approval.tool})
    elif ended := event.ended:
        logger.info("run ended", extra={"run": event.run, "step": ended.steps, "stop_reason": ended.stop_reason})


class JsonLines(logging.Formatter):
    """Formats each record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: getattr(record, name, None) for name in _FIELDS},
            "exception": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})
