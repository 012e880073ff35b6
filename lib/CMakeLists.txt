find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
pkg_check_modules(GLIB REQUIRED IMPORTED_TARGET GLOBAL glib-2.0)

file(GLOB dialect_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/shardc/dialect/*.td)
function(tablegen_dialect output generator)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${output}
    COMMAND mlir-tblgen ${generator} --write-if-changed -o ${output} ${includes}
            -I${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/shardc/dialect/Spmd.td
    DEPENDS ${dialect_sources})
  set(dialect_includes ${dialect_includes} ${output} PARENT_SCOPE)
endfunction()

tablegen_dialect(SpmdDialect.h.inc -gen-dialect-decls)
tablegen_dialect(SpmdDialect.cpp.inc -gen-dialect-defs)
tablegen_dialect(SpmdAttrs.h.inc -gen-attrdef-decls)
tablegen_dialect(SpmdAttrs.cpp.inc -gen-attrdef-defs)
tablegen_dialect(SpmdOps.h.inc -gen-op-decls)
tablegen_dialect(SpmdOps.cpp.inc -gen-op-defs)
add_custom_command(
  OUTPUT ir/kinds.inc
  COMMAND ${CMAKE_COMMAND} -DDECLARATIONS=SpmdOps.h.inc -DOUTPUT=ir/kinds.inc
          -P ${PROJECT_SOURCE_DIR}/cmake/op_kinds.cmake
  DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/SpmdOps.h.inc ${PROJECT_SOURCE_DIR}/cmake/op_kinds.cmake)

# MLIR tells traits apart by their names as the compiler spells them, and GCC spells them unlike
# the Clang that built libMLIR. The generated code takes minutes at -O2, and does little at run time.
find_program(SHARDC_DIALECT_CXX clang++ PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
set(mlir_includes ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
list(TRANSFORM mlir_includes PREPEND -isystem OUTPUT_VARIABLE mlir_include_flags)
add_custom_command(
  OUTPUT dialect.o
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${SHARDC_DIALECT_CXX} -std=c++17 -O1 -DNDEBUG -fPIC
          -I${PROJECT_SOURCE_DIR} -isystem. ${mlir_include_flags}
          -c ${CMAKE_CURRENT_SOURCE_DIR}/ir/dialect.cpp -o dialect.o
  DEPENDS ir/dialect.cpp ir/dialect.h ${dialect_includes})
add_library(shardc-dialect STATIC dialect.o ir/kinds.inc target/x86.cpp)
target_include_directories(shardc-dialect SYSTEM PUBLIC ${mlir_includes} ${PROJECT_BINARY_DIR})

# Loading libMLIR and libLLVM takes longer than planning most models, so their archives are linked.
# Their CMake targets insist on the shared libLLVM. LLD needs them in no order, and takes a second.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
target_link_libraries(shardc-dialect PUBLIC ${archives} z zstd)
# LLVM's archives use a function of libstdc++ that the systems with glibc 2.34 lack.
target_link_libraries(shardc-dialect PUBLIC $<IF:$<BOOL:${SHARDC_PORTABLE}>,-l:libstdc++.a,stdc++>)
target_link_options(shardc-dialect PUBLIC -B${LLVM_TOOLS_BINARY_DIR} -fuse-ld=lld
                    LINKER:--gc-sections,--as-needed)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS *.c)
add_library(shardc-lib STATIC ${library_sources})
target_link_libraries(shardc-lib
  PUBLIC shardc-dialect shardc-core PkgConfig::GLIB PkgConfig::JANSSON m)
