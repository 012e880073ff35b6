// Tensors by name from one safetensors file, or from several with a Hugging Face index.
#include "runtime/files/checkpoint.h"

#include "runtime/core/memory.h"
#include "runtime/files/safetensors.h"
#include "runtime/geometry/util.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { CHECKSUM_PIECE_BYTES = 4 << 20 };

typedef struct {
  char *path; // NULL until it is opened
  Safetensors file;
  bool is_untouched; // since an export linked to it
} CheckpointPart;

struct ShardcTensorFile {
  char *path;
  json_t *index, *weight_map; // NULL for a single file
  json_t *metadata;           // of the index or the single file, or NULL
  CheckpointPart *parts;
  json_t *part_numbers; // by name in the index
  int part_count;
  Heap *heap;
};

static ShardcStatus open_part(CheckpointPart *part, const char *path) {
  ShardcStatus status = safetensors_open(path, &part->file);
  if (!status && !(part->path = strdup(path)))
    status = status_no_memory();
  if (status)
    safetensors_close(&part->file);
  return status_within(status, "%s", path);
}

static ShardcStatus number_parts(ShardcTensorFile *checkpoint) {
  json_t *numbers = checkpoint->part_numbers = json_object(), *listed;
  const char *tensor;
  json_object_foreach(checkpoint->weight_map, tensor, listed) {
    const char *name = json_string_value(listed);
    if (name && !json_object_get(numbers, name) &&
        json_object_set_new(numbers, name, json_integer((json_int_t)json_object_size(numbers))))
      return status_no_memory();
  }
  ALLOCATE(checkpoint, checkpoint->parts, json_object_size(numbers));
  checkpoint->part_count = (int)json_object_size(numbers);
  return NULL;
}

static ShardcStatus read_index(ShardcTensorFile *checkpoint) {
  Mapping text;
  TRY(mapping_open(checkpoint->path, &text));
  ShardcStatus status = parse_json_object(text.data, text.bytes, &checkpoint->index);
  mapping_close(&text);
  TRY(status_within(status, "bad index"));
  checkpoint->weight_map = json_object_get(checkpoint->index, "weight_map");
  checkpoint->metadata = json_object_get(checkpoint->index, "metadata");
  REQUIRE(json_is_object(checkpoint->weight_map), "it has no \"weight_map\"");
  return number_parts(checkpoint);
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
  REQUIRE(count >= 0, "%s: %s", folder, strerror(errno));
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
  REQUIRE(matches == 1, "%s: the folder has %s", folder,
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
  ALLOCATE(checkpoint, checkpoint->parts, 1);
  checkpoint->part_count = 1;
  TRY(open_part(checkpoint->parts, checkpoint->path));
  checkpoint->metadata = json_object_get(checkpoint->parts->file.header, "__metadata__");
  return NULL;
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

ShardcStatus checkpoint_open_export(const char *folder, ShardcTensorFile **file) {
  char *path;
  if (asprintf(&path, "%s/weights.safetensors.index.json", folder) < 0)
    return status_no_memory();
  if (access(path, F_OK) != 0)
    path[strlen(path) - strlen(".index.json")] = '\0';
  ShardcStatus status = shardc_file_open(path, file);
  free(path);
  return status;
}

void shardc_file_close(ShardcTensorFile *file) {
  if (!file)
    return;
  for (int i = 0; i < file->part_count; i++) {
    safetensors_close(&file->parts[i].file);
    free(file->parts[i].path);
  }
  heap_release(file->heap);
  json_decref(file->part_numbers);
  json_decref(file->index);
  free(file->path);
  free(file);
}

// ---- Tensors

// Whoever writes or replaces a file changes its inode or the time of its last change.
static bool is_untouched(const ShardcTensorFile *checkpoint, const char *name, const char *path) {
  const char *recorded = json_string_value(
      json_object_get(json_object_get(checkpoint->metadata, "shardc.files"), name));
  struct stat info;
  if (!recorded || stat(path, &info) != 0)
    return false;
  char current[80];
  snprintf(current, sizeof current, "%" PRIu64 " %" PRId64 " %" PRId64 "%09ld",
           (uint64_t)info.st_ino, (int64_t)info.st_size, (int64_t)info.st_ctim.tv_sec,
           info.st_ctim.tv_nsec);
  return strcmp(current, recorded) == 0;
}

static ShardcStatus open_listed_part(ShardcTensorFile *checkpoint, const char *name,
                                     CheckpointPart **part) {
  if (!name || *name == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../"))
    return status_error("%s: the index must name files within its folder", checkpoint->path);
  *part = &checkpoint->parts[json_integer_value(json_object_get(checkpoint->part_numbers, name))];
  if ((*part)->path)
    return NULL;
  const char *slash = strrchr(checkpoint->path, '/');
  char *path;
  if (asprintf(&path, "%.*s%s", slash ? (int)(slash + 1 - checkpoint->path) : 0, checkpoint->path,
               name) < 0)
    return status_no_memory();
  ShardcStatus status = open_part(*part, path);
  (*part)->is_untouched = is_untouched(checkpoint, name, path);
  free(path);
  return status;
}

static json_int_t checksum_of(const ShardcTensor *tensor) {
  uLong checksum = 0;
  for (int64_t at = 0, bytes = shardc_tensor_bytes(tensor); at < bytes;
       at += CHECKSUM_PIECE_BYTES) {
    const Bytef *piece = (const Bytef *)tensor->data + at;
    int64_t count = smaller(CHECKSUM_PIECE_BYTES, bytes - at);
    checksum = crc32_z(checksum, piece, count);
    mapping_evict(piece, count);
  }
  return (json_int_t)checksum;
}

// An export's index has a checksum of each tensor that it left in the user's checkpoint.
static ShardcStatus check_unchanged(const ShardcTensorFile *checkpoint, const CheckpointPart *part,
                                    const char *name, const ShardcTensor *tensor) {
  json_t *recorded = json_object_get(json_object_get(checkpoint->metadata, "shardc.crc32"), name);
  REQUIRE(
      !recorded || part->is_untouched || checksum_of(tensor) == json_integer_value(recorded),
      "%s: tensor '%s' has changed since the export that links to this checkpoint: export again, "
      "or load the checkpoint by its own path",
      part->path, name);
  return NULL;
}

ShardcStatus shardc_file_find(ShardcTensorFile *file, const char *name, ShardcTensor *tensor) {
  *tensor = (ShardcTensor){0};
  CheckpointPart *part = file->parts;
  if (!file->index)
    return status_within(safetensors_find(&part->file, name, tensor), "%s", part->path);
  json_t *listed = json_object_get(file->weight_map, name);
  if (!listed)
    return NULL;
  TRY(open_listed_part(file, json_string_value(listed), &part));
  TRY(status_within(safetensors_find(&part->file, name, tensor), "%s", part->path));
  REQUIRE(tensor->data, "%s lacks '%s', which the index places there", part->path, name);
  return check_unchanged(file, part, name, tensor);
}

ShardcStatus checkpoint_names(ShardcTensorFile *file, const char ***names, int *count) {
  json_t *entries = file->index ? file->weight_map : file->parts->file.header, *entry;
  ALLOCATE(file, *names, json_object_size(entries));
  *count = 0;
  const char *name;
  json_object_foreach(entries, name, entry) {
    if (entry != file->metadata)
      (*names)[(*count)++] = name;
  }
  return NULL;
}

// ---- Exports

// An identifier is PROGRAM-WEIGHTS. The file lists its own, and then the PROGRAM of each export
// that it has replaced in its folder.
ShardcStatus checkpoint_check_export(const ShardcTensorFile *file, const char *own, bool only_own) {
  const char *exports = json_string_value(json_object_get(file->metadata, "shardc.export"));
  const char *own_weights = own ? strchr(own, '-') : NULL;
  if (!exports || (own_weights && strstr(exports, own_weights)))
    return NULL;
  const char *program = own ? memmem(exports, strlen(exports), own, strcspn(own, "-")) : NULL;
  REQUIRE(!program || program == exports,
          "%s: a different program has been exported over the one that this library was compiled "
          "from: compile it again",
          file->path);
  REQUIRE(!only_own,
          "%s: these weights are of another export than the one that this library was compiled "
          "from: compile it again, or name the weights to load",
          file->path);
  return NULL;
}
