#include "lib/ops/splice.h"

#include "lib/sharding/layouts.h"

enum { RUN_FIELDS = 3 };

static void source_clear(void *source) {
  g_free(((SpliceSource *)source)->runs);
}

Splice splice_new(int dim, int members, Value background) {
  Splice splice = {dim, members, background, NEW_ARRAY(SpliceSource)};
  g_array_set_clear_func(splice.sources, source_clear);
  return splice;
}

SpliceRun *splice_add(Splice *splice, Value value, int64_t period, int64_t step) {
  SpliceSource source = {value, period, step, g_new0(SpliceRun, splice->members)};
  g_array_append_val(splice->sources, source);
  return source.runs;
}

void splice_clear(Splice *splice) {
  g_array_unref(splice->sources);
}

Value build_splice(Builder *b, const Splice *splice, const Layout *layout) {
  int count = (int)splice->sources->len;
  g_autofree SpliceRun *table = g_new(SpliceRun, (size_t)splice->members * count);
  g_autofree Value *operands = g_new(Value, FIRST_SPLICE_SOURCE + count);
  g_autofree int64_t *periods = g_new(int64_t, count);
  g_autofree int64_t *steps = g_new(int64_t, count);
  for (int i = 0; i < count; i++) {
    const SpliceSource *source = &g_array_index(splice->sources, SpliceSource, i);
    operands[FIRST_SPLICE_SOURCE + i] = source->value;
    periods[i] = source->period;
    steps[i] = source->step;
    for (int member = 0; member < splice->members; member++)
      table[member * count + i] = source->runs[member];
  }
  Shape shape = {SHARDC_I64, 3, {splice->members, count, RUN_FIELDS}};
  MlirAttribute dense = mlirDenseElementsAttrInt64Get(
      shape_type(b->program, &shape), shape_elements(&shape), (const int64_t *)table);
  operands[0] = splice->background;
  operands[1] = build(b, OP_CONSTANT, NO_VALUES, shape, ATTRS({"value", dense}));
  Value spliced =
      build(b, OP_SPLICE, operands, FIRST_SPLICE_SOURCE + count, layout_shape(layout),
            ATTRS(number_attr(b, "dim", splice->dim), array_attr(b, "periods", periods, count),
                  array_attr(b, "steps", steps, count)));
  set_result_layouts(b->program, defining_op(spliced), &layout);
  return spliced;
}

MlirAttribute splice_table(Op op) {
  Value table = operand(op, 1);
  if (op_kind(value_owner(table)) == OP_KERNEL && mlirValueIsABlockArgument(table))
    table = operand(value_owner(table), value_number(table));
  bool is_constant = op_kind(defining_op(table)) == OP_CONSTANT && dtype_of(table) == SHARDC_I64;
  return is_constant ? attr(defining_op(table), "value") : NO_ATTR;
}

Splice read_splice(Op op, int members) {
  Splice splice = splice_new((int)attr_int(op, "dim", 0), members, operand(op, 0));
  MlirAttribute table = splice_table(op), periods = attr(op, "periods"), steps = attr(op, "steps");
  intptr_t count = operand_count(op) - FIRST_SPLICE_SOURCE;
  if (!table.ptr || !mlirAttributeIsADenseElements(table) ||
      mlirElementsAttrGetNumElements(table) != members * count * RUN_FIELDS ||
      mlirDenseArrayGetNumElements(periods) != count ||
      mlirDenseArrayGetNumElements(steps) != count)
    return splice;
  for (int i = 0; i < count; i++) {
    SpliceRun *runs =
        splice_add(&splice, operand(op, FIRST_SPLICE_SOURCE + i),
                   mlirDenseI64ArrayGetElement(periods, i), mlirDenseI64ArrayGetElement(steps, i));
    for (int member = 0; member < members; member++) {
      intptr_t at = (member * count + i) * RUN_FIELDS;
      runs[member] = (SpliceRun){mlirDenseElementsAttrGetInt64Value(table, at),
                                 mlirDenseElementsAttrGetInt64Value(table, at + 1),
                                 mlirDenseElementsAttrGetInt64Value(table, at + 2)};
    }
  }
  return splice;
}
