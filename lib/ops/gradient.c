#include "lib/ops/gradient.h"

void gradient_none(Pullback *p G_GNUC_UNUSED) {}

void gradient_identity(Pullback *p) {
  for (int i = 0; i < operand_count(p->op); i++)
    p->dx[i] = p->dy[i];
}

Value build_unbroadcast(Builder *b, Value x, Shape shape) {
  Shape full = shape_of(b->program, x);
  int added = full.rank - shape.rank;
  unsigned repeated = 0;
  for (int dim = 0; dim < full.rank; dim++)
    if (dim < added || shape.dims[dim - added] != full.dims[dim])
      repeated |= 1U << dim;
  return build_reshape(b, build_reduce(b, "sum", x, repeated, !added), shape);
}

Multiplicand multiplicand_of(Builder *b, Value x) {
  Value is_zero = compared(b, x, "eq", 0);
  return (Multiplicand){build_cast(b, is_zero, wide_type(x)),
                        build_where(b, is_zero, build_scalar(b, wide_type(x), 1), widened(b, x))};
}

Value product_of_others(Builder *b, Multiplicand all, Multiplicand own) {
  return kept_where(b, build_compare(b, "eq", all.is_zero, own.is_zero),
                    over(b, all.nonzero, own.nonzero));
}
