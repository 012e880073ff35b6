// Along a sharded dimension these ops split into local statistics, one small all-reduce and a
// local finish. Statistics are f32, and stand in a last dimension of their own. On f64 the ops are
// replaced by basic ones, and all that is called f32 below is f64.

// A float of any width, which is rounded to the type in which the op computes.
def RealAttr : FloatAttrBase<F64, "float"> {
  let predicate = CPred<"::llvm::isa<::mlir::FloatAttr>($_self)">;
}

class Spmd_Softmax<string mnemonic, dag options = (ins UnitAttr:$keeps_infinity)>
    : Spmd_GrownOp<mnemonic, !con((ins Tensor:$input, I64Attr:$dim), options),
                   "$input `dim` $dim", "dim">;

class Spmd_SoftmaxBackward<string mnemonic>
    : Spmd_Op<mnemonic, (ins Tensor:$output, Tensor:$grad, I64Attr:$dim),
              "$output `,` $grad `dim` $dim">;

def Spmd_SoftmaxOp : Spmd_Softmax<"softmax"> {
  let summary = "Softmax along `dim`";
  let description = [{
    A row with +inf is NaN throughout. With `keeps_infinity` it is NaN at the infinities and 0
    elsewhere, as exp(x) / sum(exp(x)) is.
  }];
}

def Spmd_LogSoftmaxOp : Spmd_Softmax<"log_softmax"> {
  let summary = "Log-softmax along `dim`; `keeps_infinity` is that of `softmax`";
}

def Spmd_SoftmaxBackwardOp : Spmd_SoftmaxBackward<"softmax_backward"> {
  let summary = "output * (grad - sum(output * grad))";
}

def Spmd_LogSoftmaxBackwardOp : Spmd_SoftmaxBackward<"log_softmax_backward"> {
  let summary = "grad - exp(output) * sum(grad)";
}

def Spmd_SoftmaxStatsOp : Spmd_Softmax<"softmax_stats", (ins)> {
  let summary = "Drops `dim` and appends (max, sum of exp(x - max))";
  let description = [{
    An empty or all -inf shard gives (-inf, 0), and one with +inf and no NaN gives (+inf, +inf).
    Combiner: `softmax`.
  }];
}

def Spmd_SoftmaxFinishOp : Spmd_GrownOp<"softmax_finish",
    (ins Tensor:$input, Tensor:$stats, I64Attr:$dim, UnitAttr:$log, UnitAttr:$keeps_infinity),
    "$input `,` $stats `dim` $dim", "dim ?log"> {
  let summary = "Softmax or `log`-softmax from combined statistics";
}

def Spmd_SoftmaxBackwardStatsOp : Spmd_Op<"softmax_backward_stats",
    (ins Tensor:$output, Tensor:$grad, I64Attr:$dim, UnitAttr:$log),
    "$output `,` $grad `dim` $dim"> {
  let summary = "Drops `dim` and appends (sum(output * grad)), or with `log` (sum(grad))";
}

def Spmd_SoftmaxBackwardFinishOp : Spmd_Op<"softmax_backward_finish",
    (ins Tensor:$output, Tensor:$grad, Tensor:$stats, I64Attr:$dim, UnitAttr:$log),
    "$output `,` $grad `,` $stats `dim` $dim"> {
  let summary = "The gradient of softmax or `log`-softmax from combined statistics";
}

def Spmd_LayerNormOp : Spmd_Op<"layer_norm",
    (ins Tensor:$input, Variadic<Tensor>:$affine, RealAttr:$epsilon, UnitAttr:$rms),
    "$input (`,` $affine^)? `epsilon` custom<Real>($epsilon)"> {
  let summary = "Normalises the last dimension, then applies an optional gain and bias";
  let description = "With `rms` the mean is not subtracted. Gain and bias have the input's type.";
}

def Spmd_NormalizeOp : Spmd_Op<"normalize",
    (ins Tensor:$input, Variadic<Tensor>:$affine, DenseI64ArrayAttr:$dims, RealAttr:$epsilon),
    "$input (`,` $affine^)? `dims` $dims `epsilon` custom<Real>($epsilon)"> {
  let summary = "Batch, instance and group norm: normalises over `dims`, with a gain and a bias";
  let description = [{
    The optional gain and bias have one shape, which broadcasts to the input's, and any float type.
    The mean and the biased variance are f32, and keep `dims` with size 1.
  }];
  let results = (outs Tensor:$output, Tensor:$mean, Tensor:$variance);
}

def Spmd_MomentsOp : Spmd_GrownOp<"moments",
    (ins Tensor:$input, OptionalAttr<DenseI64ArrayAttr>:$dims), "$input (`dims` $dims^)?", ""> {
  let summary = "Drops `dims` and appends (count, mean, sum of squared deviations)";
  let description = [{
    `dims` is the last dimension by default. An empty shard gives zeros. Combiner: `moments`.
  }];
}

def Spmd_EmbeddingOp : Spmd_Op<"embedding",
    (ins Tensor:$table, Tensor:$indices, OptionalAttr<I64Attr>:$padding_idx,
         OptionalAttr<StrAttr>:$out_of_range), "$table `,` $indices"> {
  let summary = "The rows of a table that i32 or i64 indices name";
  let description = [{
    A rank looks up its own rows and writes zeros for the rest. `padding_idx` names a row that gets
    no gradient. `out_of_range` is `error` (the default), `zero`, `clamp`, or `fill` (NaN); the last
    two are rewritten to `zero` before planning.
  }];
}

def Spmd_EmbeddingBackwardOp : Spmd_Op<"embedding_backward",
    (ins Tensor:$grad, Tensor:$indices, Optional<Tensor>:$addend,
         OptionalAttr<I64Attr>:$padding_idx, OptionalAttr<StrAttr>:$out_of_range),
    "$grad `,` $indices (`plus` $addend^)?"> {
  let summary = "The table's gradient: rows of `grad` added up by index, deterministically";
  let description = [{
    Sums accumulate in f32, on top of `addend` if there is one; the result may take its place in
    memory. `out_of_range` is `error` (the default), `drop` or `clamp`; the last is rewritten to
    `drop` before planning.
  }];
}

defvar LossOptions = (ins OptionalAttr<I64Attr>:$ignore_index,
                          OptionalAttr<RealAttr>:$label_smoothing,
                          OptionalAttr<StrAttr>:$out_of_range);

def Spmd_CrossEntropyOp : Spmd_Op<"cross_entropy",
    !con((ins StrAttr:$reduction, Tensor:$logits, Tensor:$targets, Optional<Tensor>:$weights),
         LossOptions, (ins UnitAttr:$keeps_infinity)),
    "$reduction $logits `,` $targets (`weights` $weights^)?"> {
  let summary = "Cross-entropy over the last dimension, and each row's f32 log-sum-exp";
  let description = [{
    The reduction (`none`, `sum` or `mean`), f32 class weights, `ignore_index` and `label_smoothing`
    mean what they mean in PyTorch, except that no index is ignored by default. The loss is f32 or
    of the logits' type. `out_of_range` is `error` (the default), `zero` (as if ignored), `clamp`,
    or `fill` (a NaN loss and no gradient). A row with +inf gives NaN; with `keeps_infinity` its
    log-sum-exp is +inf, and its loss is that less the target's logit.

    The log-sum-exp may have a last dimension of size 2: its value, and what rounding took off
    that. The backward op needs both to be exact on rows far from 0, and `spmd.gradient` gives it
    both.
  }];
  let results = (outs Tensor:$loss, Tensor:$lse);
}

def Spmd_CrossEntropyStatsOp : Spmd_Op<"cross_entropy_stats",
    !con((ins Tensor:$logits, Tensor:$targets, Optional<Tensor>:$weights), LossOptions),
    "$logits `,` $targets (`weights` $weights^)?"> {
  let summary = "Replaces the last dimension by (max, sum of exp(x - max), the target's logit)";
  let description = [{
    The target's logit is 0 on ranks that do not hold it. With `label_smoothing` two values
    follow: the sums of weight * (max - logit) and of the weights. Every rank has all the weights.
    `out_of_range` is `error` or `zero`. Combiner: `loss`.
  }];
}

def Spmd_CrossEntropyBackwardOp : Spmd_Op<"cross_entropy_backward",
    !con((ins StrAttr:$reduction, Tensor:$logits, Tensor:$targets, Tensor:$lse, Tensor:$grad,
              Optional<Tensor>:$weights), LossOptions),
    "$reduction $logits `,` $targets `,` $lse `,` $grad (`weights` $weights^)?"> {
  let summary = "The logits' gradient, from the forward op's log-sum-exp and the loss's gradient";
  let description = [{
    `out_of_range` may also be `drop`, with reduction `none` and no other option: a row whose target
    is out of range then keeps `grad` times its softmax. Before planning the op is rewritten to
    reduction `none` with an f32 `grad` per row, and `clamp` and `fill` to `zero`. The result may
    take the logits' place in memory.
  }];
}

def Spmd_CtcLossOp : Spmd_Op<"ctc_loss",
    (ins Tensor:$log_probs, Tensor:$targets, Tensor:$input_lengths, Tensor:$target_lengths,
         I64Attr:$blank), "$log_probs `,` $targets `,` $input_lengths `,` $target_lengths"> {
  let summary = "The connectionist temporal classification loss of each sample";
  let description = [{
    `log_probs` is frames x samples x classes, and `targets` is samples x a fixed number of labels.
    The lengths say how many frames and labels of each sample count. The loss is minus the logarithm
    of the probability of all sequences of classes that spell the labels, once repeats are merged and
    `blank` is dropped. It is NaN for a length that is out of range. The op expands to a loop.
  }];
}

class Spmd_Attention<string mnemonic> : Spmd_GrownOp<mnemonic,
    (ins StrAttr:$equation, Variadic<Tensor>:$inputs, RealAttr:$scale,
         OptionalAttr<StrAttr>:$causal, OptionalAttr<RealAttr>:$fill,
         OptionalAttr<RealAttr>:$causal_bias, OptionalAttr<StrAttr>:$score_type,
         OptionalAttr<Spmd_Precision>:$precision, UnitAttr:$narrow_scores),
    "$equation $inputs `scale` custom<Real>($scale) (`causal` $causal^)?",
    "?causal equation scale">;

def Spmd_AttentionOp : Spmd_Attention<"attention"> {
  let summary = "softmax(scale * q k + mask) v, and each query's f32 log-sum-exp";
  let description = [{
    The equation names the dimensions of q, k, v, an optional mask, and the output:
    `"bskgd,btkd,btke->bskge"` has grouped heads. q and k end in the contracted letter; v and the
    output end in the same letter. k and v share exactly one letter that q lacks, which counts the
    keys. The mask has any of the other letters; it is i1 (true attends) or is added, and then is
    f32 or has q's type. `causal "st"` lets position s see keys t <= s + offset, where the offset is
    0 or a last `tensor<i64>` operand that the equation does not name. A query that sees no key gives
    zeros and -inf. The log-sum-exp has the output's letters but the last, and may be followed by
    its remainder as that of `spmd.cross_entropy` may.

    Keys that an i1 mask or `causal` hides score -inf. With a finite `fill` they score that
    instead, and pass no gradient to q and k. A finite `causal_bias` is added to the scores of the
    keys that `causal` would hide; it excludes a mask and a `fill`. The kernels skip hidden keys
    only where their weight is exactly 0 in f32. With a `score_type` of `bf16` or `f16`, a score is
    rounded to that type when a mask or bias other than 0 is added to it. `narrow_scores` allows an
    engine that stores q k to round it to the type of q.
  }];
  let results = (outs Tensor:$output, Tensor:$lse);
}

def Spmd_AttentionStatsOp : Spmd_Attention<"attention_stats"> {
  let summary = "Attention over a rank's own keys";
  let description = [{
    In place of the output's last dimension stand (max, sum of exp(score - max)) and then the
    values weighted by those exponentials. Combiner: `softmax`.
  }];
}

def Spmd_AttentionBackwardOp : Spmd_Attention<"attention_backward"> {
  let summary = "The gradients of q, k and v";
  let description = [{
    Takes the forward op's equation and operands, followed by its output, its log-sum-exp and the
    output's gradient.
  }];
  let results = (outs Tensor:$dq, Tensor:$dk, Tensor:$dv);
}
