// Writes the manifest that docs/manifest.md describes, and collects the constants.
#pragma once

#include "lib/ir/function.h"

#include <jansson.h>

typedef struct {
  Program *program;
  json_t *root;
  GString *constants;
  GHashTable *numbers;         // of dimension shardings and layouts, and the offsets of constants
  GHashTable *parameter_names; // of the whole module
  json_t *parameters;          // their numbers by name
  // Of the function that is being described:
  json_t *function;
  GPtrArray *arguments, *results; // where each lies, as a tensor without its layout
  GHashTable *tensors;
} Manifest;

Manifest *manifest_new(Program *program, const char *target, char *const *cpu_features);
void manifest_free(Manifest *manifest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Manifest, manifest_free)

void release_json(gpointer json); // a GDestroyNotify

// Appends to one of the manifest's lists, and returns the entry's number. Takes the entry.
int manifest_append(json_t *owner, const char *list, json_t *entry);
int manifest_dim_sharding(Manifest *manifest,
                          const DimSharding *sharding); // interned, or otherwise lasting

// The steps that follow belong to this function.
void manifest_begin_function(Manifest *manifest, Op function);
// An op's own attributes, or NULL after reporting an error.
json_t *step_attributes(Op op);
// A step on the first `operands` operands and `results` results of `op`. Takes the attributes, and
// returns the step's number, or -1 after reporting an error.
int manifest_step(Manifest *manifest, const char *name, Op op, int operands, int results,
                  json_t *attributes);
