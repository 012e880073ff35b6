// The checks that ops' descriptions share; declared in rule.h.
#include "lib/sharding/rule.h"

const char *tensor_label(RuleBuilder *r, int tensor) {
  bool is_operand = tensor < r->rule.operands;
  char label[32];
  g_snprintf(label, sizeof label, "%s %d", is_operand ? "operand" : "result",
             is_operand ? tensor : tensor - r->rule.operands);
  return program_intern_text(r->program, label);
}

bool expect_shape(RuleBuilder *r, int tensor, Shape shape) {
  const Shape *actual = &r->shapes[tensor];
  return (actual->type == shape.type && same_dims(actual, &shape)) ||
         op_error(r->op, "%s must be %s, but is %s", tensor_label(r, tensor),
                  shape_text(r->program, &shape), shape_text(r->program, actual));
}

bool describe_parallel(RuleBuilder *r, Shape shape, unsigned whole_dims) {
  if (!expect_shape(r, 1, shape))
    return false;
  Factors factors = rule_factors(r, &shape, whole_dims);
  rule_map_leading(r, 0, factors);
  rule_map_leading(r, 1, factors);
  return true;
}

bool expect_float(RuleBuilder *r, int tensor) {
  DType type = r->shapes[tensor].type;
  return dtype_is_float(type) || op_error(r->op, "%s must hold floats, but holds %s",
                                          tensor_label(r, tensor), dtype_name(type));
}

bool expect_kernel_type(RuleBuilder *r, int tensor) {
  DType type = r->shapes[tensor].type;
  return dtype_has_kernels(type) ||
         op_error(r->op, "has no kernel for %s; use the op that it is a step of", dtype_name(type));
}

bool expect_index(RuleBuilder *r, int tensor) {
  DType type = r->shapes[tensor].type;
  return type == SHARDC_I32 || type == SHARDC_I64 ||
         op_error(r->op, "%s must hold i32 or i64, but holds %s", tensor_label(r, tensor),
                  dtype_name(type));
}

bool expect_dim(RuleBuilder *r, int64_t dim, int rank) {
  return (dim >= -rank && dim < rank) ||
         op_error(r->op, "dimension %" G_GINT64_FORMAT " is out of range for rank %d", dim, rank);
}

bool expect_dims(RuleBuilder *r, int rank) {
  Ints dims = attr_ints(r->op, "dims");
  if (dims.count > rank)
    return op_error(r->op, "names %d dimensions of a tensor of rank %d", dims.count, rank);
  for (int i = 0; i < dims.count; i++)
    if (!expect_dim(r, dims.at[i], rank))
      return false;
  return __builtin_popcount(attr_dim_mask(r->op, rank)) == dims.count ||
         op_error(r->op, "names a dimension twice");
}

bool expect_list(RuleBuilder *r, const char *name, int rank) {
  if (!attr_flag(r->op, name))
    return true;
  Ints list = attr_ints(r->op, name);
  if (list.count != rank)
    return op_error(r->op, "`%s` has %d entries for a tensor of rank %d", name, list.count, rank);
  for (int i = 0; i < rank; i++)
    if (list.at[i] < -MAX_ELEMENTS || list.at[i] > MAX_ELEMENTS)
      return op_error(r->op, "`%s` is out of range in dimension %d", name, i);
  return true;
}

bool expect_choice(RuleBuilder *r, const char *name, const char *choices) {
  const char *given = attr_string(r->op, name);
  if (!given)
    return true;
  g_auto(GStrv) words = g_strsplit(choices, " ", -1);
  return g_strv_contains((const char *const *)words, given) ||
         op_error(r->op, "has %s \"%s\"; the choices are: %s", name, given, choices);
}

bool expect_combinable(RuleBuilder *r) {
  return r->shapes[0].type != SHARDC_I1 || attr_is(r->op, "kind", "max") ||
         attr_is(r->op, "kind", "min") || op_error(r->op, "takes i1 only for max and min");
}
