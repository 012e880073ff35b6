file(GLOB geometry_sources CONFIGURE_DEPENDS geometry/*.c)
add_library(shardc-geometry STATIC ${geometry_sources})

# Each of the runtime's shared libraries exports only its own shardc_* names. A back end takes the
# helpers that it needs from shardc-core, which has no global state.
function(shardc_add_runtime_library name)
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  add_library(${name} SHARED ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports},--exclude-libs=ALL)
  # OpenMP, CUDA and NCCL keep threads and state that must outlive the last model.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
  # Nothing refers to the rows of the op and kernel tables by name, so lld would collect them.
  target_link_options(${name} PRIVATE LINKER:--no-gc-sections)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN)
endfunction()

find_package(Threads REQUIRED)
add_compile_options($<$<COMPILE_LANGUAGE:C>:-fno-semantic-interposition>)

file(GLOB core_sources CONFIGURE_DEPENDS core/*.c files/*.c)
set_source_files_properties(core/combine.c core/elements.c PROPERTIES COMPILE_OPTIONS -O3)
add_library(shardc-core-objects OBJECT ${core_sources})
target_link_libraries(shardc-core-objects
  PUBLIC shardc-geometry PkgConfig::JANSSON PkgConfig::ZLIB Threads::Threads ${CMAKE_DL_LIBS} m)
add_library(shardc-core STATIC)
target_link_libraries(shardc-core PUBLIC shardc-core-objects)

file(GLOB session_sources CONFIGURE_DEPENDS ops/*.c session/*.c)
shardc_add_runtime_library(shardc-runtime ${session_sources})
target_link_libraries(shardc-runtime PRIVATE shardc-core-objects)

option(SHARDC_CPU "Build the CPU back end, which needs oneDNN" ON)
if(SHARDC_CPU)
  add_subdirectory(cpu)
endif()

set(SHARDC_CUDA OFF CACHE STRING "Build the CUDA back end: OFF, ON, or EMULATED for the tests")
if(SHARDC_CUDA AND NOT SHARDC_CUDA STREQUAL "EMULATED")
  add_subdirectory(cuda)
endif()

option(SHARDC_MPI "Build the MPI transport if MPI is found" ON)
if(SHARDC_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(SHARDC_MPI AND MPI_C_FOUND)
  shardc_add_runtime_library(shardc-mpi mpi/launcher.c mpi/peers.c mpi/threading.c mpi/transport.c)
  target_link_libraries(shardc-mpi PRIVATE shardc-core MPI::MPI_C)
endif()

add_executable(shardc-run ../tools/shardc-run/main.c ../tools/shardc-run/arguments.c)
target_compile_definitions(shardc-run PRIVATE SHARDC_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardc-run PRIVATE shardc-runtime shardc-core)
foreach(opened_at_run_time shardc-cpu shardc-mpi)
  if(TARGET ${opened_at_run_time})
    add_dependencies(shardc-run ${opened_at_run_time})
  endif()
endforeach()
