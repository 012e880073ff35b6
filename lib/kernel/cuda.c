// A kernel for a grid of CUDA threads. Neighbouring threads take neighbouring vectors of 16 bytes.

#include "lib/kernel/schedule.h"
#include "lib/kernel/targets.h"
#include "lib/support/threshold.h"

#include <mlir-c/Dialect/LLVM.h>

enum {
  WARP = 32,
  BLOCK = 256,
  VECTOR_BYTES = 16,
  SHORTEST_ROW = 17,    // a shorter row would leave most of a warp idle, so one thread takes it
  MOST_ARGUMENTS = 510, // with the item count and the fault, 4 KiB of parameters
  GLOBAL_SPACE = 1,
  SHARED_SPACE = 3,
};
// A warp reduces a row of up to this length, and a whole block a longer one.
#define LONGEST_WARP_ROW threshold("warp_row", 1024)
// A thread takes several elements only while that leaves this many threads to fill the card.
#define ENOUGH_THREADS threshold("enough_threads", 1 << 15)

static Value special_register(Builder *b, const char *name) {
  Value value = llvm_intrinsic(b, name, llvm_type(b, I32, 1), NO_VALUES);
  return llvm_convert(b, S_ZERO_EXTEND, I64, value);
}

// As wide as 16 bytes of f32 or of the narrow floats, if that leaves `threads` something to do.
static int fitted_width(const Body *body, const LoopNest *nest, int64_t threads) {
  int width = VECTOR_BYTES / 4;
  for (guint i = 0; i < body->nodes->len; i++) {
    Scalar node = body->nodes->pdata[i];
    if ((node->opcode == S_LOAD || node->opcode == S_STORE) && node->type == I16)
      width = VECTOR_BYTES / 2;
  }
  while (width > 1 && (innermost_factor(nest) % width ||
                       extent_bound(body->program, nest->size) / width < threads))
    width /= 2;
  return width;
}

static int inner_width(const Schedule *s, const LoopNest *nest) {
  return fitted_width(s->e.body, nest, s->team);
}

static void share_sweep(Schedule *s, Sweep *sweep, const LoopNest *nest) {
  Builder *b = &s->e.b;
  Value vectors = llvm_binary(b, S_UDIV, emit_extent(&s->e, nest->size), llvm_index(b, s->e.width));
  sweep_strided(s, sweep, s->member, llvm_index(b, s->team), vectors);
}

static ScalarType scalar_type_of(const Builder *b, Value value) {
  ScalarType type = I1;
  while (!mlirTypeEqual(llvm_type(b, type, 1), type_of(value)))
    type++;
  return type;
}

// The value of the thread whose number differs in the bit `distance`.
static Value exchange(Builder *b, Value value, int distance) {
  ScalarType type = scalar_type_of(b, value);
  if (type == F64)
    return llvm_convert(b, S_BITCAST, F64,
                        exchange(b, llvm_convert(b, S_BITCAST, I64, value), distance));
  if (type == I64) {
    Value shift = llvm_index(b, 32), upper = llvm_binary(b, S_LSHR, value, shift);
    Value low = exchange(b, llvm_convert(b, S_TRUNCATE, I32, value), distance);
    Value high = exchange(b, llvm_convert(b, S_TRUNCATE, I32, upper), distance);
    high = llvm_binary(b, S_SHL, llvm_convert(b, S_ZERO_EXTEND, I64, high), shift);
    return llvm_binary(b, S_OR, high, llvm_convert(b, S_ZERO_EXTEND, I64, low));
  }
  Value word = llvm_convert(b, type == F32 ? S_BITCAST : S_ZERO_EXTEND, I32, value);
  word = llvm_intrinsic(b, "llvm.nvvm.shfl.sync.bfly.i32", llvm_type(b, I32, 1),
                        VALUES(llvm_integer(b, I32, -1, 1), word, llvm_integer(b, I32, distance, 1),
                               llvm_integer(b, I32, WARP - 1, 1)));
  return llvm_convert(b, type == F32 ? S_BITCAST : S_TRUNCATE, type, word);
}

static void synchronise(Builder *b) {
  llvm_intrinsic(b, "llvm.nvvm.barrier.cta.sync.aligned.all", NO_TYPE,
                 VALUES(llvm_integer(b, I32, 0, 1)));
}

static Value combine(Schedule *s, Opcode opcode, Value value) {
  Builder *b = &s->e.b;
  for (int distance = WARP / 2; distance > 0; distance /= 2)
    value = llvm_binary(b, opcode, value, exchange(b, value, distance));
  if (s->team == WARP)
    return value;

  MlirType slot = llvm_type(b, I64, 1), type = type_of(value);
  Value slots = llvm_op(b, "llvm.mlir.addressof", llvm_pointer(b, SHARED_SPACE), NO_VALUES,
                        ATTRS({"global_name", llvm_symbol(b, "warp_totals")}));
  Value warp = llvm_binary(b, S_UDIV, s->member, llvm_index(b, WARP));
  Value lane = llvm_binary(b, S_UREM, s->member, llvm_index(b, WARP));
  MlirBlock after = llvm_if(b, llvm_compare(b, EQ, lane, llvm_index(b, 0)));
  llvm_store(b, value, llvm_address(b, slots, slot, warp), 0);
  llvm_end_if(b, after);
  synchronise(b);
  value = llvm_load(b, type, slots, 0);
  for (int i = 1; i < BLOCK / WARP; i++)
    value = llvm_binary(b, opcode, value,
                        llvm_load(b, type, llvm_address(b, slots, slot, llvm_index(b, i)), 0));
  synchronise(b);
  return value;
}

static int team_size(const Body *body) {
  for (guint nest = ITEM_NEST + 1; nest < body->nests->len; nest++)
    if (extent_bound(body->program, body_nest(body, (int)nest)->size) > LONGEST_WARP_ROW)
      return BLOCK;
  return WARP;
}

static Op declare_kernel(Builder *module, const char *name, const Body *body) {
  MlirContext context = module->program->context;
  if (!mlirBlockGetFirstOperation(module->block).ptr)
    llvm_global(module, "warp_totals",
                mlirLLVMArrayTypeGet(llvm_type(module, I64, 1), BLOCK / WARP),
                ATTRS({"addr_space", llvm_i32_attr(module, SHARED_SPACE)},
                      {"alignment", int_attr(context, 8)}));
  int buffers = buffer_count(body), count = buffers + size_count(body) + 2;
  g_autofree MlirType *types = g_new(MlirType, count);
  for (int i = 0; i < count; i++)
    types[i] = i < buffers || i == count - 1 ? llvm_pointer(module, GLOBAL_SPACE)
                                             : llvm_type(module, I64, 1);
  Op function = llvm_function(module, name, NO_TYPE, types, count);
  set_attr(function, "CConv", mlirLLVMCConvAttrGet(context, MlirLLVMCConvPTX_Kernel));
  return function;
}

KernelLaunch define_cuda_kernel(Builder *module, const char *name, const Body *body) {
  if (buffer_count(body) + size_count(body) > MOST_ARGUMENTS) {
    op_error(body->kernel, "needs more than %d tensors and sizes, which CUDA does not allow",
             MOST_ARGUMENTS);
    return (KernelLaunch){0};
  }
  Builder start = llvm_define(module, declare_kernel(module, name, body));
  int count = argument_count(start.block);
  g_autofree Value *arguments = g_new(Value, count);
  for (int i = 0; i < count; i++)
    arguments[i] = mlirBlockGetArgument(start.block, i);
  bool across_items = prefers_across_items(body, SHORTEST_ROW);
  Schedule s = {.e = {start, body, arguments, arguments + buffer_count(body), arguments[count - 1],
                      VECTOR_BYTES, .width = 1},
                .across_items = across_items,
                .inner_width = inner_width,
                .share_sweep = share_sweep,
                .team = across_items ? 1 : team_size(body),
                .combine = combine};
  if (across_items)
    s.e.width = fitted_width(body, body_nest(body, ITEM_NEST), ENOUGH_THREADS);
  KernelLaunch launch = {s.team, s.e.width};

  Builder *b = &s.e.b;
  Value thread = special_register(b, "llvm.nvvm.read.ptx.sreg.tid.x");
  Value block = special_register(b, "llvm.nvvm.read.ptx.sreg.ctaid.x");
  Value blocks = special_register(b, "llvm.nvvm.read.ptx.sreg.nctaid.x");
  Value team = llvm_index(b, s.team), teams = llvm_index(b, BLOCK / s.team);
  Value first = llvm_binary(b, S_MUL, block, teams), items = arguments[count - 2];
  first = llvm_binary(b, S_ADD, first, llvm_binary(b, S_UDIV, thread, team));
  s.member = llvm_binary(b, S_UREM, thread, team);

  MlirBlock after = llvm_if(b, llvm_compare(b, LT, first, items));
  Sweep *sweep = schedule_begin(&s);
  sweep_strided(&s, sweep, first, llvm_binary(b, S_MUL, blocks, teams), items);
  schedule_end(&s, sweep);
  llvm_end_if(b, after);
  llvm_return(b);
  return launch;
}
