// Finds the values that lie between the grouped products of one layer.
#include "lib/sharding/assignment.h"
#include "lib/sharding/layouts.h"
#include "lib/transforms/routing.h"
#include "lib/transforms/rows.h"

Value original_groups(Value groups) {
  Op op = defining_op(groups);
  bool is_copy = op_has(op, TRAIT_REQUEST) ||
                 (op_kind(op) == OP_CAST && dtype_of(operand(op, 0)) == SHARDC_I32);
  return is_copy ? original_groups(operand(op, 0)) : groups;
}

bool maps_any_rows(Program *program, Op op, int index, unsigned *sharing) {
  return row_treatment(program, op, index, sharing) == ROWS_MAPPED &&
         (op_has(op, TRAIT_REQUEST) || !rule_looks_up(op_rule(program, op)));
}

static const DimSharding *group_sharding(Program *program, Op product) {
  return value_layout(program, group_matrices(product))->dims[0];
}

bool are_of_one_layer(Program *program, Op a, Op b) {
  return same_block(a, b) &&
         same_value(original_groups(operand(a, GROUPS_OPERAND)),
                    original_groups(operand(b, GROUPS_OPERAND))) &&
         shape_of(program, group_matrices(a)).dims[0] ==
             shape_of(program, group_matrices(b)).dims[0];
}

// A walk over what is computed from one product's result.
typedef struct {
  Program *program;
  Op product;
  AxisList owners;     // the axes along which ranks hold different rows of it
  GHashTable *visited; // of values
} InteriorWalk;

// Whether only the layer's products read `value`, directly or through ops that map its rows.
static bool stays_inside(const InteriorWalk *w, Value value) {
  if (!g_hash_table_add(w->visited, (void *)value.ptr))
    return true;
  for (int i = 0; i < w->owners.count; i++)
    if (layout_uses_axis(value_layout(w->program, value), w->owners.axes[i]))
      return false;
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    unsigned sharing;
    bool stays =
        is_grouped(user)
            ? use_index(use) < GROUPS_OPERAND && rank_of(value) == 2 &&
                  are_of_one_layer(w->program, w->product, user) &&
                  (w->program->stage == STAGE_SOURCE ||
                   group_sharding(w->program, w->product) == group_sharding(w->program, user))
            : maps_any_rows(w->program, user, use_index(use), &sharing) &&
                  stays_inside(w, result(user, 0));
    if (!stays)
      return false;
  }
  return true;
}

static bool is_interior(Program *program, Op product, AxisList owners) {
  g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
  return op_kind(product) == OP_GROUPED_MATMUL &&
         stays_inside(&(InteriorWalk){program, product, owners, visited}, result(product, 0));
}

// Adds what ops that map rows compute from `value`.
static void add_derived(Program *program, Value value, GHashTable *derived) {
  if (!g_hash_table_add(derived, (void *)value.ptr))
    return;
  FOR_EACH_USE(use, value) {
    unsigned sharing;
    if (maps_any_rows(program, use_owner(use), use_index(use), &sharing))
      add_derived(program, result(use_owner(use), 0), derived);
  }
}

static int64_t row_length(Program *program, Value rows) {
  return size_max(program, shape_of(program, rows).dims[1]);
}

void estimate_routing(Program *program) {
  g_autoptr(GHashTable) present = g_hash_table_new(NULL, NULL); // on the ranks of the groups
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (!is_grouped(op))
      continue;
    bool is_matmul = op_kind(op) == OP_GROUPED_MATMUL;
    int64_t elements = 0;
    for (int i = 0; i < (is_matmul ? 1 : 2); i++)
      if (!has_equal_rows(program, operand(op, i)) &&
          g_hash_table_add(present, (void *)operand(op, i).ptr))
        elements += row_length(program, operand(op, i));
    if (is_matmul) {
      add_derived(program, result(op, 0), present);
      bool stays = is_interior(program, op, (AxisList){0});
      set_attr(op, "interior", flag_attr(program->context, stays));
      bool is_bias = has_equal_rows(program, operand(op, 0)); // it returns with what it is added to
      elements += stays || is_bias ? 0 : row_length(program, result(op, 0));
    }
    set_attr(op, "travel", int_attr(program->context, elements));
  }
}

void check_interior_products(Program *program) {
  g_autoptr(GArray) products = ops_of_kind(program, OP_GROUPED_MATMUL);
  FOR_EACH_ITEM(Op, product, products) {
    Op op = *product;
    if (!attr_flag(op, "interior"))
      continue;
    Assignment assignment;
    op_assignment(program, op, op_rule(program, op), &assignment);
    if (is_interior(program, op, owner_axes(op_rule(program, op), &assignment)))
      continue;
    set_attr(op, "interior", NO_ATTR);
    const Layout *planned = value_layout(program, result(op, 0)), *layouts[4];
    assignment_layouts(program, op_rule(program, op), &assignment, layouts);
    if (layouts[3] == planned)
      continue;
    set_result_layouts(program, op, &layouts[3]);
    Builder b = builder_after(program, op);
    Value sum = build_reshard(&b, result(op, 0), planned,
                              "a row is computed on its group's rank, and is needed on others");
    route_uses_through(defining_op(sum), 0);
  }
}
