# REQUIRES: torch
# RUN: %python %s %t | FileCheck %s

import shardc
import torch
import torch.nn.functional as F
from pytorch_checks import compare, load, scratch

attend = F.scaled_dot_product_attention


def heads(x, count):
    return x.view(4, 6, count, -1).transpose(1, 2)


def direct(x, y, w, n):
    """x and y are 4 x 6 x 8, w is 10 x 8, and n holds 4 x 6 integers in [0, 6)."""
    rows, signed = torch.arange(4)[:, None], n - 3
    lower = torch.ones(6, 6, dtype=torch.bool).tril()
    q, k, v = heads(x, 4), heads(y, 4)[:, :2], heads(y, 4)[:, 2:]
    return {
        "unary": [x.neg(), x.abs().sqrt(), x.sign(), x.exp(), x.expm1(), x.abs().log1p(), x.erf()],
        "curves": [x.tanh(), x.sigmoid(), x.sin(), x.cos(), (x / 4).tan(), x.abs().log2()],
        "rounding": [x.floor(), x.ceil(), (n / 2).round(), x.trunc(), n.floor(), (x * 3).int()],
        "binary": [x + y, x.sub(y, alpha=2), 1 - x, x * n[..., None], x / y, n / 4, 2 / x, 2**x],
        "powers": [x**2, x**3, x.abs() ** 0.5, x.abs() ** -0.5, x.abs() ** 1.7, n**2],
        "floored": [signed // 2, signed % -2, x % 0.7, x // 0.7, signed.fmod(2)],
        "modes": [signed.div(2, rounding_mode="trunc"), x.div(y, rounding_mode="floor")],
        "undefined": [x.log().sign(), x // (n[..., None] % 2), (n > 2).sign()],
        "extremes": [x.maximum(y), x.clamp(-1, 0.5), n.clamp(max=2), x.atan2(y), x.lerp(y, 0.3)],
        "logic": [(x > 0) & (y <= 0), (n == 2) | ~(n != 3), n < 2.5, n ^ 3, x.logical_not()],
        "bits": [signed >> 1, signed << n, signed.byte() >> 1, n.byte() + -1, n.char() * 200],
        "selection": [x.where(y > 0, 2.0), x.masked_fill(y < 0, -torch.inf), x.log().isnan()],
        "activations": [F.relu(x), F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.elu(x)],
        "halves": [x.bfloat16() * 0.1, x.half() + y.half(), (x > 0).float(), n.bool()],
        "creation": [torch.arange(2, 11, 3), torch.arange(0.5, 2, 0.25), x.new_full((2,), 3)],
        "layout": [x.permute(2, 0, 1), x.mT, w.t(), x.flatten(1), x[:, None].expand(-1, 2, -1, -1)],
        "slices": [x[1:, ::2, -3:], x[-1], x[:, 2], *x.split([3, 5], -1), *x.unbind(0)[:2], x[4:]],
        "joins": [torch.cat([x, y], 1), torch.stack([x, y], -1), x.repeat(2, 1, 1, 2), n.diff()],
        "spreads": [x.repeat_interleave(2, 1), F.pad(x, (1, 2, -1, 0), value=3), x.flip(0, 2)],
        "edges": [F.pad(x, (2, 3, 1, 0), mode) for mode in ("reflect", "replicate", "circular")],
        "tiled": [n.view(2, 2, 1, 2, 3, 1, 1).repeat(2, 2, 2, 2, 2, 2, 2)],
        "unfolded": [x.unfold(1, 3, 2), x.unfold(-1, 4, 4)],
        "triangles": [x.tril(-1), x.triu(2)],
        "sums": [x.sum(), x.mean(1), x.sum((0, 2), keepdim=True), (n > 2).sum(1), x.prod(1)],
        "maxima": [x.amax(1), *x.min(1), x.argmax(), n.argmin(1, keepdim=True), (n > 4).any(1)],
        "no_dimensions": [n.any([]), x.sum([])],
        "scalars": [*w[0, 0].sort(), w[0, 0].gather(0, n[0] * 0), w[0, 0].repeat_interleave(2)],
        "spread": [*torch.var_mean(x, 1, correction=0), torch.linalg.vector_norm(x, 3, 1)],
        "scans": [x.cumsum(1), n.cumsum(1), x.cumprod(-1), *x.sort(1), *x.topk(3, largest=False)],
        "records": [*n.cummax(1), *x.round().cummin(1), *x.log().cummax(-1), *x[0, 0, 0].cummax(0)],
        "diagonals": [w.diagonal(), w.diagonal(-3), x.diagonal(1, -1, 0), w.diagonal(9)],
        "lookups": [
            F.embedding(n, w),
            F.embedding(n, n.t()),
            w[signed],
            x[rows, n],
            x[:, n[0]],
            x[n[:, 0] % 4, :, n[:, 1]],
        ],
        "gathers": [x.gather(2, n[:3, :, None]), x.index_select(1, n[0])],
        "scatters": [
            x.scatter_add(1, n[..., None].expand(4, 6, 8), y),
            x.scatter(2, n[..., None], 7),
        ],
        "writes": [x.index_add(1, n[0], y), x.index_put((rows, n), y, accumulate=True)],
        "products": [F.linear(x, w, w[:, 0]), x @ y.mT, x @ w[0], w[0] @ y.mT, w[0] @ w[1]],
        "einsums": [
            torch.einsum("...k,nk", x, w),
            torch.einsum("ab,ab->ab", n > 1, n < 4),
            torch.addmm(w[:, 0], x[0], w.t(), beta=2, alpha=3),
        ],
        "patches": [F.conv2d(x[None], y.view(6, 4, 2, 4), w[:6, 0], stride=(2, 4))],
        "windows": [F.conv1d(x, y.view(-1)[:36].view(4, 3, 3), None, 2, 1, 2, groups=2)],
        "pools": [
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool1d(x, 3, 2, 1),
            F.adaptive_avg_pool2d(x, 2),
        ],
        "batch_norm": [F.batch_norm(x, w[0, :6], w[1, :6].abs(), w[2, :6], w[3, :6])],
        "softmax": [x.softmax(1), x.log_softmax(-1)],
        "norms": [
            F.layer_norm(x, (8,), w[0], w[1]),
            F.layer_norm(x, (6, 8)),
            F.rms_norm(x, (8,), w[0]),
            F.group_norm(x, 2, w[0, :6], w[1, :6]),
            F.group_norm(x, 3),
            F.instance_norm(x, weight=w[0, :6], bias=w[1, :6]),
            F.instance_norm(x, w[0, :6], w[1, :6].abs(), use_input_stats=False),
        ],
        "losses": [
            F.cross_entropy(x.view(-1, 8), n.view(-1), ignore_index=2, label_smoothing=0.1),
            F.cross_entropy(x.mT, n, w[0].abs(), reduction="none"),
            F.cross_entropy(x, y.softmax(1), w[0, :6].abs(), label_smoothing=0.1),
            F.nll_loss(x.mT, n, w[0].abs(), ignore_index=2),
            F.nll_loss(x[0, 0], n[0, 0], reduction="none"),
            F.nll_loss(x.log_softmax(1).view(-1, 8), n.view(-1), reduction="sum"),
            F.nll_loss(x.log_softmax(2).view(-1, 8), n.view(-1), w[0].abs(), ignore_index=2),
        ],
        "attention": [
            attend(q, k, v, is_causal=True, enable_gqa=True),
            attend(q, q, heads(y, 4), lower & (n != 0)[:, None, None, :], scale=0.3),
            attend(x, y, y, x[0, :, :6]),
            attend(x[:, 4:], y, y, torch.arange(4, 6)[:, None] >= torch.arange(6)),
            attend(x[:, :2], y, y, is_causal=True),
            attend(q, q, q, lower.tril(-1)),
            attend(heads(x, 8), heads(y, 8)[:, :4], heads(y, 8)[:, 6:], enable_gqa=True),
        ],
    }


def decomposed(x, y, w, n):
    """Ops that shardc does not know, and writes to views."""
    written = x.clone()
    written[:, 1:3] += y[:, :2]
    written[0] = 5
    changed = x + 1
    alias, before = changed.detach(), changed.detach() * 2
    changed *= y
    alias[:, 0] = 7
    with torch.autocast("cpu"):
        narrowed = n.float() @ (n.t() * 7.0)
    return {
        "written": [written],
        "autocast": [narrowed],
        "detached": [changed, alias, before],
        "activations": [F.softplus(x), F.mish(x), F.hardswish(x), F.glu(x), F.logsigmoid(x)],
        "reductions": [x.logsumexp(1), x.std(1), F.normalize(x, dim=1), F.mse_loss(x, y)],
        "rolled": [x.roll(2, 1), x.roll(5), x.roll((1, -3), (0, 2))],
        "movement": [F.one_hot(n, 6), torch.outer(w[0], w[:, 1]), x.movedim(0, 2)],
        "layers": [
            F.interpolate(x[None], (9, 5), mode="bicubic"),
            F.conv1d(x, y[:2, :, :3], padding="same"),
        ],
        "transposed": [
            F.conv_transpose1d(x, y[0, :, :6].reshape(-1, 2, 3), None, 2, 1, 1, groups=2),
            F.conv_transpose2d(x, y[..., :3, None], w[:6, 0], (3, 1), (0, 1), (2, 0), 1, (2, 1)),
        ],
        "losses": [F.huber_loss(x, y), F.binary_cross_entropy_with_logits(x, y.sigmoid())],
    }


def exact(x, y, w, n):
    """Results in which one wrong bit or one wrong element shows."""
    twos, tens = 2.0 ** (n * 5 - 12), 10.0**n
    rows = w[:1].expand(5, 8)
    lowest = torch.where(torch.arange(6)[:, None] * torch.arange(6) < 2, -1e9, 0)
    q, big = heads(x, 4).half(), n.t().half() * 128
    ones = (n[:, :4] >= 0).bfloat16()
    return {
        "logarithms": [twos.log2().floor().int(), twos.log2().ceil().int(), tens.log10().int()],
        "powers": [tens.int(), (3.0**n).int(), (n * 5.0).exp2().int()],
        "expanded": [rows.index_fill(0, n[0] % 3, 2), rows.index_add(0, n[0] % 3, y[0])],
        "nearest": [
            F.interpolate(x[None], scale_factor=scales, mode=mode)
            for mode in ("nearest", "nearest-exact")
            for scales in ((1.1, 1.5), 2.1, 0.7, (2.05, 20.3))
        ],
        "channels_last": [F.interpolate(x[None].permute(0, 3, 1, 2), scale_factor=(1.2, 22.3))],
        "flags": [(n > 2).index_add(1, n[0], n > 4)],
        "scaled_product": [torch.addmm(q[0, 0, :, :1], big, big.t(), beta=0, alpha=2**-10)],
        # The scale would be 1 in bf16.
        "fine_scale": [(torch.addmm(ones * 4, ones, ones, beta=1.003, alpha=-1) * 1000).int()],
        "linear": [
            F.interpolate(x[None], scale_factor=(1.1, 1.5), mode="bilinear"),
            F.interpolate(x[None], (1, 13), mode="bilinear", align_corners=True),
            F.interpolate(x, scale_factor=0.6, mode="linear"),
            F.interpolate(x[None, None], (3, 7, 9), mode="trilinear"),
        ],
        # The first query has -1e9 on all keys, which f16 cannot hold, and so averages the values.
        "wide_mask": [(attend(q, q, q * 0 + 3, lowest) + 0.5).int()],
    }


class Table(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table = table

    def forward(self, x, y, w, n):
        groups = self.table(x, y, w, n).items()
        return {f"{name}.{i}": value for name, group in groups for i, value in enumerate(group)}


inputs = (torch.randn(4, 6, 8), torch.randn(4, 6, 8), torch.randn(10, 8), torch.randint(6, (4, 6)))
shardings = {"x": (None, "tp", None), "y": (None, None, "tp"), "w": ("tp", None)}
for table in (direct, decomposed, exact):
    module, name = Table(table), table.__name__
    model = shardc.export(module, inputs, scratch(name), mesh={"tp": 3}, shardings=shardings)
    got, wanted = load(model)(*inputs), module(*inputs)
    assert list(got) == list(wanted)
    compare(name, got, wanted)
# CHECK: direct: ok
# CHECK-NEXT: decomposed: ok
# CHECK-NEXT: exact: ok

# One step in f32 would show at this tolerance.
inputs = tuple(x.double() if x.is_floating_point() else x for x in inputs)
for table in (direct, decomposed):
    module, name = Table(table), f"{table.__name__}_f64"
    model = shardc.export(module, inputs, scratch(name), mesh={"tp": 3}, shardings=shardings)
    got = load(model)(*inputs)
    wanted = {key: x for key, x in module(*inputs).items() if x.dtype == torch.float64}
    compare(name, {key: got[key] for key in wanted}, wanted, 1e-12)
# CHECK-NEXT: direct_f64: ok
# CHECK-NEXT: decomposed_f64: ok
