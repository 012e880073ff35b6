// Custom calls that XLA itself defines, and that need no function from the user.
#include "passes/import/importer.h"

// A native library has one kind of memory, and one layout. XLA gets the request back.
static bool convert_placement(Importer *im, Source *s) {
  return (runs_on_xla(im) ? convert_to_custom : forward_operand)(im, s);
}

static bool check_operands(Importer *im, Source *s, DType type) {
  for (int i = 0; i < s->count; i++)
    if (!check_shape(im, s->op, "an operand", source_shape(im, s->inputs[i]),
                     shape_retyped(s->shape, type)))
      return false;
  return true;
}

// The low half comes first. XLA splits f64 in a way of its own.
static bool convert_combine(Importer *im, Source *s) {
  Builder *b = im->b;
  if (s->shape.type != SHARDC_U64 && s->shape.type != SHARDC_I64)
    return convert_to_custom(im, s);
  if (!check_operands(im, s, SHARDC_U32))
    return false;
  Value high = with_integer(b, OP_SHIFT_LEFT, build_cast(b, s->inputs[1], s->shape.type), 32);
  s->results[0] = build_binary(b, OP_OR, high, build_cast(b, s->inputs[0], s->shape.type));
  return true;
}

static bool convert_split(Importer *im, Source *s) {
  Value x = s->inputs[0];
  if (dtype_of(x) != SHARDC_U64 && dtype_of(x) != SHARDC_I64)
    return convert_to_custom(im, s);
  if (s->kind == OP_SHIFT_RIGHT)
    x = with_integer(im->b, OP_SHIFT_RIGHT, x, 32);
  s->results[0] = build_cast(im->b, x, SHARDC_U32);
  return true;
}

const Converter xla_call_converters[] = {
    {"stablehlo.custom_call @MoveToDevice", convert_placement, 1, 1},
    {"stablehlo.custom_call @MoveToHost", convert_placement, 1, 1},
    {"stablehlo.custom_call @LayoutConstraint", convert_placement, 1, 1},
    {"stablehlo.custom_call @X64Combine", convert_combine, 2, 1},
    {"stablehlo.custom_call @X64SplitLow", convert_split, 1, 1},
    {"stablehlo.custom_call @X64SplitHigh", convert_split, 1, 1, .kind = OP_SHIFT_RIGHT},
    {NULL},
};
