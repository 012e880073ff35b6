#include "lib/support/threshold.h"

#include <glib.h>
#include <string.h>

static gpointer read_settings(gpointer unused G_GNUC_UNUSED) {
  const char *text = g_getenv("SHARDC_THRESHOLDS");
  return g_strsplit(text ? text : "", ",", -1);
}

int64_t threshold(const char *name, int64_t usual) {
  static GOnce once = G_ONCE_INIT;
  for (char **setting = g_once(&once, read_settings, NULL); *setting; setting++)
    if (g_str_has_prefix(*setting, name) && (*setting)[strlen(name)] == '=') {
      guint64 given = g_ascii_strtoull(*setting + strlen(name) + 1, NULL, 10);
      return (int64_t)MIN(given, (guint64)usual);
    }
  return usual;
}
