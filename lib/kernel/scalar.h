// The scalar body of a kernel: a graph of operations on single elements, the same for all targets.
//
// A kernel is a nest of loops over its independent items, and inner nests that each item runs for
// its reductions and rows. Nodes have no order but their dependences. Each knows the outermost
// loop in which it can be computed, and equal nodes are one node.
#pragma once

#include "lib/kernel/extent.h"

typedef enum { I1, I8, I16, I32, I64, F16, F32, F64 } ScalarType;

typedef enum {
  // Leaves, memory and loops. The comments give `args`; then `detail`.
  S_CONSTANT, // ; the integer, or the bits of a double
  S_LOOP,     // ; which loop of the nest
  S_SIZE,     // ; index into the kernel's `sizes`
  S_LOAD,     // offset, guard; buffer
  S_STORE,    // offset, guard, value; buffer
  S_CHECK,    // index, guard, bound: the index, raising a fault if it is out of range
  S_REDUCE,   // value, identity; the opcode that combines. `over` is the nest
  S_SCAN,     // the same, but gives the running value
  S_COMPARE,  // x, y; a Predicate
  // Arithmetic, on floats too where that makes sense.
  S_SELECT,
  S_ADD,
  S_SUB,
  S_MUL,
  S_DIV,
  S_UDIV,
  S_UREM,
  S_MAX, // NaN wins
  S_MIN,
  S_UMAX,
  S_UMIN,
  S_AND,
  S_OR,
  S_XOR,
  S_SHL,
  S_LSHR,
  S_ASHR,
  S_POPCOUNT,
  S_CLZ,
  S_MULADD, // may or may not round the product
  S_FMA,    // never rounds the product
  S_NEG,
  S_ABS,
  S_COPYSIGN,
  S_SQRT,
  S_FLOOR,
  S_CEIL,
  S_ROUND,
  // Conversions to the node's type.
  S_BITCAST,
  S_TRUNCATE,
  S_EXTEND,
  S_ZERO_EXTEND,
  S_TO_FLOAT,
  S_UNSIGNED_TO_FLOAT,
  S_TO_SIGNED,
  S_TO_UNSIGNED,
  S_OPCODE_COUNT
} Opcode;

// In LLVM's order for integers. On floats only NE holds for NaN.
typedef enum { EQ, NE, LT, LE, GT, GE, ULT, ULE, UGT, UGE } Predicate;

// A nest's row is all of its loops but the innermost.
typedef enum { LEVEL_KERNEL, LEVEL_ITEM_ROW, LEVEL_ITEM, LEVEL_INNER_ROW, LEVEL_INNER } Level;

typedef struct ScalarNode ScalarNode;
typedef const ScalarNode *Scalar;

struct ScalarNode {
  Scalar args[3]; // a NULL guard always holds
  int64_t detail;
  Opcode opcode;
  ScalarType type;
  int over;
  int nest;
  Level level;
  int stage; // how many reductions, one after another, precede it
  int id;    // its index in `nodes`, which is above its arguments'
};

enum { MAX_LOOPS = 16, ITEM_NEST = 0 };

typedef struct {
  Extent size;
  int count;
  Extent loops[MAX_LOOPS]; // outermost first
  int digits[MAX_LOOPS];   // the loop of each digit of a position, major first
} LoopNest;

typedef struct {
  Program *program;
  Op kernel;
  GPtrArray *nodes;
  GPtrArray *stores;
  GArray *nests;
  GPtrArray *parts; // each gives three `sizes`: whole, start and count
  bool ordered;     // inner nests must run in order
  bool columns;     // neighbouring items read neighbouring memory, also within the inner nests
  bool malformed;   // the ops do not fit one nest of items
  bool too_large;
  // While building:
  int depth;
  GHashTable *unique, *positions, *elements;
  int split_nest, split_loop;
  Extent split_minor; // asks for another round in which that loop is two
} Body;

static inline bool type_is_float(ScalarType type) {
  return type >= F16;
}
int type_bits(ScalarType type);
static inline LoopNest *body_nest(const Body *body, int nest) {
  return &g_array_index(body->nests, LoopNest, nest);
}

GHashTable *node_set_new(void);
// Fills in the nest, level and stage that the arguments imply, unless they are already higher.
Scalar make_node(Body *body, ScalarNode node);

Scalar integer(Body *body, ScalarType type, int64_t value);
Scalar real(Body *body, ScalarType type, double value);
Scalar constant_like(Body *body, Scalar x, double value); // a constant of x's type
double real_value(Scalar constant);

Scalar unary(Body *body, Opcode opcode, Scalar x);
Scalar binary(Body *body, Opcode opcode, Scalar x, Scalar y);
Scalar binary_with(Body *body, Opcode opcode, Scalar x, double y);
Scalar muladd(Body *body, Scalar x, Scalar y, Scalar z);
Scalar compare(Body *body, Predicate predicate, Scalar x, Scalar y);
Scalar compare_with(Body *body, Predicate predicate, Scalar x, double y);
Scalar choose(Body *body, Scalar condition, Scalar x, Scalar y); // NULL holds
Scalar both(Body *body, Scalar guard, Scalar condition);         // either may be NULL
Scalar convert(Body *body, Opcode opcode, ScalarType type, Scalar x);
Scalar resize(Body *body, ScalarType type, Scalar x, bool is_signed); // within integers or floats

// The kernel's arguments. `count_slot` finds the count of a part that a loop's size has.
static inline int buffer_count(const Body *body) {
  return operand_count(body->kernel) + result_count(body->kernel);
}
enum { FIELD_START = 1, FIELD_COUNT = 2, FIELDS = 3 };
// The part that an S_SIZE node reads, and which of its fields.
static inline const Part *size_part(const Body *body, Scalar size) {
  return body->parts->pdata[size->detail / FIELDS];
}
static inline int size_field(Scalar size) {
  return (int)(size->detail % FIELDS);
}
int size_count(const Body *body);
int count_slot(const Body *body, const Part *part);

// Sizes, as i64.
Scalar part_start(Body *body, const Part *part);
Scalar part_count(Body *body, const Part *part);
Scalar extent_value(Body *body, Extent extent);
Scalar whole_size(Body *body, const DimSharding *sharding);
