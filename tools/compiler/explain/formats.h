// Plans as text. `plans` is an array of Summary, and is not empty.
#pragma once

#include "lib/support/text.h"
#include "tools/compiler/explain/plan.h"

void format_table(Program *program, const GArray *plans, GString *out);
void format_json(const GArray *plans, GString *out);

// The plan's name and sums, as an object.
json_t *totals_json(const Summary *plan);
// A collective's kind, axes, bytes per launch, reason and scope, as an object.
json_t *collective_json(const Collective *collective);
// Takes `json` over.
void append_json(GString *out, json_t *json, size_t flags);
