if(NOT SHARDC_COMPILER)
  return()
endif()

add_executable(tile-batch Inputs/tile_batch.c)
target_link_libraries(tile-batch PRIVATE shardc-compiler)
