"""What libraries log, warn and relay during a command goes to its log file. The process's streams are left alone."""

import logging
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from ..errors import without_secrets
from .store import Place

_FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
_THREADED = ("ehrshift", "ray")  # loggers that speak for the command from threads of their own too
_open: list[BinaryIO] = []


def stream() -> BinaryIO | None:
    """The log of the command that is running, as the standard error of its child processes."""
    return _open[-1] if _open else None


@contextmanager
def logged_to(log: Place) -> Iterator[None]:
    """One command at a time. Whatever the caller's other threads log or warn of goes where it went before."""
    log.make_file()
    thread, make_record, show_warning = threading.get_ident(), logging.getLogRecordFactory(), warnings.showwarning

    def write(text: str) -> None:
        with suppress(OSError, ValueError):  # the disk may be full, and a thread may outlive the command
            file.write(f"{without_secrets(text)}\n".encode(errors="replace"))

    # Ray and MLflow put handlers on their loggers when they are imported, which may be yet to come. So a record is
    # taken where it is made, and given a level that no handler accepts.
    def take_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        ours = threading.get_ident() == thread or str(record.name).partition(".")[0] in _THREADED
        if ours and not file.closed and (record.levelno or 0) >= logging.INFO:
            with suppress(TypeError, ValueError):  # a message whose arguments do not fit it
                write(_FORMAT.format(record))
            record.levelno = logging.NOTSET - 1
        return record

    def take_warning(
        message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None
    ) -> None:
        if threading.get_ident() == thread:
            write(warnings.formatwarning(message, category, filename, lineno, line))
        else:
            show_warning(message, category, filename, lineno, file, line)

    with open(log.path, "ab", buffering=0) as file:
        _open.append(file)
        logging.setLogRecordFactory(take_record)
        warnings.showwarning = take_warning
        try:
            yield
        except Exception:
            write(traceback.format_exc())
            raise
        finally:
            warnings.showwarning = show_warning
            if logging.getLogRecordFactory() is take_record:  # Ray wraps it in its own, and then it passes all on
                logging.setLogRecordFactory(make_record)
            _open.pop()
