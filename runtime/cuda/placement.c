// Chooses this process's ranks and their GPUs, and finds the id with which NCCL connects them.
#include "runtime/cuda/backend.h"
#include "runtime/cuda/communicators.h"

#include <stdlib.h>

// The first of these variables that holds a count, or -1.
static int count_in_environment(const char *const *names) {
  for (; *names; names++) {
    const char *text = getenv(*names);
    char *end;
    long count = text ? strtol(text, &end, 10) : -1;
    if (count >= 0 && count <= INT32_MAX && end != text && !*end)
      return (int)count;
  }
  return -1;
}

#define COUNT_IN(...) count_in_environment((const char *const[]){__VA_ARGS__, NULL})

static ShardcStatus become_one_rank(World *world, const char *source, int rank, int ranks) {
  if (ranks != mesh_ranks(world) || rank >= ranks)
    return status_error("%s makes this process rank %d of %d, but the model's mesh has %d ranks",
                        source, rank, ranks, mesh_ranks(world));
  world->first_rank = rank;
  world->rank_count = 1;
  return NULL;
}

// Every deadline rests on non-blocking communicators, which can hang in NCCL 2.26. The library that
// is loaded may be older than the header, for example one that came with PyTorch.
static ShardcStatus require_non_blocking_mode(void) {
  REQUIRE(COUNT_IN("NCCL_COMM_BLOCKING") != 1,
          "unset NCCL_COMM_BLOCKING: it would make the session's communicators ignore the timeout");
  int version;
  NCCL_TRY(ncclGetVersion(&version));
  REQUIRE(version >= NCCL_VERSION(2, 27, 0),
          "several ranks need NCCL 2.27 or later, but this process has loaded %d.%d",
          version / 10000, version / 100 % 100);
  return NULL;
}

static ShardcStatus adopt_communicator(World *world, ncclComm_t communicator) {
  int rank, ranks;
  NCCL_TRY(ncclCommUserRank(communicator, &rank));
  NCCL_TRY(ncclCommCount(communicator, &ranks));
  NCCL_TRY(ncclCommCuDevice(communicator, &world->options.first_device));
  return become_one_rank(world, "the NCCL communicator", rank, ranks);
}

// Chooses this process's ranks and their devices.
static ShardcStatus place_ranks(World *world, int devices) {
  int rank = COUNT_IN("RANK"), ranks = COUNT_IN("WORLD_SIZE");
  bool torchrun =
      !world->broadcast && world->options.launch == SHARDC_LAUNCH_AUTO && rank >= 0 && ranks > 1;
  if (torchrun) {
    TRY(become_one_rank(world, "WORLD_SIZE", rank, ranks));
    if (!getenv("NCCL_COMM_ID"))
      return status_error("under torchrun, set NCCL_COMM_ID to HOST:PORT, a free port on the host "
                          "of rank 0");
  }
  int local_rank =
      COUNT_IN("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID");
  int32_t *first = &world->options.first_device;
  // A launcher may show each process only its own device.
  if ((torchrun || world->broadcast) && *first == 0 && local_rank >= 0)
    *first = local_rank % devices;
  if (*first < 0 || *first > devices - world->rank_count)
    return status_error("this process runs %d ranks from CUDA device %d on, but has %d devices",
                        world->rank_count, *first, devices);
  return NULL;
}

static ShardcStatus open_rendezvous(World *world, ncclUniqueId *id) {
  int devices = 0;
  cudaError_t error = cudaGetDeviceCount(&devices);
  if (error != cudaSuccess || devices == 0)
    return status_error("the model is compiled for CUDA, but there is no usable GPU: %s",
                        cudaGetErrorString(error != cudaSuccess ? error : cudaErrorNoDevice));
  if (mesh_ranks(world) > 1)
    TRY(require_non_blocking_mode());
  void *given = world->options.nccl_communicator;
  TRY(given ? adopt_communicator(world, given) : place_ranks(world, devices));
  if (world->options.cuda_stream && world->rank_count > 1)
    return status_error("one stream cannot serve the %d ranks of this process", world->rank_count);
  Rendezvous *rendezvous;
  ALLOCATE(world, rendezvous, 1);
  ALLOCATE(world, rendezvous->slots, world->rank_count);
  world->transport = rendezvous;
  // Rank 0 broadcasts its id. Under torchrun, every process derives the same from NCCL_COMM_ID.
  if (!given && mesh_ranks(world) > 1 && (!world->broadcast || world->first_rank == 0))
    NCCL_TRY(ncclGetUniqueId(id));
  return NULL;
}

ShardcStatus placement_open(World *world) {
  ncclUniqueId id = {0};
  ShardcStatus status = open_rendezvous(world, &id);
  // A process that has failed takes part too, because the others wait for it.
  ShardcStatus shared = world->broadcast ? world->broadcast(world, &id, sizeof id) : NULL;
  if (status) {
    shardc_status_free(shared);
    return status;
  }
  ((Rendezvous *)world->transport)->id = id;
  return shared;
}
