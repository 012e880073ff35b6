// Shardy's ops. They work on whole tensors, so none of them changes a value, only its sharding.
// A collective becomes a constraint to its `out_sharding`, for which the planner finds it again.
#include "passes/import/importer.h"

bool forward_operand(Importer *im G_GNUC_UNUSED, Source *s) {
  s->results[0] = s->inputs[0];
  return same_type(operand(s->op, 0), result(s->op, 0)) || check_results_like_operands(s->op);
}

static bool constrain_to(Importer *im, Source *s, const char *name) {
  if (!attr(s->op, name).ptr)
    return op_error(s->op, "needs a `%s`", name);
  return forward_operand(im, s) &&
         constrain(im, attr(s->op, name), operand(s->op, 0), &s->results[0]);
}

static bool convert_constraint(Importer *im, Source *s) {
  return constrain_to(im, s, "sharding");
}

static bool convert_edge(Importer *im, Source *s) {
  return attr(s->op, "sharding").ptr ? convert_constraint(im, s) : forward_operand(im, s);
}

static bool convert_collective(Importer *im, Source *s) {
  return constrain_to(im, s, "out_sharding");
}

// Each rank keeps its shard and has zeros around it, so nothing is sent. That is what a lookup of
// every index does along a sharded dimension. A barrier keeps the lookup from being folded away.
static bool convert_sharded_to_unreduced(Importer *im, Source *s) {
  Builder *b = im->b;
  const char *lists = opaque_text(attr(s->op, "axes"));
  if (!lists)
    return malformed(s->op, "axes");
  Value x = s->inputs[0];
  Shape shape = source_shape(im, x);
  for (int dim = 0; dim < shape.rank && *(lists = find_unquoted(lists, '{')); dim++) {
    if (*skip_space(++lists) == '}' || shape_elements(&shape) == 0)
      continue;
    Equation equation = lookup_along(shape.rank, dim);
    Value all = build_iota(b, (Shape){SHARDC_I64, 1, {shape.dims[dim]}}, 0);
    all = result(build_forwarding(b, OP_BARRIER, &all, 1, NO_ATTRS, 0), 0);
    x = build_gather(b, equation_text(b->program, &equation), x, &all, 1, "clamp");
  }
  Source looked_up = *s;
  looked_up.inputs = &x;
  return convert_collective(im, &looked_up);
}

static bool convert_named_computation(Importer *im, Source *s) {
  g_autofree Value *arguments = g_memdup2(s->inputs, s->count * sizeof(Value));
  g_autofree MlirType *types = result_types(s->op);
  return constrain_each(im, s->op, "in_shardings", SIDE_ARGUMENT, arguments) &&
         convert_region(im, s->op, 0, arguments, s->count, s->results, types,
                        result_count(s->op)) &&
         expand_results(im, s) &&
         constrain_each(im, s->op, "out_shardings", SIDE_RESULT, s->results);
}

// Groups and barriers only steer Shardy's propagation. Our planner does not need them.
static bool drop_group(Importer *im G_GNUC_UNUSED, Source *s G_GNUC_UNUSED) {
  return true;
}

#define FORWARDING(name, convert) {name, convert, 1, 1, 0, ANY_SHAPE | ANY_TYPE}

const Converter shardy_converters[] = {
    FORWARDING("sdy.sharding_constraint", convert_constraint),
    FORWARDING("sdy.reshard", convert_constraint),
    FORWARDING("sdy.data_flow_edge", convert_edge),
    FORWARDING("sdy.func_data_flow_edge", convert_edge),
    FORWARDING("sdy.propagation_barrier", forward_operand),
    FORWARDING("sdy.all_gather", convert_collective),
    FORWARDING("sdy.all_slice", convert_collective),
    FORWARDING("sdy.all_to_all", convert_collective),
    FORWARDING("sdy.collective_permute", convert_collective),
    FORWARDING("sdy.all_reduce", convert_collective),
    FORWARDING("sdy.reduce_scatter", convert_collective),
    FORWARDING("sdy.replicated_to_unreduced", convert_collective),
    {"sdy.sharded_to_unreduced", convert_sharded_to_unreduced, 1, 1, 0, ANY_TYPE},
    {"sdy.named_computation", convert_named_computation, ANY, ANY, 1, ANY_TYPE},
    {"sdy.sharding_group", drop_group, 1, 0, 0, ANY_SHAPE | ANY_TYPE},
    {NULL},
};
