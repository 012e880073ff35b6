"""JAX as a contender on ResNet-50: a Flax twin of transformers' model, with the same weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax import linen as nn
from safetensors.numpy import load_file

from ..step import Step
from . import folder as prepared


class ResNet(nn.Module):
    """`weights` has transformers' names, and gives the layers their sizes and first values."""

    weights: dict[str, np.ndarray]
    depths: Sequence[int]
    trains: bool

    def given(self, name: str, *order: int) -> Any:
        return lambda *_: self.weights[name].transpose(order or None)

    def layer(self, name: str, x: Any, stride: int = 1) -> Any:
        kernel = f"resnet.{name}.convolution.weight"
        features, _, width, _ = self.weights[kernel].shape
        options = {"use_bias": False, "kernel_init": self.given(kernel, 2, 3, 1, 0)}
        x = nn.Conv(features, (width, width), stride, width // 2, **options)(x)
        return nn.BatchNorm(not self.trains, momentum=0.9)(x)  # It starts as PyTorch's does.

    def block(self, name: str, x: Any, stride: int, widens: bool) -> Any:
        y = nn.relu(self.layer(f"{name}.layer.0", x))
        y = nn.relu(self.layer(f"{name}.layer.1", y, stride))
        y = self.layer(f"{name}.layer.2", y)
        return nn.relu(y + (self.layer(f"{name}.shortcut", x, stride) if widens else x))

    @nn.compact
    def __call__(self, x: Any) -> Any:
        x = nn.relu(self.layer("embedder.embedder", x, 2))
        x = nn.max_pool(x, (3, 3), (2, 2), [(1, 1)] * 2)
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage and not index else 1
                x = self.block(f"encoder.stages.{stage}.layers.{index}", x, stride, not index)
        return nn.Dense(
            len(self.weights["classifier.1.bias"]),
            kernel_init=self.given("classifier.1.weight"),
            bias_init=self.given("classifier.1.bias"),
        )(x.mean((1, 2)))


def call(folder: Path) -> Step:
    facts, (images, *labels) = prepared.facts(folder), prepared.inputs(folder)
    weights = load_file(folder / "checkpoint" / "model.safetensors")
    model, optimizer = (
        ResNet(weights, facts["depths"], bool(labels)),
        optax.adamw(facts["learning_rate"]),
    )
    images, labels = jax.device_put((images.transpose(0, 2, 3, 1), labels))
    variables = jax.jit(model.init)(jax.random.key(0), images)
    if not labels:
        infer = jax.jit(lambda variables, x: model.apply(variables, x))
        return Step(
            lambda: infer(variables, images).block_until_ready(),
            [np.array(infer(variables, images))],
        )

    def loss_of(params: Any, statistics: Any, x: Any, targets: Any) -> Any:
        logits, changed = model.apply({"params": params} | statistics, x, mutable="batch_stats")
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean(), changed

    def update(state: Any, *batch: Any) -> Any:
        params, statistics, moments = state
        (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(
            params, statistics, *batch
        )
        changes, moments = optimizer.update(gradients, moments, params)
        return (optax.apply_updates(params, changes), statistics, moments), loss

    params, step = variables.pop("params"), jax.jit(update, donate_argnums=0)
    state = params, variables, optimizer.init(params)

    def run() -> Any:
        nonlocal state
        state, loss = jax.block_until_ready(step(state, images, *labels))
        return loss

    return Step(run, [np.array(run())])
