// Chunks interleave a head's forward and backward ops. Where the backward pass is a call of its
// own, the loss's gradient g is an `spmd.backward` argument, and arrives too late for that. But the
// head's gradients are linear in g, so the forward call computes them for g = 1:
//
//   %dlogits = cross_entropy_backward ..., %g     %dlogits = cross_entropy_backward ..., 1
//   %dh = einsum %dlogits, %w                ->   %early = einsum %dlogits, %w
//                                                 %loss2, %kept = barrier %loss, %early
//                                                 %dh = mul %kept, %g
#pragma once

#include "passes/chunk_loss/head.h"

// Afterwards the head uses no argument of the backward pass, unless all of it lies in that pass.
// Returns false, with nothing changed, if that cannot be arranged. Then the head must stay whole.
bool detach_from_backward_call(LossHead *head);
