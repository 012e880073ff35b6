#include "runtime/session/whole.h"

#include "runtime/core/boxes.h"
#include "runtime/core/combine.h"
#include "runtime/core/elements.h"
#include "runtime/ops/collective.h"

static const Layout *layout_for(const ShardcRank *rank, Whole whole) {
  return &rank->library->layouts[whole.layout];
}

// A layout in which every rank has all of the tensor, with room for its dimensions.
typedef struct {
  Layout layout;
  DimSharding dims[MAX_RANK];
} Replicated;

static const Layout *replicate(const Layout *layout, Replicated *copy) {
  copy->layout = (Layout){layout->type, layout->rank};
  for (int dim = 0; dim < layout->rank; dim++) {
    copy->dims[dim].count = layout->dims[dim]->count;
    for (int i = 0; i < layout->dims[dim]->count; i++)
      copy->dims[dim].parts[i] = (Part){layout->dims[dim]->parts[i].size};
    copy->layout.dims[dim] = &copy->dims[dim];
  }
  return &copy->layout;
}

static bool is_first_term(const ShardcRank *rank, const Layout *layout) {
  return axes_position(&layout->pending, rank->index) == 0;
}

// Whether no lower rank has the same shard.
static bool is_first_holder(const ShardcRank *rank, const Layout *layout) {
  int first = rank->index;
  for (int dim = 0; dim < layout->rank; dim++)
    EACH_PART (part, layout->dims[dim])
      first = axes_member(&part->axes, first, 0);
  return first == 0;
}

// The shard's offset in the whole tensor if it is one run of it, or else -1.
static int64_t contiguous_start(const ShardcRank *rank, const Layout *layout) {
  Place place = {rank->index, rank->call.sizes};
  int64_t start = 0, elements = 1;
  for (int dim = 0; dim < layout->rank; dim++)
    EACH_PART (part, layout->dims[dim]) {
      Span span = part_span(part, place);
      int64_t size = size_evaluate(part->size, place.symbols);
      if (!span.count || (elements > 1 && span.count != size))
        return -1;
      start = start * size + span.start;
      elements *= span.count;
    }
  return start;
}

void *whole_window(const ShardcRank *rank, Whole whole, bool writing) {
  const Layout *layout = layout_for(rank, whole);
  if (!rank->backend->device->host_memory || layout->pending.count ||
      (uintptr_t)whole.tensor->data % dtype_bytes(layout->type))
    return NULL;
  if (writing && !(world_is_local(rank->world) && is_first_holder(rank, layout)))
    return NULL;
  int64_t start = contiguous_start(rank, layout);
  return start < 0 ? NULL : element_at(whole.tensor->data, layout->type, start);
}

typedef struct {
  Buffer target, source;
} BoxBuffers;

static void copy_box(void *context, const Box *box) {
  const BoxBuffers *copy = context;
  box_copy(box, copy->target, copy->source);
}

static void copy_shard(const ShardcRank *rank, Whole whole, void *shard, bool to_shard) {
  Replicated storage;
  const Layout *layout = layout_for(rank, whole), *all = replicate(layout, &storage);
  Buffer part = {shard, layout->type}, full = {whole.tensor->data, whole.tensor->type};
  Exchange exchange = {COLLECTIVE_PERMUTE, to_shard ? all : layout, to_shard ? layout : all,
                       rank->call.sizes};
  exchange_boxes(&exchange, rank->index, rank->index, copy_box,
                 to_shard ? &(BoxBuffers){part, full} : &(BoxBuffers){full, part});
}

ShardcStatus whole_scatter(ShardcRank *rank, RankMemory *memory, Whole whole, void *shard) {
  const Device *device = rank->backend->device;
  const Layout *layout = layout_for(rank, whole);
  const ShardShape *size = &rank->shard_shapes[whole.layout];
  if (!size->bytes)
    return NULL;
  int64_t start = contiguous_start(rank, layout);
  if (start >= 0 && whole.tensor->type == layout->type && is_first_term(rank, layout))
    return device->upload(rank, shard, element_at(whole.tensor->data, layout->type, start),
                          size->bytes);
  if (!device->host_memory)
    TRY(scratch_reserve(&memory->host, size->bytes));
  void *host = device->host_memory ? shard : memory->host.data;
  copy_shard(rank, whole, host, true);
  if (!is_first_term(rank, layout))
    make_neutral(layout, layout_record(layout, rank->call.sizes), host, size->elements);
  return device->host_memory ? NULL : device->upload(rank, shard, host, size->bytes);
}

static ShardcStatus gather_from_processes(ShardcRank *rank, RankMemory *memory, Whole whole,
                                          const Layout *layout, const void *shard) {
  const Device *device = rank->backend->device;
  int64_t bytes = shardc_tensor_bytes(whole.tensor);
  Replicated storage;
  Exchange exchange = {COLLECTIVE_ALL_GATHER, layout, replicate(layout, &storage),
                       rank->call.sizes};
  if (device->host_memory)
    return run_exchange(rank, exchange, whole.tensor->data, shard, &memory->plan);
  TRY(device_reserve(rank, &memory->gathered, bytes));
  TRY(run_exchange(rank, exchange, memory->gathered.data, shard, &memory->plan));
  return rank->index == rank->world->first_rank
             ? device->download(rank, whole.tensor->data, memory->gathered.data, bytes)
             : NULL;
}

ShardcStatus whole_gather(ShardcRank *rank, RankMemory *memory, Whole whole, const void *shard) {
  const Device *device = rank->backend->device;
  const Layout *layout = layout_for(rank, whole);
  int64_t bytes = rank->shard_shapes[whole.layout].bytes;
  if (!shardc_tensor_bytes(whole.tensor))
    return NULL;
  Layout finished = *layout;
  if (layout->pending.count) {
    finished.pending.count = 0;
    finished.combiner = COMBINE_NONE;
    TRY(device_reserve(rank, &memory->reduced, bytes));
    TRY(run_exchange(rank, (Exchange){COLLECTIVE_ALL_REDUCE, layout, &finished, rank->call.sizes},
                     memory->reduced.data, shard, &memory->plan));
    shard = memory->reduced.data;
  }
  if (!world_is_local(rank->world))
    return gather_from_processes(rank, memory, whole, &finished, shard);
  if (!bytes || !is_first_holder(rank, layout))
    return NULL;
  int64_t start = contiguous_start(rank, layout);
  if (start >= 0) {
    void *target = element_at(whole.tensor->data, layout->type, start);
    return target == shard ? NULL : device->download(rank, target, shard, bytes);
  }
  if (!device->host_memory) {
    TRY(scratch_reserve(&memory->host, bytes));
    TRY(device->download(rank, memory->host.data, shard, bytes));
    shard = memory->host.data;
  }
  copy_shard(rank, whole, (void *)shard, false);
  return NULL;
}
