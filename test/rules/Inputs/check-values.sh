#!/usr/bin/env bash
# Shrinks the model in $1 into $2, and runs it against one rank.
set -euo pipefail
sed 's/00x/x/g' "$1" >"$2"
shardc check "$2"

# With next to no latency, the small tensors get the plan of the large ones.
mapfile -t links < <(grep '^spmd.mesh' "$1" | grep -oP '\w+(?="=)' | sed 's/.*/--link=&=0.000001,0.001/')
shardc check "$2" "${links[@]}"
