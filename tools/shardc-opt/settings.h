// What shardc-opt's command line asks for.
#pragma once

#include "passes/passes.h"
#include "tools/common/flags.h"

typedef struct {
  CommandLine line;
  char *output;
  GPtrArray *passes;                     // of const Pass, in the order given
  GPtrArray *print_before, *print_after; // likewise
  gboolean print_before_all, print_after_all, print_locations, print_generic;
  gboolean split_input, verify_diagnostics, timing, emit_bytecode;
} Settings;

// Exits after --help or a mistake.
void settings_parse(Settings *settings, int argc, char **argv);
void settings_clear(Settings *settings);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Settings, settings_clear)
