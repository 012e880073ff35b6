"""The ATen ops that translate directly. PyTorch's decompositions reduce the others to these."""

from . import (  # noqa: F401 (importing a module registers its translations)
    attention,
    contraction,
    convolution,
    elementwise,
    experts,
    indexing,
    margins,
    network,
    norms,
    ordering,
    pooling,
    reduction,
    resampling,
    sampling,
    segments,
    shape,
    special,
    strides,
)
from .call import TRACED_GRADIENTS, TRANSLATIONS, Call

__all__ = ["TRACED_GRADIENTS", "TRANSLATIONS", "Call"]
