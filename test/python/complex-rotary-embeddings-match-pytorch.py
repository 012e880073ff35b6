# REQUIRES: torch
# RUN: %python %s %t | FileCheck %s
import shardc
import torch
from pytorch_checks import compare, load, refused, scratch


def table(length, width):
    angles = torch.outer(torch.arange(length), 100 ** -(torch.arange(0, width, 2) / width))
    return torch.polar(torch.ones_like(angles), angles)


class Rotary(torch.nn.Module):
    """The table is a complex buffer, large enough to be stored with the weights."""

    def __init__(self, f):
        super().__init__()
        self.f, self.queries = f, torch.nn.Linear(6, 24)
        self.register_buffer("turns", table(4096, 8), persistent=False)
        self.small = table(5, 8)

    def forward(self, x, places):
        q = torch.view_as_complex(self.queries(x).view(2, 5, 3, 4, 2))
        y = self.f(self, q, places)
        y = torch.view_as_real(y.resolve_conj()).flatten(3) if y.is_complex() else y
        return {"loss": (y * torch.arange(y.shape[-1])).sin().sum()}


def export(title, net, args, **options):
    options |= {"mesh": {"tp": 3}, "shardings": {"queries.weight": ("tp", None)}}
    return shardc.export(net, args, scratch(title), **options)


def check(title, f):
    net, args = Rotary(f), (torch.randn(2, 5, 6), torch.tensor([0, 7, 4095, 2, 99]))
    path = export(title, net, args, optimizer=torch.optim.AdamW(net.parameters(), 0, (0.0, 0.0)))
    model, wanted = load(path), net(*args)
    wanted["loss"].backward()
    got = model(*args) | {"gradient": model.state("queries.weight.exp_avg")}
    compare(title, got, wanted | {"gradient": net.queries.weight.grad})
    return shardc.explain(path)


# The heads stay sharded, so only the loss is summed.
# CHECK: buffer: ok
# CHECK-NEXT: 1 collective
plan = check("buffer", lambda net, q, places: q * net.turns[places].view(1, 5, 1, 4))
print(len(plan["collectives"]), "collective")

# CHECK-NEXT: attribute: ok
check("attribute", lambda net, q, _: q * net.small[:, None].conj())


def in_pieces(net, q, places):
    first, second = net.turns.split([1, 3], -1)
    turns = torch.cat(
        [first[:5], torch.exp(1j * places[:, None] / 9).expand(5, 3) * second[3:8]], 1
    )
    return (q.to(torch.complex128) * turns[:, None]).to(torch.complex64)


# CHECK-NEXT: pieces: ok
check("pieces", in_pieces)


def arithmetic(net, q, _):
    z = (q - 2j) / (q.detach() * 0.5 + 3) + torch.complex(q.imag, q.real) @ net.small[:4].T
    return z.abs() + z.conj().imag + (q + 9).angle() + z.sum(-1, keepdim=True).real


# CHECK-NEXT: arithmetic: ok
check("arithmetic", arithmetic)


def with_reals(net, q, places):
    z = torch.where(places[:, None, None] > 5, q, 1.0).masked_fill(q.real > 1, 2j)
    z[0, 1] = 3
    return 1 - torch.cat([z, places[:, None, None].expand(2, 5, 3, 1)], -1)


# CHECK-NEXT: with reals: ok
check("with reals", with_reals)

# CHECK-NEXT: fft: the model uses ops that shardc does not support:
# CHECK-NEXT: fft
# CHECK-NEXT: at {{.*}}rotary-embeddings-match-pytorch.py:
refused("fft", check, "fft", lambda net, q, _: torch.fft.fft(q))
