// Runs compiled models. See docs/c-api.md.
//
//   shardc_library_create(&gpt2_model, &library);
//   shardc_session_create(library, NULL, &session);
//   shardc_session_load(session, "weights.safetensors");
//   shardc_session_call(session, "main", &ids, 1, &logits, 1);
//
// A library is immutable and may be shared. A session serves one thread at a time. With one
// process per rank, every process makes the same session calls in the same order.
#ifndef SHARDC_RUNTIME_H
#define SHARDC_RUNTIME_H

#include "shardc/abi.h"
#include "shardc/dtype.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SHARDC_MUST_USE __attribute__((warn_unused_result))
#define SHARDC_MAX_RANK 12

// ---- Status: NULL is success; anything else holds a message and must be freed.

typedef struct ShardcError *ShardcStatus;

const char *shardc_status_message(ShardcStatus status);
void shardc_status_free(ShardcStatus status);

// ---- Tensors: dense, row-major, in host memory.

typedef struct ShardcTensor {
  void *data;
  ShardcDType type;
  int32_t rank;
  int64_t shape[SHARDC_MAX_RANK];
} ShardcTensor;

const char *shardc_dtype_name(ShardcDType type);
int64_t shardc_tensor_bytes(const ShardcTensor *tensor);

// ---- Libraries: a compiled model, checked and described.

typedef struct ShardcLibrary ShardcLibrary;

typedef struct ShardcTensorInfo {
  const char *name;
  ShardcDType type;
  int32_t rank;
  int64_t shape[SHARDC_MAX_RANK];  // whole, with each variable size at its bound
  uint32_t sizes[SHARDC_MAX_RANK]; // bit i: the dimension is a multiple of variable size i
  int32_t is_state;                // a parameter that calls update
  int32_t layout;                  // identifies its layout within the library
} ShardcTensorInfo;

// A result that is a parameter's new value. It stays in the session.
typedef struct ShardcUpdateInfo {
  const char *name;
  int32_t parameter;
} ShardcUpdateInfo;

typedef struct ShardcFunctionInfo {
  const char *name;
  int32_t input_count, output_count, update_count;
  const ShardcTensorInfo *inputs, *outputs;
  const ShardcUpdateInfo *updates;
  int64_t arena_bytes;
} ShardcFunctionInfo;

typedef struct ShardcAxisInfo {
  const char *name;
  int64_t size;
} ShardcAxisInfo;

typedef struct ShardcSizeInfo {
  const char *name;
  int64_t min, max;
  int64_t root; // the size that this one follows at a fixed distance, or its own index
} ShardcSizeInfo;

typedef struct ShardcLibraryInfo {
  const char *target; // "cpu" or "cuda"
  int32_t ranks;
  int32_t axis_count, size_count, parameter_count, function_count;
  const ShardcAxisInfo *axes;
  const ShardcSizeInfo *sizes;
  const ShardcTensorInfo *parameters;
  const ShardcFunctionInfo *functions;
} ShardcLibraryInfo;

SHARDC_MUST_USE ShardcStatus shardc_library_open(const char *path, ShardcLibrary **library);
SHARDC_MUST_USE ShardcStatus shardc_library_create(const ShardcModel *model,
                                                   ShardcLibrary **library);
void shardc_library_destroy(ShardcLibrary *library); // after its sessions

const ShardcLibraryInfo *shardc_library_info(const ShardcLibrary *library);
// A NULL name means the only function, or else "main"; so it does wherever a function is named.
SHARDC_MUST_USE ShardcStatus shardc_library_function(const ShardcLibrary *library, const char *name,
                                                     const ShardcFunctionInfo **function);
// The index of the parameter that has this name or alias, or -1.
int32_t shardc_library_find_parameter(const ShardcLibrary *library, const char *name);
// The type and shape of a rank's shard. `sizes` holds each variable size; NULL means the bounds.
ShardcTensor shardc_library_shard(const ShardcLibrary *library, const ShardcTensorInfo *tensor,
                                  int32_t rank, const int64_t *sizes);
// The bytes of parameters and state that a rank holds.
int64_t shardc_library_parameter_bytes(const ShardcLibrary *library, int32_t rank);
// Refuses the names of a checkpoint's tensors if none is the model's, or if one is the name of a
// parameter that they lack, but for one part such as "module.", or if they have a step counter and
// only some of the moments that it counts for. shardc_session_load checks this.
SHARDC_MUST_USE ShardcStatus shardc_library_check_names(const ShardcLibrary *library,
                                                        const char *const *names, int32_t count);

// ---- Sessions: running ranks, with their parameters and state.

typedef struct ShardcSession ShardcSession;

typedef enum ShardcLaunch {
  SHARDC_LAUNCH_AUTO,    // one rank per process under a launcher such as mpirun; else threads
  SHARDC_LAUNCH_THREADS, // all ranks in this process
  SHARDC_LAUNCH_MPI,     // this process is one rank
} ShardcLaunch;

// Zero is each field's default.
typedef struct ShardcOptions {
  ShardcLaunch launch;
  int32_t threads;         // CPU threads for all of this process's ranks; default: its cores
  double timeout_seconds;  // how long a rank waits for another; default: 300
  int32_t trace;           // record a timeline for shardc_session_write_trace
  int32_t first_device;    // CUDA: the device of this process's first rank
  void *mpi_communicator;  // points to the caller's MPI_Comm
  void *nccl_communicator; // CUDA: the caller's ncclComm_t; this process is then one rank
  void *cuda_stream;       // CUDA: the caller's cudaStream_t
} ShardcOptions;

// `options` may be NULL. Parameters must be loaded before a call, but for state that starts as
// zeros.
SHARDC_MUST_USE ShardcStatus shardc_session_create(const ShardcLibrary *library,
                                                   const ShardcOptions *options,
                                                   ShardcSession **session);
void shardc_session_destroy(ShardcSession *session);

// The ranks that this process runs.
int32_t shardc_session_first_rank(const ShardcSession *session);
int32_t shardc_session_rank_count(const ShardcSession *session);

// Returns how often the caller has been asked to stop the current work, as by Ctrl-C.
typedef int32_t ShardcInterruptCheck(void *context);
// A long call or load runs `check` five times a second, on the caller's thread, and fails once it
// is positive. A call that has begun to update state gets time to finish, unless the count is
// over 1. If it is stopped even so, that state must be loaded or zeroed again. NULL removes the
// check.
void shardc_session_set_interrupt_check(ShardcSession *session, ShardcInterruptCheck *check,
                                        void *context);

// Loads each parameter that `path` holds, and ignores its other tensors. The path is a
// safetensors file, a Hugging Face index (*.json), or a folder with either. Call it again for
// further files. Each rank reads only its shard, and converts between float types.
SHARDC_MUST_USE ShardcStatus shardc_session_load(ShardcSession *session, const char *path);
// Loads the weights that an export has written into `folder`, and refuses them unless the library
// was compiled from that very export.
SHARDC_MUST_USE ShardcStatus shardc_session_load_export(ShardcSession *session, const char *folder);
// Loads one whole tensor in memory, which is copied.
SHARDC_MUST_USE ShardcStatus shardc_session_set_parameter(ShardcSession *session, const char *name,
                                                          const ShardcTensor *tensor);

// Calls a function on whole tensors, in the order of its ShardcFunctionInfo. Variable sizes are
// read off the inputs' shapes. An output whose `data` is NULL is filled in with memory of the
// session, which lasts until the next call of that function; any other output must have the
// result's type and shape. After a failed call, state is undefined.
SHARDC_MUST_USE ShardcStatus shardc_session_call(ShardcSession *session, const char *function,
                                                 const ShardcTensor *inputs, int32_t input_count,
                                                 ShardcTensor *outputs, int32_t output_count);
// Runs the last call again on the shards that the ranks already have, and gathers nothing. That
// call's inputs and outputs must still exist.
SHARDC_MUST_USE ShardcStatus shardc_session_repeat(ShardcSession *session);
// Calls a function on the shards of this process's ranks, in place: device pointers on CUDA.
// `inputs` holds the first rank's inputs, then the next rank's, and so does `outputs`.
SHARDC_MUST_USE ShardcStatus shardc_session_call_shards(ShardcSession *session,
                                                        const char *function, const int64_t *sizes,
                                                        void *const *inputs, void *const *outputs);

// Gathers a state tensor. As for an output; the session's memory lasts until the next read.
SHARDC_MUST_USE ShardcStatus shardc_session_read_state(ShardcSession *session, const char *name,
                                                       ShardcTensor *tensor);
// Zeroes a state tensor, which counts as loading it. A NULL name zeroes all of them; that loads
// none, and trained weights must then be loaded again.
SHARDC_MUST_USE ShardcStatus shardc_session_zero_state(ShardcSession *session, const char *name);
// Writes all state atomically, as whole tensors, which shardc_session_load takes on any mesh.
SHARDC_MUST_USE ShardcStatus shardc_session_save_state(ShardcSession *session, const char *path);

typedef struct ShardcStats {
  int64_t bytes_sent;  // by the rank that sent most
  int64_t collectives; // launches
} ShardcStats;

ShardcStats shardc_session_stats(const ShardcSession *session); // of the last call
// Writes the timeline of the calls so far, in a JSON format that Perfetto opens.
SHARDC_MUST_USE ShardcStatus shardc_session_write_trace(ShardcSession *session, const char *path);

// ---- Tensor files: safetensors, mapped into memory.

typedef struct ShardcTensorFile ShardcTensorFile;

// `path` is as for shardc_session_load.
SHARDC_MUST_USE ShardcStatus shardc_file_open(const char *path, ShardcTensorFile **file);
void shardc_file_close(ShardcTensorFile *file);
// Sets `tensor` to read-only memory of the file, or its `data` to NULL if the name is not there.
SHARDC_MUST_USE ShardcStatus shardc_file_find(ShardcTensorFile *file, const char *name,
                                              ShardcTensor *tensor);
// Atomic: on failure, an older file at `path` stays whole.
SHARDC_MUST_USE ShardcStatus shardc_file_write(const char *path, const char *const *names,
                                               const ShardcTensor *tensors, int32_t count);

#ifdef __cplusplus
}
#endif

#endif
