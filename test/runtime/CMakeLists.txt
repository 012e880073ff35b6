add_library(runtime-test-support STATIC Inputs/support/arrays.c Inputs/support/model.c)
target_link_libraries(runtime-test-support PUBLIC shardc-runtime shardc-core)

# A back end's conformance program is Inputs/conformance/main.c, with TESTED_BACKEND defined as the
# name of its table, linked with this.
add_library(conformance-suites STATIC)
foreach(suite attention collectives matmul norms softmax sort vocabulary)
  target_sources(conformance-suites PRIVATE Inputs/conformance/${suite}.c)
endforeach()
target_link_libraries(conformance-suites PUBLIC runtime-test-support)

if(NOT SHARDC_CPU)
  return()
endif()

add_executable(conformance Inputs/conformance/main.c)
target_compile_definitions(conformance PRIVATE TESTED_BACKEND=shardc_cpu_backend)
target_link_libraries(conformance PRIVATE conformance-suites shardc-cpu)

# AVX-512's vector length and tile shapes, in instructions that any machine has.
shardc_add_vector_variant(tested 16 -O1 -g0)
add_executable(conformance-wide Inputs/conformance/main.c)
target_compile_definitions(conformance-wide PRIVATE TESTED_BACKEND=shardc_cpu_backend)
target_link_libraries(conformance-wide
  PRIVATE conformance-suites shardc-cpu-common shardc-vector-tested)

add_executable(scenario)
foreach(part main calls faults manifests state)
  target_sources(scenario PRIVATE Inputs/scenarios/${part}.c)
endforeach()
target_link_libraries(scenario PRIVATE runtime-test-support shardc-cpu)
