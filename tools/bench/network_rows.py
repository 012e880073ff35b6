"""Whole training steps on two hosts that 1 Gbit/s joins, against `jax.jit` and FSDP2."""

from typing import Any

from .jobs import Job
from .results import Group, Row, Workload
from .rows import faster

TRANSFORMER = {"layers": 4, "width": 256, "heads": 4, "hidden": 1024}
LLAMA = {"layers": 4, "width": 192, "heads": 6, "hidden": 512}
# `classes` is also the size of a language model's vocabulary, whose table is tied to its head.
MODELS = {
    "llama": ("8M Llama, 8 x 128 tokens", LLAMA | {"classes": 32000, "batch": 8, "length": 128}),
    "gpt2": (
        "5M GPT-2, 8 x 256 tokens",
        TRANSFORMER | {"classes": 8192, "batch": 8, "length": 256},
    ),
    "vit": (
        "3M ViT, 32 images",
        TRANSFORMER | {"classes": 100, "batch": 32, "side": 64, "patch": 8},
    ),
    "mlp": ("4M MLP, 2048 samples", {"layers": 4, "width": 1024, "classes": 100, "batch": 2048}),
}
TINY = {"layers": 1, "width": 24, "hidden": 32, "classes": 64, "batch": 4, "length": 8, "side": 16}
PEERS = {"jax": "jax.jit", "torch": "FSDP2"}


def _row(framework: str, model: str, **options: Any) -> Row:
    (title, sizes), peer, module = MODELS[model], PEERS[framework], f"training_{framework}"
    layout = options.get("layout", "fsdp")
    name = f"network-{framework}-{model}-{layout}"
    prepare = Job(f"{module}.prepare", {"model": model} | sizes | options)
    return Row(
        name,
        f"{title}, {layout.upper()} at 1 Gbit/s",
        Workload(name, prepare, {key: TINY[key] for key in TINY.keys() & sizes.keys()}),
        Job(f"{module}.ours"),
        {peer: Job(f"{module}.peer")},
        [faster(1)],
        group=Group(f"Training at 1 Gbit/s against {peer}", 1.5),
    )


NETWORK_ROWS = [
    *(_row("jax", model, layout="fsdp") for model in MODELS),
    *(_row("jax", model, layout="tp") for model in ("llama", "gpt2", "vit")),
    *(_row("torch", model) for model in MODELS),
]
