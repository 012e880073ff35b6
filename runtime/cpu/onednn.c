// All use of oneDNN, for versions 2 and 3.
#include "runtime/cpu/onednn.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

// As in omp.h, which only a compiler with OpenMP installed has.
int omp_get_max_threads(void);
void omp_set_num_threads(int threads);

enum { MAX_PRIMITIVES = 4096 }; // past that, the cache starts afresh
enum { A, B, C, MATRICES };

typedef struct {
  dnnl_dims_t sizes, strides;
  int64_t type;
} MatrixShape;

typedef struct {
  MatrixShape matrices[MATRICES];
  int64_t accumulates;
} Shape;

typedef struct {
  Shape shape;
  dnnl_primitive_t primitive;
  dnnl_exec_arg_t arguments[MATRICES];
} Primitive;

struct Primitives {
  dnnl_engine_t engine;
  dnnl_stream_t stream;
  void *tree;
  int count;
};

#define TRY_DNNL(call)                                                                             \
  do {                                                                                             \
    dnnl_status_t status_of_call = (call);                                                         \
    if (status_of_call != dnnl_success)                                                            \
      return status_of_call;                                                                       \
  } while (0)

// ---- What differs between the versions

#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t Descriptor;
#define DESCRIBE dnnl_memory_desc_create_with_strides
#define HANDLE_OF(descriptor) (descriptor)
#define RELEASE(descriptor) dnnl_memory_desc_destroy(descriptor)
#define APPEND_SUM(post_ops) dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef)

static dnnl_status_t plan_matmul(dnnl_primitive_desc_t *plan, const Descriptor *matrices,
                                 dnnl_primitive_attr_t attributes, dnnl_engine_t engine) {
  return dnnl_matmul_primitive_desc_create(plan, engine, matrices[A], matrices[B], NULL,
                                           matrices[C], attributes);
}
#else
typedef dnnl_memory_desc_t Descriptor;
#define DESCRIBE dnnl_memory_desc_init_by_strides
#define HANDLE_OF(descriptor) (&(descriptor))
#define RELEASE(descriptor) (void)0
#define APPEND_SUM(post_ops) dnnl_post_ops_append_sum(post_ops, 1)

static dnnl_status_t plan_matmul(dnnl_primitive_desc_t *plan, const Descriptor *matrices,
                                 dnnl_primitive_attr_t attributes, dnnl_engine_t engine) {
  dnnl_matmul_desc_t matmul;
  TRY_DNNL(dnnl_matmul_desc_init(&matmul, &matrices[A], &matrices[B], NULL, &matrices[C]));
  return dnnl_primitive_desc_create(plan, &matmul, attributes, engine, NULL);
}
#endif

// ---- Primitives

// What is needed only while a primitive is made.
typedef struct {
  Descriptor matrices[MATRICES];
  dnnl_post_ops_t post_ops;
  dnnl_primitive_attr_t attributes;
  dnnl_primitive_desc_t plan;
} Draft;

static dnnl_status_t draft_primitive(Primitive *primitive, dnnl_engine_t engine, Draft *draft) {
  static const int roles[MATRICES] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  for (int i = 0; i < MATRICES; i++) {
    const MatrixShape *matrix = &primitive->shape.matrices[i];
    TRY_DNNL(DESCRIBE(&draft->matrices[i], 2, matrix->sizes,
                      matrix->type == SHARDC_BF16 ? dnnl_bf16 : dnnl_f32, matrix->strides));
    primitive->arguments[i].arg = roles[i];
    TRY_DNNL(dnnl_memory_create(&primitive->arguments[i].memory, HANDLE_OF(draft->matrices[i]),
                                engine, DNNL_MEMORY_NONE));
  }
  TRY_DNNL(dnnl_primitive_attr_create(&draft->attributes));
  TRY_DNNL(dnnl_post_ops_create(&draft->post_ops));
  if (primitive->shape.accumulates)
    TRY_DNNL(APPEND_SUM(draft->post_ops));
  TRY_DNNL(dnnl_primitive_attr_set_post_ops(draft->attributes, draft->post_ops));
  TRY_DNNL(plan_matmul(&draft->plan, draft->matrices, draft->attributes, engine));
  return dnnl_primitive_create(&primitive->primitive, draft->plan);
}

static dnnl_status_t build_primitive(Primitive *primitive, dnnl_engine_t engine) {
  Draft draft = {0};
  dnnl_status_t status = draft_primitive(primitive, engine, &draft);
  dnnl_primitive_desc_destroy(draft.plan);
  dnnl_primitive_attr_destroy(draft.attributes);
  dnnl_post_ops_destroy(draft.post_ops);
  for (int i = 0; i < MATRICES; i++)
    RELEASE(draft.matrices[i]);
  return status;
}

static void destroy_primitive(void *node) {
  Primitive *primitive = node;
  for (int i = 0; i < MATRICES; i++)
    dnnl_memory_destroy(primitive->arguments[i].memory);
  dnnl_primitive_destroy(primitive->primitive);
  free(primitive);
}

static int compare_shapes(const void *a, const void *b) {
  return memcmp(a, b, sizeof(Shape));
}

static dnnl_status_t find_primitive(Primitives *cache, const Shape *shape, Primitive **result) {
  Primitive **found = tfind(shape, &cache->tree, compare_shapes);
  if (found) {
    *result = *found;
    return dnnl_success;
  }
  if (++cache->count > MAX_PRIMITIVES) {
    tdestroy(cache->tree, destroy_primitive);
    cache->tree = NULL;
    cache->count = 1;
  }
  Primitive *primitive = *result = calloc(1, sizeof *primitive);
  if (!primitive)
    return dnnl_out_of_memory;
  primitive->shape = *shape;
  dnnl_status_t status = build_primitive(primitive, cache->engine);
  if (status == dnnl_success && !tsearch(primitive, &cache->tree, compare_shapes))
    status = dnnl_out_of_memory;
  if (status != dnnl_success)
    destroy_primitive(primitive);
  return status;
}

static MatrixShape shape_of(View view, int64_t rows, int64_t columns) {
  return (MatrixShape){{rows, columns}, {view.row_stride, view.column_stride}, view.type};
}

static dnnl_status_t multiply(Primitives *cache, const Product *p) {
  if (!cache->engine)
    TRY_DNNL(dnnl_engine_create(&cache->engine, dnnl_cpu, 0));
  if (!cache->stream)
    TRY_DNNL(dnnl_stream_create(&cache->stream, cache->engine, dnnl_stream_default_flags));
  View c = {p->c, SHARDC_F32, p->c_stride, 1};
  Shape shape = {{shape_of(p->a, p->m, p->k), shape_of(p->b, p->k, p->n), shape_of(c, p->m, p->n)},
                 p->addend != NULL};
  Primitive *primitive;
  TRY_DNNL(find_primitive(cache, &shape, &primitive));
  const void *data[MATRICES] = {p->a.data, p->b.data, p->c};
  for (int i = 0; i < MATRICES; i++)
    TRY_DNNL(dnnl_memory_set_data_handle(primitive->arguments[i].memory, (void *)data[i]));
  for (int64_t row = 0; p->addend && p->addend != p->c && row < p->m; row++)
    memcpy(p->c + row * p->c_stride, p->addend + row * p->addend_stride, p->n * sizeof(float));
  TRY_DNNL(
      dnnl_primitive_execute(primitive->primitive, cache->stream, MATRICES, primitive->arguments));
  return dnnl_stream_wait(cache->stream);
}

ShardcStatus onednn_multiply(Primitives **primitives, const Product *product) {
  if (!*primitives && !(*primitives = calloc(1, sizeof **primitives)))
    return status_no_memory();
  // The pool divides the work. The setting is this thread's, which may be the caller's.
  int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  dnnl_status_t status = multiply(*primitives, product);
  omp_set_num_threads(threads);
  REQUIRE(status == dnnl_success, "oneDNN failed: %s", dnnl_status2str(status));
  return NULL;
}

void onednn_release(Primitives *primitives) {
  if (!primitives)
    return;
  tdestroy(primitives->tree, destroy_primitive);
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
