// Every op that shardc knows: OP_ADD is spmd.add. The order means nothing.
#pragma once

typedef enum {
  OP_UNKNOWN, // of any other dialect
#define OP_KIND(kind, name) kind,
#include "lib/ir/kinds.inc" // generated from the dialect's TableGen by cmake/op_kinds.cmake
#undef OP_KIND
  OP_KIND_COUNT
} OpKind;

const char *kind_name(OpKind kind); // such as "spmd.add"
