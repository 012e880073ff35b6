find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(shardc-cpu-common OBJECT ${sources})
target_include_directories(shardc-cpu-common SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(shardc-cpu-common PUBLIC shardc-core ${DNNL_LIBRARY} ${OpenMP_C_LIBRARIES})

shardc_add_runtime_library(shardc-cpu)
target_link_libraries(shardc-cpu PRIVATE shardc-cpu-common PUBLIC shardc-runtime)

# Compiles vector/ as the object library shardc-vector-NAME, with further compiler flags.
function(shardc_add_vector_variant name lanes)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/vector/*.c)
  add_library(shardc-vector-${name} OBJECT ${sources})
  target_compile_definitions(shardc-vector-${name} PRIVATE VARIANT=${name} LANES=${lanes})
  target_compile_options(shardc-vector-${name}
    PRIVATE -ffp-contract=fast -fno-math-errno -ftree-vectorize -Wno-psabi ${ARGN})
  target_link_libraries(shardc-vector-${name} PRIVATE PkgConfig::JANSSON)
  if(SHARDC_SANITIZE) # with every check, the unrolled tiles take half a minute to compile
    set_source_files_properties(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/vector/product.c PROPERTIES
      COMPILE_OPTIONS "-O1;-fno-sanitize=undefined;-fno-sanitize-address-use-after-scope")
  endif()
endfunction()

shardc_add_vector_variant(portable 4)
target_link_libraries(shardc-cpu PRIVATE shardc-vector-portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(shardc-cpu-common PRIVATE -mprfchw) # older processors ignore it
  shardc_add_vector_variant(avx2 8 -DISA_LEVEL=3 -march=x86-64-v3)
  shardc_add_vector_variant(avx512 16 -DISA_LEVEL=4 -march=x86-64-v4)
  target_link_libraries(shardc-cpu PRIVATE shardc-vector-avx2 shardc-vector-avx512)
endif()
