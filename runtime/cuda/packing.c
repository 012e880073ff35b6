#include "runtime/cuda/packing.h"

// The box with one side replaced by dense memory from `offset` on.
static Box dense_on(Box box, Side side, int64_t offset) {
  *(side == SIDE_SOURCE ? &box.source : &box.target) = offset;
  int64_t *strides = side == SIDE_SOURCE ? box.source_stride : box.target_stride, stride = 1;
  for (int dim = box.rank - 1; dim >= 0; stride *= box.size[dim--])
    strides[dim] = stride;
  return box;
}

int64_t dense_offset(const Message *message, Side side) {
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

bool lie_in_order(const Message *messages, int count, Side side) {
  int64_t end = 0;
  for (int i = 0; i < count; end += messages[i++].elements)
    if (dense_offset(&messages[i], side) != end)
      return false;
  return true;
}

// Copies the message's boxes. If `packed` names a side, that buffer holds them densely.
static ShardcStatus copy_boxes(Launch *launch, const Trip *trip, const Message *message,
                               void *target, const void *source, const Side *packed) {
  int64_t offset = 0;
  for (int i = 0; i < message->box_count; offset += box_elements(&message->boxes[i++])) {
    Box box = packed ? dense_on(message->boxes[i], *packed, offset) : message->boxes[i];
    TRY(copies_add(launch->queue, &launch->copies, target, source, &box, trip->element_bytes));
  }
  return NULL;
}

ShardcStatus pack(Launch *launch, const Trip *trip, const Message *message, char *packed) {
  return copy_boxes(launch, trip, message, packed, trip->transfer->source, &(Side){SIDE_TARGET});
}

ShardcStatus unpack(Launch *launch, const Trip *trip, const Message *message, const char *packed) {
  return copy_boxes(launch, trip, message, trip->transfer->target, packed, &(Side){SIDE_SOURCE});
}

ShardcStatus copy_from_share(Launch *launch, const Trip *trip, const Message *message,
                             const void *share) {
  return copy_boxes(launch, trip, message, trip->transfer->target, share, NULL);
}
