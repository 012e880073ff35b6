#include "runtime/core/status.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

struct ShardcError {
  bool allocated;
  char *message;
};

ShardcStatus status_no_memory(void) {
  static struct ShardcError no_memory = {false, "out of memory"};
  return &no_memory;
}

static ShardcStatus format_status(const char *format, va_list arguments) {
  ShardcStatus status = malloc(sizeof *status);
  if (!status || vasprintf(&status->message, format, arguments) < 0) {
    free(status);
    return status_no_memory();
  }
  status->allocated = true;
  return status;
}

ShardcStatus status_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  ShardcStatus status = format_status(format, arguments);
  va_end(arguments);
  return status;
}

ShardcStatus status_within(ShardcStatus status, const char *format, ...) {
  if (!status)
    return NULL;
  va_list arguments;
  va_start(arguments, format);
  ShardcStatus context = format_status(format, arguments);
  va_end(arguments);
  if (!context->allocated)
    return status;
  ShardcStatus whole = status_error("%s: %s", context->message, status->message);
  shardc_status_free(context);
  shardc_status_free(status);
  return whole;
}

const char *shardc_status_message(ShardcStatus status) {
  return status ? status->message : "success";
}

void shardc_status_free(ShardcStatus status) {
  if (status && status->allocated) {
    free(status->message);
    free(status);
  }
}
