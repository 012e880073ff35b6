# What `cmake --install` and the Python wheel hold. The tree can be moved as a whole.

include(CMakePackageConfigHelpers)

# A wheel keeps its bin, lib and share in a folder of its own. `pip install --target` drops a
# wheel's lib, and also its bin if another package has made one.
set(own_folder "")
if(SKBUILD)
  set(own_folder libexec/shardc/)
endif()
set(destinations RUNTIME DESTINATION ${own_folder}bin LIBRARY DESTINATION ${own_folder}lib)

set(libraries shardc-runtime)
set(programs shardc-run)
if(SHARDC_CPU)
  list(APPEND libraries shardc-cpu)
endif()
if(SHARDC_CUDA AND NOT SHARDC_CUDA STREQUAL "EMULATED")
  list(APPEND libraries shardc-cuda)
endif()
if(SHARDC_COMPILER)
  list(APPEND libraries shardc-compiler-api)
  list(APPEND programs shardc shardc-opt)
  install(DIRECTORY include/shardc DESTINATION include)
else()
  install(DIRECTORY include/shardc DESTINATION include REGEX "/(compiler.h|dialect)$" EXCLUDE)
endif()

foreach(library IN LISTS libraries)
  string(REGEX REPLACE "^shardc-|-api$" "" name ${library})
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name})
endforeach()
install(TARGETS ${libraries} ${programs} EXPORT shardc-targets ${destinations}
        INCLUDES DESTINATION include)
if(TARGET shardc-mpi) # the runtime opens it when needed, so nothing links it
  install(TARGETS shardc-mpi ${destinations})
endif()
if(SKBUILD)
  foreach(program IN LISTS programs)
    install(PROGRAMS cmake/launcher.sh DESTINATION bin RENAME ${program})
  endforeach()
endif()

if(SHARDC_COMPILER)
  install(DIRECTORY examples DESTINATION ${own_folder}share/shardc PATTERN __pycache__ EXCLUDE)
  # The build folder has them at the same place, for `python -m shardc example`.
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/shardc)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/examples ${PROJECT_BINARY_DIR}/share/shardc/examples SYMBOLIC)
endif()

install(EXPORT shardc-targets NAMESPACE shardc:: DESTINATION lib/cmake/shardc)
write_basic_package_version_file(shardc-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/shardc-config.cmake ${PROJECT_BINARY_DIR}/shardc-config-version.cmake
        DESTINATION lib/cmake/shardc)
configure_file(cmake/shardc.pc.in shardc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shardc.pc DESTINATION lib/pkgconfig)
