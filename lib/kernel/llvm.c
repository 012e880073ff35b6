#include "lib/kernel/llvm.h"

#include <mlir-c/Dialect/LLVM.h>

static MlirContext context_of(const Builder *b) {
  return b->program->context;
}

static MlirType llvm_widened(MlirType element, int width) {
  return width == 1 ? element : mlirVectorTypeGet(1, &(int64_t){width}, element);
}

MlirType llvm_type(const Builder *b, ScalarType type, int width) {
  MlirContext context = context_of(b);
  MlirType element = type == F16   ? mlirF16TypeGet(context)
                     : type == F32 ? mlirF32TypeGet(context)
                     : type == F64 ? mlirF64TypeGet(context)
                                   : mlirIntegerTypeGet(context, (unsigned)type_bits(type));
  return llvm_widened(element, width);
}

MlirType llvm_pointer(const Builder *b, int address_space) {
  return mlirLLVMPointerTypeGet(context_of(b), (unsigned)address_space);
}

int llvm_width(Value value) {
  MlirType type = type_of(value);
  return mlirTypeIsAVector(type) ? (int)mlirShapedTypeGetDimSize(type, 0) : 1;
}

static MlirType element_type(Value value) {
  MlirType type = type_of(value);
  return mlirTypeIsAVector(type) ? mlirShapedTypeGetElementType(type) : type;
}

static bool is_float(Value value) {
  return mlirTypeIsAFloat(element_type(value));
}

MlirAttribute llvm_i32_attr(const Builder *b, int32_t value) {
  return mlirIntegerAttrGet(llvm_type(b, I32, 1), value);
}

static MlirAttribute llvm_i32s_attr(const Builder *b, const int32_t *values, int count) {
  return mlirDenseI32ArrayGet(context_of(b), count, values);
}

MlirAttribute llvm_symbol(const Builder *b, const char *name) {
  return mlirFlatSymbolRefAttrGet(context_of(b), ref(name));
}

Value llvm_op(Builder *b, const char *name, MlirType type, const Value *operands, int operand_count,
              const Attr *attrs, int attr_count) {
  Op op = build_named(b, name, operands, operand_count, &type, !!type.ptr, attrs, attr_count, 0);
  return type.ptr ? result(op, 0) : NO_VALUE;
}

Op llvm_function(Builder *module, const char *name, MlirType result, const MlirType *arguments,
                 int count) {
  MlirContext context = context_of(module);
  MlirType type = mlirLLVMFunctionTypeGet(result.ptr ? result : mlirLLVMVoidTypeGet(context), count,
                                          arguments, false);
  return build_named(module, "llvm.func", NO_VALUES, NULL, 0,
                     ATTRS({"sym_name", string_attr(context, name)},
                           {"function_type", mlirTypeAttrGet(type)},
                           {"no_unwind", flag_attr(context, true)}),
                     1);
}

Builder llvm_define(const Builder *module, Op function) {
  MlirType type = mlirTypeAttrGetValue(attr(function, "function_type"));
  MlirBlock block = mlirBlockCreate(0, NULL, NULL);
  for (intptr_t i = 0; i < mlirLLVMFunctionTypeGetNumInputs(type); i++)
    mlirBlockAddArgument(block, mlirLLVMFunctionTypeGetInput(type, i), module->location);
  mlirRegionAppendOwnedBlock(mlirOperationGetRegion(function, 0), block);
  return (Builder){module->program, block, NO_OP, module->location};
}

Op llvm_global(Builder *module, const char *name, MlirType type, const Attr *attrs,
               int attr_count) {
  MlirContext context = context_of(module);
  Op global = build_named(
      module, "llvm.mlir.global", NO_VALUES, NULL, 0,
      ATTRS({"sym_name", string_attr(context, name)}, {"global_type", mlirTypeAttrGet(type)},
            {"linkage", mlirLLVMLinkageAttrGet(context, MlirLLVMLinkageInternal)}),
      1);
  for (int i = 0; i < attr_count; i++)
    set_attr(global, attrs[i].name, attrs[i].value);
  return global;
}

static Value call_like(Builder *b, const char *name, Attr target, MlirType type,
                       const Value *arguments, int count) {
  return llvm_op(b, name, type, arguments, count,
                 ATTRS(target, {"op_bundle_sizes", llvm_i32s_attr(b, NULL, 0)},
                       {"operandSegmentSizes", llvm_i32s_attr(b, COUNTED(int32_t, count, 0))}));
}

Value llvm_call(Builder *b, const char *callee, MlirType type, const Value *arguments, int count) {
  return call_like(b, "llvm.call", (Attr){"callee", llvm_symbol(b, callee)}, type, arguments,
                   count);
}

Value llvm_intrinsic(Builder *b, const char *name, MlirType type, const Value *arguments,
                     int count) {
  Attr target = {"intrin", string_attr(context_of(b), name)};
  return call_like(b, "llvm.call_intrinsic", target, type, arguments, count);
}

static Value constant(Builder *b, MlirAttribute value) {
  return llvm_op(b, "llvm.mlir.constant", mlirAttributeGetType(value), NO_VALUES,
                 ATTRS({"value", value}));
}

static Value repeated(Builder *b, MlirAttribute value, int width) {
  MlirType type = llvm_widened(mlirAttributeGetType(value), width);
  return constant(b, width == 1 ? value : mlirDenseElementsAttrSplatGet(type, value));
}

Value llvm_integer(Builder *b, ScalarType type, int64_t value, int width) {
  if (type == I1)
    return repeated(b, mlirBoolAttrGet(context_of(b), value != 0), width);
  return repeated(b, mlirIntegerAttrGet(llvm_type(b, type, 1), value), width);
}

Value llvm_real(Builder *b, ScalarType type, double value, int width) {
  return repeated(b, mlirFloatAttrDoubleGet(context_of(b), llvm_type(b, type, 1), value), width);
}

Value llvm_index(Builder *b, int64_t value) {
  return llvm_integer(b, I64, value, 1);
}

Value llvm_steps(Builder *b, ScalarType type, int64_t stride, int width) {
  MlirAttribute steps[MAX_WIDTH];
  for (int lane = 0; lane < width; lane++)
    steps[lane] = mlirIntegerAttrGet(llvm_type(b, type, 1), (int64_t)((uint64_t)stride * lane));
  return constant(b, mlirDenseElementsAttrGet(llvm_type(b, type, width), width, steps));
}

// Lanes first, first + step, ...
static Value shuffle(Builder *b, Value x, int first, int step, int width) {
  int32_t lanes[MAX_WIDTH];
  for (int i = 0; i < width; i++)
    lanes[i] = first + i * step;
  return llvm_op(b, "llvm.shufflevector", llvm_widened(element_type(x), width), VALUES(x, x),
                 ATTRS({"mask", llvm_i32s_attr(b, lanes, width)}));
}

Value llvm_spread(Builder *b, Value x, int step) {
  int width = llvm_width(x);
  int32_t lanes[MAX_WIDTH];
  for (int i = 0; i < width * step; i++)
    lanes[i] = i % step ? width : i / step;
  Value zeros = llvm_op(b, "llvm.mlir.zero", type_of(x), NO_VALUES, NO_ATTRS);
  return llvm_op(b, "llvm.shufflevector", llvm_widened(element_type(x), width * step),
                 VALUES(x, zeros), ATTRS({"mask", llvm_i32s_attr(b, lanes, width * step)}));
}

Value llvm_every(Builder *b, Value x, int step) {
  return shuffle(b, x, 0, step, llvm_width(x) / step);
}

// Unlike llvm_splat, this gives a vector also for a width of 1.
static Value llvm_vector(Builder *b, Value scalar, int width) {
  MlirType type = mlirVectorTypeGet(1, &(int64_t){width}, type_of(scalar));
  Value unset = llvm_op(b, "llvm.mlir.poison", type, NO_VALUES, NO_ATTRS);
  Value first =
      llvm_op(b, "llvm.insertelement", type, VALUES(unset, scalar, llvm_index(b, 0)), NO_ATTRS);
  return width == 1 ? first : shuffle(b, first, 0, 0, width);
}

Value llvm_splat(Builder *b, Value scalar, int width) {
  return width == 1 ? scalar : llvm_vector(b, scalar, width);
}

static Value llvm_lane(Builder *b, Value vector, int lane) {
  return llvm_op(b, "llvm.extractelement", element_type(vector),
                 VALUES(vector, llvm_index(b, lane)), NO_ATTRS);
}

// By the type of the first operand.
static const struct {
  const char *on_integers, *on_floats;
} op_names[S_OPCODE_COUNT] = {
    [S_SELECT] = {"llvm.select"},
    [S_ADD] = {"llvm.add", "llvm.fadd"},
    [S_SUB] = {"llvm.sub", "llvm.fsub"},
    [S_MUL] = {"llvm.mul", "llvm.fmul"},
    [S_DIV] = {"llvm.sdiv", "llvm.fdiv"},
    [S_UDIV] = {"llvm.udiv"},
    [S_UREM] = {"llvm.urem"},
    [S_MAX] = {"llvm.intr.smax"},
    [S_MIN] = {"llvm.intr.smin"},
    [S_UMAX] = {"llvm.intr.umax"},
    [S_UMIN] = {"llvm.intr.umin"},
    [S_AND] = {"llvm.and"},
    [S_OR] = {"llvm.or"},
    [S_XOR] = {"llvm.xor"},
    [S_SHL] = {"llvm.shl"},
    [S_LSHR] = {"llvm.lshr"},
    [S_ASHR] = {"llvm.ashr"},
    [S_POPCOUNT] = {"llvm.intr.ctpop"},
    [S_CLZ] = {"llvm.intr.ctlz"},
    [S_MULADD] = {NULL, "llvm.intr.fmuladd"},
    [S_FMA] = {NULL, "llvm.intr.fma"},
    [S_NEG] = {NULL, "llvm.fneg"},
    [S_ABS] = {NULL, "llvm.intr.fabs"},
    [S_COPYSIGN] = {NULL, "llvm.intr.copysign"},
    [S_SQRT] = {NULL, "llvm.intr.sqrt"},
    [S_FLOOR] = {NULL, "llvm.intr.floor"},
    [S_CEIL] = {NULL, "llvm.intr.ceil"},
    [S_ROUND] = {NULL, "llvm.intr.roundeven"},
    [S_BITCAST] = {"llvm.bitcast", "llvm.bitcast"},
    [S_TRUNCATE] = {"llvm.trunc", "llvm.fptrunc"},
    [S_EXTEND] = {"llvm.sext", "llvm.fpext"},
    [S_ZERO_EXTEND] = {"llvm.zext"},
    [S_TO_FLOAT] = {"llvm.sitofp"},
    [S_UNSIGNED_TO_FLOAT] = {"llvm.uitofp"},
    [S_TO_SIGNED] = {NULL, "llvm.fptosi"},
    [S_TO_UNSIGNED] = {NULL, "llvm.fptoui"},
};

// LLVM's own maximum also orders the zeros, which costs twice as much.
static Value float_extreme(Builder *b, Predicate beats, Value x, Value y) {
  Value better = llvm_select(b, llvm_compare(b, beats, y, x), y, x);
  return llvm_select(b, llvm_compare(b, NE, y, y), y, better);
}

Value llvm_apply(Builder *b, Opcode opcode, MlirType type, const Value *operands, int count) {
  bool on_floats = is_float(operands[0]);
  if (on_floats && (opcode == S_MAX || opcode == S_MIN))
    return float_extreme(b, opcode == S_MAX ? GT : LT, operands[0], operands[1]);
  Attr defined_at_zero = {"is_zero_poison", mlirBoolAttrGet(context_of(b), false)};
  return llvm_op(b, on_floats ? op_names[opcode].on_floats : op_names[opcode].on_integers,
                 type.ptr ? type : type_of(operands[count - 1]), operands, count, &defined_at_zero,
                 opcode == S_CLZ);
}

Value llvm_binary(Builder *b, Opcode opcode, Value x, Value y) {
  return llvm_apply(b, opcode, NO_TYPE, VALUES(x, y));
}

Value llvm_convert(Builder *b, Opcode opcode, ScalarType type, Value x) {
  MlirType to = llvm_type(b, type, llvm_width(x));
  return mlirTypeEqual(to, type_of(x)) ? x : llvm_apply(b, opcode, to, VALUES(x));
}

Value llvm_compare(Builder *b, Predicate predicate, Value x, Value y) {
  // oeq, une, olt, ole, ogt, oge
  static const int on_floats[] = {[EQ] = 1, [NE] = 13, [LT] = 4, [LE] = 5, [GT] = 2, [GE] = 3};
  int code = is_float(x) ? on_floats[predicate] : (int)predicate;
  return llvm_op(b, is_float(x) ? "llvm.fcmp" : "llvm.icmp", llvm_type(b, I1, llvm_width(x)),
                 VALUES(x, y), ATTRS({"predicate", int_attr(context_of(b), code)}));
}

Value llvm_select(Builder *b, Value condition, Value x, Value y) {
  return llvm_apply(b, S_SELECT, NO_TYPE, VALUES(condition, x, y));
}

Value llvm_fold(Builder *b, Opcode opcode, Value x) {
  int width = llvm_width(x);
  if (width & (width - 1)) {
    Value total = llvm_lane(b, x, 0);
    for (int lane = 1; lane < width; lane++)
      total = llvm_binary(b, opcode, total, llvm_lane(b, x, lane));
    return total;
  }
  for (int half = width / 2; half > 0; half /= 2) {
    Value low = half > 1 ? shuffle(b, x, 0, 1, half) : llvm_lane(b, x, 0);
    Value high = half > 1 ? shuffle(b, x, half, 1, half) : llvm_lane(b, x, 1);
    x = llvm_binary(b, opcode, low, high);
  }
  return x;
}

Value llvm_address(Builder *b, Value base, MlirType element, Value offset) {
  // INT32_MIN marks an index that is an operand.
  return llvm_op(b, "llvm.getelementptr", llvm_widened(type_of(base), llvm_width(offset)),
                 VALUES(base, offset),
                 ATTRS({"elem_type", mlirTypeAttrGet(element)},
                       {"rawConstantIndices", llvm_i32s_attr(b, COUNTED(int32_t, INT32_MIN))}));
}

Value llvm_load(Builder *b, MlirType type, Value address, int alignment) {
  Attr aligned = {"alignment", int_attr(context_of(b), alignment)};
  return llvm_op(b, "llvm.load", type, VALUES(address), &aligned, alignment > 0);
}

void llvm_store(Builder *b, Value value, Value address, int alignment) {
  Attr aligned = {"alignment", int_attr(context_of(b), alignment)};
  llvm_op(b, "llvm.store", NO_TYPE, VALUES(value, address), &aligned, alignment > 0);
}

Value llvm_variable(Builder *b, MlirType type) {
  Builder start = *b;
  start.block = mlirRegionGetFirstBlock(mlirBlockGetParentRegion(b->block));
  start.before = mlirBlockGetFirstOperation(start.block);
  return llvm_op(&start, "llvm.alloca", llvm_pointer(b, 0), VALUES(llvm_index(&start, 1)),
                 ATTRS({"elem_type", mlirTypeAttrGet(type)}));
}

MlirBlock llvm_block(const Builder *b) {
  MlirBlock block = mlirBlockCreate(0, NULL, NULL);
  mlirRegionAppendOwnedBlock(mlirBlockGetParentRegion(b->block), block);
  return block;
}

static void terminate(Builder *b, const char *name, Value operand, const MlirBlock *targets,
                      int count) {
  MlirOperationState state = mlirOperationStateGet(ref(name), b->location);
  mlirOperationStateAddOperands(&state, !!operand.ptr, &operand);
  mlirOperationStateAddSuccessors(&state, count, targets);
  MlirNamedAttribute segments =
      mlirNamedAttributeGet(mlirIdentifierGet(context_of(b), ref("operandSegmentSizes")),
                            llvm_i32s_attr(b, COUNTED(int32_t, 1, 0, 0)));
  mlirOperationStateAddAttributes(&state, count == 2, &segments);
  mlirBlockAppendOwnedOperation(b->block, mlirOperationCreate(&state));
}

void llvm_jump(Builder *b, MlirBlock to) {
  terminate(b, "llvm.br", NO_VALUE, &to, 1);
}

static void llvm_branch(Builder *b, Value condition, MlirBlock then, MlirBlock otherwise) {
  terminate(b, "llvm.cond_br", condition, COUNTED(MlirBlock, then, otherwise));
}

void llvm_return(Builder *b) {
  llvm_op(b, "llvm.return", NO_TYPE, NO_VALUES, NO_ATTRS);
}

MlirBlock llvm_if(Builder *b, Value condition) {
  MlirBlock then = llvm_block(b), after = llvm_block(b);
  llvm_branch(b, condition, then, after);
  b->block = then;
  return after;
}

void llvm_end_if(Builder *b, MlirBlock after) {
  llvm_jump(b, after);
  b->block = after;
}

LlvmLoop llvm_loop(Builder *b, Value from, Value to) {
  LlvmLoop loop = {llvm_block(b)};
  loop.index = mlirBlockAddArgument(loop.head, type_of(from), b->location);
  terminate(b, "llvm.br", from, &loop.head, 1);
  b->block = loop.head;
  loop.exit = llvm_if(b, llvm_compare(b, LT, loop.index, to));
  return loop;
}

void llvm_end_loop(Builder *b, const LlvmLoop *loop, Value next) {
  terminate(b, "llvm.br", next, &loop->head, 1);
  b->block = loop->exit;
}
