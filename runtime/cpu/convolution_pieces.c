#include "runtime/cpu/convolution_pieces.h"

#include "runtime/core/elements.h"
#include "runtime/geometry/util.h"
#include "runtime/geometry/window.h"

enum {
  FEATURE_UNIT = 64, // four vectors of AVX-512, which is the widest tile of oneDNN's kernels
  // In elements. A block of the kernel and a piece of the result share a second-level cache.
  KERNEL_BLOCK = 128 << 10,
  RESULT_PIECE = 64 << 10,
  // In pixels. Each piece of a kernel's gradient writes a whole block, so it should sum many.
  GRADIENT_PIECE = 2048,
};

static bool has_windows(const ConvolutionShape *shape) {
  for (int d = 0; d < MAX_RUNTIME_SPATIAL_DIMS; d++) {
    const ConvolutionDim *dim = &shape->dims[d];
    if (dim->sizes[CONV_KERNEL] != 1 || dim->stride != 1 || dim->low != 0 ||
        dim->sizes[CONV_INPUT] != dim->sizes[CONV_OUTPUT])
      return true;
  }
  return false;
}

static ConvolutionShape as_one_row(ConvolutionShape shape) {
  int64_t pixels = shape.batch * spatial_elements(&shape, CONV_INPUT);
  shape.batch = 1;
  shape.dims[0] = shape.dims[1] = (ConvolutionDim){{1, 1, 1}, 1, 1, 0};
  shape.dims[2] = (ConvolutionDim){{pixels, 1, pixels}, 1, 1, 0};
  return shape;
}

static int64_t feature_block(const ConvolutionShape *shape, int64_t features) {
  int64_t most = KERNEL_BLOCK / larger(1, kernel_elements(shape) / larger(features, 1));
  if (shape->groups > 1 || features <= most || features % FEATURE_UNIT)
    return features;
  int64_t block = larger(most / FEATURE_UNIT, 1) * FEATURE_UNIT;
  while (features % block)
    block -= FEATURE_UNIT;
  return block;
}

// The size of each of at least `count` parts, so that `others` times their count is a multiple of
// the threads.
static int64_t even_part(int64_t size, int64_t count, int64_t others, int threads) {
  while (count < size && count * others % threads)
    count++;
  return divide_up(size, count);
}

ConvolutionCuts cut_convolution(const ConvolutionShape *shape, int threads) {
  ConvolutionCuts cuts = {has_windows(shape) ? *shape : as_one_row(*shape),
                          shape->computed == CONV_INPUT ? CONV_INPUT : CONV_OUTPUT};
  shape = &cuts.shape;
  int64_t features = feature_count(shape, cuts.cut), pixels = spatial_elements(shape, cuts.cut);
  if (!features || !pixels || !shape->batch)
    return cuts;
  cuts.block = feature_block(shape, features);
  cuts.blocks = features / cuts.block;
  while (cuts.band_dim < MAX_RUNTIME_SPATIAL_DIMS - 1 &&
         shape->dims[cuts.band_dim].sizes[cuts.cut] == 1)
    cuts.band_dim++;
  const ConvolutionDim *dim = &shape->dims[cuts.band_dim];
  int64_t most = shape->computed == CONV_KERNEL ? GRADIENT_PIECE : RESULT_PIECE / cuts.block;
  int64_t rows = dim->sizes[cuts.cut];
  cuts.images = 1;
  cuts.rows = rows;
  if (pixels <= most && shape->batch * cuts.blocks >= threads) {
    int64_t runs = divide_up(shape->batch, most / pixels);
    cuts.images = even_part(shape->batch, runs, cuts.blocks, threads);
  } else {
    int64_t bands = smaller(rows, divide_up(pixels, larger(most, 1)));
    cuts.rows = even_part(rows, bands, cuts.blocks * shape->batch, threads);
    if (cuts.cut == CONV_INPUT) // bands that start alike between two windows share a primitive
      cuts.rows = smaller(rows, round_up(cuts.rows, dim->stride));
  }
  cuts.bands = divide_up(rows, cuts.rows);
  cuts.count = divide_up(shape->batch, cuts.images) * cuts.bands;
  return cuts;
}

static Span clipped(Span span, int64_t start, int64_t end) {
  start = larger(start, span.start);
  return (Span){start, smaller(end, span.start + span.count) - start};
}

// Keeps the outputs whose windows touch the inputs, and then the inputs that those span. Inputs
// after the last window stay if they are too few for another, since oneDNN skips them itself.
static bool clip_to_windows(ConvolutionDim *dim, Span *inputs, Span *outputs) {
  int64_t span = window_span(dim), stride = dim->stride, end = inputs->start + inputs->count;
  *outputs = clipped(*outputs, floor_divide(inputs->start + dim->low - span, stride) + 1,
                     floor_divide(end - 1 + dim->low, stride) + 1);
  int64_t first = outputs->start * stride - dim->low;
  int64_t reach = first + (outputs->count - 1) * stride + span;
  *inputs = clipped(*inputs, first, end - reach < stride ? end : reach);
  dim->sizes[CONV_INPUT] = inputs->count;
  dim->sizes[CONV_OUTPUT] = outputs->count;
  dim->low = inputs->start - first;
  return inputs->count > 0 && outputs->count > 0;
}

Piece piece_at(const ConvolutionCuts *cuts, int64_t block, int64_t index) {
  Piece piece = {whole_box(&cuts->shape, cuts->cut), .shape = cuts->shape};
  PixelBox *wanted = &piece.wanted;
  int64_t image = index / cuts->bands * cuts->images, row = index % cuts->bands * cuts->rows;
  wanted->images = clipped(wanted->images, image, image + cuts->images);
  wanted->dims[cuts->band_dim] = clipped(wanted->dims[cuts->band_dim], row, row + cuts->rows);
  wanted->features = (Span){block * cuts->block, cuts->block};
  ConvolutionRole other = cuts->cut == CONV_INPUT ? CONV_OUTPUT : CONV_INPUT;
  piece.boxes[cuts->cut] = *wanted;
  piece.boxes[other] = whole_box(&cuts->shape, other);
  piece.boxes[other].images = wanted->images;
  piece.shape.batch = wanted->images.count;
  *(cuts->cut == CONV_INPUT ? &piece.shape.inputs : &piece.shape.outputs) /= cuts->blocks;
  piece.is_empty = !kernel_elements(&piece.shape);
  for (int d = 0; d < MAX_RUNTIME_SPATIAL_DIMS; d++)
    piece.is_empty |= !clip_to_windows(&piece.shape.dims[d], &piece.boxes[CONV_INPUT].dims[d],
                                       &piece.boxes[CONV_OUTPUT].dims[d]);
  return piece;
}

int64_t most_piece_elements(const ConvolutionCuts *cuts, ConvolutionRole role) {
  PixelBox box = whole_box(&cuts->shape, role);
  const ConvolutionDim *dim = &cuts->shape.dims[cuts->band_dim];
  int64_t rows = role == cuts->cut    ? cuts->rows
                 : role == CONV_INPUT ? cuts->rows * dim->stride + window_span(dim)
                                      : (cuts->rows + window_span(dim)) / dim->stride + 1;
  box.images.count = cuts->images;
  box.dims[cuts->band_dim].count = smaller(rows, dim->sizes[role]);
  const ConvolutionDim *depth = &cuts->shape.dims[0];
  if (cuts->shape.computed == CONV_KERNEL && role == CONV_INPUT) {
    int64_t places = cuts->band_dim ? 1 : cuts->rows;
    box.dims[0].count = places * depth->stride + window_span(depth) - 1;
  }
  return box_pixels(&box) * (role == cuts->cut ? cuts->block : box.features.count);
}

// ---- Boxes

enum { BOX_DIMS = MAX_RUNTIME_SPATIAL_DIMS + 2 };

static Span span_of(const PixelBox *box, int dim) {
  return dim == 0 ? box->images : dim == BOX_DIMS - 1 ? box->features : box->dims[dim - 1];
}

PixelBox whole_box(const ConvolutionShape *shape, ConvolutionRole role) {
  PixelBox box = {{0, shape->batch}, .features = {0, feature_count(shape, role)}};
  for (int d = 0; d < MAX_RUNTIME_SPATIAL_DIMS; d++)
    box.dims[d].count = shape->dims[d].sizes[role];
  return box;
}

int64_t box_offset(const PixelBox *box, const PixelBox *outer) {
  int64_t offset = 0;
  for (int dim = 0; dim < BOX_DIMS; dim++)
    offset =
        offset * span_of(outer, dim).count + span_of(box, dim).start - span_of(outer, dim).start;
  return offset;
}

bool box_is_dense(const PixelBox *box, const PixelBox *outer) {
  bool repeats = false;
  for (int dim = 0; dim < BOX_DIMS; dim++) {
    if (repeats && span_of(box, dim).count != span_of(outer, dim).count)
      return false;
    repeats |= span_of(box, dim).count > 1;
  }
  return true;
}

void copy_box(const PixelBox *box, Buffer target, const PixelBox *target_box, Buffer source,
              const PixelBox *source_box) {
  int64_t to_step = target_box->features.count, from_step = source_box->features.count;
  int64_t pixels = box->dims[2].count, features = box->features.count;
  bool joins_pixels = to_step == features && from_step == features;
  for (int64_t i = 0; i < box_pixels(box) / pixels; i++) {
    PixelBox row = *box;
    row.dims[1].start += i % box->dims[1].count;
    row.dims[0].start += i / box->dims[1].count % box->dims[0].count;
    row.images.start += i / box->dims[1].count / box->dims[0].count;
    int64_t to = box_offset(&row, target_box), from = box_offset(&row, source_box);
    for (int64_t run = 0; run < (joins_pixels ? 1 : pixels); run++)
      elements_convert(element_at(target.data, target.type, to + run * to_step), target.type,
                       element_at(source.data, source.type, from + run * from_step), source.type,
                       joins_pixels ? pixels * features : features);
  }
}
