# REQUIRES: torch
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import shardc
import torch
from parallel_checks import agree, gradients, make_mesh, on_ranks, twins
from pytorch_checks import refused
from torch import Tensor, nn

shapes = []


def define_scale(name):
    """x * w * factor, with a derivative that is not the true one, to tell whose runs."""

    @torch.library.custom_op(f"test::{name}", mutates_args=())
    def scale(x: Tensor, w: Tensor, factor: float) -> Tensor:
        shapes.append(tuple(x.shape))
        return x * w * factor

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])

    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        return dy * w * 3, (dy * x).sum(0), None

    scale.register_fake(lambda x, w, factor: torch.empty_like(x))
    scale.register_autograd(backward, setup_context=save)
    return scale


@torch.library.custom_op("test::double_", mutates_args=["x"])
def double_(x: Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("test::ones", mutates_args=())
def ones(x: Tensor, rows: int) -> Tensor:
    return x.new_ones(rows, 4)


ones.register_fake(lambda x, rows: x.new_empty(rows, 4))
shardc.register_rule(ones, "bd->bd")
unruled, ruled, misruled = map(define_scale, ("unruled", "ruled", "misruled"))
shardc.register_rule(ruled, "bd,d->bd")
shardc.register_rule("test::misruled", "bd,b->bd")
shardc.register_rule(torch.ops.aten._cdist_forward, "ad,_d->a_")


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, nn.Linear(4, 4)
        self.w = nn.Parameter(torch.randn(4))

    def forward(self, x):
        return self.function(self.linear(x), self.w).square().sum()


def spectral(x, w):
    return torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(w).conj()) + x.exp().digamma()


def factored(x, w):
    return torch.linalg.cholesky(x[:, :, None] * x[:, None] + torch.diag(w.exp()))


def changed(x, w):
    y = x.detach().clone()
    double_(y)
    return x * y * w


def main():
    # A small batch would be gathered anyway, to save a collective.
    mesh, x = make_mesh(dp=2), torch.randn(40000, 4)

    def check(title, module, x=x):
        ours, theirs = twins(module, (x,), mesh=mesh, data_parallel="dp")
        found = []
        for model in (theirs, ours):
            shapes.clear()
            loss = model(x)
            loss.backward()
            found.append({"loss": loss, **gradients(model), **dict(model.named_buffers())})
        agree(title, found[1], found[0])

    check("no rule", Around(lambda x, w: unruled(x, w, 0.5)))
    print(shapes)
    # CHECK: no rule: ok
    # CHECK-NEXT: [(40000, 4)]
    check("rule", Around(lambda x, w: ruled(x, w, 0.5)))
    print(shapes)
    # CHECK-NEXT: rule: ok
    # CHECK-NEXT: [(20000, 4)]
    compiled, plain = twins(
        Around(lambda x, w: ruled(x, w, 0.5)), (x,), mesh=mesh, data_parallel="dp"
    )
    for model in (torch.compile(compiled, backend="aot_eager"), plain):
        model(x).backward()
    agree("compiled", gradients(compiled), gradients(plain))
    # CHECK-NEXT: compiled: ok
    check("uneven", Around(lambda x, w: ruled(x, w, 0.5)), x[1:])
    print(shapes[0][0])
    # CHECK-NEXT: uneven: ok
    # CHECK-NEXT: 39999
    check("complex", Around(spectral))
    check("cholesky", Around(factored))
    check("distances", Around(lambda x, w: torch.cdist(x, w[None], p=3)))
    check("in place", Around(changed))
    # CHECK-NEXT: complex: ok
    # CHECK-NEXT: cholesky: ok
    # CHECK-NEXT: distances: ok
    # CHECK-NEXT: in place: ok

    norm = Around(lambda x, w: (x * w).sin())
    norm.linear = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4))
    check("batch norm", norm.double(), x.double())  # In f32 both lose digits to cancellation.
    # CHECK-NEXT: batch norm: ok

    refused("bad rule", check, "", Around(lambda x, w: misruled(x, w, 0.5)))
    # CHECK-NEXT: bad rule: {{.*}}.py:{{[0-9]+}}: error: the rule "bd,b->bd" of test.misruled has b of
    refused("size argument", check, "", Around(lambda x, w: x * w * ones(x.detach(), len(x))))
    # CHECK: size argument: {{.*}}.py:{{[0-9]+}}: cannot run test.ones{{.*}}rule implies
    refused("random", check, "", Around(lambda x, w: torch.poisson(x.abs()) * w))
    # CHECK: poisson: it draws random numbers
    refused("complex result", shardc.parallelize, Spectrum(), (x,), mesh=mesh, data_parallel="dp")
    # CHECK: a result of the type torch.complex64


class Spectrum(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, x):
        return torch.fft.fft(super().forward(x))


on_ranks(2, main)
