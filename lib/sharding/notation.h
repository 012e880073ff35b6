// The text of meshes, shardings and extents. See docs/shardings.md.
//
//   sharding  [dimension, ...] (, NAME{axes})*      NAME is a combiner or `replicated`
//   dimension {axes, ?}  |  part * part ...         an extent has only the second form
//   part      size {axes}?                          a product of sizes stands in parentheses
//   axis      "name"  |  "name":(major)size
#pragma once

#include "lib/sharding/values.h"

// The parsers report what is wrong at `location`, and return false. Texts live as long as the
// program.
bool parse_mesh(Program *program, const char *text, MlirLocation location, Mesh *mesh);
const char *mesh_text(Program *program, const int64_t *sizes); // NULL: the mesh's own sizes
int find_mesh_axis(const Mesh *mesh, const char *name);        // or -1

// `{"dp", "tp":(1)2}`
bool parse_axis_list(Program *program, const char *text, MlirLocation location, AxisList *axes);
// The same for the axes of another mesh. With `open`, the list may end in `?`.
bool parse_axes_of(Program *program, const Mesh *mesh, const char *text, MlirLocation location,
                   AxisList *axes, bool *open);
const char *axis_list_text(Program *program, const AxisList *axes);

bool parse_sharding(Program *program, const char *text, const Shape *shape, MlirLocation location,
                    Annotation *annotation);
const char *sharding_text(Program *program, const Annotation *annotation);

const Layout *parse_extent(Program *program, const char *text, DType type, MlirLocation location);
const char *extent_text(Program *program, const Layout *layout);
