// Mixtures of experts. A row names its group by an index, so rows may come in any order and be
// sharded like any others. See [experts](experts.md).

defvar Spmd_GroupedOptions = (ins UnitAttr:$sorted, OptionalAttr<Spmd_Precision>:$precision,
                                  OptionalAttr<I64Attr>:$travel, OptionalAttr<F32Attr>:$load);

def Spmd_GroupedMatmulOp : Spmd_Op<"grouped_matmul",
    !con((ins Tensor:$rows, Tensor:$weights, Tensor:$groups, UnitAttr:$transposed,
              UnitAttr:$interior), Spmd_GroupedOptions), "$rows `,` $weights `by` $groups"> {
  let summary = "Multiplies each row by its group's matrix: `y[r] = x[r] @ w[groups[r]]`";
  let description = [{
    The weights are [groups, k, n], or [groups, n, k] if `transposed`. A row whose i32 or i64 index
    is out of range belongs to no group, and gives zeros. `sorted` promises that the indices ascend
    from 0 or more. Types are as in `einsum`.

    The compiler sets the rest. With `interior`, a row of the result means something only on the
    ranks that hold its group. `travel` counts the elements per row that move for this op if rows
    go to those ranks. `load` is the share of the rows that balanced routing fills.
  }];
}

def Spmd_GroupedOuterOp : Spmd_Op<"grouped_outer",
    !con((ins Tensor:$lhs, Tensor:$rhs, Tensor:$groups), Spmd_GroupedOptions),
    "$lhs `,` $rhs `by` $groups"> {
  let summary = "Each group's sum of the outer products of its rows: the weights' gradient";
  let description = "[rows, k] and [rows, n] give [groups, k, n]. An empty group gives zeros.";
}

def Spmd_RaggedDotOp : Spmd_Op<"ragged_dot",
    (ins Tensor:$lhs, Tensor:$rhs, Tensor:$sizes, UnitAttr:$transposed,
         OptionalAttr<Spmd_Precision>:$precision, OptionalAttr<F32Attr>:$load),
    "$lhs `,` $rhs `sizes` $sizes"> {
  let summary = "Either of those in a localized program, on one run of rows for each group";
  let description = [{
    The result's rank tells which. The i32 `sizes` add up to at most the number of rows. Later rows
    count for nothing, and those of the result may hold anything. `load` is the share of the rows
    that balanced routing puts in the runs.
  }];
}

def Spmd_RaggedAllToAllOp : Spmd_Op<"ragged_all_to_all",
    (ins Tensor:$rows, Tensor:$sizes, Spmd_AxesAttr:$axes, OptionalAttr<I64Attr>:$balanced_rows,
         OptionalAttr<StrAttr>:$reason), "$rows `sizes` $sizes `over` $axes"> {
  let summary = "An all-to-all whose counts are data: member i sends `sizes[i, j]` rows to member j";
  let description = [{
    It works on each rank's share, once shardings are decided. All members of a [group](#ranks) hold
    the same i32 matrix of sizes. A member's rows lie in the order of their receivers, and arrive in
    the order of their senders. The rest of the result may hold anything. The transposed matrix
    sends the rows back, which is also the gradient. Costs assume that each member spreads
    `balanced_rows` evenly, or else all its rows.
  }];
}

def Spmd_StackSharesOp : Spmd_Op<"stack_shares", (ins Tensor:$input), "$input"> {
  let summary = "Splits a sharded first dimension in two: the ranks that share it, and their rows";
  let description = [{
    It stands where shardings are decided, and sends nothing. Zeros fill the shares up to the
    largest: 10 rows on 4 ranks become 4 x 3.
  }];
}

def Spmd_UnstackSharesOp : Spmd_Op<"unstack_shares", (ins Tensor:$input), "$input"> {
  let summary = "The reverse of `stack_shares`";
}
