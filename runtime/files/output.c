#include "runtime/files/output.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NEW_FILE_MODE = 0666 };

// A nameless file (O_TMPFILE) leaves nothing behind if the process is killed. Some file systems,
// such as NFS, cannot make one, and giving it a name later needs /proc.
static FILE *open_nameless(const char *folder) {
  int descriptor = access("/proc/self/fd", X_OK) == 0
                       ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, NEW_FILE_MODE)
                       : -1;
  FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "w");
  if (!stream && descriptor >= 0)
    close(descriptor);
  return stream;
}

static bool give_name(FILE *nameless, const char *name) {
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", fileno(nameless));
  return linkat(AT_FDCWD, link, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
}

// The temporary file lies beside the target, so that renaming it is atomic.
static FILE *open_temporary(Output *output, const struct stat *old) {
  unsigned long salt = 0;
  output->target = old ? realpath(output->path, NULL) : strdup(output->path);
  if (!output->target || getrandom(&salt, sizeof salt, 0) < 0)
    return NULL;
  char copy[PATH_MAX];
  snprintf(copy, sizeof copy, "%s", output->target);
  const char *folder = dirname(copy);
  if (asprintf(&output->temporary, "%s/.shardc-%lx.tmp", folder, salt) < 0) {
    output->temporary = NULL;
    return NULL;
  }
  FILE *stream = open_nameless(folder);
  output->is_nameless = stream != NULL;
  if (!stream)
    stream = fopen(output->temporary, "wxe");
  if (stream && old)
    fchmod(fileno(stream), old->st_mode & 0777);
  return stream;
}

// The descriptor of standard output or error, if it is redirected to this file; otherwise -1.
static int redirected_stream(const struct stat *file) {
  struct stat stream;
  for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++)
    if (fstat(descriptor, &stream) == 0 && stream.st_dev == file->st_dev &&
        stream.st_ino == file->st_ino)
      return descriptor;
  return -1;
}

Output output_open(const char *path) {
  Output output = {path};
  struct stat old;
  bool exists = stat(path, &old) == 0;
  int redirected = exists ? redirected_stream(&old) : -1;
  if (exists && !S_ISREG(old.st_mode))
    output.stream = fopen(path, "we");
  else if (redirected >= 0) // as in `--stats /dev/stdout >> log`, which must not replace the log
    output.stream = fdopen(dup(redirected), "w");
  else
    output.stream = open_temporary(&output, exists ? &old : NULL);
  output.error = output.stream ? 0 : errno;
  return output;
}

static void check(Output *output, bool succeeded) {
  if (!succeeded && !output->error)
    output->error = errno ? errno : EIO;
}

void output_write(Output *output, const void *data, int64_t bytes) {
  if (!output->error && bytes)
    check(output, fwrite(data, bytes, 1, output->stream) == 1);
}

void output_write_json(Output *output, json_t *value, size_t flags) {
  if (!output->error)
    check(output, value && json_dumpf(value, output->stream, flags) == 0);
  json_decref(value);
}

static void close_temporary(Output *output, bool is_wanted) {
  FILE *stream = output->stream;
  if (is_wanted && !output->error)
    check(output, fflush(stream) == 0 && fsync(fileno(stream)) == 0 &&
                      (!output->is_nameless || give_name(stream, output->temporary)));
  check(output, fclose(stream) == 0);
  if (is_wanted && !output->error)
    check(output, rename(output->temporary, output->target) == 0);
  if (!is_wanted || output->error)
    unlink(output->temporary);
}

ShardcStatus output_close(Output *output, ShardcStatus status) {
  if (output->stream && output->temporary)
    close_temporary(output, !status);
  else if (output->stream)
    check(output, fclose(output->stream) == 0);
  free(output->temporary);
  free(output->target);
  if (status || !output->error)
    return status;
  return status_error("cannot write %s: %s", output->path, strerror(output->error));
}
