#include "lib/sharding/host.h"

#include "lib/sharding/layouts.h"

Host program_host(const Program *program) {
  static const char *const names[] = {[HOST_JAX] = "jax", [HOST_PYTORCH] = "pytorch"};
  Op module = module_op(program);
  if (!attr(module, "spmd.host").ptr)
    return HOST_NONE;
  Host host = HOST_JAX;
  while (host < HOST_COUNT && !attr_is(module, "spmd.host", names[host]))
    host++;
  return host;
}

bool host_can_name(Host host, const Mesh *mesh, const DimSharding *sharding) {
  if (host == HOST_NONE || dim_is_whole(sharding))
    return true;
  const Part *part = sharding->parts;
  if (sharding->count > 1 ||
      (host == HOST_JAX && size_constant(part->size) % axes_ranks(&part->axes) != 0))
    return false;
  for (int i = 0, previous = -1; i < part->axes.count; i++) {
    int axis = mesh_axis_of(mesh, part->axes.axes[i]);
    if (part->axes.axes[i].size != mesh->axes[axis].size ||
        (host == HOST_PYTORCH && axis < previous))
      return false;
    previous = axis;
  }
  return true;
}
