// Matrix products on cuBLASLt.
//
// cuBLASLt is column-major, so it computes the transposed product: its A is our b, and its B our a.
// It caches its own heuristics, and a replayed graph skips all of this.
#include "runtime/ops/matmul.h"
#include "runtime/core/elements.h"
#include "runtime/cuda/backend.h"
#include "runtime/cuda/kernels/kernels.h"

#include <cublasLt.h>
#include <string.h>

enum {
  WORKSPACE_BYTES = 32 << 20, // what NVIDIA recommends for Hopper and later
  MOST_BATCHES = 65535,       // its kernels put the batch in a grid's third dimension
  MOST_ALIGNMENT = 256,
};

// One call of cublasLtMatmul: a strided batch of `batch.size` products.
typedef struct {
  const MatmulStep *step;
  MatmulBatch batch;
  const char *a, *b;
  char *c;
  const void *addend; // laid out like c, or NULL
  const void *bias;   // for the epilogue, or NULL
} BatchedGemm;

typedef struct {
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t a, b, c;
  cublasLtMatmulPreference_t preference;
} Descriptors;

static ShardcStatus blas_status(cublasStatus_t status, const char *call) {
  REQUIRE(status == CUBLAS_STATUS_SUCCESS, "%.*s failed: %s", (int)strcspn(call, "("), call,
          cublasLtGetStatusString(status));
  return NULL;
}

#define BLAS_TRY(call) TRY(blas_status(call, #call))
#define SET(kind, descriptor, attribute, type, value)                                              \
  BLAS_TRY(cublasLt##kind##SetAttribute(descriptor, attribute, &(type){value}, sizeof(type)))

ShardcStatus matmul_open(Gpu *gpu) {
  return blas_status(cublasLtCreate(&gpu->blas), "cublasLtCreate");
}

void matmul_close(Gpu *gpu) {
  if (gpu->blas)
    cublasLtDestroy(gpu->blas);
}

static cudaDataType blas_type(DType type) {
  if (type == SHARDC_F64)
    return CUDA_R_64F;
  return type == SHARDC_BF16 ? CUDA_R_16BF : type == SHARDC_F16 ? CUDA_R_16F : CUDA_R_32F;
}

static ShardcStatus describe_matrix(cublasLtMatrixLayout_t *layout, DType type, Matrix matrix,
                                    int64_t rows, int64_t columns, int64_t batches,
                                    int64_t batch_stride) {
  int64_t minor = matrix.transposed ? rows : columns, major = matrix.transposed ? columns : rows;
  BLAS_TRY(cublasLtMatrixLayoutCreate(layout, blas_type(type), (uint64_t)minor, (uint64_t)major,
                                      larger(matrix.stride, minor)));
  if (batches > 1) {
    SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)batches);
    SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, batch_stride);
  }
  return NULL;
}

// Of every matrix in a batch.
static uint32_t alignment_of(uintptr_t address, DType type, int64_t batch_stride) {
  uint64_t bits = address | (uint64_t)(batch_stride * dtype_bytes(type)) | MOST_ALIGNMENT;
  return (uint32_t)(bits & -bits);
}

static ShardcStatus describe_operation(const BatchedGemm *product,
                                       cublasLtMatmulDesc_t *operation) {
  const Matmul *shape = &product->step->shape;
  // Not CUBLAS_COMPUTE_32F_FAST_TF32: f32 means f32, as on the CPU.
  DType computed = dtype_computed(product->step->c.type);
  BLAS_TRY(cublasLtMatmulDescCreate(
      operation, computed == SHARDC_F64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
      blas_type(computed)));
  SET(MatmulDesc, *operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
      shape->b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  SET(MatmulDesc, *operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
      shape->a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (product->bias) {
    SET(MatmulDesc, *operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS);
    SET(MatmulDesc, *operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, product->bias);
  }
  return NULL;
}

static ShardcStatus describe_preference(const BatchedGemm *product,
                                        cublasLtMatmulPreference_t *preference) {
  const MatmulStep *step = product->step;
  uintptr_t results = (uintptr_t)product->c | (uintptr_t)product->addend | (uintptr_t)product->bias;
  uint32_t c_alignment = alignment_of(results, step->c.type, product->batch.c);
  BLAS_TRY(cublasLtMatmulPreferenceCreate(preference));
  SET(MatmulPreference, *preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
      WORKSPACE_BYTES);
  // The other schemes for a split depth round its partial sums to the result's type.
  SET(MatmulPreference, *preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  SET(MatmulPreference, *preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t,
      alignment_of((uintptr_t)product->b, step->b.type, product->batch.b));
  SET(MatmulPreference, *preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t,
      alignment_of((uintptr_t)product->a, step->a.type, product->batch.a));
  SET(MatmulPreference, *preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t,
      c_alignment);
  SET(MatmulPreference, *preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t,
      c_alignment);
  return NULL;
}

static ShardcStatus describe(const BatchedGemm *product, Descriptors *all) {
  const MatmulStep *step = product->step;
  const Matmul *shape = &step->shape;
  MatmulBatch batch = product->batch;
  TRY(describe_matrix(&all->a, step->a.type, shape->a, shape->m, shape->k, batch.size, batch.a));
  TRY(describe_matrix(&all->b, step->b.type, shape->b, shape->k, shape->n, batch.size, batch.b));
  TRY(describe_matrix(&all->c, step->c.type, shape->c, shape->m, shape->n, batch.size, batch.c));
  TRY(describe_operation(product, &all->operation));
  return describe_preference(product, &all->preference);
}

static ShardcStatus choose_and_launch(const Gpu *gpu, const BatchedGemm *product,
                                      const Descriptors *all, void *workspace, bool *supported) {
  cublasLtMatmulHeuristicResult_t best;
  int found = 0;
  cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      gpu->blas, all->operation, all->b, all->a, all->c, all->c, all->preference, 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED)
    TRY(blas_status(status, "cublasLtMatmulAlgoGetHeuristic"));
  *supported = status == CUBLAS_STATUS_SUCCESS && found > 0;
  if (!*supported)
    return NULL;
  union {
    float narrow;
    double wide;
  } alpha, beta;
  DType computed = dtype_computed(product->step->c.type);
  set_double(&alpha, computed, 0, 1);
  set_double(&beta, computed, 0, product->addend ? 1 : 0);
  BLAS_TRY(cublasLtMatmul(gpu->blas, all->operation, &alpha, product->b, all->b, product->a, all->a,
                          &beta, product->addend ? product->addend : product->c, all->c, product->c,
                          all->c, &best.algo, workspace, WORKSPACE_BYTES, gpu->compute.stream));
  return NULL;
}

static ShardcStatus multiply(const Gpu *gpu, const BatchedGemm *product, void *workspace,
                             bool *supported) {
  Descriptors all = {0};
  ShardcStatus status = describe(product, &all);
  if (!status)
    status = choose_and_launch(gpu, product, &all, workspace, supported);
  cublasLtMatrixLayout_t layouts[] = {all.a, all.b, all.c};
  for (int i = 0; i < 3; i++)
    if (layouts[i])
      cublasLtMatrixLayoutDestroy(layouts[i]);
  if (all.operation)
    cublasLtMatmulDescDestroy(all.operation);
  if (all.preference)
    cublasLtMatmulPreferenceDestroy(all.preference);
  return status;
}

// The library takes the largest batch dimension, and a loop the others.
static ShardcStatus multiply_batches(const Gpu *gpu, const MatmulStep *step, const char *addend,
                                     const void *bias, void *workspace, bool *supported) {
  Matmul outer = step->shape;
  MatmulBatch single = {.size = 1}, *largest = &single;
  for (int dim = 0; dim < outer.batch_rank; dim++)
    if (outer.batch[dim].size > largest->size)
      largest = &outer.batch[dim];
  MatmulBatch inner = *largest;
  largest->size = 1;

  *supported = true;
  for (int64_t index = 0; index < matmul_batch_count(&outer); index++)
    for (int64_t first = 0; *supported && first < inner.size; first += MOST_BATCHES) {
      MatmulBatch at = matmul_batch_offsets(&outer, index);
      int64_t c_offset = (at.c + first * inner.c) * dtype_bytes(step->c.type);
      BatchedGemm product = {
          step,
          {smaller(inner.size - first, MOST_BATCHES), inner.a, inner.b, inner.c},
          (const char *)step->a.data + (at.a + first * inner.a) * dtype_bytes(step->a.type),
          (const char *)step->b.data + (at.b + first * inner.b) * dtype_bytes(step->b.type),
          (char *)step->c.data + c_offset,
          addend ? addend + c_offset : NULL,
          bias};
      TRY(multiply(gpu, &product, workspace, supported));
    }
  return NULL;
}

static ShardcStatus fill_with_bias(Queue *queue, const MatmulStep *step) {
  int64_t elements = matmul_batch_count(&step->shape) * step->shape.m * step->shape.n;
  Box box = {.rank = 2,
             .size = {elements / step->bias_length, step->bias_length},
             .source_stride = {0, 1},
             .target_stride = {step->bias_length, 1}};
  BoxCopies copies = {0};
  TRY(copies_add(queue, &copies, step->c.data, step->addend.data, &box, dtype_bytes(step->c.type)));
  return copies_flush(queue, &copies);
}

static ShardcStatus multiply_alike(ShardcRank *rank, const MatmulStep *step) {
  Gpu *gpu = gpu_of(rank);
  void *workspace;
  TRY(queue_scratch(rank, &gpu->compute, WORKSPACE_BYTES, &workspace));
  const void *addend = step->addend_kind == ADDEND_FULL ? step->addend.data : NULL;
  bool supported = false;
  if (step->addend_kind == ADDEND_BIAS) {
    if (step->bias_length == step->shape.n)
      TRY(multiply_batches(gpu, step, NULL, step->addend.data, workspace, &supported));
    if (supported)
      return NULL;
    TRY(fill_with_bias(&gpu->compute, step));
    addend = step->c.data;
  }
  TRY(multiply_batches(gpu, step, addend, NULL, workspace, &supported));
  REQUIRE(supported, "cuBLASLt has no kernel for a %s product of %lld x %lld x %lld",
          dtype_name(step->a.type), (long long)step->shape.m, (long long)step->shape.n,
          (long long)step->shape.k);
  return NULL;
}

static ShardcStatus widen_operand(ShardcRank *rank, Buffer *operand, Matrix matrix, int64_t rows,
                                  int64_t columns, int64_t last_batch_offset) {
  if (operand->type == SHARDC_F32)
    return NULL;
  int64_t minor = matrix.transposed ? rows : columns, major = matrix.transposed ? columns : rows;
  int64_t count = last_batch_offset + (major - 1) * matrix.stride + minor;
  Queue *queue = &gpu_of(rank)->compute;
  Buffer narrow = *operand;
  operand->type = SHARDC_F32;
  TRY(queue_scratch(rank, queue, count * (int64_t)sizeof(float), &operand->data));
  return copy_widened(queue, operand->data, narrow, count);
}

// The library takes operands of one type.
static ShardcStatus cuda_matmul(ShardcRank *rank, const MatmulStep *step) {
  MatmulStep alike = *step;
  if (step->a.type != step->b.type) {
    const Matmul *shape = &step->shape;
    MatmulBatch last = matmul_batch_offsets(shape, matmul_batch_count(shape) - 1);
    TRY(widen_operand(rank, &alike.a, shape->a, shape->m, shape->k, last.a));
    TRY(widen_operand(rank, &alike.b, shape->b, shape->k, shape->n, last.b));
  }
  return multiply_alike(rank, &alike);
}

REGISTER_KERNEL(matmul, MatmulStep, cuda_matmul);
