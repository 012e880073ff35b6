#include "tools/compiler/explain/formats.h"

#include "lib/ir/shape.h"

#include <inttypes.h>

enum { COLUMN_KIND, COLUMN_AXES, COLUMN_SENT, COLUMN_TENSOR, COLUMN_SOURCE, COLUMN_WHY, COLUMNS };

// "512 B", "1.50 KiB", "12.6 GFLOP". The caller frees it.
static char *quantity(double value, double base, const char *unit) {
  static const char prefixes[] = "KMGTPE";
  int power = 0;
  for (; value >= base && prefixes[power]; power++)
    value /= base;
  if (power == 0)
    return g_strdup_printf("%.0f %s", value, unit);
  return g_strdup_printf("%.*f %c%s%s", (value < 10) + (value < 100), value, prefixes[power - 1],
                         base == 1024 ? "i" : "", unit);
}

static char *byte_text(int64_t bytes) {
  return quantity((double)bytes, 1024, "B");
}

static char *kind_cell(const Collective *collective) {
  GString *text = g_string_new(collective->kind);
  if (collective->launches > 1)
    g_string_append_printf(text, " x%" PRId64, collective->launches);
  g_string_append(text, collective->exact ? "" : " (?)");
  return g_string_free(text, false);
}

static char *axes_cell(MlirAttribute axes) {
  GString *text = g_string_new(NULL);
  for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(axes); i++)
    g_string_append_printf(text, "%s%s", i ? "," : "",
                           string_value(mlirArrayAttrGetElement(axes, i)));
  return g_string_free(text, false);
}

static char *tensor_cell(Program *program, const Collective *collective) {
  GString *text = g_string_new(NULL);
  const Layout *layout = collective->first;
  for (int i = 0; i < layout->rank; i++)
    g_string_append_printf(text, "%" PRId64 "x",
                           dim_whole_size(layout->dims[i], program->symbols.max));
  g_string_append(text, dtype_name(layout->type));
  if (collective->tensors > 1)
    g_string_append_printf(text, " and %d more", collective->tensors - 1);
  return g_string_free(text, false);
}

// A framework's files lie deep in an environment, and would push the reasons off the screen.
static char *source_cell(const Collective *collective) {
  g_autofree char *place = location_text(collective->location);
  return g_strjoin(" in ", g_path_is_absolute(place) ? strrchr(place, '/') + 1 : place,
                   collective->scope, NULL);
}

// Takes the cell over.
static void add_cell(GPtrArray *cells, char *text) {
  g_ptr_array_add(cells, printable_text(text));
  g_free(text);
}

static void append_aligned(GString *out, const GPtrArray *cells) {
  int widths[COLUMNS] = {0};
  for (guint i = 0; i < cells->len; i++)
    widths[i % COLUMNS] = MAX(widths[i % COLUMNS], (int)g_utf8_strlen(cells->pdata[i], -1));
  for (guint i = 0; i < cells->len; i++) {
    const char *cell = cells->pdata[i];
    int column = (int)(i % COLUMNS), padding = widths[column] - (int)g_utf8_strlen(cell, -1);
    if (column == COLUMN_WHY)
      g_string_append_printf(out, "  %s\n", cell);
    else if (column == COLUMN_SENT)
      g_string_append_printf(out, "  %*s%s", padding, "", cell);
    else
      g_string_append_printf(out, "  %s%*s", cell, padding, "");
  }
}

static void append_collectives(Program *program, const Summary *plan, GString *out) {
  static const char *const titles[COLUMNS] = {"collective", "axes",   "sent",
                                              "tensor",     "source", "why"};
  g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
  for (int i = 0; i < COLUMNS; i++)
    add_cell(cells, g_strdup(titles[i]));
  FOR_EACH_ITEM(const Collective, collective, plan->collectives) {
    add_cell(cells, kind_cell(collective));
    add_cell(cells, axes_cell(collective->axes));
    add_cell(cells, byte_text(collective->bytes_sent));
    add_cell(cells, tensor_cell(program, collective));
    add_cell(cells, source_cell(collective));
    add_cell(cells, g_strdup(collective->reason));
  }
  append_aligned(out, cells);
  g_string_append_c(out, '\n');
}

static void append_heading(const Mesh *mesh, const Summary *plan, GString *out) {
  g_autoptr(GString) line = g_string_new(NULL);
  g_string_printf(line, "@%s on %d rank%s", plan->function, mesh->ranks,
                  mesh->ranks == 1 ? "" : "s");
  for (int i = 0; i < mesh->count; i++)
    g_string_append_printf(line, "%s%s=%d", i ? ", " : ": ", mesh->names[i], mesh->axes[i].size);
  g_autofree char *heading = printable_text(line->str);
  g_string_append_printf(out, "%s\n\n", heading);
}

static void append_totals(const Summary *plan, GString *out) {
  g_autofree char *sent = byte_text(plan->bytes_sent);
  g_autofree char *flops = quantity((double)plan->flops, 1000, "FLOP");
  g_autofree char *arguments = byte_text(plan->argument_bytes);
  g_autofree char *temporaries = byte_text(plan->temporary_bytes);
  g_string_append_printf(out,
                         "  per rank and call: %s sent in %" PRId64 " collective%s, %s\n"
                         "  memory per rank:   %s of arguments, %s of temporaries\n",
                         sent, plan->launches, plan->launches == 1 ? "" : "s", flops, arguments,
                         temporaries);
  FOR_EACH_ITEM(const UnruledOp, op, plan->unruled_ops) {
    g_autofree char *place = location_text(op->location);
    g_autofree char *line = g_strdup_printf(
        "%s (%s) has no sharding rule, so every rank runs it on whole tensors.", op->target, place);
    g_autofree char *printable = printable_text(line);
    g_string_append_printf(out, "  %s\n", printable);
  }
  if (!plan->exact)
    g_string_append(
        out,
        "  (?) The data decides how often some ops run, or what they send; those count once.\n");
}

void format_table(Program *program, const GArray *plans, GString *out) {
  FOR_EACH_ITEM(const Summary, plan, plans) {
    g_string_append(out, out->len ? "\n" : "");
    append_heading(&program->mesh, plan, out);
    if (plan->collectives->len)
      append_collectives(program, plan, out);
    append_totals(plan, out);
  }
}
