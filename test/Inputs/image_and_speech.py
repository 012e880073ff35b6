"""Runs a model of images or sounds under the shardings that suit it, and compares with PyTorch."""

import shardc
import torch
from pytorch_checks import compare, load, scratch

MESH = {"x": 3}


def shardings_of(model, way, inputs):
    """`way` is "tp", or the dimension of the first input to shard."""
    if way == "tp":
        return shardc.tp_plan(model, "x")
    name, x = next(iter(inputs.items()))
    return {name: ["x" if dim == way else None for dim in range(x.ndim)]}


def exported(model, way, inputs, **options):
    shardings, folder = shardings_of(model, way, inputs), scratch(type(model).__name__)
    return shardc.export(
        model, (), folder, kwargs=inputs, mesh=MESH, shardings=shardings, **options
    )


def check_inference(model, output, ways, **inputs):
    with torch.no_grad():
        wanted = {output: model.eval()(**inputs)[output]}
    for way in ways:
        with load(exported(model, way, inputs, outputs=[output])) as compiled:
            compare(f"{type(model).__name__} by {way}", compiled(**inputs), wanted)


def check_training(model, way, **inputs):
    """Compares the loss, the buffers that change, and all gradients as one vector.

    A bias before a norm has a gradient of zero, so its own relative error means nothing.
    """
    optimizer = torch.optim.AdamW(model.train().parameters(), betas=(0.0, 0.9))
    before = {name: x.clone() for name, x in model.named_buffers()}
    with load(exported(model, way, inputs, optimizer=optimizer)) as trainer:
        got = trainer(**inputs)
        wanted = {"loss": model(**inputs)["loss"]}
        wanted["loss"].backward()
        trained = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
        moments = [torch.as_tensor(trainer.state(f"{name}.exp_avg")) for name in trained]
        changed = {name: x for name, x in model.named_buffers() if not x.equal(before[name])}
        got |= {name: trainer.state(name) for name in changed}
    got["gradients"] = torch.cat([x.flatten() for x in moments])
    wanted["gradients"] = torch.cat([x.flatten() for x in trained.values()])
    compare(f"{type(model).__name__} trained by {way}", got, wanted | changed, 1e-3)
