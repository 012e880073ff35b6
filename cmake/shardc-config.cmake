# find_package(shardc) gives the libraries shardc::runtime and shardc::cpu, and where they were
# built, shardc::cuda and shardc::compiler.

include(${CMAKE_CURRENT_LIST_DIR}/shardc-targets.cmake)

# shardc_add_model(NAME MODEL [TARGET cpu|cuda] [OPTIONS FLAG...])
#
# Compiles MODEL into the static library NAME. What links it gets the runtime, and the header
# NAME.h, which declares NAME_model. OPTIONS go to `shardc compile`.
function(shardc_add_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" TARGET OPTIONS)
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "shardc_add_model: unknown arguments ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT arg_TARGET)
    set(arg_TARGET cpu)
  endif()
  if(NOT TARGET shardc::shardc OR NOT TARGET shardc::${arg_TARGET})
    message(FATAL_ERROR "This installation of shardc cannot compile for '${arg_TARGET}'")
  endif()

  cmake_path(ABSOLUTE_PATH model)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.shardc)
  add_custom_command(
    OUTPUT ${folder}/${name}.o ${folder}/${name}.h
    COMMAND shardc::shardc compile ${model} -o ${folder}/${name}.o --target ${arg_TARGET}
            ${arg_OPTIONS}
    DEPENDS ${model} shardc::shardc shardc::compiler
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  file(MAKE_DIRECTORY ${folder})
  add_library(${name} STATIC ${folder}/${name}.o ${folder}/${name}.h)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} INTERFACE ${folder})
  target_link_libraries(${name} INTERFACE shardc::${arg_TARGET} shardc::runtime m)
endfunction()
