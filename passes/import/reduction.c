// Reductions and windows. A body that is no known combiner is applied to slices of the inputs.
#include "lib/ops/pooling.h"
#include "passes/import/size_inference.h"

#include <math.h>
#include <string.h>

typedef struct {
  const char *kind;
  OpKind op, boolean_op;
} Reducer;

static const Reducer reducers[] = {
    {"sum", OP_ADD}, {"product", OP_MUL}, {"max", OP_MAX, OP_OR}, {"min", OP_MIN, OP_AND}};

static const Reducer *reducer_named(const char *kind) {
  for (size_t i = 0; kind && i < G_N_ELEMENTS(reducers); i++)
    if (strcmp(kind, reducers[i].kind) == 0)
      return &reducers[i];
  return NULL;
}

static bool is_identity(OpKind op, Value x) {
  DType type = dtype_of(x);
  double number;
  if (op_kind(defining_op(x)) != OP_CONSTANT || !is_uniform_constant(x, &number))
    return false;
  if (op == OP_ADD || op == OP_MUL)
    return number == (op == OP_MUL);
  if (dtype_is_float(type))
    return number == (op == OP_MAX ? -INFINITY : INFINITY);
  int bits = type == SHARDC_I1 ? 1 : 8 * dtype_bytes(type);
  uint64_t highest = UINT64_MAX >> (64 - bits) >> dtype_is_signed(type);
  uint64_t lowest = dtype_is_signed(type) ? ~highest : 0;
  return (uint64_t)constant_integer(attr(defining_op(x), "value"), 0) ==
         (op == OP_MAX ? lowest : highest);
}

static Value with_initial(Builder *b, const Reducer *reducer, Value x, Value initial) {
  if (is_identity(reducer->op, initial))
    return x;
  return build_binary(b, dtype_of(x) == SHARDC_I1 ? reducer->boolean_op : reducer->op, initial, x);
}

// The inputs are tensors of one shape, and then a scalar for each.
static bool check_inputs(Importer *im, Source *s) {
  int count = result_count(s->op);
  if (count == 0 || s->count != 2 * count)
    return op_error(s->op, "needs an input and an initial value for each result");
  Shape first = source_shape(im, s->inputs[0]);
  for (int i = 0; i < count; i++) {
    Shape shape = source_shape(im, s->inputs[i]);
    if (!check_shape(im, s->op, "an input", shape, shape_retyped(first, shape.type)) ||
        !check_shape(im, s->op, "an initial value", source_shape(im, s->inputs[count + i]),
                     (Shape){shape.type}))
      return false;
  }
  return true;
}

// A reduction works on one tensor per result, all of one shape.
static Value *copy_tuple(const Source *s, const Value *tuple) {
  return g_memdup2(tuple, result_count(s->op) * sizeof(Value));
}

static void slice_tuple(Importer *im, const Source *s, const Value *tuple, int dim, int64_t start,
                        int64_t step, int64_t count, Value *slices) {
  for (int i = 0; i < result_count(s->op); i++)
    slices[i] = build_strided_slice(im->b, tuple[i], dim, start, step, count);
}

// Applies the op's body element by element. `combined` may be either operand.
static bool combine(Importer *im, const Source *s, const Value *left, const Value *right,
                    Value *combined) {
  int count = result_count(s->op);
  g_autofree Value *arguments = g_new(Value, 2 * (gsize)count);
  g_autofree Shape *shapes = g_new(Shape, count);
  for (int i = 0; i < count; i++) {
    arguments[i] = left[i];
    arguments[count + i] = right[i];
    shapes[i] = shape_retyped(source_shape(im, right[0]), dtype_of(s->inputs[count + i]));
  }
  return apply_body(im, s->op, arguments, 2 * count, shapes, count, combined);
}

// Reduces `size` neighbours at distance `dilation` along `dim`, at `count` places `stride` apart.
// Spans of 1, 2, 4, ... elements are built by doubling, and the bits of `size` select among them.
static bool reduce_along(Importer *im, const Source *s, Value *tuple, int dim, int64_t size,
                         int64_t dilation, int64_t stride, int64_t count) {
  g_autofree Value *spans = copy_tuple(s, tuple);
  g_autofree Value *piece = copy_tuple(s, tuple);
  int64_t done = 0;
  for (int64_t span = 1;; span *= 2) {
    if (size & span) {
      slice_tuple(im, s, spans, dim, done * dilation, stride, count, done ? piece : tuple);
      if (done && !combine(im, s, tuple, piece, tuple))
        return false;
      done += span;
    }
    if (done == size)
      return true;
    int64_t shift = span * dilation, left = source_shape(im, spans[0]).dims[dim] - shift;
    slice_tuple(im, s, spans, dim, shift, 1, left, piece);
    slice_tuple(im, s, spans, dim, 0, 1, left, spans);
    if (!combine(im, s, spans, piece, spans))
      return false;
  }
}

// Combines pairs of neighbours until one element is left. At an odd length, the last element goes
// into `tail`: [a b c d e] becomes [ab cd] and e, then abcd and e, then abcde.
static bool reduce_by_halves(Importer *im, const Source *s, Value *tuple, int dim) {
  g_autofree Value *piece = copy_tuple(s, tuple);
  g_autofree Value *tail = NULL;
  for (int64_t size = source_shape(im, tuple[0]).dims[dim]; size > 1; size /= 2) {
    if (size % 2) {
      slice_tuple(im, s, tuple, dim, size - 1, 1, 1, piece);
      if (!tail)
        tail = copy_tuple(s, piece);
      else if (!combine(im, s, piece, tail, tail))
        return false;
    }
    slice_tuple(im, s, tuple, dim, 1, 2, size / 2, piece);
    slice_tuple(im, s, tuple, dim, 0, 2, size / 2, tuple);
    if (!combine(im, s, tuple, piece, tuple))
      return false;
  }
  return !tail || combine(im, s, tuple, tail, tuple);
}

static bool is_iota_along(Value x, int dim) {
  int from_end = rank_of(x) - dim;
  Op op = defining_op(x);
  if (op_kind(op) == OP_BROADCAST)
    op = defining_op(x = operand(op, 0));
  return op_kind(op) == OP_IOTA && rank_of(x) - attr_dim(op, rank_of(x)) == from_end;
}

static bool build_argmax(Importer *im, Source *s, const Ints *dims) {
  Builder *b = im->b;
  bool smallest;
  if (s->count != 4 || dims->count != 1 || !body_is_argmax(s->op, &smallest))
    return false;
  Value x = s->inputs[0];
  int dim = (int)dims->at[0];
  DType index = dtype_of(s->inputs[1]);
  if (!is_iota_along(s->inputs[1], dim) || (index != SHARDC_I32 && index != SHARDC_I64) ||
      !is_identity(smallest ? OP_MIN : OP_MAX, s->inputs[2]) || !is_identity(OP_ADD, s->inputs[3]))
    return false;
  MlirContext context = b->program->context;
  s->results[0] = build_reduce(b, smallest ? "min" : "max", x, 1U << dim, false);
  s->results[1] =
      build(b, OP_ARGMAX, VALUES(x), shape_retyped(source_shape(im, s->results[0]), index),
            ATTRS(number_attr(b, "dim", dim), {"smallest", flag_attr(context, smallest)}));
  return true;
}

static bool all_bodies_known(const Source *s) {
  for (int i = 0; i < result_count(s->op); i++)
    if (!reducer_named(body_combiner(s->op, i)))
      return false;
  return true;
}

static bool convert_reduce(Importer *im, Source *s) {
  if (!body_lifts(im, s->op))
    return convert_to_custom(im, s);
  Builder *b = im->b;
  Ints dims;
  unsigned mask = 0;
  if (!check_inputs(im, s) || !read_ints(s->op, "dimensions", &dims) ||
      !claim_dims(s->op, "dimensions", &dims, rank_of(s->inputs[0]), &mask))
    return false;
  int count = result_count(s->op);
  const Value *initial = s->inputs + count;
  Shape shape = source_shape(im, s->inputs[0]), reduced = shape_reduced(shape, mask, false);
  if (shape_elements(&shape) == 0) {
    for (int i = 0; i < count; i++)
      s->results[i] = build_broadcast(b, initial[i], reduced);
    return true;
  }
  if (all_bodies_known(s)) {
    for (int i = 0; i < count; i++) {
      const Reducer *reducer = reducer_named(body_combiner(s->op, i));
      Value x = build_reduce(b, reducer->kind, s->inputs[i], mask, false);
      s->results[i] = with_initial(b, reducer, x, initial[i]);
    }
    return true;
  }
  if (build_argmax(im, s, &dims))
    return true;
  for (int d = 0; d < shape.rank; d++)
    if (mask >> d & 1 && size_symbols(shape.dims[d]))
      return op_error(s->op, "can only add, multiply or take an extreme along a variable size");
  memcpy(s->results, s->inputs, count * sizeof(Value));
  for (int d = shape.rank - 1; d >= 0; d--)
    if (mask >> d & 1 && !reduce_by_halves(im, s, s->results, d))
      return false;
  for (int i = 0; i < count; i++)
    s->results[i] = build_reshape(b, s->results[i], reduced);
  return combine(im, s, initial, s->results, s->results);
}

typedef struct {
  Ints size, stride, dilation, input_dilation, low, high;
} Window;

// A running reduction is a window as long as its dimension, which starts or ends at each element.
static bool build_scan(Importer *im, Source *s, const Window *w) {
  const Reducer *reducer = s->count == 2 ? reducer_named(body_combiner(s->op, 0)) : NULL;
  if (!reducer || !is_identity(reducer->op, s->inputs[1]))
    return false;
  Shape shape = source_shape(im, s->inputs[0]);
  int dim = -1;
  for (int d = 0; d < shape.rank; d++) {
    int64_t size = w->size.at[d], low = w->low.at[d], high = w->high.at[d];
    if (w->stride.at[d] != 1 || w->dilation.at[d] != 1 || w->input_dilation.at[d] != 1 ||
        MIN(low, high) != 0 || MAX(low, high) != size - 1 ||
        (size > 1 && (size != shape.dims[d] || dim >= 0)))
      return false;
    dim = size > 1 ? d : dim;
  }
  if (dim < 0)
    return false;
  Builder *b = im->b;
  s->results[0] = build(b, OP_SCAN, VALUES(s->inputs[0]), shape,
                        ATTRS(text_attr(b, "kind", reducer->kind), number_attr(b, "dim", dim),
                              {"reverse", flag_attr(b->program->context, w->high.at[dim] > 0)}));
  return true;
}

// How many windows fit into a dimension.
static int64_t window_count(int64_t length, int64_t size, int64_t dilation, int64_t stride) {
  if (length == 0 || size - 1 > (length - 1) / dilation)
    return 0;
  return (length - 1 - (size - 1) * dilation) / stride + 1;
}

static bool read_window(Op op, int rank, Window *w) {
  return read_per_dim(op, "window_dimensions", rank, 1, false, &w->size) &&
         read_per_dim(op, "window_strides", rank, 1, true, &w->stride) &&
         read_per_dim(op, "window_dilations", rank, 1, true, &w->dilation) &&
         read_per_dim(op, "base_dilations", rank, 1, true, &w->input_dilation) &&
         read_padding(op, rank, &w->low, &w->high);
}

// All the windows that fit into an image, which has been padded already.
static Pooling windows_within(Shape image, const Window *w) {
  Pooling p = {image, image};
  for (int d = 0; d < image.rank; d++) {
    p.along[d] = (PoolWindow){w->size.at[d], w->stride.at[d], 0, w->dilation.at[d]};
    p.pooled.dims[d] =
        window_count(image.dims[d], w->size.at[d], w->dilation.at[d], w->stride.at[d]);
  }
  return p;
}

static bool all_bodies_pool(const Source *s) {
  for (int i = 0; i < result_count(s->op); i++)
    if (g_strcmp0(body_combiner(s->op, i), "product") == 0)
      return false;
  return all_bodies_known(s);
}

static bool convert_reduce_window(Importer *im, Source *s) {
  if (!body_lifts(im, s->op))
    return convert_to_custom(im, s);
  if (!check_inputs(im, s))
    return false;
  int rank = rank_of(s->inputs[0]), count = result_count(s->op);
  Window w;
  if (!read_window(s->op, rank, &w))
    return false;
  if (build_scan(im, s, &w))
    return true;
  const Value *initial = s->inputs + count;
  Ints interior = w.input_dilation;
  for (int d = 0; d < rank; d++)
    interior.at[d]--;
  for (int i = 0; i < count; i++) {
    s->results[i] = build_padded(im, s->op, s->inputs[i], initial[i], &w.low, &w.high, &interior);
    if (!s->results[i].ptr)
      return false;
  }
  Pooling p = windows_within(source_shape(im, s->results[0]), &w);
  for (int d = 0; d < MIN(rank, s->shape.rank); d++)
    if (size_symbols(p.image.dims[d])) {
      p.pooled.dims[d] = s->shape.dims[d];
      if (!all_bodies_pool(s) && (w.size.at[d] > 1 || w.stride.at[d] > 1))
        return op_error(s->op, "can only add or take an extreme along a variable size");
    }
  if (all_bodies_pool(s) && shape_elements(&p.pooled)) {
    for (int i = 0; i < count; i++) {
      const Reducer *reducer = reducer_named(body_combiner(s->op, i));
      Value pooled = build_pool(im->b, reducer->kind, s->results[i], &p);
      s->results[i] = with_initial(im->b, reducer, pooled, initial[i]);
    }
    return true;
  }
  for (int d = rank - 1; d >= 0; d--) {
    int64_t places = p.pooled.dims[d];
    if (!reduce_along(im, s, s->results, d, places ? w.size.at[d] : 1, w.dilation.at[d],
                      w.stride.at[d], places))
      return false;
  }
  return combine(im, s, initial, s->results, s->results);
}

// Negative padding crops the image, and zeros fill the result up again. Where the last of a tie
// wins, the first does in the mirror image. XLA's CPU visits a padded window in an order of its
// own, so that form is left to XLA.
static bool convert_select_and_scatter(Importer *im, Source *s) {
  bool smallest, last_wins;
  if (!body_selects_extreme(s->op, &smallest, &last_wins))
    return convert_to_custom(im, s);
  Builder *b = im->b;
  Value x = s->inputs[0], source = s->inputs[1], initial = s->inputs[2];
  Shape image = source_shape(im, x), padded = image;
  Window w;
  if (!read_window(s->op, image.rank, &w))
    return false;
  for (int d = 0; d < image.rank; d++)
    padded.dims[d] = CLAMP(image.dims[d] + w.low.at[d] + w.high.at[d], 0, MAX_ELEMENTS);
  Pooling p = windows_within(padded, &w);
  for (int d = 0; d < MIN(image.rank, rank_of(s->inputs[1])); d++)
    if (size_symbols(image.dims[d]))
      p.pooled.dims[d] = source_shape(im, s->inputs[1]).dims[d];
  p.image = image;
  if (!check_shape(im, s->op, "a source", source_shape(im, source), p.pooled) ||
      !check_shape(im, s->op, "an initial value", source_shape(im, initial), (Shape){image.type}))
    return false;
  Ints mirrored = {0}, before = {0}, after = {0};
  bool is_cropped = false;
  for (int d = 0; d < image.rank; d++) {
    int64_t low = w.low.at[d], high = w.high.at[d];
    bool mirrors = last_wins && w.size.at[d] > 1 && p.pooled.dims[d] > 0;
    if ((last_wins && MAX(low, high) > 0) ||
        (size_symbols(image.dims[d]) && (mirrors || MIN(low, high) < 0)))
      return convert_to_custom(im, s);
    if (mirrors) { // the last window has to end where the image does
      high = (p.pooled.dims[d] - 1) * w.stride.at[d] + w.size.at[d] - low - image.dims[d];
      mirrored.at[mirrored.count++] = d;
    }
    before.at[d] = MAX(-low, 0);
    after.at[d] = MAX(-high, 0);
    p.along[d].low = MAX(low, 0);
    if (!before.at[d] && !after.at[d])
      continue;
    is_cropped = true;
    p.image.dims[d] -= before.at[d] + after.at[d];
    if (p.image.dims[d] <= 0)
      return convert_to_custom(im, s);
    x = build_slice(b, x, d, before.at[d], p.image.dims[d]);
  }
  x = build_reverse(b, x, &mirrored);
  Value offsets = skip_padding(b, build_pool_argmax(b, x, &p, smallest, true), &p);
  Value sums = build_unpool(b, build_reverse(b, source, &mirrored), offsets, &p);
  sums = build_reverse(b, sums, &mirrored);
  if (is_cropped)
    sums = build_pad(b, sums, build_scalar(b, image.type, 0), before.at, after.at,
                     (int64_t[MAX_RANK]){0}, image);
  s->results[0] = with_initial(b, reducer_named("sum"), sums, initial);
  return true;
}

// Whether the window is the whole `size`, and ends at each element or, in reverse, starts there.
static bool is_running(SizeAlgebra *a, const VariableWindow *w, SizeExpr size, bool is_reverse) {
  SizeExpr one = expr_constant(a, 1);
  return exprs_are_equal(a, w->size, size) && w->stride == one && w->dilation == one &&
         w->input_dilation == one &&
         exprs_are_equal(a, is_reverse ? w->low : w->high, expr_constant(a, 0)) &&
         exprs_are_equal(a, is_reverse ? w->high : w->low, expr_with(a, EXPR_SUB, size, 1));
}

static bool is_positive(SizeAlgebra *a, SizeExpr x, int64_t *number) {
  return x && !x->variables && expr_is_fixed(a, x, number) && *number > 0;
}

// JAX's reduce_window where a size decides the window or the padding, as in cumsum and in "SAME"
// pooling. Its attributes are operands, and its body is a function.
static bool convert_variable_window(Importer *im, Source *s) {
  Builder *b = im->b;
  g_autoptr(GPtrArray) bodies = g_ptr_array_new();
  add_callees(im, s->op, bodies);
  const Reducer *reducer =
      im->sizes && bodies->len == 1 && op_block((Op){bodies->pdata[0]}, 0).ptr
          ? reducer_named(collective_body_combiner((Op){bodies->pdata[0]}, s->shape.type))
          : NULL;
  Value x = s->inputs[0], initial = s->inputs[1];
  int rank = s->shape.rank;
  if (!reducer || !is_identity(reducer->op, initial) || rank_of(x) != rank)
    return op_error(s->op, "can only add, multiply or take an extreme in windows that vary");
  SizeAlgebra *a = &im->sizes->algebra;
  VariableWindow windows[MAX_RANK];
  if (!read_pooling_windows(im, s->op, rank, windows))
    return false;
  Window w = {{rank}, {rank}, {rank}, {rank}, {rank}, {rank}};
  Ints interior = {rank};
  bool pools = false;
  for (int d = 0; d < rank; d++) {
    VariableWindow *own = &windows[d];
    SizeExpr size = expr_of_size(a, s->shape.dims[d]);
    bool is_reverse = is_running(a, own, size, true);
    if (is_reverse || is_running(a, own, size, false)) {
      x = build(b, OP_SCAN, VALUES(x), source_shape(im, x),
                ATTRS(text_attr(b, "kind", reducer->kind), number_attr(b, "dim", d),
                      {"reverse", flag_attr(b->program->context, is_reverse)}));
      w.size.at[d] = w.stride.at[d] = w.dilation.at[d] = 1;
      continue;
    }
    if (!is_positive(a, own->size, &w.size.at[d]) ||
        !is_positive(a, own->stride, &w.stride.at[d]) ||
        !is_positive(a, own->dilation, &w.dilation.at[d]) ||
        !is_positive(a, own->input_dilation, &w.input_dilation.at[d]))
      return op_error(s->op, "has a window that varies with a size, which only a running sum, "
                             "product or extreme may have");
    if (!fix_padding(im, s, own, d, s->shape.dims[d], d, initial, &x))
      return false;
    w.low.at[d] = own->low->number;
    w.high.at[d] = own->high->number;
    interior.at[d] = own->input_dilation->number - 1;
    pools |= w.size.at[d] > 1 || w.stride.at[d] > 1;
  }
  if (pools && reducer->op == OP_MUL)
    return op_error(s->op, "can only add or take an extreme along a variable size");
  if (!(x = build_padded(im, s->op, x, initial, &w.low, &w.high, &interior)).ptr)
    return false;
  Pooling p = windows_within(source_shape(im, x), &w);
  p.pooled = s->shape;
  s->results[0] = pools ? build_pool(b, reducer->kind, x, &p) : x;
  return true;
}

// JAX's cumsum for a GPU. The body returns its result twice: as the element, and as the carry.
static bool convert_chlo_scan(Importer *im, Source *s) {
  const Reducer *reducer = reducer_named(scan_body_combiner(s->op));
  if (!reducer || s->count != 2)
    return convert_to_custom(im, s);
  Builder *b = im->b;
  Shape shape = source_shape(im, s->inputs[0]);
  int dim;
  if (!read_dim(s->op, "dimension", shape.rank, &dim) ||
      !check_shape(im, s->op, "an initial value", source_shape(im, s->inputs[1]),
                   shape_reduced(shape, 1U << dim, false)))
    return false;
  MlirAttribute order = attr(s->op, "is_reverse");
  bool is_reverse = order.ptr && mlirAttributeIsABool(order) && mlirBoolAttrGetValue(order);
  Value x = s->inputs[0], initial = s->inputs[1];
  Value scan = build(b, OP_SCAN, VALUES(x), shape,
                     ATTRS(text_attr(b, "kind", reducer->kind), number_attr(b, "dim", dim),
                           {"reverse", flag_attr(b->program->context, is_reverse)}));
  Value first = build_reshape(b, initial, shape_reduced(shape, 1U << dim, true));
  s->results[0] = with_initial(b, reducer, scan, first);
  s->results[1] =
      with_initial(b, reducer, build_reduce(b, reducer->kind, x, 1U << dim, false), initial);
  return true;
}

const Converter reduction_converters[] = {
    {"stablehlo.reduce", convert_reduce, ANY, ANY, 1, PROMOTES},
    {"stablehlo.reduce_window", convert_reduce_window, ANY, ANY, 1, PROMOTES},
    {"stablehlo.select_and_scatter", convert_select_and_scatter, 3, 1, 2},
    {"stablehlo.custom_call @stablehlo.dynamic_reduce_window", convert_variable_window, 7, 1},
    {"chlo.scan", convert_chlo_scan, ANY, ANY, 1},
    {NULL},
};
