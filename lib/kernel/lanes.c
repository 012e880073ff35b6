#include "lib/kernel/lanes.h"

#include "shardc/abi.h"

#include <mlir-c/Dialect/LLVM.h>

enum { LARGEST_MULTIPLE = 64, LARGEST_SPREAD = 4 };

static const Lanes *lanes_of(const Emitter *e, Scalar node) {
  return &e->lanes[node->id];
}

static bool is_vector(const Emitter *e, Scalar node) {
  return node->opcode != S_CONSTANT && llvm_width(lanes_of(e, node)->value) > 1;
}

static bool is_uniform(const Emitter *e, Scalar node) {
  return !node || (!is_vector(e, node) && lanes_of(e, node)->stride == 0);
}

static int64_t multiple_of(const Emitter *e, Scalar node) {
  if (node->opcode == S_CONSTANT)
    return INT64_C(1) << __builtin_ctzll((uint64_t)node->detail | LARGEST_MULTIPLE);
  return MAX(lanes_of(e, node)->multiple, 1);
}

// At width 1, the first lane.
static Value at_width(Emitter *e, Scalar node, int width) {
  Builder *b = &e->b;
  if (node->opcode == S_CONSTANT)
    return type_is_float(node->type) ? llvm_real(b, node->type, real_value(node), width)
                                     : llvm_integer(b, node->type, node->detail, width);
  const Lanes *lanes = lanes_of(e, node);
  if (width == 1 || is_vector(e, node))
    return lanes->value;
  Value first = llvm_splat(b, lanes->value, width);
  if (lanes->stride == 0)
    return first;
  return llvm_binary(b, S_ADD, first, llvm_steps(b, node->type, lanes->stride, width));
}

Value emit_vector(Emitter *e, Scalar node) {
  return at_width(e, node, e->width);
}

Value emit_extent(Emitter *e, Extent extent) {
  Builder *b = &e->b;
  Value value = llvm_index(b, extent->constant);
  const Part *parts[MAX_EXTENT_PARTS];
  for (int i = 0, count = extent_parts(b->program, extent, parts); i < count; i++)
    value = llvm_binary(b, S_MUL, e->sizes[count_slot(e->body, parts[i])], value);
  return value;
}

static int width_of(const Emitter *e, Scalar node) {
  for (int i = 0; i < 3; i++)
    if (!is_uniform(e, node->args[i]))
      return e->width;
  return 1;
}

// Whether the lanes of an integer node stay evenly spaced. If so, sets all but `lanes->value`.
static bool stays_strided(const Emitter *e, Scalar node, Lanes *lanes) {
  Scalar x = node->args[0], y = node->args[1];
  if (node->type < I32 || node->type > I64 || is_vector(e, x) || (y && is_vector(e, y)))
    return false;
  uint64_t stride = (uint64_t)lanes_of(e, x)->stride;
  uint64_t other = y ? (uint64_t)lanes_of(e, y)->stride : 0;
  if (node->opcode == S_ADD || node->opcode == S_SUB) {
    stride = node->opcode == S_ADD ? stride + other : stride - other;
    lanes->multiple = MIN(multiple_of(e, x), multiple_of(e, y));
  } else if (node->opcode == S_MUL && !other && (!stride || y->opcode == S_CONSTANT)) {
    stride *= (uint64_t)y->detail;
    lanes->multiple = MIN(multiple_of(e, x) * multiple_of(e, y), LARGEST_MULTIPLE);
  } else if (node->opcode != S_TRUNCATE) {
    return false;
  }
  lanes->stride = (int64_t)stride;
  return true;
}

static Lanes emit_arithmetic(Emitter *e, Scalar node) {
  Lanes lanes = {NO_VALUE};
  int width = stays_strided(e, node, &lanes) ? 1 : width_of(e, node), count = 0;
  Value in[3] = {NO_VALUE};
  for (; count < 3 && node->args[count]; count++)
    in[count] = at_width(e, node->args[count], width);
  if (node->opcode == S_COMPARE)
    lanes.value = llvm_compare(&e->b, (Predicate)node->detail, in[0], in[1]);
  else
    lanes.value = llvm_apply(&e->b, node->opcode, llvm_type(&e->b, node->type, width), in, count);
  return lanes;
}

// The lanes that are inside the loop and pass the guard, or NO_VALUE for all.
static Value active_lanes(Emitter *e, Scalar guard, int width) {
  Value inside = width > 1 ? e->mask : NO_VALUE;
  if (!guard)
    return inside;
  Value passes = at_width(e, guard, width);
  return inside.ptr ? llvm_binary(&e->b, S_AND, inside, passes) : passes;
}

typedef struct {
  int width, alignment;
  Value address, mask;
  bool scattered;
  int spread;      // the lanes lie this far apart in one wider, masked vector; 1 if they are dense
  MlirBlock after; // of the branch around it, if its guard is the same in all lanes
} Access;

// A window with a stride of 2 reads every other element. Two masked vectors and a shuffle do that
// several times faster than a gather. Not every processor has masks for narrower elements.
static int spread_of(const Emitter *e, Scalar node, int width) {
  int64_t stride = is_vector(e, node->args[0]) ? 0 : lanes_of(e, node->args[0])->stride;
  bool spreads = e->has_masked_vectors && width > 1 && stride > 1 && stride <= LARGEST_SPREAD &&
                 width * stride <= MAX_WIDTH && type_bits(node->type) >= 32;
  return spreads ? (int)stride : 1;
}

// A branch is cheaper than a mask: some processors take long over a masked address that is not
// mapped.
static Access begin_access(Emitter *e, Scalar node) {
  Builder *b = &e->b;
  Scalar offset = node->args[0], guard = node->args[1];
  Access access = {width_of(e, node), type_bits(node->type) / 8};
  if (guard && is_uniform(e, guard))
    access.after = llvm_if(b, at_width(e, g_steal_pointer(&guard), 1));
  access.spread = spread_of(e, node, access.width);
  access.scattered =
      access.width > 1 && (is_vector(e, offset) || lanes_of(e, offset)->stride != access.spread);
  access.address = llvm_address(b, e->buffers[node->detail], llvm_type(b, node->type, 1),
                                at_width(e, offset, access.scattered ? access.width : 1));
  access.mask = active_lanes(e, guard, access.width);
  if ((access.scattered || access.spread > 1) && !access.mask.ptr)
    access.mask = llvm_integer(b, I1, 1, access.width);
  if (access.spread > 1)
    access.mask = llvm_spread(b, access.mask, access.spread);
  if (!access.scattered && access.width > 1 && e->buffer_alignment)
    access.alignment = (int)MIN(access.alignment * multiple_of(e, offset), e->buffer_alignment);
  return access;
}

// Lanes that load nothing are zero.
static Value emit_load(Emitter *e, Scalar node) {
  Builder *b = &e->b;
  MlirType type = llvm_type(b, node->type, width_of(e, node));
  Value zeros = llvm_op(b, "llvm.mlir.zero", type, NO_VALUES, NO_ATTRS);
  Builder before = *b;
  Access access = begin_access(e, node);
  Value skipped = access.spread > 1 ? llvm_spread(b, zeros, access.spread) : zeros;
  Value value =
      access.mask.ptr
          ? llvm_op(b, access.scattered ? "llvm.intr.masked.gather" : "llvm.intr.masked.load",
                    type_of(skipped), VALUES(access.address, access.mask, skipped),
                    ATTRS({"alignment", llvm_i32_attr(b, access.alignment)}))
          : llvm_load(b, type, access.address, access.alignment);
  if (access.spread > 1)
    value = llvm_every(b, value, access.spread);
  if (!access.after.ptr)
    return value;
  Value variable = llvm_variable(b, type);
  before.before = mlirBlockGetTerminator(before.block);
  llvm_store(&before, zeros, variable, 0);
  llvm_store(b, value, variable, 0);
  llvm_end_if(b, access.after);
  return llvm_load(b, type, variable, 0);
}

static void emit_store(Emitter *e, Scalar node) {
  Builder *b = &e->b;
  Access access = begin_access(e, node);
  Value value = at_width(e, node->args[2], access.width);
  if (access.spread > 1)
    value = llvm_spread(b, value, access.spread);
  if (access.mask.ptr)
    llvm_op(b, access.scattered ? "llvm.intr.masked.scatter" : "llvm.intr.masked.store", NO_TYPE,
            VALUES(value, access.address, access.mask),
            ATTRS({"alignment", llvm_i32_attr(b, access.alignment)}));
  else
    llvm_store(b, value, access.address, access.alignment);
  if (access.after.ptr)
    llvm_end_if(b, access.after);
}

// Only the first thread to raise a fault describes it.
static void raise_fault(Emitter *e, Value index, Value bound) {
  Builder *b = &e->b;
  MlirContext context = b->program->context;
  MlirType i64 = llvm_type(b, I64, 1), byte = llvm_type(b, I8, 1), flag = llvm_type(b, I1, 1);
  MlirAttribute monotonic = int_attr(context, 2);
  Value outcome = llvm_op(b, "llvm.cmpxchg",
                          mlirLLVMStructTypeLiteralGet(context, 2, (MlirType[]){i64, flag}, false),
                          VALUES(e->fault, llvm_index(b, 0), llvm_index(b, 1)),
                          ATTRS({"success_ordering", monotonic}, {"failure_ordering", monotonic}));
  MlirBlock after =
      llvm_if(b, llvm_op(b, "llvm.extractvalue", flag, VALUES(outcome),
                         ATTRS({"position", ints_attr(context, COUNTED(int64_t, 1))})));
  llvm_store(b, index, llvm_address(b, e->fault, byte, llvm_index(b, offsetof(ShardcFault, index))),
             0);
  llvm_store(b, bound, llvm_address(b, e->fault, byte, llvm_index(b, offsetof(ShardcFault, bound))),
             0);
  llvm_end_if(b, after);
}

static void emit_check(Emitter *e, Scalar node) {
  Builder *b = &e->b;
  int width = width_of(e, node);
  Value index = at_width(e, node->args[0], width);
  Value bad = llvm_compare(b, UGE, index, at_width(e, node->args[2], width));
  Value active = active_lanes(e, node->args[1], width);
  if (active.ptr)
    bad = llvm_binary(b, S_AND, bad, active);
  Value any = width == 1 ? bad
                         : llvm_op(b, "llvm.intr.vector.reduce.or", llvm_type(b, I1, 1),
                                   VALUES(bad), NO_ATTRS);
  MlirBlock after = llvm_if(b, any);
  Value culprits = llvm_select(b, bad, index, llvm_integer(b, I64, 0, width));
  raise_fault(e, llvm_fold(b, S_UMAX, culprits), at_width(e, node->args[2], 1));
  llvm_end_if(b, after);
}

void emit_node(Emitter *e, Scalar node) {
  Lanes *lanes = &e->lanes[node->id];
  switch (node->opcode) {
  case S_CONSTANT:
    break;
  case S_LOOP:
    *lanes = e->loops[node->nest != ITEM_NEST][node->detail];
    break;
  case S_SIZE:
    *lanes = (Lanes){e->sizes[node->detail]};
    break;
  case S_LOAD:
    *lanes = (Lanes){emit_load(e, node)};
    break;
  case S_STORE:
    emit_store(e, node);
    break;
  case S_CHECK:
    emit_check(e, node);
    Scalar index = node->args[0];
    *lanes = index->opcode == S_CONSTANT ? (Lanes){at_width(e, index, 1)} : *lanes_of(e, index);
    break;
  default:
    *lanes = emit_arithmetic(e, node);
  }
}
