// Cuts a convolution into pieces that fit a core's cache, each a small convolution of its own.
//
// The tensor that is cut is the result, or for a kernel's gradient the output. Its features are cut
// into equal blocks, and its pixels into runs of whole images or into bands of one image's rows.
#pragma once

#include "runtime/ops/convolution.h"

typedef struct {
  ConvolutionShape shape; // the step's; without windows, all pixels are one row
  ConvolutionRole cut;    // the input or the output
  int64_t block, blocks;  // features; the block depends only on the kernel's shape
  int band_dim;
  int64_t images, rows; // of a piece; with several images it has all rows
  int64_t bands;        // of an image
  int64_t count;        // of a block's pieces
} ConvolutionCuts;

// A box of the input or the output.
typedef struct {
  Span images, dims[MAX_RUNTIME_SPATIAL_DIMS], features;
} PixelBox;

typedef struct {
  PixelBox wanted; // of the tensor that is cut; its pixels follow each other in memory
  // Of the input and the output: the parts that meet. The rest of `wanted` meets only padding.
  PixelBox boxes[CONV_TENSORS];
  ConvolutionShape shape; // of those parts; its padding is less than a window
  bool is_empty;
} Piece;

// Makes the count of all pieces a multiple of `threads` where it can.
ConvolutionCuts cut_convolution(const ConvolutionShape *shape, int threads);
Piece piece_at(const ConvolutionCuts *cuts, int64_t block, int64_t index);
// No piece has more elements of the input or the output. For a kernel's gradient, that includes the
// input's padding in depth.
int64_t most_piece_elements(const ConvolutionCuts *cuts, ConvolutionRole role);

PixelBox whole_box(const ConvolutionShape *shape, ConvolutionRole role);
static inline int64_t box_pixels(const PixelBox *box) {
  return box->images.count * box->dims[0].count * box->dims[1].count * box->dims[2].count;
}
// In elements, where `box` starts within `outer`.
int64_t box_offset(const PixelBox *box, const PixelBox *outer);
// Whether its elements follow each other within `outer`.
bool box_is_dense(const PixelBox *box, const PixelBox *outer);
// Copies `box` between two dense tensors that each hold a box around it.
void copy_box(const PixelBox *box, Buffer target, const PixelBox *target_box, Buffer source,
              const PixelBox *source_box);
