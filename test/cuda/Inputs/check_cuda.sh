#!/usr/bin/env bash
# usage: check_cuda.sh SCRATCH_PREFIX MODEL
# Compares MODEL under emulation with one CPU rank: in both orders of the emulator, and in each
# float type if it has the alias !float.
set -eux
# Fast links give a small model the plan of a large one, with its overlapped collectives.
mapfile -t links < <(grep -oP '"\K\w+(?="=\d)' "$2" | sed 's/.*/--link=&=1e-6,1e6/')
check=(shardc check --target cuda "${links[@]}")
"${check[@]}" "$2"
export SHARDC_EMULATOR_ORDER=reverse
grep -q '^!float = f32' "$2" || SHARDC_EMULATOR_PTXAS=sm_90 exec "${check[@]}" "$2"
for pair in bf16:sm_80 f16:sm_100; do
  sed "s/^!float = f32/!float = ${pair%:*}/" "$2" >"$1.${pair%:*}.mlir"
  SHARDC_EMULATOR_PTXAS=${pair#*:} "${check[@]}" "$1.${pair%:*}.mlir"
done
