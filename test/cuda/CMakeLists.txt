if(NOT SHARDC_CUDA)
  return()
endif()

# What a program needs to call CUDA and NCCL by itself.
add_library(cuda-libraries INTERFACE)
if(SHARDC_CUDA STREQUAL "EMULATED")
  add_subdirectory(emulator)
  target_link_libraries(cuda-libraries INTERFACE shardc-emulator)
  add_executable(cuda-misuse misuse.cpp)
  target_link_libraries(cuda-misuse PRIVATE cuda-libraries)
else()
  find_package(CUDAToolkit REQUIRED)
  target_include_directories(cuda-libraries SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})
  target_link_libraries(cuda-libraries INTERFACE CUDA::cudart_static ${NCCL_LIBRARY})
endif()

add_executable(cuda-embedding embedding.c)
target_link_libraries(cuda-embedding PRIVATE shardc-cuda cuda-libraries)

add_executable(cuda-conformance ${PROJECT_SOURCE_DIR}/test/runtime/Inputs/conformance/main.c)
target_compile_definitions(cuda-conformance PRIVATE TESTED_BACKEND=shardc_cuda_backend)
target_link_libraries(cuda-conformance PRIVATE conformance-suites shardc-cuda)
