"""The exception type for errors that a user can correct."""


class MonaictError(Exception):
    """An error that the user can correct. The message states the file, the cause and the remedy.

    A parameter's name is quoted in backticks, which lets the command line print its flag instead.
    """


def find_monaict_error(error: BaseException | None) -> MonaictError | None:
    """Return the `MonaictError` in the cause chain of `error`, if any. MONAI wraps the exceptions of components."""
    while error is not None and not isinstance(error, MonaictError):
        error = error.__cause__
    return error
