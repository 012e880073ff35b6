// A safetensors file, given as its header's text: a tensor that is found lies within the file.
// An input that does not start as JSON does is taken as the whole file.

#include "shardc/runtime.h"
#include "test/fuzz/fuzz.h"

#include <glib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DATA_BYTES = 64 };

static GByteArray *file_contents(const uint8_t *data, size_t size) {
  GByteArray *bytes = g_byte_array_new();
  uint64_t length = size;
  if (size == 0 || data[0] != '{')
    return g_byte_array_append(bytes, data, size);
  g_byte_array_append(bytes, (const uint8_t *)&length, sizeof length);
  g_byte_array_append(bytes, data, size);
  return g_byte_array_append(bytes, (const uint8_t[DATA_BYTES]){0}, DATA_BYTES);
}

static void read_tensor(ShardcTensorFile *file, const char *name, int64_t file_bytes) {
  ShardcTensor tensor = {0};
  ShardcStatus status = shardc_file_find(file, name, &tensor);
  if (!status && tensor.data) {
    int64_t bytes = shardc_tensor_bytes(&tensor);
    g_assert(bytes >= 0 && bytes <= file_bytes);
    g_free(g_memdup2(tensor.data, bytes));
  }
  shardc_status_free(status);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  g_autoptr(GByteArray) bytes = file_contents(data, size);
  int descriptor = memfd_create("tensors", 0);
  ssize_t written = write(descriptor, bytes->data, bytes->len);
  g_assert(written == (ssize_t)bytes->len);
  g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", descriptor);
  ShardcTensorFile *file;
  ShardcStatus status = shardc_file_open(path, &file);
  if (!status) {
    read_tensor(file, "a", bytes->len);
    read_tensor(file, "b", bytes->len);
    shardc_file_close(file);
  }
  shardc_status_free(status);
  close(descriptor);
  return 0;
}
