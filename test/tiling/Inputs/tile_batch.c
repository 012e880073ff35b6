// tile-batch FILE SIZE: tiles all einsums, and the ops between them, along dimension 0 of the first
// one's result, and prints the program.
#include "lib/sharding/module.h"
#include "lib/sharding/values.h"
#include "lib/tiling/tiling.h"
#include "tools/compiler/driver/driver.h"

int main(int argc, char **argv) {
  g_assert(argc == 3);
  g_autoptr(Driver) driver = driver_create(&(ShardcCompilerOptions){0});
  g_autoptr(Program) program = driver_load(driver, argv[1]);
  g_assert(program && program->stage == STAGE_PROPAGATED);
  Op module = mlirModuleGetOperation(program->module);

  g_auto(TileRegion) region = tile_region_new(program);
  g_autoptr(GArray) einsums = ops_of_kind(program, OP_EINSUM);
  FOR_EACH_ITEM(Op, einsum, einsums) {
    tile_region_add(&region, *einsum);
  }
  Op first = g_array_index(einsums, Op, 0);
  tile_region_close(&region, mlirOperationGetBlock(first));
  Tiling tiling = {0};
  if (!tile_region_trace(&region, result(first, 0), 0) ||
      !choose_tiled_part(program, value_layout(program, result(first, 0))->dims[0], &tiling)) {
    puts("cannot be tiled");
    return EXIT_FAILURE;
  }
  tiling.size = strtol(argv[2], NULL, 10);
  build_tiles(&region, tiling, mlirOperationGetLocation(first));

  g_autoptr(GString) text = g_string_new(NULL);
  mlirOperationPrint(module, append_to_string, text);
  puts(text->str);
  return program_verify(program) ? EXIT_SUCCESS : EXIT_FAILURE;
}
