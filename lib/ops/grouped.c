#include "lib/ops/grouped.h"

#include "lib/ops/gradient.h"

static Attr sorted_attr(Builder *b, RowGroups groups) {
  return (Attr){"sorted", flag_attr(b->program->context, groups.are_sorted)};
}

Value build_grouped_matmul(Builder *b, Value rows, Value weights, bool is_transposed,
                           RowGroups groups, DType type) {
  Size count = shape_of(b->program, rows).dims[0];
  Size columns = shape_of(b->program, weights).dims[is_transposed ? 1 : 2];
  return build(
      b, OP_GROUPED_MATMUL, VALUES(rows, weights, groups.indices),
      (Shape){type, 2, {count, columns}},
      ATTRS({"transposed", flag_attr(b->program->context, is_transposed)}, sorted_attr(b, groups)));
}

Value build_grouped_outer(Builder *b, Value lhs, Value rhs, RowGroups groups, Size group_count,
                          DType type) {
  Size k = shape_of(b->program, lhs).dims[1], n = shape_of(b->program, rhs).dims[1];
  return build(b, OP_GROUPED_OUTER, VALUES(lhs, rhs, groups.indices),
               (Shape){type, 3, {group_count, k, n}}, ATTRS(sorted_attr(b, groups)));
}

// A row's group is the number of runs that have ended before it.
RowGroups build_groups_of_runs(Builder *b, Value sizes, Size rows) {
  sizes = build_cast(b, sizes, SHARDC_I32);
  Value ends = build(b, OP_SCAN, VALUES(sizes), shape_of(b->program, sizes),
                     ATTRS(text_attr(b, "kind", "sum"), number_attr(b, "dim", 0)));
  Value has_ended =
      build_compare(b, "ge", build_iota(b, (Shape){SHARDC_I32, 2, {rows, 1}}, 0), ends);
  return (RowGroups){build_reduce(b, "sum", build_cast(b, has_ended, SHARDC_I32), 1U << 1, false),
                     true};
}

Value build_counts(Builder *b, Value indices, Size bins) {
  Shape shape = shape_of(b->program, indices);
  Value column = build_reshape(b, indices, shape_appended(shape, 1));
  Value matches = build_compare(b, "eq", column, build_iota(b, (Shape){shape.type, 1, {bins}}, 0));
  return build_reduce(b, "sum", build_cast(b, matches, SHARDC_I32), 1U << (shape.rank - 1), false);
}

Value build_inverse_order(Builder *b, Value order) {
  Shape shape = shape_of(b->program, order);
  Equation equation;
  equation_parse(shape.rank == 1 ? "p,r->r" : "bp,br->br", &equation);
  Value inverse = build_scatter(b, "set", &equation, build_full(b, shape, 0),
                                build_iota(b, shape, shape.rank - 1), &order, 1, "drop");
  set_attr(defining_op(inverse), "any_order", flag_attr(b->program->context, true));
  return inverse;
}
