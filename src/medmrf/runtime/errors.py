"""The one error that medmrf raises on purpose."""


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the input and the cause."""
