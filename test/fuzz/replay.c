#include "test/fuzz/fuzz.h"

#include <glib.h>
#include <stdio.h>

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    g_autofree char *data = NULL;
    size_t size;
    g_autoptr(GError) error = NULL;
    if (!g_file_get_contents(argv[i], &data, &size, &error))
      g_error("%s", error->message);
    puts(argv[i]);
    fflush(stdout);
    LLVMFuzzerTestOneInput((const uint8_t *)data, size);
  }
}
