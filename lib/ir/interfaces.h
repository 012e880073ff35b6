// What the compiler may ask about any op, in the manner of MLIR's traits and op interfaces. The
// layers above call these hooks without knowing the ops, and lib/ops registers one row for each op.
#pragma once

#include "lib/ir/builder.h"
#include "runtime/geometry/exchange.h"
#include "runtime/geometry/window.h"

typedef struct ControlFlow ControlFlow; // lib/ir/regions.h
typedef struct RuleBuilder RuleBuilder; // lib/sharding/rule.h
typedef struct Generator Generator;     // lib/kernel/generator.h
typedef struct Pullback Pullback;       // lib/ops/gradient.h
typedef struct LocalOp LocalOp;         // lib/ops/localization.h
typedef struct Constants Constants;     // lib/ops/elementwise.h

typedef enum {
  LOWER_NEVER,     // structure, or gone before lowering
  LOWER_GENERATED, // part of a generated kernel
  LOWER_RUNTIME,   // a call of shardc_rt_<name>, which gets the op's attributes as they are
  LOWER_VIEW,      // the operand's memory under another shape
} Lowering;

enum {
  TRAIT_ELEMENTWISE = 1 << 0, // NumPy broadcasting, one result
  TRAIT_COMMUTATIVE = 1 << 1,
  TRAIT_COLLECTIVE = 1 << 2,   // sends data
  TRAIT_RESHARDS = 1 << 3,     // result i is operand i in another sharding
  TRAIT_ALWAYS_SPLIT = 1 << 4, // has no kernel but those that `split` builds
  TRAIT_PINNED = 1 << 5,       // is never merged with an equal op, moved or erased
  TRAIT_REQUEST = 1 << 6,      // asks for a sharding, and leaves the route there to the compiler
  TRAIT_REARRANGES = 1 << 7,   // each element of the result is one of the only operand's
  TRAIT_UNIT_RANGE = 1 << 8,   // results lie from -1 to 1, or are NaN
  TRAIT_NEVER_NEGATIVE = 1 << 9,
  TRAIT_SELECTS = 1 << 10, // each element of the result is one of the first operand's, or zero
  TRAIT_WIDENS = 1 << 11,  // a result may be f32 where the operands have 16 bits
  TRAIT_DIRECTS_GRADIENTS = 1 << 12, // is not expanded while an spmd.gradient remains
};

enum { MAX_FOLDED_RESULTS = 3 };

// Builds ops before `op` that compute its results, and stores those. Returns false, having built
// nothing, where it does not apply.
typedef bool Rewrite(Builder *b, Op op, Value *results);
// Builds the gradients of an op's operands.
typedef void Gradient(Pullback *p);

// The values of an operand for which an op is defined.
typedef struct {
  int64_t index_bound; // an index lies below this; 0 if the operand is none
  bool positive;
} Domain;

typedef struct {
  OpKind kind;
  unsigned traits;
  Lowering lowering;
  // Checks the op's shapes and attributes, and states its sharding rule.
  bool (*describe)(RuleBuilder *rule, Op op);
  // Checks an op that has no rule, because it is structure or only changes a sharding.
  bool (*verify)(Program *program, Op op);
  // Whether a sum may stay pending in an operand in which the rule is linear; always, if NULL. It
  // may not if it could be scaled by infinity: (2 - 1) * inf is inf, but 2 * inf - 1 * inf is NaN.
  bool (*passes_sum)(Program *program, Op op, int operand);
  // `shardc check` draws its inputs to fit. If it is NULL, the op takes any value.
  Domain (*domain)(Program *program, Op op, int operand);
  // Replaces a convenient form by the basic ops that the planner and the kernels handle.
  Rewrite *expand;
  // Replaces a fused op, in the form that `expand` leaves, by elementwise ops, reductions, einsums,
  // gathers and scatters, or by fused ops that decompose in turn. It serves the element types that
  // the op's kernels lack.
  Rewrite *decompose;
  // Replaces the op by local statistics and a finish, for when a statistic factor is sharded.
  // It also runs before an op gets halos. New ops without shardings follow their operands.
  Rewrite *split;
  // Changes the attributes so that the op reads a dimension of an operand through this window, with
  // `high` places of padding after it. Only the padding and the input dilation ever change, unless
  // the op only moves elements. See rule_map_window.
  void (*set_window)(Program *program, Op op, int operand, int dim, SlidingWindow window,
                     int64_t high);
  // Builds what one rank computes from its padded shares. An op needs none if it does the same to a
  // share as to a whole tensor.
  void (*localize)(LocalOp *local);
  // Must bring the op nearer to the canonical form (lib/transforms/simplify.h), or simplification
  // would not end. It may also replace and erase the op's users, and leave unset a result that is
  // then unused. It never changes an earlier op.
  Rewrite *fold;
  // An elementwise op's result on constants, or NO_VALUE. A float function may name C's instead.
  Value (*evaluate)(const Constants *in);
  double (*c_function)(double);
  Gradient *gradient;              // an op without float results needs none
  const Generator *generator;      // how a generated kernel computes the op
  const ControlFlow *control_flow; // every op with regions has one
  // The operands, as bits, whose memory the runtime lets the result take if it has their size.
  unsigned overwrites;
  CollectiveKind collective; // with TRAIT_COLLECTIVE
} OpInfo;

const OpInfo *kind_info(OpKind kind);

static inline const OpInfo *op_info(Op op) {
  return kind_info(op_kind(op));
}
static inline bool op_has(Op op, unsigned trait) {
  return op_info(op)->traits & trait;
}
// The name without its dialect, for messages.
static inline const char *op_short_name(Op op) {
  return strchr(op_name(op), '.') + 1;
}
// The same, but a custom op goes by its target.
static inline const char *op_label(Op op) {
  return op_kind(op) == OP_CUSTOM ? attr_string(op, "target") : op_short_name(op);
}
static inline bool lacks_rule(Op op) {
  return op_kind(op) == OP_CUSTOM && !attr_flag(op, "rule");
}
// Whether it is of a dialect that --spmd-import-stablehlo reads.
static inline bool is_stablehlo_op(Op op) {
  const char *name = op_name(op);
  return g_str_has_prefix(name, "stablehlo.") || g_str_has_prefix(name, "chlo.") ||
         g_str_has_prefix(name, "sdy.");
}
static inline bool is_spmd_op(Op op) {
  return strncmp(kind_name(op_kind(op)), "spmd.", 5) == 0;
}

// Takes families of rows, each ended by a row of zeros, and a NULL after the last family. Aborts
// unless every OpKind has exactly one row.
void register_ops(const OpInfo *const *families);
