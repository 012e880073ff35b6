# Forward and backward agree with autograd on uneven shards, on a mesh whose ranks are in any order,
# and with the loss in chunks, whose gradient arrives only in the backward call.
# RUN: %python %s

import os

import shardc
import torch
import torch.nn.functional as F
from shardc.pytorch.engine import build_graphs
from threaded_world import world
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard

HEAD = """
spmd.mesh <["a"=2, "b"=2]>
!h = tensor<60x8xf32>
!w = tensor<67x8xf32>
!t = tensor<60xi64>
!z = tensor<60x67xf32>
!s = tensor<f32>
!r = tensor<60xf32>
#h = #spmd.sharding<[{"a"}, {}]>
#w = #spmd.sharding<[{"a", "b"}, {}]>
func.func @main(%h: !h {spmd.sharding = #h}, %w: !w {spmd.sharding = #w},
                %t: !t {spmd.sharding = #spmd.sharding<[{}]>},
                %g: LOSS {spmd.backward, spmd.sharding = #spmd.sharding<WHOLE>})
    -> (LOSS {spmd.sharding = #spmd.sharding<WHOLE>}, !h {spmd.backward, spmd.sharding = #h},
        !w {spmd.backward, spmd.sharding = #w}) {
  %z = spmd.einsum "td,vd->tv" %h, %w sharded <[{"a"}, {"b"}]> : (!h, !w) -> !z
  %loss, %lse = spmd.cross_entropy "REDUCTION" %z, %t : (!z, !t) -> (LOSS, !r)
  %p = spmd.mul %loss, %g : (LOSS, LOSS) -> LOSS
  %sum = spmd.reduce "sum" %p dims DIMS : (LOSS) -> !s
  %dh, %dw = spmd.gradient %sum wrt %h, %w : (!s, !h, !w) -> (!h, !w)
  return %loss, %dh, %dw : LOSS, !h, !w
}
"""
FORMS = {
    "mean": {"LOSS": "!s", "WHOLE": "[]", "DIMS": "[]"},
    "none": {"LOSS": "!r", "WHOLE": "[{}]", "DIMS": "[0]"},
}


def shard(x, port, mesh):
    for axis, placement in enumerate(port.placements):
        if placement != Replicate():
            x = x.chunk(2, placement.dim)[mesh.get_coordinate()[axis]]
    assert x.shape == port.local_shape
    return x


def check(reduction, processes, thresholds):
    """Returns whether logits are saved."""
    os.environ["SHARDC_THRESHOLDS"] = thresholds
    text = HEAD.replace("REDUCTION", reduction)
    for name, value in FORMS[reduction].items():
        text = text.replace(name, value)
    h, w = torch.randn(60, 8, requires_grad=True), torch.randn(67, 8, requires_grad=True)
    targets = torch.randint(67, (60,))
    loss = F.cross_entropy(h @ w.T, targets, reduction=reduction)
    g = torch.rand_like(loss) + 2
    expected = [loss, *torch.autograd.grad(loss, (h, w), g)]

    def on_each_rank(_):
        mesh = DeviceMesh("cpu", processes)
        graphs = build_graphs(text, mesh)
        assert graphs.arguments[1].placements == (Shard(0), Shard(0))
        given = zip((h, w, targets, g), graphs.arguments, strict=True)
        *inputs, cotangent = (shard(x.detach(), port, mesh) for x, port in given)
        output, *saved = graphs.forward(*inputs)
        assert [(x.dtype, x.shape) for x in saved] == [(x.dtype, x.shape) for x in graphs.saved]
        for _ in range(2):  # The first call must leave the saved values as they are.
            results = [output, *graphs.backward(*saved, cotangent)]
            for x, whole, port in zip(results, expected, graphs.results, strict=True):
                torch.testing.assert_close(x, shard(whole, port, mesh), atol=1e-4, rtol=1e-4)
        return any(x.numel() >= 60 * 67 / 4 for x in saved)

    return any(world(4).run(on_each_rank))


IN_ORDER, SHUFFLED = [[0, 1], [2, 3]], [[0, 2], [1, 3]]
assert check("mean", IN_ORDER, "")
assert check("mean", SHUFFLED, "")
assert not check("mean", IN_ORDER, "logits_bytes=256")
assert not check("mean", IN_ORDER, "logits_bytes=256,unrolled_chunks=1")
assert check("none", IN_ORDER, "logits_bytes=256,unrolled_chunks=1")

FACTORED = """
spmd.mesh <["a"=4]>
func.func @main(%x: tensor<8xf32> {spmd.sharding = #spmd.sharding<[2*4{"a"}]>}) -> tensor<8xf32> {
  return %x : tensor<8xf32>
}
"""


def refusal(_):
    try:
        build_graphs(FACTORED, DeviceMesh("cpu", [0, 1, 2, 3]))
    except shardc.Error as error:
        return str(error)


assert 'arg0 is sharded as [2*4{"a"}], which a DTensor cannot be' in world(4).run(refusal)
