#include "lib/support/text.h"

#include <glib.h>

json_t *text_json(const char *text) {
  g_autofree char *valid = g_utf8_make_valid(text, -1);
  return json_string(valid);
}

char *printable_text(const char *text) {
  char *valid = g_utf8_make_valid(text, -1);
  for (char *c = valid; *c; c++)
    *c = g_ascii_iscntrl(*c) ? ' ' : *c;
  return valid;
}
