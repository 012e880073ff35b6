#!/usr/bin/env bash
# usage: unshare -Urnu two_hosts.sh COMMAND...
#
# Runs a command under mpirun as one rank here and one in a second network namespace. A virtual
# cable joins the two, and neither reaches anything else. Prints the bytes that crossed it.
set -euo pipefail

if [[ ${1:-} == --shell ]]; then # mpirun's stand-in for ssh: --shell HOST COMMAND...
  exec nsenter --net --uts --target "$FAR_HOST" sh -c "${*:3}"
fi

exec {until_exit}> >(exec unshare --net --uts cat)
export FAR_HOST=$!
while [[ $(cat "/proc/$FAR_HOST/comm") != cat ]]; do sleep 0.01; done
ip link add near type veth peer name far netns "$FAR_HOST"
set_up='hostname "$1"; ip link set lo up; ip address add "$2/24" dev "$1"; ip link set "$1" up'
sh -ec "$set_up" - near 192.0.2.1
nsenter --net --uts --target "$FAR_HOST" sh -ec "$set_up" - far 192.0.2.2

timeout 120 mpirun --host 192.0.2.1,192.0.2.2 --bind-to none --mca plm_rsh_agent "$0 --shell" \
  --mca pml ob1 --mca btl tcp,self --mca rtc ^hwloc "$@" {until_exit}>&-
awk '$1 == "near:" { print $2, "bytes received" }' /proc/net/dev
