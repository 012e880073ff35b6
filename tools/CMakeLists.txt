add_subdirectory(compiler)

add_library(shardc-flags STATIC common/flags.c)
target_compile_definitions(shardc-flags PUBLIC SHARDC_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardc-flags PUBLIC PkgConfig::GLIB m)

add_executable(shardc-opt shardc-opt/main.c shardc-opt/expectations.c shardc-opt/settings.c)
target_link_libraries(shardc-opt PRIVATE shardc-flags shardc-compiler)

add_executable(shardc shardc/main.c)
target_link_libraries(shardc PRIVATE shardc-flags shardc-compiler-api)
if(SHARDC_CPU) # the models that it compiles link a back end
  add_dependencies(shardc shardc-cpu)
endif()

if(SHARDC_PORTABLE)
  foreach(holds_llvm shardc-opt shardc-compiler-api)
    target_sources(${holds_llvm} PRIVATE common/arc4random.c)
  endforeach()
endif()

# It keeps a function's ops close together, which saves a fifth of the time on deep models.
if(NOT SHARDC_SANITIZE)
  find_library(MIMALLOC_LIBRARY mimalloc REQUIRED)
  foreach(tool shardc shardc-opt)
    target_sources(${tool} PRIVATE common/allocator.c)
    target_link_libraries(${tool} PRIVATE ${MIMALLOC_LIBRARY})
  endforeach()
endif()
