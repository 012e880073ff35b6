"""The ATen ops that PyTorch runs as they are, and the sharding rules that their meaning gives."""

import re
import string

import torch
from torch._ops import OpOverload
from torch.fx import Node

# Ops on each matrix of a batch, with the number of further dimensions in each result.
ON_MATRICES = {
    "linalg_cholesky_ex": (2, 0),
    "linalg_inv_ex": (2, 0),
    "linalg_matrix_exp": (2,),
    "linalg_solve_triangular": (2,),
    "linalg_qr": (2, 2),
    "linalg_lu_factor_ex": (2, 1, 0),
    "_linalg_det": (0, 2, 1),
    "_linalg_slogdet": (0, 0, 2, 1),
    "cholesky_solve": (2,),
    "cholesky_inverse": (2,),
}
# Ops that treat each index of their tensors' first dimension apart.
ON_SAMPLES = ("grid_sampler", "upsample_", "_upsample_")
# Ops along the dimensions in their second argument.
ALONG_DIMENSIONS = {"_fft_r2c", "_fft_c2c", "_fft_c2r", "cummax", "cummin", "logcumsumexp"}
# Ops that look for each element of one tensor in the rows of another.
SEARCHES = {"aten.bucketize.Tensor", "aten.searchsorted.Tensor"}
# Elementwise ops that lack the tag for it.
ELEMENTWISE = {"complex", "polar", "_conj", "_to_copy", "alias", "detach"}
# Ops that translate to many steps. A native library fuses those, but eager mode would make a pass
# over memory for each.
BETTER_KERNELS = re.compile(
    r"aten::(a?(sin|cos)h|a(sin|cos|tan|tanh)|erf(c|inv)|(l|di|poly)gamma|i0|hypot|nextafter|frexp"
    r"|special_(i[01]e?|erfcx|ndtri|log_ndtr|zeta|modified_bessel_i[01])|logcumsumexp|searchsorted"
    r"|_scaled_mm"
    r"|bucketize|grid_sampler_[23]d|_[cp]dist_forward|_upsample_(\w+_aa|inter_area2d))"
)


def has_better_kernel(node: Node) -> bool:
    """Whether PyTorch should run the op itself, although it has a translation."""
    return isinstance(node.target, OpOverload) and bool(
        BETTER_KERNELS.fullmatch(node.target._schema.name)
    )


def known_rule(node: Node, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> str | None:
    op, first = node.target, outputs[0]
    name = op._schema.name.removeprefix("aten::")
    if op.namespace != "aten" or not inputs:
        return None
    if torch.Tag.pointwise in op.tags or name in ELEMENTWISE:
        terms = ["..."] * len(inputs + outputs)
    elif name in ALONG_DIMENSIONS and first.ndim:
        dims = node.args[1] if isinstance(node.args[1], list) else [node.args[1]]
        whole = {dim % first.ndim for dim in dims}
        term = "".join("_" if d in whole else string.ascii_letters[d] for d in range(first.ndim))
        terms = [term] * len(inputs + outputs)
    elif str(op) in SEARCHES and len(inputs) == 2 and first.ndim:
        values = string.ascii_letters[: first.ndim]
        rows = values[: inputs[name == "bucketize"].ndim - 1] + "_"
        terms = [values, rows, values] if name == "bucketize" else [rows, values, values]
    elif name in ON_MATRICES and all(y.numel() for y in outputs):
        terms = ["...__"] * len(inputs) + ["..." + "_" * count for count in ON_MATRICES[name]]
    elif name.startswith(ON_SAMPLES) and all(x.ndim > 2 for x in inputs + outputs):
        terms = ["b" + "_" * (x.ndim - 1) for x in inputs + outputs]
    else:
        return None
    return f"{','.join(terms[: len(inputs)])}->{','.join(terms[len(inputs) :])}"
