#include "runtime/ops/grouped.h"

#include "runtime/core/elements.h"
#include "runtime/ops/binder.h"
#include "runtime/ops/matmul.h"

enum { LHS, RHS, GROUPS, RESULT };

// Checks the tensors against their terms, so that a letter has the same share everywhere.
static ShardcStatus check_terms(const ShardcLibrary *library, const Step *step,
                                const char *const terms[RESULT + 1]) {
  const DimSharding *dims[128] = {0};
  for (int tensor = 0; tensor <= RESULT; tensor++) {
    TRY(check_term(library, step, tensor, terms[tensor]));
    for (int dim = 0; terms[tensor][dim]; dim++) {
      const DimSharding *own = layout_at(library, step, tensor)->dims[dim];
      const DimSharding **first = &dims[(int)terms[tensor][dim]];
      *first = *first ? *first : own;
      Place largest = {0, library->bounds};
      REQUIRE(dim_local_size(own, largest) == dim_local_size(*first, largest), "sizes differ");
    }
  }
  REQUIRE(dims['g']->count <= 1, "its groups are in parts");
  REQUIRE(layout_at(library, step, LHS)->type == layout_at(library, step, RHS)->type,
          "its factors have different types");
  return NULL;
}

static ShardcStatus decode_grouped_matmul(ShardcLibrary *library, Step *step) {
  GroupedStep *grouped = step->decoded;
  grouped->is_transposed = json_is_true(attribute(step, "transposed"));
  grouped->is_interior = json_is_true(attribute(step, "interior"));
  return check_terms(library, step,
                     (const char *[]){"rk", grouped->is_transposed ? "gnk" : "gkn", "r", "rn"});
}

static ShardcStatus decode_grouped_outer(ShardcLibrary *library, Step *step) {
  return check_terms(library, step, (const char *[]){"rk", "rn", "r", "gkn"});
}

// The product at the rank's current sizes, without its buffers.
static GroupedStep describe_grouped(const ShardcRank *rank, const Step *step) {
  GroupedStep bound = *(const GroupedStep *)step->decoded;
  const Tensor *rhs = step->operands[RHS];
  Span groups = indexed_span(rank, rank_of(rank, rhs) == 3 ? rhs : step->results[0], 0);
  bound.first_group = groups.start;
  bound.group_count = groups.count;
  bound.rows = row_count(rank, step->operands[LHS]);
  bound.k = row_length(rank, step->operands[LHS]);
  bound.n = row_length(rank, step->results[0]);
  bound.rhs_parameter = rhs->space == SPACE_PARAMETER ? (int)rhs->at : -1;
  return bound;
}

static ShardcStatus bind_grouped(ShardcRank *rank, const Step *step) {
  GroupedStep bound = describe_grouped(rank, step);
  bound.lhs = operand(rank, LHS);
  bound.rhs = operand(rank, RHS);
  bound.groups = operand(rank, GROUPS);
  bound.result = result(rank);
  if (bound.rows && bound.k && bound.group_count)
    return step->kernel(rank, &bound);
  return rank->backend->device->zero(rank, bound.result.data,
                                     shard_shape(rank, step->results[0])->bytes);
}

static bool may_pack_groups(const ShardcRank *rank, const Step *step, const Tensor *parameter,
                            const Step *first) {
  GroupedStep own = describe_grouped(rank, step), other = describe_grouped(rank, first);
  int layout = rank->library->info.parameters[parameter->at].layout;
  return parameter == step->operands[RHS] && own.k == other.k && own.n == other.n &&
         own.is_transposed == other.is_transposed &&
         own.group_count * own.k * own.n == rank->shard_shapes[layout].elements;
}

// Each group's matrix is packed as that of a plain matmul is.
static ShardcStatus pack_groups(ShardcRank *rank, const Step *first, Buffer parameter) {
  DeviceKernel *pack = rank->backend->device->find_kernel("matmul_pack");
  GroupedStep grouped = describe_grouped(rank, first);
  MatmulStep use = {{.n = grouped.n, .k = grouped.k},
                    .a.type = parameter.type,
                    .b.type = parameter.type,
                    .b_parameter = grouped.rhs_parameter};
  use.shape.b = (Matrix){grouped.is_transposed, grouped.is_transposed ? grouped.k : grouped.n};
  for (int64_t group = 0; pack && group < grouped.group_count; group++) {
    use.b.data = element_at(parameter.data, parameter.type, group * grouped.k * grouped.n);
    TRY(pack(rank, &use));
  }
  return NULL;
}

RUNTIME_OP(grouped_matmul, "ffi>f", decode_grouped_matmul, bind_grouped, "grouped_matmul",
           DECODED(GroupedStep, 0), .may_pack = may_pack_groups, .pack = pack_groups);
RUNTIME_OP(grouped_outer, "ffi>f", decode_grouped_outer, bind_grouped, "grouped_outer",
           DECODED(GroupedStep, 0));
