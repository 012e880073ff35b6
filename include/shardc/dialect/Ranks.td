// Ops of a [localized](passes.md#localization) program, in which every tensor is one rank's own.
//
// A group is the ranks that differ only on the axes after `over`. The axes stand in the mesh's order,
// so a group's members are numbered in the order of their ranks. The operands of one op are one
// launch. They share an element type, which is not i1, and none is empty.

def Spmd_RankOp : Spmd_Op<"rank", (ins), ""> {
  let summary = "This rank's number in the mesh's row-major order, as a `tensor<i64>`";
}

class Spmd_GroupOp<string mnemonic, string text, dag options = (ins), string before = "",
                   string after = "">
    : Spmd_Op<mnemonic, !con((ins Variadic<Tensor>:$inputs, Spmd_AxesAttr:$axes), options),
              before # "$inputs `over` $axes" # after, []> {
  let summary = text;
  let results = (outs Variadic<Tensor>:$outputs);
}

def Spmd_GroupAllReduceOp : Spmd_GroupOp<"group_all_reduce",
    "The `sum` or `product` of the members' tensors, or for integers the `max` or `min`",
    (ins StrAttr:$kind), "$kind ">;
def Spmd_GroupAllGatherOp : Spmd_GroupOp<"group_all_gather",
    "The members' tensors, joined along dimension 0">;
def Spmd_GroupReduceScatterOp : Spmd_GroupOp<"group_reduce_scatter",
    "Reduces as `group_all_reduce` does; member i keeps the ith block of dimension 0",
    (ins StrAttr:$kind), "$kind ">;
def Spmd_GroupAllToAllOp : Spmd_GroupOp<"group_all_to_all",
    "Block j of member i's dimension 0 becomes block i of member j's">;

def Spmd_GroupPermuteOp : Spmd_GroupOp<"group_permute",
    "Member i receives the tensors of member `sources[i]`", (ins DenseI64ArrayAttr:$sources), "",
    " `sources` $sources"> {
  let description = [{
    No member is a source twice, and one may be its own. A member whose source is -1 receives
    nothing, and its results may hold anything.
  }];
}
