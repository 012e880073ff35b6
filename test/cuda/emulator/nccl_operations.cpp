// NCCL's collectives, sends and receives. As on a ring, 16-bit sums are rounded after each term;
// maxima and minima of floats drop NaN.
#include "test/cuda/emulator/communicator.h"

#include <cmath>
#include <cstring>
#include <thread>

using namespace emulator;

namespace {

enum Kind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, SEND, RECEIVE };
const char *const NAMES[] = {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather", "ncclSend",
                             "ncclRecv"};

// Leads each message: what the two sides must agree on.
struct Terms {
  int64_t kind, count, type, reduction, captured;
};

struct Operation {
  Kind kind;
  const char *source;
  char *target;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int peer;

  size_t bytes() const {
    bool narrow = type == ncclFloat16 || type == ncclBfloat16;
    bool wide = type == ncclInt64 || type == ncclUint64 || type == ncclFloat64;
    return count * (type <= ncclUint8 ? 1 : narrow ? 2 : wide ? 8 : 4);
  }
  bool involves(int rank) const {
    return kind < SEND || rank == peer;
  }
  Terms terms(bool captured) const {
    return {kind == RECEIVE ? SEND : kind, (int64_t)count, type, reduction, captured};
  }
};

struct Group {
  ncclComm_t communicator;
  cudaStream_t stream;
  std::vector<Operation> operations;
};

thread_local int group_depth;
thread_local Group open_group;

template <class T> void reduce_integers(const Operation &operation, char *sums, const char *terms) {
  for (size_t i = 0; i < operation.count; i++) {
    T a, b;
    memcpy(&a, sums + i * sizeof a, sizeof a);
    memcpy(&b, terms + i * sizeof b, sizeof b);
    a = operation.reduction == ncclSum    ? (T)((uint64_t)a + (uint64_t)b)
        : operation.reduction == ncclProd ? (T)((uint64_t)a * (uint64_t)b)
        : operation.reduction == ncclMax  ? std::max(a, b)
                                          : std::min(a, b);
    memcpy(sums + i * sizeof a, &a, sizeof a);
  }
}

void reduce_floats(const Operation &operation, cudaDataType type, char *sums, const char *terms) {
  for (size_t i = 0; i < operation.count; i++) {
    double a = load_float(type, sums, i), b = load_float(type, terms, i);
    store_float(type, sums, i,
                operation.reduction == ncclSum    ? a + b
                : operation.reduction == ncclProd ? a * b
                : operation.reduction == ncclMax  ? fmaxf(a, b)
                                                  : fminf(a, b));
  }
}

void reduce(const Operation &operation, char *sums, const char *terms) {
  switch (operation.type) {
  case ncclInt8:
    return reduce_integers<int8_t>(operation, sums, terms);
  case ncclUint8:
    return reduce_integers<uint8_t>(operation, sums, terms);
  case ncclInt32:
    return reduce_integers<int32_t>(operation, sums, terms);
  case ncclUint32:
    return reduce_integers<uint32_t>(operation, sums, terms);
  case ncclInt64:
    return reduce_integers<int64_t>(operation, sums, terms);
  case ncclUint64:
    return reduce_integers<uint64_t>(operation, sums, terms);
  case ncclFloat64:
    return reduce_floats(operation, CUDA_R_64F, sums, terms);
  case ncclFloat16:
    return reduce_floats(operation, CUDA_R_16F, sums, terms);
  case ncclBfloat16:
    return reduce_floats(operation, CUDA_R_16BF, sums, terms);
  default:
    return reduce_floats(operation, CUDA_R_32F, sums, terms);
  }
}

// A group on its stream. A graph runs it again and again.
class Launch {
  std::shared_ptr<Membership> own;
  std::vector<Operation> operations;
  bool captured;
  std::shared_ptr<Round> round;

  // Kernels of two communicators may each wait for a peer that is running the other.
  void set_running(bool running) const {
    static std::map<int, bool> busy;
    require(!running || !busy[own->device], "two NCCL groups run on one device at once");
    busy[own->device] = running;
  }

  void post() {
    set_running(true);
    round = std::make_shared<Round>();
    for (const Operation &operation : operations)
      for (int peer = 0; peer < own->ranks; peer++) {
        Mailbox &box = operation.kind < SEND ? own->collectives : own->messages;
        if (operation.involves(peer) && operation.kind != SEND)
          round->expect(box, peer);
        if (!operation.involves(peer) || operation.kind == RECEIVE)
          continue;
        Terms terms = operation.terms(captured);
        size_t offset = operation.kind == REDUCE_SCATTER ? peer * operation.bytes() : 0;
        round->send(box, peer,
                    std::string(reinterpret_cast<char *>(&terms), sizeof terms)
                        .append(operation.source + offset, operation.bytes()));
      }
  }

  void deliver(const Operation &operation, int peer, const std::string &message) const {
    Terms terms = operation.terms(captured);
    require(message.compare(0, sizeof terms, reinterpret_cast<char *>(&terms), sizeof terms) == 0,
            "%s of %zu elements meets another call, count, type or state of capture on rank %d",
            NAMES[operation.kind], operation.count, peer);
    const char *data = message.data() + sizeof terms;
    if (operation.kind <= REDUCE_SCATTER && peer > 0)
      reduce(operation, operation.target, data);
    else
      memcpy(operation.target + (operation.kind == ALL_GATHER ? peer * operation.bytes() : 0), data,
             operation.bytes());
  }

public:
  explicit Launch(const Group &group)
      : own(group.communicator->membership), operations(group.operations),
        captured(is_capturing(group.stream)) {}

  bool operator()() {
    if (!round && !own->aborted)
      post();
    if (!own->aborted && !round->is_complete())
      return false;
    size_t index = 0;
    for (const Operation &operation : operations)
      for (int peer = 0; !own->aborted && peer < own->ranks; peer++)
        if (operation.involves(peer) && operation.kind != SEND)
          deliver(operation, peer, round->message(index++));
    round = nullptr;
    set_running(false);
    return true;
  }
};

void require_buffers(const Operation &operation, const Membership &own) {
  const char *name = NAMES[operation.kind];
  size_t bytes = operation.bytes(), own_offset = own.collectives.rank * bytes;
  size_t source_bytes = operation.kind == RECEIVE          ? 0
                        : operation.kind == REDUCE_SCATTER ? own.ranks * bytes
                                                           : bytes;
  size_t target_bytes = operation.kind == SEND         ? 0
                        : operation.kind == ALL_GATHER ? own.ranks * bytes
                                                       : bytes;
  require_device_range(operation.source, source_bytes, name);
  require_device_range(operation.target, target_bytes, name);
  bool in_place = operation.source + (operation.kind == REDUCE_SCATTER ? own_offset : 0) ==
                  operation.target + (operation.kind == ALL_GATHER ? own_offset : 0);
  require(in_place || !overlap(operation.source, source_bytes, operation.target, target_bytes),
          "%s: the buffers overlap, but not as working in place requires", name);
}

ncclResult_t add(Operation operation, ncclComm_t communicator, cudaStream_t stream) {
  auto lock = enter();
  const char *name = NAMES[operation.kind];
  require_ready(communicator, name);
  const Membership &own = *communicator->membership;
  require(own.device == current_device(), "%s on a communicator of another device", name);
  require(operation.peer >= 0 && operation.peer < own.ranks, "%s: no such peer", name);
  require(operation.type <= ncclBfloat16 && operation.reduction <= ncclMin,
          "%s: the type or reduction is not emulated", name);
  require_buffers(operation, own);
  require(open_group.operations.empty() ||
              (open_group.communicator == communicator && open_group.stream == stream),
          "a group on several communicators or streams is not emulated");
  ncclGroupStart();
  open_group.communicator = communicator;
  open_group.stream = stream;
  open_group.operations.push_back(operation);
  return ncclGroupEnd();
}

} // namespace

ncclResult_t ncclGroupStart() {
  group_depth++;
  return ncclSuccess;
}

// On a non-blocking communicator, the work reaches its stream only when a poll says so, and another
// thread queues it.
ncclResult_t ncclGroupEnd() {
  require(group_depth-- > 0, "ncclGroupEnd without ncclGroupStart");
  if (group_depth > 0 || open_group.operations.empty())
    return ncclSuccess;
  Group group = std::exchange(open_group, {});
  std::string calls;
  for (const Operation &operation : group.operations)
    calls += std::string(" ") + NAMES[operation.kind];
  note("group of %d ranks:%s", group.communicator->membership->ranks, calls.c_str());
  auto launch = [group] {
    auto lock = enter();
    cudaSetDevice(group.communicator->membership->device);
    retain_in_graph(group.stream, group.communicator->held_by_graphs);
    enqueue(group.stream, Launch(group));
  };
  return start_job(group.communicator, [launch, blocking = group.communicator->blocking] {
    blocking ? launch() : std::thread(launch).join();
    return ncclSuccess;
  });
}

ncclResult_t ncclAllReduce(const void *source, void *target, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t communicator, cudaStream_t stream) {
  return add({ALL_REDUCE, (const char *)source, (char *)target, count, type, reduction},
             communicator, stream);
}

ncclResult_t ncclReduceScatter(const void *source, void *target, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t communicator,
                               cudaStream_t stream) {
  return add({REDUCE_SCATTER, (const char *)source, (char *)target, count, type, reduction},
             communicator, stream);
}

ncclResult_t ncclAllGather(const void *source, void *target, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return add({ALL_GATHER, (const char *)source, (char *)target, count, type}, communicator, stream);
}

ncclResult_t ncclSend(const void *source, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add({SEND, (const char *)source, nullptr, count, type, ncclSum, peer}, communicator,
             stream);
}

ncclResult_t ncclRecv(void *target, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add({RECEIVE, nullptr, (char *)target, count, type, ncclSum, peer}, communicator, stream);
}
