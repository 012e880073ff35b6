#include "runtime/cuda/communicators.h"

#include "runtime/cuda/replay.h"
#include "runtime/cuda/split.h"

#include <string.h>

typedef struct Communicator {
  struct Communicator *next;
  AxisList axes;
  ncclComm_t handle; // NCCL's own thread may fill this in after ncclCommSplit has returned
} Communicator;

typedef struct {
  Communicator *list; // newest first, so that the whole mesh's is last
  Communicator *mesh;
  bool lost;
  char *device_records, *host_records; // for peers_gather
} NcclPeers;

static NcclPeers *peers_of(const ShardcRank *rank) {
  return rank->transport;
}

ShardcStatus nccl_status(ncclResult_t result, const char *call) {
  REQUIRE(result == ncclSuccess || result == ncclInProgress, "%.*s failed: %s: %s",
          (int)strcspn(call, "("), call, ncclGetErrorString(result), ncclGetLastError(NULL));
  return NULL;
}

// ---- Waiting

static ShardcStatus poll_communicator(ncclComm_t handle, bool *busy) {
  ncclResult_t state = ncclInProgress;
  if (handle)
    NCCL_TRY(ncclCommGetAsyncError(handle, &state));
  *busy |= state == ncclInProgress;
  return nccl_status(state, "NCCL");
}

static ShardcStatus poll_all(const NcclPeers *peers, bool *busy) {
  for (const Communicator *each = peers->list; each; each = each->next)
    TRY(poll_communicator(__atomic_load_n(&each->handle, __ATOMIC_ACQUIRE), busy));
  return NULL;
}

// Until no communicator is in progress, and `stream`, which may be NULL, is empty.
static ShardcStatus poll_until_idle(const ShardcRank *rank, cudaStream_t stream) {
  for (double start = seconds_now();;) {
    bool busy = false;
    TRY(poll_all(peers_of(rank), &busy));
    cudaError_t state = stream ? cudaStreamQuery(stream) : cudaSuccess;
    if (state != cudaErrorNotReady)
      TRY(cuda_status(state, "the device"));
    if (!busy && state == cudaSuccess)
      return NULL;
    TRY(keep_waiting(rank, start));
  }
}

static ShardcStatus abort_on_failure(ShardcRank *rank, ShardcStatus status) {
  if (status && !gpu_of(rank)->capturing)
    peers_abort(rank);
  return status;
}

ShardcStatus peers_wait_for_stream(ShardcRank *rank, cudaStream_t stream) {
  return abort_on_failure(rank, poll_until_idle(rank, stream));
}

ShardcStatus peers_begin_group(ShardcRank *rank) {
  if (!gpu_of(rank)->is_warm)
    TRY(abort_on_failure(rank, rendezvous_gather(rank, NULL, 0, NULL)));
  return nccl_status(ncclGroupStart(), "ncclGroupStart");
}

ShardcStatus peers_end_group(ShardcRank *rank, cudaStream_t stream, ShardcStatus status) {
  ncclResult_t result = ncclGroupEnd();
  if (!status)
    status = nccl_status(result, "ncclGroupEnd");
  if (!status && result == ncclInProgress)
    status = poll_until_idle(rank, NULL);
  if (!status && !gpu_of(rank)->is_warm)
    status = poll_until_idle(rank, stream);
  return abort_on_failure(rank, status);
}

void peers_abort(ShardcRank *rank) {
  NcclPeers *peers = peers_of(rank);
  if (!peers || peers->lost)
    return;
  peers->lost = true;
  __atomic_store_n(&rendezvous_of(rank)->abandoned, true, __ATOMIC_RELEASE);
  // NCCL does not let go of a communicator while a graph refers to it.
  replays_drop_graphs(gpu_of(rank));
  // As one group, because each abort waits for kernels that may be queued behind another's.
  ncclGroupStart();
  for (const Communicator *each = peers->list; each; each = each->next)
    if (each->handle)
      ncclCommAbort(each->handle);
  ncclGroupEnd();
  peers->list = NULL;
}

// ---- Communicators

static ShardcStatus add_communicator(ShardcRank *rank, const AxisList *axes) {
  NcclPeers *peers = peers_of(rank);
  Communicator *added;
  ALLOCATE(rank, added, 1);
  *added = (Communicator){peers->list, *axes};
  peers->list = added;
  return NULL;
}

static ncclConfig_t non_blocking(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

static ShardcStatus split_into_newest(ShardcRank *rank, int color, int key) {
  const NcclPeers *peers = peers_of(rank);
  ncclConfig_t config = non_blocking();
  NCCL_TRY(ncclCommSplit(peers->mesh->handle, color, key, &peers->list->handle, &config));
  return poll_until_idle(rank, NULL);
}

static ShardcStatus require_peers(const ShardcRank *rank) {
  REQUIRE(!peers_of(rank)->lost, "an earlier failure has cut this rank off; create a new session");
  return NULL;
}

ShardcStatus communicator_of(ShardcRank *rank, const AxisList *axes, ncclComm_t *communicator) {
  TRY(require_peers(rank));
  NcclPeers *peers = peers_of(rank);
  const Communicator *found = axes_ranks(axes) == mesh_ranks(rank->world) ? peers->mesh : NULL;
  for (const Communicator *each = peers->list; each && !found; each = each->next)
    if (axes_equal(&each->axes, axes))
      found = each;
  if (!found) {
    TRY(gpu_wait(rank)); // a communicator is split only while it has no work
    TRY(add_communicator(rank, axes));
    TRY(abort_on_failure(rank, split_into_newest(rank, axes_member(axes, rank->index, 0),
                                                 axes_position(axes, rank->index))));
    found = peers->list;
  }
  *communicator = found->handle;
  return NULL;
}

// ---- Small records

ShardcStatus peers_queue_gather(ShardcRank *rank, const void *own, int bytes) {
  TRY(require_peers(rank));
  const NcclPeers *peers = peers_of(rank);
  cudaStream_t stream = gpu_of(rank)->compute.stream;
  TRY(peers_begin_group(rank));
  ncclResult_t result = ncclAllGather(own, peers->device_records, (size_t)bytes, ncclUint8,
                                      peers->mesh->handle, stream);
  TRY(peers_end_group(rank, stream, nccl_status(result, "ncclAllGather")));
  return CUDA_STATUS(cudaMemcpyAsync(peers->host_records, peers->device_records,
                                     (size_t)mesh_ranks(rank->world) * (size_t)bytes,
                                     cudaMemcpyDeviceToHost, stream));
}

ShardcStatus peers_gather(ShardcRank *rank, const void *own, int bytes) {
  TRY(require_peers(rank));
  const NcclPeers *peers = peers_of(rank);
  if (rank->world->rank_count == mesh_ranks(rank->world))
    return abort_on_failure(rank, rendezvous_gather(rank, own, bytes, peers->host_records));
  cudaStream_t stream = gpu_of(rank)->compute.stream;
  char *slot = peers->device_records + (int64_t)rank->index * bytes;
  memcpy(peers->host_records, own, (size_t)bytes); // from pageable memory, the copy could block
  CUDA_TRY(
      cudaMemcpyAsync(slot, peers->host_records, (size_t)bytes, cudaMemcpyHostToDevice, stream));
  TRY(peers_queue_gather(rank, slot, bytes));
  return peers_wait_for_stream(rank, stream);
}

const void *peers_records(const ShardcRank *rank) {
  return peers_of(rank)->host_records;
}

// ---- Joining and leaving

static ShardcStatus connect_mesh(ShardcRank *rank) {
  const World *world = rank->world;
  ncclComm_t given = world->options.nccl_communicator, *mesh = &peers_of(rank)->mesh->handle;
  ncclConfig_t config = non_blocking();
  // A copy of the caller's communicator is ours to poll and to abort.
  if (given)
    TRY(copy_communicator(rank, given, config, mesh));
  else
    NCCL_TRY(ncclCommInitRankConfig(mesh, mesh_ranks(world), rendezvous_of(rank)->id, rank->index,
                                    &config));
  return poll_until_idle(rank, NULL);
}

static ShardcStatus check_same_model(ShardcRank *rank) {
  uint64_t own = library_fingerprint(rank->library);
  TRY(peers_gather(rank, &own, sizeof own));
  const uint64_t *all = peers_records(rank);
  for (int other = 0; other < mesh_ranks(rank->world); other++)
    REQUIRE(all[other] == all[0], "rank %d holds another compiled model than rank 0", other);
  return NULL;
}

ShardcStatus communicators_join(ShardcRank *rank) {
  if (mesh_ranks(rank->world) == 1)
    return NULL;
  NcclPeers *peers;
  ALLOCATE(rank, peers, 1);
  rank->transport = peers;
  size_t bytes = (size_t)mesh_ranks(rank->world) * MOST_RECORD_BYTES;
  CUDA_TRY(cudaMalloc((void **)&peers->device_records, bytes));
  CUDA_TRY(cudaMallocHost((void **)&peers->host_records, bytes));
  TRY(add_communicator(rank, &(AxisList){0}));
  peers->mesh = peers->list;
  TRY(status_within(abort_on_failure(rank, connect_mesh(rank)), "connecting the ranks"));
  return check_same_model(rank);
}

static ShardcStatus close_newest(ShardcRank *rank) {
  NcclPeers *peers = peers_of(rank);
  NCCL_TRY(ncclCommFinalize(peers->list->handle));
  TRY(poll_until_idle(rank, NULL));
  ncclCommDestroy(peers->list->handle);
  peers->list = peers->list->next;
  return NULL;
}

void communicators_leave(ShardcRank *rank) {
  NcclPeers *peers = peers_of(rank);
  if (!peers)
    return;
  replays_drop_graphs(gpu_of(rank));
  while (peers->list)
    shardc_status_free(abort_on_failure(rank, close_newest(rank)));
  cudaFree(peers->device_records);
  cudaFreeHost(peers->host_records);
  rank->transport = NULL;
}
