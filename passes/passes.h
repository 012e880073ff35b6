// The passes, and the pipeline that they form.
#pragma once

#include "lib/ir/program.h"
#include "lib/support/options.h"

// Returns false after reporting an error.
typedef bool PassFunction(Program *program, const Options *options);

typedef struct {
  const char *flag; // "spmd-propagate"
  const char *summary;
  PassFunction *run;
  Stage earliest, latest; // the stages that it accepts
  Stage reaches;          // STAGE_SOURCE if it leaves the stage alone
} Pass;

// In order; ends with a NULL flag.
extern const Pass pipeline[];

// Runs the pass and records the stage that it reaches. A program that is not yet at the pass's
// earliest stage goes through the pipeline up to there first.
bool pass_run(const Pass *pass, Program *program, const Options *options);
// Runs what is left of the pipeline, as long as the program stays at or before `last`.
bool pipeline_run(Program *program, const Options *options, Stage last);

PassFunction import_stablehlo;
PassFunction find_weights;
PassFunction recognize;
PassFunction simplify;
PassFunction grad;
PassFunction propagate;
PassFunction propagate_within_limit;
PassFunction chunk_loss;
PassFunction insert_collectives;
PassFunction widen_partials;
PassFunction optimize_collectives;
PassFunction partition;
PassFunction add_pieces;
PassFunction form_matmuls;
PassFunction fuse;
PassFunction order_ops;
PassFunction overlap;
PassFunction plan_memory;
PassFunction lower_to_runtime;
PassFunction print_rules;
