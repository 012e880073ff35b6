// Ops on tensors that are each rank's own: in a [manual region](manual.md), and in a
// [localized](passes.md#localization) program.
//
// A group is the ranks that differ only on the axes after `over`. Its members are numbered along
// those axes, major first.
//
// A localized program has only the plainest forms. The axes stand in the mesh's order, `dim` and
// `split_dim` are absent, and a `max` or `min` takes integers. The operands of one op are one launch.
// They share an element type, which is not i1, and none is empty.

def Spmd_RankOp : Spmd_GrownOp<"rank", (ins OptionalAttr<Spmd_AxesAttr>:$axes), "(`over` $axes^)?",
                               ""> {
  let summary = "This rank's number in its group, as a `tensor<i64>`";
  let description = "Without `over`, the group spans all axes along which tensors are local.";
}

class Spmd_GroupOp<string mnemonic, string text, dag options = (ins), string before = "",
                   string after = "">
    : Spmd_Op<mnemonic, !con((ins Variadic<Tensor>:$inputs, Spmd_AxesAttr:$axes), options),
              before # "$inputs `over` $axes" # after, []> {
  let summary = text;
  let results = (outs Variadic<Tensor>:$outputs);
}

// `dim` is 0 by default.
class Spmd_GroupOpAlong<string mnemonic, string text, string first, dag options = (ins),
                        string before = "", string after = "">
    : Spmd_GrownOp<mnemonic, !con((ins Variadic<Tensor>:$inputs, Spmd_AxesAttr:$axes,
                                       OptionalAttr<I64Attr>:$dim), options),
                   before # "$inputs `over` $axes" # after # " (`dim` $dim^)?", first, []> {
  let summary = text;
  let results = (outs Variadic<Tensor>:$outputs);
}

def Spmd_GroupAllReduceOp : Spmd_GroupOp<"group_all_reduce",
    "The `sum`, `product`, `max` or `min` of the members' tensors", (ins StrAttr:$kind), "$kind ">;
def Spmd_GroupAllGatherOp : Spmd_GroupOpAlong<"group_all_gather",
    "The members' tensors, joined along `dim`, which is 0 by default", "axes">;
def Spmd_GroupReduceScatterOp : Spmd_GroupOpAlong<"group_reduce_scatter",
    "Reduces as `group_all_reduce` does; member i keeps the ith block of `dim`", "axes kind",
    (ins StrAttr:$kind), "$kind ">;
def Spmd_GroupAllToAllOp : Spmd_GroupOpAlong<"group_all_to_all",
    "Block j of member i's `split_dim` becomes block i of member j's `dim`", "axes",
    (ins OptionalAttr<I64Attr>:$split_dim), "", " (`split_dim` $split_dim^)?">;

def Spmd_GroupPermuteOp : Spmd_GroupOp<"group_permute",
    "Member i receives the tensors of member `sources[i]`", (ins DenseI64ArrayAttr:$sources), "",
    " `sources` $sources"> {
  let description = [{
    No member is a source twice, and one may be its own. A member whose source is -1 receives
    nothing. Its results are zeros in the body of an `spmd.manual`, and may hold anything elsewhere.
  }];
}
