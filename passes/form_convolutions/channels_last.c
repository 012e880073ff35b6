// Chooses the order of dimensions in memory.
//
// A convolution wants its features last. That order spreads from its input and its output through
// all ops that work in any order, such as elementwise ops, slices and collectives. Each such op is
// then rewritten between transposes, and a transpose of a transpose cancels:
//
//   conv(relu(conv(x)))   ->   back(conv'(relu'(conv'(forth(x)))))
//
// So transposes remain only at the edge of a network, where most fuse with the ops beside them.
//
// An order is a term in the letters of the present dimensions: "acdb" moves dimension 1 to the end.
#include "lib/ops/draft.h"
#include "lib/ops/local.h"
#include "lib/sharding/halos.h"
#include "lib/sharding/layouts.h"
#include "passes/form_convolutions/steps.h"

static const char LETTERS[] = "abcdefghijkl";

typedef struct {
  Program *program;
  GHashTable *orders; // the new order of each value that changes it
  GArray *unvisited;  // values whose neighbours have yet to hear of their order
} Reordering;

// The present order of the last `rank` of `all` dimensions.
static void present_order(Term term, int rank, int all) {
  g_strlcpy(term, LETTERS + all - rank, rank + 1);
}

static bool moves_elements(Shape shape, const char *order) {
  char previous = 0;
  for (const char *letter = order; shape.rank == (int)strlen(order) && *letter; letter++) {
    if (shape.dims[*letter - 'a'] == 1)
      continue;
    if (*letter < previous)
      return true;
    previous = *letter;
  }
  return false;
}

// Whether result i comes from operand i, and has nothing to do with the others.
static bool forwards_each(Op op) {
  return op_has(op, TRAIT_RESHARDS) || op_kind(op) == OP_BARRIER || op_kind(op) == OP_HALO;
}

// An offset within a pool's window counts in row-major order, so the window must keep its order.
static bool keeps_window(Op pool, const char *order) {
  Ints window = attr_ints(pool, "window");
  Shape shape = {.rank = window.count};
  memcpy(shape.dims, window.at, sizeof shape.dims);
  return !moves_elements(shape, order);
}

static bool works_in_order(Program *program, Op op, const char *order) {
  static const OpKind kinds[] = {OP_BROADCAST, OP_REVERSE,     OP_SLICE,  OP_PAD,
                                 OP_SPLICE,    OP_CONCATENATE, OP_REDUCE, OP_SCAN,
                                 OP_POOL,      OP_POOL_ARGMAX, OP_UNPOOL};
  bool is_known = op_has(op, TRAIT_ELEMENTWISE) || forwards_each(op);
  for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
    is_known |= op_kind(op) == kinds[i];
  for (int i = 0; is_known && i < tensor_count(op); i++)
    is_known = !combiner_takes_records(value_layout(program, tensor_of(op, i))->combiner);
  return is_known && keeps_window(op, order);
}

static bool is_table(Op op, int tensor) {
  return op_kind(op) == OP_SPLICE && tensor == 1;
}

// ---- Spreading the order

static const char *order_of(const Reordering *r, Value value) {
  return g_hash_table_lookup(r->orders, value.ptr);
}

static void want_order(Reordering *r, Value value, const char *order) {
  if (order_of(r, value) || !moves_elements(shape_of(r->program, value), order))
    return;
  g_hash_table_insert(r->orders, (void *)value.ptr, (void *)order);
  g_array_append_val(r->unvisited, value);
}

// Passes the order on from the op's tensor `from` to those that go with it.
static void spread_through(Reordering *r, Op op, int from, const char *order) {
  if (!op.ptr || !works_in_order(r->program, op, order))
    return;
  for (int i = 0; i < tensor_count(op); i++)
    if (forwards_each(op) ? i % operand_count(op) == from % operand_count(op) : !is_table(op, i))
      want_order(r, tensor_of(op, i), order);
}

static void spread_orders(Reordering *r) {
  for (guint i = 0; i < r->unvisited->len; i++) {
    Value value = g_array_index(r->unvisited, Value, i);
    const char *order = order_of(r, value);
    Op producer = defining_op(value);
    if (producer.ptr)
      spread_through(r, producer, operand_count(producer) + value_number(value), order);
    FOR_EACH_USE(use, value) {
      spread_through(r, use_owner(use), use_index(use), order);
    }
  }
}

// ---- Rewriting

// x, whose dimensions `term` names, in `order`. It undoes the transposes that x comes from.
static Value build_in_order(Builder *b, Value x, const char *term, const char *order) {
  Term source;
  g_strlcpy(source, term, sizeof source);
  while (absorb_transpose(source, &x, false))
    continue;
  return build_local_aligned(b, x, source, order);
}

static void reorder_operand(Program *program, Op op, int index, const char *order) {
  Builder b = builder_before(program, op);
  Value x = operand(op, index);
  Term term;
  present_order(term, rank_of(x), (int)strlen(order));
  if (rank_of(x) && !is_table(op, index))
    mlirOperationSetOperand(op, index, build_in_order(&b, x, term, order));
}

// The result's users get it back in the old order.
static void reorder_result(Program *program, Op op, int index, const char *order) {
  Value value = result(op, index);
  const Layout *layout = value_layout(program, value);
  Term term;
  present_order(term, layout->rank, layout->rank);
  int64_t back[MAX_RANK];
  for (int dim = 0; dim < layout->rank; dim++)
    back[dim] = term_find(order, term[dim]);
  Builder b = builder_after(program, op);
  Value restored = build_local(&b, OP_TRANSPOSE, VALUES(value), layout,
                               ATTRS(array_attr(&b, "dims", back, layout->rank)));
  replace_uses(value, restored);
  mlirOperationSetOperand(defining_op(restored), 0, value);
  mlirValueSetType(value, layout_type(program, layout_aligned(program, layout, term, order)));
}

// `dim` and `dims` name dimensions. Any other list has one entry per dimension, except in a splice.
static void reorder_attributes(Program *program, Op op, const char *order) {
  Builder b = builder_before(program, op);
  int rank = (int)strlen(order);
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    MlirNamedAttribute named = mlirOperationGetAttribute(op, i);
    const char *name = mlirIdentifierStr(named.name).data;
    if (g_str_equal(name, "dim")) {
      int dim = term_find(order, LETTERS[attr_dim(op, rank)]);
      set_attr(op, name, int_attr(program->context, dim));
    } else if (g_str_equal(name, "dims")) {
      unsigned old = attr_dim_mask(op, rank), dims = 0;
      for (int dim = 0; dim < rank; dim++)
        dims |= (old >> (order[dim] - 'a') & 1) << dim;
      set_attr(op, name, dims_attr(&b, dims).value);
    } else if (mlirAttributeIsADenseI64Array(named.attribute) && op_kind(op) != OP_SPLICE) {
      Ints old = attr_ints(op, name), list = old;
      for (int dim = 0; dim < rank; dim++)
        list.at[dim] = old.at[order[dim] - 'a'];
      set_attr(op, name, ints_attr(program->context, list.at, rank));
    }
  }
}

// Makes a reduction keep its dimensions, so that its result has the operand's rank.
static void keep_reduced_dims(Program *program, Op reduce) {
  Value value = result(reduce, 0);
  const Layout *layout = value_layout(program, value);
  int rank = rank_of(operand(reduce, 0));
  if (layout->rank == rank)
    return;
  Term all, kept;
  present_order(all, rank, rank);
  present_order(kept, rank, rank);
  term_drop(kept, attr_dim_mask(reduce, rank));
  Builder b = builder_after(program, reduce);
  Value dropped = build_local(&b, OP_RESHAPE, VALUES(value), layout, NO_ATTRS);
  replace_uses(value, dropped);
  mlirOperationSetOperand(defining_op(dropped), 0, value);
  mlirValueSetType(value, layout_type(program, layout_aligned(program, layout, kept, all)));
}

static void reorder_halo(Program *program, Op op, int index, const char *order) {
  g_autofree MlirAttribute *halos = g_new(MlirAttribute, result_count(op));
  for (int i = 0; i < result_count(op); i++)
    halos[i] = mlirArrayAttrGetElement(attr(op, "halos"), i);
  Halo halo = *op_exchange(program, op, index).halo;
  halo.dim = term_find(order, LETTERS[halo.dim]);
  halos[index] = halo_attr(program->context, &halo);
  set_attr(op, "halos", mlirArrayAttrGet(program->context, result_count(op), halos));
}

static void reorder_op(const Reordering *r, Op op) {
  Program *program = r->program;
  for (int i = 0; forwards_each(op) && i < result_count(op); i++) {
    const char *order = order_of(r, result(op, i));
    if (!order || !works_in_order(program, op, order))
      continue;
    if (op_kind(op) == OP_HALO)
      reorder_halo(program, op, i, order);
    reorder_operand(program, op, i, order);
    reorder_result(program, op, i, order);
  }
  // A reduction's result is smaller than its operand, so the operand decides.
  const char *order = order_of(r, op_kind(op) == OP_REDUCE ? operand(op, 0) : result(op, 0));
  if (forwards_each(op) || !order || !works_in_order(program, op, order))
    return;
  if (op_kind(op) == OP_REDUCE)
    keep_reduced_dims(program, op);
  reorder_attributes(program, op, order);
  for (int i = 0; i < operand_count(op); i++)
    reorder_operand(program, op, i, order);
  for (int i = 0; i < result_count(op); i++)
    reorder_result(program, op, i, order);
}

// Gives the input or the output the term with the features last, and returns that as an order.
static const char *move_features_last(Program *program, Convolution *c, ConvolutionRole role) {
  char *term = c->tensors[role].term;
  Term wanted, order = "";
  g_snprintf(wanted, sizeof wanted, "b%.*s%c", spatial_rank(c), "ABC",
             role == CONV_INPUT ? 'i' : 'o');
  for (const char *letter = wanted; *letter; letter++)
    term_append(order, LETTERS[term_find(term, *letter)]);
  g_strlcpy(term, wanted, sizeof wanted);
  return program_intern_text(program, order);
}

static void reorder_convolution(Program *program, Op op) {
  Convolution c = convolution_of(program, op);
  for (ConvolutionRole role = CONV_INPUT; role < CONV_TENSORS; role++) {
    if (role == CONV_KERNEL)
      continue;
    const char *order = move_features_last(program, &c, role);
    if (role == c.computed)
      reorder_result(program, op, 0, order);
    else
      reorder_operand(program, op, (int)role - (role > c.computed), order);
  }
  set_attr(op, "equation", string_attr(program->context, convolution_equation(program, &c)));
}

// ---- The transposes that remain

static void absorb_into_einsum(Program *program, Op einsum) {
  Equation equation = equation_of(einsum);
  for (int i = 0; i < operand_count(einsum); i++) {
    Value x = operand(einsum, i);
    while (absorb_transpose(equation.inputs[i], &x, false))
      mlirOperationSetOperand(einsum, i, x);
  }
  Value value = result(einsum, 0);
  Op transpose = plain_user(value, OP_TRANSPOSE);
  if (transpose.ptr) {
    permute_term(equation.output, transpose, true);
    mlirValueSetType(value, type_of(result(transpose, 0)));
    replace_op(transpose, &value);
  }
  set_attr(einsum, "equation", string_attr(program->context, equation_text(program, &equation)));
}

// A convolution and its kernel's gradient read the same transpose.
static Value earlier_equal(Value transposed) {
  Op op = defining_op(transposed);
  if (op_kind(op) != OP_TRANSPOSE)
    return transposed;
  FOR_EACH_USE(use, operand(op, 0)) {
    Op other = use_owner(use);
    if (op_kind(other) == OP_TRANSPOSE && attr(other, "dims").ptr == attr(op, "dims").ptr &&
        same_block(other, op) && mlirOperationIsBeforeInBlock(other, op))
      return result(other, 0);
  }
  return transposed;
}

static void merge_transposes(Program *program, Op function) {
  FOR_EACH_NESTED_OP(op, function) {
    if (op_kind(op) != OP_TRANSPOSE)
      continue;
    Builder b = builder_before(program, op);
    Term term;
    present_order(term, rank_of(result(op, 0)), rank_of(result(op, 0)));
    replace_op(op, (Value[]){earlier_equal(build_in_order(&b, result(op, 0), term, term))});
  }
  erase_unused_ops(op_block(function, 0));
  g_autoptr(GArray) ops = collect_ops(function);
  for (guint i = ops->len; i-- > 0;) // from the end, since an einsum erases a later op
    if (op_kind(g_array_index(ops, Op, i)) == OP_EINSUM)
      absorb_into_einsum(program, g_array_index(ops, Op, i));
  erase_unused_ops(op_block(function, 0));
}

void put_channels_last(Program *program, Op function) {
  g_autoptr(GHashTable) orders = g_hash_table_new(NULL, NULL);
  g_autoptr(GArray) unvisited = NEW_ARRAY(Value);
  Reordering r = {program, orders, unvisited};
  FOR_EACH_NESTED_OP(op, function) {
    if (!is_convolution(op))
      continue;
    Convolution c = convolution_of(program, op);
    want_order(&r, c.tensors[CONV_INPUT].value, move_features_last(program, &c, CONV_INPUT));
    want_order(&r, c.tensors[CONV_OUTPUT].value, move_features_last(program, &c, CONV_OUTPUT));
  }
  spread_orders(&r);
  // From the end, so that an op's operands are still the values that the orders were found for.
  g_autoptr(GArray) ops = collect_ops(function);
  for (guint i = ops->len; i-- > 0;) {
    Op op = g_array_index(ops, Op, i);
    if (is_convolution(op))
      reorder_convolution(program, op);
    else if (result_count(op))
      reorder_op(&r, op);
  }
  merge_transposes(program, function);
}
