// Models that tests put together by hand, so that the runtime is tested without the compiler.
//
// A mesh is written "x=2,y=3". A layout is written "f32 8:x 3*4:yx*5 sum/z": a type, each
// dimension as parts with the axes that cut them, then a combiner and its pending axes. "2n" is
// twice the variable size n.
#pragma once

#include "test/runtime/Inputs/support/arrays.h"

#include <jansson.h>

enum { MAX_ARGUMENTS = 16, NONE = -1 };

typedef struct {
  json_t *manifest, *function; // the last one begun
  ShardcKernel *kernels[8];
  ShardcModel compiled;
  ShardcLibrary *library;
  ShardcSession *session;
  // Of the last function, at the bounds. Inputs are random at first, from -1 to 1.
  ShardcTensor inputs[MAX_ARGUMENTS], outputs[MAX_ARGUMENTS];
  int input_count, output_count;
} Model;

extern const ShardcBackend *tested_backend;
extern ShardcOptions session_options;

// One model exists at a time. It starts with an empty function "main".
Model *model_begin(const char *mesh);
void model_end(Model *model);
void add_size(Model *model, char name, int64_t min, int64_t max, int root);
void add_function(Model *model, const char *name);
int add_parameter(Model *model, const char *name, const char *layout, bool state);

// These return a tensor of the last function.
int add_input(Model *model, const char *layout);
int add_output(Model *model, const char *layout);
int add_update(Model *model, int parameter);
int add_temporary(Model *model, const char *layout);
int use_parameter(Model *model, int parameter);
int add_view(Model *model, int tensor, const char *layout); // of the same memory

typedef struct {
  int count;
  const int *at; // NONE is left out
} Tensors;
#define TENSORS(...) ((Tensors){COUNT_OF(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__}})

// `attributes` is what stands between the braces of a JSON object.
void add_step(Model *model, const char *op, Tensors operands, Tensors results,
              const char *attributes);
// The kernel gets the sizes of the first result, with an item for each of its elements.
void add_kernel(Model *model, ShardcKernel *kernel, Tensors operands, Tensors results);

SHARDC_MUST_USE ShardcStatus model_link(Model *model); // makes the library
void model_start(Model *model);                        // and a session
SHARDC_MUST_USE ShardcStatus model_call(Model *model); // starts it if need be
ShardcTensor tensor_like(const char *layout);          // zeros

// The layout's geometry, in the current model.
const Layout *layout_named(const char *layout);
