// Ops that repeat or reorder all elements: broadcast, reshape, transpose and reverse.
#include "lib/kernel/body.h"
#include "lib/ops/families/families.h"
#include "lib/ops/match.h"

static bool describe_broadcast(RuleBuilder *r, Op op) {
  Shape joint = r->shapes[0];
  if (!shape_broadcast(&joint, r->out))
    return op_error(op, "cannot broadcast %s to %s", shape_text(r->program, &r->shapes[0]),
                    shape_text(r->program, r->out));
  if (!expect_shape(r, 1, joint))
    return false;
  Factors factors = rule_factors(r, &joint, 0);
  rule_map_trailing(r, 0, factors);
  rule_map_trailing(r, 1, factors);
  r->rule.separately = 1;
  return true;
}

static bool fold_broadcast(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape from = shape_of(b->program, x), to = result_shape(b, op, 0);
  from = shape_aligned(from, to.rank);
  if (same_dims(&from, &to)) {
    results[0] = build_reshape(b, x, to);
    return true;
  }
  Op inner = plain_producer(x, OP_BROADCAST);
  Value source = inner.ptr ? operand(inner, 0) : without_leading_ones(b->program, x);
  if (same_value(source, x))
    return false;
  results[0] = build_broadcast(b, source, to);
  return true;
}

static void gradient_broadcast(Pullback *p) {
  p->dx[0] = build_unbroadcast(p->b, p->dy[0], primal_shape(p, 0));
}

static Scalar repeated_element(Body *body, Op op, Position position, Scalar guard) {
  return broadcast_element(body, operand(op, 0), result_layout(body, op), position, guard);
}

// Walks through a shape from its major end, part of a dimension at a time.
typedef struct {
  const Shape *shape;
  int tensor, dim;
  Size rest;
} Cursor;

static bool has_more(Cursor *cursor) {
  while (cursor->rest == 1 && cursor->dim + 1 < cursor->shape->rank)
    cursor->rest = cursor->shape->dims[++cursor->dim];
  return cursor->rest != 1;
}

static bool same_element_count(const Program *program, const Shape *a, const Shape *b) {
  if (shape_elements(a) != shape_elements(b))
    return false;
  for (int symbol = 0; shape_elements(a) && symbol < program->symbols.count; symbol++) {
    int balance = 0;
    for (int dim = 0; dim < MAX_RANK; dim++)
      balance += (dim < a->rank && size_symbols(a->dims[dim]) >> symbol & 1) -
                 (dim < b->rank && size_symbols(b->dims[dim]) >> symbol & 1);
    if (balance)
      return false;
  }
  return true;
}

// Where the two sides share no factor, both stay whole until their boundaries meet again.
static void keep_whole_until_aligned(RuleBuilder *r, Cursor sides[2]) {
  Size ahead[2] = {1, 1}; // what each side has passed and the other has not
  do {
    int side = size_max(r->program, ahead[0]) > size_max(r->program, ahead[1]);
    if (!has_more(&sides[side]))
      side = !side;
    Cursor *cursor = &sides[side];
    if (!has_more(cursor))
      return;
    Size common = size_gcd(cursor->rest, ahead[!side]), gain = size_divide(cursor->rest, common);
    if (size_symbols(gain) & size_symbols(ahead[side])) { // a square, which a Size cannot hold
      sides[0].dim = sides[1].dim = MAX_RANK;
      sides[0].rest = sides[1].rest = 1;
      return;
    }
    ahead[!side] = size_divide(ahead[!side], common);
    ahead[side] = size_multiply(ahead[side], gain);
    rule_map_whole(r, cursor->tensor, cursor->dim, cursor->rest);
    cursor->rest = 1;
  } while (ahead[0] != 1 || ahead[1] != 1);
}

static bool describe_reshape(RuleBuilder *r, Op op) {
  if (!same_element_count(r->program, &r->shapes[0], r->out) || r->shapes[0].type != r->out->type)
    return op_error(op, "cannot turn %s into %s", shape_text(r->program, &r->shapes[0]),
                    shape_text(r->program, r->out));
  r->rule.separately = 1;
  Cursor sides[2] = {{&r->shapes[0], 0, -1, 1}, {r->out, 1, -1, 1}};
  while (shape_elements(r->out) != 0 && has_more(&sides[0]) && has_more(&sides[1])) {
    Size common = size_gcd(sides[0].rest, sides[1].rest);
    if (common == 1) {
      keep_whole_until_aligned(r, sides);
      continue;
    }
    int factor = rule_factor(r, common, 0);
    for (int side = 0; side < 2; side++) {
      rule_map(r, side, sides[side].dim, factor);
      sides[side].rest = size_divide(sides[side].rest, common);
    }
  }
  return true;
}

// Possible where each run of dimensions is repeated as a whole or not at all.
static bool reshape_before_broadcast(Builder *b, Op broadcast, Shape to, Value *results) {
  Value x = operand(broadcast, 0);
  Shape from = result_shape(b, broadcast, 0);
  Shape source = shape_aligned(shape_of(b->program, x), from.rank), small = to;
  ReshapeRuns runs;
  if (!rank_of(x)) {
    results[0] = build_broadcast(b, x, to);
    return true;
  }
  if (!reshape_runs(&from, &to, &runs))
    return false;
  for (int run = 0; run < runs.count; run++) {
    bool repeats = false, varies = false;
    for (int dim = runs.from[run]; dim < runs.from[run + 1]; dim++) {
      repeats |= source.dims[dim] != from.dims[dim];
      varies |= source.dims[dim] != 1;
    }
    if (repeats && varies)
      return false;
    for (int dim = runs.to[run]; repeats && dim < runs.to[run + 1]; dim++)
      small.dims[dim] = 1;
  }
  results[0] = build_broadcast(b, build_reshape(b, x, small), to);
  return true;
}

static bool reshape_within_reduce(Builder *b, Op reduce, Shape to, Value *results) {
  Shape input = operand_shape(b, reduce, 0);
  unsigned mask = attr_dim_mask(reduce, input.rank);
  Shape kept = shape_reduced(input, mask, true), dropped = shape_reduced(input, mask, false);
  bool moves_into_region = !mlirBlockEqual(parent_block(reduce), b->block);
  if (moves_into_region || !only_user(result(reduce, 0)).ptr ||
      !(same_dims(&to, &kept) || same_dims(&to, &dropped)))
    return false;
  results[0] = result(rebuild_op(b, reduce, VALUES(operand(reduce, 0)), &to), 0);
  return true;
}

static bool fold_reshape(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape from = shape_of(b->program, x), to = result_shape(b, op, 0);
  Op inner = plain_producer(x, OP_RESHAPE);
  if (inner.ptr || same_dims(&from, &to)) {
    results[0] = build_reshape(b, inner.ptr ? operand(inner, 0) : x, to);
    return true;
  }
  Op broadcast = plain_producer(x, OP_BROADCAST), reduce = plain_producer(x, OP_REDUCE);
  return (broadcast.ptr && reshape_before_broadcast(b, broadcast, to, results)) ||
         (reduce.ptr && reshape_within_reduce(b, reduce, to, results));
}

static void gradient_reshape(Pullback *p) {
  p->dx[0] = build_reshape(p->b, p->dy[0], primal_shape(p, 0));
}

static Scalar reshape_element(Body *body, Op op, Position position, Scalar guard) {
  return element(body, operand(op, 0), position, guard);
}

static bool describe_transpose(RuleBuilder *r, Op op) {
  Shape shape = r->shapes[0];
  Ints dims = attr_ints(op, "dims");
  if (!expect_list(r, "dims", shape.rank) || !expect_dims(r, shape.rank))
    return false;
  Factors factors = rule_factors(r, &shape, 0), permuted = factors;
  for (int dim = 0; dim < shape.rank; dim++) {
    if (dims.at[dim] < 0)
      return op_error(op, "takes no negative dimensions");
    shape.dims[dim] = r->shapes[0].dims[dims.at[dim]];
    permuted.at[dim] = factors.at[dims.at[dim]];
  }
  rule_map_leading(r, 0, factors);
  rule_map_leading(r, 1, permuted);
  r->rule.separately = 1;
  return expect_shape(r, 1, shape);
}

static bool moves_only_ones(const Ints *dims, const Shape *to) {
  int64_t last = -1;
  for (int i = 0; i < dims->count; i++) {
    if (to->dims[i] == 1)
      continue;
    if (dims->at[i] < last)
      return false;
    last = dims->at[i];
  }
  return true;
}

static bool fold_transpose(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape to = result_shape(b, op, 0);
  Ints dims = attr_ints(op, "dims");
  Op inner = plain_producer(x, OP_TRANSPOSE), broadcast = plain_producer(x, OP_BROADCAST);
  if (inner.ptr) {
    Ints first = attr_ints(inner, "dims");
    for (int i = 0; i < dims.count; i++)
      dims.at[i] = first.at[dims.at[i]];
    results[0] = build_transpose(b, operand(inner, 0), dims.at);
  } else if (moves_only_ones(&dims, &to)) {
    results[0] = build_reshape(b, x, to);
  } else if (broadcast.ptr) {
    Value source = operand(broadcast, 0);
    source = build_reshape(b, source, shape_aligned(shape_of(b->program, source), to.rank));
    results[0] = build_broadcast(b, build_transpose(b, source, dims.at), to);
  } else {
    return false;
  }
  return true;
}

static void gradient_transpose(Pullback *p) {
  Ints dims = attr_ints(p->op, "dims"), inverse = dims;
  for (int i = 0; i < dims.count; i++)
    inverse.at[dims.at[i]] = i;
  p->dx[0] = build_transpose(p->b, p->dy[0], inverse.at);
}

static Scalar transpose_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op);
  Ints dims = attr_ints(op, "dims");
  unsigned boundaries = 0;
  for (int dim = 0; dim < layout->rank; dim++) {
    dims.at[dim] = (dims.at[dim] + layout->rank) % layout->rank;
    if (dim > 0 && dims.at[dim] != dims.at[dim - 1] + 1)
      boundaries |= 1U << dim;
  }
  Coordinates to = position_split(body, position, layout, boundaries), from = {layout->rank};
  for (int dim = 0; dim < layout->rank; dim++)
    from.at[dims.at[dim]] = to.at[dim];
  return input_at(body, op, &from, guard);
}

static bool describe_reverse(RuleBuilder *r, Op op) {
  r->rule.separately = 1;
  int rank = r->shapes[0].rank;
  if (!expect_dims(r, rank) || !describe_parallel(r, r->shapes[0], attr_dim_mask(op, rank)))
    return false;
  for (unsigned dims = attr_dim_mask(op, rank); dims; dims &= dims - 1) {
    int dim = __builtin_ctz(dims);
    rule_map_window(r, 0, dim, rule_moved_factor(r, dim), strided_window(r->out->dims[dim] - 1, -1),
                    COMBINE_SUM);
  }
  return true;
}

static void set_reverse_window(Program *program, Op op, int index G_GNUC_UNUSED, int dim,
                               SlidingWindow window, int64_t high G_GNUC_UNUSED) {
  unsigned others = attr_dim_mask(op, rank_of(operand(op, 0))) & ~(1U << dim);
  Builder b = builder_before(program, op);
  set_attr(op, "dims", dims_attr(&b, others | (unsigned)(window.stride < 0) << dim).value);
}

// A scan between two reversals runs backward. Along a sharded dimension that moves no shard.
static bool fold_reverse(Builder *b, Op op, Value *results) {
  Shape shape = result_shape(b, op, 0);
  unsigned dims = attr_dim_mask(op, shape.rank);
  Op scan = plain_producer(operand(op, 0), OP_SCAN);
  Op inner = plain_producer(operand(scan.ptr ? scan : op, 0), OP_REVERSE);
  if (!inner.ptr || attr_dim_mask(inner, shape.rank) != dims ||
      (scan.ptr && !only_user(operand(op, 0)).ptr))
    return false;
  results[0] = operand(inner, 0);
  if (!scan.ptr)
    return true;
  bool runs_backward = attr_flag(scan, "reverse") != (dims >> attr_dim(scan, shape.rank) & 1);
  results[0] = build(b, OP_SCAN, VALUES(results[0]), shape,
                     ATTRS(same_attr(scan, "kind"), same_attr(scan, "dim"),
                           {"reverse", flag_attr(b->program->context, runs_backward)}));
  return true;
}

static void gradient_reverse(Pullback *p) {
  Shape shape = primal_shape(p, 0);
  p->dx[0] = result(rebuild_op(p->b, p->op, VALUES(p->dy[0]), &shape), 0);
}

static Scalar reverse_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op);
  unsigned mask = attr_dim_mask(op, layout->rank);
  Coordinates coordinates = position_split(body, position, layout, around_runs(mask));
  for (int dim = 0; dim < layout->rank; dim++)
    if (mask >> dim & 1)
      coordinates.at[dim] = position_reversed(body, coordinates.at[dim]);
  return input_at(body, op, &coordinates, guard);
}

const OpInfo shape_ops[] = {
    {OP_BROADCAST, TRAIT_REARRANGES, LOWER_GENERATED, describe_broadcast, .fold = fold_broadcast,
     .gradient = gradient_broadcast, GENERATOR(ROLE_MAP, .element = repeated_element)},
    {OP_RESHAPE, TRAIT_REARRANGES, LOWER_VIEW, describe_reshape, .fold = fold_reshape,
     .gradient = gradient_reshape, GENERATOR(ROLE_VIEW, .element = reshape_element)},
    {OP_TRANSPOSE, TRAIT_REARRANGES, LOWER_GENERATED, describe_transpose, .fold = fold_transpose,
     .gradient = gradient_transpose, GENERATOR(ROLE_INDEX, .element = transpose_element)},
    {OP_REVERSE, TRAIT_REARRANGES, LOWER_GENERATED, describe_reverse,
     .set_window = set_reverse_window, .fold = fold_reverse, .gradient = gradient_reverse,
     GENERATOR(ROLE_INDEX, .element = reverse_element)},
    {0},
};
