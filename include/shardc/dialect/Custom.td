def Spmd_CustomOp : Spmd_Op<"custom",
    (ins StrAttr:$target, Variadic<Tensor>:$inputs, OptionalAttr<StrAttr>:$rule,
         OptionalAttr<DictionaryAttr>:$options, OptionalAttr<StrAttr>:$stablehlo,
         OptionalAttr<StrAttr>:$pytorch, UnitAttr:$needs_framework, UnitAttr:$differentiable,
         OptionalAttr<DenseBoolArrayAttr>:$cotangents, OptionalAttr<DenseBoolArrayAttr>:$wanted),
    "$target `(` $inputs `)` (`rule` $rule^)?"> {
  let summary = "An op that shardc does not know, and passes to whatever runs the program";
  let description = [{
    `spmd.custom "rms"(%x, %w) rule "b_,_->b_"` runs on each rank's shards, as its
    [rule](custom-ops.md#rules) allows, and without a rule on whole tensors. It must be a pure
    function of its operands: equal ops are merged, unused ones dropped, and any may run twice.

    A native library calls the C function `shardc_custom_TARGET` with the `options`, unless the op
    `needs_framework`. XLA runs the op in the text `stablehlo`, and PyTorch the call in `pytorch`.

    The gradient of a `differentiable` op is the op `TARGET.vjp`. That takes the operands and then
    the gradients of the results that `cotangents` marks, and returns those of the `wanted` operands.
  }];
  let results = (outs Variadic<Tensor>:$outputs);
}
