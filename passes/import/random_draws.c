// stablehlo.rng, which draws from a hidden state. Here that is a parameter which counts the calls,
// and seeds an spmd.random. So each call draws other numbers, and any mesh draws the same.
#include "passes/import/importer.h"

static Value draw_uniform(Importer *im, Shape shape) {
  Builder *b = im->b;
  if (!im->draw_count) {
    MlirType type = shape_type(b->program, &(Shape){SHARDC_I64});
    mlirBlockAddArgument(im->entry, type, b->location);
  }
  Value calls = block_argument(im->entry, argument_count(im->entry) - 1);
  return build(b, OP_RANDOM, VALUES(calls), shape_retyped(shape, SHARDC_F32),
               ATTRS(number_attr(b, "stream", im->draw_count++)));
}

// Box and Muller's transform.
static Value draw_normal(Importer *im, Shape shape) {
  Builder *b = im->b;
  Value logarithm = build_unary(b, OP_LOG1P, build_unary(b, OP_NEG, draw_uniform(im, shape)));
  Value radius = build_unary(b, OP_SQRT, build_with_scalar(b, OP_MUL, logarithm, -2));
  Value angle = build_with_scalar(b, OP_MUL, draw_uniform(im, shape), 2 * G_PI);
  return build_binary(b, OP_MUL, radius, build_unary(b, OP_COS, angle));
}

// The operands are the bounds of a uniform distribution, or the mean and deviation of a normal one.
bool convert_draw(Importer *im, Source *s) {
  Builder *b = im->b;
  DType type = s->shape.type, wide = dtype_computed(type);
  // A loop would draw the same numbers in each round, and shardc.jit keeps no state.
  if (runs_on_xla(im) || !mlirBlockEqual(b->block, im->entry) || !dtype_is_float(type))
    return op_error(s->op, "can draw only floats, in a library, and outside loops and branches");
  for (int i = 0; i < 2; i++)
    if (!check_shape(im, s->op, "an operand", source_shape(im, s->inputs[i]), (Shape){type}))
      return false;
  bool is_normal = g_str_equal(enum_word(s->op, "rng_distribution"), "NORMAL");
  Value first = build_cast(b, s->inputs[0], wide), scale = build_cast(b, s->inputs[1], wide);
  scale = is_normal ? scale : build_binary(b, OP_SUB, scale, first);
  Value y = build_cast(b, (is_normal ? draw_normal : draw_uniform)(im, s->shape), wide);
  y = build_cast(b, build_binary(b, OP_ADD, build_binary(b, OP_MUL, y, scale), first), type);
  s->results[0] = // Rounding may reach the upper bound, which is excluded.
      is_normal ? y : build_where(b, build_compare(b, "lt", y, s->inputs[1]), y, s->inputs[0]);
  return true;
}

static void set_last_port_attr(Op function, Side side, const char *name, MlirAttribute value) {
  int count = port_count(function, side);
  g_autofree MlirAttribute *values = g_new(MlirAttribute, count);
  for (int i = 0; i < count; i++)
    values[i] = i + 1 < count ? port_attr(function, side, i, name) : value;
  set_port_attrs(function, side, name, values);
}

void name_draw_state(Op function) {
  MlirContext context = mlirOperationGetContext(function);
  set_last_port_attr(function, SIDE_ARGUMENT, "spmd.name", string_attr(context, "rng.calls"));
  set_last_port_attr(function, SIDE_ARGUMENT, "spmd.state", string_attr(context, "zeros"));
  set_last_port_attr(function, SIDE_RESULT, "spmd.name", string_attr(context, "rng.calls"));
  set_last_port_attr(function, SIDE_RESULT, "spmd.updates",
                     int_attr(context, port_count(function, SIDE_ARGUMENT) - 1));
}
