#include "runtime/cuda/packing.h"

// The box with one side replaced by dense memory from `offset` on.
static Box dense_on(Box box, MessageSide side, int64_t offset) {
  *(side == SIDE_SOURCE ? &box.source : &box.target) = offset;
  int64_t *strides = side == SIDE_SOURCE ? box.source_stride : box.target_stride, stride = 1;
  for (int dim = box.rank - 1; dim >= 0; stride *= box.size[dim--])
    strides[dim] = stride;
  return box;
}

int64_t dense_offset(const Message *message, MessageSide side) {
  int64_t start = side == SIDE_SOURCE ? message->boxes->source : message->boxes->target;
  int64_t end = start;
  for (const Box *box = message->boxes; box < message->boxes + message->box_count; box++) {
    const int64_t *strides = side == SIDE_SOURCE ? box->source_stride : box->target_stride;
    int64_t stride = 1;
    for (int dim = box->rank - 1; dim >= 0; stride *= box->size[dim--])
      if (box->size[dim] > 1 && strides[dim] != stride)
        return -1;
    if ((side == SIDE_SOURCE ? box->source : box->target) != end)
      return -1;
    end += stride;
  }
  return start;
}

bool lie_in_order(const Message *messages, int count, MessageSide side) {
  int64_t end = 0;
  for (int i = 0; i < count; end += messages[i++].elements)
    if (dense_offset(&messages[i], side) != end)
      return false;
  return true;
}

// Copies the message's boxes. If `packed` names a side, that buffer holds them densely.
static ShardcStatus copy_boxes(const ActiveTransfer *active, const Message *message, void *target,
                               const void *source, const MessageSide *packed) {
  int64_t offset = 0;
  for (int i = 0; i < message->box_count; offset += box_elements(&message->boxes[i++])) {
    Box box = packed ? dense_on(message->boxes[i], *packed, offset) : message->boxes[i];
    TRY(copies_add(active->launch->queue, &active->launch->copies, target, source, &box,
                   active->transfer->element_bytes));
  }
  return NULL;
}

ShardcStatus pack(const ActiveTransfer *active, const Message *message, char *packed) {
  return copy_boxes(active, message, packed, active->transfer->source, &(MessageSide){SIDE_TARGET});
}

ShardcStatus unpack(const ActiveTransfer *active, const Message *message, const char *packed) {
  return copy_boxes(active, message, active->transfer->target, packed, &(MessageSide){SIDE_SOURCE});
}

ShardcStatus copy_from_shard(const ActiveTransfer *active, const Message *message,
                             const void *shard) {
  return copy_boxes(active, message, active->transfer->target, shard, NULL);
}
