"""The ATen ops that translate directly. PyTorch's decompositions reduce the others to these."""

from . import (
    attention,
    contraction,
    elementwise,
    indexing,
    network,
    norms,
    reduction,
    shape,
    windows,
)
from .call import TRANSLATIONS, Call

__all__ = [
    "TRANSLATIONS",
    "Call",
    "attention",
    "contraction",
    "elementwise",
    "indexing",
    "network",
    "norms",
    "reduction",
    "shape",
    "windows",
]
