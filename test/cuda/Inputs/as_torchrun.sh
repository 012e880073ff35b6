#!/usr/bin/env bash
# usage: as_torchrun.sh RANKS COMMAND...
# Starts a process per rank, and fails if any does. For the emulator, the id is just a name.
export WORLD_SIZE=$1 TORCHELASTIC_RUN_ID=none NCCL_COMM_ID=emulated-$$
shift
processes=() status=0
for ((rank = 0; rank < WORLD_SIZE; rank++)); do
  RANK=$rank LOCAL_RANK=$rank "$@" &
  processes+=($!)
done
for process in "${processes[@]}"; do wait "$process" || status=1; done
exit $status
