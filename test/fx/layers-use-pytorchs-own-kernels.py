# Each layer's forward and backward give autograd's values from PyTorch's fused kernels, and save no
# more than autograd does. The same graphs trace whole, and run on fake CUDA tensors.
# RUN: %python %s

import functools

import shardc
import torch
import torch.distributed as dist
import torch.nn.functional as F
from shardc.pytorch.parallel import plans
from torch._subclasses import FakeTensorMode
from torch.distributed.device_mesh import DeviceMesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode

dist.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
MESH = DeviceMesh("cpu", [0], mesh_dim_names=("dp",))
build_graphs, built = plans.build_graphs, []


def recording(text, mesh, **options):
    built.append((text, build_graphs(text, mesh, **options)))
    return built[-1][1]


plans.build_graphs = recording


class Layer(torch.nn.Module):
    def __init__(self, function, tensors):
        super().__init__()
        self.function, self.tensors = function, torch.nn.ParameterList(tensors)

    def forward(self):
        return self.function(*self.tensors)


class Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


def stored_bytes(tensors, arguments):
    sizes = {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in tensors}
    return sum(sizes.values()) - sum(sizes.get(x.data_ptr(), 0) for x in arguments)


def step(graphs, inputs, dy, wrap=lambda graph: graph):
    y, *saved = wrap(graphs.forward)(*inputs)
    return [y, *wrap(graphs.backward)(*saved, dy)], saved


def check(function, shapes, kernels, cuda_kernels=None, dtype=torch.float32, compiles=False):
    layer = Layer(function, [torch.randn(shape, dtype=dtype) for shape in shapes])
    inputs, kept = [x.detach() for x in layer.tensors], []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        y = layer()
    dy = torch.randn_like(y).contiguous()
    expected = [y, *torch.autograd.grad(y, list(layer.tensors), dy)]
    shardc.parallelize(layer, (), mesh=MESH)
    text, graphs = built[-1]
    with Kernels() as ran:
        results, saved = step(graphs, inputs, dy)
    assert set(kernels.split()) <= set(ran.names), (kernels, ran.names)
    tolerance = 1e-4 if dtype == torch.float32 else 0.1
    compare = functools.partial(torch.testing.assert_close, atol=tolerance, rtol=tolerance)
    compare(results, expected)
    # A norm's statistics are wider than PyTorch's, and attention's log-sum-exp has two fields.
    rows = [x for x in saved if x.shape[-1] > 2]
    assert stored_bytes(rows, inputs) <= stored_bytes(kept, inputs), kernels
    if compiles:
        whole = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)
        torch.compiler.reset()
        compare(step(graphs, inputs, dy, whole)[0], expected)

    on_cuda = build_graphs(text, DeviceMesh.from_group(dist.group.WORLD, "cuda"))
    with FakeTensorMode(allow_non_fake_inputs=True), Kernels() as ran:
        *fakes, dy = (torch.empty(x.shape, dtype=x.dtype, device="cuda") for x in [*inputs, dy])
        results, _ = step(on_cuda, fakes, dy)
    assert set((cuda_kernels or kernels).split()) <= set(ran.names), (kernels, ran.names)
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]
    assert all(x.is_cuda for x in results)


def tanh_gelu(x):
    """As transformers writes it."""
    return 0.5 * x * (1.0 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * torch.pow(x, 3.0))))


ROWS, VECTOR = (3, 5, 16), (16,)
NORM = "native_layer_norm native_layer_norm_backward"
for dtype in (torch.float32, torch.bfloat16):
    typed = functools.partial(check, dtype=dtype)
    typed(lambda x, y: F.silu(x) * y + x, [ROWS, ROWS], "silu silu_backward")
    typed(F.gelu, [ROWS], "gelu gelu_backward")
    typed(lambda x: F.gelu(x, approximate="tanh"), [ROWS], "gelu gelu_backward")
    typed(
        lambda x, g, b: F.layer_norm(x, VECTOR, g, b), [ROWS, VECTOR, VECTOR], NORM, compiles=True
    )
    typed(lambda x: F.layer_norm(x, VECTOR), [ROWS], NORM)
    typed(
        lambda x, g: F.rms_norm(x, VECTOR, g, 1e-5),
        [ROWS, VECTOR],
        "native_layer_norm_backward",
        "_fused_rms_norm_backward",
    )
check(tanh_gelu, [ROWS], "gelu gelu_backward")
check(lambda x, w, b: F.linear(x, w, b).relu(), [ROWS, (8, 16), (8,)], "addmm threshold_backward")
check(lambda x: x.softmax(1), [ROWS], "_softmax _softmax_backward_data")

CONVOLUTION = "convolution convolution_backward"
IMAGE = (2, 4, 9, 8)
check(functools.partial(F.conv2d, padding=1), [IMAGE, (6, 4, 3, 3)], CONVOLUTION, compiles=True)
check(functools.partial(F.conv2d, stride=2, groups=2), [IMAGE, (6, 2, 3, 2)], CONVOLUTION)
check(functools.partial(F.conv2d, dilation=2, padding=(0, 3)), [IMAGE, (6, 4, 3, 3)], CONVOLUTION)
check(functools.partial(F.conv2d, padding=(1, 0)), [IMAGE, (6, 4, 3, 1)], CONVOLUTION)
check(lambda x, w: F.conv1d(F.pad(x, (3, 0)), w, groups=4), [(2, 4, 9), (4, 1, 4)], CONVOLUTION)

POOL = "max_pool2d_with_indices max_pool2d_with_indices_backward"
check(lambda x: F.max_pool2d(x, 3, 2, 1), [IMAGE], POOL, compiles=True)
check(lambda x: F.max_pool2d(x.relu(), 2), [(2, 4, 6, 8)], POOL)  # with ties
check(lambda x: F.max_pool2d(x, (2, 3)), [IMAGE], POOL)
check(lambda x: F.max_pool2d(x, (3, 2), (1, 2), (0, 1)), [IMAGE], POOL)
check(lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True), [IMAGE], POOL)
check(lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2), [IMAGE], POOL)

CPU, FLASH, EFFICIENT = (
    f"_scaled_dot_product_{name} _scaled_dot_product_{name}_backward"
    for name in ("flash_attention_for_cpu", "flash_attention", "efficient_attention")
)
HEADS = [(2, 4, 7, 8), (2, 2, 7, 8), (2, 2, 7, 8)]
grouped = functools.partial(F.scaled_dot_product_attention, enable_gqa=True)
causal = functools.partial(grouped, is_causal=True)
check(causal, HEADS, CPU, EFFICIENT, compiles=True)
check(causal, HEADS, CPU, FLASH, torch.bfloat16)
check(lambda q, k, v: grouped(q, k, v, torch.arange(7)[None] % 3 > 0), HEADS, CPU, EFFICIENT)
