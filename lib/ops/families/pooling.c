// Pooling, the choice within each window, and their gradient. lib/ops/pooling.h has an example, and
// lib/ops/pooling_kernels.c the generated code.
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/match.h"
#include "lib/ops/pooling_kernels.h"

#include <math.h>

static bool check_windows(RuleBuilder *r, Op op, const Pooling *p) {
  // In doubles, which no attribute can overflow.
  double elements = 1, padded = 1;
  for (int dim = 0; dim < p->image.rank; dim++) {
    PoolWindow w = p->along[dim];
    if (MIN(w.size, MIN(w.stride, w.dilation)) < 1)
      return op_error(op, "needs positive windows, strides and dilations");
    elements *= (double)w.size;
    padded *= (double)MAX(size_max(r->program, p->pooled.dims[dim]) - 1, 0) * (double)w.stride +
              (double)(w.size - 1) * (double)w.dilation + 1;
  }
  if (elements > INT32_MAX)
    return op_error(op, "has a window of more than 2^31 - 1 elements");
  return padded <= (double)MAX_ELEMENTS ||
         op_error(op, "has windows that span more than 2^%d elements", MAX_ELEMENTS_LOG2);
}

// An element of the image reads the pooled tensor as if a stride's gaps lay between its values, and
// meets the offsets in reverse order.
static SlidingWindow sliding_window(Op op, PoolWindow w) {
  return op_kind(op) == OP_UNPOOL
             ? (SlidingWindow){w.size, 1, w.dilation, w.stride, pool_span(w) - 1 - w.low}
             : (SlidingWindow){w.size, w.stride, w.dilation, 1, w.low};
}

static void set_pool_window(Program *program, Op op, int operand G_GNUC_UNUSED, int dim,
                            SlidingWindow window, int64_t high G_GNUC_UNUSED) {
  Ints low = attr_ints(op, "low"), strides = attr_ints(op, "strides");
  bool spreads = op_kind(op) == OP_UNPOOL;
  low.at[dim] = spreads ? window_extent(&window) - 1 - window.low : window.low;
  strides.at[dim] = spreads ? window.input_dilation : window.stride;
  set_attr(op, "low", ints_attr(program->context, low.at, low.count));
  set_attr(op, "strides", ints_attr(program->context, strides.at, strides.count));
}

static Combiner padding_of(Op op) {
  if (op_kind(op) == OP_POOL_ARGMAX)
    return attr_flag(op, "smallest") ? COMBINE_MIN : COMBINE_MAX;
  return op_kind(op) == OP_POOL ? combiner_parse(attr_string(op, "kind")) : COMBINE_SUM;
}

static bool describe_windows(RuleBuilder *r, Op op) {
  static const char *const lists[] = {"window", "strides", "low", "dilation"};
  int rank = r->shapes[0].rank;
  if (r->out->rank != rank)
    return op_error(op, "result must have the operand's rank, %d", rank);
  for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
    if (!expect_list(r, lists[i], rank))
      return false;
  Pooling p = pooling_of(r->program, op);
  if (!check_windows(r, op, &p))
    return false;
  Factors factors = rule_factors(r, r->out, 0);
  rule_map_leading(r, r->rule.operands, factors);
  for (int dim = 0; dim < rank; dim++)
    for (int i = 0; i < r->rule.operands; i++)
      if (pooled_dims(&p) >> dim & 1)
        rule_map_window(r, i, dim, factors.at[dim], sliding_window(op, p.along[dim]),
                        padding_of(op));
      else
        rule_map(r, i, dim, factors.at[dim]);
  return true;
}

static bool expect_same_element(RuleBuilder *r) {
  return expect_shape(r, r->rule.operands, shape_retyped(*r->out, r->shapes[0].type));
}

static bool expect_offsets(RuleBuilder *r, int tensor) {
  Pooling p = pooling_of(r->program, r->op);
  DType type = r->shapes[tensor].type;
  int bits = dtype_bits(type) - dtype_is_signed(type);
  if (!dtype_is_float(type) && type != SHARDC_I1 &&
      (bits > 31 || window_elements(&p) <= INT64_C(1) << bits))
    return true;
  return op_error(r->op, "%s must hold integers up to %" G_GINT64_FORMAT ", but holds %s",
                  tensor_label(r, tensor), window_elements(&p) - 1, dtype_name(type));
}

static bool describe_pool(RuleBuilder *r, Op op) {
  r->rule.separately = attr_is(op, "kind", "sum");
  if (r->rule.separately && r->shapes[0].type == SHARDC_I1)
    return op_error(op, "takes i1 only for max and min");
  return expect_choice(r, "kind", "sum max min") && expect_same_element(r) &&
         describe_windows(r, op);
}

static bool describe_pool_argmax(RuleBuilder *r, Op op) {
  return describe_windows(r, op) && expect_offsets(r, 1);
}

static bool describe_unpool(RuleBuilder *r, Op op) {
  bool has_offsets = r->rule.operands > 1;
  r->rule.separately = 1;
  if (r->shapes[0].type == SHARDC_I1)
    return op_error(op, "does not take i1");
  return expect_same_element(r) &&
         (!has_offsets || expect_shape(r, 1, shape_retyped(r->shapes[0], r->shapes[1].type))) &&
         describe_windows(r, op) && (!has_offsets || expect_offsets(r, 1));
}

// The offsets, with 0 for those that point to no element of the image.
static Value zero_in_padding(Builder *b, Value offsets, const Pooling *p) {
  Value is_real = NO_VALUE;
  for (unsigned dims = pooled_dims(p); dims; dims &= dims - 1) {
    int dim = __builtin_ctz(dims);
    Value index = build_offset_index(b, offsets, p, dim);
    Value size = build_size(b, SHARDC_I64, p->image.dims[dim]);
    is_real = both_masks(b, is_real, compared(b, index, "ge", 0));
    is_real = both_masks(b, is_real, build_compare(b, "lt", index, size));
  }
  return kept_where(b, is_real, offsets);
}

// A halo's padding looks like any other element, so it may win. If it does, the op still skips the
// padding of other dimensions, so the offset need not be 0.
static bool split_pool_argmax(Builder *b, Op op, Value *results) {
  Pooling p = pooling_of(b->program, op);
  Op copy = build_copy(b, op, NULL);
  set_attr(copy, "sharding", attr(op, "sharding"));
  results[0] = result(copy, 0);
  if (attr_flag(op, "by_comparison"))
    return true;
  if (__builtin_popcount(pooled_dims(&p)) > 1)
    results[0] = zero_in_padding(b, results[0], &p);
  results[0] = skip_padding(b, results[0], &p);
  return true;
}

// Simpler forms

static bool has_fixed_windows(const Pooling *p) {
  for (int dim = 0; dim < p->image.rank; dim++)
    if (pooled_dims(p) >> dim & 1 && size_symbols(p->image.dims[dim] | p->pooled.dims[dim]))
      return false;
  return true;
}

// The pad that gives the op's operand, if it only adds the combiner's identity; else NO_OP.
static Op identity_pad(Op op, Combiner combiner) {
  Op pad = plain_producer(operand(op, 0), OP_PAD);
  double fill, identity = combiner == COMBINE_SUM   ? 0
                          : combiner == COMBINE_MAX ? -INFINITY
                                                    : INFINITY;
  if (!pad.ptr || !is_uniform_constant(operand(pad, 1), &fill) || fill != identity)
    return NO_OP;
  Ints low = attr_ints(pad, "low"), high = attr_ints(pad, "high");
  for (int dim = 0; dim < low.count; dim++)
    if (low.at[dim] < 0 || high.at[dim] < 0)
      return NO_OP;
  return pad;
}

// Moves the edges of a pad without gaps into the windows.
static bool absorb_edges(Program *program, Op pad, Pooling *p) {
  if (!pad.ptr || attr_flag(pad, "interior"))
    return false;
  p->image = shape_of(program, operand(pad, 0));
  for (int dim = 0; dim < p->image.rank; dim++)
    p->along[dim].low += attr_ints(pad, "low").at[dim];
  return true;
}

// At stride 1, the windows that contain an element form a window themselves, read backward.
static bool reverse_windows(Pooling *p) {
  for (int dim = 0; dim < p->image.rank; dim++) {
    if (p->along[dim].stride != 1)
      return false;
    p->along[dim].low = pool_span(p->along[dim]) - 1 - p->along[dim].low;
  }
  Shape image = p->image;
  p->image = p->pooled;
  p->pooled = image;
  return true;
}

// Sums over a tensor with gaps are how JAX writes the gradient of an average.
static Value unpool_for_gaps(Builder *b, Op pad, Pooling p) {
  if (!pad.ptr || !reverse_windows(&p))
    return NO_VALUE;
  p.pooled = operand_shape(b, pad, 0);
  for (int dim = 0; dim < p.image.rank; dim++) {
    p.along[dim].low -= attr_ints(pad, "low").at[dim];
    p.along[dim].stride = attr_ints(pad, "interior").at[dim] + 1;
  }
  return build_unpool(b, operand(pad, 0), NO_VALUE, &p);
}

// Whether each pooled dimension has one window, which covers it.
static bool is_global(const Pooling *p) {
  for (int dim = 0; dim < p->image.rank; dim++) {
    PoolWindow w = p->along[dim];
    if (pooled_dims(p) >> dim & 1 &&
        (p->pooled.dims[dim] != 1 || w.dilation != 1 || w.low < 0 || pool_overhang(p, dim) < 0))
      return false;
  }
  return true;
}

static int64_t overlap(PoolWindow w) { // how many windows an element may lie in
  return (w.size + w.stride - 1) / w.stride;
}

// Windows that overlap a lot share partial results. Up to this many reads of each element cost less
// than a pass over memory.
enum { MOST_REREADS = 16 };

// A window of 9 x 9 is one of 9 x 1, and then one of 1 x 9.
static Value pool_by_dimension(Builder *b, const char *kind, Value x, const Pooling *p, int dim) {
  Pooling first = {p->image, p->image}, rest = *p;
  for (int d = 0; d < p->image.rank; d++)
    first.along[d] = d == dim ? p->along[d] : NO_WINDOW;
  first.pooled.dims[dim] = rest.image.dims[dim] = p->pooled.dims[dim];
  rest.along[dim] = NO_WINDOW;
  return build_pool(b, kind, build_pool(b, kind, x, &first), &rest);
}

// A window of 103 is 10 blocks of 10, which all windows share, and 3 more elements.
static Value pool_by_blocks(Builder *b, const char *kind, Value x, const Pooling *p, int dim) {
  PoolWindow w = p->along[dim];
  int64_t block = (int64_t)sqrt((double)w.size), count = w.size / block;
  Pooling inner = *p, outer = {p->pooled, p->pooled}, rest = *p;
  for (int d = 0; d < p->image.rank; d++)
    outer.along[d] = NO_WINDOW;
  inner.along[dim] = (PoolWindow){block, 1, w.low, w.dilation};
  outer.along[dim] = (PoolWindow){count, w.stride, 0, block * w.dilation};
  inner.pooled.dims[dim] = outer.image.dims[dim] =
      (p->pooled.dims[dim] - 1) * w.stride + pool_span(outer.along[dim]);
  Value total = build_pool(b, kind, build_pool(b, kind, x, &inner), &outer);
  rest.along[dim].size -= block * count;
  rest.along[dim].low -= block * count * w.dilation;
  return rest.along[dim].size
             ? build_binary(b, pooling_combiner(kind), total, build_pool(b, kind, x, &rest))
             : total;
}

static Value pool_in_steps(Builder *b, const char *kind, Value x, const Pooling *p) {
  int64_t rereads = 1;
  int widest = 0;
  for (int dim = 0; dim < p->image.rank; dim++) {
    rereads *= overlap(p->along[dim]);
    widest = overlap(p->along[dim]) > overlap(p->along[widest]) ? dim : widest;
  }
  PoolWindow w = p->along[widest];
  bool is_line = w.size == window_elements(p);
  if (rereads <= MOST_REREADS)
    return NO_VALUE;
  if (is_line) {
    double places = (double)p->pooled.dims[widest];
    double blocks = places * (double)w.stride + (double)pool_span(w);
    if (!has_fixed_windows(p) ||
        MOST_REREADS * blocks * sqrt((double)w.size) > 2 * places * (double)w.size)
      return NO_VALUE;
  }
  DType type = dtype_of(x);
  x = g_str_equal(kind, "sum") ? build_cast(b, x, dtype_computed(type)) : x;
  return build_cast(b, (is_line ? pool_by_blocks : pool_by_dimension)(b, kind, x, p, widest), type);
}

// These forms would send the gradient of a tie elsewhere, so they wait until it has been built.
static bool expand_pool(Builder *b, Op op, Value *results) {
  if (has_halos(op))
    return false;
  Pooling p = pooling_of(b->program, op);
  const char *kind = attr_string(op, "kind");
  Combiner combiner = combiner_parse(kind);
  Value x = operand(op, 0);
  Op pad = identity_pad(op, combiner);
  if (!shape_elements(&p.image) || !shape_elements(&p.pooled))
    results[0] = build_broadcast(b, build_identity(b, combiner, p.image.type), p.pooled);
  else if (has_fixed_windows(&p) && is_global(&p))
    results[0] = build_reduce(b, kind, x, pooled_dims(&p), true);
  else if (absorb_edges(b->program, pad, &p))
    results[0] = build_pool(b, kind, operand(pad, 0), &p);
  else if (combiner == COMBINE_SUM)
    results[0] = unpool_for_gaps(b, pad, p);
  if (!results[0].ptr)
    results[0] = pool_in_steps(b, kind, x, &p);
  return results[0].ptr;
}

static bool expand_pool_argmax(Builder *b, Op op, Value *results) {
  Pooling p = pooling_of(b->program, op);
  bool smallest = attr_flag(op, "smallest");
  Op pad = identity_pad(op, smallest ? COMBINE_MIN : COMBINE_MAX);
  if (window_elements(&p) == 1 || !shape_elements(&p.image))
    results[0] = build_full(b, p.pooled, 0);
  else if (!has_halos(op) && attr_flag(op, "by_comparison") && absorb_edges(b->program, pad, &p))
    results[0] =
        build_cast(b, build_pool_argmax(b, operand(pad, 0), &p, smallest, true), p.pooled.type);
  return results[0].ptr;
}

static bool expand_unpool(Builder *b, Op op, Value *results) {
  Pooling p = pooling_of(b->program, op);
  if (!shape_elements(&p.pooled))
    results[0] = build_full(b, p.image, 0);
  else if (!has_halos(op) && operand_count(op) == 1 && reverse_windows(&p))
    results[0] = build_pool(b, "sum", operand(op, 0), &p);
  return results[0].ptr;
}

// JAX pads the operand of select_and_scatter, and then slices the padding off the result.
static bool fold_unpool(Builder *b, Op op, Value *results G_GNUC_UNUSED) {
  Op slice = only_user(result(op, 0));
  if (op_kind(slice) != OP_SLICE || is_annotated(slice) || attr_flag(slice, "step"))
    return false;
  Pooling p = pooling_of(b->program, op);
  Shape part = result_shape(b, slice, 0);
  Ints start = attr_ints(slice, "start");
  for (int dim = 0; dim < part.rank; dim++) {
    if (start.at[dim] < 0 || (part.dims[dim] != p.image.dims[dim] && !(pooled_dims(&p) >> dim & 1)))
      return false;
    p.along[dim].low += start.at[dim];
  }
  p.image = part;
  replace_op(slice, (Value[]){build_unpool(b, operand(op, 0), optional_operand(op, 1), &p)});
  return true;
}

// Gradients

static void gradient_pool(Pullback *p) {
  Pooling windows = pooling_of(p->b->program, p->op);
  Value offsets = attr_is(p->op, "kind", "sum")
                      ? NO_VALUE
                      : build_pool_argmax(p->b, operand(p->op, 0), &windows,
                                          attr_is(p->op, "kind", "min"), false);
  p->dx[0] = build_unpool(p->b, p->dy[0], offsets, &windows);
}

static void gradient_unpool(Pullback *p) {
  Builder *b = p->b;
  Pooling windows = pooling_of(b->program, p->op);
  Value offsets = optional_operand(p->op, 1), indices[MAX_RANK];
  if (!offsets.ptr) {
    p->dx[0] = build_pool(b, "sum", p->dy[0], &windows);
    return;
  }
  Equation equation = {1};
  for (int dim = 0; dim < windows.image.rank; dim++)
    equation.output[dim] = equation.inputs[0][dim] = (char)('a' + dim);
  for (unsigned dims = pooled_dims(&windows); dims; dims &= dims - 1) {
    int dim = __builtin_ctz(dims);
    equation.inputs[0][dim] = (char)('A' + dim);
    indices[equation.count - 1] = build_offset_index(b, offsets, &windows, dim);
    memcpy(equation.inputs[equation.count++], equation.output, sizeof(Term));
  }
  Value picked = equation.count == 1 ? p->dy[0]
                                     : build_gather(b, equation_text(b->program, &equation),
                                                    p->dy[0], indices, equation.count - 1, "zero");
  p->dx[0] = kept_where(b, offsets_in_range(b, offsets, &windows), picked);
}

const OpInfo pooling_ops[] = {
    {OP_POOL, TRAIT_DIRECTS_GRADIENTS, LOWER_GENERATED, describe_pool,
     .set_window = set_pool_window, .expand = expand_pool, .gradient = gradient_pool,
     GENERATOR(ROLE_ROOT, 9, .root = generate_pool, .rereads = true)},
    {OP_POOL_ARGMAX, 0, LOWER_GENERATED, describe_pool_argmax, .split = split_pool_argmax,
     .set_window = set_pool_window, .expand = expand_pool_argmax,
     GENERATOR(ROLE_ROOT, 27, .root = generate_pool_argmax, .rereads = true)},
    {OP_UNPOOL, 0, LOWER_GENERATED, describe_unpool, .set_window = set_pool_window,
     .expand = expand_unpool, .fold = fold_unpool, .gradient = gradient_unpool,
     GENERATOR(ROLE_ROOT, 9, .root = generate_unpool, .rereads = true)},
    {0},
};
