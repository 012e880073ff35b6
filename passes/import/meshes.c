// Chooses the program's mesh among Shardy's, and finds the axes of the others in it.
//
// Ranks are not devices, so a mesh's device order is dropped. Any mesh of as many ranks is then a
// view of the program's: its axes take their factors from the program's axes, major first. On
// ["x"=4, "y"=2], the mesh ["a"=2, "b"=4] has "a" = "x":(1)2, and "b" = "x":(2)2, "y".
// A smaller mesh takes the minor factors, and its tensors are replicated over the rest.
#include "lib/sharding/host.h"
#include "lib/sharding/notation.h"
#include "passes/import/importer.h"

// The axes of `mesh<["x"=2], device_ids=[1, 0]>`. False if that does not come next.
static bool read_inlined_mesh(Importer *im, const char **text, ShardyMesh *mesh) {
  if (!accept_word(text, "mesh") || !accept_word(text, "<") || **text != '[')
    return false;
  const char *end = find_unquoted(*text, ']');
  g_autofree char *axes = g_strdup_printf("%.*s]", (int)(end - *text), *text);
  *mesh = (ShardyMesh){program_intern_text(im->b->program, axes)};
  *text = find_unquoted(end, '>');
  return accept_word(text, ">");
}

static bool read_declared_mesh(Importer *im, Op declaration, ShardyMesh *mesh) {
  const char *text = opaque_text(attr(declaration, "mesh"));
  if (!text || !read_inlined_mesh(im, &text, mesh))
    return false;
  mesh->declaration = declaration;
  return true;
}

static char *read_mesh_name(const char **text) {
  const char *start = *text;
  *text = find_unquoted(start, ',');
  return g_strstrip(g_strdelimit(g_strndup(start, *text - start), "\"", ' '));
}

// Reports nothing. *name is set if the text names a mesh.
static bool find_mesh(Importer *im, const char **text, ShardyMesh *mesh, char **name) {
  if (!accept_word(text, "@"))
    return read_inlined_mesh(im, text, mesh);
  *name = read_mesh_name(text);
  Op declaration = {g_hash_table_lookup(im->meshes, *name)};
  return declaration.ptr && read_declared_mesh(im, declaration, mesh);
}

bool read_mesh(Importer *im, const char **text, MlirLocation location, ShardyMesh *mesh) {
  g_autofree char *name = NULL;
  if (find_mesh(im, text, mesh, &name))
    return true;
  return name ? error_at(location, "a sharding names the mesh @%s, which the module lacks", name)
              : error_at(location, "expected a Shardy mesh such as mesh<[\"x\"=2]>");
}

static double device_count(const char *axes) {
  double count = 1;
  while (*(axes = find_unquoted(axes, '=')))
    count *= (double)g_ascii_strtoll(++axes, NULL, 10);
  return count;
}

static void offer_mesh(Importer *im, ShardyMesh mesh, MeshClaim claim, MlirLocation location) {
  bool wins = claim == im->mesh_claim && (claim == MESH_SHARDS || claim == MESH_MANUAL)
                  ? device_count(mesh.axes) > device_count(im->mesh)
                  : claim > im->mesh_claim;
  if (!wins || !mesh_has_axes(mesh))
    return;
  im->mesh = mesh.axes;
  im->mesh_claim = claim;
  im->mesh_location = mesh.declaration.ptr ? op_location(mesh.declaration) : location;
}

bool declare_meshes(Importer *im) {
  // A framework that holds the ports declares their mesh first.
  MeshClaim claim = program_host(im->b->program) == HOST_NONE ? MESH_DECLARED : MESH_OF_HOST;
  FOR_EACH_OP(op, mlirModuleGetBody(im->b->program->module)) {
    if (!g_str_equal(op_name(op), "sdy.mesh"))
      continue;
    ShardyMesh mesh;
    const char *name = attr_string(op, "sym_name");
    if (!name || !read_declared_mesh(im, op, &mesh))
      return op_error(op, "needs a `mesh` and a `sym_name`");
    g_hash_table_insert(im->meshes, (void *)name, op.ptr);
    offer_mesh(im, mesh, claim, op_location(op));
  }
  return true;
}

// The attribute holds one sharding or a list of them. Its faults are reported when it is converted.
static void note_meshes_in(Importer *im, MlirAttribute shardings, MeshClaim least,
                           MlirLocation location) {
  for (const char *at = opaque_text(shardings); at && *(at = find_unquoted(at, '<'));) {
    ShardyMesh mesh;
    g_autofree char *name = NULL;
    at++;
    if (find_mesh(im, &at, &mesh, &name))
      offer_mesh(im, mesh,
                 at[strcspn(at, "\">")] == '"' ? MAX(least, MESH_SHARDS) : MAX(least, MESH_NAMED),
                 location);
  }
}

void note_meshes(Importer *im, Op op) {
  static const char *const names[] = {"sharding", "out_sharding", "in_shardings", "out_shardings"};
  if (im->mesh_claim == MESH_OF_HOST)
    return;
  // Manual axes have to be whole axes of the program's mesh.
  MeshClaim least = g_str_equal(op_name(op), "sdy.manual_computation") ? MESH_MANUAL : MESH_UNKNOWN;
  if (mlirOperationGetNumDiscardableAttributes(op) > 0)
    note_meshes_in(im, attr(op, "sdy.sharding"), least, op_location(op));
  for (size_t i = 0; g_str_has_prefix(op_name(op), "sdy.") && i < G_N_ELEMENTS(names); i++)
    note_meshes_in(im, attr(op, names[i]), least, op_location(op));
  if (op_kind(op) != OP_FUNC || !op_block(op, 0).ptr || !function_return(op).ptr)
    return;
  for (Side side = SIDE_ARGUMENT; side <= SIDE_RESULT; side++)
    for (int i = 0; i < port_count(op, side); i++)
      note_meshes_in(im, port_attr(op, side, i, "sdy.sharding"), least, op_location(op));
}

// Appends the pieces of the program's axes that make up an axis of `size` ranks, where `major` is
// the product of the sizes before that axis in its own mesh.
static void append_view(const Mesh *mesh, int64_t major, int64_t size, GPtrArray *axes) {
  for (int i = 0; i < mesh->count; i++) {
    int64_t whole = mesh->axes[i].size, before = size_gcd(major, whole);
    int64_t piece = size_gcd(size, whole / before);
    major /= before;
    size /= piece;
    if (piece > 1)
      g_ptr_array_add(axes, piece == whole ? g_strdup_printf("\"%s\"", mesh->names[i])
                                           : g_strdup_printf("\"%s\":(%d)%d", mesh->names[i],
                                                             (int)before, (int)piece));
  }
}

bool view_axes(Importer *im, ShardyMesh mesh, const char *list, MlirLocation location,
               GString *text) {
  Program *program = im->b->program;
  if (mesh.axes == im->mesh || !strchr(list, '"')) {
    g_string_append(text, list);
    return true;
  }
  Mesh other;
  AxisList own = {0};
  bool is_open = false;
  if (!parse_mesh(program, mesh.axes, location, &other) ||
      !parse_axes_of(program, &other, list, location, &own, &is_open))
    return false;
  if (program->mesh.ranks % other.ranks != 0)
    return error_at(location,
                    "the meshes %s and %s cannot share their ranks: the second's number of devices "
                    "does not divide the first's",
                    mesh_text(program, NULL), mesh.axes);
  g_autoptr(GPtrArray) axes = g_ptr_array_new_null_terminated(1, g_free, true);
  for (int i = 0; i < own.count; i++) {
    Axis axis = own.axes[i];
    append_view(&program->mesh, program->mesh.ranks / (axis.stride * axis.size), axis.size, axes);
  }
  if (is_open)
    g_ptr_array_add(axes, g_strdup("?"));
  g_autofree char *joined = g_strjoinv(", ", (char **)axes->pdata);
  g_string_append_printf(text, "{%s}", joined);
  return true;
}
