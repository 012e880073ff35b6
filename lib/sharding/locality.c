// Finds the values that are local. Locality flows forward from spmd.to_local, and into whatever a
// branch or a loop computes under a local condition. Sweeps repeat until the loops' values settle.
#include "lib/ir/regions.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/manual.h"

typedef struct {
  Program *program;
  Localities *localities;
  bool changed;
} LocalitySweep;

static Locality united(Locality a, Locality b) {
  return (Locality){a.manual | b.manual, a.varying | b.varying};
}

Locality locality_of(const Localities *localities, Value value) {
  unsigned bits =
      localities ? GPOINTER_TO_UINT(g_hash_table_lookup((Localities *)localities, value.ptr)) : 0;
  return (Locality){bits >> MAX_MESH_AXES, bits & ((1U << MAX_MESH_AXES) - 1)};
}

Locality control_locality(const Localities *localities, Op op) {
  if (!is_control_flow(op))
    return (Locality){0};
  return locality_of(localities, operand(is_loop(op) ? region_yield(op, 0) : op, 0));
}

static void add_locality(LocalitySweep *s, Value value, Locality added) {
  Locality known = locality_of(s->localities, value), both = united(known, added);
  if (both.manual == known.manual && both.varying == known.varying)
    return;
  g_hash_table_insert(s->localities, (void *)value.ptr,
                      GUINT_TO_POINTER(both.manual << MAX_MESH_AXES | both.varying));
  s->changed = true;
}

// The mesh axes that lie wholly within the op's groups.
static unsigned spanned_axes(Program *program, Op op) {
  AxisList listed = group_axes(program, op), set = {0};
  for (int i = 0; i < listed.count; i++)
    axes_add(&program->mesh, &set, listed.axes[i]);
  unsigned spanned = 0;
  for (int axis = 0; axis < program->mesh.count; axis++)
    spanned |= (unsigned)axes_remove(&set, program->mesh.axes[axis]) << axis;
  return spanned;
}

static Locality after_manual_op(Program *program, Op op, Locality in) {
  unsigned axes = manual_axes(program, op);
  switch (op_kind(op)) {
  case OP_TO_GLOBAL:
    return (Locality){in.manual & ~axes, in.varying & ~axes};
  case OP_TO_LOCAL: {
    AxisList used = used_axes(&program->mesh, boundary_shards(program, op));
    return united(in, (Locality){axes, mesh_axes_of(&program->mesh, &used)});
  }
  case OP_GROUP_ALL_REDUCE:
  case OP_GROUP_ALL_GATHER:
    return (Locality){in.manual | axes, in.varying & ~spanned_axes(program, op)};
  default:
    return united(in, (Locality){axes, axes});
  }
}

static void sweep_block(LocalitySweep *s, MlirBlock block, Locality context);

static void sweep_carrying_op(LocalitySweep *s, Op op, Locality context) {
  context = united(context, control_locality(s->localities, op));
  for (int i = 0; i < result_count(op); i++) {
    add_locality(s, result(op, i), context);
    if (forwards_operands(op))
      add_locality(s, result(op, i), locality_of(s->localities, operand(op, i)));
  }
  for (int region = 0; region < region_count(op); region++) {
    MlirBlock block = op_block(op, region);
    for (int i = 0; i < argument_count(block); i++)
      add_locality(s, block_argument(block, i), locality_of(s->localities, result(op, i)));
    sweep_block(s, block, context);
    for (int i = 0; region_info(op, region).yields_results && i < result_count(op); i++)
      add_locality(s, result(op, i),
                   locality_of(s->localities, operand(region_yield(op, region), i)));
  }
}

static void sweep_block(LocalitySweep *s, MlirBlock block, Locality context) {
  FOR_EACH_OP(op, block) {
    if (is_control_flow(op) || forwards_operands(op)) {
      sweep_carrying_op(s, op, context);
      continue;
    }
    Locality locality = context;
    for (int i = 0; i < operand_count(op); i++)
      locality = united(locality, locality_of(s->localities, operand(op, i)));
    if (works_on_shares(op))
      locality = after_manual_op(s->program, op, locality);
    for (int i = 0; i < result_count(op); i++)
      add_locality(s, result(op, i), locality);
  }
}

Localities *find_localities(Program *program) {
  if (!all_manual_axes(program))
    return NULL;
  LocalitySweep s = {program, g_hash_table_new(NULL, NULL), true};
  while (s.changed) {
    s.changed = false;
    FOR_EACH_FUNCTION(function, program) {
      if (op_block(function, 0).ptr)
        sweep_block(&s, op_block(function, 0), (Locality){0});
    }
  }
  return s.localities;
}

bool check_localities(Program *program, const Localities *localities) {
  FOR_EACH_ENTRY(function, program) {
    for (int i = 0; localities && i < port_count(function, SIDE_RESULT); i++) {
      Value value = port_value(function, SIDE_RESULT, i);
      unsigned manual = locality_of(localities, value).manual;
      if (manual)
        return error_at(mlirValueGetLocation(value),
                        "result %d is local along \"%s\" outside an spmd.manual over that axis", i,
                        program->mesh.names[__builtin_ctz(manual)]);
    }
  }
  return true;
}
