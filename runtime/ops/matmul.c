#include "runtime/ops/matmul.h"

#include "runtime/geometry/util.h"
#include "runtime/ops/binder.h"

#include <string.h>

typedef struct {
  MatmulEquation equation;
  Addend addend;
} MatmulAttributes;

static ShardcStatus decode_matmul(ShardcLibrary *library, Step *step) {
  MatmulAttributes *matmul = step->decoded;
  MatmulEquation *equation = &matmul->equation;
  REQUIRE(matmul_parse(text_attribute(step, "equation", ""), equation) &&
              matmul_advise(equation).action == MATMUL_ACCEPTED,
          "its equation is not a matrix product");
  for (int term = 0; term < MATMUL_TERMS; term++)
    TRY(check_term(library, step, term == MATMUL_RESULT ? step->operand_count : term,
                   equation->terms[term]));
  DType computed = dtype_computed(layout_at(library, step, 0)->type);
  for (int i = 1; i <= step->operand_count; i++)
    REQUIRE(dtype_computed(layout_at(library, step, i)->type) == computed,
            "tensor %d has the wrong type", i);
  if (step->operand_count == 3)
    matmul->addend =
        strcmp(text_attribute(step, "addend", ""), "bias") == 0 ? ADDEND_BIAS : ADDEND_FULL;
  return NULL;
}

// The product at the rank's current sizes, without its buffers.
static MatmulStep describe_matmul(const ShardcRank *rank, const Step *step) {
  const MatmulAttributes *matmul = step->decoded;
  MatmulStep bound = {.addend_kind = matmul->addend};
  bound.shape = matmul_plan(&matmul->equation, shard_shape(rank, step->operands[0])->shape,
                            shard_shape(rank, step->operands[1])->shape);
  const Tensor *b = step->operands[!bound.shape.swapped];
  bound.b_parameter = b->space == SPACE_PARAMETER ? (int)b->at : -1;
  if (bound.addend_kind == ADDEND_BIAS)
    bound.bias_length = shard_shape(rank, step->operands[2])->elements;
  return bound;
}

static ShardcStatus plan_matmul(const ShardcRank *rank, Scratch *plan) {
  TRY(scratch_reserve(plan, sizeof(MatmulStep)));
  *(MatmulStep *)plan->data = describe_matmul(rank, rank->step);
  return NULL;
}

// If k is 0, the result is zeros or the addend. A bias is repeated by doubling what is written.
static ShardcStatus run_empty_matmul(ShardcRank *rank, const Step *step) {
  char *c = result(rank).data;
  int64_t bytes = shard_shape(rank, step->results[0])->bytes;
  if (step->operand_count == 2)
    return rank->backend->device->zero(rank, c, bytes);
  int64_t done = shard_shape(rank, step->operands[2])->bytes;
  TRY(copy_bytes(rank, c, operand(rank, 2).data, done));
  for (; done < bytes; done *= 2)
    TRY(copy_bytes(rank, c + done, c, smaller(done, bytes - done)));
  return NULL;
}

static ShardcStatus bind_matmul(ShardcRank *rank, const Step *step) {
  void *plan;
  TRY(recall_plan(rank, plan_matmul, &plan));
  MatmulStep *bound = plan;
  if (!bound->shape.k)
    return run_empty_matmul(rank, step);
  bound->a = operand(rank, bound->shape.swapped);
  bound->b = operand(rank, !bound->shape.swapped);
  bound->addend = operand(rank, 2);
  bound->c = result(rank);
  return step->kernel(rank, bound);
}

// Each step must have the parameter as its b, with the same n and k.
static bool matmul_may_pack(const ShardcRank *rank, const Step *step, const Tensor *parameter,
                            const Step *first) {
  if (step->operands[0] == step->operands[1] || parameter->offset)
    return false;
  Matmul own = describe_matmul(rank, step).shape, other = describe_matmul(rank, first).shape;
  int layout = rank->library->info.parameters[parameter->at].layout;
  return parameter == step->operands[!own.swapped] &&
         (step->operand_count == 2 || parameter != step->operands[2]) && own.n == other.n &&
         own.k == other.k && own.b.transposed == other.b.transposed &&
         own.b.stride == other.b.stride && own.n * own.k == rank->shard_shapes[layout].elements;
}

static ShardcStatus matmul_pack(ShardcRank *rank, const Step *first, Buffer parameter) {
  DeviceKernel *pack = rank->backend->device->find_kernel("matmul_pack");
  MatmulStep use = describe_matmul(rank, first);
  use.a.type = buffer_type(rank, first->operands[use.shape.swapped]);
  use.b = parameter;
  use.c.type = buffer_type(rank, first->results[0]);
  return pack ? pack(rank, &use) : NULL;
}

RUNTIME_OP(matmul, "rrR>r", decode_matmul, bind_matmul, "matmul",
           DECODED(MatmulAttributes, .addend = ADDEND_NONE), .may_pack = matmul_may_pack,
           .pack = matmul_pack);
