// The framework that holds a program's arguments and results, if one does. The module's attribute
// `spmd.host` names it, and the planner then gives ports only shardings that it can write down.
//
//   "jax"       a NamedSharding: whole axes in any order, and even shards
//   "pytorch"   DTensor's Shard: whole axes in the mesh's order, and even or uneven shards
//
// Neither has factors or anything pending. Annotations are obeyed even where they break this.
#pragma once

#include "lib/ir/program.h"

typedef enum { HOST_NONE, HOST_JAX, HOST_PYTORCH, HOST_COUNT } Host;

Host program_host(const Program *program); // HOST_COUNT if the attribute names none
bool host_can_name(Host host, const Mesh *mesh, const DimSharding *sharding);
