// --spmd-unsort takes the sort out of a mixture of experts.
//
// Programs sort their tokens by expert because their grouped matmul needs runs of rows. A sort
// along a sharded dimension would bring all tokens to every rank. Ours takes rows in any order, so
//
//   order = argsort(experts)
//   y = grouped_matmul(x[order // k], w, groups of runs of bincount(experts))
//   z[order] = silu(y)
//
// becomes z = silu(grouped_matmul(each row of x repeated k times, w, experts)).
//
// A value is "sorted" if it is computed row by row from `order`. Its unsorted form is the same
// computation on 0, 1, 2, ... That form takes its place where the order is undone, and where it
// does not matter, as in the weights' gradient. The sort goes if nothing else reads it.
#include "lib/ops/gradient.h"
#include "lib/ops/grouped.h"
#include "lib/ops/match.h"
#include "lib/ops/positions.h"
#include "lib/transforms/indices.h"
#include "lib/transforms/rows.h"
#include "lib/transforms/simplify.h"
#include "passes/passes.h"
#include "passes/unsort/indices.h"

typedef struct {
  Program *program;
  Op sort;
  Size rows;
  GHashTable *sorted;   // for each such value, the operands of its op that share its rows
  GHashTable *unsorted; // by value
} Unsorter;

static bool is_order(const Unsorter *u, Value indices) {
  return same_value(plain_indices(u->program, indices), result(u->sort, 0));
}

static bool has_all_rows(const Unsorter *u, Value value) {
  return rank_of(value) > 0 && shape_of(u->program, value).dims[0] == u->rows;
}

// Whether the indices are argsort(order), or z in z[order] = 0, 1, 2, ...
static bool is_inverse_order(const Unsorter *u, Value indices) {
  Value plain = plain_indices(u->program, indices);
  Op op = defining_op(plain);
  RowAccess access;
  if (rank_of(plain) != 1 || !has_all_rows(u, plain))
    return false;
  if (op_kind(op) == OP_ARGSORT)
    return !attr_flag(op, "descending") && is_order(u, operand(op, 0));
  return match_row_access(op, &access) && is_order(u, access.indices) &&
         (access.access == ROWS_SET || (access.access == ROWS_ADDED && !access.base.ptr)) &&
         repeat_count(u->program, access.rows) == 1;
}

static bool is_sorted(const Unsorter *u, Value value) {
  return g_hash_table_contains(u->sorted, value.ptr);
}

// How `op` treats the rows of its first sorted operand.
static RowTreatment treatment_of_sorted(const Unsorter *u, Op op, unsigned *sharing) {
  for (int i = 0; i < operand_count(op) && !is_annotated(op); i++) {
    RowTreatment treatment =
        is_sorted(u, operand(op, i)) ? row_treatment(u->program, op, i, sharing) : ROWS_MIXED;
    if (treatment != ROWS_MIXED)
      return treatment;
  }
  return ROWS_MIXED;
}

// ---- Unsorted forms

static Value unsorted_form(Unsorter *u, Builder *b, Value value);

static Value build_on_unsorted(Unsorter *u, Builder *b, Op op, unsigned sharing) {
  g_autofree Value *operands = g_new(Value, operand_count(op));
  for (int i = 0; i < operand_count(op); i++)
    operands[i] = sharing >> i & 1 ? unsorted_form(u, b, operand(op, i)) : operand(op, i);
  Op copy = rebuild_op(b, op, operands, operand_count(op), NULL);
  if (op_kind(op) == OP_CONSTRAINT)
    set_attr(copy, "sharding", attr(op, "sharding"));
  if (is_grouped(copy))
    set_attr(copy, "sorted", NO_ATTR);
  return result(copy, 0);
}

// The sort's keys, if `value` holds the same numbers in order.
static Value keys_behind(const Unsorter *u, Value value) {
  Value counted = counted_groups(u->program, value), keys = operand(u->sort, 0);
  if (!counted.ptr || attr_flag(u->sort, "descending"))
    return NO_VALUE;
  RowAccess access;
  counted = plain_indices(u->program, counted);
  if (match_row_access(defining_op(counted), &access) && access.access == ROWS_READ &&
      (is_order(u, access.indices) || repeat_count(u->program, access.indices) == 1) &&
      has_all_rows(u, access.rows) && has_all_rows(u, counted))
    counted = plain_indices(u->program, access.rows);
  return same_value(counted, plain_indices(u->program, keys)) ? keys : NO_VALUE;
}

// A value that is not sorted may still be read in that order. Its rows are then moved back.
static Value unsorted_form(Unsorter *u, Builder *b, Value value) {
  Value form = mapped_value(u->unsorted, value);
  if (form.ptr)
    return form;
  if (same_value(value, result(u->sort, 0)))
    form = build_iota(b, shape_of(u->program, value), 0);
  else if (is_sorted(u, value))
    form = build_on_unsorted(u, b, defining_op(value),
                             GPOINTER_TO_UINT(g_hash_table_lookup(u->sorted, value.ptr)));
  else if (has_equal_rows(u->program, value))
    form = value;
  else if (plain_producer(value, OP_BROADCAST).ptr)
    form = build_on_unsorted(u, b, defining_op(value), 1);
  else if ((form = keys_behind(u, value)).ptr)
    form = build_cast(b, form, dtype_of(value));
  else
    form = build_take(b, value, 0, build_inverse_order(b, result(u->sort, 0)));
  map_value(u->unsorted, value, form);
  return form;
}

// ---- One sort

// Writing rows by the inverse order, as a gradient does, is reading them in order.
static void read_in_order(const Unsorter *u, Op op) {
  RowAccess access;
  if (!match_row_access(op, &access) || access.access == ROWS_READ ||
      !has_all_rows(u, result(op, 0)) || !is_inverse_order(u, access.indices))
    return;
  Builder b = builder_before(u->program, op);
  Value rows = build_take(&b, access.rows, 0, result(u->sort, 0));
  rows = build_cast(&b, rows, dtype_of(result(op, 0)));
  replace_uses(result(op, 0), access.access == ROWS_ADDED ? plus(&b, access.base, rows) : rows);
}

// Returns whether a grouped product reads sorted rows.
static bool find_sorted(Unsorter *u) {
  bool reaches_product = false;
  for (Op op = op_next(u->sort); op.ptr; op = op_next(op))
    read_in_order(u, op);
  g_hash_table_insert(u->sorted, (void *)result(u->sort, 0).ptr, NULL);
  for (Op op = op_next(u->sort); op.ptr; op = op_next(op)) {
    unsigned sharing;
    RowTreatment treatment = treatment_of_sorted(u, op, &sharing);
    if (treatment == ROWS_MAPPED)
      g_hash_table_insert(u->sorted, (void *)result(op, 0).ptr, GUINT_TO_POINTER(sharing));
    reaches_product |= treatment != ROWS_MIXED && is_grouped(op);
  }
  return reaches_product;
}

static bool undoes_order(const Unsorter *u, Op op, RowAccess *access) {
  if (!match_row_access(op, access) || !has_all_rows(u, result(op, 0)) ||
      !has_all_rows(u, access->rows) || is_inverse_order(u, result(op, 0)))
    return false;
  return access->access == ROWS_READ ? is_inverse_order(u, access->indices)
                                     : access->access == ROWS_SET && is_order(u, access->indices);
}

static void unsort_one(Program *program, Op sort) {
  g_autoptr(GHashTable) sorted = g_hash_table_new(NULL, NULL);
  g_autoptr(GHashTable) unsorted = g_hash_table_new(NULL, NULL);
  Unsorter u = {program, sort, shape_of(program, operand(sort, 0)).dims[0], sorted, unsorted};
  if (rank_of(result(sort, 0)) != 1 || !has_all_rows(&u, result(sort, 0)) || !find_sorted(&u))
    return;
  for (Op op = op_next(sort); op.ptr; op = op_next(op)) {
    Builder b = builder_before(program, op);
    RowAccess access;
    unsigned sharing;
    if (undoes_order(&u, op, &access))
      replace_uses(result(op, 0), unsorted_form(&u, &b, access.rows));
    else if (treatment_of_sorted(&u, op, &sharing) == ROWS_COMBINED)
      replace_uses(result(op, 0), build_on_unsorted(&u, &b, op, sharing));
  }
}

// ---- Lookups that only repeat rows

// x[0, 0, 1, 1, ...] is a broadcast, and its gradient a sum. Both can stay sharded.
static void fold_repeats(Program *program, Op op) {
  RowAccess access;
  int64_t copies = match_row_access(op, &access) ? repeat_count(program, access.indices) : 0;
  if (!copies || (access.access == ROWS_SET && copies > 1))
    return;
  bool reads = access.access == ROWS_READ;
  Shape few = shape_of(program, reads ? access.rows : result(op, 0));
  Shape many = shape_of(program, reads ? result(op, 0) : access.rows);
  if (few.rank == MAX_RANK || size_multiply(few.dims[0], copies) != many.dims[0])
    return;
  Shape split = {few.type, 2, {few.dims[0], copies}};
  for (int dim = 1; dim < few.rank; dim++)
    split = shape_appended(split, few.dims[dim]);
  Builder b = builder_before(program, op);
  Value rows = build_cast(&b, access.rows, dtype_of(result(op, 0)));
  if (reads) {
    rows = build_reshape(&b, rows, shape_reduced(split, 1U << 1, true));
    rows = build_reshape(&b, build_broadcast(&b, rows, split), many);
  } else if (copies > 1) {
    rows = build_reduce(&b, "sum", build_reshape(&b, rows, split), 1U << 1, false);
  }
  replace_op(op, (Value[]){access.access == ROWS_ADDED ? plus(&b, access.base, rows) : rows});
}

// ---- Biases

// A bias that is looked up by the layer's groups is a product with a column of ones, and so is its
// gradient. In that form they are computed wherever the layer's other products are.
static void multiply_for_bias(Program *program, Op product, Op op) {
  RowAccess access;
  Value groups = operand(product, GROUPS_OPERAND);
  Op source = defining_op(groups);
  if (!match_row_access(op, &access) || access.access == ROWS_SET || rank_of(access.rows) != 2 ||
      !dtype_has_kernels(dtype_of(access.rows)) || !same_block(op, source) ||
      !mlirOperationIsBeforeInBlock(source, op))
    return;
  Shape table = shape_of(program, access.access == ROWS_READ ? access.rows : result(op, 0));
  Size count = shape_of(program, group_matrices(product)).dims[0];
  if (table.dims[0] != count || !range_within(range_of(program, groups), 0, (double)count - 1))
    return;
  Builder b = builder_before(program, op);
  Value ones =
      build_full(&b, (Shape){dtype_of(access.rows), 2, {shape_of(program, groups).dims[0], 1}}, 1);
  Value value;
  if (access.access == ROWS_READ) {
    Value matrices =
        build_reshape(&b, access.rows, (Shape){table.type, 3, {count, 1, table.dims[1]}});
    value = build_grouped_matmul(&b, ones, matrices, false, (RowGroups){groups}, table.type);
  } else {
    value = build_grouped_outer(&b, ones, access.rows, (RowGroups){groups}, count, table.type);
    value = plus(&b, access.base, build_reshape(&b, value, table));
  }
  replace_op(op, &value);
}

static void multiply_for_biases(Program *program) {
  g_autoptr(GHashTable) products = g_hash_table_new(NULL, NULL); // one for each tensor of indices
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (is_grouped(op))
      g_hash_table_insert(products, (void *)plain_indices(program, operand(op, GROUPS_OPERAND)).ptr,
                          op.ptr);
  }
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    RowAccess access;
    Op product = {match_row_access(op, &access)
                      ? g_hash_table_lookup(products, plain_indices(program, access.indices).ptr)
                      : NULL};
    if (product.ptr)
      multiply_for_bias(program, product, op);
  }
}

bool unsort(Program *program, const Options *options G_GNUC_UNUSED) {
  bool has_products = false;
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    has_products |= is_grouped(op);
  }
  if (!has_products)
    return true;
  drop_decided_selects(program);
  if (!simplify_program(program))
    return false;
  g_autoptr(GArray) sorts = ops_of_kind(program, OP_ARGSORT);
  FOR_EACH_ITEM(Op, sort, sorts) {
    unsort_one(program, *sort);
  }
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    fold_repeats(program, op);
  }
  if (!simplify_program(program))
    return false;
  drop_decided_selects(program); // JAX's gradient of a scatter tests which update has won
  multiply_for_biases(program);
  return simplify_program(program);
}
