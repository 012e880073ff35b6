// The ops that StableHLO keeps for old producers, each in terms of the ops that replaced it.
#include "passes/import/importer.h"

// The last dimension of a vector or matrix, with the first of another.
static bool convert_plain_dot(Importer *im, Source *s) {
  static const char *const equations[2][2] = {{"k,k->", "k,kn->n"}, {"mk,k->m", "mk,kn->mn"}};
  int left = rank_of(s->inputs[0]), right = rank_of(s->inputs[1]);
  if (MIN(left, right) < 1 || MAX(left, right) > 2)
    return op_error(s->op, "needs vectors or matrices");
  Equation equation;
  equation_parse(equations[left - 1][right - 1], &equation);
  return build_contraction(im, s, &equation);
}

// False for what spmd.einsum lacks, such as a diagonal or `...`.
static bool read_einsum_config(Source *s, Equation *equation) {
  const char *config = attr_string(s->op, "einsum_config");
  if (!config || equation_parse(config, equation) || equation->count != s->count)
    return false;
  unsigned unbound = ~0U;
  for (int i = 0; i < s->count; i++) {
    if ((int)strlen(equation->inputs[i]) != rank_of(s->inputs[i]))
      return false;
    unbound &= dims_missing_from(equation->output, equation->inputs[i]);
  }
  return !unbound;
}

static bool convert_einsum(Importer *im, Source *s) {
  Equation equation;
  if (!read_einsum_config(s, &equation))
    return convert_to_custom(im, s);
  if (s->count == 2)
    return build_contraction(im, s, &equation);
  char *term = equation.inputs[0];
  unsigned summed = dims_missing_from(term, equation.output);
  Value x = build_cast(im->b, s->inputs[0], s->shape.type);
  x = build_reduce(im->b, s->shape.type == SHARDC_I1 ? "max" : "sum", x, summed, false);
  term_drop(term, summed);
  s->results[0] = build_aligned(im->b, x, term, equation.output);
  return true;
}

// It adds leading dimensions, as a compact value has them anyway.
static bool convert_leading_broadcast(Importer *im, Source *s) {
  Shape from = source_shape(im, operand(s->op, 0));
  int added = MAX(0, s->shape.rank - from.rank);
  s->results[0] = s->inputs[0];
  return check_shape(im, s->op, "an operand", from,
                     shape_reduced(s->shape, (1U << added) - 1, false));
}

static bool convert_map(Importer *im, Source *s) {
  if (!body_lifts(im, s->op))
    return convert_to_custom(im, s);
  for (int i = 0; i < s->count; i++) {
    Shape shape = source_shape(im, s->inputs[i]);
    if (!check_shape(im, s->op, "an operand", shape, shape_retyped(s->shape, shape.type)))
      return false;
  }
  return apply_body(im, s->op, s->inputs, s->count, &s->shape, 1, s->results);
}

// With dim = 2 and batch_dims = 1, it is the gather "abcd,aA->abAd".
static bool convert_index_select(Importer *im, Source *s) {
  Shape shape = source_shape(im, s->inputs[0]);
  int index_rank = rank_of(s->inputs[1]);
  int64_t dim, batch;
  if (!read_int(s->op, "dim", &dim) || !read_int(s->op, "batch_dims", &batch))
    return false;
  dim += dim < 0 ? shape.rank : 0;
  batch += batch < 0 ? index_rank : 0;
  if (batch < 0 || batch > MIN(dim, index_rank) || dim >= shape.rank ||
      s->shape.rank != shape.rank - 1 + index_rank - batch)
    return op_error(s->op, "has a `dim` and `batch_dims` that do not fit its shapes");
  Equation equation = {2};
  for (int d = 0; d < index_rank; d++)
    term_append(equation.inputs[1], (char)((d < batch ? 'a' : 'A') + d));
  for (int d = 0; d < shape.rank; d++) {
    char letter[] = {(char)('a' + d), 0};
    term_extend(equation.inputs[0], letter);
    term_extend(equation.output, d == dim ? equation.inputs[1] + batch : letter);
  }
  Value index = as_index(im->b, s->inputs[1], shape.dims[dim]);
  s->results[0] = build_gather(im->b, equation_text(im->b->program, &equation), s->inputs[0],
                               &index, 1, "clamp");
  return true;
}

// ---- Batch norms. They are computed in f32 or f64, so that bf16 and f16 are rounded once.

typedef struct {
  Builder *b;
  Value inputs[5];     // a vector of features has 1 in the other dimensions
  unsigned batch_dims; // all but that of the features
  double epsilon;
} BatchNorm;

// Operands from 1 to `vectors` have one element per feature, and the others the first's shape.
static bool read_batch_norm(Importer *im, Source *s, int vectors, BatchNorm *n) {
  Shape shape = source_shape(im, s->inputs[0]);
  MlirAttribute epsilon = attr(s->op, "epsilon");
  int dim;
  if (!read_dim(s->op, "feature_index", shape.rank, &dim))
    return false;
  if (!epsilon.ptr || !mlirAttributeIsAFloat(epsilon))
    return malformed(s->op, "epsilon");
  if (!dtype_is_float(shape.type))
    return op_error(s->op, "needs floats");
  *n = (BatchNorm){im->b, .batch_dims = ((1U << shape.rank) - 1) & ~(1U << dim),
                   .epsilon = mlirFloatAttrGetValueDouble(epsilon)};
  for (int i = 0; i < s->count; i++) {
    unsigned absent = i >= 1 && i <= vectors ? n->batch_dims : 0;
    if (!check_shape(im, s->op, "an operand", source_shape(im, s->inputs[i]),
                     shape_reduced(shape, absent, false)))
      return false;
    Value x = build_cast(im->b, s->inputs[i], dtype_computed(shape.type));
    n->inputs[i] = build_reshape(im->b, x, shape_reduced(shape, absent, true));
  }
  return true;
}

static Value over_batch(const BatchNorm *n, const char *kind, Value x) {
  return build_reduce(n->b, kind, x, n->batch_dims, true);
}

static Value inverse_deviation(const BatchNorm *n, Value variance) {
  return build_unary(n->b, OP_RSQRT, build_with_scalar(n->b, OP_ADD, variance, n->epsilon));
}

// Inputs 1 and 2 are the scale and the offset.
static Value normalized(const BatchNorm *n, Value centered, Value variance) {
  Value factor = build_binary(n->b, OP_MUL, n->inputs[1], inverse_deviation(n, variance));
  return build_binary(n->b, OP_ADD, build_binary(n->b, OP_MUL, centered, factor), n->inputs[2]);
}

// The first result is a whole tensor, and the others are vectors of features.
static bool store_results(const BatchNorm *n, Source *s, const Value *values, int count) {
  for (int i = 0; i < count; i++) {
    Shape shape = shape_reduced(shape_of(n->b->program, values[i]), i ? n->batch_dims : 0, false);
    s->results[i] = build_cast(n->b, build_reshape(n->b, values[i], shape), s->shape.type);
  }
  return true;
}

static bool convert_batch_norm_inference(Importer *im, Source *s) {
  BatchNorm n;
  if (!read_batch_norm(im, s, 4, &n))
    return false;
  Value centered = build_binary(n.b, OP_SUB, n.inputs[0], n.inputs[3]);
  return store_results(&n, s, VALUES(normalized(&n, centered, n.inputs[4])));
}

static bool convert_batch_norm_training(Importer *im, Source *s) {
  BatchNorm n;
  if (!read_batch_norm(im, s, 2, &n))
    return false;
  Value mean = over_batch(&n, "mean", n.inputs[0]);
  Value centered = build_binary(n.b, OP_SUB, n.inputs[0], mean);
  Value variance = over_batch(&n, "mean", build_binary(n.b, OP_MUL, centered, centered));
  return store_results(&n, s, VALUES(normalized(&n, centered, variance), mean, variance));
}

// With y = (x - mean) / deviation, the gradient g of the result gives x the gradient
// scale / deviation * (g - mean(g) - y * mean(g * y)).
static bool convert_batch_norm_grad(Importer *im, Source *s) {
  BatchNorm n;
  if (!read_batch_norm(im, s, 3, &n))
    return false;
  Builder *b = n.b;
  Value grad = n.inputs[4], inverse = inverse_deviation(&n, n.inputs[3]);
  Value y = build_binary(b, OP_MUL, build_binary(b, OP_SUB, n.inputs[0], n.inputs[2]), inverse);
  Value of_scale = over_batch(&n, "sum", build_binary(b, OP_MUL, grad, y));
  Value of_offset = over_batch(&n, "sum", grad);
  Shape batch = shape_reduced(source_shape(im, grad), ~n.batch_dims, true);
  Value shared = build_binary(b, OP_ADD, of_offset, build_binary(b, OP_MUL, y, of_scale));
  shared = build_with_scalar(b, OP_DIV, shared, (double)shape_elements(&batch));
  Value of_x = build_binary(b, OP_MUL, build_binary(b, OP_SUB, grad, shared),
                            build_binary(b, OP_MUL, n.inputs[1], inverse));
  return store_results(&n, s, VALUES(of_x, of_scale, of_offset));
}

const Converter deprecated_converters[] = {
    {"stablehlo.dot", convert_plain_dot, 2, 1},
    {"stablehlo.einsum", convert_einsum, 2, 1},
    {"stablehlo.unary_einsum", convert_einsum, 1, 1},
    {"stablehlo.broadcast", convert_leading_broadcast, 1, 1, 0, ANY_SHAPE},
    {"stablehlo.map", convert_map, ANY, 1, 1},
    {"stablehlo.torch_index_select", convert_index_select, 2, 1},
    {"stablehlo.batch_norm_inference", convert_batch_norm_inference, 5, 1},
    {"stablehlo.batch_norm_training", convert_batch_norm_training, 3, 3},
    {"stablehlo.batch_norm_grad", convert_batch_norm_grad, 5, 3},
    {NULL},
};
