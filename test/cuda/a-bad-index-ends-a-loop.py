# REQUIRES: cuda-emulated
# RUN: shardc compile %S/Inputs/chase.mlir --target cuda -o %t.so
# RUN: timeout 60 %loading-python %s %t.so | FileCheck %s
# RUN: %as-torchrun 2 timeout 60 %loading-python %s %t.so | FileCheck %s --check-prefixes=CHECK,BOTH
# RUN: shardc compile %S/Inputs/chase.mlir --target cuda --mesh x=1 -o %t.alone.so
# RUN: timeout 60 %loading-python %s %t.alone.so | FileCheck %s

# CHECK: chase.mlir:{{.*}} index 99 is out of range for a dimension of size 40; then 39 rounds
# BOTH: chase.mlir:{{.*}} index 99 is out of range for a dimension of size 40; then 39 rounds

import sys

import numpy as np
import shardc

model = shardc.load(sys.argv[1])
good = np.arange(-1, 39, dtype="i4")
bad = np.where(good == 30, 99, good)
starts = np.array([3, 39], "i4")  # so only the last rank meets the bad link

try:
    model(bad, starts)
except shardc.Error as error:
    sys.stdout.write(f"{error}; then {model(good, starts)['rounds']} rounds\n")
