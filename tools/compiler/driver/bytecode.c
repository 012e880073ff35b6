#include "tools/compiler/driver/bytecode.h"

#include "lib/ir/dialect.h"
#include "lib/ir/ir.h"
#include "lib/sharding/module.h"
#include "tools/compiler/driver/files.h"
#include "tools/compiler/driver/nesting.h"

#include <pthread.h>

// MLIR's reader and printer recurse before we can count the nesting, so they run on a thread with a
// large stack. Only the pages that are used take memory.
enum { READER_STACK_BYTES = 256 << 20 };

typedef struct {
  MlirContext context;
  const GString *data;
  const char *name;
  MlirModule module;
} Reading;

static MlirWalkResult find_deep_op(Op op, void *found) {
  *(bool *)found = op_depth(op) > MAX_NESTING;
  return *(bool *)found ? MlirWalkResultInterrupt : MlirWalkResultAdvance;
}

static bool refuse_nesting(MlirLocation file) {
  return error_at(file, "as text, its brackets would nest deeper than the limit of %d",
                  MAX_NESTING);
}

static bool check_as_text(Op module, MlirLocation file) {
  bool found = false;
  // Regions come first, since their indented text grows with the square of their depth.
  mlirOperationWalk(module, find_deep_op, &found, MlirWalkPreOrder);
  if (found)
    return refuse_nesting(file);
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsEnableDebugInfo(flags, true, false);
  mlirOpPrintingFlagsElideLargeElementsAttrs(flags, 0);
  mlirOpPrintingFlagsElideLargeResourceString(flags, 0);
  mlirOpPrintingFlagsAssumeVerified(flags);
  g_autoptr(GString) text = g_string_new(NULL);
  mlirOperationPrintWithFlags(module, flags, append_to_string, text);
  mlirOpPrintingFlagsDestroy(flags);
  Hazard hazard = find_hazard(text->str);
  return !hazard.token || (hazard.is_affine ? report_hazard(file, hazard) : refuse_nesting(file));
}

// From the inside out: destroying the outermost op first takes time quadratic in the depth.
static void discard(MlirModule module) {
  g_autoptr(GArray) ops = collect_ops(mlirModuleGetOperation(module));
  for (guint i = 0; i < ops->len; i++)
    mlirOperationSetOperands(g_array_index(ops, Op, i), 0, NULL);
  for (guint i = ops->len; i-- > 0;)
    mlirOperationDestroy(g_array_index(ops, Op, i));
  mlirModuleDestroy(module);
}

static void *read_module(void *data) {
  Reading *r = data;
  r->module =
      parse_and_verify(r->context, mlirStringRefCreate(r->data->str, r->data->len), ref(r->name));
  if (r->module.ptr &&
      !check_as_text(mlirModuleGetOperation(r->module), file_location(r->context, r->name))) {
    discard(r->module);
    r->module.ptr = NULL;
  }
  return NULL;
}

Program *read_bytecode(MlirContext context, const GString *data, const char *name) {
  Reading reading = {context, data, name};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, READER_STACK_BYTES);
  pthread_t reader;
  int error = pthread_create(&reader, &attributes, read_module, &reading);
  pthread_attr_destroy(&attributes);
  if (error)
    error_at(file_location(context, name), "cannot start a reader: %s", g_strerror(error));
  else
    pthread_join(reader, NULL);
  return reading.module.ptr ? program_adopt(reading.module) : NULL;
}
