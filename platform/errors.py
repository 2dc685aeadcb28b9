"""The errors that reach a user as a message, without a traceback."""


class InputError(Exception):
    """A mistake in a study file, an export or a command. The message names the place, the value and the remedy."""


class RunError(Exception):
    """Work that failed although its input was accepted, such as a model whose every trial diverged."""
