"""The package's one exception."""


class Error(Exception):
    """A model, an option or a tensor that shardc refuses. The message gives place and cause."""
