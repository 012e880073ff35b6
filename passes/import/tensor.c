// Constants, contractions, and ops that move elements by a fixed pattern.
#include "lib/ops/equation.h"
#include "passes/import/size_inference.h"

// Each constant is built once, at the top of the function. A splat becomes a scalar.
static bool convert_constant(Importer *im, Source *s) {
  MlirAttribute value = attr(s->op, "value");
  if (!value.ptr || !mlirAttributeIsADenseElements(value) ||
      !mlirTypeEqual(mlirAttributeGetType(value), type_of(result(s->op, 0))))
    return op_error(s->op, "needs a dense `value` of its result's type");
  if ((s->results[0].ptr = g_hash_table_lookup(im->constants, value.ptr)))
    return true;
  Builder top = {im->b->program, im->entry, mlirBlockGetFirstOperation(im->entry), im->b->location};
  Shape shape = s->shape;
  MlirAttribute elements = value;
  if (shape_elements(&shape) > 0 && mlirDenseElementsAttrIsSplat(value)) {
    shape.rank = 0;
    elements = mlirDenseElementsAttrSplatGet(shape_type(top.program, &shape),
                                             mlirDenseElementsAttrGetSplatValue(value));
  }
  s->results[0] = build(&top, OP_CONSTANT, NO_VALUES, shape, ATTRS({"value", elements}));
  g_hash_table_insert(im->constants, (void *)value.ptr, (void *)s->results[0].ptr);
  return true;
}

static bool convert_iota(Importer *im, Source *s) {
  int dim;
  if (!read_dim(s->op, "iota_dimension", s->shape.rank, &dim))
    return false;
  s->results[0] = build_iota(im->b, shape_reduced(s->shape, ~(1U << dim), true), dim);
  return true;
}

static bool convert_broadcast(Importer *im, Source *s) {
  Shape from = source_shape(im, operand(s->op, 0));
  Ints dims;
  unsigned mask = 0;
  if (!read_per_dim(s->op, "broadcast_dimensions", from.rank, 0, false, &dims) ||
      !claim_dims(s->op, "broadcast_dimensions", &dims, s->shape.rank, &mask))
    return false;
  for (int d = 0; d < from.rank; d++)
    if (from.dims[d] != 1 && from.dims[d] != s->shape.dims[dims.at[d]])
      return op_error(s->op, "cannot broadcast dimension %d from %s to %s", d,
                      size_text(im->b->program, from.dims[d]),
                      size_text(im->b->program, s->shape.dims[dims.at[d]]));
  Value x = s->results[0] = s->inputs[0];
  if (im->lifted || rank_of(x) == 0)
    return true;
  // The compact value has the last of the declared dimensions.
  Shape compact = source_shape(im, x), spread = shape_reduced(s->shape, ~0U, true);
  const int64_t *targets = dims.at + from.rank - compact.rank;
  int64_t order[MAX_RANK];
  int placed = 0;
  for (int target = 0; target < spread.rank; target++)
    for (int d = 0; d < compact.rank; d++)
      if (targets[d] == target) {
        order[placed++] = d;
        spread.dims[target] = compact.dims[d];
      }
  s->results[0] = build_reshape(im->b, build_transpose(im->b, x, order), spread);
  return true;
}

static bool convert_reshape(Importer *im, Source *s) {
  Shape from = source_shape(im, operand(s->op, 0));
  if (shape_elements(&from) != shape_elements(&s->shape))
    return op_error(s->op, "changes the number of elements");
  Value x = s->inputs[0];
  bool uniform = im->lifted || (rank_of(x) == 0 && shape_elements(&from) > 0);
  s->results[0] = uniform ? x : build_reshape(im->b, build_broadcast(im->b, x, from), s->shape);
  return true;
}

static bool convert_transpose(Importer *im, Source *s) {
  int rank = rank_of(s->inputs[0]);
  Ints dims;
  unsigned mask = 0;
  if (!read_per_dim(s->op, "permutation", rank, 0, false, &dims) ||
      !claim_dims(s->op, "permutation", &dims, rank, &mask))
    return false;
  s->results[0] = build_transpose(im->b, s->inputs[0], dims.at);
  return true;
}

Value build_reverse(Builder *b, Value x, const Ints *dims) {
  if (dims->count == 0)
    return x;
  return build(b, OP_REVERSE, VALUES(x), shape_of(b->program, x),
               ATTRS(array_attr(b, "dims", dims->at, dims->count)));
}

static bool convert_reverse(Importer *im, Source *s) {
  Value x = s->inputs[0];
  Ints dims;
  unsigned mask = 0;
  if (!read_ints(s->op, "dimensions", &dims) ||
      !claim_dims(s->op, "dimensions", &dims, rank_of(x), &mask))
    return false;
  s->results[0] = build_reverse(im->b, x, &dims);
  return true;
}

static Value build_block(Builder *b, Value x, const Ints *start, const Ints *step, Shape shape) {
  Shape whole = shape_of(b->program, x);
  if (same_dims(&shape, &whole))
    return x;
  if (shape_elements(&shape) == 0)
    return build_full(b, shape, 0);
  return build_window(b, x, start->at, step->at, shape);
}

Value build_strided_slice(Builder *b, Value x, int dim, int64_t start, int64_t step,
                          int64_t count) {
  Shape shape = shape_of(b->program, x);
  Ints starts = {shape.rank}, steps = {shape.rank};
  for (int d = 0; d < shape.rank; d++)
    steps.at[d] = 1;
  starts.at[dim] = start;
  steps.at[dim] = count > 1 ? step : 1;
  shape.dims[dim] = count;
  return build_block(b, x, &starts, &steps, shape);
}

static bool convert_slice(Importer *im, Source *s) {
  Shape shape = source_shape(im, s->inputs[0]);
  int rank = shape.rank - (carrying_of(type_of(operand(s->op, 0))) == CARRIED_AS_PAIR);
  Ints start, limit, step;
  if (!read_per_dim(s->op, "start_indices", rank, 0, false, &start) ||
      !read_per_dim(s->op, "limit_indices", rank, 0, false, &limit) ||
      !read_per_dim(s->op, "strides", rank, 1, false, &step))
    return false;
  for (int d = 0; d < rank; d++) {
    if (start.at[d] > limit.at[d] || limit.at[d] > shape.dims[d])
      return op_error(s->op, "reaches outside dimension %d", d);
    shape.dims[d] = (limit.at[d] - start.at[d] + step.at[d] - 1) / step.at[d];
  }
  if (shape.rank > rank) { // the pairs of a complex tensor's carrier
    start.at[start.count++] = 0;
    step.at[step.count++] = 1;
  }
  s->results[0] = build_block(im->b, s->inputs[0], &start, &step, shape);
  return true;
}

static bool convert_concatenate(Importer *im, Source *s) {
  int dim;
  if (!read_dim(s->op, "dimension", s->shape.rank, &dim))
    return false;
  int64_t left = s->shape.dims[dim];
  for (int i = 0; i < s->count && left >= 0; i++) {
    Shape piece = source_shape(im, s->inputs[i]), wanted = s->shape;
    wanted.dims[dim] = dim < piece.rank ? piece.dims[dim] : 0;
    if (!check_shape(im, s->op, "an operand", piece, wanted))
      return false;
    left -= size_symbols(s->shape.dims[dim]) ? 0 : wanted.dims[dim];
  }
  if (s->count == 0 || (left != 0 && !size_symbols(s->shape.dims[dim])))
    return op_error(s->op, "has operands that do not add up to its result");
  s->results[0] = size_symbols(s->shape.dims[dim])
                      ? build(im->b, OP_CONCATENATE, s->inputs, s->count, s->shape,
                              ATTRS(number_attr(im->b, "dim", dim)))
                      : build_concatenate(im->b, s->inputs, s->count, dim);
  return true;
}

Value build_padded(Importer *im, Op op, Value x, Value fill, const Ints *low, const Ints *high,
                   const Ints *interior) {
  Builder *b = im->b;
  Shape shape = source_shape(im, x);
  bool empty = shape_elements(&shape) == 0, pads = false;
  if (!check_shape(im, op, "a padding value", source_shape(im, fill), (Shape){shape.type}))
    return NO_VALUE;
  double elements = 1;
  for (int d = 0; d < shape.rank; d++) {
    pads |= low->at[d] || high->at[d] || interior->at[d];
    if (size_symbols(shape.dims[d])) {
      SizeAlgebra *a = &im->sizes->algebra;
      SizeExpr padded =
          padded_size(a, expr_of_size(a, shape.dims[d]), expr_constant(a, low->at[d] + high->at[d]),
                      expr_constant(a, interior->at[d]));
      if (!expr_to_size(a, padded, op_location(op), &shape.dims[d]))
        return NO_VALUE;
      continue;
    }
    double size = (double)(shape.dims[d] + low->at[d] + high->at[d]) +
                  (double)MAX(0, shape.dims[d] - 1) * (double)interior->at[d];
    elements *= MAX(size, 1);
    if (size < 0 || elements > (double)MAX_ELEMENTS) {
      op_error(op, "pads dimension %d to a size of %.0f", d, size);
      return NO_VALUE;
    }
    shape.dims[d] = (Size)size;
  }
  if (!pads)
    return x;
  return empty ? build_broadcast(b, fill, shape)
               : build_pad(b, x, fill, low->at, high->at, interior->at, shape);
}

static bool convert_pad(Importer *im, Source *s) {
  int rank = rank_of(s->inputs[0]);
  Ints low, high, interior;
  if (!read_per_dim(s->op, "edge_padding_low", rank, INT64_MIN, false, &low) ||
      !read_per_dim(s->op, "edge_padding_high", rank, INT64_MIN, false, &high) ||
      !read_per_dim(s->op, "interior_padding", rank, 0, false, &interior))
    return false;
  s->results[0] = build_padded(im, s->op, s->inputs[0], s->inputs[1], &low, &high, &interior);
  return s->results[0].ptr;
}

DType cast_factors(Builder *b, Value *x, Value *y, DType type) {
  DType common = dtype_of(*x);
  if (!dtype_is_float(common) || !dtype_is_float(dtype_of(*y)))
    common = type == SHARDC_I1 ? SHARDC_I32 : type;
  else if (common == SHARDC_F64 || dtype_of(*y) == SHARDC_F64 || type == SHARDC_F64)
    common = SHARDC_F64;
  else if (common != dtype_of(*y))
    common = dtype_is_fp8(common) && dtype_is_fp8(dtype_of(*y)) ? SHARDC_BF16 : SHARDC_F32;
  *x = build_cast(b, *x, common);
  *y = build_cast(b, *y, common);
  return common == type ? common : dtype_computed(common);
}

bool build_contraction(Importer *im, Source *s, const Equation *equation) {
  Program *program = im->b->program;
  if (!check_shape(im, s->op, "a result", s->shape,
                   term_shape(program, equation, s->inputs, equation->output, s->shape.type)))
    return false;
  Value lhs = s->inputs[0], rhs = s->inputs[1];
  DType type = cast_factors(im->b, &lhs, &rhs, s->shape.type);
  Value product = build_einsum(im->b, equation_text(program, equation), lhs, rhs, type);
  import_precision(s->op, defining_op(product));
  s->results[0] = build_cast(im->b, product, s->shape.type);
  return true;
}

// Gives the paired dimensions of both operands their next letters.
static bool name_pairs(Importer *im, Source *s, const char *role, Equation *equation,
                       unsigned *named, char *letter) {
  Ints dims[2];
  for (int side = 0; side < 2; side++) {
    char field[48];
    g_snprintf(field, sizeof field, "%s_%s_dimensions", side ? "rhs" : "lhs", role);
    if (!read_field(s->op, "dot_dimension_numbers", field, &dims[side]) ||
        !claim_dims(s->op, field, &dims[side], rank_of(s->inputs[side]), &named[side]))
      return false;
  }
  Shape x = source_shape(im, s->inputs[0]), y = source_shape(im, s->inputs[1]);
  bool fit = dims[0].count == dims[1].count;
  for (int i = 0; fit && i < dims[0].count; i++) {
    fit = x.dims[dims[0].at[i]] == y.dims[dims[1].at[i]];
    equation->inputs[0][dims[0].at[i]] = equation->inputs[1][dims[1].at[i]] = (*letter)++;
  }
  return fit || op_error(s->op, "has %s dimensions that differ between its operands", role);
}

static bool convert_dot(Importer *im, Source *s) {
  Equation equation = {2};
  unsigned named[2] = {0};
  char letter = 'a';
  if (!name_pairs(im, s, "batching", &equation, named, &letter))
    return false;
  int rank = 0;
  for (char batch = 'a'; batch < letter; batch++)
    equation.output[rank++] = batch;
  if (!name_pairs(im, s, "contracting", &equation, named, &letter))
    return false;
  for (int side = 0; side < 2; side++)
    for (int d = 0; d < rank_of(s->inputs[side]); d++) {
      if (named[side] >> d & 1)
        continue;
      if (rank == MAX_RANK)
        return op_error(s->op, "has a result of too many dimensions");
      equation.output[rank++] = equation.inputs[side][d] = letter++;
    }
  return build_contraction(im, s, &equation);
}

const Converter tensor_converters[] = {
    {"stablehlo.constant", convert_constant, 0, 1, 0, ANY_SHAPE},
    {"chlo.constant", convert_constant, 0, 1, 0, ANY_SHAPE},
    {"sdy.constant", convert_constant, 0, 1, 0, ANY_SHAPE},
    {"stablehlo.iota", convert_iota, 0, 1, 0, TAKES_COMPACT},
    {"stablehlo.broadcast_in_dim", convert_broadcast, 1, 1, 0, ANY_SHAPE},
    {"stablehlo.reshape", convert_reshape, 1, 1, 0, ANY_SHAPE},
    {"stablehlo.dynamic_iota", convert_iota, 1, 1, 0, TAKES_COMPACT},
    {"stablehlo.dynamic_broadcast_in_dim", convert_broadcast, 2, 1, 0, TAKES_COMPACT},
    {"stablehlo.dynamic_reshape", convert_reshape, 2, 1, 0, TAKES_COMPACT},
    {"stablehlo.transpose", convert_transpose, 1, 1},
    {"stablehlo.reverse", convert_reverse, 1, 1},
    {"stablehlo.slice", convert_slice, 1, 1, 0, ANY_TYPE},
    {"stablehlo.concatenate", convert_concatenate, ANY, 1},
    {"stablehlo.pad", convert_pad, 2, 1},
    {"stablehlo.dot_general", convert_dot, 2, 1},
    {NULL},
};
