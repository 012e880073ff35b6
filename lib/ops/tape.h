// Reverse-mode differentiation of a sequence of ops. For y = exp(x), loss = sum(y): activate x,
// record both ops, add the cotangent 1 to the loss, and pull back. That of x is then 1 * y.
#pragma once

#include "lib/ops/gradient.h"

typedef struct Tape {
  Builder b;
  GHashTable *active;     // the floating-point values that depend on an input
  GHashTable *cotangents; // of the active values that the loss depends on
  int64_t *unrolled_ops;
} Tape;

bool is_active(const Tape *tape, Value value);
void activate(Tape *tape, Value value); // does nothing to integers
// The values from outside that an op's regions use and that `keeps` accepts, each once.
typedef bool CaptureFilter(const Tape *tape, Value value);
GArray *captured_values(const Tape *tape, Op parent, CaptureFilter *keeps);
bool uses_active(const Tape *tape, Op op);

Value cotangent(const Tape *tape, Value value); // NO_VALUE stands for zero
Value cotangent_or_zeros(Tape *tape, Value value);
void add_cotangent(Tape *tape, Value value, Value term);

// Appends `op` to `path` if an input reaches its results, which become active.
void record_op(Tape *tape, Op op, GArray *path);
// Builds and records a copy of a region's block, and stores the values that it yields. `copies`
// maps values that the block uses to their replacements.
void replay_with(Tape *tape, MlirBlock block, GHashTable *copies, Value *yielded, GArray *path);
void replay(Tape *tape, MlirBlock block, const Value *arguments, Value *yielded, GArray *path);
// Builds the gradients of the ops in `path`, last first. Returns false after reporting an error.
bool pull_back(Tape *tape, const GArray *path);

// For an op of one result that always expands: it expands the op again, and pulls back through
// that.
Gradient gradient_of_expansion;
