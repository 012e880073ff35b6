if(NOT SHARDC_COMPILER)
  return()
endif()

if(SHARDC_SANITIZE MATCHES fuzzer)
  add_library(fuzz-support OBJECT context.c tokens.c)
  target_link_options(fuzz-support INTERFACE -fsanitize=fuzzer)
else()
  add_library(fuzz-support OBJECT context.c replay.c)
endif()
target_link_libraries(fuzz-support PUBLIC shardc-compiler shardc-runtime)

foreach(name equation manifest model sharding tensor_file)
  add_executable(fuzz-${name} ${name}.c)
  target_link_libraries(fuzz-${name} PRIVATE fuzz-support)
  # Only the C compiler has to be Clang.
  set_target_properties(fuzz-${name} PROPERTIES LINKER_LANGUAGE C)
endforeach()
