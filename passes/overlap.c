// On CUDA, starts each collective early and waits for it late, so that computation hides it.
//
//   gather w1, use w1, gather w2, use w2   becomes   gather w1, start w2, use w1, wait w2, use w2
//
// Either end slides until the ops that it has crossed take as long as the collective, and takes
// along the views and kernels that are tied to it. All ranks run the result, so they keep one
// order. Every slide costs memory: few collectives are in flight at once, and none under a memory
// limit.
#include "lib/cost/timing.h"
#include "lib/ir/regions.h"
#include "lib/memory/storage.h"
#include "lib/ops/ops.h"
#include "lib/sharding/rule.h"
#include "lib/sharding/values.h"
#include "passes/passes.h"

enum { EARLIER = -1, LATER = 1, FARTHEST_SLIDE = 48 };

typedef struct {
  Program *program;
  const Machine *machine;
  GArray *ops; // of one block, in their new order
} Schedule;

static Op *op_at(const Schedule *s, int place) {
  return &g_array_index(s->ops, Op, place);
}

// ---- Sliding

static bool uses(Op user, Op producer) {
  for (int i = 0; i < operand_count(user); i++)
    if (defining_op(operand(user, i)).ptr == producer.ptr)
      return true;
  return false;
}

// One of them may be meant to overwrite it, which needs the other to stay first.
static bool share_an_operand(Op a, Op b) {
  for (int i = 0; i < operand_count(a); i++)
    for (int j = 0; j < operand_count(b); j++)
      if (same_value(storage_of(operand(a, i)), storage_of(operand(b, j))))
        return true;
  return false;
}

static bool is_tied(Op op, const Op *group, int count) {
  for (int i = 0; i < count; i++)
    if (uses(op, group[i]) || uses(group[i], op) ||
        (op_kind(group[i]) == OP_KERNEL && share_an_operand(op, group[i])))
      return true;
  return false;
}

static bool may_come_along(Op op) {
  return !op_has(op, TRAIT_PINNED) && (op_kind(op) == OP_KERNEL || op_kind(op) == OP_CONSTANT ||
                                       op_info(op)->lowering == LOWER_VIEW);
}

static bool is_wall(Op op) {
  return is_control_flow(op) || (op_has(op, TRAIT_PINNED) && op_kind(op) != OP_WAIT);
}

// Whether the op is the wait of a collective that has started early.
static bool ends_an_overlap(const Schedule *s, int place) {
  return op_kind(*op_at(s, place)) == OP_WAIT && !uses(*op_at(s, place), *op_at(s, place - 1));
}

// Slides the op at `start` in `direction`, past about `seconds` of computation.
static void slide(const Schedule *s, int start, int direction, double seconds) {
  Op group[FARTHEST_SLIDE + 1] = {*op_at(s, start)}, crossed[FARTHEST_SLIDE];
  int members = 1, crossings = 0, launches = 0;
  int useful_members = 0, useful_crossings = 0; // up to the last op that computes
  for (int place = start + direction; seconds > 0 && members + crossings <= FARTHEST_SLIDE &&
                                      place >= 0 && place < (int)s->ops->len;
       place += direction) {
    Op op = *op_at(s, place);
    launches += op_has(op, TRAIT_COLLECTIVE);
    if (is_wall(op) || launches > 2 || (direction == EARLIER && ends_an_overlap(s, place)))
      break;
    if (is_tied(op, group, members)) {
      if (!may_come_along(op))
        break;
      group[members++] = op;
      continue;
    }
    crossed[crossings++] = op;
    double hidden = compute_seconds(s->program, s->machine, op);
    seconds -= hidden;
    if (hidden > 0) {
      useful_members = members;
      useful_crossings = crossings;
    }
  }
  for (int i = 0; i < useful_crossings + useful_members; i++)
    *op_at(s, start + i * direction) =
        i < useful_crossings ? crossed[i] : group[i - useful_crossings];
}

// ---- Blocks

static Op build_wait(Program *program, Op launch) {
  int count = result_count(launch);
  g_autofree Value *values = g_new(Value, count);
  g_autofree MlirType *types = g_new(MlirType, count);
  for (int i = 0; i < count; i++)
    types[i] = mlirValueGetType(values[i] = result(launch, i));
  Builder b = builder_after(program, launch);
  Op wait = build_named(&b, kind_name(OP_WAIT), values, count, types, count, NO_ATTRS, 0);
  for (int i = 0; i < count; i++) {
    mlirValueReplaceAllUsesOfWith(values[i], result(wait, i));
    mlirOperationSetOperand(wait, i, values[i]);
  }
  return wait;
}

static void erase_wait(Op wait) {
  for (int i = 0; i < result_count(wait); i++)
    mlirValueReplaceAllUsesOfWith(result(wait, i), operand(wait, i));
  mlirOperationDestroy(wait);
}

static double seconds_left_to_hide(const Schedule *s, int wait_place) {
  Op launch = defining_op(operand(*op_at(s, wait_place), 0));
  double seconds = collective_seconds(s->program, s->machine, launch);
  for (int place = wait_place - 1; op_at(s, place)->ptr != launch.ptr; place--)
    seconds -= compute_seconds(s->program, s->machine, *op_at(s, place));
  return seconds;
}

static void overlap_block(Program *program, const Machine *machine, MlirBlock block) {
  g_autoptr(GArray) ops = g_array_new(false, false, sizeof(Op));
  Schedule s = {program, machine, ops};
  Op terminator = mlirBlockGetTerminator(block);
  FOR_EACH_OP(op, block) {
    for (int region = 0; is_control_flow(op) && region < region_count(op); region++)
      overlap_block(program, machine, op_block(op, region));
    if (op.ptr != terminator.ptr)
      g_array_append_val(ops, op);
    if (op_has(op, TRAIT_COLLECTIVE) && !awaited_by(op).ptr)
      g_array_append_vals(ops, (Op[]){build_wait(program, op)}, 1);
  }

  int count = (int)ops->len;
  for (int place = 0; place < count; place++)
    if (op_has(*op_at(&s, place), TRAIT_COLLECTIVE))
      slide(&s, place, EARLIER, collective_seconds(program, machine, *op_at(&s, place)));
  for (int place = count - 1; place >= 0; place--)
    if (op_kind(*op_at(&s, place)) == OP_WAIT)
      slide(&s, place, LATER, seconds_left_to_hide(&s, place));

  for (int place = 0; place < count; place++)
    mlirOperationMoveBefore(*op_at(&s, place), terminator);
  FOR_EACH_OP(op, block) {
    if (op_kind(op) == OP_WAIT && op_next(defining_op(operand(op, 0))).ptr == op.ptr)
      erase_wait(op);
  }
}

bool overlap(Program *program, const Options *options) {
  Machine machine;
  if (options->target != TARGET_CUDA || options->memory_limit)
    return true;
  if (!machine_init(&machine, program, options))
    return false;
  FOR_EACH_FUNCTION(function, program) {
    if (function_is_entry(function))
      overlap_block(program, &machine, op_block(function, 0));
  }
  return true;
}
