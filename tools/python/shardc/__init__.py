"""Exports models to shardc, compiles them, and calls the compiled libraries."""

from .errors import Error
from .exporting import export

__all__ = ["Error", "export"]
