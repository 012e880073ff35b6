#include "lib/ops/local.h"

#include "lib/ops/equation.h"
#include "lib/sharding/layouts.h"

Value build_local(Builder *b, OpKind kind, const Value *operands, int operand_count,
                  const Layout *layout, const Attr *attrs, int attr_count) {
  MlirType type = layout_type(b->program, layout);
  return result(
      build_named(b, kind_name(kind), operands, operand_count, &type, 1, attrs, attr_count, 0), 0);
}

const Layout *layout_retyped(Program *program, const Layout *layout, DType type) {
  Layout retyped = *layout;
  retyped.type = type;
  return intern_layout(program, &retyped);
}

static Value build_changed(Builder *b, OpKind kind, Value x, const Layout *layout) {
  return value_layout(b->program, x) == layout ? x
                                               : build_local(b, kind, VALUES(x), layout, NO_ATTRS);
}

Value build_local_cast(Builder *b, Value x, DType type) {
  return build_changed(b, OP_CAST, x,
                       layout_retyped(b->program, value_layout(b->program, x), type));
}

Value build_local_reshape(Builder *b, Value x, const Layout *layout) {
  return build_changed(b, OP_RESHAPE, x, layout);
}

Value build_local_reduce(Builder *b, const char *kind, Value x, unsigned dim_mask,
                         const Layout *layout) {
  return build_local(b, OP_REDUCE, VALUES(x), layout,
                     ATTRS(text_attr(b, "kind", kind), dims_attr(b, dim_mask)));
}

const Layout *layout_aligned(Program *program, const Layout *layout, const char *term,
                             const char *target) {
  Layout aligned = {layout->type, (int)strlen(target), layout->combiner, layout->pending};
  for (int dim = 0; dim < aligned.rank; dim++) {
    int source = term_find(term, target[dim]);
    aligned.dims[dim] = source < 0 ? whole_dim(program, 1) : layout->dims[source];
  }
  return intern_layout(program, &aligned);
}

Value build_local_aligned(Builder *b, Value x, const char *term, const char *target) {
  Program *program = b->program;
  const Layout *layout = value_layout(program, x);
  Term permuted = "";
  Ints order = {0};
  bool moves = false;
  for (int dim = 0, previous = -1; target[dim]; dim++) {
    int source = term_find(term, target[dim]);
    if (source < 0)
      continue;
    term_append(permuted, target[dim]);
    order.at[order.count++] = source;
    if (layout->dims[source] != whole_dim(program, 1)) {
      moves |= source < previous;
      previous = source;
    }
  }
  if (moves)
    x = build_local(b, OP_TRANSPOSE, VALUES(x), layout_aligned(program, layout, term, permuted),
                    ATTRS(array_attr(b, "dims", order.at, order.count)));
  return build_local_reshape(b, x, layout_aligned(program, layout, term, target));
}

bool is_stored_anyway(Value value) {
  Op op = defining_op(value);
  if (op_kind(op) == OP_RESHAPE)
    return is_stored_anyway(operand(op, 0));
  return op_info(op)->lowering != LOWER_GENERATED ||
         (op_has(op, TRAIT_ELEMENTWISE) && !only_user(value).ptr);
}
