// Finds what each `?` in the source's types stands for, before anything is converted.
//
// StableHLO leaves a variable size out of the types, and passes it as a tensor to the ops that need
// it. So these tensors are evaluated as expressions, and each type gets its #spmd.extent:
//
//   %n = multiply %b, %s                                            [b * s]
//   %shape = concatenate (reshape %n), dense<8>                     [b * s, 8]
//   %y = dynamic_reshape %x, %shape : tensor<?x8xf32>    ->    #spmd.extent<[b*s, 8]>
//
// The converters then meet variable sizes only as the dialect has them.
#pragma once

#include "passes/import/importer.h"
#include "passes/import/size_expressions.h"

enum { MAX_KNOWN_ELEMENTS = 2 * MAX_RANK }; // enough for a padding

// What is known of a source value. An entry is NULL where nothing is.
typedef struct {
  int rank, count; // `count` is 0 unless it is a small tensor of integers or booleans
  SizeExpr dims[MAX_RANK], elements[MAX_KNOWN_ELEMENTS];
} SizeFacts;

struct SizeInference {
  SizeAlgebra algebra;
  GHashTable *facts;   // by source value
  GHashTable *callees; // each call's own copy of its function, since the sizes may differ
  GArray *untyped;     // the source values that need a new type
  bool is_outdated;    // more has become known of a variable, so the walk starts again
};

// size_inference.c

// Sets im->sizes, unless all the source's types are fixed.
bool infer_sizes(Importer *im);
void size_inference_destroy(SizeInference *sizes);
SizeFacts facts_of(SizeInference *sizes, Value source);
// NULL if it is unknown, and always in a program of fixed sizes.
SizeExpr known_element(Importer *im, Value source, int index);
// Notes that the program is only valid if x and y are equal.
void equate(SizeInference *sizes, SizeExpr x, SizeExpr y);

// size_variables.c

bool read_size_bounds(SizeInference *sizes);
SizeExpr named_variable(SizeInference *sizes, const char *name); // or NULL
// Fills in the unknown dimensions of an entry function's argument.
bool read_argument_sizes(SizeInference *sizes, Op function, int index, SizeFacts *facts);
void assume(SizeInference *sizes, SizeExpr condition);
void bound_bare_sizes(SizeInference *sizes);
bool check_sizes_are_bounded(SizeInference *sizes, Op function);

// size_rules.c: the results' facts, given the operands'. Each leaves alone what it cannot tell.

bool infer_dims(Importer *im, Op op, SizeFacts *results); // false after reporting an error
void infer_elements(SizeInference *sizes, Op op, SizeFacts *out);
// `size` elements with `interior` between them, and `edges` around.
SizeExpr padded_size(SizeAlgebra *a, SizeExpr size, SizeExpr edges, SizeExpr interior);

// size_windows.c

// A convolution's or a pooling's window along one dimension.
typedef struct {
  SizeExpr size, stride, dilation, input_dilation, low, high;
} VariableWindow;

// These read a window for each dimension, or for each spatial one of the `kernel`'s term.
bool read_pooling_windows(Importer *im, Op op, int rank, VariableWindow *windows);
bool read_convolution_windows(Importer *im, Op op, const char *kernel, VariableWindow *windows);
SizeExpr count_windows(SizeAlgebra *a, const VariableWindow *w, SizeExpr length);
// Makes constants of the padding and input dilation of window `index`, which slides over `places`
// in dimension `dim` of *x. It may pad *x to that end. The op's last input is its padding.
bool fix_padding(Importer *im, const Source *s, VariableWindow *w, int index, Size places, int dim,
                 Value fill, Value *x);

// sizes.c

bool may_be_larger(Importer *im, Size x, Size y);
// Gives dimension `dim` `count` places, and puts x's elements at `low`, `low + step`, ... Those two
// are i64 of one element.
Value pad_by_lookup(Builder *b, Value x, Value fill, int dim, Size count, Value low, Value step);
// The `start` by which spmd.slice takes `count` of `size` elements from `first` on, if there is
// one.
bool find_slice_start(Importer *im, SizeExpr first, Size count, Size size, int64_t *start);
