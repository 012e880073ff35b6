// The pooling ops become PyTorch's kernels, which take an image of [batch, channels] and two or
// three pooled dimensions. A tensor in another order is a view of that. Integers, and windows that
// PyTorch lacks, take one slice for each offset.
//
// PyTorch's kernel gives the maxima together with their indices in the image. Its gradient takes
// those indices, so the offsets between the two are never computed unless something else reads
// them.
#include "lib/ops/pooling.h"
#include "lib/ops/gradient.h"
#include "lib/ops/localization.h"
#include "passes/export_fx/kernel_op.h"
#include "passes/export_fx/steps.h"

enum { FIRST_SIDE = 2, MOST_SIDES = 3 };

typedef struct {
  Builder *b;
  Pooling own;             // as the op has it
  Pooling fitted;          // the same, on an image that is padded first if PyTorch cannot pad it
  Pooling kernel;          // that, in PyTorch's order
  int64_t order[MAX_RANK]; // the dimensions in that order
  bool is_fitted, ceil_mode;
} KernelPooling;

// PyTorch pads both ends alike, by at most half a window. It takes all windows that fit, or with
// `ceil_mode` all that start before the padding at the end.
static bool pytorch_pads(const Pooling *p, bool ceil_mode) {
  for (int dim = 0; dim < p->image.rank; dim++) {
    PoolWindow w = p->along[dim];
    int64_t size = p->image.dims[dim], room = size + 2 * w.low - pool_span(w);
    int64_t count = (room + (ceil_mode ? w.stride - 1 : 0)) / w.stride + 1;
    count -= ceil_mode && (count - 1) * w.stride >= size + w.low;
    if (w.low < 0 || 2 * w.low > w.size || size < pool_span(w) || count != p->pooled.dims[dim])
      return false;
  }
  return true;
}

static Shape in_kernel_order(const KernelPooling *k, Shape shape) {
  int sides = __builtin_popcount(pooled_dims(&k->own)), others = shape.rank - sides;
  Shape ordered = {shape.type, FIRST_SIDE + MAX(sides, 2), {1, 1, 1, 1, 1}};
  for (int i = 0; i < shape.rank; i++)
    ordered.dims[i < others ? MIN(i, 1) : i + ordered.rank - shape.rank] *= shape.dims[k->order[i]];
  return ordered;
}

static KernelPooling kernel_pooling(Builder *b, Op op) {
  KernelPooling k = {b, pooling_of(b->program, op)};
  k.ceil_mode = !pytorch_pads(&k.own, false) && pytorch_pads(&k.own, true);
  // An offset that PyTorch has not chosen may point to the padding, which then needs a place.
  k.is_fitted = !pytorch_pads(&k.own, k.ceil_mode) || operand_count(op) > 1;
  k.ceil_mode &= !k.is_fitted;
  k.fitted = k.is_fitted ? fitted_pooling(k.own) : k.own;
  int rank = k.own.image.rank;
  for (int pooled = 0, count = 0; pooled < 2; pooled++)
    for (int dim = 0; dim < rank; dim++)
      if ((int)(pooled_dims(&k.own) >> dim & 1) == pooled)
        k.order[count++] = dim;
  k.kernel = (Pooling){in_kernel_order(&k, k.fitted.image), in_kernel_order(&k, k.fitted.pooled)};
  for (int dim = k.kernel.image.rank - 1, i = rank - 1; dim >= 0; dim--, i--)
    k.kernel.along[dim] = i >= 0 && dim >= FIRST_SIDE ? k.fitted.along[k.order[i]] : NO_WINDOW;
  return k;
}

static Value to_kernel(const KernelPooling *k, Value x) {
  return build_reshape(k->b, build_transpose(k->b, x, k->order),
                       in_kernel_order(k, shape_of(k->b->program, x)));
}

static Value from_kernel(const KernelPooling *k, Value x, Shape shape) {
  Shape ordered = shape;
  int64_t back[MAX_RANK] = {0};
  for (int i = 0; i < shape.rank; i++) {
    ordered.dims[i] = shape.dims[k->order[i]];
    back[k->order[i]] = i;
  }
  return build_transpose(k->b, build_reshape(k->b, x, ordered), back);
}

static Value kernel_image(const KernelPooling *k, Value x, Combiner padding) {
  if (k->is_fitted)
    x = build_fitted_image(k->b, x, build_identity(k->b, padding, dtype_of(x)), &k->own);
  return to_kernel(k, x);
}

static void append_sides(GString *out, const char *name, const int64_t *values, int rank) {
  g_string_append_printf(out, ", '%s': [", name);
  for (int dim = FIRST_SIDE; dim < rank; dim++)
    g_string_append_printf(out, "%" G_GINT64_FORMAT "%s", values[dim], dim + 1 < rank ? ", " : "]");
}

// A gradient also learns the size of the image.
static Op build_pool_kernel(const KernelPooling *k, const char *name, bool is_sum, Value x,
                            Value indices, const Shape *shapes, int count) {
  int rank = k->kernel.image.rank;
  int64_t size[MAX_RANK], stride[MAX_RANK], low[MAX_RANK], dilation[MAX_RANK];
  for (int dim = 0; dim < rank; dim++) {
    PoolWindow w = k->kernel.along[dim];
    size[dim] = w.size;
    stride[dim] = w.stride;
    low[dim] = w.low;
    dilation[dim] = w.size > 1 ? w.dilation : 1;
  }
  g_autoptr(GString) keywords =
      g_string_new(k->ceil_mode ? "'ceil_mode': true" : "'ceil_mode': false");
  append_sides(keywords, "kernel_size", size, rank);
  append_sides(keywords, "stride", stride, rank);
  append_sides(keywords, "padding", low, rank);
  if (!is_sum)
    append_sides(keywords, "dilation", dilation, rank);
  if (g_str_has_suffix(name, "gradient"))
    append_sides(keywords, "size", k->kernel.image.dims, rank);
  return build_kernel_op(k->b, name, keywords->str, VALUES(x, indices), shapes, count);
}

static Value negated_if(Builder *b, bool condition, Value x) {
  return condition ? build_unary(b, OP_NEG, x) : x;
}

// Its results are the extremes, and their indices.
static Op build_extremes(const KernelPooling *k, Value x, bool smallest) {
  Shape shape = shape_retyped(k->kernel.pooled, dtype_of(x));
  return build_pool_kernel(k, "shardc.max_pool", false,
                           kernel_image(k, negated_if(k->b, smallest, x), COMBINE_MAX), NO_VALUE,
                           SHAPES(shape, shape_retyped(shape, SHARDC_I64)));
}

static Value build_extreme_values(const KernelPooling *k, Op extremes, bool smallest) {
  return negated_if(k->b, smallest, from_kernel(k, result(extremes, 0), k->own.pooled));
}

static Value offsets_of_indices(const KernelPooling *k, Value indices) {
  Builder *b = k->b;
  Value offsets = NO_VALUE;
  int64_t minor = 1;
  for (int dim = k->kernel.image.rank - 1; dim >= FIRST_SIDE; dim--) {
    Value index = with_integer(b, OP_REM, indices, k->kernel.image.dims[dim]);
    Value step = minus(b, index, build_window_starts(b, &k->kernel, dim));
    step = with_integer(b, OP_DIV, step, k->kernel.along[dim].dilation);
    offsets = plus(b, offsets, with_integer(b, OP_MUL, step, minor));
    indices = with_integer(b, OP_DIV, indices, k->kernel.image.dims[dim]);
    minor *= k->kernel.along[dim].size;
  }
  return from_kernel(k, build_cast(b, offsets, k->own.pooled.type), k->own.pooled);
}

static Value indices_of_offsets(const KernelPooling *k, Value offsets) {
  Value indices = NO_VALUE;
  for (int dim = FIRST_SIDE; dim < k->kernel.image.rank; dim++) {
    indices =
        indices.ptr ? with_integer(k->b, OP_MUL, indices, k->kernel.image.dims[dim]) : indices;
    indices = plus(k->b, indices, build_offset_index(k->b, offsets, &k->kernel, dim));
  }
  return indices;
}

static Value build_gradient(const KernelPooling *k, Value dy, Value indices) {
  Builder *b = k->b;
  DType type = dtype_of(dy);
  dy = indices.ptr ? dy : widened(b, dy);
  Op kernel = build_pool_kernel(
      k, indices.ptr ? "shardc.max_pool_gradient" : "shardc.sum_pool_gradient", !indices.ptr,
      to_kernel(k, dy), indices, SHAPES(shape_retyped(k->kernel.image, dtype_of(dy))));
  Value dx = from_kernel(k, result(kernel, 0), k->fitted.image);
  return build_cast(b, k->is_fitted ? build_unfitted_image(b, dx, &k->own) : dx, type);
}

static bool has_same_windows(const KernelPooling *k, Op op) {
  Pooling p = pooling_of(k->b->program, op);
  return same_pooling(&p, &k->own);
}

// Also replaces the pools of the same extremes, and the gradients that take these offsets.
static Value build_offsets(KernelPooling *k, Op op) {
  Builder *b = k->b, first = *b;
  Value x = operand(op, 0);
  bool smallest = attr_flag(op, "smallest");
  g_autoptr(GArray) users = NEW_ARRAY(Op);
  FOR_EACH_USE(use, x) {
    Op user = use_owner(use);
    if (op_kind(user) == OP_POOL && attr_is(user, "kind", smallest ? "min" : "max") &&
        same_block(user, op) && has_same_windows(k, user)) {
      g_array_append_val(users, user);
      first.before = mlirOperationIsBeforeInBlock(user, first.before) ? user : first.before;
    }
  }
  k->b = &first;
  Op extremes = build_extremes(k, x, smallest);
  FOR_EACH_ITEM(Op, pool, users) {
    replace_uses(result(*pool, 0), build_extreme_values(k, extremes, smallest));
  }
  // Padding that was added beforehand may have won, and is then skipped in the offsets.
  bool may_win = false;
  for (int dim = 0; dim < k->own.image.rank; dim++)
    may_win |= k->is_fitted && k->own.along[dim].low > 0;
  FOR_EACH_USE(use, result(op, 0)) {
    Op user = use_owner(use);
    Builder later = builder_before(b->program, user);
    k->b = &later;
    if (!may_win && op_kind(user) == OP_UNPOOL && use_index(use) == 1 &&
        dtype_is_float(dtype_of(result(user, 0))) && has_same_windows(k, user))
      replace_uses(result(user, 0), build_gradient(k, operand(user, 0), result(extremes, 1)));
  }
  k->b = b;
  Value offsets = offsets_of_indices(k, result(extremes, 1));
  return may_win ? skip_padding(b, offsets, &k->own) : offsets;
}

static Value build_unpooled(const KernelPooling *k, Op op) {
  Builder *b = k->b;
  Value dy = operand(op, 0), offsets = optional_operand(op, 1);
  if (!offsets.ptr)
    return build_gradient(k, dy, NO_VALUE);
  Value is_valid = offsets_in_range(b, offsets, &k->own);
  offsets = to_kernel(k, kept_where(b, is_valid, offsets));
  return build_gradient(k, kept_where(b, is_valid, dy), indices_of_offsets(k, offsets));
}

static Value build_pooled(const KernelPooling *k, Op op) {
  Value x = operand(op, 0);
  bool smallest = attr_is(op, "kind", "min");
  if (!attr_is(op, "kind", "sum"))
    return build_extreme_values(k, build_extremes(k, x, smallest), smallest);
  x = kernel_image(k, widened(k->b, x), COMBINE_SUM);
  Op kernel = build_pool_kernel(k, "shardc.sum_pool", true, x, NO_VALUE,
                                SHAPES(shape_retyped(k->kernel.pooled, dtype_of(x))));
  return build_cast(k->b, from_kernel(k, result(kernel, 0), k->own.pooled), k->own.pooled.type);
}

static bool pytorch_has(Program *program, Op op) {
  Pooling p = pooling_of(program, op);
  bool is_sum = attr_is(op, "kind", "sum") || (op_kind(op) == OP_UNPOOL && operand_count(op) == 1);
  for (int dim = 0; dim < p.image.rank; dim++)
    if (p.along[dim].stride > INT32_MAX || (is_sum && p.along[dim].dilation > 1))
      return false;
  return dtype_is_float(dtype_of(operand(op, 0))) && dtype_bits(dtype_of(operand(op, 0))) >= 16 &&
         !attr_flag(op, "by_comparison") && __builtin_popcount(pooled_dims(&p)) <= MOST_SIDES;
}

static Value build_with_kernels(Builder *b, Op op) {
  KernelPooling k = kernel_pooling(b, op);
  return op_kind(op) == OP_POOL     ? build_pooled(&k, op)
         : op_kind(op) == OP_UNPOOL ? build_unpooled(&k, op)
                                    : build_offsets(&k, op);
}

void form_pools(Program *program) {
  static const OpKind kinds[] = {OP_POOL_ARGMAX, OP_POOL, OP_UNPOOL};
  for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
    g_autoptr(GArray) ops = ops_of_kind(program, kinds[i]);
    FOR_EACH_ITEM(Op, op, ops) {
      Builder b = builder_before(program, *op);
      Shape shape = result_shape(&b, *op, 0);
      if (is_used(result(*op, 0)))
        replace_uses(result(*op, 0), !shape_elements(&shape)     ? build_full(&b, shape, 0)
                                     : pytorch_has(program, *op) ? build_with_kernels(&b, *op)
                                                                 : build_by_offsets(&b, *op));
    }
  }
  erase_unused_ops(mlirModuleGetBody(program->module));
}
