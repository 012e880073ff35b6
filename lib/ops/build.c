#include "lib/ops/build.h"

#include "lib/ops/equation.h"

Op build_op(Builder *b, OpKind kind, const Value *operands, int operand_count, const Shape *shapes,
            int shape_count, const Attr *attrs, int attr_count) {
  while (operand_count > 0 && !operands[operand_count - 1].ptr)
    operand_count--;
  g_autofree MlirType *types = g_new(MlirType, shape_count);
  for (int i = 0; i < shape_count; i++)
    types[i] = shape_type(b->program, &shapes[i]);
  return build_named(b, kind_name(kind), operands, operand_count, types, shape_count, attrs,
                     attr_count, 0);
}

Value build(Builder *b, OpKind kind, const Value *operands, int operand_count, Shape shape,
            const Attr *attrs, int attr_count) {
  return result(build_op(b, kind, operands, operand_count, &shape, 1, attrs, attr_count), 0);
}

Op build_copy(Builder *b, Op model, const Shape *shapes) {
  Op op = mlirOperationClone(model);
  for (int i = 0; shapes && i < result_count(op); i++)
    mlirValueSetType(result(op, i), shape_type(b->program, &shapes[i]));
  set_attr(op, "sharding", NO_ATTR);
  mlirBlockInsertOwnedOperationBefore(b->block, b->before, op);
  return op;
}

Op rebuild_op(Builder *b, Op model, const Value *operands, int count, const Shape *shapes) {
  Op op = build_copy(b, model, shapes);
  mlirOperationSetOperands(op, count, operands);
  return op;
}

Value build_constraint(Builder *b, Value x, MlirAttribute sharding) {
  if (!sharding.ptr)
    return x;
  return build(b, OP_CONSTRAINT, VALUES(x), shape_of(b->program, x),
               ATTRS({"sharding", mlirArrayAttrGet(b->program->context, 1, &sharding)}));
}

Value build_annotated_as(Builder *b, Value x, Op model, int index) {
  MlirAttribute shardings = attr(model, "sharding");
  return shardings.ptr ? build_constraint(b, x, mlirArrayAttrGetElement(shardings, index)) : x;
}

static Value build_constant(Builder *b, DType type, MlirAttribute element) {
  Shape scalar = {type};
  MlirAttribute dense = mlirDenseElementsAttrSplatGet(shape_type(b->program, &scalar), element);
  return build(b, OP_CONSTANT, NO_VALUES, scalar, ATTRS({"value", dense}));
}

Value build_scalar(Builder *b, DType type, double value) {
  if (!dtype_is_float(type))
    return build_integer(b, type, value >= 0x1p63 ? (int64_t)(uint64_t)value : (int64_t)value);
  MlirContext context = b->program->context;
  return build_constant(b, type,
                        mlirFloatAttrDoubleGet(context, dtype_to_mlir(context, type), value));
}

Value build_integer(Builder *b, DType type, int64_t value) {
  if (dtype_is_float(type))
    return build_scalar(b, type, (double)value);
  MlirType element = dtype_to_mlir(b->program->context, type);
  return build_constant(b, type, mlirIntegerAttrGet(element, type == SHARDC_I1 ? !!value : value));
}

Value build_size(Builder *b, DType type, Size size) {
  if (!size_symbols(size))
    return build_integer(b, type, size);
  Value product = build_integer(b, SHARDC_I64, size_constant(size));
  for (int i = 0; i < b->program->symbols.count; i++) {
    if (!(size_symbols(size) >> i & 1))
      continue;
    MlirAttribute name = string_attr(b->program->context, b->program->symbols.names[i]);
    Value symbol = build(b, OP_SIZE_VALUE, NO_VALUES, (Shape){SHARDC_I64}, ATTRS({"name", name}));
    product = build_binary(b, OP_MUL, product, symbol);
  }
  return build_cast(b, product, type);
}

Value build_element_count(Builder *b, DType type, Shape shape) {
  Size elements = shape_elements(&shape);
  Value count = build_size(b, type, elements);
  unsigned seen = 0;
  for (int dim = 0; dim < shape.rank; dim++) {
    unsigned repeated = seen & size_symbols(shape.dims[dim]);
    if (repeated)
      count = build_binary(b, OP_MUL, count, build_size(b, type, size_make(1, repeated)));
    seen |= size_symbols(shape.dims[dim]);
  }
  return count;
}

Value build_full(Builder *b, Shape shape, double value) {
  return build_broadcast(b, build_scalar(b, shape.type, value), shape);
}

Value build_iota(Builder *b, Shape shape, int dim) {
  return build(b, OP_IOTA, NO_VALUES, shape, ATTRS(number_attr(b, "dim", dim)));
}

Shape joint_shape(Builder *b, DType type, const Value *values, int count) {
  Shape joint = {type};
  for (int i = 0; i < count; i++) {
    Shape shape = shape_of(b->program, values[i]);
    shape_broadcast(&joint, &shape);
  }
  return joint;
}

Value build_unary(Builder *b, OpKind kind, Value x) {
  return build(b, kind, VALUES(x), shape_of(b->program, x), NO_ATTRS);
}

Value build_binary(Builder *b, OpKind kind, Value x, Value y) {
  return build(b, kind, VALUES(x, y), joint_shape(b, dtype_of(x), VALUES(x, y)), NO_ATTRS);
}

Value build_with_scalar(Builder *b, OpKind kind, Value x, double y) {
  return build_binary(b, kind, x, build_scalar(b, dtype_of(x), y));
}

Value with_integer(Builder *b, OpKind kind, Value x, int64_t y) {
  return build_binary(b, kind, x, build_integer(b, dtype_of(x), y));
}

Value build_compare(Builder *b, const char *predicate, Value x, Value y) {
  return build(b, OP_COMPARE, VALUES(x, y), joint_shape(b, SHARDC_I1, VALUES(x, y)),
               ATTRS(text_attr(b, "predicate", predicate)));
}

Value build_fma(Builder *b, Value x, Value y, Value addend) {
  return build(b, OP_FMA, VALUES(x, y, addend), joint_shape(b, dtype_of(x), VALUES(x, y, addend)),
               NO_ATTRS);
}

Value build_where(Builder *b, Value condition, Value x, Value y) {
  return build(b, OP_WHERE, VALUES(condition, x, y),
               joint_shape(b, dtype_of(x), VALUES(condition, x, y)), NO_ATTRS);
}

Value build_cast(Builder *b, Value x, DType type) {
  Shape shape = shape_of(b->program, x);
  return shape.type == type ? x
                            : build(b, OP_CAST, VALUES(x), shape_retyped(shape, type), NO_ATTRS);
}

static Value build_shaped(Builder *b, OpKind kind, Value x, Shape shape) {
  Shape old = shape_of(b->program, x);
  return same_dims(&old, &shape)
             ? x
             : build(b, kind, VALUES(x), shape_retyped(shape, old.type), NO_ATTRS);
}

Value build_bitcast(Builder *b, Value x, DType type) {
  if (dtype_of(x) == type)
    return x;
  return build(b, OP_BITCAST, VALUES(x), shape_retyped(shape_of(b->program, x), type), NO_ATTRS);
}

Value build_reshape(Builder *b, Value x, Shape shape) {
  return build_shaped(b, OP_RESHAPE, x, shape);
}

Value build_broadcast(Builder *b, Value x, Shape shape) {
  return build_shaped(b, OP_BROADCAST, x, shape);
}

Value build_transpose(Builder *b, Value x, const int64_t *dims) {
  Shape old = shape_of(b->program, x), shape = old;
  bool identity = true;
  for (int i = 0; i < old.rank; i++) {
    shape.dims[i] = old.dims[dims[i]];
    identity &= dims[i] == i;
  }
  return identity ? x
                  : build(b, OP_TRANSPOSE, VALUES(x), shape,
                          ATTRS(array_attr(b, "dims", dims, old.rank)));
}

Value build_aligned(Builder *b, Value value, const char *term, const char *target) {
  Shape shape = shape_of(b->program, value), aligned = {shape.type, (int)strlen(target)};
  int64_t order[MAX_RANK] = {0};
  for (int dim = 0, count = 0; dim < aligned.rank; dim++) {
    int source = term_find(term, target[dim]);
    aligned.dims[dim] = source < 0 ? 1 : shape.dims[source];
    if (source >= 0)
      order[count++] = source;
  }
  return build_reshape(b, build_transpose(b, value, order), aligned);
}

Value build_reduce(Builder *b, const char *kind, Value x, unsigned dim_mask, bool keep) {
  Shape shape = shape_of(b->program, x);
  dim_mask &= (1U << shape.rank) - 1;
  if (!dim_mask)
    return x;
  return build(b, OP_REDUCE, VALUES(x), shape_reduced(shape, dim_mask, keep),
               ATTRS(text_attr(b, "kind", kind), dims_attr(b, dim_mask)));
}

Value build_slice(Builder *b, Value x, int dim, int64_t start, Size size) {
  Shape shape = shape_of(b->program, x);
  if (shape.dims[dim] == size)
    return x;
  int64_t starts[MAX_RANK] = {0};
  starts[dim] = start;
  shape.dims[dim] = size;
  return build(b, OP_SLICE, VALUES(x), shape, ATTRS(array_attr(b, "start", starts, shape.rank)));
}

// Leaves the attribute out if every value is the default.
static Attr optional_attr(Builder *b, const char *name, const int64_t *values, int count,
                          int64_t default_value) {
  for (int i = 0; i < count; i++)
    if (values[i] != default_value)
      return array_attr(b, name, values, count);
  return (Attr){name};
}

Value build_window(Builder *b, Value x, const int64_t *start, const int64_t *step, Shape shape) {
  return build(b, OP_SLICE, VALUES(x), shape,
               ATTRS(array_attr(b, "start", start, shape.rank),
                     optional_attr(b, "step", step, shape.rank, 1)));
}

Value build_pad(Builder *b, Value x, Value fill, const int64_t *low, const int64_t *high,
                const int64_t *interior, Shape shape) {
  return build(b, OP_PAD, VALUES(x, fill), shape,
               ATTRS(array_attr(b, "low", low, shape.rank), array_attr(b, "high", high, shape.rank),
                     optional_attr(b, "interior", interior, shape.rank, 0)));
}

Value build_concatenate(Builder *b, const Value *inputs, int count, int dim) {
  Shape shape = shape_of(b->program, inputs[0]);
  int64_t total = 0;
  for (int i = 0; i < count; i++)
    total += size_constant(shape_of(b->program, inputs[i]).dims[dim]);
  shape.dims[dim] = size_make(total, size_symbols(shape.dims[dim]));
  return build(b, OP_CONCATENATE, inputs, count, shape, ATTRS(number_attr(b, "dim", dim)));
}

static Shape equation_shape(Builder *b, const char *text, const Value *operands, DType type) {
  Equation equation;
  const char *fault = equation_parse(text, &equation);
  g_assert(!fault);
  return term_shape(b->program, &equation, operands, equation.output, type);
}

Value build_einsum(Builder *b, const char *equation, Value x, Value y, DType type) {
  return build(b, OP_EINSUM, VALUES(x, y), equation_shape(b, equation, (Value[]){x, y}, type),
               ATTRS(text_attr(b, "equation", equation)));
}

Value build_gather(Builder *b, const char *equation, Value x, const Value *indices, int count,
                   const char *out_of_range) {
  Value operands[MAX_TERMS] = {x};
  memcpy(operands + 1, indices, count * sizeof(Value));
  return build(
      b, OP_GATHER, operands, count + 1, equation_shape(b, equation, operands, dtype_of(x)),
      ATTRS(text_attr(b, "equation", equation), text_attr(b, "out_of_range", out_of_range)));
}

Value build_scatter(Builder *b, const char *kind, const Equation *equation, Value x, Value updates,
                    const Value *indices, int count, const char *out_of_range) {
  Value operands[MAX_TERMS + 1] = {x, updates};
  memcpy(operands + 2, indices, count * sizeof(Value));
  return build(b, OP_SCATTER, operands, count + 2, shape_of(b->program, x),
               ATTRS(text_attr(b, "kind", kind),
                     text_attr(b, "equation", equation_text(b->program, equation)),
                     text_attr(b, "out_of_range", out_of_range)));
}
