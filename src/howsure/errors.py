"""The errors and the warning that howsure raises on purpose."""


class InputError(ValueError):
    """The input cannot be used. The message names the place and the remedy."""


class NotFittedError(RuntimeError):
    """A calibrator was used before it was fitted."""


class HowsureWarning(UserWarning):
    """The result stands, with a caveat. The command prints it on standard error."""
