// Ops by which a rank [reads its neighbours' elements](halos.md). The compiler inserts them.

def Spmd_ConcatenateSlicesOp : Spmd_Op<"concatenate_slices",
    (ins Variadic<Tensor>:$inputs, I64Attr:$dim, DenseI64ArrayAttr:$starts,
         DenseI64ArrayAttr:$steps, DenseI64ArrayAttr:$sizes),
    "$inputs `dim` $dim `starts` $starts `steps` $steps `sizes` $sizes"> {
  let summary = "Joins one slice of each operand along `dim`, as a roll does";
  let description = [{
    It stands for a `concatenate` of `slice` ops while they are planned, so that each element moves
    at most once. A step may be negative.
  }];
}

def Spmd_HaloOp : Spmd_Op<"halo",
    (ins Variadic<Tensor>:$inputs, StrArrayAttr:$axes, ArrayAttr:$halos,
         OptionalAttr<StrAttr>:$reason), "$inputs `over` $axes"> {
  let summary = "Sends each rank the elements that its windows read and its shard lacks";
  let description = [{
    `halos` has an array for each operand: the dimension, the number of windows, and eight numbers
    for each. Those are the number of positions, the window's size, stride, dilation, input dilation
    and low padding, and the start and count of the positions that read (0 and 0 for all). Along that
    dimension every rank's result has the room of the largest halo. The same may follow for a later
    dimension; the result is then the halo of the halo.

    A dimension of variable size has one window, which only shifts it. In place of the number of
    positions stands their number less the dimension's size, and the room suffices for any size.
  }];
  let results = (outs Variadic<Tensor>:$outputs);
}

def Spmd_SpliceOp : Spmd_Op<"splice",
    (ins Tensor:$background, Tensor:$table, Variadic<Tensor>:$sources, I64Attr:$dim,
         DenseI64ArrayAttr:$periods, DenseI64ArrayAttr:$steps),
    "$background `,` $table `,` $sources `dim` $dim `periods` $periods `steps` $steps"> {
  let summary = "Puts together a rank's share of `dim` from runs of its shards and halos";
  let description = [{
    `table` is a constant with a row for each rank along `dim`, and there three i64 for each source:
    `first`, `count` and `offset`. For each i below `count`, local element `first + i * period` of
    the result is local element `offset + i * step` of the source. All other elements are the scalar
    `background`. Nothing is sent.
  }];
}

def Spmd_VariableSpliceOp : Spmd_Op<"variable_splice",
    (ins Tensor:$before, Tensor:$shard, Tensor:$halo, Tensor:$after, I64Attr:$dim, I64Attr:$low),
    "$before `,` $shard `,` $halo `,` $after `dim` $dim `low` $low"> {
  let summary = "Shifts `dim`, whose size is variable, by `low` from a rank's shard and its halo";
  let description = [{
    Element i of the result is element `i - low` of the tensor that `shard` is a share of. The
    places in front of that tensor come from `before`, and those behind it from `after`. Each is a
    scalar, or has all of its places along `dim` on every rank. Nothing is sent.
  }];
}
