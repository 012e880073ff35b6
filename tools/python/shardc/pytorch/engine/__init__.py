"""Runs a planned program on PyTorch: `--spmd-export-fx` lists its calls, and they become FX."""

from .graphs import Graphs, SavedValue, build_graphs, read_listing
from .ports import Port

__all__ = ["Graphs", "Port", "SavedValue", "build_graphs", "read_listing"]
