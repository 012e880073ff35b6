// Applies rules to layouts. An op is settled when its operands and results have the layouts that
// its rule gives for one assignment of cuts to factors.
#pragma once

#include "lib/sharding/rule.h"

// Where a pending sum enters an op: through operand 0 or 1 alone, or through the joint operands.
enum { PASS_JOINTLY = 2, PASS_WAYS };

typedef struct {
  const DimSharding *shardings[MAX_FACTORS]; // NULL is whole
  AxisList passing[PASS_WAYS];
} Assignment;

// Stores the layout of each of the rule's tensors. False if the rule does not allow the assignment.
bool assignment_layouts(Program *program, const Rule *rule, const Assignment *assignment,
                        const Layout **layouts);
double assignment_flops(const Rule *rule, const Assignment *assignment, Place place);
// The axes that cut statistic factors.
AxisList statistic_axes(const Mesh *mesh, const Rule *rule, const Assignment *assignment);

// Reads the assignment off an op's layouts. False if the op is not settled.
bool op_assignment(Program *program, Op op, const Rule *rule, Assignment *assignment);

// Replaces the operands' layouts, of which earlier ones win a conflict, by settled ones with no sum
// passing through, and stores the results' after them.
void follow_operands(Program *program, const Rule *rule, const Layout **layouts);
// Settles a new op in propagated IR. Its results follow the cuts of its operands, of which earlier
// ones win a conflict. Operands get an spmd.reshard where needed, which also finishes pending
// reductions; `reason` says why.
void shard_like_operands(Program *program, Op op, const char *reason);
// `value` in `layout`, through an spmd.reshard unless it has it already.
Value build_reshard(Builder *b, Value value, const Layout *layout, const char *reason);
