"""A reference to a named handler, as an entry of a config's handler list."""


def get_handler[Handler](handler: Handler) -> Handler:
    """Return `handler`.

    MONAI's `check_properties`, which the Model Zoo runs, raises TypeError unless every entry of `train#handlers` has a
    `_target_`. So `{"_target_": "monaict.handlers.get_handler", "handler": "@name"}` is written in place of `"@name"`.
    """
    return handler
