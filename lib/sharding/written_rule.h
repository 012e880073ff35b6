// Rules that are given as text, in the notation that rule_text prints. docs/custom-ops.md has it.
//
//   "...k,kn->...n sum"  on 4x6x8 and 8x2  has the factors a=4, b=6, k=8 and n=2
//
// Nothing is known of the op but its rule, so a factor stays whole wherever sharding it could be
// wrong: if no operand has it, if a tensor has it twice, or if a result lacks it and the rule does
// not say how the ranks' results combine. The other factors are only ever sharded evenly.
#pragma once

#include "lib/sharding/rule.h"

// States the rule `text` for the op that is being described. False after reporting why the text is
// malformed, or does not fit the op's shapes. `name` stands for the op in such a message.
bool describe_written_rule(RuleBuilder *r, const char *name, const char *text);

// The rule of the op's vector-Jacobian product, given its own valid rule. The product takes the
// op's operands and the cotangents of the results that `cotangents` marks, and returns the
// gradients of the `wanted` operands. "bi,i->bi" gives "bi,i,bi->bi,i sum". The caller frees it.
char *gradient_rule(Program *program, Op op, const char *text, const bool *cotangents,
                    const bool *wanted);
