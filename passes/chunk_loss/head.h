// A model's head: the ops that make or use the logits of one loss, forward and backward.
//
//   %logits = einsum "td,vd->tv" %h, %w          t tokens of width d, and v classes
//   %loss, %lse = cross_entropy %logits, %targets
//   %dlogits = cross_entropy_backward %logits, %targets, %lse, %grad
//   %dh = einsum "tv,vd->td" %dlogits, %w
//   %dw = einsum "tv,td->vd" %dlogits, %h
//
// Biases, casts, scales and whatever else works token by token may stand in between.
#pragma once

#include "lib/tiling/tiling.h"

typedef struct {
  Program *program;
  TileRegion *region;
  Value logits;
  Op matmul; // that the logits come from
} LossHead;

// Given the logits and an empty region, finds the rest. False unless the logits come from a matmul
// and stay within their block. Without a known loss, such as a cross-entropy, the ops on the logits
// also have to look like one.
bool find_head(LossHead *head, bool has_known_loss);
