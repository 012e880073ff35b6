# test/cuda builds the same sources against test doubles if SHARDC_CUDA is EMULATED.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90 100-real)
endif()
set(CMAKE_CUDA_STANDARD 17)
enable_language(CUDA)
find_package(CUDAToolkit 12.8 REQUIRED) # for cudaLibraryLoadData

# NCCL's pip package has only the versioned name.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS $ENV{NCCL_ROOT}/include ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2
  HINTS $ENV{NCCL_ROOT}/lib ${CUDAToolkit_LIBRARY_DIR} REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c kernels/*.cu)
shardc_add_runtime_library(shardc-cuda ${sources})
target_include_directories(shardc-cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(shardc-cuda
  PUBLIC shardc-runtime
  PRIVATE shardc-core CUDA::cudart_static CUDA::cublasLt ${NCCL_LIBRARY} ${CMAKE_DL_LIBS})
set(nvcc_flags -lineinfo -Xptxas=--warn-on-spills)
if(SHARDC_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings -Xptxas=--warning-as-error)
endif()
target_compile_options(shardc-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
