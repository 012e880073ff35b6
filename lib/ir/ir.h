// A thin layer over the MLIR C API: walk ops, read attributes, report errors.
#pragma once

#include "lib/ir/kinds.h"
#include "lib/ir/program.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

typedef MlirOperation Op;
typedef MlirValue Value;

#define NO_OP ((Op){NULL})
#define NO_VALUE ((Value){NULL})
#define NO_ATTR ((MlirAttribute){NULL})
#define NEW_ARRAY(Type) g_array_new(false, false, sizeof(Type))

static inline MlirStringRef ref(const char *text) {
  return mlirStringRefCreateFromCString(text);
}
static inline bool same_value(Value a, Value b) {
  return a.ptr == b.ptr;
}
static inline bool same_type(Value a, Value b) {
  return mlirTypeEqual(mlirValueGetType(a), mlirValueGetType(b));
}

static inline bool same_block(Op a, Op b) { // false if either is NO_OP
  return a.ptr && b.ptr && mlirBlockEqual(mlirOperationGetBlock(a), mlirOperationGetBlock(b));
}
void append_to_string(MlirStringRef text, void *string); // an MlirStringCallback for a GString

// Both report an error and return false. op_error starts with the op's name.
bool error_at(MlirLocation location, const char *format, ...) G_GNUC_PRINTF(2, 3);
bool op_error(Op op, const char *format, ...) G_GNUC_PRINTF(2, 3);
// The innermost file, line and column that a location knows of; null if none.
MlirLocation innermost_place(MlirLocation location);
// That place as "file:line:column", or "unknown". The caller frees it.
char *location_text(MlirLocation location);

// The body may erase or move the current op, and insert before it.
#define FOR_EACH_OP(op, block)                                                                     \
  for (Op op = mlirBlockGetFirstOperation(block), op##_following = op_next(op); op.ptr;            \
       op = op##_following, op##_following = op_next(op))
// Every op in `root`, as collect_ops lists them before the loop starts.
#define FOR_EACH_NESTED_OP(op, root)                                                               \
  for (g_autoptr(GArray) op##_list = collect_ops(root); op##_list;                                 \
       g_array_unref(g_steal_pointer(&op##_list)))                                                 \
    for (Op op, *op##_at = (Op *)op##_list->data;                                                  \
         op##_at < (Op *)op##_list->data + op##_list->len && (op = *op##_at).ptr; op##_at++)
#define FOR_EACH_USE(use, value)                                                                   \
  for (MlirOpOperand use = mlirValueGetFirstUse(value); !mlirOpOperandIsNull(use);                 \
       use = mlirOpOperandGetNextUse(use))
#define FOR_EACH_FUNCTION(function, program)                                                       \
  FOR_EACH_OP(function, mlirModuleGetBody((program)->module))                                      \
  if (op_kind(function) == OP_FUNC)
#define FOR_EACH_ITEM(Type, item, array)                                                           \
  for (Type *item = (Type *)(array)->data; /* NOLINT(bugprone-macro-parentheses) */                \
       item && item != (Type *)(array)->data + (array)->len; item++)
#define FOR_EACH_POINTER(Type, item, list)                                                         \
  for (Type * item, **item##_at = (Type **)(list).pdata; /* NOLINT(bugprone-macro-parentheses) */  \
       item##_at && item##_at < (Type **)(list).pdata + (list).len && (item = *item##_at);         \
       item##_at++)

static inline Op op_next(Op op) {
  return op.ptr ? mlirOperationGetNextInBlock(op) : op;
}
static inline Op parent_op(Op op) {
  return mlirOperationGetParentOperation(op);
}
static inline Op module_op(const Program *program) {
  return mlirModuleGetOperation(program->module);
}
static inline MlirLocation op_location(Op op) {
  return mlirOperationGetLocation(op);
}
static inline MlirType type_of(Value value) {
  return mlirValueGetType(value);
}
static inline MlirBlock parent_block(Op op) {
  return mlirOperationGetBlock(op);
}
static inline Op use_owner(MlirOpOperand use) {
  return mlirOpOperandGetOwner(use);
}
static inline int use_index(MlirOpOperand use) {
  return (int)mlirOpOperandGetOperandNumber(use);
}
static inline const char *op_name(Op op) {
  return mlirIdentifierStr(mlirOperationGetName(op)).data;
}
static inline int operand_count(Op op) {
  return (int)mlirOperationGetNumOperands(op);
}
static inline int result_count(Op op) {
  return (int)mlirOperationGetNumResults(op);
}
static inline int region_count(Op op) {
  return (int)mlirOperationGetNumRegions(op);
}
static inline int argument_count(MlirBlock block) {
  return (int)mlirBlockGetNumArguments(block);
}
static inline Value operand(Op op, int index) {
  return mlirOperationGetOperand(op, index);
}
static inline Value optional_operand(Op op, int index) {
  return index < operand_count(op) ? operand(op, index) : NO_VALUE;
}
static inline Value result(Op op, int index) {
  return mlirOperationGetResult(op, index);
}
// An op's tensors are its operands, and then its results.
static inline int tensor_count(Op op) {
  return operand_count(op) + result_count(op);
}
static inline Value tensor_of(Op op, int tensor) {
  return tensor < operand_count(op) ? operand(op, tensor) : result(op, tensor - operand_count(op));
}
static inline MlirBlock op_block(Op op, int region) {
  return mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
}
static inline Value block_argument(MlirBlock block, int index) {
  return mlirBlockGetArgument(block, index);
}
static inline void replace_uses(Value value, Value replacement) {
  mlirValueReplaceAllUsesOfWith(value, replacement);
}
// For a table from values to values. An absent key gives NO_VALUE.
static inline Value mapped_value(GHashTable *map, Value key) {
  return (Value){g_hash_table_lookup(map, key.ptr)};
}
static inline void map_value(GHashTable *map, Value key, Value value) {
  g_hash_table_insert(map, (void *)key.ptr, (void *)value.ptr);
}
static inline bool is_used(Value value) {
  return !mlirOpOperandIsNull(mlirValueGetFirstUse(value));
}

MlirBlock defining_block(Value value);
// The op whose result or block argument this is, and its position among those.
Op value_owner(Value value);
int value_number(Value value);
bool has_used_result(Op op);
// Both store the op's values in an array that has room for them, and return how many.
int copy_operands(Op op, Value *values);
int copy_results(Op op, Value *values);
// Makes all other users of operand `index` of `op` use its result `index` instead.
void route_uses_through(Op op, int index);

// How deep regions, and the brackets of their text, may nest. MLIR's parser recurses on them, and
// overflows its stack at about 3,000.
enum { MAX_NESTING = 512 };
// How many ops enclose this one, the module included.
int op_depth(Op op);
OpKind op_kind(Op op);              // OP_UNKNOWN for NO_OP too
Op defining_op(Value value);        // NO_OP for a block argument
Op only_user(Value value);          // NO_OP unless the value has exactly one use
GArray *collect_ops(Op root);       // every op nested in `root`, in program order, parents first
GArray *block_ops(MlirBlock block); // without the ops nested in them
void replace_op(Op op, const Value *values);        // one value per result; erases the op
GArray *ops_of_kind(Program *program, OpKind kind); // in program order
void erase_unused_ops(MlirBlock block);             // also in nested regions

// Attributes. Absent ones read as NULL, `otherwise`, false or an empty list.
typedef struct {
  int count; // may exceed MAX_RANK, but only that many are stored
  int64_t at[MAX_RANK];
} Ints;

MlirAttribute attr(Op op, const char *name);
bool attr_flag(Op op, const char *name);
int64_t attr_int(Op op, const char *name, int64_t otherwise);
double attr_float(Op op, const char *name, double otherwise);
const char *attr_string(Op op, const char *name);
const char *string_value(MlirAttribute value); // NULL unless it is a string
bool attr_is(Op op, const char *name, const char *text);
Ints attr_ints(Op op, const char *name);
int attr_dim(Op op, int rank);           // `dim`, counted from the front
unsigned attr_dim_mask(Op op, int rank); // `dims`, as bits counted from the front
void set_attr(Op op, const char *name, MlirAttribute value); // a null value removes it

MlirAttribute int_attr(MlirContext context, int64_t value);
MlirAttribute float_attr(MlirContext context, double value);      // f32
MlirAttribute string_attr(MlirContext context, const char *text); // null for NULL
MlirAttribute ints_attr(MlirContext context, const int64_t *values, int count);
MlirAttribute flag_attr(MlirContext context, bool set); // null if not set
