#include "lib/ops/pooling.h"

#include "lib/ops/gradient.h"
#include "lib/ops/localization.h"

Pooling pooling_of(Program *program, Op op) {
  Shape from = shape_of(program, operand(op, 0)), to = shape_of(program, result(op, 0));
  Pooling p = op_kind(op) == OP_UNPOOL ? (Pooling){to, from} : (Pooling){from, to};
  Ints size = attr_ints(op, "window"), stride = attr_ints(op, "strides");
  Ints low = attr_ints(op, "low"), dilation = attr_ints(op, "dilation");
  for (int dim = 0; dim < from.rank; dim++)
    p.along[dim] = (PoolWindow){size.at[dim], stride.at[dim], low.at[dim], dilation.at[dim]};
  return p;
}

unsigned pooled_dims(const Pooling *p) {
  unsigned dims = 0;
  for (int dim = 0; dim < p->image.rank; dim++) {
    PoolWindow w = p->along[dim];
    if (w.size != 1 || w.stride != 1 || w.low || p->image.dims[dim] != p->pooled.dims[dim])
      dims |= 1U << dim;
  }
  return dims;
}

int64_t window_elements(const Pooling *p) {
  int64_t elements = 1;
  for (int dim = 0; dim < p->image.rank; dim++)
    elements *= p->along[dim].size;
  return elements;
}

bool same_pooling(const Pooling *a, const Pooling *b) {
  return same_dims(&a->image, &b->image) && same_dims(&a->pooled, &b->pooled) &&
         memcmp(a->along, b->along, a->image.rank * sizeof(PoolWindow)) == 0;
}

int64_t pool_overhang(const Pooling *p, int dim) {
  PoolWindow w = p->along[dim];
  return (p->pooled.dims[dim] - 1) * w.stride + pool_span(w) - w.low - p->image.dims[dim];
}

static Value build_windowed(Builder *b, OpKind kind, const Value *operands, int count, Shape shape,
                            const Pooling *p, Attr first, Attr second) {
  int64_t size[MAX_RANK], stride[MAX_RANK], low[MAX_RANK], dilation[MAX_RANK];
  for (int dim = 0; dim < shape.rank; dim++) {
    size[dim] = p->along[dim].size;
    stride[dim] = p->along[dim].stride;
    low[dim] = p->along[dim].low;
    dilation[dim] = p->along[dim].dilation;
  }
  return build(b, kind, operands, count, shape,
               ATTRS(array_attr(b, "window", size, shape.rank),
                     array_attr(b, "strides", stride, shape.rank),
                     array_attr(b, "low", low, shape.rank),
                     array_attr(b, "dilation", dilation, shape.rank), first, second));
}

Value build_pool(Builder *b, const char *kind, Value x, const Pooling *p) {
  return build_windowed(b, OP_POOL, VALUES(x), shape_retyped(p->pooled, dtype_of(x)), p,
                        text_attr(b, "kind", kind), (Attr){0});
}

Value build_pool_argmax(Builder *b, Value x, const Pooling *p, bool smallest, bool by_comparison) {
  MlirContext context = b->program->context;
  DType type = window_elements(p) <= UINT8_MAX + 1 ? SHARDC_U8 : SHARDC_I32;
  return build_windowed(b, OP_POOL_ARGMAX, VALUES(x), shape_retyped(p->pooled, type), p,
                        (Attr){"smallest", flag_attr(context, smallest)},
                        (Attr){"by_comparison", flag_attr(context, by_comparison)});
}

Value build_unpool(Builder *b, Value x, Value offsets, const Pooling *p) {
  return build_windowed(b, OP_UNPOOL, VALUES(x, offsets), shape_retyped(p->image, dtype_of(x)), p,
                        (Attr){0}, (Attr){0});
}

Value build_window_starts(Builder *b, const Pooling *p, int dim) {
  Shape line = shape_retyped(shape_reduced(p->pooled, ~(1U << dim), true), SHARDC_I64);
  Value starts = with_integer(b, OP_MUL, build_iota(b, line, dim), p->along[dim].stride);
  return with_integer(b, OP_SUB, starts, p->along[dim].low);
}

Value offsets_in_range(Builder *b, Value offsets, const Pooling *p) {
  offsets = build_cast(b, offsets, SHARDC_I64);
  return both_masks(b, compared(b, offsets, "ge", 0),
                    compared(b, offsets, "lt", (double)window_elements(p)));
}

Value build_offset_index(Builder *b, Value offsets, const Pooling *p, int dim) {
  int64_t minor = 1;
  for (int later = dim + 1; later < p->image.rank; later++)
    minor *= p->along[later].size;
  Value step = with_integer(b, OP_DIV, build_cast(b, offsets, SHARDC_I64), minor);
  step = with_integer(b, OP_REM, step, p->along[dim].size);
  return plus(b, build_window_starts(b, p, dim),
              with_integer(b, OP_MUL, step, p->along[dim].dilation));
}

Value skip_padding(Builder *b, Value offsets, const Pooling *p) {
  bool may_move = false;
  for (int dim = 0; dim < p->image.rank; dim++)
    may_move |= p->along[dim].low > 0 && p->along[dim].size > 1;
  if (!may_move)
    return offsets;
  // Every large tensor here depends on the offsets, and so is sharded as they are.
  Value moves = compared(b, offsets, "eq", 0), distances[MAX_RANK] = {0};
  int64_t minor = 1;
  for (int dim = p->image.rank - 1; dim >= 0; minor *= p->along[dim--].size) {
    PoolWindow w = p->along[dim];
    if (!(pooled_dims(p) >> dim & 1))
      continue;
    Value start = build_window_starts(b, p, dim);
    Value gap = with_integer(b, OP_MAX, build_unary(b, OP_NEG, start), 0);
    Value step = with_integer(b, OP_DIV, with_integer(b, OP_ADD, gap, w.dilation - 1), w.dilation);
    Value index = plus(b, start, with_integer(b, OP_MUL, step, w.dilation));
    Value exists = build_compare(b, "lt", index, build_size(b, SHARDC_I64, p->image.dims[dim]));
    moves = both_masks(b, moves, both_masks(b, exists, compared(b, step, "lt", (double)w.size)));
    if (w.low > 0)
      distances[dim] = build_cast(b, with_integer(b, OP_MUL, step, minor), dtype_of(offsets));
  }
  for (int dim = 0; dim < p->image.rank; dim++)
    if (distances[dim].ptr)
      offsets = plus(b, offsets, kept_where(b, moves, distances[dim]));
  return offsets;
}

Value build_placed(Builder *b, Value x, Value fill, const int64_t *low, const int64_t *interior,
                   Shape shape) {
  Shape from = shape_of(b->program, x);
  int64_t high[MAX_RANK] = {0};
  bool changes = false;
  for (int dim = 0; dim < shape.rank; dim++) {
    high[dim] = shape.dims[dim] - low[dim] - from.dims[dim] - (from.dims[dim] - 1) * interior[dim];
    changes |= low[dim] || high[dim] || interior[dim];
  }
  return changes ? build_pad(b, x, fill, low, high, interior, shape_retyped(shape, from.type)) : x;
}

Pooling fitted_pooling(Pooling p) {
  for (int dim = 0; dim < p.image.rank; dim++) {
    p.image.dims[dim] += p.along[dim].low + pool_overhang(&p, dim);
    p.along[dim].low = 0;
  }
  return p;
}

static Value build_shifted(Builder *b, Value x, Value fill, const Pooling *p, int sign,
                           Shape shape) {
  int64_t low[MAX_RANK] = {0}, none[MAX_RANK] = {0};
  for (int dim = 0; dim < shape.rank; dim++)
    low[dim] = sign * p->along[dim].low;
  return build_placed(b, x, fill, low, none, shape);
}

Value build_fitted_image(Builder *b, Value x, Value fill, const Pooling *p) {
  return build_shifted(b, x, fill, p, 1, fitted_pooling(*p).image);
}

Value build_unfitted_image(Builder *b, Value x, const Pooling *p) {
  return build_shifted(b, x, scalar_like(b, x, 0), p, -1, p->image);
}

// Stores the strides, and where the first window has the element at this offset.
static void locate_offset(const Pooling *p, int64_t offset, int64_t *start, int64_t *strides) {
  for (int dim = p->image.rank - 1; dim >= 0; offset /= p->along[dim--].size) {
    PoolWindow w = p->along[dim];
    start[dim] = offset % w.size * w.dilation - w.low;
    strides[dim] = w.stride;
  }
}

static Value build_elements_at(Builder *b, Value fitted, const Pooling *p, int64_t offset) {
  int64_t start[MAX_RANK] = {0}, strides[MAX_RANK] = {0};
  locate_offset(p, offset, start, strides);
  return build_window(b, fitted, start, strides, shape_retyped(p->pooled, dtype_of(fitted)));
}

static Value pool_by_offsets(Builder *b, Op op, Pooling p) {
  Combiner combiner = combiner_parse(attr_string(op, "kind"));
  OpKind kind = pooling_combiner(attr_string(op, "kind"));
  DType type = kind == OP_ADD ? dtype_computed(p.image.type) : p.image.type;
  Value x = build_fitted_image(b, build_cast(b, operand(op, 0), type),
                               build_identity(b, combiner, type), &p);
  p = fitted_pooling(p);
  Value total = build_elements_at(b, x, &p, 0);
  for (int64_t offset = 1; offset < window_elements(&p); offset++)
    total = build_binary(b, kind, total, build_elements_at(b, x, &p, offset));
  return build_cast(b, total, p.pooled.type);
}

static Value argmax_by_offsets(Builder *b, Op op, Pooling p) {
  bool smallest = attr_flag(op, "smallest"), by_comparison = attr_flag(op, "by_comparison");
  Pooling fitted = fitted_pooling(p);
  Value worst = build_identity(b, smallest ? COMBINE_MIN : COMBINE_MAX, p.image.type);
  Value x = build_fitted_image(b, operand(op, 0), worst, &p);
  Value leader = build_elements_at(b, x, &fitted, 0), offsets = build_full(b, p.pooled, 0);
  for (int64_t offset = 1; offset < window_elements(&p); offset++) {
    Value next = build_elements_at(b, x, &fitted, offset);
    Value keeps = build_compare(b, smallest ? "le" : "ge", leader, next);
    if (!by_comparison && dtype_is_float(p.image.type)) // NaN keeps the lead against a number.
      keeps = build_binary(b, OP_OR, keeps,
                           both_masks(b, build_compare(b, "ne", leader, leader),
                                      build_compare(b, "eq", next, next)));
    leader = build_where(b, keeps, leader, next);
    offsets = build_where(b, keeps, offsets, build_integer(b, p.pooled.type, offset));
  }
  return by_comparison ? offsets : skip_padding(b, offsets, &p);
}

static Value unpool_by_offsets(Builder *b, Op op, Pooling p) {
  Value x = build_cast(b, operand(op, 0), dtype_computed(p.pooled.type));
  Value offsets = optional_operand(op, 1), total = NO_VALUE;
  for (int64_t offset = 0; offset < window_elements(&p); offset++) {
    int64_t start[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
    locate_offset(&p, offset, start, gaps);
    for (int dim = 0; dim < p.image.rank; dim++)
      gaps[dim]--;
    Value terms = offsets.ptr ? kept_where(b, compared(b, offsets, "eq", (double)offset), x) : x;
    total = plus(b, total, build_placed(b, terms, scalar_like(b, x, 0), start, gaps, p.image));
  }
  return build_cast(b, total, p.image.type);
}

Value build_by_offsets(Builder *b, Op op) {
  Pooling p = pooling_of(b->program, op);
  return op_kind(op) == OP_POOL     ? pool_by_offsets(b, op, p)
         : op_kind(op) == OP_UNPOOL ? unpool_by_offsets(b, op, p)
                                    : argmax_by_offsets(b, op, p);
}
