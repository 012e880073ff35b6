"""transformers' ResNet-50 with random weights: its export, and PyTorch as a contender."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import shardc
import torch
import transformers
from torch._inductor import config as inductor_config

from ..step import Step
from . import folder as prepared
from . import pytorch
from .ours import compile_model

MESH = {"dp": 1}  # one rank, which has all threads
CLASSES = 1000
LEARNING_RATE = 1e-4


def prepare(
    folder: Path,
    batch: int,
    trains: bool,
    side: int = 224,
    depths: Sequence[int] = (3, 4, 6, 3),
    width: int = 64,
) -> dict[str, float]:
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=width,
        hidden_sizes=[4 * width << stage for stage in range(len(depths))],
        depths=list(depths),
        num_labels=CLASSES,
    )
    model = transformers.ResNetForImageClassification(config).train(trains)
    model.save_pretrained(folder / "checkpoint")
    images, labels = torch.randn(batch, 3, side, side), torch.randint(CLASSES, (batch,))
    inputs = [images.numpy(), labels.numpy()][: 1 + trains]
    prepared.save(folder, inputs, depths=list(depths), learning_rate=LEARNING_RATE)
    options: dict[str, Any] = {"outputs": ["logits"]}
    if trains:
        optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
        options = {"kwargs": {"labels": labels}, "optimizer": optimizer, "outputs": ["loss"]}
    return compile_model(shardc.export(model, (images,), folder, mesh=MESH, **options), MESH)


def call(folder: Path, mode: str, last: bool) -> Step:
    """With `last`, the weights and the images have their channels last."""
    order = torch.channels_last if last else torch.contiguous_format
    images, *labels = map(torch.from_numpy, prepared.inputs(folder))
    images = images.contiguous(memory_format=order)
    model = transformers.ResNetForImageClassification.from_pretrained(folder / "checkpoint")
    model.train(bool(labels)).to(memory_format=order)
    # Freezing lets Inductor fold and pack the weights for inference, as shardc does.
    inductor_config.freezing = not labels
    forward = torch.compile(model) if mode == "compile" else model
    if not labels:
        torch.set_grad_enabled(False)
        return pytorch.step(lambda: [forward(images).logits])
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)

    def run() -> list[Any]:
        loss = forward(images, labels=labels[0]).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return [loss]

    return pytorch.step(run)
