// Ends the program with one message when memory runs out. Left to themselves, GLib and LLVM would
// abort, and Jansson would drop entries.

#include <errno.h>
#include <glib.h>
#include <mimalloc.h>
#include <stdio.h>
#include <unistd.h>

static void on_allocator_error(int error, void *data G_GNUC_UNUSED) {
  if (error != ENOMEM)
    return;
  fputs("error: out of memory\n", stderr); // unbuffered, so it allocates nothing
  _exit(EXIT_FAILURE);
}

static void watch_allocator(void) {
  mi_register_error(on_allocator_error, NULL);
}

// This runs before the libraries' constructors, which allocate too.
__attribute__((used, section(".preinit_array"))) static void (*const start)(void) = watch_allocator;
