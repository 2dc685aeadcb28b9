"""The errors that reach a user as a message, without a traceback."""

import re


class InputError(Exception):
    """A mistake in a study file, an export or a command. The message names the place, the value and the remedy."""


class RunError(Exception):
    """Work that failed although its input was accepted, such as a model whose every trial diverged."""


def cause_of(error: BaseException) -> str:
    """In one line, the first error of the traceback that a remote task's error carries as its text."""
    text = str(error).strip()
    first = re.search(r"(?m)^[\w.]+(?:Error|Exception): .*", text)
    return first[0] if first else text.rpartition("\n")[2]
