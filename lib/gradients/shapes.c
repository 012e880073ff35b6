// Gradients of ops that move elements.
#include "lib/gradients/formulas.h"
#include "lib/ops/build.h"
#include "lib/ops/equation.h"

Value build_unbroadcast(Builder *b, Value x, Shape shape) {
  Shape full = shape_of(b->program, x);
  int added = full.rank - shape.rank;
  unsigned repeated = 0;
  for (int dim = 0; dim < full.rank; dim++)
    if (dim < added || shape.dims[dim - added] != full.dims[dim])
      repeated |= 1U << dim;
  return build_reshape(b, build_reduce(b, "sum", x, repeated, !added), shape);
}

bool gradient_broadcast(Pullback *p) {
  p->dx[0] = build_unbroadcast(p->b, p->dy[0], operand_shape(p, 0));
  return true;
}

bool gradient_reshape(Pullback *p) {
  p->dx[0] = build_reshape(p->b, p->dy[0], operand_shape(p, 0));
  return true;
}

bool gradient_transpose(Pullback *p) {
  Ints dims = attr_ints(p->op, "dims"), inverse = dims;
  for (int i = 0; i < dims.count; i++)
    inverse.at[dims.at[i]] = i;
  p->dx[0] = build_transpose(p->b, p->dy[0], inverse.at);
  return true;
}

bool gradient_reverse(Pullback *p) {
  Shape shape = operand_shape(p, 0);
  p->dx[0] = result(rebuild_op(p->b, p->op, VALUES(p->dy[0]), &shape), 0);
  return true;
}

static Value counting(Builder *b, Size size) {
  return build_iota(b, (Shape){SHARDC_I64, 1, {size}}, 0);
}

static Value index_constant(Builder *b, int64_t value) {
  return build_integer(b, SHARDC_I64, value);
}

// The elements of x at `places` along `dim`, and zeros where there is none. This serves where a
// slice's or a pad's attributes cannot, as when an offset varies with a size.
static Value picked(Builder *b, Value x, int dim, Value places) {
  Equation equation = lookup_along(rank_of(x), dim);
  return build_gather(b, equation_text(b->program, &equation), x, VALUES(places), "zero");
}

// Puts the elements of x at start, start + step, ... of a dimension of zeros.
static Value spread(Builder *b, Value x, int dim, Size whole, int64_t start, int64_t step) {
  Value first = index_constant(b, start), stride = index_constant(b, step);
  if (start < 0)
    first = plus(b, first, build_size(b, SHARDC_I64, whole));
  Shape shape = shape_of(b->program, x);
  Size count = shape.dims[dim];
  if (!size_symbols(count)) { // --spmd-add-pieces adds a scatter to a sum without its zeros
    MlirContext context = b->program->context;
    Equation equation = lookup_along(shape.rank, dim);
    shape.dims[dim] = whole;
    Value places = plus(b, times(b, counting(b, count), stride), first);
    return build(b, OP_SCATTER, VALUES(build_full(b, shape, 0), x, places), shape,
                 ATTRS({"kind", string_attr(context, "sum")},
                       {"equation", string_attr(context, equation_text(b->program, &equation))},
                       {"out_of_range", string_attr(context, "drop")}));
  }
  Value offset = minus(b, counting(b, whole), first);
  Value is_hit = compared(b, build_binary(b, OP_REM, offset, stride), "eq", 0);
  return picked(b, x, dim, build_where(b, is_hit, over(b, offset, stride), index_constant(b, -1)));
}

static bool stay_equally_apart(const Program *program, Size a, Size b) {
  unsigned first = size_symbols(a), second = size_symbols(b);
  return __builtin_popcount(first) == 1 && __builtin_popcount(second) == 1 &&
         size_constant(a) == size_constant(b) &&
         program->symbols.root[__builtin_ctz(first)] ==
             program->symbols.root[__builtin_ctz(second)];
}

bool gradient_slice(Pullback *p) {
  Builder *b = p->b;
  Value dx = p->dy[0];
  Shape whole = operand_shape(p, 0), part = shape_of(b->program, dx);
  Ints starts = attr_ints(p->op, "start"), steps = attr_ints(p->op, "step");
  int64_t low[MAX_RANK] = {0}, high[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
  bool pads = false, has_gaps = false;
  for (int dim = 0; dim < whole.rank; dim++) {
    Size size = whole.dims[dim], taken = part.dims[dim];
    int64_t start = starts.at[dim], step = steps.count ? steps.at[dim] : 1;
    if (size == taken)
      continue;
    if (size_symbols(size | taken) &&
        !(step == 1 && start >= 0 && stay_equally_apart(b->program, size, taken))) {
      dx = spread(b, dx, dim, size, start, step);
      continue;
    }
    int64_t count = size_max(b->program, taken);
    gaps[dim] = count > 1 ? step - 1 : 0;
    low[dim] = start < 0 ? start + size : start;
    high[dim] = size_max(b->program, size) - low[dim] - count - (count - 1) * gaps[dim];
    pads = true;
    has_gaps |= gaps[dim] != 0;
  }
  MlirContext context = b->program->context;
  MlirAttribute interior = has_gaps ? ints_attr(context, gaps, whole.rank) : mlirAttributeGetNull();
  p->dx[0] =
      !pads ? dx
            : build(b, OP_PAD, VALUES(dx, scalar_like(b, dx, 0)), whole,
                    ATTRS({"low", ints_attr(context, low, whole.rank)},
                          {"high", ints_attr(context, high, whole.rank)}, {"interior", interior}));
  return true;
}

bool gradient_concatenate(Pullback *p) {
  Builder *b = p->b;
  int dim = attr_dim(p->op, rank_of(p->dy[0]));
  int64_t fixed = 0;        // the sizes of the pieces so far,
  Value varying = NO_VALUE; // in two parts
  for (int i = 0; i < operand_count(p->op); i++) {
    Size size = operand_shape(p, i).dims[dim];
    if (!varying.ptr) {
      p->dx[i] = build_slice(b, p->dy[0], dim, fixed, size);
    } else {
      Value start = plus(b, varying, index_constant(b, fixed));
      p->dx[i] = picked(b, p->dy[0], dim, plus(b, counting(b, size), start));
    }
    if (size_symbols(size))
      varying = plus(b, varying, build_size(b, SHARDC_I64, size));
    else
      fixed += size;
  }
  return true;
}

bool gradient_pad(Pullback *p) {
  Builder *b = p->b;
  Shape inner = operand_shape(p, 0), outer = shape_of(b->program, p->dy[0]);
  Ints low = attr_ints(p->op, "low"), high = attr_ints(p->op, "high");
  Ints steps = attr_ints(p->op, "interior");
  Value dx = p->dy[0];
  for (int dim = 0; dim < inner.rank; dim++) {
    steps.at[dim]++;
    if (low.at[dim] >= 0 && high.at[dim] >= 0)
      continue;
    Value places = times(b, counting(b, inner.dims[dim]), index_constant(b, steps.at[dim]));
    dx = picked(b, dx, dim, plus(b, places, index_constant(b, low.at[dim])));
    low.at[dim] = 0;
    steps.at[dim] = 1;
  }
  MlirContext context = b->program->context;
  MlirAttribute step =
      steps.count ? ints_attr(context, steps.at, inner.rank) : mlirAttributeGetNull();
  p->dx[0] = build(b, OP_SLICE, VALUES(dx), inner,
                   ATTRS({"start", ints_attr(context, low.at, inner.rank)}, {"step", step}));
  if (p->wanted[1]) {
    Value inside = build_full(b, shape_retyped(inner, SHARDC_I1), 0);
    outer.type = SHARDC_I1;
    Op is_filler = rebuild_op(b, p->op, VALUES(inside, build_scalar(b, SHARDC_I1, 1)), &outer);
    p->dx[1] =
        build_unbroadcast(b, kept_where(b, result(is_filler, 0), p->dy[0]), operand_shape(p, 1));
  }
  return true;
}
