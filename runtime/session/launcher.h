// One process per rank. libshardc-mpi is opened only when it is needed, so MPI stays optional.
#pragma once

#include "runtime/core/backend.h"

// libshardc-mpi exports this table as `shardc_mpi_launcher`.
typedef struct {
  // Narrows the world to this process's rank, sets `broadcast` and `launcher`, shares a host's
  // cores among its processes, and checks that all of them hold the same plan.
  ShardcStatus (*start)(World *world);
  // All processes call this with their own status, which it consumes. If any failed, all do.
  ShardcStatus (*agree)(World *world, ShardcStatus status);
  void (*stop)(World *world); // also after a failed `start`
  const Transport *transport; // for devices with host memory
} Launcher;

// Sets `launcher` to NULL if the ranks are threads.
SHARDC_MUST_USE ShardcStatus find_launcher(const ShardcOptions *options, const Launcher **launcher);
