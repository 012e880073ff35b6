# What `cmake --install` and the Python wheel hold. The tree can be moved as a whole.

include(CMakePackageConfigHelpers)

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
install(TARGETS ${libraries} ${programs} EXPORT shardc-targets INCLUDES DESTINATION include)
if(TARGET shardc-mpi) # the runtime opens it when needed, so nothing links it
  install(TARGETS shardc-mpi)
endif()

install(EXPORT shardc-targets NAMESPACE shardc:: DESTINATION lib/cmake/shardc)
write_basic_package_version_file(shardc-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/shardc-config.cmake ${PROJECT_BINARY_DIR}/shardc-config-version.cmake
        DESTINATION lib/cmake/shardc)
configure_file(cmake/shardc.pc.in shardc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shardc.pc DESTINATION lib/pkgconfig)
