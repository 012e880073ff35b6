// What the files that call oneDNN share, and all that differs between its versions 2 and 3.
#pragma once

#include "runtime/core/memory.h"
#include "runtime/cpu/onednn.h"

#include <dnnl.h>

struct Primitives {
  dnnl_engine_t engine;
  dnnl_stream_t stream;
  dnnl_primitive_t matmuls[16]; // by the bits of a variant; NULL until it is needed
  struct Convolvers *convolvers;
};

#define TRY_DNNL(call)                                                                             \
  do {                                                                                             \
    dnnl_status_t status_of_call = (call);                                                         \
    if (status_of_call != dnnl_success)                                                            \
      return status_of_call;                                                                       \
  } while (0)

// Runs `work` with the engine ready, and with oneDNN kept to the calling thread.
typedef dnnl_status_t OnednnWork(Primitives *primitives, const void *context);
SHARDC_MUST_USE ShardcStatus onednn_run(Primitives **primitives, OnednnWork *work,
                                        const void *context);
void convolvers_release(struct Convolvers *convolvers);

typedef struct {
  ConvolutionRole computed;
  dnnl_memory_desc_t tensors[CONV_TENSORS];
  dnnl_dims_t strides, gaps, low, high; // a kernel without dilation has gaps of 0
} OnednnConvolution;

// A Descriptor is a handle in version 3, and a struct in version 2. A query returns a
// QueriedLayout, which lives as long as the plan that was asked.
typedef dnnl_memory_desc_t Descriptor;

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t QueriedLayout;
#define DESCRIBE dnnl_memory_desc_create_with_strides
#define DESCRIBE_BY_TAG dnnl_memory_desc_create_with_tag
#define HANDLE_OF(descriptor) (descriptor)
#define RELEASE(descriptor) dnnl_memory_desc_destroy(descriptor)
#define APPEND_SUM(post_ops) dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef)

static inline dnnl_status_t plan_matmul(dnnl_primitive_desc_t *plan, const Descriptor *matrices,
                                        dnnl_primitive_attr_t attributes, dnnl_engine_t engine) {
  return dnnl_matmul_primitive_desc_create(plan, engine, matrices[0], matrices[1], NULL,
                                           matrices[2], attributes);
}

static inline dnnl_status_t plan_convolution(dnnl_primitive_desc_t *plan,
                                             const OnednnConvolution *c,
                                             dnnl_primitive_attr_t attributes,
                                             dnnl_engine_t engine) {
  const Descriptor *t = c->tensors;
  if (c->computed == CONV_INPUT)
    return dnnl_convolution_backward_data_primitive_desc_create(
        plan, engine, dnnl_convolution_direct, t[0], t[1], t[2], c->strides, c->gaps, c->low,
        c->high, NULL, attributes);
  if (c->computed == CONV_KERNEL)
    return dnnl_convolution_backward_weights_primitive_desc_create(
        plan, engine, dnnl_convolution_direct, t[0], t[1], NULL, t[2], c->strides, c->gaps, c->low,
        c->high, NULL, attributes);
  return dnnl_convolution_forward_primitive_desc_create(
      plan, engine, dnnl_forward_inference, dnnl_convolution_direct, t[0], t[1], NULL, t[2],
      c->strides, c->gaps, c->low, c->high, attributes);
}
#else
typedef const dnnl_memory_desc_t *QueriedLayout;
#define DESCRIBE dnnl_memory_desc_init_by_strides
#define DESCRIBE_BY_TAG dnnl_memory_desc_init_by_tag
#define HANDLE_OF(descriptor) (&(descriptor))
#define RELEASE(descriptor) (void)0
#define APPEND_SUM(post_ops) dnnl_post_ops_append_sum(post_ops, 1)

static inline dnnl_status_t plan_matmul(dnnl_primitive_desc_t *plan, const Descriptor *matrices,
                                        dnnl_primitive_attr_t attributes, dnnl_engine_t engine) {
  dnnl_matmul_desc_t matmul;
  TRY_DNNL(dnnl_matmul_desc_init(&matmul, &matrices[0], &matrices[1], NULL, &matrices[2]));
  return dnnl_primitive_desc_create(plan, &matmul, attributes, engine, NULL);
}

static inline dnnl_status_t plan_convolution(dnnl_primitive_desc_t *plan,
                                             const OnednnConvolution *c,
                                             dnnl_primitive_attr_t attributes,
                                             dnnl_engine_t engine) {
  const Descriptor *t = c->tensors;
  dnnl_convolution_desc_t op;
  if (c->computed == CONV_INPUT)
    TRY_DNNL(dnnl_dilated_convolution_backward_data_desc_init(
        &op, dnnl_convolution_direct, &t[0], &t[1], &t[2], c->strides, c->gaps, c->low, c->high));
  else if (c->computed == CONV_KERNEL)
    TRY_DNNL(dnnl_dilated_convolution_backward_weights_desc_init(
        &op, dnnl_convolution_direct, &t[0], &t[1], NULL, &t[2], c->strides, c->gaps, c->low,
        c->high));
  else
    TRY_DNNL(dnnl_dilated_convolution_forward_desc_init(
        &op, dnnl_forward_inference, dnnl_convolution_direct, &t[0], &t[1], NULL, &t[2], c->strides,
        c->gaps, c->low, c->high));
  return dnnl_primitive_desc_create(plan, &op, attributes, engine, NULL);
}
#endif

static inline dnnl_data_type_t element_type(bool is_bf16) {
  return is_bf16 ? dnnl_bf16 : dnnl_f32;
}
