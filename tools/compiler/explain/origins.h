// Explains why a value uses a mesh axis, by the shortest chain of values from it to an annotation
// that names the axis. Every value on the chain is sharded along the axis, or a partial result over
// it. For relu(x @ w) with w annotated [{}, {"tp"}], the chain is relu, matmul, w.
//
// An op gives an axis to at most one factor, so any two of its values that use the axis are linked.
#pragma once

#include "lib/sharding/values.h"

typedef struct Annotations Annotations;

// Notes what the user wrote, before propagation. It marks the locations of annotated ops, which
// their replacements inherit.
Annotations *annotations_note(Program *program);
void annotations_destroy(Annotations *annotations);

enum { ORIGIN_NONE = -1, ORIGIN_ANNOTATION = -2 };

typedef struct {
  Value value;
  const Layout *layout;
  const char *annotation; // what the user wrote on this value, or NULL
  MlirLocation annotated_at;
  int origin[MAX_MESH_AXES]; // per mesh axis, the next node of the chain or an ORIGIN_ constant
} TracedValue;

typedef struct {
  GArray *nodes; // arguments, then all other values in program order
  GHashTable *numbering;
} Origins;

// The function is at STAGE_COLLECTIVES.
Origins origins_trace(Program *program, Op function, const Annotations *annotations);
int origins_node(const Origins *origins, Value value);
void origins_clear(Origins *origins);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Origins, origins_clear)
