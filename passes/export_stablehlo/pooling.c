// Pooling becomes reduce_window, and the gradient of an extreme select_and_scatter.
#include "lib/ops/pooling.h"
#include "lib/ops/localization.h"
#include "passes/export_stablehlo/exporter.h"

static bool spell_pool(Builder *b, Op op, Value *results) {
  Pooling p = pooling_of(b->program, op);
  const char *kind = attr_string(op, "kind");
  DType type = g_str_equal(kind, "sum") ? dtype_computed(p.image.type) : p.image.type;
  Value x = build_cast(b, operand(op, 0), type);
  int64_t padding[MAX_RANK][2] = {0};
  bool crops = false;
  for (int dim = 0; dim < p.image.rank; dim++) {
    int64_t overhang = pool_overhang(&p, dim);
    padding[dim][0] = p.along[dim].low;
    padding[dim][1] = MAX(overhang, 0);
    crops |= p.along[dim].low < 0 || overhang <= -p.along[dim].stride;
  }
  if (crops) {
    x = build_fitted_image(b, x, build_identity(b, combiner_parse(kind), type), &p);
    memset(padding, 0, sizeof padding);
  }
  Value pooled = build_reduction(
      b, "stablehlo.reduce_window", kind, x, shape_retyped(p.pooled, type),
      ATTRS({"window_dimensions", attr(op, "window")}, {"window_strides", attr(op, "strides")},
            {"window_dilations", attr(op, "dilation")},
            table_attr(b, "padding", *padding, p.image.rank, 2)));
  results[0] = build_cast(b, pooled, p.pooled.type);
  return true;
}

static bool spell_pool_argmax(Builder *b, Op op, Value *results) {
  results[0] = build_by_offsets(b, op);
  return true;
}

// Sums over the values with a stride's gaps between them, as JAX writes this gradient.
static Value build_spread_sums(Builder *b, Op op, const Pooling *p) {
  Value x = build_cast(b, operand(op, 0), dtype_computed(p->pooled.type));
  Shape spread = shape_of(b->program, x), shape = shape_retyped(p->image, spread.type);
  int64_t low[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
  for (int dim = 0; dim < shape.rank; dim++) {
    low[dim] = pool_span(p->along[dim]) - 1 - p->along[dim].low;
    gaps[dim] = p->along[dim].stride - 1;
    spread.dims[dim] = shape.dims[dim] + pool_span(p->along[dim]) - 1;
  }
  x = build_placed(b, x, build_scalar(b, spread.type, 0), low, gaps, spread);
  x = build_reduction(
      b, "stablehlo.reduce_window", "sum", x, shape,
      ATTRS({"window_dimensions", attr(op, "window")}, {"window_dilations", attr(op, "dilation")}));
  return build_cast(b, x, p->image.type);
}

static bool selects_by_comparison(Program *program, Op argmax, const Pooling *p) {
  if (op_kind(argmax) != OP_POOL_ARGMAX || !attr_flag(argmax, "by_comparison"))
    return false;
  Pooling own = pooling_of(program, argmax);
  for (int dim = 0; dim < p->image.rank; dim++)
    if (p->along[dim].dilation != 1)
      return false;
  return same_pooling(&own, p) && own.image.type == p->image.type;
}

// The op's own padding would not take part in the comparisons, so the image is padded first.
static Value build_select_and_scatter(Builder *b, Op op, Op argmax, const Pooling *p) {
  bool smallest = attr_flag(argmax, "smallest");
  DType type = dtype_computed(p->image.type);
  Value x = build_fitted_image(b, build_cast(b, operand(argmax, 0), type),
                               build_identity(b, smallest ? COMBINE_MIN : COMBINE_MAX, type), p);
  Value zero = build_scalar(b, type, 0);
  Op hlo = build_named(
      b, "stablehlo.select_and_scatter", VALUES(x, build_cast(b, operand(op, 0), type), zero),
      COUNTED(MlirType, type_of(x)),
      ATTRS({"window_dimensions", attr(op, "window")}, {"window_strides", attr(op, "strides")}), 2);
  for (int region = 0; region < 2; region++) {
    Builder inner = *b;
    MlirBlock block = enter_region(&inner, hlo, region);
    Value left = mlirBlockAddArgument(block, type_of(zero), b->location);
    Value right = mlirBlockAddArgument(block, type_of(zero), b->location);
    build_return(&inner,
                 VALUES(region ? build_binary(&inner, OP_ADD, left, right)
                               : build_compare(&inner, smallest ? "le" : "ge", left, right)));
  }
  return build_cast(b, build_unfitted_image(b, result(hlo, 0), p), p->image.type);
}

static bool spell_unpool(Builder *b, Op op, Value *results) {
  Pooling p = pooling_of(b->program, op);
  Op argmax = operand_count(op) > 1 ? defining_op(operand(op, 1)) : NO_OP;
  results[0] = operand_count(op) == 1 ? build_spread_sums(b, op, &p)
               : selects_by_comparison(b->program, argmax, &p)
                   ? build_select_and_scatter(b, op, argmax, &p)
                   : build_by_offsets(b, op);
  return true;
}

const Spelling pooling_spellings[] = {
    {OP_POOL, spell_pool},
    {OP_POOL_ARGMAX, spell_pool_argmax},
    {OP_UNPOOL, spell_unpool},
    {0},
};
