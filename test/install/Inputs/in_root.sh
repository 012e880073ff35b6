#!/bin/bash
# usage: in_root.sh ROOT PYTHON COMMAND...
#
# Runs COMMAND in ROOT with an empty environment. PYTHON's installation is there too, read-only and
# off PATH. The mounts are in a namespace of their own, so they end with COMMAND.
set -eu
[[ $1 == --unshared ]] || exec unshare --mount "$0" --unshared "$@"
root=$2 python=$3
"$python" -c 'import sys; print(*{sys.prefix, sys.base_prefix} - {"/usr"}, sep="\n")' |
  while read -r folder; do mount --mkdir --bind -o ro "$folder" "$root$folder"; done
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
exec chroot "$root" env -i -C /tmp PATH=/usr/bin HOME=/tmp/home "${@:4}"
