# One library for all sizes, with gradients.
# REQUIRES: transformers
# RUN: %python %s %t | FileCheck %s
import shardc
import torch
import torch.nn.functional as F
import transformers
from pytorch_checks import compare, load, randomized, refused, scratch
from torch import nn
from torch.export import Dim


class Net(nn.Module):
    def __init__(self, f, *layers):
        super().__init__()
        self.f, self.layers = f, nn.ModuleList(layers)

    def forward(self, x):
        outputs = self.f(x, *self.layers)
        return {"loss": sum(y.sin().mean() for y in outputs.values())} | outputs


def check(title, net, dims, shapes, shardings, dtype=torch.float32):
    examples = [torch.randn(shape, dtype=dtype) for shape in shapes]
    net = randomized(net).to(dtype)
    options = {"dynamic_shapes": [dims], "mesh": {"x": 3}, "shardings": shardings}
    options["optimizer"] = torch.optim.AdamW(net.parameters(), 0, (0.0, 0.0))
    path = shardc.export(
        net, (examples[0],), scratch(title), outputs=[*net(examples[0])], **options
    )
    got, wanted = {}, {}
    with load(path) as trainer:
        for x in examples:
            net.zero_grad()
            own, right = trainer(x), net(x)
            right["loss"].backward()
            trained = {name: w.grad for name, w in net.named_parameters() if w.grad is not None}
            moments = [torch.as_tensor(trainer.state(f"{name}.exp_avg")) for name in trained]
            own["gradients"] = torch.cat([y.flatten() for y in moments])
            right["gradients"] = torch.cat([y.flatten() for y in trained.values()])
            got |= {(x.shape, name): y for name, y in own.items()}
            wanted |= {(x.shape, name): y for name, y in right.items()}
    compare(title, got, wanted)


BATCH = Dim("batch", min=1, max=8)

sizes = {"hidden_size": 24, "num_attention_heads": 3, "intermediate_size": 30, "conv_dim": [8] * 7}
positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4}
config = transformers.Wav2Vec2Config(num_hidden_layers=1, **sizes, **positions)
net = Net(lambda x, model: {"y": model(x).last_hidden_state}, transformers.Wav2Vec2Model(config))
dims = {0: BATCH, 1: Dim("samples", min=720, max=48000)}
check("wav2vec2", net, dims, [(2, 4000), (1, 720), (4, 12345)], {"x": ("x", None)})
# CHECK: wav2vec2: ok

# The last feature maps of the second call are single pixels.
config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 32], depths=[1, 1, 1])
net = Net(
    lambda x, model: {"y": model(x).logits}, transformers.ResNetForImageClassification(config)
)
dims = {2: Dim("height", min=16, max=256), 3: Dim("width", min=16, max=200)}
check(
    "ResNet", net, dims, [(2, 3, 70, 90), (2, 3, 16, 16), (2, 3, 33, 47)], shardc.tp_plan(net, "x")
)
# CHECK-NEXT: ResNet: ok


def layers(x, first, down, up, reflecting):
    x = first(x)
    return {
        "floor": F.adaptive_avg_pool2d(F.max_pool2d(x, 2), (7, 3)),
        "ceil": F.avg_pool2d(x, 2, ceil_mode=True, count_include_pad=False),
        "adaptive": F.adaptive_max_pool2d(x, (5, 1)),
        "transposed": up(reflecting(x)),
        "nearest": F.interpolate(down(x), size=x.shape[2:]),
        "linear": F.interpolate(x, scale_factor=2, mode="bilinear"),
        "corners": F.interpolate(x, size=(9, 9), mode="bilinear", align_corners=True),
    }


net = Net(
    layers,
    nn.Conv2d(3, 6, 3, padding=1),
    nn.Conv2d(6, 6, 3, stride=2, padding=1),
    nn.ConvTranspose2d(6, 4, 4, stride=2, padding=1, groups=2),
    nn.Conv2d(6, 6, 5, padding=2, padding_mode="reflect", groups=6),
)
shapes = [(2, 3, 21, 34), (2, 3, 16, 17)]
check("layers", net, dims, shapes, {"x": (None, None, "x", None)})
# CHECK-NEXT: layers: ok
check("einsums", net, dims, shapes, {"x": ("x", None, None, None)}, torch.float64)
# CHECK-NEXT: einsums: ok

# What depends on a size in any other way than by its being 1 is still refused.
net = Net(lambda x, pool: {"y": pool(x) * (2 if x.shape[2] % 32 else 3)}, nn.MaxPool2d(16))
options = {"dynamic_shapes": [dims], "mesh": {"x": 3}}
refused("branch", shardc.export, net, (torch.randn(2, 3, 40, 40),), scratch("branch"), **options)
# CHECK-NEXT: branch: the traced graph needs {{.*}}32{{.*}}, but the bounds allow height = 32
