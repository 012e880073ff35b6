// In training, the planner sees max-pooling as an argmax over each window and a lookup of that
// element. This puts it together again, and its gradient too:
//
//   image "bcAB" - pads, windows, transposes - "bcABMN" - reshape - rows - argmax, gather
//
// A and B are the places of the windows, and M and N the offsets within one. The gradient scatters
// into rows of zeros, and then undoes each step. Both ways are followed from the rows to the image.
#include "lib/ir/constant.h"
#include "lib/ops/lookup.h"
#include "lib/ops/match.h"
#include "passes/export_fx/kernel_op.h"
#include "passes/export_fx/steps.h"
#include "passes/export_fx/windows.h"

#include <math.h>

enum { SIDES = 2 };
static const char PLACES[] = "AB", OFFSETS[] = "MN", IMAGE[] = "bcAB";

typedef struct {
  int64_t places[SIDES], widths[SIDES], strides[SIDES], padding[SIDES];
} PoolGeometry;

typedef struct {
  Value value; // how far the way has been followed
  Term term;   // of that value
  PoolGeometry geometry;
  bool is_resized[SIDES];
} PoolTrace;

static bool follow_transpose(PoolTrace *t, Op op, bool is_gradient) {
  Ints dims = attr_ints(op, "dims");
  PoolTrace old = *t;
  for (int i = 0; i < dims.count; i++) {
    int dim = (int)(dims.at[i] + dims.count) % dims.count;
    t->term[is_gradient ? i : dim] = old.term[is_gradient ? dim : i];
  }
  return true;
}

// Windows that tile the image are a reshape, along one side or both.
static bool follow_tiles(PoolTrace *t, Shape from, Shape to) {
  for (int side = SIDES - 1; side >= 0 && from.rank > to.rank; side--) {
    int dim = term_find(t->term, PLACES[side]);
    if (t->term[dim + 1] != OFFSETS[side] ||
        to.dims[MAX(0, to.rank - from.rank + dim + 1)] != from.dims[dim] * from.dims[dim + 1])
      continue;
    t->geometry.strides[side] = from.dims[dim + 1];
    from.dims[dim] *= from.dims[dim + 1];
    from = shape_reduced(from, 2U << dim, false);
    term_drop(t->term, 2U << dim);
  }
  return same_dims(&from, &to);
}

static bool follow_windows(Program *program, PoolTrace *t, Op op) {
  WindowGrid grid;
  if (!match_windows(program, op, &grid) || grid.dilation != 1)
    return false;
  Equation equation = equation_of(op);
  Term term = "";
  for (const char *letter = equation.inputs[0]; *letter; letter++)
    term_append(term,
                t->term[term_find(equation.output,
                                  term_has(equation.output, *letter) ? *letter : grid.place)]);
  int side = term_find(PLACES, term[grid.dim]);
  if (side < 0 || t->term[term_find(equation.output, grid.offset)] != OFFSETS[side])
    return false;
  t->geometry.strides[side] = grid.stride;
  memcpy(t->term, term, sizeof term);
  return true;
}

// Each side may be padded or cropped once. `grows` says that the windows lie in the larger tensor.
static bool follow_resizing(PoolTrace *t, Op op, Shape from, Shape to, bool grows) {
  bool is_pad = op_kind(op) == OP_PAD;
  Ints low = attr_ints(op, is_pad ? "low" : "start"), high = attr_ints(op, "high");
  Ints gaps = attr_ints(op, is_pad ? "interior" : "step");
  double fill;
  if (is_pad && !(is_uniform_constant(operand(op, 1), &fill) && fill == (grows ? -INFINITY : 0)))
    return false;
  for (int dim = 0; dim < from.rank; dim++) {
    if (low.at[dim] < 0 || (low.at[dim] && !grows) || (is_pad && high.at[dim] < 0) ||
        (gaps.count && gaps.at[dim] != !is_pad))
      return false;
    if (from.dims[dim] == to.dims[dim])
      continue;
    int side = term_find(PLACES, t->term[dim]);
    if (side < 0 || term_has(t->term, OFFSETS[side]) || t->is_resized[side])
      return false;
    t->is_resized[side] = true;
    t->geometry.padding[side] = low.at[dim];
  }
  return true;
}

static bool scatters_into_zeros(Op op) {
  return op_kind(op) == OP_SCATTER && attr_is(op, "kind", "sum") && is_zeros(operand(op, 0));
}

// Goes one op further towards the image, or its gradient. After a failure, `t` is of no use.
static bool follow(Program *program, PoolTrace *t, bool is_gradient) {
  Op op = is_gradient ? only_user(t->value) : defining_op(t->value);
  OpKind kind = op_kind(op);
  bool is_lookup = is_gradient ? scatters_into_zeros(op) : kind == OP_GATHER;
  if (!is_lookup && kind != OP_TRANSPOSE && kind != OP_RESHAPE && kind != OP_PAD &&
      kind != OP_SLICE)
    return false;
  if (is_gradient && !same_value(operand(op, is_lookup), t->value))
    return false;
  Shape from = shape_of(program, t->value);
  t->value = is_gradient ? result(op, 0) : operand(op, 0);
  Shape to = shape_of(program, t->value);
  if (!*t->term) {
    Shape places = shape_reduced(from, 1U << 4, false), kept = shape_reduced(to, 3U << 4, false);
    g_snprintf(t->term, sizeof(Term), "%s%s", IMAGE, OFFSETS);
    t->geometry = (PoolGeometry){{to.dims[2], to.dims[3]}, {to.dims[4], to.dims[5]}};
    return kind == OP_RESHAPE && to.rank == 6 && same_dims(&places, &kept);
  }
  return is_lookup              ? follow_windows(program, t, op)
         : kind == OP_TRANSPOSE ? follow_transpose(t, op, is_gradient)
         : kind == OP_RESHAPE   ? follow_tiles(t, from, to)
                                : follow_resizing(t, op, from, to, (kind == OP_PAD) != is_gradient);
}

// PyTorch pads both ends alike, by at most half a window, and takes all windows that fit.
static bool suits_pytorch(Program *program, const PoolTrace *t) {
  const PoolGeometry *g = &t->geometry;
  Shape image = shape_of(program, t->value);
  bool suits = g_str_equal(t->term, IMAGE) && shape_elements(&image) > 0;
  for (int side = 0; side < SIDES && suits; side++) {
    int64_t reach = (g->places[side] - 1) * g->strides[side] + g->widths[side];
    int64_t spare = image.dims[2 + side] + 2 * g->padding[side] - reach;
    suits = spare >= 0 && spare < g->strides[side] && 2 * g->padding[side] <= g->widths[side];
  }
  return suits;
}

// Whether a gather or a scatter takes one element of each row.
static bool picks_from_rows(Op lookup) {
  Equation e = equation_of(lookup);
  return e.count == 2 && g_str_equal(e.inputs[1], e.output) &&
         g_str_has_prefix(e.inputs[0], e.output) && strlen(e.inputs[0]) == strlen(e.output) + 1;
}

static void form_gradient(Program *program, const PoolTrace *pool, Op kernel, Op scatter,
                          const char *keywords) {
  for (PoolTrace t = {result(scatter, 0)}; follow(program, &t, true);) {
    if (!g_str_equal(t.term, IMAGE) || !same_type(t.value, pool->value) ||
        memcmp(&t.geometry, &pool->geometry, sizeof t.geometry) != 0)
      continue;
    Builder b = builder_before(program, defining_op(t.value));
    Shape image = shape_of(program, t.value);
    g_autofree char *sized =
        g_strdup_printf("%s, 'size': [%" G_GINT64_FORMAT ", %" G_GINT64_FORMAT "]", keywords,
                        image.dims[2], image.dims[3]);
    Op gradient = build_kernel_op(&b, "shardc.max_pool_gradient", sized,
                                  VALUES(operand(scatter, 1), result(kernel, 1)), &image, 1);
    replace_uses(t.value, result(gradient, 0));
    return;
  }
}

static void append_sides(GString *out, const char *name, const int64_t *values) {
  g_string_append_printf(out, ", '%s': [%" G_GINT64_FORMAT ", %" G_GINT64_FORMAT "]", name,
                         values[0], values[1]);
}

static void form_max_pool(Program *program, Op argmax) {
  Value rows = operand(argmax, 0), index = result(argmax, 0);
  if (rank_of(rows) != 5 || rank_of(index) != 4 || attr_dim(argmax, 5) != 4 ||
      attr_flag(argmax, "smallest") || !dtype_is_float(dtype_of(rows)))
    return;
  PoolTrace pool = {0};
  for (PoolTrace t = {rows}; follow(program, &t, false);)
    pool = suits_pytorch(program, &t) ? t : pool;
  if (!pool.value.ptr)
    return;
  g_autoptr(GString) keywords = g_string_new("'ceil_mode': false, 'dilation': [1, 1]");
  append_sides(keywords, "kernel_size", pool.geometry.widths);
  append_sides(keywords, "stride", pool.geometry.strides);
  append_sides(keywords, "padding", pool.geometry.padding);
  Builder b = builder_before(program, argmax);
  Shape shape = shape_of(program, index);
  Op kernel = build_kernel_op(
      &b, "aten.max_pool2d_with_indices", keywords->str, VALUES(pool.value),
      SHAPES(shape_retyped(shape, dtype_of(rows)), shape_retyped(shape, SHARDC_I64)));
  FOR_EACH_USE(use, index) {
    Op user = use_owner(use);
    if (op_kind(user) == OP_GATHER && same_value(operand(user, 0), rows) && picks_from_rows(user))
      replace_uses(result(user, 0), result(kernel, 0));
    else if (scatters_into_zeros(user) && same_type(result(user, 0), rows) && picks_from_rows(user))
      form_gradient(program, &pool, kernel, user, keywords->str);
  }
}

void form_max_pools(Program *program) {
  g_autoptr(GArray) ops = ops_of_kind(program, OP_ARGMAX);
  FOR_EACH_ITEM(Op, op, ops) {
    form_max_pool(program, *op);
  }
  erase_unused_ops(mlirModuleGetBody(program->module));
}
