// The ways for one tensor of a collective to cross its group.
#pragma once

#include "runtime/cuda/communicators.h"
#include "runtime/cuda/kernels/kernels.h"

// What the transfers of one NCCL group share.
typedef struct {
  ShardcRank *rank;
  Queue *queue;
  const AxisList *axes;
  int members, position;
  ncclComm_t communicator; // NULL if the rank is the only member
  BoxCopies copies;        // launched at the end of a stage that does not call NCCL
} Launch;

// A transfer on its way.
typedef struct {
  const struct Route *route;
  const Transfer *transfer;
  int element_bytes;
  // Scratch memory, or NULL where the tensors themselves serve.
  char *outbox;
  char *inbox;
  char *reduced; // a reduce-scatter's result before it is unpacked
} Trip;

typedef enum {
  STAGE_PREPARE,    // takes scratch memory, and packs
  STAGE_POST,       // calls NCCL
  STAGE_FINISH,     // combines and unpacks
  STAGE_POST_AGAIN, // calls NCCL
  STAGE_COUNT
} Stage;

// All trips of a launch go through a stage before any begins the next. A stage may be NULL.
typedef struct Route {
  ShardcStatus (*stages[STAGE_COUNT])(Launch *launch, Trip *trip);
} Route;

// All members of a group choose the same.
const Route *choose_route(const Launch *launch, const Transfer *transfer);
