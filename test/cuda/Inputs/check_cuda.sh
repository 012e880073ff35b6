#!/usr/bin/env bash
# usage: check_cuda.sh SCRATCH_PREFIX MODEL
# Compares MODEL under emulation with one CPU rank: in both orders of the emulator, and in each
# float type if it has the alias !float.
set -eux
shardc check "$2" --target cuda
export SHARDC_EMULATOR_ORDER=reverse
grep -q '^!float = f32' "$2" || SHARDC_EMULATOR_PTXAS=sm_90 exec shardc check "$2" --target cuda
for pair in bf16:sm_80 f16:sm_100; do
  sed "s/^!float = f32/!float = ${pair%:*}/" "$2" >"$1.${pair%:*}.mlir"
  SHARDC_EMULATOR_PTXAS=${pair#*:} shardc check "$1.${pair%:*}.mlir" --target cuda
done
