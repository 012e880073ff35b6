// The algorithms that move one tensor of a collective between the members of its group.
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
} GroupLaunch;

// A transfer with its algorithm and its scratch memory.
typedef struct {
  const struct CollectiveAlgorithm *algorithm;
  const Transfer *transfer;
  GroupLaunch *launch;
  // Scratch memory, or NULL where the tensors themselves serve.
  char *outbox;
  char *inbox;
  char *reduced; // a reduce-scatter's result before it is unpacked
} ActiveTransfer;

typedef enum {
  STAGE_PREPARE,    // takes scratch memory, and packs
  STAGE_POST,       // calls NCCL
  STAGE_FINISH,     // combines and unpacks
  STAGE_POST_AGAIN, // calls NCCL
  STAGE_COUNT
} TransferStage;

// All transfers of a launch go through a stage before any begins the next. A stage may be NULL.
typedef struct CollectiveAlgorithm {
  ShardcStatus (*stages[STAGE_COUNT])(ActiveTransfer *active);
} CollectiveAlgorithm;

// All members of a group choose the same algorithm.
const CollectiveAlgorithm *choose_algorithm(const GroupLaunch *launch, const Transfer *transfer);
