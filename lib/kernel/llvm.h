// Builds functions in the LLVM dialect. A width of 1 means a scalar.
#pragma once

#include "lib/ir/builder.h"
#include "lib/kernel/scalar.h"

#define NO_TYPE ((MlirType){NULL})

MlirType llvm_type(const Builder *b, ScalarType type, int width);
MlirType llvm_pointer(const Builder *b, int address_space);
int llvm_width(Value value);
MlirAttribute llvm_i32_attr(const Builder *b, int32_t value);
MlirAttribute llvm_symbol(const Builder *b, const char *name);

// Returns the result, or NO_VALUE for NO_TYPE.
Value llvm_op(Builder *b, const char *name, MlirType type, const Value *operands, int operand_count,
              const Attr *attrs, int attr_count);

// Declares a function in `module`'s block. llvm_define gives it a body, and a builder at its start.
Op llvm_function(Builder *module, const char *name, MlirType result, const MlirType *arguments,
                 int count);
Builder llvm_define(const Builder *module, Op function);
Op llvm_global(Builder *module, const char *name, MlirType type, const Attr *attrs, int attr_count);
Value llvm_call(Builder *b, const char *callee, MlirType type, const Value *arguments, int count);
Value llvm_intrinsic(Builder *b, const char *name, MlirType type, const Value *arguments,
                     int count);

Value llvm_integer(Builder *b, ScalarType type, int64_t value, int width);
Value llvm_real(Builder *b, ScalarType type, double value, int width);
Value llvm_index(Builder *b, int64_t value); // a scalar i64
Value llvm_steps(Builder *b, ScalarType type, int64_t stride,
                 int width); // 0, stride, 2 stride, ...
enum { MAX_WIDTH = 64 };     // of a vector
Value llvm_splat(Builder *b, Value scalar, int width);
// A vector `step` times as wide, with zeros after each lane of x; and the reverse.
Value llvm_spread(Builder *b, Value x, int step);
Value llvm_every(Builder *b, Value x, int step);

// Any arithmetic opcode or conversion. NO_TYPE stands for the type of the last operand.
Value llvm_apply(Builder *b, Opcode opcode, MlirType type, const Value *operands, int count);
Value llvm_binary(Builder *b, Opcode opcode, Value x, Value y);
Value llvm_convert(Builder *b, Opcode opcode, ScalarType type, Value x);
Value llvm_compare(Builder *b, Predicate predicate, Value x, Value y);
Value llvm_select(Builder *b, Value condition, Value x, Value y);
// Combines a vector's lanes, pairwise if they are a power of two.
Value llvm_fold(Builder *b, Opcode opcode, Value x);

Value llvm_address(Builder *b, Value base, MlirType element, Value offset);
// An alignment of 0 is the type's own.
Value llvm_load(Builder *b, MlirType type, Value address, int alignment);
void llvm_store(Builder *b, Value value, Value address, int alignment);
Value llvm_variable(Builder *b, MlirType type); // the address of a new local variable

// A block at the end of the current function.
MlirBlock llvm_block(const Builder *b);
void llvm_jump(Builder *b, MlirBlock to);
void llvm_return(Builder *b);

// Ops between the two calls run if the condition holds.
MlirBlock llvm_if(Builder *b, Value condition);
void llvm_end_if(Builder *b, MlirBlock after);

// for (index = from; index < to; index = next). The index can be read after the loop.
typedef struct {
  MlirBlock head, exit;
  Value index;
} LlvmLoop;

LlvmLoop llvm_loop(Builder *b, Value from, Value to);
void llvm_end_loop(Builder *b, const LlvmLoop *loop, Value next);
