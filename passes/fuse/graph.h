// Fusion takes five steps, each linear in the number of ops:
//
//   split.c        splits long reductions and wide concatenations
//   early_reads.c  reads small parts of a tensor before a scatter changes it
//   stores.c       decides which values get memory; the others are computed wherever they are read
//   groups.c       joins stored values that one loop nest can compute
//   outline.c      makes each group an spmd.kernel
#pragma once

#include "lib/cost/tuning.h"
#include "lib/kernel/generator.h"

typedef struct Group Group;

typedef struct {
  Op op;
  const Generator *generator; // NULL unless a kernel can compute the op
  int time;                   // its position in the function
  int calls_before;           // how many runtime calls precede it
  bool is_stored;             // it gets memory, and so belongs to a group
  bool is_inlined;            // each kernel that needs it recomputes it
  bool is_exported;           // something outside its group reads it
  GArray *reads;              // of a stored vertex
  Group *group;
  int visit;
} Vertex;

typedef struct {
  Value value;
  // Element i of the reader's domain reads element i / k, for some fixed k. The domain is a row
  // reduction's operand, or any other op's result.
  bool in_order;
} Input;

struct Group {
  GPtrArray *members;   // empty once it has joined another group
  const Vertex *place;  // the kernel goes before this op
  Extent size;          // how many elements the loop nest covers
  Extent rows;          // how many results its reductions have; NULL without any
  bool reduces_columns; // it reduces dimensions other than the last ones
  bool never_joins;
  bool is_read;    // a reader outside it exists, so it cannot move later
  int code, reads; // summed over the members' Expressions
};

typedef struct {
  Program *program;
  GPtrArray *vertices; // in program order
  GHashTable *by_op;
  GPtrArray *groups;
  GHashTable *early_reads; // ops that are stored where they stand, before a scatter
  int visits;
} FusionGraph;

Vertex *vertex_of(const FusionGraph *graph, Value value); // NULL for an argument
// The group that stores the value, or what it is a reshape of; NULL if none does.
Group *group_of(const FusionGraph *graph, Value value);
Vertex *source_of(const FusionGraph *graph, Value value); // looks through reshapes

// A vertex together with the ops that are inlined into it.
typedef struct {
  GArray *reads; // the caller frees them
  int cost;      // arithmetic per element
  int code;      // like cost, but free ops count as 1; it bounds LLVM's compile time
} Expression;

Expression expression_of(FusionGraph *graph, Vertex *vertex);
bool reduces_rows(Program *program, Op reduce);

void split_ops(Program *program);
GHashTable *read_before_updates(Program *program, Op function); // returns the early reads
void choose_stores(FusionGraph *graph);
void form_groups(FusionGraph *graph);
void outline_groups(FusionGraph *graph);
