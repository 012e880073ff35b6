// Each list has one entry for every dimension. Along a dimension, window i holds the elements
// i * stride - low + j * dilation for j below `window`, as far as they exist. The shapes say how
// many windows there are.

class Spmd_Pooling<string mnemonic, dag inputs, string format> : Spmd_Op<mnemonic,
    !con(inputs, (ins DenseI64ArrayAttr:$window, DenseI64ArrayAttr:$strides,
                      DenseI64ArrayAttr:$low, DenseI64ArrayAttr:$dilation)),
    format # " `window` $window `strides` $strides `low` $low `dilation` $dilation">;

def Spmd_PoolOp : Spmd_Pooling<"pool", (ins StrAttr:$kind, Tensor:$input), "$kind $input"> {
  let summary = "The `sum`, `max` or `min` of each window";
  let description = [{
    A window without elements gives the identity, and 16-bit floats are summed in f32. The gradient
    of an extreme goes to the element that `pool_argmax` names.
  }];
}

def Spmd_PoolArgmaxOp : Spmd_Pooling<"pool_argmax",
    (ins Tensor:$input, UnitAttr:$smallest, UnitAttr:$by_comparison), "$input"> {
  let summary = "The row-major offset of the largest (or `smallest`) element within each window";
  let description = [{
    The result is of an integer type that holds every offset. Of equal elements the first wins. As
    in PyTorch, the last NaN wins over all others, and a window without elements gives 0.

    `by_comparison` is the rule of StableHLO's `select_and_scatter` instead: each element in turn
    takes the lead unless the leader is >= (or <=) it, and those that do not exist take part as the
    identity.
  }];
}

def Spmd_UnpoolOp : Spmd_Pooling<"unpool", (ins Tensor:$input, Optional<Tensor>:$offsets),
                                 "$input (`,` $offsets^)?"> {
  let summary = "The gradient of pooling: adds each window's value to the window's elements";
  let description = [{
    The input has one value for each window of the result. With `offsets` of the same shape, only
    the element at that offset gets the value.
  }];
}
