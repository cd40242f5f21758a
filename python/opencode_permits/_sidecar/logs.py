"""One JSON object per line, rotated. Nothing logs a token, a label, a prompt or a frame."""

import logging
import sys
from logging.handlers import RotatingFileHandler

import structlog
from structlog.processors import ExceptionRenderer, JSONRenderer, TimeStamper, add_log_level
from structlog.stdlib import ProcessorFormatter
from structlog.tracebacks import ExceptionDictTransformer

from .._home import log_file

MAX_BYTES = 1 << 20


def configure(*, to_stderr: bool) -> None:
    formatter = ProcessorFormatter(
        processors=[
            ProcessorFormatter.remove_processors_meta,
            add_log_level,
            TimeStamper(fmt="iso"),
            ExceptionRenderer(ExceptionDictTransformer(show_locals=False)),
            JSONRenderer(),
        ]
    )
    handlers: list[logging.Handler] = [
        RotatingFileHandler(log_file(), maxBytes=MAX_BYTES, backupCount=2, encoding="utf-8")
    ]
    if to_stderr:
        handlers.append(logging.StreamHandler(sys.stderr))
    for handler in handlers:
        handler.setFormatter(formatter)
    logging.basicConfig(level=logging.INFO, handlers=handlers)
    # At lower levels websockets logs every bad handshake, and at DEBUG the token's header too.
    logging.getLogger("websockets").setLevel(logging.ERROR)
    structlog.configure(
        processors=[ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
