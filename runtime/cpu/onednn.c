// How oneDNN is called, and its matrix products.
//
// A primitive that is made for fixed sizes holds about 160 KB of generated code, and a model with
// variable sizes would need thousands. So these primitives learn their sizes only when they run,
// and a few of them serve all products.
#include "runtime/cpu/onednn_calls.h"
#include "runtime/geometry/util.h"

#include <dnnl_debug.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

// As in omp.h, which only a compiler with OpenMP installed has.
int omp_get_max_threads(void);
void omp_set_num_threads(int threads);

enum { A, B, C, MATRICES };

// All that a primitive is made for.
typedef struct {
  bool is_bf16, transposes_a, transposes_b, accumulates;
} Variant;

// ---- Primitives

// What is needed only while a primitive is made.
typedef struct {
  Descriptor matrices[MATRICES];
  dnnl_post_ops_t post_ops;
  dnnl_primitive_attr_t attributes;
  dnnl_primitive_desc_t plan;
} PrimitiveSetup;

static dnnl_status_t describe_any_size(Descriptor *matrix, bool is_bf16, bool is_transposed) {
  dnnl_dims_t sizes = {DNNL_RUNTIME_DIM_VAL, DNNL_RUNTIME_DIM_VAL};
  dnnl_dims_t strides = {DNNL_RUNTIME_DIM_VAL, DNNL_RUNTIME_DIM_VAL};
  strides[!is_transposed] = 1;
  return DESCRIBE(matrix, 2, sizes, element_type(is_bf16), strides);
}

static dnnl_status_t draft_primitive(Variant variant, dnnl_engine_t engine, PrimitiveSetup *setup) {
  TRY_DNNL(describe_any_size(&setup->matrices[A], variant.is_bf16, variant.transposes_a));
  TRY_DNNL(describe_any_size(&setup->matrices[B], variant.is_bf16, variant.transposes_b));
  TRY_DNNL(describe_any_size(&setup->matrices[C], false, false));
  TRY_DNNL(dnnl_primitive_attr_create(&setup->attributes));
  TRY_DNNL(dnnl_post_ops_create(&setup->post_ops));
  if (variant.accumulates)
    TRY_DNNL(APPEND_SUM(setup->post_ops));
  TRY_DNNL(dnnl_primitive_attr_set_post_ops(setup->attributes, setup->post_ops));
  return plan_matmul(&setup->plan, setup->matrices, setup->attributes, engine);
}

static dnnl_status_t build_primitive(Variant variant, dnnl_engine_t engine,
                                     dnnl_primitive_t *primitive) {
  PrimitiveSetup setup = {0};
  dnnl_status_t status = draft_primitive(variant, engine, &setup);
  if (status == dnnl_success)
    status = dnnl_primitive_create(primitive, setup.plan);
  dnnl_primitive_desc_destroy(setup.plan);
  dnnl_primitive_attr_destroy(setup.attributes);
  dnnl_post_ops_destroy(setup.post_ops);
  for (int i = 0; i < MATRICES; i++)
    RELEASE(setup.matrices[i]);
  return status;
}

static dnnl_status_t find_primitive(Primitives *all, const Gemm *p, dnnl_primitive_t *result) {
  Variant variant = {p->a.type == SHARDC_BF16, p->a.column_stride != 1, p->b.column_stride != 1,
                     p->addend != NULL};
  dnnl_primitive_t *primitive = &all->matmuls[8 * variant.is_bf16 + 4 * variant.transposes_a +
                                              2 * variant.transposes_b + variant.accumulates];
  if (!*primitive)
    TRY_DNNL(build_primitive(variant, all->engine, primitive));
  *result = *primitive;
  return dnnl_success;
}

// ---- Products

static dnnl_status_t wrap_matrix(dnnl_memory_t *memory, dnnl_engine_t engine, MatrixView view,
                                 int64_t rows, int64_t columns) {
  Descriptor matrix;
  TRY_DNNL(DESCRIBE(&matrix, 2, (dnnl_dims_t){rows, columns},
                    element_type(view.type == SHARDC_BF16),
                    (dnnl_dims_t){view.row_stride, view.column_stride}));
  dnnl_status_t status = dnnl_memory_create(memory, HANDLE_OF(matrix), engine, (void *)view.data);
  RELEASE(matrix);
  return status;
}

static dnnl_status_t multiply(Primitives *all, const Gemm *p, dnnl_exec_arg_t *arguments) {
  dnnl_primitive_t primitive;
  TRY_DNNL(find_primitive(all, p, &primitive));
  MatrixView c = {p->c, SHARDC_F32, p->c_stride, 1};
  TRY_DNNL(wrap_matrix(&arguments[A].memory, all->engine, p->a, p->m, p->k));
  TRY_DNNL(wrap_matrix(&arguments[B].memory, all->engine, p->b, p->k, p->n));
  TRY_DNNL(wrap_matrix(&arguments[C].memory, all->engine, c, p->m, p->n));
  for (int64_t row = 0; p->addend && p->addend != p->c && row < p->m; row++)
    memcpy(p->c + row * p->c_stride, p->addend + row * p->addend_stride, p->n * sizeof(float));
  TRY_DNNL(dnnl_primitive_execute(primitive, all->stream, MATRICES, arguments));
  return dnnl_stream_wait(all->stream);
}

static dnnl_status_t wrap_and_multiply(Primitives *all, const void *product) {
  dnnl_exec_arg_t arguments[MATRICES] = {{DNNL_ARG_SRC}, {DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST}};
  dnnl_status_t status = multiply(all, product, arguments);
  for (int i = 0; i < MATRICES; i++)
    dnnl_memory_destroy(arguments[i].memory);
  return status;
}

ShardcStatus onednn_multiply(Primitives **primitives, const Gemm *product) {
  return onednn_run(primitives, wrap_and_multiply, product);
}

// ---- Calls

static dnnl_status_t start_and_run(Primitives *all, OnednnWork *work, const void *context) {
  if (!all->engine)
    TRY_DNNL(dnnl_engine_create(&all->engine, dnnl_cpu, 0));
  if (!all->stream)
    TRY_DNNL(dnnl_stream_create(&all->stream, all->engine, dnnl_stream_default_flags));
  return work(all, context);
}

ShardcStatus onednn_run(Primitives **primitives, OnednnWork *work, const void *context) {
  if (!*primitives && !(*primitives = calloc(1, sizeof **primitives)))
    return status_no_memory();
  // The pool divides the work. The setting is this thread's, which may be the caller's.
  int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  // Some of oneDNN's kernels move the stack pointer to the start of a buffer on the heap. A
  // signal's handler, such as Python's for Ctrl-C, would then overwrite the memory below that
  // buffer.
  sigset_t all, blocked;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &blocked);
  dnnl_status_t status = start_and_run(*primitives, work, context);
  pthread_sigmask(SIG_SETMASK, &blocked, NULL);
  omp_set_num_threads(threads);
  REQUIRE(status == dnnl_success, "oneDNN failed: %s", dnnl_status2str(status));
  return NULL;
}

void onednn_release(Primitives *primitives) {
  if (!primitives)
    return;
  for (int i = 0; i < COUNT_OF(primitives->matmuls); i++)
    dnnl_primitive_destroy(primitives->matmuls[i]);
  convolvers_release(primitives->convolvers);
  dnnl_stream_destroy(primitives->stream);
  dnnl_engine_destroy(primitives->engine);
  free(primitives);
}

static bool takes_f32, takes_bf16;

// Its blocked kernels need AVX-512, and for bf16 that set's extension. Without them it is slower
// than the runtime's own code: in f32 by up to half, depending on the shape, and in bf16 many
// times.
__attribute__((constructor)) static void choose_types(void) {
  const char *choice = getenv("SHARDC_MATMUL");
  if (choice && strcmp(choice, "own") == 0)
    return;
  unsigned has = dnnl_get_effective_cpu_isa();
  takes_f32 = (has & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core ||
              (choice && strcmp(choice, "onednn") == 0);
  takes_bf16 = (has & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
}

bool onednn_takes(DType a, DType b) {
  return a == b && (a == SHARDC_F32 ? takes_f32 : a == SHARDC_BF16 && takes_bf16);
}
