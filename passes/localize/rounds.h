// Moves a tensor between any two layouts, in rounds of point-to-point messages.
//
// A message is what one rank's new share has in common with another's old one. In a round each rank
// sends and receives at most one, padded to the round's largest. From 10{"x"} with x=4 to the
// nested split 3, 2, 3, 2, round 0 keeps what each rank has already, and in round 1 ranks 1 and 2
// each pass one element on. The ranks work out from their peer's number which elements those are.
#pragma once

#include "passes/localize/launcher.h"

typedef struct Rounds Rounds;

// Packs the messages, and requests a permute for each round.
Rounds *start_rounds(GroupLauncher *launcher, const MovedTensor *tensor);
// Once those are launched: returns the new share, and frees the rounds.
Value finish_rounds(const GroupLauncher *launcher, Rounds *rounds);
