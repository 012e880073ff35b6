// Fusion takes five steps, each linear in the number of ops:
//
//   split.c        splits long reductions and wide concatenations
//   early_reads.c  reads small parts of a tensor before a scatter changes it
//   stores.c       decides which values get memory; the others are computed wherever they are read
//   groups.c       joins stored values that one loop nest can compute
//   outline.c      makes each group an spmd.kernel
#pragma once

#include "lib/kernel/generator.h"
#include "lib/support/threshold.h"

// Values are near each other if no more library calls than this lie between them.
#define NEAR_CALLS threshold("near_calls", 8)
// A row that fills a vector. What is the same all along it is computed once for it.
#define LONG_ROW threshold("long_row", 16)

typedef struct Group Group;

typedef struct {
  Op op;
  const Generator *generator; // NULL unless a kernel can compute the op
  int time;                   // its place in the function
  int calls_before;
  bool is_stored;   // it is a member of a group
  bool is_inlined;  // kernels compute it anew, and do not read it
  bool is_exported; // something outside its group reads it
  GArray *reads;    // of a stored vertex
  Group *group;
  int visit;
} Vertex;

typedef struct {
  Value value;
  // Element i of the reader's domain reads element i / k, for some fixed k. The domain is a row
  // reduction's operand, or any other op's result.
  bool in_order;
} Read;

struct Group {
  GPtrArray *members;  // empty once it has joined another group
  const Vertex *place; // the kernel goes before this op
  Extent size;         // of the largest domain
  Extent items;        // of the reductions' results; NULL if it has none
  bool has_columns;    // it reduces other dimensions than the last
  bool is_alone;
  bool is_read; // by an op outside it, or it is an early read; so it can move no further down
  int code, reads;
};

typedef struct {
  Program *program;
  GPtrArray *vertices; // in program order
  GHashTable *by_op;
  GPtrArray *groups;
  GHashTable *early_reads; // ops that are stored where they stand, before a scatter
  int visits;
} Graph;

Vertex *vertex_of(const Graph *graph, Value value); // NULL for an argument
// The group that stores the value, or what it is a reshape of; NULL if none does.
Group *group_of(const Graph *graph, Value value);
Vertex *source_of(const Graph *graph, Value value); // looks through reshapes

// A vertex with all that is inlined into it.
typedef struct {
  GArray *reads; // the caller frees them
  int cost;
  int code; // the same, but every op counts: LLVM's time grows faster than this
} Expression;

Expression expression_of(Graph *graph, Vertex *vertex);
bool reduces_rows(Program *program, Op reduce);

void split_ops(Program *program);
GHashTable *read_before_updates(Program *program, Op function); // returns the early reads
void choose_stores(Graph *graph);
void form_groups(Graph *graph);
void outline_groups(Graph *graph);
