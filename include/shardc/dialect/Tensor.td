// Negative dimensions count from the end. Attributes speak of whole tensors, also after
// partitioning.

def Spmd_ConstantOp : Op<Spmd_Dialect, "constant", [Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "A tensor that every rank knows: `spmd.constant dense<1.0> : tensor<f32>`";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "attr-dict $value";
}

def Spmd_IotaOp : Spmd_Op<"iota", (ins I64Attr:$dim), "`dim` $dim"> {
  let summary = "Each element's global index along `dim`";
}

def Spmd_RandomOp : Spmd_Op<"random", (ins Tensor:$seed, I64Attr:$stream),
                            "$seed `stream` $stream"> {
  let summary = "Uniform f32 values in [0, 1)";
  let description = [{
    A value depends on the `tensor<i64>` seed, the stream and its global index, never on the layout.
  }];
}

def Spmd_EinsumOp : Spmd_GrownOp<"einsum",
    (ins StrAttr:$equation, Variadic<Tensor>:$inputs, OptionalAttr<Spmd_Precision>:$precision),
    "$equation $inputs", "equation"> {
  let summary = "A contraction of one or more operands, such as `\"mk,kn->mn\"`";
  let description = [{
    No letter repeats within a term. Operands share an element type. bf16 and f16 sum in f32, and
    the result may be f32 where the operands are bf16 or f16.

    f32 is multiplied in f32, unless a `precision` of `default` or `high` allows XLA what those words
    allow in StableHLO, such as TF32 on a GPU. Convolution and attention take it too.
  }];
}

def Spmd_ConvolutionOp : Spmd_Op<"convolution",
    (ins StrAttr:$equation, Tensor:$input, Tensor:$kernel, DenseI64ArrayAttr:$strides,
         DenseI64ArrayAttr:$low, DenseI64ArrayAttr:$high, DenseI64ArrayAttr:$input_dilation,
         DenseI64ArrayAttr:$kernel_dilation, OptionalAttr<I64Attr>:$groups,
         OptionalAttr<I64Attr>:$batch_groups, OptionalAttr<Spmd_Precision>:$precision),
    [{$equation $input `,` $kernel `strides` $strides `low` $low `high` $high
      `input_dilation` $input_dilation `kernel_dilation` $kernel_dilation}]> {
  let summary = "A convolution over up to four spatial dimensions, as in StableHLO";
  let description = [{
    The equation orders the dimensions: `b` is the batch, `i` and `o` are the input and output
    features, `A` to `D` are the spatial dimensions of the input and the result, and `M` to `P`
    those of the kernel. PyTorch's order is `"biAB,oiMN->boAB"`. Each list has one entry per spatial
    dimension; `low` and `high` pad the dilated input with zeros. `groups` divides the input
    features, or `batch_groups` the batch, among equal runs of output features. Types are as in
    `einsum`.

    Simplification leaves no `input_dilation` and no `batch_groups`: it turns such an op into one of
    the two gradients. Windows that tile the input, as patches do, become an einsum.
  }];
}

class Spmd_ConvolutionGradient<string mnemonic, dag known, string name> : Spmd_Op<mnemonic,
    !con((ins StrAttr:$equation), known,
         (ins Tensor:$output_gradient, DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$low,
              DenseI64ArrayAttr:$kernel_dilation, OptionalAttr<I64Attr>:$groups,
              OptionalAttr<Spmd_Precision>:$precision)),
    "$equation $" # name # [{ `,` $output_gradient `strides` $strides `low` $low
      `kernel_dilation` $kernel_dilation}]>;

def Spmd_ConvolutionInputGradientOp
    : Spmd_ConvolutionGradient<"convolution_input_gradient", (ins Tensor:$kernel), "kernel"> {
  let summary = "The gradient of a convolution's input, which is a transposed convolution";
  let description = [{
    The equation and the attributes are those of the convolution. The shapes say how far its input
    was padded or cut at the high ends.
  }];
}

def Spmd_ConvolutionKernelGradientOp
    : Spmd_ConvolutionGradient<"convolution_kernel_gradient", (ins Tensor:$input), "input"> {
  let summary = "The gradient of a convolution's kernel";
  let description = "The equation and the attributes are as in `convolution_input_gradient`.";
}

def Spmd_ReduceOp : Spmd_Op<"reduce", (ins StrAttr:$kind, Tensor:$input, DenseI64ArrayAttr:$dims),
                            "$kind $input `dims` $dims"> {
  let summary = "Reduces by `sum`, `mean`, `product`, `max` or `min`";
  let description = [{
    The result's type says whether the dimensions are dropped or kept with size 1. Floats
    accumulate in f32. On i1, `max` is any and `min` is all.
  }];
}

def Spmd_ArgmaxOp : Spmd_Op<"argmax", (ins Tensor:$input, I64Attr:$dim, UnitAttr:$smallest),
                            "$input `dim` $dim"> {
  let summary = "The first index of the largest (or `smallest`) element; NaN wins";
  let description = "The result is i32 or i64, and drops the dimension or keeps it with size 1.";
}

def Spmd_ArgmaxStatsOp : Spmd_Op<"argmax_stats",
    (ins Tensor:$input, I64Attr:$dim, UnitAttr:$smallest), "$input `dim` $dim"> {
  let summary = "The local step of `argmax`";
  let description = [{
    Drops `dim` and appends a dimension of two i64: a key that is larger for a better element, and
    the element's global index. An empty shard gives the smallest key and the largest index.
    Combiner: `argmax`.
  }];
}

def Spmd_ScanOp : Spmd_Op<"scan",
    (ins StrAttr:$kind, Tensor:$input, I64Attr:$dim, UnitAttr:$reverse), "$kind $input `dim` $dim"> {
  let summary = "The inclusive running `sum`, `product`, `max` or `min`";
}

def Spmd_ScanTotalsOp : Spmd_Op<"scan_totals", (ins StrAttr:$kind, Tensor:$input, I64Attr:$dim),
                                "$kind $input `dim` $dim"> {
  let summary = "The first step of a `scan` along a sharded dimension: the total of each share";
  let description = [{
    The result's `dim` has one element for each rank that shares it, and is sharded by the same
    axes. The totals of 16-bit floats are f32.
  }];
}

def Spmd_ScanFinishOp : Spmd_Op<"scan_finish",
    (ins StrAttr:$kind, Tensor:$input, Tensor:$totals, I64Attr:$dim, UnitAttr:$reverse),
    "$kind $input `,` $totals `dim` $dim"> {
  let summary = "Its last step: scans each share, starting from the shares before it";
  let description = "`totals` is the same `scan` of the gathered results of `scan_totals`.";
}

def Spmd_ArgsortOp : Spmd_Op<"argsort", (ins Tensor:$input, UnitAttr:$descending), "$input"> {
  let summary = "The i32 indices that sort the last dimension, stably";
  let description = [{
    A result with a shorter last dimension holds the first indices, as top-k does. NaN is larger
    than every number, and the two zeros are equal.
  }];
}

def Spmd_SearchsortedOp : Spmd_Op<"searchsorted",
    (ins Tensor:$sorted, Tensor:$values, UnitAttr:$right), "$sorted `,` $values"> {
  let summary = "For each value, how many elements of an ascending row are smaller";
  let description = [{
    With `right`, equal elements count too. The rows are the last dimension of `sorted`, whose other
    dimensions are the first ones of `values`. NaN is larger than every number. The result is i32 or
    i64. The op expands to a binary search.
  }];
}

def Spmd_GridSampleOp : Spmd_Op<"grid_sample",
    (ins Tensor:$input, Tensor:$grid, StrAttr:$mode, StrAttr:$padding, UnitAttr:$align_corners),
    "$input `,` $grid"> {
  let summary = "Interpolates images at the points of a grid, as PyTorch's `grid_sample` does";
  let description = [{
    The input has a batch, channels and one to three spatial dimensions. The grid has the batch, the
    dimensions of the points, and each point's coordinates, the last spatial dimension's first. The
    result has the batch, the channels and the dimensions of the points. -1 and 1 are the image's
    edges, or with `align_corners` the centres of its outer pixels. `mode` is `linear`, `nearest` or
    `cubic`, and `padding` is `zeros`, `border` or `reflection`. The op expands to gathers.
  }];
}

def Spmd_BroadcastOp : Spmd_Op<"broadcast", (ins Tensor:$input), "$input"> {
  let summary = "Broadcasts to the result's shape, as in NumPy";
}

def Spmd_ReshapeOp : Spmd_Op<"reshape", (ins Tensor:$input), "$input"> {
  let summary = "The same elements in row-major order, in the result's shape";
}

def Spmd_TransposeOp : Spmd_Op<"transpose", (ins Tensor:$input, DenseI64ArrayAttr:$dims),
                               "$input `dims` $dims"> {
  let summary = "Result dimension i is the operand's dimension `dims[i]`";
}

def Spmd_ReverseOp : Spmd_Op<"reverse", (ins Tensor:$input, DenseI64ArrayAttr:$dims),
                             "$input `dims` $dims"> {
  let summary = "Reverses the given dimensions";
}

def Spmd_SliceOp : Spmd_Op<"slice",
    (ins Tensor:$input, DenseI64ArrayAttr:$start, OptionalAttr<DenseI64ArrayAttr>:$step),
    "$input `start` $start (`step` $step^)?"> {
  let summary = "Elements start, start + step, ... of each dimension, as many as the result holds";
  let description = [{
    A negative start counts from the end. A dimension of equal pieces, such as a fused
    [q | k | v], may be sharded within the pieces; a rank's local start is then
    start * local size / whole size.
  }];
}

def Spmd_ConcatenateOp : Spmd_Op<"concatenate", (ins Variadic<Tensor>:$inputs, I64Attr:$dim),
                                 "$inputs `dim` $dim"> {
  let summary = "Joins the operands along `dim`";
}

def Spmd_PadOp : Spmd_Op<"pad", (ins Tensor:$input, Tensor:$value, DenseI64ArrayAttr:$low,
                                     DenseI64ArrayAttr:$high,
                                     OptionalAttr<DenseI64ArrayAttr>:$interior),
    "$input `,` $value `low` $low `high` $high (`interior` $interior^)?"> {
  let summary = "Puts a scalar around and between the elements; negative edges crop";
}

def Spmd_GatherOp : Spmd_Op<"gather", (ins StrAttr:$equation, Tensor:$input,
                                           Variadic<Tensor>:$indices,
                                           OptionalAttr<StrAttr>:$out_of_range),
                            "$equation $input `,` $indices"> {
  let summary = "Looks up elements by index";
  let description = [{
    The equation names the dimensions of the input, of each index tensor and of the result. The
    input's letters that the result lacks are looked up, in order, by the index tensors:
    `"vd,bs->bsd"` takes rows, and `"bv,bk->bk"` is take-along-axis. `out_of_range` is `error` (the
    default), `zero`, `clamp`, or `fill` (NaN; floats only).
  }];
}

def Spmd_ScatterOp : Spmd_GrownOp<"scatter",
    (ins StrAttr:$kind, StrAttr:$equation, Tensor:$input, Tensor:$updates, Variadic<Tensor>:$indices,
         OptionalAttr<StrAttr>:$out_of_range, UnitAttr:$any_order),
    "$kind $equation $input `,` $updates `,` $indices", "equation kind ?out_of_range"> {
  let summary = "Writes elements by index, by `set`, `sum`, `product`, `max` or `min`";
  let description = [{
    The equation is that of the `gather` that would read the updates back. Updates apply in
    row-major order; `any_order` lets XLA choose another. `out_of_range` is `error` (the default),
    `drop` or `clamp`.
  }];
}
