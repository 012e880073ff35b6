// Ops that take sizes as operands or give them, where the types have fixed all sizes already.
#include "passes/import/importer.h"

static bool convert_get_size(Importer *im, Source *s) {
  Shape shape = source_shape(im, operand(s->op, 0));
  int dim;
  if (!read_dim(s->op, "dimension", shape.rank, &dim))
    return false;
  s->results[0] = build_size(im->b, SHARDC_I32, shape.dims[dim]);
  return true;
}

static bool convert_set_size(Importer *im, Source *s) {
  Shape shape = source_shape(im, s->inputs[0]);
  int dim;
  double size;
  if (!read_dim(s->op, "dimension", shape.rank, &dim))
    return false;
  s->results[0] = s->inputs[0];
  return (is_uniform_constant(s->inputs[1], &size) && size == (double)shape.dims[dim]) ||
         op_error(s->op, "makes a size depend on data, which is not supported");
}

// The result's type makes the limits redundant.
static bool convert_real_dynamic_slice(Importer *im, Source *s) {
  Builder *b = im->b;
  Value x = s->inputs[0];
  int rank = rank_of(x);
  for (int i = 1; i < s->count; i++)
    if (!check_shape(im, s->op, "indices", source_shape(im, s->inputs[i]),
                     (Shape){dtype_of(s->inputs[i]), 1, {rank}}))
      return false;
  Value starts = build_cast(b, s->inputs[1], SHARDC_I64);
  Value strides = build_cast(b, s->inputs[3], SHARDC_I64);
  for (int dim = 0; dim < MIN(rank, s->shape.rank); dim++) {
    if (s->shape.dims[dim] == source_shape(im, x).dims[dim])
      continue;
    Value steps = build_iota(b, (Shape){SHARDC_I64, 1, {s->shape.dims[dim]}}, 0);
    steps = build_binary(b, OP_MUL, steps, build_slice(b, strides, 0, dim, 1));
    Value index = build_binary(b, OP_ADD, steps, build_slice(b, starts, 0, dim, 1));
    Equation equation = lookup_along(rank, dim);
    x = build_gather(b, equation_text(b->program, &equation), x, &index, 1, "clamp");
  }
  s->results[0] = x;
  return true;
}

const Converter size_converters[] = {
    {"stablehlo.get_dimension_size", convert_get_size, 1, 1, 0, TAKES_COMPACT | ANY_TYPE},
    {"stablehlo.set_dimension_size", convert_set_size, 2, 1},
    {"stablehlo.real_dynamic_slice", convert_real_dynamic_slice, 4, 1},
    {NULL},
};
