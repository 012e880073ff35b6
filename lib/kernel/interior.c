#include "lib/kernel/interior.h"

#include "lib/ir/constant.h"
#include "lib/support/threshold.h"

#include <math.h>

// Solving the inequalities takes as long as a few vectors, and a second loop takes time to compile.
#define SHORTEST_SPLIT_ROW threshold("interior_row", 64)
#define FEWEST_SPLIT_ELEMENTS threshold("interior_elements", 1 << 14)
enum { SAMPLES = 7, MOST_TERMS = 8, MOST_TERM_DEPTH = 8 };

// The inequality `constant + factors[0] * terms[0] + ... >= 0`. A term is a loop, or a value that
// stays the same along the row.
typedef struct {
  int64_t constant, factors[MOST_TERMS];
  Scalar terms[MOST_TERMS];
  int count;
} InteriorBound;

// An i64 that comes from loops and sizes alone. Its magnitude is infinite for any other node, and
// is small enough otherwise that no arithmetic here or in the kernel wraps around.
typedef struct {
  double magnitude;
  int64_t at[SAMPLES];
} SampledIndex;

static Extent loop_extent(const Body *body, Scalar loop) {
  return body_nest(body, loop->nest)->loops[loop->detail];
}

static SampledIndex sample_leaf(const Body *body, Scalar node) {
  const Program *program = body->program;
  SampledIndex index = {0};
  for (int i = 0; i < SAMPLES; i++) {
    if (node->opcode == S_CONSTANT) {
      index.at[i] = node->detail;
      index.magnitude = fabs((double)node->detail);
    } else if (node->opcode == S_LOOP) { // eighths of the way, in another order for each loop
      int64_t extent = extent_bound(program, loop_extent(body, node));
      index.at[i] = extent * ((i + 3 * node->detail + node->nest) % SAMPLES + 1) / (SAMPLES + 1);
      index.magnitude = (double)extent;
    } else {
      const Part *part = size_part(body, node);
      Span span = part_span(part, (Place){program->mesh.ranks * i / SAMPLES, program->symbols.max});
      index.at[i] = size_field(node) == FIELD_START ? span.start : span.count;
      index.magnitude = (double)size_max(program, part->size);
    }
  }
  return index;
}

// A splice looks up this rank's runs in a constant table, whose entries are sizes and offsets.
static SampledIndex sample_table(const Body *body, Scalar load, const SampledIndex *offset) {
  SampledIndex index = {INFINITY};
  if (load->detail >= operand_count(body->kernel) || load->args[1] || isinf(offset->magnitude))
    return index;
  MlirOpOperand use =
      mlirValueGetFirstUse(block_argument(op_block(body->kernel, 0), (int)load->detail));
  Op table = defining_op(operand(body->kernel, (int)load->detail));
  if (op_kind(use_owner(use)) != OP_SPLICE || use_index(use) != 1 || op_kind(table) != OP_CONSTANT)
    return index;
  index.magnitude = (double)MAX_ELEMENTS;
  for (int i = 0; i < SAMPLES; i++)
    index.at[i] = constant_integer(attr(table, "value"), offset->at[i]);
  return index;
}

static SampledIndex sample(const Body *body, Scalar node, const SampledIndex *earlier) {
  const SampledIndex unknown = {INFINITY};
  Opcode opcode = node->opcode;
  if (node->type != I64)
    return unknown;
  if (opcode == S_CONSTANT || opcode == S_LOOP || opcode == S_SIZE)
    return sample_leaf(body, node);
  if (opcode == S_LOAD && node->level == LEVEL_KERNEL)
    return sample_table(body, node, &earlier[node->args[0]->id]);
  if (opcode != S_ADD && opcode != S_SUB && opcode != S_MUL)
    return unknown;
  const SampledIndex *x = &earlier[node->args[0]->id], *y = &earlier[node->args[1]->id];
  SampledIndex index = {opcode == S_MUL ? MAX(x->magnitude, 1) * MAX(y->magnitude, 1)
                                        : x->magnitude + y->magnitude};
  if (index.magnitude > 0x1p56)
    return unknown;
  for (int i = 0; i < SAMPLES; i++)
    index.at[i] = opcode == S_MUL   ? x->at[i] * y->at[i]
                  : opcode == S_ADD ? x->at[i] + y->at[i]
                                    : x->at[i] - y->at[i];
  return index;
}

typedef struct {
  const Body *body;
  Interior *interior;
  SampledIndex *samples;
} InteriorSearch;

static Level row_level(int nest) {
  return nest == ITEM_NEST ? LEVEL_ITEM_ROW : LEVEL_INNER_ROW;
}

// Adds `factor * node`. False unless that is linear in the loops that run within a row.
static bool add_linear(const InteriorSearch *search, InteriorBound *bound, Scalar node,
                       int64_t factor, int depth) {
  Scalar x = node->args[0], y = node->args[1];
  if (node->opcode == S_CONSTANT) {
    bound->constant += factor * node->detail;
    return true;
  }
  if (node->opcode == S_LOOP || node->level <= row_level(search->interior->nest)) {
    int at = 0;
    while (at < bound->count && bound->terms[at] != node)
      at++;
    if (at == MOST_TERMS)
      return false;
    bound->count = MAX(bound->count, at + 1);
    bound->terms[at] = node;
    bound->factors[at] += factor;
    return true;
  }
  if (depth == MOST_TERM_DEPTH)
    return false;
  if (node->opcode == S_MUL)
    return y->opcode == S_CONSTANT && add_linear(search, bound, x, factor * y->detail, depth + 1);
  return add_linear(search, bound, x, factor, depth + 1) &&
         add_linear(search, bound, y, node->opcode == S_ADD ? factor : -factor, depth + 1);
}

// Adds the bound `x + gap <= y`, if it holds in every sample. NULL is zero.
static bool expect_below(const InteriorSearch *search, Scalar x, int64_t gap, Scalar y) {
  for (int i = 0; i < SAMPLES; i++)
    if ((x ? search->samples[x->id].at[i] : 0) + gap > (y ? search->samples[y->id].at[i] : 0))
      return false;
  InteriorBound bound = {-gap};
  if ((x && !add_linear(search, &bound, x, -1, 0)) || (y && !add_linear(search, &bound, y, 1, 0)))
    return false;
  g_array_append_val(search->interior->bounds, bound);
  return true;
}

// Adds bounds under which the test has one outcome, and returns that; or -1.
static int usual_outcome(const InteriorSearch *search, Scalar test) {
  Scalar x = test->args[0], y = test->args[1];
  if (search->samples[x->id].magnitude > 0x1p56 || search->samples[y->id].magnitude > 0x1p56)
    return -1;
  Predicate predicate = (Predicate)test->detail;
  switch (predicate) {
  case ULT:
    if (!expect_below(search, NULL, 0, y))
      return -1;
    if (expect_below(search, x, 1, NULL) || expect_below(search, y, 0, x))
      return 0;
    return expect_below(search, NULL, 0, x) && expect_below(search, x, 1, y) ? 1 : -1;
  case EQ:
  case NE:
    return expect_below(search, x, 1, y) || expect_below(search, y, 1, x) ? predicate == NE : -1;
  case LT:
  case GE:
    return expect_below(search, x, 1, y)   ? predicate == LT
           : expect_below(search, y, 0, x) ? predicate == GE
                                           : -1;
  case LE:
  case GT:
    return expect_below(search, x, 0, y)   ? predicate == LE
           : expect_below(search, y, 1, x) ? predicate == GT
                                           : -1;
  default:
    return -1;
  }
}

static int outcome_of(const InteriorSearch *search, Scalar node) {
  const Interior *interior = search->interior;
  if (node->type != I1 || node->level < row_level(interior->nest))
    return -1;
  if (node->opcode == S_COMPARE) {
    guint before = interior->bounds->len;
    int outcome = usual_outcome(search, node);
    if (outcome < 0)
      g_array_set_size(interior->bounds, before);
    return outcome;
  }
  if (node->opcode != S_AND && node->opcode != S_OR)
    return -1;
  int x = interior->outcomes[node->args[0]->id], y = interior->outcomes[node->args[1]->id];
  int decisive = node->opcode == S_OR;
  return x == decisive || y == decisive ? decisive : x == y ? x : -1;
}

static bool is_worth_splitting(const Body *body, int nest) {
  const LoopNest *loops = body_nest(body, nest);
  int64_t elements = extent_bound(body->program, loops->size);
  if (nest != ITEM_NEST)
    elements *= extent_bound(body->program, body_nest(body, ITEM_NEST)->size);
  return loops->count && elements >= FEWEST_SPLIT_ELEMENTS &&
         extent_bound(body->program, loops->loops[loops->count - 1]) >= SHORTEST_SPLIT_ROW;
}

Interior *interior_find(const Body *body, int nest, const bool *needed) {
  if (!is_worth_splitting(body, nest))
    return NULL;
  g_autoptr(Interior) interior = g_new(Interior, 1);
  *interior = (Interior){nest, g_new(int, body->nodes->len), NEW_ARRAY(InteriorBound)};
  g_autofree SampledIndex *samples = g_new(SampledIndex, body->nodes->len);
  InteriorSearch search = {body, interior, samples};
  FOR_EACH_POINTER(const ScalarNode, node, *body->nodes) {
    samples[node->id] = sample(body, node, samples);
    interior->outcomes[node->id] = needed[node->id] ? outcome_of(&search, node) : -1;
  }
  return interior->bounds->len ? g_steal_pointer(&interior) : NULL;
}

void interior_free(Interior *interior) {
  g_array_unref(interior->bounds);
  g_free(interior->outcomes);
  g_free(interior);
}

// The bound's left side at the row's iteration 0, and how that changes with each iteration. A loop
// that runs within an iteration, as over a window, counts at the end where the side is least.
static Value emit_left_side(Emitter *e, int nest, const InteriorBound *bound, int64_t *slope) {
  Builder *b = &e->b;
  Value sum = llvm_index(b, bound->constant);
  *slope = 0;
  for (int i = 0; i < bound->count; i++) {
    Scalar term = bound->terms[i];
    Value value;
    if (term->level <= row_level(nest)) {
      value = e->lanes[term->id].value;
    } else if (term->nest == nest) {
      *slope = bound->factors[i];
      continue;
    } else if (bound->factors[i] < 0) {
      value = llvm_binary(b, S_SUB, emit_extent(e, loop_extent(e->body, term)), llvm_index(b, 1));
    } else {
      continue;
    }
    sum =
        llvm_binary(b, S_ADD, sum, llvm_binary(b, S_MUL, value, llvm_index(b, bound->factors[i])));
  }
  return sum;
}

// max(x, 0) / divisor, rounded up.
static Value emit_steps(Builder *b, Value x, int64_t divisor) {
  x = llvm_binary(b, S_ADD, llvm_binary(b, S_MAX, x, llvm_index(b, 0)), llvm_index(b, divisor - 1));
  return llvm_binary(b, S_UDIV, x, llvm_index(b, divisor));
}

void emit_interior_range(Emitter *e, const Interior *interior, Value *begin, Value *end) {
  Builder *b = &e->b;
  Value zero = llvm_index(b, 0);
  FOR_EACH_ITEM(const InteriorBound, bound, interior->bounds) {
    int64_t slope;
    Value side = emit_left_side(e, interior->nest, bound, &slope);
    if (slope > 0)
      *begin =
          llvm_binary(b, S_MAX, *begin, emit_steps(b, llvm_binary(b, S_SUB, zero, side), slope));
    else if (slope < 0)
      *end = llvm_binary(b, S_MIN, *end,
                         emit_steps(b, llvm_binary(b, S_ADD, side, llvm_index(b, 1)), -slope));
    else
      *end = llvm_select(b, llvm_compare(b, GE, side, zero), *end, zero);
  }
}
