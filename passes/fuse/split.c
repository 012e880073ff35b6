// Splits ops that would make poor kernels.
//
// A kernel shares out its results among threads, so a long reduction with few results would leave
// most of them idle. It becomes two: one over blocks of terms, and one over the blocks' totals.
// A concatenation tests each piece for each vector, so one of many pieces becomes a tree.
#include "lib/ops/local.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/values.h"
#include "passes/fuse/graph.h"

// The operand, and the dimensions that each step reduces.
typedef struct {
  Layout layout;
  unsigned first, second;
} TwoSteps;

// Splits `dim` in two. The minor one is unsharded, and has between most / 4 and `most` elements.
static bool split_into_blocks(Program *program, TwoSteps *steps, int dim, int64_t most) {
  Layout *layout = &steps->layout;
  const DimSharding *sharding = layout->dims[dim], *pieces[2];
  int64_t local = dim_extent(program, sharding)->constant;
  for (Size block = most; block > MAX(most / 4, 1) && layout->rank < MAX_RANK; block--) {
    if (local % block ||
        !dim_split(program, sharding, (Size[]){size_divide(dim_size(sharding), block), block}, 2,
                   pieces) ||
        !dim_is_whole(pieces[1]))
      continue;
    memmove(&layout->dims[dim + 1], &layout->dims[dim],
            (layout->rank++ - dim) * sizeof(DimSharding *));
    layout->dims[dim] = pieces[0];
    layout->dims[dim + 1] = pieces[1];
    steps->first = (steps->first | 1U << dim) << 1;
    return true;
  }
  return false;
}

// The first step reduces dimensions from the last one on, until it covers about one block. Summing
// 1x65536 becomes 1x8x8192, then 1x8x1, then 1x1.
static bool choose_steps(Program *program, Op op, TwoSteps *steps) {
  const Layout *layout = value_layout(program, operand(op, 0));
  unsigned mask = attr_dim_mask(op, layout->rank);
  bool is_row = reduces_rows(program, op);
  int64_t block = is_row ? ROW_BLOCK : COLUMN_BLOCK;
  int64_t enough_results = is_row ? ENOUGH_ROW_RESULTS : ENOUGH_COLUMN_RESULTS;
  int64_t all = extent_bound(program, dims_extent(program, layout, mask)), terms = 1;
  if (all < FEWEST_BLOCKS * block ||
      extent_bound(program, dims_extent(program, layout, ~mask)) >= enough_results)
    return false;
  *steps = (TwoSteps){*layout, 0, mask};
  for (int dim = layout->rank - 1; dim >= 0 && terms * 4 <= block; dim--) {
    if (!(mask >> dim & 1))
      continue;
    int64_t size = extent_bound(program, dim_extent(program, layout->dims[dim]));
    if (terms * size > block && split_into_blocks(program, steps, dim, block / terms))
      return true;
    if (terms * size == all)
      break;
    terms *= size;
    steps->first |= 1U << dim;
    steps->second &= ~(1U << dim);
  }
  return terms >= LONG_ROW;
}

// Reduced dimensions keep their places, with size 1.
static Value reduce_step(Builder *b, Op op, Value x, unsigned mask) {
  Layout layout = *value_layout(b->program, x);
  for (int dim = 0; dim < layout.rank; dim++)
    if (mask >> dim & 1)
      layout.dims[dim] = whole_dim(b->program, 1);
  return build_local_reduce(b, attr_string(op, "kind"), x, mask,
                            intern_layout(b->program, &layout));
}

static void split_reduction(Program *program, Op op) {
  TwoSteps steps;
  if (!can_generate(op) || !choose_steps(program, op, &steps))
    return;
  const Layout *layout = value_layout(program, result(op, 0));
  Builder b = builder_before(program, op);
  Value x = build_local_reshape(&b, operand(op, 0), intern_layout(program, &steps.layout));
  x = build_local_cast(&b, x, dtype_computed(layout->type));
  x = reduce_step(&b, op, reduce_step(&b, op, x, steps.first), steps.second);
  Op totals = defining_op(x);
  x = build_local_reshape(&b, build_local_cast(&b, x, layout->type), layout);
  replace_op(op, &x);
  split_reduction(program, totals);
}

static const DimSharding *piece_sharding(Program *program, Op op, int index) {
  const Layout *layout = value_layout(program, operand(op, index));
  return layout->dims[attr_dim(op, layout->rank)];
}

// The sharding of the concatenated dimension over these pieces. NULL unless they are all sharded
// alike, or all unsharded with fixed sizes.
static const DimSharding *joined_sharding(Program *program, Op op, int first, int count) {
  const DimSharding *model = piece_sharding(program, op, first);
  bool are_alike = true, are_plain = true;
  Size size = 0;
  for (int i = first; i < first + count; i++) {
    const DimSharding *sharding = piece_sharding(program, op, i);
    are_alike &= sharding == model;
    are_plain &= dim_is_whole(sharding) && !size_symbols(dim_size(sharding));
    size += size_constant(dim_size(sharding));
  }
  if (are_plain)
    return whole_dim(program, size);
  return are_alike ? dim_join(program, (const DimSharding *[]){whole_dim(program, count), model}, 2)
                   : NULL;
}

static Value join_pieces(Builder *b, Op op, int first, int count) {
  if (count == 1)
    return operand(op, first);
  int branches = (int)MIN(count, MOST_CONCATENATED);
  g_autofree Value *pieces = g_new(Value, branches);
  for (int i = 0; i < branches; i++) {
    int from = count * i / branches, to = count * (i + 1) / branches;
    pieces[i] = join_pieces(b, op, first + from, to - from);
  }
  Layout layout = *value_layout(b->program, result(op, 0));
  layout.dims[attr_dim(op, layout.rank)] = joined_sharding(b->program, op, first, count);
  return build_local(b, OP_CONCATENATE, pieces, branches, intern_layout(b->program, &layout),
                     ATTRS(same_attr(op, "dim")));
}

static void split_concatenation(Program *program, Op op) {
  const Layout *layout = value_layout(program, result(op, 0));
  int count = operand_count(op);
  Builder b = builder_before(program, op);
  if (count > MOST_CONCATENATED &&
      joined_sharding(program, op, 0, count) == layout->dims[attr_dim(op, layout->rank)])
    replace_op(op, (Value[]){join_pieces(&b, op, 0, count)});
}

void split_ops(Program *program) {
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    OpKind kind = op_kind(op);
    if ((kind == OP_REDUCE || kind == OP_CONCATENATE) && op_kind(parent_op(op)) != OP_KERNEL)
      (kind == OP_REDUCE ? split_reduction : split_concatenation)(program, op);
  }
}
