"""The errors that reach a user as a message, without a traceback."""

import re

_LOGIN = re.compile(
    r"""( (?<=\w):/{1,2} )
        (?: [^\s/:@]*: (?: \S* | (?!\d)[^\n@]* )  # user:password, which may hold an unescaped /, @ or space
          | (?<=//) [^\s/]+                       # a token alone
        ) @""",
    re.VERBOSE,
)
_NAMES = "password|passwd|pwd|secret|token|credentials?|sig|signature|(?:access|account|api|secret)[-_]?key(?:_?id)?"
_PARAMETER = re.compile(rf"""((?:^|[?&;\s'"])[\w.-]{{0,40}}(?:{_NAMES})=)(?:\{{[^}}]*\}}|'[^']*'|[^&;\s]+)""", re.I)


def without_secrets(text: str) -> str:
    """With stars for the credentials of each URI or connection string in it."""
    return _PARAMETER.sub(r"\1***", _LOGIN.sub(r"\1***@", text))


def refuse_secrets(location: str) -> None:
    """A location is shown in messages, the report and MLflow, so it may hold none."""
    if without_secrets(location) != location:
        raise InputError(
            f"{location} holds credentials. Give the path or the s3:// URI of files, with any keys in the environment."
        )


class _Message(Exception):
    def __init__(self, text: str) -> None:
        super().__init__(without_secrets(text))


class InputError(_Message):
    """A mistake in a study file, an export or a command. The message names the place, the value and the remedy."""


class RunError(_Message):
    """Work that failed although its input was accepted, such as a model whose every trial diverged."""


class PredictionWarning(UserWarning):
    """A reason to doubt the probabilities that `predict` gives, such as an export whose codes the model ignores."""


def cause_of(error: BaseException) -> str:
    """In one line, the first error of the traceback that a remote task's error carries as its text."""
    text = str(error).strip()
    first = re.search(r"(?m)^[\w.]+(?:Error|Exception): .*", text)
    return first[0] if first else text.rpartition("\n")[2]
