// Parts of a program that are [partitioned by hand](manual.md). The ops under [Ranks](#ranks) are
// their collectives.

def Spmd_ManualOp : Spmd_Op<"manual",
    (ins Variadic<Tensor>:$inputs, Spmd_AxesAttr:$axes, OptionalAttr<Spmd_Shardings>:$from),
    "`(` $inputs `)` (`from` custom<Shardings>($from)^)? `over` $axes $body",
    [RecursiveMemoryEffects]> {
  let summary = "Runs `body` on each rank's own shards along `axes`, as `jax.shard_map` does";
  let description = [{
    `from` has a sharding for each operand, and `sharded` one for each result. In a dimension they
    name the manual axes first, and those must divide it. The body takes and yields what one rank
    holds along these axes; the planner shards it further along the others. A value from outside is
    whole along the manual axes. Once calls are inlined, the body takes the op's place, between
    `spmd.to_local` and `spmd.to_global`.
  }];
  let results = (outs Variadic<Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$body);
}

class Spmd_ManualBoundary<string mnemonic, string text>
    : Spmd_Op<mnemonic, (ins Tensor:$input, Spmd_ShardingAttr:$shards, Spmd_AxesAttr:$axes),
              "$input `shards` $shards `over` $axes"> {
  let summary = text;
}

def Spmd_ToLocalOp : Spmd_ManualBoundary<"to_local",
    "Each rank's own shard, or its part of a pending reduction, as a tensor that is local along `axes`">;
def Spmd_ToGlobalOp : Spmd_ManualBoundary<"to_global",
    "The tensor whose shards or parts the ranks hold; they must agree along the rest of `axes`">;

def Spmd_ViewOp : Spmd_Op<"view", (ins Tensor:$input), "$input"> {
  let summary = "Each rank's elements as they lie in memory, under another shape and sharding";
}

def Spmd_CollectivePermuteOp : Spmd_Op<"collective_permute",
    (ins Variadic<Tensor>:$inputs, StrArrayAttr:$axes, DenseI64ArrayAttr:$sources,
         OptionalAttr<StrAttr>:$reason), "$inputs `over` $axes `sources` $sources"> {
  let summary = "Row i of the result is row `sources[i]`, where each rank holds one row";
  let description = [{
    It is what `spmd.group_permute` becomes after planning. The axes of dimension 0 stand in the
    mesh's order. A row whose source is -1 may hold anything.
  }];
  let results = (outs Variadic<Tensor>:$outputs);
}
