#include "runtime/files/safetensors.h"

#include "runtime/geometry/layout.h"
#include "runtime/geometry/util.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensor files are read in place");

enum { MAX_JSON_BYTES = 32 << 20 }; // room for 200,000 tensors

static ShardcStatus map_descriptor(int descriptor, Mapping *mapping) {
  struct stat info;
  if (descriptor < 0 || fstat(descriptor, &info) != 0)
    return status_error("%s", strerror(errno));
  REQUIRE(S_ISREG(info.st_mode), "it is not a regular file");
  REQUIRE(info.st_size, "the file is empty");
  void *data = mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  REQUIRE(data != MAP_FAILED, "cannot map it: %s", strerror(errno));
  *mapping = (Mapping){data, info.st_size};
  return NULL;
}

ShardcStatus mapping_open(const char *path, Mapping *mapping) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  ShardcStatus status = map_descriptor(descriptor, mapping);
  if (descriptor >= 0)
    close(descriptor);
  return status;
}

void mapping_close(Mapping *mapping) {
  if (mapping->data)
    munmap((void *)mapping->data, mapping->bytes);
  *mapping = (Mapping){0};
}

void mapping_evict(const void *data, int64_t bytes) {
  int64_t lead = (int64_t)((uintptr_t)data % (uintptr_t)getpagesize());
  if (bytes)
    madvise((char *)data - lead, bytes + lead, MADV_DONTNEED);
}

ShardcStatus parse_json_object(const char *text, int64_t bytes, json_t **object) {
  REQUIRE(bytes <= MAX_JSON_BYTES, "it has %" PRId64 " bytes, and the limit is %d", bytes,
          MAX_JSON_BYTES);
  int mark = bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  json_error_t error;
  *object = json_loadb(text + mark, bytes - mark, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
  if (!*object)
    return *error.text ? status_error("%s, at byte %d", error.text, error.position)
                       : status_no_memory();
  return json_is_object(*object) ? NULL : status_error("it is not a JSON object");
}

ShardcStatus safetensors_open(const char *path, Safetensors *file) {
  TRY(mapping_open(path, &file->file));
  uint64_t length = UINT64_MAX;
  int64_t rest = file->file.bytes - (int64_t)sizeof length;
  if (rest > 0)
    memcpy(&length, file->file.data, sizeof length);
  if (rest <= 0 || length > (uint64_t)rest)
    return status_error("not a safetensors file, or cut short: its header runs past its end");
  const char *header = file->file.data + sizeof length;
  file->tensors = (Mapping){header + length, rest - (int64_t)length};
  return status_within(parse_json_object(header, (int64_t)length, &file->header), "bad header");
}

void safetensors_close(Safetensors *file) {
  json_decref(file->header);
  mapping_close(&file->file);
  *file = (Safetensors){0};
}

static ShardcStatus decode_entry(const Safetensors *file, json_t *entry, ShardcTensor *tensor) {
  const char *type;
  json_t *shape;
  json_int_t begin, end;
  json_error_t error;
  if (json_unpack_ex(entry, &error, 0, "{ss so s[II!]}", "dtype", &type, "shape", &shape,
                     "data_offsets", &begin, &end))
    return status_error("%s", error.text);
  while (strcmp(type, dtype_info(tensor->type)->file_name) != 0)
    REQUIRE(++tensor->type != SHARDC_DTYPE_COUNT, "its type %s is not supported", type);
  if (!json_is_array(shape) || json_array_size(shape) > MAX_RANK)
    return status_error("its shape must be a list of at most %d sizes", MAX_RANK);
  for (; tensor->rank < (int)json_array_size(shape); tensor->rank++) {
    json_t *size = json_array_get(shape, tensor->rank);
    tensor->shape[tensor->rank] = json_is_integer(size) ? json_integer_value(size) : -1;
  }
  int64_t bytes = shardc_tensor_bytes(tensor);
  REQUIRE(bytes >= 0, "its shape has a negative or an absurd size");
  if (begin < 0 || end < begin || end - begin != bytes)
    return status_error("its shape takes %" PRId64 " bytes, but its offsets are %lld and %lld",
                        bytes, begin, end);
  REQUIRE(end <= file->tensors.bytes,
          "its data runs past the end of the file, which may be cut short");
  tensor->data = (void *)(file->tensors.data + begin);
  return NULL;
}

ShardcStatus safetensors_find(const Safetensors *file, const char *name, ShardcTensor *tensor) {
  *tensor = (ShardcTensor){0};
  json_t *entry = json_object_get(file->header, name);
  return entry ? status_within(decode_entry(file, entry, tensor), "tensor '%s'", name) : NULL;
}

static ShardcStatus add_entry(json_t *header, const char *name, const ShardcTensor *tensor,
                              json_int_t *offset) {
  int64_t bytes = shardc_tensor_bytes(tensor);
  if (json_object_get(header, name) || strcmp(name, "__metadata__") == 0)
    return status_error("the tensor name '%s' is taken", name);
  json_t *shape = json_array();
  int failed = 0;
  for (int dim = 0; dim < tensor->rank; dim++)
    failed |= json_array_append_new(shape, json_integer(tensor->shape[dim]));
  json_t *entry = json_pack("{ss so s[II]}", "dtype", dtype_info(tensor->type)->file_name, "shape",
                            shape, "data_offsets", *offset, *offset + bytes);
  *offset += bytes;
  if (json_object_set_new(header, name, entry) || failed)
    return status_error("tensor '%s': its name is not UTF-8, or memory ran out", name);
  return NULL;
}

ShardcStatus safetensors_write_header(Output *output, const char *const *names,
                                      const ShardcTensor *tensors, int count) {
  for (int i = 0; i < count; i++)
    REQUIRE(shardc_tensor_bytes(&tensors[i]) >= 0, "tensor '%s' has an invalid type or shape",
            names[i]);
  json_t *header = json_object();
  json_int_t offset = 0;
  ShardcStatus status = NULL;
  EACH_IN_FILE_ORDER (i, status ? 0 : count, tensors[i].type)
    status = add_entry(header, names[i], &tensors[i], &offset);
  char *text = status ? NULL : json_dumps(header, JSON_COMPACT);
  json_decref(header);
  if (!text)
    return status ? status : status_no_memory();
  int64_t length = (int64_t)strlen(text), padded = round_up(length + 8, 64) - 8;
  output_write(output, &padded, sizeof padded);
  output_write(output, text, length);
  for (; length < padded; length++)
    output_write(output, " ", 1);
  free(text);
  return NULL;
}

ShardcStatus shardc_file_write(const char *path, const char *const *names,
                               const ShardcTensor *tensors, int32_t count) {
  Output output = output_open(path);
  ShardcStatus status = safetensors_write_header(&output, names, tensors, count);
  EACH_IN_FILE_ORDER (i, status ? 0 : count, tensors[i].type) {
    int64_t bytes = shardc_tensor_bytes(&tensors[i]);
    if (bytes && !tensors[i].data)
      status = status_error("tensor '%s': its data is NULL", names[i]);
    else
      output_write(&output, tensors[i].data, bytes);
  }
  return output_close(&output, status);
}
