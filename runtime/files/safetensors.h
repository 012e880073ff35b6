// One safetensors file: an 8-byte length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include "runtime/files/output.h"

typedef struct {
  const char *data;
  int64_t bytes;
} Mapping;

SHARDC_MUST_USE ShardcStatus mapping_open(const char *path, Mapping *mapping);
void mapping_close(Mapping *mapping);
// Takes bytes that have been read out of this process's resident memory. They stay readable.
void mapping_evict(const void *data, int64_t bytes);

// Parses a header or an index, which must be an object.
SHARDC_MUST_USE ShardcStatus parse_json_object(const char *text, int64_t bytes, json_t **object);

typedef struct {
  Mapping file, tensors;
  json_t *header;
} Safetensors;

SHARDC_MUST_USE ShardcStatus safetensors_open(const char *path, Safetensors *file);
void safetensors_close(Safetensors *file); // also after a failed open
// As shardc_file_find. Only the entries that are asked for need to make sense.
SHARDC_MUST_USE ShardcStatus safetensors_find(const Safetensors *file, const char *name,
                                              ShardcTensor *tensor);

// The tensors' bytes must follow in this order. Their `data` is not read.
SHARDC_MUST_USE ShardcStatus safetensors_write_header(Output *output, const char *const *names,
                                                      const ShardcTensor *tensors, int count);
