// Names and paths from a model may be any bytes. These make them fit to be shown.
#pragma once

#include <jansson.h>

// A JSON string, with U+FFFD for what is not UTF-8.
json_t *text_json(const char *text);
// UTF-8 without control characters, so that it neither breaks a line nor drives the terminal. The
// caller frees it.
char *printable_text(const char *text);
