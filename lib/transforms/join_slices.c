#include "lib/transforms/join_slices.h"

#include "lib/ir/symbols.h"
#include "lib/ops/match.h"
#include "lib/sharding/halos.h"
#include "lib/sharding/layouts.h"

// A slice of fixed sizes, along one dimension.
typedef struct {
  Value source;
  int64_t start, step, size;
} SliceAlong;

static Size size_along(Program *program, Value value, int dim) {
  return shape_of(program, value).dims[dim];
}

static bool is_most_of(Size part, Size whole) {
  return !size_symbols(part | whole) && part > whole / 2;
}

// The dimensions, as bits, that a slice or a reverse changes. All of them for any other op.
static unsigned moved_dims(Program *program, Value value) {
  Op op = defining_op(value);
  if (plain_producer(value, OP_REVERSE).ptr)
    return attr_dim_mask(op, rank_of(value));
  if (!plain_producer(value, OP_SLICE).ptr)
    return ~0U;
  return differing_dims(value_layout(program, value),
                        type_layout(program, type_of(operand(op, 0)), op_location(op)));
}

// What a slice takes along one dimension. False if a size varies.
static bool read_slice(Program *program, Op op, int dim, SliceAlong *slice) {
  Size whole = size_along(program, operand(op, 0), dim),
       size = size_along(program, result(op, 0), dim);
  int64_t start = attr_ints(op, "start").at[dim];
  *slice =
      (SliceAlong){operand(op, 0), start < 0 ? start + whole : start,
                   size > 1 && attr_flag(op, "step") ? attr_ints(op, "step").at[dim] : 1, size};
  return !size_symbols(whole | size);
}

// `value` as a slice of the tensor that it was sliced and reversed from, along `dim` alone.
static SliceAlong traced(Program *program, Value value, int dim) {
  Size size = size_along(program, value, dim);
  SliceAlong own = {value, 0, 1, size}, outer;
  Op op = defining_op(value);
  if (moved_dims(program, value) != 1U << dim)
    return own;
  if (op_kind(op) == OP_REVERSE)
    outer = (SliceAlong){operand(op, 0), size - 1, size > 1 ? -1 : 1, size};
  else if (!read_slice(program, op, dim, &outer))
    return own;
  SliceAlong inner = traced(program, outer.source, dim);
  return (SliceAlong){inner.source, inner.start + outer.start * inner.step,
                      size > 1 ? outer.step * inner.step : 1, size};
}

// ---- A slice or a pad of a pad

// What a pad, or a slice without steps, adds at the low end of each dimension.
static bool read_low_edges(Program *program, Op op, Ints *low) {
  if (op_kind(op) == OP_PAD) {
    *low = attr_ints(op, "low");
    return !attr_flag(op, "interior");
  }
  *low = attr_ints(op, "start");
  Ints steps = attr_ints(op, "step");
  for (int dim = 0; dim < low->count; dim++) {
    Size whole = size_along(program, operand(op, 0), dim),
         size = size_along(program, result(op, 0), dim);
    if ((steps.count && steps.at[dim] != 1 && size != 1) ||
        !stay_equally_apart(program, size, whole) || (low->at[dim] < 0 && size_symbols(whole)))
      return false;
    low->at[dim] = -low->at[dim] - (low->at[dim] < 0 ? whole : 0);
  }
  return true;
}

// One pad for both, unless the outer op moves another dimension, or would bring back what the
// inner one crops.
static Value joined_pad(Builder *b, Op outer, Op pad) {
  Program *program = b->program;
  Shape from = operand_shape(b, pad, 0), between = result_shape(b, pad, 0),
        to = result_shape(b, outer, 0);
  Ints low = attr_ints(pad, "low"), high = attr_ints(pad, "high"),
       gaps = attr_ints(pad, "interior"), added;
  if (!read_low_edges(program, outer, &added))
    return NO_VALUE;
  bool pads = false;
  for (int dim = 0; dim < from.rank; dim++) {
    int64_t before = added.at[dim],
            after = size_difference(program, to.dims[dim], between.dims[dim]) - before;
    bool fills = before > 0 || after > 0;
    if ((before || after) && (!(padded_dims(pad) >> dim & 1) || gaps.at[dim] ||
                              (before > 0 && low.at[dim] < 0) || (after > 0 && high.at[dim] < 0) ||
                              (fills && !same_value(operand(outer, 1), operand(pad, 1)))))
      return NO_VALUE;
    low.at[dim] += before;
    high.at[dim] += after;
    if ((before || after) &&
        size_max(program, from.dims[dim]) + MIN(low.at[dim], 0) + MIN(high.at[dim], 0) < 1)
      return NO_VALUE;
    pads |= low.at[dim] || high.at[dim] || gaps.at[dim];
  }
  return pads || !same_dims(&from, &to)
             ? build_pad(b, operand(pad, 0), operand(pad, 1), low.at, high.at, gaps.at, to)
             : operand(pad, 0);
}

// ---- A slice of a concatenation

// The concatenation that defines `value`, if it puts margins around one large piece, as a pad that
// wraps or reflects does.
static Op margins_of(Program *program, Value value) {
  Op op = plain_producer(value, OP_CONCATENATE);
  for (int i = 0; op.ptr && operand_count(op) <= MAX_RANK && i < operand_count(op); i++) {
    int dim = attr_dim(op, rank_of(value));
    if (is_most_of(size_along(program, operand(op, i), dim), size_along(program, value, dim)))
      return op;
  }
  return NO_OP;
}

// Whether there are margins along `dim`, perhaps under ops along other dimensions.
static bool has_margins_along(Program *program, Value value, int dim) {
  Op op = margins_of(program, value);
  if (!op.ptr)
    return !(moved_dims(program, value) >> dim & 1) &&
           has_margins_along(program, operand(defining_op(value), 0), dim);
  int along = attr_dim(op, rank_of(value)), large = 0;
  while (!is_most_of(size_along(program, operand(op, large), along),
                     size_along(program, value, along)))
    large++;
  return along == dim || has_margins_along(program, operand(op, large), dim);
}

typedef struct {
  Builder b;
  GHashTable *known; // from an interned request to its value, so that equal slices are one
} Slicer;

static Value sliced(Slicer *s, Value x, int dim, Span kept);

static Value slice_pieces(Slicer *s, Op concatenate, int dim, Span kept) {
  int along = attr_dim(concatenate, rank_of(result(concatenate, 0))), count = 0;
  Value pieces[MAX_RANK];
  for (int i = 0; i < operand_count(concatenate); i++) {
    Size size = size_along(s->b.program, operand(concatenate, i), dim);
    Span own = run_within(kept, 1, 0, size);
    if (own.count)
      pieces[count++] = sliced(s, operand(concatenate, i), dim, own);
    kept.start -= dim == along ? size : 0;
  }
  return count == 1 ? pieces[0] : build_concatenate(&s->b, pieces, count, along);
}

static Value slice_anew(Slicer *s, Value x, int dim, Span kept) {
  Op op = defining_op(x);
  if (!has_margins_along(s->b.program, x, dim))
    return build_slice(&s->b, x, dim, kept.start, kept.count);
  if (op_kind(op) == OP_CONCATENATE)
    return slice_pieces(s, op, dim, kept);
  Shape shape = shape_of(s->b.program, x);
  shape.dims[dim] = kept.count;
  return result(rebuild_op(&s->b, op, VALUES(sliced(s, operand(op, 0), dim, kept)), &shape), 0);
}

static Value sliced(Slicer *s, Value x, int dim, Span kept) {
  if (kept.count == size_along(s->b.program, x, dim))
    return x;
  int64_t request[] = {(intptr_t)x.ptr, (intptr_t)s->b.block.ptr, dim, kept.start, kept.count};
  Value key = {program_intern(s->b.program, request, sizeof request)};
  if (!mapped_value(s->known, key).ptr)
    map_value(s->known, key, slice_anew(s, x, dim, kept));
  return mapped_value(s->known, key);
}

static Value sliced_margins(Slicer *s, Op slice) {
  Program *program = s->b.program;
  Value x = operand(slice, 0);
  unsigned dims = moved_dims(program, result(slice, 0));
  SliceAlong taken[MAX_RANK];
  for (int dim = 0; dim < rank_of(x); dim++)
    if (dims >> dim & 1 &&
        (!read_slice(program, slice, dim, &taken[dim]) || taken[dim].step != 1 || !taken[dim].size))
      return NO_VALUE;
  if (!(dims >> attr_dim(defining_op(x), rank_of(x)) & 1))
    return NO_VALUE;
  for (int dim = 0; dim < rank_of(x); dim++)
    if (dims >> dim & 1)
      x = sliced(s, x, dim, (Span){taken[dim].start, taken[dim].size});
  return x;
}

// ---- A concatenation of slices

// A tensor stands for its slices only if they take most of it. Otherwise resharding it could cost
// far more than resharding them.
static bool join_concatenation(Program *program, Op op) {
  Shape shape = shape_of(program, result(op, 0));
  int dim = attr_dim(op, shape.rank), count = operand_count(op);
  if (count > MAX_RANK || size_symbols(shape.dims[dim]) || is_annotated(op))
    return false;
  SliceAlong slices[MAX_RANK];
  for (int i = 0; i < count; i++)
    if (!(slices[i] = traced(program, operand(op, i), dim)).size)
      return false;
  Value sources[MAX_RANK];
  int64_t starts[MAX_RANK], steps[MAX_RANK], sizes[MAX_RANK];
  bool has_slice = false;
  for (int i = 0; i < count; i++) {
    SliceAlong slice = slices[i];
    Size taken = 0;
    for (int j = 0; j < count; j++)
      taken += same_value(slices[j].source, slice.source) ? slices[j].size : 0;
    if (!is_most_of(taken, size_along(program, slice.source, dim)))
      slice = (SliceAlong){operand(op, i), 0, 1, slice.size};
    has_slice |= !same_value(slice.source, operand(op, i));
    sources[i] = slice.source;
    starts[i] = slice.start;
    steps[i] = slice.step;
    sizes[i] = slice.size;
  }
  Builder b = builder_before(program, op);
  if (has_slice)
    replace_op(op, (Value[]){build(&b, OP_CONCATENATE_SLICES, sources, count, shape,
                                   ATTRS(number_attr(&b, "dim", dim),
                                         array_attr(&b, "starts", starts, count),
                                         array_attr(&b, "steps", steps, count),
                                         array_attr(&b, "sizes", sizes, count)))});
  return has_slice;
}

void join_slices(Program *program) {
  if (program->mesh.ranks == 1)
    return;
  bool is_changed = false;
  g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if ((op_kind(op) != OP_SLICE && op_kind(op) != OP_PAD) || is_annotated(op))
      continue;
    Slicer slicer = {builder_before(program, op), known};
    Op pad = plain_producer(operand(op, 0), OP_PAD);
    Value joined = NO_VALUE;
    if (pad.ptr)
      joined = joined_pad(&slicer.b, op, pad);
    else if (op_kind(op) == OP_SLICE && margins_of(program, operand(op, 0)).ptr)
      joined = sliced_margins(&slicer, op);
    if (joined.ptr)
      replace_uses(result(op, 0), joined);
    is_changed |= joined.ptr != NULL;
  }
  g_autoptr(GArray) concatenations = ops_of_kind(program, OP_CONCATENATE);
  FOR_EACH_ITEM(Op, op, concatenations) {
    is_changed |= join_concatenation(program, *op);
  }
  if (is_changed)
    erase_unused_ops(mlirModuleGetBody(program->module));
}

// ---- After planning

// The ops' rules give the layout of a piece from that of the tensor which it is taken from.
static Value laid_out(Program *program, Value value) {
  Op op = defining_op(value);
  const Layout *from = value_layout(program, operand(op, 0)), *layouts[2] = {from};
  follow_operands(program, op_rule(program, op), layouts);
  layouts[1] = layout_with_pending(program, layouts[1], from->combiner, &from->pending);
  set_result_layouts(program, op, &layouts[1]);
  return value;
}

static Value build_piece(Builder *b, Op op, int index) {
  Value x = operand(op, index);
  Shape shape = shape_of(b->program, x);
  int dim = attr_dim(op, shape.rank);
  int64_t starts[MAX_RANK] = {0}, steps[MAX_RANK];
  int64_t step = attr_ints(op, "steps").at[index], size = attr_ints(op, "sizes").at[index];
  for (int i = 0; i < shape.rank; i++)
    steps[i] = i == dim ? ABS(step) : 1;
  starts[dim] = attr_ints(op, "starts").at[index] + MIN(0, (size - 1) * step);
  if (size != shape.dims[dim]) {
    shape.dims[dim] = size;
    x = laid_out(b->program, build_window(b, x, starts, steps, shape));
  }
  return step > 0 ? x
                  : laid_out(b->program, build(b, OP_REVERSE, VALUES(x), shape,
                                               ATTRS(dims_attr(b, 1U << dim))));
}

void separate_slices(Program *program) {
  g_autoptr(GArray) ops = ops_of_kind(program, OP_CONCATENATE_SLICES);
  FOR_EACH_ITEM(Op, op, ops) {
    const Rule *rule = op_rule(program, *op);
    Assignment assignment;
    op_assignment(program, *op, rule, &assignment);
    if (needs_halos(rule, &assignment))
      continue;
    Builder b = builder_before(program, *op);
    Value pieces[MAX_RANK];
    for (int i = 0; i < rule->operands; i++)
      pieces[i] = build_piece(&b, *op, i);
    const Layout *layout = value_layout(program, result(*op, 0));
    Value joined = build_concatenate(&b, pieces, rule->operands, attr_dim(*op, layout->rank));
    set_result_layouts(program, defining_op(joined), &layout);
    replace_op(*op, &joined);
  }
}
