// Runs the pieces of a convolution on the pool. oneDNN computes each on one thread, in f32, and the
// epilogue reads it from the cache.
#include "runtime/cpu/convolution_pieces.h"
#include "runtime/cpu/onednn.h"
#include "runtime/cpu/vector/kernels.h"

#include <stdlib.h>

// ---- The epilogue

enum { EPILOGUE_VECTORS = 4 };

INLINE Floats load_term(const EpilogueStep *step, int64_t index, int lanes) {
  Buffer term = step->term;
  return term.type == SHARDC_F32    ? load_as(SHARDC_F32, term.data, index, lanes)
         : term.type == SHARDC_BF16 ? load_as(SHARDC_BF16, term.data, index, lanes)
                                    : load_as(SHARDC_F16, term.data, index, lanes);
}

// NaN wins in a maximum and in a minimum.
INLINE Floats apply_step(EpilogueOp op, Floats x, Floats term) {
  switch (op) {
  case EPILOGUE_ADD:
    return x + term;
  case EPILOGUE_SUB:
    return x - term;
  case EPILOGUE_MUL:
    return x * term;
  case EPILOGUE_MAX:
    return choose(x != x, x, maximum(x, term));
  default:
    return choose(x != x, x, minimum(x, term));
  }
}

INLINE void finish_vectors(int vectors, int lanes, const ConvolutionStep *step, const float *sums,
                           float *target, int64_t pixel, int64_t feature) {
  Floats x[EPILOGUE_VECTORS], terms[EPILOGUE_VECTORS];
  UNROLLED (int v = 0; v < vectors; v++)
    x[v] = load(sums + v * LANES, lanes);
  for (const EpilogueStep *s = step->epilogue; s < step->epilogue + step->epilogue_count; s++) {
    if (s->feature_stride)
      UNROLLED (int v = 0; v < vectors; v++)
        terms[v] = load_term(s, pixel * s->pixel_stride + feature + v * LANES, lanes);
    else
      UNROLLED (int v = 0; v < vectors; v++)
        terms[v] = splat(float_at(s->term.data, s->term.type, 0));
    UNROLLED (int v = 0; v < vectors; v++)
      x[v] = apply_step(s->op, x[v], terms[v]);
  }
  UNROLLED (int v = 0; v < vectors; v++)
    store(target + v * LANES, x[v], lanes);
}

// Applies the epilogue to the sums of a box, and writes them to the result.
static void finish_box(const ConvolutionStep *step, float *sums, const PixelBox *box,
                       const PixelBox *whole) {
  Buffer result = step->tensors[step->shape.computed];
  int64_t stride = whole->features.count, first = box->features.start, count = box->features.count;
  int64_t start = box_offset(box, whole) / stride;
  for (int64_t pixel = start; pixel < start + box_pixels(box); pixel++, sums += count) {
    float *target = floats_for(result, pixel * stride + first, sums);
    int64_t at = 0;
    for (; at + EPILOGUE_VECTORS * LANES <= count; at += EPILOGUE_VECTORS * LANES)
      finish_vectors(EPILOGUE_VECTORS, LANES, step, sums + at, target + at, pixel, first + at);
    for (; at + LANES <= count; at += LANES)
      finish_vectors(1, LANES, step, sums + at, target + at, pixel, first + at);
    if (at < count)
      finish_vectors(1, (int)(count - at) % LANES, step, sums + at, target + at, pixel, first + at);
    if (result.type != SHARDC_F32)
      write_floats(result, pixel * stride + first, count, target);
  }
}

// ---- Pieces

typedef struct {
  const ConvolutionStep *step;
  ConvolutionCuts cuts;
  DType type;                         // in which oneDNN takes the operands
  Buffer kernel;                      // in that type; for its gradient, the first part's f32 sums
  const ConvolutionShape *packed_for; // or NULL
  uint64_t number;                    // of the step
  // A worker's scratch has room for a box of the input and of the output at these offsets, and
  // after them for a second box of the result.
  int64_t rooms[CONV_TENSORS], spare_room;
  int64_t parts;      // of a kernel's gradient, each a sum over some of the pieces
  float *other_parts; // the sums of all parts but the first
} ConvolutionJob;

// For the gradient of a bf16 kernel, oneDNN 2.6 and 3.12 get some sums wrong if the windows are
// dilated or lie mostly in the padding. Those are computed in f32.
static bool stays_bf16(const ConvolutionShape *shape) {
  for (int d = 0; d < MAX_RUNTIME_SPATIAL_DIMS && shape->computed == CONV_KERNEL; d++) {
    const ConvolutionDim *dim = &shape->dims[d];
    int64_t width = dim->sizes[CONV_KERNEL], length = dim->sizes[CONV_INPUT];
    int64_t high = (dim->sizes[CONV_OUTPUT] - 1) * dim->stride + width - dim->low - length;
    if (dim->dilation > 1 || length < width || 2 * larger(dim->low, high) > width)
      return false;
  }
  return onednn_takes(SHARDC_BF16, SHARDC_BF16);
}

static ConvolutionJob plan_job(const ShardcRank *rank, const ConvolutionStep *step) {
  DType type = step->tensors[convolution_operand_role(step->shape.computed, 0)].type;
  const ConvolutionShape *shape = &step->shape;
  int64_t products = shape->batch * spatial_elements(shape, CONV_OUTPUT) * kernel_elements(shape);
  return (ConvolutionJob){step, cut_convolution(shape, threads_for(rank, products / LANES)),
                          type == SHARDC_BF16 && stays_bf16(shape) ? type : SHARDC_F32,
                          step->tensors[CONV_KERNEL]};
}

// Where a block of the features starts in the kernel.
static int64_t block_offset(const ConvolutionJob *job, int64_t block) {
  const KernelStrides *strides = &job->step->kernel_strides;
  if (job->packed_for)
    return block * kernel_elements(job->packed_for);
  return block * job->cuts.block * (job->cuts.cut == CONV_INPUT ? strides->input : strides->output);
}

static ConvolutionPiece onednn_piece(const ConvolutionJob *job, const Piece *piece) {
  return (ConvolutionPiece){piece->shape, job->type == SHARDC_BF16, false,
                            job->step->kernel_strides,
                            job->packed_for ? *job->packed_for : (ConvolutionShape){0}};
}

static float *room_for(const ConvolutionJob *job, ConvolutionRole role, const Worker *worker) {
  return (float *)worker->scratch.data + job->rooms[role];
}

// An operand's box as a dense tensor of the job's type. It is a copy only if it has to be.
static void *take_box(const ConvolutionJob *job, const Piece *piece, ConvolutionRole role,
                      const Worker *worker) {
  Buffer tensor = job->step->tensors[role];
  PixelBox whole = whole_box(&job->cuts.shape, role);
  const PixelBox *box = &piece->boxes[role];
  if (tensor.type == job->type && box_is_dense(box, &whole))
    return element_at(tensor.data, tensor.type, box_offset(box, &whole));
  Buffer copy = {room_for(job, role, worker), job->type};
  copy_box(box, copy, box, tensor, &whole);
  return copy.data;
}

static ShardcStatus convolve_piece(const ConvolutionJob *job, int64_t block, const Piece *piece,
                                   float *sums, Worker *worker) {
  ConvolutionRole cut = job->cuts.cut, other = cut == CONV_INPUT ? CONV_OUTPUT : CONV_INPUT;
  ConvolutionCall call = {onednn_piece(job, piece), .step = job->number};
  call.data[cut] = sums;
  call.data[other] = take_box(job, piece, other, worker);
  call.data[CONV_KERNEL] = element_at(job->kernel.data, job->type, block_offset(job, block));
  return onednn_convolve(&worker->primitives, &call);
}

static ShardcStatus compute_pieces(const void *context, Span items, Worker *worker) {
  const ConvolutionJob *job = context;
  const ConvolutionCuts *cuts = &job->cuts;
  Buffer result = job->step->tensors[cuts->cut];
  PixelBox whole = whole_box(&cuts->shape, cuts->cut);
  EACH_ITEM (item, items) {
    int64_t block = item / cuts->count;
    Piece piece = piece_at(cuts, block, item % cuts->count);
    const PixelBox *wanted = &piece.wanted, *met = &piece.boxes[cuts->cut];
    bool is_direct = !job->step->epilogue_count && result.type == SHARDC_F32 && cuts->blocks == 1;
    float *sums = is_direct ? (float *)result.data + box_offset(wanted, &whole)
                            : room_for(job, cuts->cut, worker);
    bool is_all_met = !piece.is_empty && box_pixels(met) == box_pixels(wanted);
    float *met_sums = is_all_met ? sums : (float *)worker->scratch.data + job->spare_room;
    if (!is_all_met)
      memset(sums, 0, box_pixels(wanted) * cuts->block * sizeof(float));
    if (!piece.is_empty)
      TRY(convolve_piece(job, block, &piece, met_sums, worker));
    if (!piece.is_empty && !is_all_met)
      copy_box(met, (Buffer){sums, SHARDC_F32}, wanted, (Buffer){met_sums, SHARDC_F32}, met);
    if (!is_direct)
      finish_box(job->step, sums, wanted, &whole);
  }
  return NULL;
}

// ---- The kernel's gradient

static float *part_sums(const ConvolutionJob *job, int64_t part) {
  return part ? job->other_parts + (part - 1) * kernel_elements(&job->cuts.shape)
              : job->kernel.data;
}

// Where the input is padded in depth, oneDNN 2.6 may crash or give a wrong gradient. So it gets a
// copy that has those zeros.
static void *take_padded_input(const ConvolutionJob *job, Piece *piece, const Worker *worker) {
  ConvolutionDim *depth = &piece->shape.dims[0];
  int64_t reach = (depth->sizes[CONV_OUTPUT] - 1) * depth->stride + window_span(depth);
  if (!depth->low && reach <= depth->sizes[CONV_INPUT])
    return take_box(job, piece, CONV_INPUT, worker);
  const PixelBox *box = &piece->boxes[CONV_INPUT];
  PixelBox padded = *box, whole = whole_box(&job->cuts.shape, CONV_INPUT);
  depth->sizes[CONV_INPUT] = larger(reach, depth->low + depth->sizes[CONV_INPUT]);
  padded.dims[0] = (Span){box->dims[0].start - depth->low, depth->sizes[CONV_INPUT]};
  depth->low = 0;
  Buffer copy = {room_for(job, CONV_INPUT, worker), job->type};
  memset(copy.data, 0, box_pixels(&padded) * padded.features.count * dtype_bytes(job->type));
  copy_box(box, copy, &padded, job->step->tensors[CONV_INPUT], &whole);
  return copy.data;
}

// An item adds up one part's pieces for one block, in order.
static ShardcStatus sum_pieces(const void *context, Span items, Worker *worker) {
  const ConvolutionJob *job = context;
  EACH_ITEM (item, items) {
    int64_t block = item / job->parts, part = item % job->parts, count = job->cuts.count;
    bool accumulates = false;
    for (int64_t i = count * part / job->parts; i < count * (part + 1) / job->parts; i++) {
      Piece piece = piece_at(&job->cuts, block, i);
      if (piece.is_empty)
        continue;
      void *input = take_padded_input(job, &piece, worker);
      ConvolutionCall call = {onednn_piece(job, &piece),
                              {input, part_sums(job, part) + block_offset(job, block),
                               take_box(job, &piece, CONV_OUTPUT, worker)},
                              job->number};
      call.piece.accumulates = accumulates;
      TRY(onednn_convolve(&worker->primitives, &call));
      accumulates = true;
    }
  }
  return NULL;
}

static ShardcStatus add_parts(const void *context, Span elements, Worker *worker) {
  (void)worker;
  const ConvolutionJob *job = context;
  float *total = part_sums(job, 0) + elements.start;
  for (int64_t part = 1; part < job->parts; part++) {
    const float *sums = part_sums(job, part) + elements.start;
    EACH_VECTOR(elements.count,
                store(total + at, load(total + at, lanes) + load(sums + at, lanes), lanes));
  }
  write_floats(job->step->tensors[CONV_KERNEL], elements.start, elements.count, total);
  return NULL;
}

// Whether some piece meets only padding. A part might then write nothing.
static bool has_empty_piece(const ConvolutionCuts *cuts) {
  for (int64_t band = 0; band < cuts->bands; band++)
    if (piece_at(cuts, 0, band).is_empty)
      return true;
  return !cuts->count;
}

// Each part needs memory for a whole kernel, so there are only as many as keep the threads busy.
static ShardcStatus compute_kernel_gradient(ShardcRank *rank, ConvolutionJob *job, Job pieces) {
  WorkerPool *pool = rank->device;
  const ConvolutionCuts *cuts = &job->cuts;
  int threads = threads_for(rank, pieces.work);
  int64_t elements = kernel_elements(&cuts->shape);
  job->parts = 1;
  while (job->parts < cuts->count && job->parts * cuts->blocks % threads &&
         job->parts * cuts->blocks < 4 * threads)
    job->parts++;
  while (2 * job->parts <= cuts->count &&
         pieces.work / (job->parts * cuts->blocks) > MOST_WORK_PER_CHUNK)
    job->parts *= 2;
  bool narrows = job->kernel.type != SHARDC_F32;
  TRY(scratch_reserve(&pool->shared,
                      (job->parts - 1 + narrows) * elements * (int64_t)sizeof(float)));
  job->other_parts = pool->shared.data;
  if (narrows)
    job->kernel = (Buffer){job->other_parts + (job->parts - 1) * elements, SHARDC_F32};
  for (int64_t part = has_empty_piece(cuts) ? 0 : job->parts; part < job->parts; part++)
    memset(part_sums(job, part), 0, elements * sizeof(float));
  pieces.task = sum_pieces;
  pieces.items = cuts->blocks * job->parts;
  TRY(run_job(rank, pieces));
  return job->parts > 1 || narrows
             ? run_job(rank, (Job){add_parts, job, elements, elements * job->parts})
             : NULL;
}

// ---- The kernels

static ShardcStatus run_convolution(ShardcRank *rank, const ConvolutionStep *step) {
  WorkerPool *pool = rank->device;
  ConvolutionJob job = plan_job(rank, step);
  const ConvolutionCuts *cuts = &job.cuts;
  const ConvolutionShape *shape = &cuts->shape;
  job.number = ++pool->convolution_steps;
  job.rooms[CONV_OUTPUT] = round_up(most_piece_elements(cuts, CONV_INPUT), 16);
  job.spare_room = job.rooms[CONV_OUTPUT] + round_up(most_piece_elements(cuts, CONV_OUTPUT), 16);
  int64_t elements = kernel_elements(shape);
  Job pieces = {compute_pieces, &job, cuts->blocks * cuts->count,
                shape->batch * spatial_elements(shape, CONV_OUTPUT) * elements / LANES,
                job.spare_room + most_piece_elements(cuts, cuts->cut)};
  if (shape->computed == CONV_KERNEL)
    return compute_kernel_gradient(rank, &job, pieces);
  if (step->kernel_parameter >= 0 && pool->packed[step->kernel_parameter])
    job.packed_for = &pool->packed_for[step->kernel_parameter];
  if (job.kernel.type != job.type) {
    TRY(scratch_reserve(&pool->shared, elements * (int64_t)sizeof(float)));
    read_floats(job.kernel, 0, elements, pool->shared.data);
    job.kernel = (Buffer){pool->shared.data, SHARDC_F32};
  }
  return run_job(rank, pieces);
}

static ShardcStatus pack_blocks(WorkerPool *pool, const ConvolutionJob *job, const Piece *piece,
                                void *copy) {
  ConvolutionPiece model = onednn_piece(job, piece);
  int parameter = job->step->kernel_parameter;
  pool->packed_for[parameter] = piece->shape;
  for (int64_t block = 0; block < job->cuts.blocks; block++)
    TRY(onednn_pack_kernel(
        &pool->workers->primitives, &model,
        element_at(job->kernel.data, job->type, block * kernel_elements(&piece->shape)),
        element_at(copy, job->type, block_offset(job, block)), &pool->packed[parameter]));
  return NULL;
}

// Gives each block the layout that a piece in the middle of an image wants, if that needs no more
// room. A piece that wants another rearranges its block when it runs.
static ShardcStatus run_pack(ShardcRank *rank, const ConvolutionStep *use) {
  ConvolutionJob job = plan_job(rank, use);
  if (job.kernel.type != job.type || !job.cuts.count)
    return NULL;
  Piece piece = piece_at(&job.cuts, 0, (job.cuts.bands - 1) / 2);
  if (piece.is_empty)
    return NULL;
  int64_t bytes = kernel_elements(&use->shape) * dtype_bytes(job.type);
  void *copy = malloc(bytes);
  if (!copy)
    return status_no_memory();
  ShardcStatus status =
      pack_blocks(rank->device, &job, &piece, memcpy(copy, job.kernel.data, bytes));
  free(copy);
  return status;
}

REGISTER_KERNEL(convolution, ConvolutionStep, run_convolution);
REGISTER_KERNEL(convolution_pack, ConvolutionStep, run_pack);
