// --verify-diagnostics: compares diagnostics with comments in the input, as mlir-opt does.
//
//   // expected-error {{text}}           on this line
//   // expected-error @+2 {{text}}       also @-2, @above, @below and @unknown
//   // expected-error-re {{size {{[0-9]+}}}}
//
// Each error, warning and remark has to be expected. A note may be.
#pragma once

#include "tools/compiler/driver/driver.h"

typedef struct Expectations Expectations;

// Takes over the driver's diagnostics until expectations_finish.
Expectations *expectations_begin(Driver *driver, const char *text, const char *name);
// Reports the diagnostics that never came, and frees the list. Returns whether everything matched.
bool expectations_finish(Expectations *expectations);
