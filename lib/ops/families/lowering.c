// Ops that appear after partitioning.
#include "lib/ir/regions.h"
#include "lib/kernel/generator.h"
#include "lib/ops/equation.h"
#include "lib/ops/families/families.h"
#include "runtime/geometry/matmul.h"

static bool is_partitioned(Program *program, Op op) {
  return program->stage >= STAGE_PARTITIONED ||
         op_error(op, "stands only in a module that is partitioned");
}

static bool expect_addend(RuleBuilder *r, Op op) {
  if ((r->rule.operands == 3) != attr_flag(op, "addend"))
    return op_error(op, "needs both an addend and its kind, or neither");
  if (r->rule.operands == 2)
    return true;
  if (attr_is(op, "addend", "full"))
    return expect_shape(r, 2, *r->out);
  return expect_choice(r, "addend", "bias full") && expect_dim(r, -1, r->out->rank) &&
         expect_shape(r, 2, (Shape){r->out->type, 1, {r->out->dims[r->out->rank - 1]}});
}

static bool describe_matmul(RuleBuilder *r, Op op) {
  MatmulEquation equation;
  Letters letters = {0};
  if (!is_partitioned(r->program, op))
    return false;
  if (!matmul_parse(attr_string(op, "equation"), &equation) ||
      matmul_advise(&equation).action != MATMUL_ACCEPTED)
    return op_error(op, "has an equation that is not a strided matrix product");
  DType type = r->shapes[0].type;
  r->rule.flops = 2;
  return expect_float(r, 0) && expect_shape(r, 1, shape_retyped(r->shapes[1], type)) &&
         bind_term(r, &letters, 0, equation.terms[MATMUL_LHS]) &&
         bind_term(r, &letters, 1, equation.terms[MATMUL_RHS]) &&
         bind_term(r, &letters, r->rule.operands, equation.terms[MATMUL_RESULT]) &&
         (r->out->type == dtype_computed(type) ||
          expect_shape(r, r->rule.operands, shape_retyped(*r->out, type))) &&
         expect_addend(r, op);
}

static bool verify_generated(Op op, Op kernel) {
  const Generator *generator = op_info(op)->generator;
  if (!can_generate(op))
    return op_error(op, "cannot stand in a kernel");
  if (!is_root(generator->role))
    return true;
  if (result_count(kernel) != 1 || op_kind(only_user(result(op, 0))) != OP_YIELD)
    return op_error(op, "must give its kernel's only result");
  return generator->role != ROLE_UPDATE ||
         (operand_count(kernel) > 0 && only_user(operand(op, 0)).ptr &&
          same_value(operand(op, 0), block_argument(op_block(kernel, 0), 0))) ||
         op_error(op, "must be the only user of its kernel's first operand");
}

static bool verify_kernel(Program *program, Op op) {
  if (!is_partitioned(program, op))
    return false;
  if (result_count(op) == 0)
    return op_error(op, "must have a result");
  FOR_EACH_OP(inner, op_block(op, 0)) {
    if (op_kind(inner) != OP_YIELD && !verify_generated(inner, op))
      return false;
  }
  return true;
}

static bool verify_copy(Program *program, Op op) {
  return is_partitioned(program, op) &&
         (same_type(operand(op, 0), result(op, 0)) || op_error(op, "must keep its operand's type"));
}

static bool verify_wait(Program *program, Op op) {
  Op launch = operand_count(op) ? defining_op(operand(op, 0)) : NO_OP;
  bool matches = op_has(launch, TRAIT_COLLECTIVE) && result_count(launch) == operand_count(op) &&
                 result_count(op) == operand_count(op) && same_block(launch, op);
  for (int i = 0; matches && i < operand_count(op); i++)
    matches = same_value(operand(op, i), result(launch, i)) && only_user(operand(op, i)).ptr &&
              same_type(operand(op, i), result(op, i));
  return is_partitioned(program, op) &&
         (matches || op_error(op, "must be the only user of all results of one collective"));
}

static const ControlFlow kernel_flow = {
    .first = {RUNS_ONCE, .takes_operands = true, .yields_results = true}};

const OpInfo lowering_ops[] = {
    {OP_MATMUL, 0, LOWER_RUNTIME, describe_matmul, .overwrites = 1 << 2},
    {OP_KERNEL, 0, LOWER_RUNTIME, .verify = verify_kernel, .control_flow = &kernel_flow},
    {OP_COPY, TRAIT_PINNED, LOWER_RUNTIME, .verify = verify_copy},
    {OP_WAIT, TRAIT_PINNED, LOWER_VIEW, .verify = verify_wait},
    {0},
};
