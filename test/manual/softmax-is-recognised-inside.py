# REQUIRES: jax
# RUN: %python %s %t
# RUN: shardc-opt %t/model.mlir --spmd-import-stablehlo --spmd-simplify --spmd-recognize | FileCheck %s
import sys

import jax
import shardc
from by_hand import along_x, normal


@along_x
def attend(x):
    return jax.nn.softmax(jax.nn.softmax(x @ x.mT) @ x)


shardc.export(jax.jit(attend), (normal(8, 32, 16),), sys.argv[1])
# CHECK: spmd.to_local
# CHECK: spmd.attention
# CHECK: spmd.softmax
# CHECK: spmd.to_global
