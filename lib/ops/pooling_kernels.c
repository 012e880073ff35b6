// An item of a kernel is an element of the result, so vectors run along the last dimension whatever
// it means. A small window is unrolled, and a large one is an inner nest of loops.
//
// Unpooling gathers, so that no two threads write one element. With a window of 3 and a stride of
// 2, element 2q of the image takes from window q at offset 0 and from window q - 1 at offset 2, and
// element 2q + 1 from window q at offset 1. An item computes such a whole period, with no division.
#include "lib/ops/pooling_kernels.h"

#include "lib/ir/symbols.h"
#include "lib/kernel/accumulation.h"
#include "lib/sharding/layouts.h"
#include "lib/support/threshold.h"

#define MOST_UNROLLED threshold("unrolled_window", 32)
// A window this long in the last dimension fills vectors by itself.
enum { VECTOR_WINDOW = 16 };

typedef struct {
  Body *body;
  Op op;
  Pooling p;
  unsigned dims;         // the pooled ones
  const Layout *layout;  // of the items
  Coordinates item;      // of this item
  int nest;              // over the steps within a window, or ITEM_NEST if they are unrolled
  Scalar step[MAX_RANK]; // the current one
} WindowWalk;

static WindowWalk walk_new(Body *body, Op op) {
  WindowWalk w = {body, op, pooling_of(body->program, op), .layout = result_layout(body, op)};
  w.dims = pooled_dims(&w.p);
  return w;
}

static void enter_item(WindowWalk *w) {
  Position item = item_position(w->body, dims_extent(w->body->program, w->layout, ~0U));
  w->item = position_split(w->body, item, w->layout, around_each(w->dims));
}

static Scalar item_index(const WindowWalk *w, int dim) {
  return position_offset(w->body, w->item.at[dim]);
}

static Scalar index_of(Body *body, int64_t value) {
  return integer(body, I64, value);
}

static Scalar affine(Body *body, Scalar index, int64_t factor, int64_t term) {
  return binary(body, S_ADD, binary(body, S_MUL, index, index_of(body, factor)),
                index_of(body, term));
}

// Opens an inner nest with counts[dim] steps along each dimension, and returns the steps' number.
static Scalar enter_steps(WindowWalk *w, const int64_t *counts) {
  Body *body = w->body;
  int64_t total = 1;
  for (int dim = 0; dim < w->layout->rank; dim++)
    total *= counts[dim];
  w->nest = inner_nest(body, size_extent(body->program, total));
  body->columns = counts[w->layout->rank - 1] < VECTOR_WINDOW;
  Position all = nest_position(body, w->nest), rest = all;
  for (int dim = w->layout->rank - 1; dim >= 0; dim--)
    w->step[dim] =
        position_offset(body, position_take(body, &rest, size_extent(body->program, counts[dim])));
  return position_offset(body, all);
}

static Scalar enter_window(WindowWalk *w) {
  int64_t counts[MAX_RANK] = {0};
  for (int dim = 0; dim < w->layout->rank; dim++)
    counts[dim] = w->p.along[dim].size;
  return enter_steps(w, counts);
}

static void set_offset(WindowWalk *w, int64_t offset) {
  for (int dim = w->layout->rank - 1; dim >= 0; offset /= w->p.along[dim--].size)
    w->step[dim] = index_of(w->body, offset % w->p.along[dim].size);
}

// Sets a coordinate of `tensor` to item * factor + term. Returns `guard` and whether that is in
// range, unless it always is.
static Scalar locate(const WindowWalk *w, const Layout *tensor, int dim, int64_t factor,
                     Scalar term, Coordinates *at, Scalar guard) {
  Body *body = w->body;
  Extent size = dim_extent(body->program, tensor->dims[dim]);
  int64_t items = extent_bound(body->program, dim_extent(body->program, w->layout->dims[dim]));
  Scalar index = binary(body, S_ADD, affine(body, item_index(w, dim), factor, 0), term);
  at->at[dim] = digit(body, index, size);
  if (term->opcode == S_CONSTANT && extent_is_fixed(size) && term->detail >= 0 &&
      (items - 1) * factor + term->detail < size->constant)
    return guard;
  return both(body, guard, compare(body, ULT, index, extent_value(body, size)));
}

// Pooling

// The image's element at the current step, or the opcode's identity where `exists` does not hold.
static Scalar window_element(const WindowWalk *w, Opcode opcode, Scalar *exists) {
  Body *body = w->body;
  Coordinates at = w->item;
  *exists = NULL;
  for (int dim = 0; dim < at.rank; dim++) {
    PoolWindow along = w->p.along[dim];
    if (w->dims >> dim & 1)
      *exists = locate(w, input_layout(body, w->op), dim, along.stride,
                       affine(body, w->step[dim], along.dilation, -along.low), &at, *exists);
  }
  Scalar x = input_at(body, w->op, &at, *exists);
  return choose(body, *exists, x, identity_of(body, opcode, x));
}

static void store_item(const WindowWalk *w, Scalar value) {
  store_result(w->body, 0, ITEM_NEST, coordinates_join(w->body, &w->item), NULL, value);
}

void generate_pool(Body *body, Op op) {
  WindowWalk w = walk_new(body, op);
  Opcode opcode = combining_opcode(attr_string(op, "kind"), w.p.image.type);
  Scalar total = NULL, exists;
  enter_item(&w);
  if (window_elements(&w.p) > MOST_UNROLLED) {
    enter_window(&w);
    total = accumulate(body, S_REDUCE, opcode, window_element(&w, opcode, &exists), w.nest);
  }
  for (int64_t offset = 0; w.nest == ITEM_NEST && offset < window_elements(&w.p); offset++) {
    set_offset(&w, offset);
    Scalar x = window_element(&w, opcode, &exists);
    total = total ? binary(body, opcode, total, x) : x;
  }
  store_item(&w, opcode == S_ADD ? round_to(body, w.p.pooled.type, total) : total);
}

static Opcode extreme_opcode(const WindowWalk *w) {
  return combining_opcode(attr_flag(w->op, "smallest") ? "min" : "max", w->p.image.type);
}

static Scalar is_no_worse(const WindowWalk *w, Scalar x, Scalar y) {
  bool has_sign = dtype_is_float(w->p.image.type) || dtype_is_signed(w->p.image.type);
  return attr_flag(w->op, "smallest") ? compare(w->body, has_sign ? LE : ULE, x, y)
                                      : compare(w->body, has_sign ? GE : UGE, x, y);
}

static Scalar unrolled_argmax(WindowWalk *w) {
  Body *body = w->body;
  bool by_comparison = attr_flag(w->op, "by_comparison");
  Scalar leader = NULL, best = integer(body, I32, 0), first = best, exists;
  for (int64_t offset = 0; offset < window_elements(&w->p); offset++) {
    set_offset(w, offset);
    Scalar x = window_element(w, extreme_opcode(w), &exists);
    Scalar keeps = leader ? is_no_worse(w, leader, x) : NULL;
    if (leader && !by_comparison && type_is_float(x->type)) // NaN keeps the lead against a number.
      keeps = binary(body, S_OR, keeps,
                     both(body, compare(body, NE, leader, leader), compare(body, EQ, x, x)));
    best = choose(body, keeps, best, integer(body, I32, offset));
    leader = leader ? choose(body, keeps, leader, x) : x;
  }
  // Padding has won only at offset 0, if no element was better. The first real one wins then.
  for (int64_t offset = window_elements(&w->p); !by_comparison && offset-- > 0;) {
    set_offset(w, offset);
    window_element(w, extreme_opcode(w), &exists);
    first = choose(body, exists, integer(body, I32, offset), first);
  }
  return binary(body, S_MAX, best, first);
}

// The same by reductions, which have no order: the last NaN, then the best element that may follow
// it, and then the first place of that element.
static Scalar looped_argmax(WindowWalk *w) {
  Body *body = w->body;
  bool by_comparison = attr_flag(w->op, "by_comparison");
  Opcode opcode = extreme_opcode(w);
  Scalar offset = resize(body, I32, enter_window(w), true), exists;
  Scalar x = window_element(w, opcode, &exists), none = integer(body, I32, INT32_MAX);
  Scalar last_nan = choose(body, compare(body, NE, x, x), offset, integer(body, I32, -1));
  last_nan = accumulate(body, S_REDUCE, S_MAX, last_nan, w->nest);
  Scalar competes = by_comparison ? compare(body, GT, offset, last_nan) : exists;
  Scalar best = accumulate(body, S_REDUCE, opcode,
                           choose(body, competes, x, identity_of(body, opcode, x)), w->nest);
  Scalar first = choose(body, both(body, competes, compare(body, EQ, x, best)), offset, none);
  first = accumulate(body, S_REDUCE, S_MIN, first, w->nest);
  return choose(body, compare(body, EQ, first, none), binary_with(body, S_MAX, last_nan, 0), first);
}

void generate_pool_argmax(Body *body, Op op) {
  WindowWalk w = walk_new(body, op);
  enter_item(&w);
  Scalar best = window_elements(&w.p) > MOST_UNROLLED ? looped_argmax(&w) : unrolled_argmax(&w);
  store_item(&w, resize(body, computed_type(w.p.pooled.type), best, false));
}

// Unpooling

// What the window at `at` gives to its element at this i64 offset.
static Scalar window_share(const WindowWalk *w, const Coordinates *at, Scalar offset,
                           Scalar guard) {
  Body *body = w->body;
  Scalar x = input_at(body, w->op, at, guard);
  if (operand_count(w->op) > 1) {
    Value offsets = operand(w->op, 1);
    Scalar chosen = element(body, offsets, coordinates_join(body, at), guard);
    chosen = resize(body, MAX(chosen->type, I32), chosen, dtype_is_signed(dtype_of(offsets)));
    offset = offset->opcode == S_CONSTANT ? integer(body, chosen->type, offset->detail)
                                          : resize(body, chosen->type, offset, true);
    guard = both(body, guard, compare(body, EQ, chosen, offset));
  }
  return choose(body, guard, x, zero_element(body, w->p.image.type));
}

// The element at phase[dim] of the item's period along each dimension.
static Scalar unpooled_at_phase(const WindowWalk *w, const int64_t *phase) {
  Body *body = w->body;
  Scalar total = NULL;
  for (int64_t offset = 0; offset < window_elements(&w->p); offset++) {
    Coordinates at = w->item;
    Scalar guard = NULL;
    bool reaches = true;
    int64_t rest = offset;
    for (int dim = at.rank - 1; dim >= 0 && reaches; rest /= w->p.along[dim--].size) {
      PoolWindow along = w->p.along[dim];
      int64_t start = phase[dim] + along.low - rest % along.size * along.dilation;
      reaches = start % along.stride == 0;
      if (reaches && w->dims >> dim & 1)
        guard = locate(w, input_layout(body, w->op), dim, 1, index_of(body, start / along.stride),
                       &at, guard);
    }
    if (!reaches)
      continue;
    Scalar share = window_share(w, &at, index_of(body, offset), guard);
    total = total ? binary(body, S_ADD, total, share) : share;
  }
  return total ? round_to(body, w->p.image.type, total) : zero_element(body, w->p.image.type);
}

// A dimension with an item for each period of the image's, or NULL. Periods up to the bound of a
// variable size would make a small image as slow as the largest, so the windows count them if they
// are enough.
static const DimSharding *period_count(const WindowWalk *w, int dim) {
  Program *program = w->body->program;
  const DimSharding *image = w->layout->dims[dim];
  int64_t stride = w->p.along[dim].stride;
  Size length = w->p.image.dims[dim], windows = w->p.pooled.dims[dim];
  if (stride == 1)
    return image;
  if (!size_symbols(length) || dim_is_sharded(image)) {
    int64_t most = extent_bound(program, dim_extent(program, image));
    return whole_dim(program, (most + stride - 1) / stride);
  }
  for (int64_t i = 0, at[MAX_SYMBOLS];
       symbol_corner(program, size_symbols(length | windows), i, at); i++)
    if (size_evaluate(windows, at) * stride < size_evaluate(length, at))
      return NULL;
  return whole_dim(program, windows);
}

static void unpool_by_periods(WindowWalk *w, int64_t period) {
  Body *body = w->body;
  Program *program = body->program;
  const Layout *image = w->layout;
  Layout periods = *image;
  for (int dim = 0; dim < image->rank; dim++)
    periods.dims[dim] = period_count(w, dim);
  w->layout = intern_layout(program, &periods);
  enter_item(w);
  for (int64_t number = 0; number < period; number++) {
    int64_t phase[MAX_RANK] = {0}, rest = number;
    Coordinates at = w->item;
    Scalar guard = NULL;
    for (int dim = at.rank - 1; dim >= 0; rest /= w->p.along[dim--].stride) {
      int64_t stride = w->p.along[dim].stride;
      phase[dim] = rest % stride;
      if (stride > 1)
        guard = locate(w, image, dim, stride, index_of(body, phase[dim]), &at, guard);
    }
    store_result(body, 0, ITEM_NEST, coordinates_join(body, &at), guard,
                 unpooled_at_phase(w, phase));
  }
}

// An item is one element, and the loops try each offset at which a window may hold it. Without
// dilation those are one stride apart.
static void unpool_by_elements(WindowWalk *w) {
  Body *body = w->body;
  int64_t counts[MAX_RANK] = {0};
  for (int dim = 0; dim < w->layout->rank; dim++) {
    PoolWindow along = w->p.along[dim];
    counts[dim] = along.dilation > 1 ? along.size : (along.size + along.stride - 1) / along.stride;
  }
  enter_item(w);
  enter_steps(w, counts);
  Coordinates at = w->item;
  Scalar guard = NULL, offset = index_of(body, 0);
  for (int dim = 0; dim < at.rank; dim++) {
    if (!(w->dims >> dim & 1))
      continue;
    PoolWindow along = w->p.along[dim];
    Extent windows = dim_extent(body->program, input_layout(body, w->op)->dims[dim]);
    Scalar index = affine(body, item_index(w, dim), 1, along.low), step = w->step[dim];
    Scalar stride = index_of(body, along.stride);
    if (along.dilation == 1 && along.stride > 1) {
      step = binary(body, S_ADD, affine(body, step, along.stride, 0),
                    binary(body, S_UREM, index, stride));
      guard = both(body, guard, compare(body, ULT, step, index_of(body, along.size)));
    }
    // A negative start reads as a large one, and so is out of range.
    Scalar start = binary(body, S_SUB, index, affine(body, step, along.dilation, 0));
    if (along.dilation > 1 && along.stride > 1)
      guard = both(body, guard, compare_with(body, EQ, binary(body, S_UREM, start, stride), 0));
    Scalar window = binary(body, S_UDIV, start, stride);
    guard = both(body, guard, compare(body, ULT, window, extent_value(body, windows)));
    at.at[dim] = digit(body, window, windows);
    offset = binary(body, S_ADD, affine(body, offset, along.size, 0), step);
  }
  Scalar total = window_share(w, &at, offset, guard);
  if (!extent_is(body_nest(body, w->nest)->size, 1))
    total = accumulate(body, S_REDUCE, S_ADD, total, w->nest);
  store_item(w, round_to(body, w->p.image.type, total));
}

void generate_unpool(Body *body, Op op) {
  WindowWalk w = walk_new(body, op);
  int64_t period = 1;
  for (int dim = 0; dim < w.layout->rank && period <= MOST_UNROLLED; dim++)
    period *= w.p.along[dim].stride;
  bool has_periods = MAX(period, window_elements(&w.p)) <= MOST_UNROLLED;
  for (int dim = 0; dim < w.layout->rank; dim++)
    has_periods &= period_count(&w, dim) != NULL;
  if (!w.dims || has_periods)
    unpool_by_periods(&w, period);
  else
    unpool_by_elements(&w);
}
