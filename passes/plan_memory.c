// Gives every value an address: an argument, a result, or an offset in the function's one arena.
#include "lib/ir/regions.h"
#include "lib/kernel/extent.h"
#include "lib/memory/buffers.h"
#include "lib/memory/packing.h"
#include "lib/support/threshold.h"
#include "passes/passes.h"

// A lender is a result whose memory holds temporaries until it is written.
// Only the largest are worth the search.
enum { MOST_LENDERS = 64 };
#define SMALLEST_LENDER threshold("lender_bytes", 4096)

static int by_size(gconstpointer left, gconstpointer right) {
  const AssignedBuffer *a = *(AssignedBuffer *const *)left, *b = *(AssignedBuffer *const *)right;
  return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

// A result whose size varies may be too small on some rank or in some call.
static GPtrArray *find_lenders(Program *program, Op function, const Buffers *buffers) {
  GPtrArray *lenders = g_ptr_array_new();
  FOR_EACH_POINTER(AssignedBuffer, buffer, *buffers->all) {
    if (buffer->address.space == SPACE_RESULT && buffer->bytes >= SMALLEST_LENDER &&
        extent_is_fixed(
            value_extent(program, port_value(function, SIDE_RESULT, buffer->address.index))))
      g_ptr_array_add(lenders, buffer);
  }
  g_ptr_array_sort(lenders, by_size);
  g_ptr_array_set_size(lenders, (int)MIN(lenders->len, MOST_LENDERS));
  return lenders;
}

static bool needs_address(const AssignedBuffer *buffer) {
  return buffer->address.space == SPACE_ARENA && buffer->bytes > 0;
}

// Packs into one range of addresses: [lender 0][gap][lender 1][gap]...[arena]. A lender is taken
// from when its result is written, and a gap always is, so that no temporary straddles two.
static int64_t place_temporaries(const Buffers *buffers, const GPtrArray *lenders) {
  g_autoptr(GArray) allocations = NEW_ARRAY(Allocation);
  int64_t starts[MOST_LENDERS + 1] = {0}, arena = 0;
  int end = buffers->steps - 1;
  for (guint i = 0; i < lenders->len; i++) {
    const AssignedBuffer *lender = lenders->pdata[i];
    int64_t room = lender->bytes / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
    Allocation taken[] = {{op_index_at(lender->interval.first), end, starts[i], room},
                          {0, end, starts[i] + room, BUFFER_ALIGNMENT}};
    g_array_append_vals(allocations, taken, 2);
    starts[i + 1] = starts[i] + room + BUFFER_ALIGNMENT;
  }
  guint next = allocations->len;
  FOR_EACH_POINTER(const AssignedBuffer, buffer, *buffers->all) {
    Allocation wanted = {op_index_at(buffer->interval.first), op_index_at(buffer->interval.last), 0,
                         aligned_bytes(buffer->bytes)};
    if (needs_address(buffer))
      g_array_append_val(allocations, wanted);
  }
  pack_allocations((Allocation *)allocations->data, (int)allocations->len, (int)next,
                   buffers->steps);

  FOR_EACH_POINTER(AssignedBuffer, buffer, *buffers->all) {
    if (!needs_address(buffer))
      continue;
    Allocation given = g_array_index(allocations, Allocation, next++);
    guint pool = lenders->len;
    while (starts[pool] > given.address)
      pool--;
    if (pool < lenders->len)
      buffer->address = ((const AssignedBuffer *)lenders->pdata[pool])->address;
    buffer->address.offset = given.address - starts[pool];
    arena = MAX(arena, given.address + given.bytes - starts[lenders->len]);
  }
  return arena;
}

static void record_addresses(const Buffers *buffers, MlirBlock block) {
  FOR_EACH_OP(op, block) {
    for (int region = 0; is_control_flow(op) && region < region_count(op); region++)
      record_addresses(buffers, op_block(op, region));
    if (result_count(op) == 0 || (!is_control_flow(op) && op_info(op)->lowering != LOWER_RUNTIME))
      continue;
    g_autofree Address *addresses = g_new(Address, result_count(op));
    for (int i = 0; i < result_count(op); i++)
      addresses[i] = buffer_of(buffers, result(op, i))->address;
    set_addresses(op, addresses);
  }
}

bool plan_memory(Program *program, const Options *options G_GNUC_UNUSED) {
  FOR_EACH_ENTRY(function, program) {
    if (!check_runnable(op_block(function, 0)))
      return false;
    g_autoptr(Buffers) buffers = assign_buffers(program, function);
    g_autoptr(GPtrArray) lenders = find_lenders(program, function, buffers);
    set_attr(function, "spmd.arena_bytes",
             int_attr(program->context, place_temporaries(buffers, lenders)));
    record_addresses(buffers, op_block(function, 0));
  }
  return true;
}
