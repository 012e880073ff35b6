// Ops that move elements without computing on them.
#include "lib/ops/families.h"

static bool expect_like_input(RuleBuilder *r) {
  int result = r->rule.operands;
  if (r->out->rank != r->shapes[0].rank)
    return op_error(r->op, "result must have the operand's rank, %d", r->shapes[0].rank);
  return expect_shape(r, result, shape_retyped(*r->out, r->shapes[0].type));
}

static void map_parallel(RuleBuilder *r, int tensor, int dim) {
  int factor = rule_factor(r, r->out->dims[dim], 0);
  rule_map(r, tensor, dim, factor);
  rule_map(r, r->rule.operands, dim, factor);
}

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

static bool describe_reverse(RuleBuilder *r, Op op) {
  if (!expect_shape(r, 1, r->shapes[0]) || !expect_dims(r, r->out->rank))
    return false;
  Factors factors = rule_factors(r, r->out, attr_dim_mask(op, r->out->rank));
  rule_map_leading(r, 0, factors);
  rule_map_leading(r, 1, factors);
  r->rule.separately = 1;
  return true;
}

// Sizes are linear in each independent symbol, so what holds at every corner of their ranges holds
// throughout. Stores the symbols' values at a corner; false once there is none left.
static bool corner_values(const Program *program, unsigned involved, unsigned corner,
                          int64_t *values) {
  const Symbols *symbols = &program->symbols;
  int bit_of_root[MAX_SYMBOLS] = {0}, roots = 0;
  for (int i = 0; i < symbols->count; i++)
    if (involved >> i & 1 && !bit_of_root[symbols->root[i]])
      bit_of_root[symbols->root[i]] = 1 << roots++;
  for (int i = 0; i < symbols->count; i++)
    values[i] = corner & bit_of_root[symbols->root[i]] ? symbols->max[i] : symbols->min[i];
  return corner < 1U << roots;
}

static bool slice_fits(const Program *program, Size size, Size taken, int64_t start, int64_t step) {
  int64_t at[MAX_SYMBOLS];
  for (unsigned i = 0; corner_values(program, size_symbols(size | taken), i, at); i++) {
    int64_t whole = size_evaluate(size, at), count = size_evaluate(taken, at);
    int64_t first = start < 0 ? start + whole : start;
    if (first < 0 || first > whole || count > (whole - first + step - 1) / step)
      return false;
  }
  return true;
}

// A dimension made of whole pieces, all of which are cut alike by `factor`.
static void map_pieces(RuleBuilder *r, int tensor, int dim, int factor) {
  Size size = r->shapes[tensor].dims[dim];
  if (factor == WHOLE || size == 0)
    return;
  rule_map_whole(r, tensor, dim, size_divide(size, r->factors[factor].size));
  rule_map(r, tensor, dim, factor);
}

static bool describe_slice(RuleBuilder *r, Op op) {
  const Shape *input = &r->shapes[0];
  if (!expect_like_input(r) || !expect_list(r, "start", input->rank) ||
      !expect_list(r, "step", input->rank))
    return false;
  Ints starts = attr_ints(op, "start"), steps = attr_ints(op, "step");
  for (int dim = 0; dim < input->rank; dim++) {
    Size size = input->dims[dim], taken = r->out->dims[dim];
    int64_t start = starts.at[dim], step = steps.count ? steps.at[dim] : 1;
    if (step < 1 || !slice_fits(r->program, size, taken, start, step))
      return op_error(op,
                      "dimension %d: %s elements from %" G_GINT64_FORMAT " by %" G_GINT64_FORMAT
                      " do not lie within %s",
                      dim, size_text(r->program, taken), start, step, size_text(r->program, size));
    if (size == taken) {
      map_parallel(r, 0, dim);
    } else if (step == 1 && taken != 0 && !size_symbols(size | taken)) {
      int factor = rule_factor(r, size_gcd(size_gcd(size, taken), ABS(start)), 0);
      map_pieces(r, 0, dim, factor);
      map_pieces(r, 1, dim, factor);
    }
  }
  r->rule.separately = 1;
  return true;
}

static bool sizes_add_up(RuleBuilder *r, int dim) {
  unsigned involved = 0;
  for (int tensor = 0; tensor <= r->rule.operands; tensor++)
    involved |= size_symbols(r->shapes[tensor].dims[dim]);
  int64_t at[MAX_SYMBOLS];
  for (unsigned corner = 0; corner_values(r->program, involved, corner, at); corner++) {
    int64_t rest = size_evaluate(r->out->dims[dim], at);
    for (int i = 0; i < r->rule.operands && rest >= 0; i++)
      rest -= size_evaluate(r->shapes[i].dims[dim], at);
    if (rest != 0)
      return false;
  }
  return true;
}

static bool describe_concatenate(RuleBuilder *r, Op op) {
  int count = r->rule.operands, dim = attr_dim(op, r->out->rank);
  if (count == 0)
    return op_error(op, "needs an operand");
  if (!expect_like_input(r) || !expect_dim(r, attr_int(op, "dim", 0), r->out->rank))
    return false;
  Size piece = 0;
  for (int i = 0; i < count; i++) {
    Shape shape = *r->out;
    if (r->shapes[i].rank == shape.rank)
      shape.dims[dim] = r->shapes[i].dims[dim];
    if (!expect_shape(r, i, shape))
      return false;
    piece = size_gcd(piece, shape.dims[dim]);
  }
  if (!sizes_add_up(r, dim))
    return op_error(op, "operands do not add up to the result's %s in dimension %d",
                    size_text(r->program, r->out->dims[dim]), dim);
  Factors factors = rule_factors(r, r->out, 1U << dim);
  int factor = size_symbols(r->out->dims[dim]) ? WHOLE : rule_factor(r, piece, 0);
  for (int tensor = 0; tensor <= count; tensor++) {
    rule_map_leading(r, tensor, factors);
    map_pieces(r, tensor, dim, factor);
  }
  r->rule.jointly = UINT32_MAX;
  return true;
}

static bool pad_fits(const Program *program, Size size, Size padded, int64_t edges,
                     int64_t interior) {
  int64_t at[MAX_SYMBOLS];
  for (unsigned i = 0; corner_values(program, size_symbols(size | padded), i, at); i++) {
    int64_t count = size_evaluate(size, at);
    double between = (double)MAX(count - 1, 0) * (double)interior;
    if ((double)(size_evaluate(padded, at) - count - edges) != between)
      return false;
  }
  return interior >= 0;
}

static bool describe_pad(RuleBuilder *r, Op op) {
  const Shape *input = &r->shapes[0];
  if (!expect_like_input(r) || !expect_shape(r, 1, (Shape){input->type}) ||
      !expect_list(r, "low", input->rank) || !expect_list(r, "high", input->rank) ||
      !expect_list(r, "interior", input->rank))
    return false;
  Ints low = attr_ints(op, "low"), high = attr_ints(op, "high"), gaps = attr_ints(op, "interior");
  for (int dim = 0; dim < input->rank; dim++) {
    if (!pad_fits(r->program, input->dims[dim], r->out->dims[dim], low.at[dim] + high.at[dim],
                  gaps.at[dim]))
      return op_error(op, "dimension %d: padding %s does not give %s", dim,
                      size_text(r->program, input->dims[dim]),
                      size_text(r->program, r->out->dims[dim]));
    if (!low.at[dim] && !high.at[dim] && !gaps.at[dim])
      map_parallel(r, 0, dim);
  }
  r->rule.jointly = 3;
  return true;
}

const OpInfo movement_ops[] = {
    {OP_BROADCAST, TRAIT_REARRANGES, LOWER_GENERATED, describe_broadcast, .fold = fold_broadcast,
     .gradient = gradient_broadcast, .generator = &broadcast_generator},
    {OP_RESHAPE, TRAIT_REARRANGES, LOWER_VIEW, describe_reshape, .fold = fold_reshape,
     .gradient = gradient_reshape, .generator = &reshape_generator},
    {OP_TRANSPOSE, TRAIT_REARRANGES, LOWER_GENERATED, describe_transpose, .fold = fold_transpose,
     .gradient = gradient_transpose, .generator = &transpose_generator},
    {OP_REVERSE, TRAIT_REARRANGES, LOWER_GENERATED, describe_reverse, .gradient = gradient_reverse,
     .generator = &reverse_generator},
    {OP_SLICE, TRAIT_REARRANGES, LOWER_GENERATED, describe_slice, .fold = fold_slice,
     .gradient = gradient_slice, .generator = &slice_generator},
    {OP_CONCATENATE, 0, LOWER_GENERATED, describe_concatenate, .fold = fold_concatenate,
     .gradient = gradient_concatenate, .generator = &concatenate_generator},
    {OP_PAD, 0, LOWER_GENERATED, describe_pad, .fold = fold_pad, .gradient = gradient_pad,
     .generator = &pad_generator},
    {0},
};
