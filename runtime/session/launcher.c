#include "runtime/session/launcher.h"

#include "runtime/session/loader.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static bool counts_several(const char *variable) {
  const char *value = getenv(variable);
  return value && strtol(value, NULL, 10) > 1;
}

// A job step of one task, such as an interactive shell under srun, runs all ranks as threads.
static bool is_under_launcher(void) {
  // Where srun or mpirun starts torchrun on each host, its workers inherit their variables.
  if (getenv("TORCHELASTIC_RUN_ID"))
    return false;
  return getenv("OMPI_COMM_WORLD_SIZE") || counts_several("PMI_SIZE") ||
         counts_several("SLURM_STEP_NUM_TASKS");
}

ShardcStatus find_launcher(const ShardcOptions *options, const Launcher **launcher) {
  *launcher = NULL;
  bool implied = options->mpi_communicator || (!options->nccl_communicator && is_under_launcher());
  if (options->launch == SHARDC_LAUNCH_AUTO ? !implied : options->launch != SHARDC_LAUNCH_MPI)
    return NULL;
  // MPI's own plug-ins need its symbols.
  void *handle = open_beside_runtime("libshardc-mpi.so", RTLD_NOW | RTLD_GLOBAL);
  *launcher = handle ? dlsym(handle, "shardc_mpi_launcher") : NULL;
  REQUIRE(*launcher, "one process per rank needs a runtime that was built with MPI: %s", dlerror());
  return NULL;
}
