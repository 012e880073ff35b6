// cuBLASLt: D = alpha op(A) op(B) + beta C, plus a bias, on column-major batches.
#include "test/cuda/emulator/emulator.h"

#include <cublasLt.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

using namespace emulator;

namespace {

// Each attribute is set with the size of its documented type.
struct Attributes {
  std::map<int, uint64_t> values;

  cublasStatus_t set(int attribute, const void *value, size_t bytes, size_t documented_bytes) {
    require(bytes == documented_bytes, "cuBLASLt attribute %d takes %zu bytes, not %zu", attribute,
            documented_bytes, bytes);
    memcpy(&(values[attribute] = 0), value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }
  uint64_t get(int attribute, uint64_t otherwise) const {
    auto found = values.find(attribute);
    return found == values.end() ? otherwise : found->second;
  }
};

struct Matrix : Attributes {
  cudaDataType type;
  int64_t rows, columns, leading;

  int64_t batches() const {
    return (int64_t)get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1);
  }
  int64_t batch_stride() const {
    return (int64_t)get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0);
  }
  int64_t at(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride() + column * leading + row;
  }
  size_t bytes() const {
    return (at(batches() - 1, rows - 1, columns - 1) + 1) * type_bytes(type);
  }
};

struct Operation : Attributes {
  cudaDataType scale;
  const void *bias = nullptr;

  bool transposes(int attribute) const {
    return get(attribute, CUBLAS_OP_N) == CUBLAS_OP_T;
  }
  bool adds_bias() const {
    return get(CUBLASLT_MATMUL_DESC_EPILOGUE, 0) == CUBLASLT_EPILOGUE_BIAS;
  }
};

// What the heuristic was told, which the chosen algorithm relies on.
struct Algorithm {
  uint64_t alignments[4], workspace_bytes, shape;
};

template <class T, class Handle> T &as(Handle handle) {
  return *reinterpret_cast<T *>(handle);
}

uint64_t shape_of(const Matrix &a, const Matrix &d) {
  return ((a.rows * 1000003 + a.columns) * 1000003 + d.rows) * 1000003 + d.columns;
}

void require_shapes(const Operation &operation, const Matrix &a, const Matrix &b, const Matrix &c,
                    const Matrix &d) {
  bool flip_a = operation.transposes(CUBLASLT_MATMUL_DESC_TRANSA);
  bool flip_b = operation.transposes(CUBLASLT_MATMUL_DESC_TRANSB);
  require((flip_a ? a.columns : a.rows) == d.rows && (flip_b ? b.rows : b.columns) == d.columns &&
              (flip_a ? a.rows : a.columns) == (flip_b ? b.columns : b.rows) && c.rows == d.rows &&
              c.columns == d.columns,
          "cuBLASLt matrices do not fit together");
  for (const Matrix *matrix : {&a, &b, &c})
    require(matrix->batches() == d.batches(), "cuBLASLt batch counts differ");
}

// Each column of op(M), or each row, as contiguous f32.
std::vector<double> lines_of(const Matrix &matrix, const void *data, int64_t batch, bool columns) {
  std::vector<double> lines(matrix.rows * matrix.columns);
  for (int64_t column = 0; column < matrix.columns; column++)
    for (int64_t row = 0; row < matrix.rows; row++)
      lines[columns ? column * matrix.rows + row : row * matrix.columns + column] =
          load_float(matrix.type, data, matrix.at(batch, row, column));
  return lines;
}

template <class Sum> Sum dot(const double *x, const double *y, int64_t count) {
  Sum sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; i++)
    sum += x[i] * y[i];
  return sum;
}

} // namespace

struct cublasLtContext {
  int device;
};

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  require_no_capture("cublasLtCreate");
  *handle = new cublasLtContext{current_device()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  finish_device();
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t) {
  return "emulated error";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  require(rows >= 1 && columns >= 1 && leading >= (int64_t)rows,
          "a cuBLASLt matrix of %lu x %lu with leading dimension %ld", rows, columns, leading);
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(
      new Matrix{{}, type, (int64_t)rows, (int64_t)columns, leading});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t bytes) {
  bool count = attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
  require(count || attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          "layout attribute %d is not emulated", attribute);
  return as<Matrix>(layout).set(attribute, value, bytes, count ? 4 : 8);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete &as<Matrix>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  require((compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F) ||
              (compute == CUBLAS_COMPUTE_64F && scale == CUDA_R_64F),
          "a matmul that is not exact f32 or f64");
  auto *created = new Operation;
  created->scale = scale;
  *operation = reinterpret_cast<cublasLtMatmulDesc_t>(created);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
  bool pointer = attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER;
  require(pointer || attribute == CUBLASLT_MATMUL_DESC_TRANSA ||
              attribute == CUBLASLT_MATMUL_DESC_TRANSB ||
              attribute == CUBLASLT_MATMUL_DESC_EPILOGUE,
          "matmul attribute %d is not emulated", attribute);
  if (pointer)
    as<Operation>(operation).bias = *static_cast<const void *const *>(value);
  return as<Operation>(operation).set(attribute, value, bytes, pointer ? 8 : 4);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  delete &as<Operation>(operation);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  *preference = reinterpret_cast<cublasLtMatmulPreference_t>(new Attributes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
  return as<Attributes>(preference)
      .set(attribute, value, bytes, attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  delete &as<Attributes>(preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                               cublasLtMatrixLayout_t a_layout, cublasLtMatrixLayout_t b_layout,
                               cublasLtMatrixLayout_t c_layout, cublasLtMatrixLayout_t d_layout,
                               cublasLtMatmulPreference_t preference, int,
                               cublasLtMatmulHeuristicResult_t results[], int *count) {
  const Matrix &a = as<Matrix>(a_layout), &b = as<Matrix>(b_layout);
  const Matrix &c = as<Matrix>(c_layout), &d = as<Matrix>(d_layout);
  const Attributes &wishes = as<Attributes>(preference);
  require_shapes(as<Operation>(operation), a, b, c, d);
  uint64_t schemes =
      wishes.get(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_MASK);
  require((schemes & ~uint64_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}) == 0,
          "split sums may be rounded to the output's type");
  *count = 0;
  // Which epilogues exist is the library's choice. This one has no bias for mixed types.
  bool widens = d.type == CUDA_R_32F && !as<Operation>(operation).adds_bias();
  if (a.type != b.type || c.type != d.type || (d.type != a.type && !widens))
    return CUBLAS_STATUS_NOT_SUPPORTED;

  Algorithm algorithm{{wishes.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 256),
                       wishes.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 256),
                       wishes.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 256),
                       wishes.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 256)},
                      wishes.get(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0),
                      shape_of(a, d)};
  static_assert(sizeof algorithm <= sizeof results->algo);
  *results = {};
  memcpy(&results->algo, &algorithm, sizeof algorithm);
  results->workspaceSize = algorithm.workspace_bytes;
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void *alpha_pointer, const void *a_data,
                              cublasLtMatrixLayout_t a_layout, const void *b_data,
                              cublasLtMatrixLayout_t b_layout, const void *beta_pointer,
                              const void *c_data, cublasLtMatrixLayout_t c_layout, void *d_data,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
  auto lock = enter();
  Operation operation = as<Operation>(description);
  Matrix a = as<Matrix>(a_layout), b = as<Matrix>(b_layout);
  Matrix c = as<Matrix>(c_layout), d = as<Matrix>(d_layout);
  double alpha = load_float(operation.scale, alpha_pointer, 0);
  double beta = load_float(operation.scale, beta_pointer, 0);
  bool is_f64 = operation.scale == CUDA_R_64F;
  require(is_f64 == (a.type == CUDA_R_64F), "a compute type that does not fit the matrices");
  Algorithm algorithm;
  memcpy(&algorithm, algo, sizeof algorithm);

  require(handle->device == current_device(), "a cuBLASLt handle of another device");
  require_shapes(operation, a, b, c, d);
  require(algorithm.shape == shape_of(a, d), "an algorithm that was chosen for another shape");
  const void *data[] = {a_data, b_data, c_data, d_data};
  const Matrix *matrices[] = {&a, &b, &c, &d};
  for (int i = 0; i < 4; i++) {
    require_device_range(data[i], matrices[i]->bytes(), "cublasLtMatmul");
    require((uintptr_t)data[i] % algorithm.alignments[i] == 0,
            "matrix %c is less aligned than the heuristic was told", 'A' + i);
    require(i == 3 || !overlap(data[i], matrices[i]->bytes(), d_data, d.bytes()) ||
                (i == 2 && (c_data != d_data || c_layout == d_layout)),
            "matrix %c overlaps the result", 'A' + i);
  }
  if (operation.adds_bias())
    require_device_range(operation.bias, d.rows * type_bytes(d.type), "the bias");
  require_device_range(workspace, workspace_bytes, "the workspace");
  require(workspace_bytes >= algorithm.workspace_bytes && (uintptr_t)workspace % 256 == 0,
          "the workspace is too small, or not aligned to 256 bytes");

  enqueue(stream, [=] {
    bool flip_a = operation.transposes(CUBLASLT_MATMUL_DESC_TRANSA);
    bool flip_b = operation.transposes(CUBLASLT_MATMUL_DESC_TRANSB);
    int64_t depth = flip_a ? a.rows : a.columns;
    memset(workspace, 0xff, std::min<size_t>(workspace_bytes, 4096));
    for (int64_t batch = 0; batch < d.batches(); batch++) {
      std::vector<double> rows = lines_of(a, a_data, batch, flip_a);
      std::vector<double> columns = lines_of(b, b_data, batch, !flip_b);
      for (int64_t j = 0; j < d.columns; j++)
        for (int64_t i = 0; i < d.rows; i++) {
          const double *x = &rows[i * depth], *y = &columns[j * depth];
          double sum = alpha * (is_f64 ? dot<double>(x, y, depth) : dot<float>(x, y, depth));
          if (beta != 0)
            sum += beta * load_float(c.type, c_data, c.at(batch, i, j));
          if (operation.adds_bias())
            sum += load_float(d.type, operation.bias, i);
          store_float(d.type, d_data, d.at(batch, i, j), sum);
        }
    }
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}
