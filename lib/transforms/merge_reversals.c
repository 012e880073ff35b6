#include "lib/transforms/merge_reversals.h"

#include "lib/ops/positions.h"
#include "lib/sharding/layouts.h"

static Value laid_out(Builder *b, OpKind kind, Value x, const Layout *layout, Attr dims) {
  layout = intern_layout(b->program, layout);
  Value value = build(b, kind, VALUES(x), layout_shape(layout), ATTRS(dims));
  set_result_layouts(b->program, defining_op(value), &layout);
  return value;
}

static void merge_reversal(Program *program, Op op) {
  const Layout *layout = value_layout(program, result(op, 0));
  unsigned reversed = attr_dim_mask(op, layout->rank), sharded = 0;
  for (int dim = 0; dim < layout->rank; dim++)
    if (reversed >> dim & 1 && !dim_is_whole(layout->dims[dim]) && dim_is_even(layout->dims[dim]))
      sharded |= 1U << dim;
  int count = __builtin_popcount(sharded);
  if (count < 2 || layout->rank + count > MAX_RANK)
    return;

  // `apart` has a dimension of ranks before each such shard, `ahead` has those first, and `merged`
  // has them as one. The lists say where the dimensions of the first two are in the other.
  Layout apart = *layout, ahead = *layout, merged = *layout;
  int64_t in_apart[MAX_RANK], in_ahead[MAX_RANK];
  apart.rank = ahead.rank = layout->rank + count;
  merged.rank = layout->rank + 1;
  for (int dim = 0, seen = 0; dim < layout->rank; dim++) {
    const DimSharding *local = layout->dims[dim];
    if (sharded >> dim & 1) {
      const AxisList *axes = &local->parts[0].axes;
      apart.dims[dim + seen] = ahead.dims[seen] =
          dim_from_parts(program, &(Part){axes_ranks(axes), *axes}, 1);
      in_apart[seen] = dim + seen;
      local = whole_dim(program, padded_size(local));
      seen++;
    }
    apart.dims[dim + seen] = ahead.dims[count + dim] = merged.dims[1 + dim] = local;
    in_apart[count + dim] = dim + seen;
  }
  for (int dim = 0; dim < apart.rank; dim++)
    in_ahead[in_apart[dim]] = dim;
  merged.dims[0] = dim_join(program, ahead.dims, count);

  Builder b = builder_before(program, op);
  Attr none = {"dims"};
  Value x = laid_out(&b, OP_RESHAPE, operand(op, 0), &apart, none);
  x = laid_out(&b, OP_TRANSPOSE, x, &ahead, array_attr(&b, "dims", in_apart, apart.rank));
  x = laid_out(&b, OP_RESHAPE, x, &merged, none);
  x = laid_out(&b, OP_REVERSE, x, &merged, dims_attr(&b, reversed << 1 | 1));
  x = laid_out(&b, OP_RESHAPE, x, &ahead, none);
  x = laid_out(&b, OP_TRANSPOSE, x, &apart, array_attr(&b, "dims", in_ahead, apart.rank));
  replace_op(op, (Value[]){laid_out(&b, OP_RESHAPE, x, layout, none)});
}

void merge_reversals(Program *program) {
  g_autoptr(GArray) reversals = ops_of_kind(program, OP_REVERSE);
  FOR_EACH_ITEM(Op, op, reversals) {
    merge_reversal(program, *op);
  }
}
