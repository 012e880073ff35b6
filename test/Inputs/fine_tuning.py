"""Fine-tunes a Llama on dp=2, tp=2, resumes it on tp=4, and compares with one process and FSDP2."""

import copy

import shardc
import torch
import torch.distributed.checkpoint as dcp
from parallel_checks import Traffic, agree, by_hand, make_mesh, train
from pytorch_checks import scratch
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict


def adamw(model, rate):
    return torch.optim.AdamW(model.parameters(), lr=rate)


def parallelized(model, ids, mesh, **options):
    plan = shardc.tp_plan(model)
    return shardc.parallelize(model, (ids,), {"labels": ids}, mesh=mesh, shardings=plan, **options)


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def traffic_of(model, ids):
    with Traffic() as traffic:
        model(ids, labels=ids).loss.backward()
    model.zero_grad()
    return traffic


def check(start, batches, rate, losses):
    """`losses` are those of one process. The second half of them comes after resuming."""
    half, ids, mesh = len(batches) // 2, batches[0], make_mesh(dp=2, tp=2)
    theirs = traffic_of(
        by_hand(copy.deepcopy(start), mesh), ids.chunk(2)[mesh.get_local_rank("dp")]
    )

    model = parallelized(copy.deepcopy(start), ids, mesh, fsdp="dp")
    ours, optimizer = traffic_of(model, ids), adamw(model, rate)
    print(
        f"{ours.bytes} bytes in {ours.launches} launches; FSDP2: {theirs.bytes} in {theirs.launches}"
    )
    print("no more than FSDP2:", 0 < ours.bytes <= theirs.bytes)
    agree("losses", {"losses": train(model, optimizer, batches[:half])}, {"losses": losses[:half]})
    dcp.save(state_of(model, optimizer), checkpoint_id=scratch("checkpoint"))
    del model, optimizer

    with torch.device("meta"):
        model = type(start)(start.config).train(start.training)
    parallelized(model, ids, make_mesh(tp=4)).to_empty(device="cpu")
    optimizer = adamw(model, rate)
    state = state_of(model, optimizer)
    dcp.load(state, checkpoint_id=scratch("checkpoint"))
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    agree("resumed", {"losses": train(model, optimizer, batches[half:])}, {"losses": losses[half:]})
