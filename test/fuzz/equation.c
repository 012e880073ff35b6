// An equation: what parses prints the same again, and an einsum of it is compiled or refused.

#include "lib/ops/equation.h"
#include "test/fuzz/context.h"
#include "test/fuzz/fuzz.h"
#include "tools/compiler/driver/input.h"

static void append_type(GString *text, const char *term) {
  g_string_append(text, "tensor<");
  for (; *term; term++)
    g_string_append_printf(text, "%dx", *term % 5);
  g_string_append(text, "f32>");
}

static GString *einsum_model(const Equation *equation, const char *written) {
  g_autoptr(GString) names = g_string_new(NULL), types = g_string_new(NULL);
  GString *text = g_string_new("spmd.mesh <[\"x\"=2]>\n!out = ");
  append_type(text, equation->output);
  g_string_append(text, "\nfunc.func @main(");
  for (int i = 0; i < equation->count; i++) {
    const char *comma = i ? ", " : "", *term = equation->inputs[i];
    g_string_append_printf(names, "%s%%%d", comma, i);
    append_type(g_string_append(types, comma), term);
    g_string_append_printf(text, "%s%%%d: ", comma, i);
    append_type(text, term);
    g_string_append(text, " {spmd.sharding = #spmd.sharding<[");
    for (int dim = 0; term[dim]; dim++)
      g_string_append(text, dim ? ", {}" : "{\"x\"}");
    g_string_append(text, "]>}");
  }
  g_string_append_printf(text,
                         ") -> !out {\n%%out = spmd.einsum \"%s\" %s : (%s) -> !out\n"
                         "return %%out : !out\n}\n",
                         written, names->str, types->str);
  return text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  g_autofree char *written = g_strndup((const char *)data, size);
  Equation equation, again;
  if (equation_parse(written, &equation))
    return 0;
  Quiet *quiet = quiet_context();
  g_autoptr(GString) text = einsum_model(&equation, written);
  g_autoptr(Program) program = parse_input(quiet->context, text, "input");
  if (!explained(quiet, program))
    return 0;
  const char *printed = equation_text(program, &equation);
  g_assert(!equation_parse(printed, &again) && equation_text(program, &again) == printed);
  run_all_stages(quiet, program);
  return 0;
}
