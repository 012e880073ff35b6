// Moves a tensor between any two layouts, in the rounds of point-to-point messages that schedule.h
// finds. The ranks work out from their peer's number which elements a message has.
#pragma once

#include "passes/localize/launcher.h"

// Packs one message for each round, and requests their permutes. The caller frees the array.
Value *start_rounds(GroupLauncher *launcher, const MovedTensor *tensor);
// The new share, once those are launched.
Value finish_rounds(const GroupLauncher *launcher, const MovedTensor *tensor,
                    const Value *messages);
