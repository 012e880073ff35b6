# Without shard_map, the module compiles for two partitions once its ports are marked as manual.
# REQUIRES: jax
# RUN: %python %s

import subprocess

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

SOURCE = """
spmd.mesh <["x"=2]>
func.func @main(%x: tensor<4x6xi32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<6xi32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
  %rows = spmd.iota dim 0 : () -> tensor<4x6xi32>
  %y = spmd.mul %x, %rows : (tensor<4x6xi32>, tensor<4x6xi32>) -> tensor<4x6xi32>
  %z = spmd.reduce "sum" %y dims [0] sharded <[{}], sum{"x"}> : (tensor<4x6xi32>) -> tensor<6xi32>
  return %z : tensor<6xi32>
}
"""
command = ["shardc-opt", "-", "--spmd-export-stablehlo"]
text = subprocess.check_output(command, input=SOURCE, text=True)
assert "partition_id" in text
text = text.replace("shardc.extent", 'mhlo.sharding = "{manual}", shardc.extent')

jax.config.update("jax_num_cpu_devices", 2)
devices = jax.devices()
options = xla_client.CompileOptions()
options.num_partitions = 2
options.executable_build_options.use_spmd_partitioning = True
options.device_assignment = xla_client.DeviceAssignment.create(np.array([[0, 1]]))
executable = devices[0].client.compile_and_load(
    text, xla_client.DeviceList(tuple(devices)), options
)
assert " reduce-scatter(" in executable.hlo_modules()[0].to_string()

x = np.arange(24, dtype=np.int32).reshape(4, 6)
placed = jax.device_put(x, NamedSharding(Mesh(devices, "x"), PartitionSpec("x")))
[shares] = executable.execute_sharded([placed]).disassemble_into_single_device_arrays()
np.testing.assert_array_equal(np.concatenate(shares), np.arange(4) @ x)
