// Each of these returns its operand's value in another sharding.

def Spmd_ConstraintOp : Spmd_Op<"constraint", (ins Tensor:$input), "$input"> {
  let summary = "Requires a sharding, which may have open dimensions, for the result's users";
}

def Spmd_ReshardOp : Spmd_Op<"reshard", (ins Tensor:$input, OptionalAttr<StrAttr>:$reason),
                             "$input"> {
  let summary = "A change of sharding that propagation chose, before it becomes collectives";
}

def Spmd_LocalSliceOp : Spmd_Op<"local_slice", (ins Tensor:$input), "$input"> {
  let summary = "Keeps a part of what each rank already holds; nothing is sent";
  let description = [{
    If the result is a sum pending over further axes, the value counts on the first rank of those
    axes and the others hold zeros.
  }];
}

// One launch may carry several tensors. `axes` names the mesh axes that data crosses.
class Spmd_Collective<string mnemonic, string text>
    : Spmd_Op<mnemonic, (ins Variadic<Tensor>:$inputs, StrArrayAttr:$axes,
                             OptionalAttr<StrAttr>:$reason), "$inputs `over` $axes"> {
  let summary = text;
  let results = (outs Variadic<Tensor>:$outputs);
}

def Spmd_AllReduceOp : Spmd_Collective<"all_reduce", "Finishes a pending reduction on every rank">;
def Spmd_ReduceScatterOp : Spmd_Collective<"reduce_scatter",
    "Finishes a pending reduction, and shards the result over the same axes">;
def Spmd_AllGatherOp : Spmd_Collective<"all_gather", "Drops minor axes from dimensions">;
def Spmd_AllToAllOp : Spmd_Collective<"all_to_all", "Moves minor axes to other dimensions">;
def Spmd_PermuteOp : Spmd_Collective<"permute",
    "Any other exchange: each rank receives just what it lacks, point to point">;
