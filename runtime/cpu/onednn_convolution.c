// Convolutions on oneDNN.
//
// A primitive is made for fixed sizes, and wants the kernel in a layout of its own. A Convolver is
// such a primitive together with the reorder between that layout and the caller's. Each thread
// keeps those that it used last, and oneDNN's own cache shares their code between threads.
#include "runtime/cpu/onednn_calls.h"
#include "runtime/geometry/util.h"
#include "runtime/geometry/window.h"

#include <stdlib.h>
#include <string.h>

// A model with variable sizes needs new convolvers for each new size, so both caches are bounded.
enum {
  MOST_CONVOLVERS = 1024,           // of one thread
  MOST_CONVOLVER_BYTES = 128 << 20, // of one thread, as estimated
  // oneDNN's cache need only last until all threads have come to the same step.
  MOST_SHARED_PRIMITIVES = 64,
};
enum { WORKSPACE = CONV_TENSORS, CONVOLUTION_ARGUMENTS };

typedef struct {
  ConvolutionPiece piece;
  const_dnnl_primitive_desc_t plan;      // the convolution owns it
  dnnl_primitive_t convolution, reorder; // no reorder if the caller's layout is the primitive's
  dnnl_exec_arg_t arguments[CONVOLUTION_ARGUMENTS];
  dnnl_memory_t callers_kernel;
} Convolver;

typedef struct Convolvers {
  Convolver *all[MOST_CONVOLVERS]; // the one that was used last comes first
  int count;
  int64_t bytes;
  Scratch workspace, kernel;
  // What `kernel` holds: a kernel of this step, as this convolver wants it.
  const void *held_data;
  uint64_t held_step;
  const Convolver *held_for;
} Convolvers;

// ---- Making a convolver

// One spatial dimension is passed as two, for which oneDNN has more kernels. All pieces of a step
// have one rank, so that their kernels' layouts can be converted into each other.
static int first_dim(const ConvolutionShape *shape) {
  return shape->spatial_rank < MAX_RUNTIME_SPATIAL_DIMS;
}

static dnnl_data_type_t type_of_tensor(const ConvolutionPiece *piece, ConvolutionRole role) {
  return element_type(piece->is_bf16 && role != piece->shape.computed);
}

// With NULL strides, oneDNN chooses the layout.
static dnnl_status_t describe_kernel(Descriptor *kernel, const ConvolutionPiece *piece,
                                     const KernelStrides *given) {
  const ConvolutionShape *shape = &piece->shape;
  const KernelStrides *s = given ? given : &piece->kernel_strides;
  dnnl_dims_t sizes = {shape->groups, shape->outputs, shape->inputs};
  dnnl_dims_t strides = {s->output * shape->outputs, s->output, s->input};
  int rank = 3, first = shape->groups == 1;
  for (int d = first_dim(shape); d < MAX_RUNTIME_SPATIAL_DIMS; d++, rank++) {
    sizes[rank] = shape->dims[d].sizes[CONV_KERNEL];
    strides[rank] = s->dims[d];
  }
  dnnl_dims_t used_sizes = {0}, used_strides = {0};
  memcpy(used_sizes, sizes + first, (rank - first) * sizeof *sizes);
  memcpy(used_strides, strides + first, (rank - first) * sizeof *strides);
  dnnl_data_type_t type = type_of_tensor(piece, CONV_KERNEL);
  return given ? DESCRIBE(kernel, rank - first, used_sizes, type, used_strides)
               : DESCRIBE_BY_TAG(kernel, rank - first, used_sizes, type, dnnl_format_tag_any);
}

static dnnl_status_t describe_image(Descriptor *image, const ConvolutionPiece *piece,
                                    ConvolutionRole role) {
  const ConvolutionShape *shape = &piece->shape;
  dnnl_dims_t sizes = {shape->batch, feature_count(shape, role)};
  int rank = 2;
  for (int d = first_dim(shape); d < MAX_RUNTIME_SPATIAL_DIMS; d++)
    sizes[rank++] = shape->dims[d].sizes[role];
  return DESCRIBE_BY_TAG(image, rank, sizes, type_of_tensor(piece, role),
                         rank == 4 ? dnnl_nhwc : dnnl_ndhwc);
}

static dnnl_status_t draft_plan(dnnl_primitive_desc_t *plan, const ConvolutionPiece *piece,
                                dnnl_engine_t engine, OnednnConvolution *c,
                                dnnl_primitive_attr_t *attributes) {
  for (int d = first_dim(&piece->shape), i = 0; d < MAX_RUNTIME_SPATIAL_DIMS; d++, i++) {
    const ConvolutionDim *dim = &piece->shape.dims[d];
    int64_t reach = (dim->sizes[CONV_OUTPUT] - 1) * dim->stride + window_span(dim);
    c->strides[i] = dim->stride;
    c->gaps[i] = dim->dilation - 1;
    c->low[i] = dim->low;
    c->high[i] = larger(0, reach - dim->low - dim->sizes[CONV_INPUT]);
  }
  TRY_DNNL(describe_image(&c->tensors[CONV_INPUT], piece, CONV_INPUT));
  TRY_DNNL(describe_kernel(&c->tensors[CONV_KERNEL], piece, NULL));
  TRY_DNNL(describe_image(&c->tensors[CONV_OUTPUT], piece, CONV_OUTPUT));
  TRY_DNNL(dnnl_primitive_attr_create(attributes));
  TRY_DNNL(dnnl_primitive_attr_set_scratchpad_mode(*attributes, dnnl_scratchpad_mode_user));
  return plan_convolution(plan, c, *attributes, engine);
}

static dnnl_status_t make_plan(dnnl_primitive_desc_t *plan, const ConvolutionPiece *piece,
                               dnnl_engine_t engine) {
  OnednnConvolution c = {(ConvolutionRole)piece->shape.computed};
  dnnl_primitive_attr_t attributes = NULL;
  dnnl_status_t status = draft_plan(plan, piece, engine, &c, &attributes);
  dnnl_primitive_attr_destroy(attributes);
  for (int i = 0; i < CONV_TENSORS; i++)
    RELEASE(c.tensors[i]);
  return status;
}

// oneDNN's name for each tensor, by the one that is computed.
static const int ARGUMENTS[CONV_TENSORS][CONVOLUTION_ARGUMENTS] = {
    {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST, DNNL_ARG_SCRATCHPAD},
    {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST, DNNL_ARG_SCRATCHPAD},
    {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD},
};

static QueriedLayout wanted_layout(const Convolver *c, int tensor) {
  return dnnl_primitive_desc_query_md(c->plan, dnnl_query_exec_arg_md, c->arguments[tensor].arg);
}

// What is needed only while a reorder is made.
typedef struct {
  Descriptor strided;
  dnnl_primitive_desc_t packers_plan, plan;
  dnnl_post_ops_t post_ops;
  dnnl_primitive_attr_t attributes;
} ReorderSetup;

static dnnl_status_t draft_reorder(Convolver *c, dnnl_engine_t engine, ReorderSetup *setup) {
  const ConvolutionPiece *piece = &c->piece;
  QueriedLayout own = wanted_layout(c, CONV_KERNEL), callers;
  if (piece->packed_for.groups) {
    TRY_DNNL(make_plan(&setup->packers_plan, &(ConvolutionPiece){piece->packed_for, piece->is_bf16},
                       engine));
    callers = dnnl_primitive_desc_query_md(setup->packers_plan, dnnl_query_weights_md, 0);
  } else {
    TRY_DNNL(describe_kernel(&setup->strided, piece, &piece->kernel_strides));
    callers = HANDLE_OF(setup->strided);
  }
  if (dnnl_memory_desc_equal(own, callers) && !piece->accumulates)
    return dnnl_success;
  TRY_DNNL(dnnl_memory_create(&c->callers_kernel, callers, engine, DNNL_MEMORY_NONE));
  TRY_DNNL(dnnl_primitive_attr_create(&setup->attributes));
  TRY_DNNL(dnnl_post_ops_create(&setup->post_ops));
  if (piece->accumulates)
    TRY_DNNL(APPEND_SUM(setup->post_ops));
  TRY_DNNL(dnnl_primitive_attr_set_post_ops(setup->attributes, setup->post_ops));
  bool is_result = piece->shape.computed == CONV_KERNEL;
  TRY_DNNL(dnnl_reorder_primitive_desc_create(&setup->plan, is_result ? own : callers, engine,
                                              is_result ? callers : own, engine,
                                              setup->attributes));
  return dnnl_primitive_create(&c->reorder, setup->plan);
}

static dnnl_status_t build_convolver(Convolver *c, dnnl_engine_t engine) {
  dnnl_primitive_desc_t plan;
  TRY_DNNL(make_plan(&plan, &c->piece, engine));
  dnnl_status_t status = dnnl_primitive_create(&c->convolution, plan);
  dnnl_primitive_desc_destroy(plan);
  TRY_DNNL(status);
  TRY_DNNL(dnnl_primitive_get_primitive_desc(c->convolution, &c->plan));
  for (int i = 0; i < CONVOLUTION_ARGUMENTS; i++) {
    c->arguments[i].arg = ARGUMENTS[c->piece.shape.computed][i];
    TRY_DNNL(
        dnnl_memory_create(&c->arguments[i].memory, wanted_layout(c, i), engine, DNNL_MEMORY_NONE));
  }
  ReorderSetup setup = {0};
  status = draft_reorder(c, engine, &setup);
  dnnl_primitive_desc_destroy(setup.plan);
  dnnl_primitive_desc_destroy(setup.packers_plan);
  dnnl_primitive_attr_destroy(setup.attributes);
  dnnl_post_ops_destroy(setup.post_ops);
  RELEASE(setup.strided);
  return status;
}

static void convolver_free(Convolver *c) {
  dnnl_memory_destroy(c->callers_kernel);
  for (int i = 0; i < CONVOLUTION_ARGUMENTS; i++)
    dnnl_memory_destroy(c->arguments[i].memory);
  dnnl_primitive_destroy(c->reorder);
  dnnl_primitive_destroy(c->convolution);
  free(c);
}

// oneDNN does not tell. Beside its code, a primitive with windows has a table for each length of a
// run within a row.
static int64_t estimated_bytes(const ConvolutionShape *shape) {
  const ConvolutionDim *row = &shape->dims[MAX_RUNTIME_SPATIAL_DIMS - 1];
  bool has_tables = spatial_elements(shape, CONV_KERNEL) > 1;
  return (64 << 10) + (has_tables ? row->sizes[CONV_OUTPUT] << 10 : 0);
}

static void forget_oldest(Convolvers *known) {
  Convolver *oldest = known->all[--known->count];
  known->bytes -= estimated_bytes(&oldest->piece.shape);
  if (known->held_for == oldest)
    known->held_for = NULL;
  convolver_free(oldest);
}

static dnnl_status_t append_convolver(Convolvers *known, const ConvolutionPiece *piece,
                                      dnnl_engine_t engine) {
  int64_t bytes = estimated_bytes(&piece->shape);
  while (known->count == MOST_CONVOLVERS ||
         (known->count && known->bytes + bytes > MOST_CONVOLVER_BYTES))
    forget_oldest(known);
  if (!known->count)
    TRY_DNNL(dnnl_set_primitive_cache_capacity(MOST_SHARED_PRIMITIVES));
  Convolver *c = calloc(1, sizeof *c);
  if (!c)
    return dnnl_out_of_memory;
  c->piece = *piece;
  dnnl_status_t status = build_convolver(c, engine);
  if (status != dnnl_success) {
    convolver_free(c);
    return status;
  }
  known->all[known->count++] = c;
  known->bytes += bytes;
  return dnnl_success;
}

static dnnl_status_t find_convolver(Primitives *primitives, const ConvolutionPiece *piece,
                                    Convolver **found) {
  if (!primitives->convolvers && !(primitives->convolvers = calloc(1, sizeof(Convolvers))))
    return dnnl_out_of_memory;
  Convolvers *known = primitives->convolvers;
  int at = 0;
  while (at < known->count && memcmp(&known->all[at]->piece, piece, sizeof *piece) != 0)
    at++;
  if (at == known->count) {
    TRY_DNNL(append_convolver(known, piece, primitives->engine));
    at = known->count - 1;
  }
  *found = known->all[at];
  for (; at > 0; at--)
    known->all[at] = known->all[at - 1];
  known->all[0] = *found;
  return dnnl_success;
}

void convolvers_release(Convolvers *convolvers) {
  if (!convolvers)
    return;
  while (convolvers->count)
    forget_oldest(convolvers);
  scratch_release(&convolvers->workspace);
  scratch_release(&convolvers->kernel);
  free(convolvers);
}

// ---- Running one

static dnnl_status_t reserve(Scratch *scratch, QueriedLayout layout) {
  ShardcStatus status = scratch_reserve(scratch, (int64_t)dnnl_memory_desc_get_size(layout));
  if (!status)
    return dnnl_success;
  shardc_status_free(status);
  return dnnl_out_of_memory;
}

// Between the caller's kernel and the primitive's, in the direction in which the data flows.
static dnnl_status_t reorder_kernel(const Primitives *primitives, const Convolver *c, void *callers,
                                    void *own) {
  bool is_result = c->piece.shape.computed == CONV_KERNEL;
  dnnl_exec_arg_t arguments[] = {
      {is_result ? DNNL_ARG_TO : DNNL_ARG_FROM, c->callers_kernel},
      {is_result ? DNNL_ARG_FROM : DNNL_ARG_TO, c->arguments[CONV_KERNEL].memory}};
  TRY_DNNL(dnnl_memory_set_data_handle(arguments[0].memory, callers));
  TRY_DNNL(dnnl_memory_set_data_handle(arguments[1].memory, own));
  return dnnl_primitive_execute(c->reorder, primitives->stream, COUNT_OF(arguments), arguments);
}

// Makes the scratch kernel ready for the convolver, unless the piece before has left it so.
static dnnl_status_t prepare_kernel(Primitives *primitives, const Convolver *c,
                                    const ConvolutionCall *call) {
  Convolvers *known = primitives->convolvers;
  QueriedLayout layout = wanted_layout(c, CONV_KERNEL);
  void *kernel = call->data[CONV_KERNEL];
  if (known->held_for && known->held_step == call->step && known->held_data == kernel &&
      dnnl_memory_desc_equal(wanted_layout(known->held_for, CONV_KERNEL), layout))
    return dnnl_success;
  known->held_for = NULL;
  TRY_DNNL(reserve(&known->kernel, layout));
  if (c->piece.shape.computed == CONV_KERNEL)
    return dnnl_success;
  TRY_DNNL(reorder_kernel(primitives, c, kernel, known->kernel.data));
  known->held_for = c;
  known->held_step = call->step;
  known->held_data = kernel;
  return dnnl_success;
}

// Whether some offset of the kernel meets only padding.
static bool has_idle_offset(const ConvolutionShape *shape) {
  for (const ConvolutionDim *dim = shape->dims; dim < shape->dims + MAX_RUNTIME_SPATIAL_DIMS; dim++)
    for (int64_t offset = 0; offset < dim->sizes[CONV_KERNEL]; offset++) {
      int64_t shift = offset * dim->dilation - dim->low;
      int64_t first = larger(0, ceil_divide(-shift, dim->stride));
      if (first >= dim->sizes[CONV_OUTPUT] || first * dim->stride + shift >= dim->sizes[CONV_INPUT])
        return true;
    }
  return false;
}

static dnnl_status_t convolve(Primitives *primitives, const void *context) {
  const ConvolutionCall *call = context;
  Convolver *c;
  TRY_DNNL(find_convolver(primitives, &call->piece, &c));
  Convolvers *known = primitives->convolvers;
  if (c->reorder)
    TRY_DNNL(prepare_kernel(primitives, c, call));
  TRY_DNNL(reserve(&known->workspace, wanted_layout(c, WORKSPACE)));
  void *data[] = {call->data[CONV_INPUT], c->reorder ? known->kernel.data : call->data[CONV_KERNEL],
                  call->data[CONV_OUTPUT], known->workspace.data};
  // Some of oneDNN's kernels never write the gradient of such an offset.
  if (c->piece.shape.computed == CONV_KERNEL && has_idle_offset(&c->piece.shape)) {
    memset(data[CONV_KERNEL], 0, dnnl_memory_desc_get_size(wanted_layout(c, CONV_KERNEL)));
    memset(data[WORKSPACE], 0, dnnl_memory_desc_get_size(wanted_layout(c, WORKSPACE)));
  }
  for (int i = 0; i < CONVOLUTION_ARGUMENTS; i++)
    TRY_DNNL(dnnl_memory_set_data_handle(c->arguments[i].memory, data[i]));
  TRY_DNNL(dnnl_primitive_execute(c->convolution, primitives->stream, CONVOLUTION_ARGUMENTS,
                                  c->arguments));
  if (c->reorder && c->piece.shape.computed == CONV_KERNEL)
    TRY_DNNL(reorder_kernel(primitives, c, call->data[CONV_KERNEL], known->kernel.data));
  return dnnl_stream_wait(primitives->stream);
}

ShardcStatus onednn_convolve(Primitives **primitives, const ConvolutionCall *call) {
  return onednn_run(primitives, convolve, call);
}

typedef struct {
  const ConvolutionPiece *piece;
  void *target, *source;
  bool *is_packed;
} KernelPacking;

static dnnl_status_t pack(Primitives *primitives, const void *context) {
  const KernelPacking *p = context;
  Convolver *c;
  TRY_DNNL(find_convolver(primitives, p->piece, &c));
  size_t bytes = kernel_elements(&p->piece->shape) * (p->piece->is_bf16 ? 2 : 4);
  *p->is_packed = c->reorder && dnnl_memory_desc_get_size(wanted_layout(c, CONV_KERNEL)) == bytes;
  if (*p->is_packed)
    TRY_DNNL(reorder_kernel(primitives, c, p->source, p->target));
  return dnnl_stream_wait(primitives->stream);
}

ShardcStatus onednn_pack_kernel(Primitives **primitives, const ConvolutionPiece *piece,
                                void *target, void *source, bool *is_packed) {
  return onednn_run(primitives, pack, &(KernelPacking){piece, target, source, is_packed});
}
