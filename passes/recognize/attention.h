// An attention as attention.c finds it, and as attention_ops.c rebuilds it. All of its views use
// the letters of its softmax's dimensions, and two of their own.
#pragma once

#include "passes/recognize/rules.h"

enum { KEY_WIDTH = 'D', VALUE_WIDTH = 'E', MAX_MASKS = 6 };

// The steps between a contraction and the softmax, or between their gradients.
typedef struct {
  View end; // the peeled value that they lead back to
  double scale;
  Mask masks[MAX_MASKS];
  int mask_count;
  double fill;    // what hidden keys score
  bool adds_fill; // the fill is added to their own scores, and does not replace them
  View bias;
  double bias_scale;
  DType score_type; // score + bias is rounded to this type, so -1e4 swamps a 16-bit score
} ScoreSteps;

// An einsum of the weights, or of the scores' gradient, with one other tensor.
typedef struct {
  Op op;
  View other, result;
} EinsumUse;

typedef struct {
  Program *program;
  View weights; // the softmax
  Row keys;
  ScoreSteps steps;
  View q, k, v, grad;
  EinsumUse output, dq, dk, dv;
  Op backward; // of the softmax
} Attention;

void replace_letter(const char *letters, char from, char to, Term replaced);

// `positions` orders the function's ops as they were before any was rewritten.
void rewrite_attention(Attention *a, GHashTable *positions, bool awaits_gradient);
