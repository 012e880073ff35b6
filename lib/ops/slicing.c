#include "lib/ops/slicing.h"

#include "lib/ops/equation.h"

bool expect_like_input(RuleBuilder *r) {
  int result = r->rule.operands;
  if (r->out->rank != r->shapes[0].rank)
    return op_error(r->op, "result must have the operand's rank, %d", r->shapes[0].rank);
  return expect_shape(r, result, shape_retyped(*r->out, r->shapes[0].type));
}

void map_parallel(RuleBuilder *r, int tensor, int dim) {
  int factor = rule_factor(r, r->out->dims[dim], 0);
  rule_map(r, tensor, dim, factor);
  rule_map(r, r->rule.operands, dim, factor);
}

void map_pieces(RuleBuilder *r, int tensor, int dim, int factor) {
  Size size = r->shapes[tensor].dims[dim];
  if (factor == WHOLE || size == 0)
    return;
  rule_map_whole(r, tensor, dim, size_divide(size, r->factors[factor].size));
  rule_map(r, tensor, dim, factor);
}

void set_list_entry(Program *program, Op op, const char *name, int dim, int64_t value) {
  Ints list = attr_ints(op, name);
  list.at[dim] = value;
  if (list.count)
    set_attr(op, name, ints_attr(program->context, list.at, list.count));
}

Value build_picked(Builder *b, Value x, int dim, Value places) {
  Equation equation = lookup_along(rank_of(x), dim);
  return build_gather(b, equation_text(b->program, &equation), x, VALUES(places), "zero");
}
