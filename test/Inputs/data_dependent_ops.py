"""PyTorch ops that read or write where their data says, as one module to compare with eager mode."""

import torch
import torch.nn.functional as F

# x is 4 x 6 x 8, and n holds 4 x 6 integers in [0, 6).
OFFSETS, FRAMES, LABELS = map(torch.tensor, ([0, 5, 5, 19], [6, 4, 5, 2], [2, 1, 0, 3]))


def warp(mode, padding, rank=2):
    def function(x, n):
        image = x.view(2, 2, *[(6, 8), (2, 3, 8)][rank - 2])
        theta = x[:2, :rank, : rank + 1] * 0.7
        grid = F.affine_grid(theta, [2, 2, *[3, 5, 2][:rank]], align_corners=False)
        return F.grid_sample(image, grid, mode, padding, align_corners=padding == "border")

    return function


def scatter_reduce(how, include_self):
    def function(x, n):
        index = n[..., None].expand_as(x)
        return x.scatter_reduce(1, index, x.cos(), how, include_self=include_self)

    return function


def bags(mode, **options):
    def function(x, n):
        weights = x[..., 0].flatten() if mode == "sum" else None
        return F.embedding_bag(
            n.flatten(), x[0], OFFSETS, mode=mode, per_sample_weights=weights, **options
        )

    return function


def assigned(x, mask, values):
    x = x.clone()
    x[mask] = values
    return x


def alignment(x, targets, **options):
    log_probs = x.transpose(0, 1).log_softmax(-1)
    return F.ctc_loss(log_probs, targets + 1, FRAMES, LABELS, zero_infinity=True, **options)


FUNCTIONS = {
    "bilinear": warp("bilinear", "zeros"),
    "bicubic": warp("bicubic", "reflection"),
    "nearest": warp("nearest", "border"),
    "trilinear": warp("bilinear", "border", rank=3),
    "shrunk": lambda x, n: F.interpolate(
        x.view(1, 2, 2, 48), (3, 20), mode="bicubic", antialias=True
    ),
    "scaled": lambda x, n: F.interpolate(x[None], None, (0.6, 1.3), "bilinear", antialias=True),
    "scatter_sum": scatter_reduce("sum", False),
    "scatter_mean": scatter_reduce("mean", True),
    "scatter_product": scatter_reduce("prod", False),
    "scatter_max": scatter_reduce("amax", False),
    "scatter_part": lambda x, n: x.scatter_add(1, n[:3, :, None], x[:3, :, :1].cos()),
    "index_mean": lambda x, n: x.index_reduce(1, n[0], x.sin(), "mean", include_self=False),
    "index_min": lambda x, n: x.index_reduce(1, n[1], x.sin(), "amin"),
    "segments": lambda x, n: torch.segment_reduce(
        x.view(24, 8), "max", offsets=OFFSETS, initial=-9
    ),
    "bag_sum": bags("sum", padding_idx=2),
    "bag_mean": bags("mean", padding_idx=-1),
    "bag_max": bags("max"),
    "equal_bags": lambda x, n: F.embedding_bag(n, x[0]),
    "image_tokens": lambda x, n: x.masked_scatter((n > 3)[..., None].expand_as(x), x.exp()),
    "masked_elements": lambda x, n: x.masked_scatter(x[0] > 0, x.exp()),
    "masked_rows": lambda x, n: assigned(x, n == n, x.view(24, 8).flip(0)),
    "masked_columns": lambda x, n: assigned(x, (slice(None), n[0] > 2), x[0, 0]),
    "put": lambda x, n: x.put(n * 7 - 20, x[..., 0], accumulate=True) + x.take(n[0, 0]),
    "buckets": lambda x, n: x * torch.bucketize(x, x[0, 0].detach().sort().values, right=True),
    "searched": lambda x, n: torch.searchsorted(x, x.flip(2) / 2, sorter=x.argsort()) * x,
    "repeated": lambda x, n: x.repeat_interleave(LABELS, 0, output_size=6),
    "nonzero": lambda x, n: torch.nonzero_static(n > 3, size=24) * x[0, 0, :2],
    "median": lambda x, n: x.median(1).values + x.median() + x.kthvalue(2, 1).values,
    "nanmedian": lambda x, n: x.masked_fill(n[..., None] > 4, torch.nan).nanmedian(1).values,
    "mode": lambda x, n: x[:, 0, 0] * sum(n.mode(1)),
    "distances": lambda x, n: torch.cdist(x, x[:, :3].cos(), p=1) + F.pdist(x[0, :3]),
    "logcumsumexp": lambda x, n: (x * 40).logcumsumexp(1) / 40,
    "chunks": lambda x, n: x.clone().as_strided((4, 2, 4, 8), (48, 16, 8, 1)),
    "sheared": lambda x, n: (x * 2).permute(1, 2, 0).as_strided((3, 9, 2), (50, 7, 0), 5),
    "diagonal": lambda x, n: x.diagonal_scatter(x[..., 0].exp(), 1, 1, 2),
    "signs": lambda x, n: x.copysign(x.flip(0)) + x.hypot(x.flip(1)) + x.fmax(x.flip(2)).erfc(),
    "ctc": lambda x, n: alignment(x, n[:, :3], reduction="none"),
    "ctc_joined": lambda x, n: alignment(x, n[0]),
}


class DataDependentOps(torch.nn.Module):
    """Each function has a parameter of its own, and so a gradient of its own."""

    def __init__(self):
        super().__init__()
        for name in FUNCTIONS:
            self.register_parameter(name, torch.nn.Parameter(torch.randn(4, 6, 8)))

    def forward(self, n):
        results = {f"{name}.value": f(self.get_parameter(name), n) for name, f in FUNCTIONS.items()}
        terms = (y.flatten() * torch.arange(y.numel()).cos() for y in results.values())
        return results | {"loss": sum(term.sum() for term in terms)}
