// Builds StableHLO's ops, attributes and scalar regions.
#include "passes/export_stablehlo/exporter.h"

#include <inttypes.h>

Value build_hlo(Builder *b, const char *name, const Value *operands, int count, Shape shape,
                const Attr *attrs, int attr_count) {
  MlirType type = shape_type(b->program, &shape);
  return result(build_named(b, name, operands, count, &type, 1, attrs, attr_count, 0), 0);
}

Op build_hlo_like(Builder *b, const char *name, Op op, const Value *operands, int count,
                  const Attr *attrs, int attr_count) {
  g_autofree MlirType *types = g_new(MlirType, result_count(op));
  for (int i = 0; i < result_count(op); i++)
    types[i] = type_of(result(op, i));
  Op hlo = build_named(b, name, operands, count, types, result_count(op), attrs, attr_count,
                       region_count(op));
  for (int i = 0; i < region_count(op); i++)
    mlirRegionTakeBody(mlirOperationGetRegion(hlo, i), mlirOperationGetRegion(op, i));
  return hlo;
}

MlirAttribute hlo_attr(Builder *b, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  g_autofree char *text = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  MlirContext context = b->program->context;
  return mlirOpaqueAttrGet(context, ref("stablehlo"), (intptr_t)strlen(text), text,
                           mlirNoneTypeGet(context));
}

const char *list_text(Builder *b, const Ints *list) {
  g_autoptr(GString) text = g_string_new("[");
  for (int i = 0; i < list->count; i++)
    g_string_append_printf(text, "%s%" PRId64, i ? ", " : "", list->at[i]);
  return program_intern_text(b->program, g_string_append_c(text, ']')->str);
}

Attr list_attr(Builder *b, const char *name, const Ints *list) {
  return array_attr(b, name, list->at, list->count);
}

Attr table_attr(Builder *b, const char *name, const int64_t *values, int64_t rows,
                int64_t columns) {
  MlirType type = shape_type(b->program, &(Shape){SHARDC_I64, 2, {rows, columns}});
  return (Attr){name, mlirDenseElementsAttrInt64Get(type, rows * columns, values)};
}

Attr bool_attr(Builder *b, const char *name, bool value) {
  return (Attr){name, mlirBoolAttrGet(b->program->context, value)};
}

Builder enter_scalar_region(const Builder *b, Op op, const DType *types, int count) {
  Builder inner = *b;
  enter_region(&inner, op, 0);
  for (int i = 0; i < count; i++)
    mlirBlockAddArgument(inner.block, shape_type(b->program, &(Shape){types[i]}), b->location);
  return inner;
}

void build_return(Builder *b, const Value *values, int count) {
  build_named(b, "stablehlo.return", values, count, NULL, 0, NO_ATTRS, 0);
}

Value build_combined(Builder *b, const char *kind, Value x, Value y) {
  static const OpKind kinds[COMBINER_COUNT] = {
      [COMBINE_SUM] = OP_ADD,
      [COMBINE_PRODUCT] = OP_MUL,
      [COMBINE_MAX] = OP_MAX,
      [COMBINE_MIN] = OP_MIN,
  };
  return g_str_equal(kind, "set") ? y : build_binary(b, kinds[combiner_parse(kind)], x, y);
}

void add_combiner_region(const Builder *b, Op op, const char *kind, DType type) {
  Builder inner = enter_scalar_region(b, op, COUNTED(DType, type, type));
  Value x = block_argument(inner.block, 0), y = block_argument(inner.block, 1);
  build_return(&inner, VALUES(build_combined(&inner, kind, x, y)));
}
