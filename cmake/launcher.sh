#!/bin/sh
# A wheel installs this under the name of each of shardc's programs, and it starts that program.
self=$(command -p readlink -f "$0")
exec "${self%/*}/../libexec/shardc/bin/${self##*/}" "$@"
