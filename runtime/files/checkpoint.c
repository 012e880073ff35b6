// Tensors by name from one safetensors file, or from several with a Hugging Face index.
#include "runtime/files/safetensors.h"

#include <dirent.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct Part {
  struct Part *next;
  Safetensors file;
  char path[];
} Part;

struct ShardcTensorFile {
  char *path;
  json_t *index, *weight_map; // NULL for a single file
  Part *parts;                // opened as they are needed
};

static ShardcStatus open_part(ShardcTensorFile *checkpoint, const char *path, Part **result) {
  for (*result = checkpoint->parts; *result; *result = (*result)->next)
    if (strcmp((*result)->path, path) == 0)
      return NULL;
  Part *part = calloc(1, sizeof(Part) + strlen(path) + 1);
  if (!part)
    return status_no_memory();
  ShardcStatus status = safetensors_open(strcpy(part->path, path), &part->file);
  if (status) {
    safetensors_close(&part->file);
    free(part);
    return status_within(status, "%s", path);
  }
  part->next = checkpoint->parts;
  *result = checkpoint->parts = part;
  return NULL;
}

static ShardcStatus read_index(ShardcTensorFile *checkpoint) {
  Mapping text;
  TRY(mapping_open(checkpoint->path, &text));
  ShardcStatus status = parse_json_object(text.data, text.bytes, &checkpoint->index);
  mapping_close(&text);
  TRY(status_within(status, "bad index"));
  checkpoint->weight_map = json_object_get(checkpoint->index, "weight_map");
  return json_is_object(checkpoint->weight_map) ? NULL : status_error("it has no \"weight_map\"");
}

static bool has_suffix(const char *text, const char *suffix) {
  size_t length = strlen(text), tail = strlen(suffix);
  return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

// The only file in the folder with the first of these endings that any has.
static ShardcStatus choose_file(const char *folder, char **path) {
  static const char *const endings[] = {".safetensors.index.json", "model.safetensors",
                                        "weights.safetensors", ".safetensors", NULL};
  struct dirent **entries;
  int count = scandir(folder, &entries, NULL, NULL), matches = 0;
  if (count < 0)
    return status_error("%s: %s", folder, strerror(errno));
  const char *name = NULL;
  for (const char *const *ending = endings; *ending && !matches; ending++)
    for (int i = 0; i < count; i++)
      if (has_suffix(entries[i]->d_name, *ending) && !matches++)
        name = entries[i]->d_name;
  if (matches != 1 || asprintf(path, "%s/%s", folder, name) < 0)
    *path = NULL;
  while (count--)
    free(entries[count]);
  free(entries);
  if (matches != 1)
    return status_error("%s: the folder has %s", folder,
                        matches ? "several checkpoints: name one" : "no safetensors file");
  return NULL;
}

static ShardcStatus open_checkpoint(ShardcTensorFile *checkpoint, const char *path) {
  struct stat info;
  if (stat(path, &info) == 0 && S_ISDIR(info.st_mode))
    TRY(choose_file(path, &checkpoint->path));
  else
    checkpoint->path = strdup(path);
  if (!checkpoint->path)
    return status_no_memory();
  if (has_suffix(checkpoint->path, ".json"))
    return status_within(read_index(checkpoint), "%s", checkpoint->path);
  return open_part(checkpoint, checkpoint->path, &(Part *){NULL});
}

ShardcStatus shardc_file_open(const char *path, ShardcTensorFile **file) {
  *file = calloc(1, sizeof **file);
  ShardcStatus status = *file ? open_checkpoint(*file, path) : status_no_memory();
  if (status) {
    shardc_file_close(*file);
    *file = NULL;
  }
  return status;
}

void shardc_file_close(ShardcTensorFile *file) {
  if (!file)
    return;
  for (Part *part = file->parts, *next; part; part = next) {
    next = part->next;
    safetensors_close(&part->file);
    free(part);
  }
  json_decref(file->index);
  free(file->path);
  free(file);
}

static ShardcStatus open_listed_part(ShardcTensorFile *checkpoint, const char *name, Part **part) {
  if (!name || *name == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../"))
    return status_error("%s: the index must name files within its folder", checkpoint->path);
  const char *slash = strrchr(checkpoint->path, '/');
  char *path;
  if (asprintf(&path, "%.*s%s", slash ? (int)(slash + 1 - checkpoint->path) : 0, checkpoint->path,
               name) < 0)
    return status_no_memory();
  ShardcStatus status = open_part(checkpoint, path, part);
  free(path);
  return status;
}

ShardcStatus shardc_file_find(ShardcTensorFile *file, const char *name, ShardcTensor *tensor) {
  *tensor = (ShardcTensor){0};
  Part *part = file->parts;
  if (file->index) {
    json_t *listed = json_object_get(file->weight_map, name);
    if (!listed)
      return NULL;
    TRY(open_listed_part(file, json_string_value(listed), &part));
  }
  TRY(status_within(safetensors_find(&part->file, name, tensor), "%s", part->path));
  if (file->index && !tensor->data)
    return status_error("%s lacks '%s', which the index places there", part->path, name);
  return NULL;
}
