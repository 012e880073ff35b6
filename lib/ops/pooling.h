// The windows of spmd.pool, spmd.pool_argmax and spmd.unpool, and builders of those ops.
//
// An *image* has the elements, and a *pooled* tensor has one value for each window. With a window
// of 3, a stride of 2 and `low` 1, the three windows of 5 elements are [_ 0 1], [1 2 3] and
// [3 4 _]. Element 1 is at offset 2 in the first window, and at offset 0 in the second.
#pragma once

#include "lib/ops/build.h"

typedef struct {
  int64_t size, stride, low, dilation;
} PoolWindow;

typedef struct {
  Shape image, pooled;
  PoolWindow along[MAX_RANK];
} Pooling;

#define NO_WINDOW ((PoolWindow){.size = 1, .stride = 1, .dilation = 1})

Pooling pooling_of(Program *program, Op op);
// The dimensions along which the image and the pooled tensor are not the same, as bits.
unsigned pooled_dims(const Pooling *p);
int64_t window_elements(const Pooling *p);
bool same_pooling(const Pooling *a, const Pooling *b); // element types aside

static inline int64_t pool_span(PoolWindow w) {
  return (w.size - 1) * w.dilation + 1;
}
// How far the last window reaches beyond the image; negative if it ends early. Sizes are fixed.
int64_t pool_overhang(const Pooling *p, int dim);

// The results have the element type of x, and the offsets the smallest that holds them.
Value build_pool(Builder *b, const char *kind, Value x, const Pooling *p);
Value build_pool_argmax(Builder *b, Value x, const Pooling *p, bool smallest, bool by_comparison);
Value build_unpool(Builder *b, Value x, Value offsets, const Pooling *p); // `offsets` is optional

// The elementwise op that combines by "sum", "max" or "min".
static inline OpKind pooling_combiner(const char *kind) {
  return g_str_equal(kind, "sum") ? OP_ADD : g_str_equal(kind, "max") ? OP_MAX : OP_MIN;
}

// The i64 index of each window's offset 0 along `dim`. It broadcasts to the pooled shape.
Value build_window_starts(Builder *b, const Pooling *p, int dim);
Value offsets_in_range(Builder *b, Value offsets, const Pooling *p);
// The i64 index along `dim` of the element at each window's offset. It may lie in the padding.
Value build_offset_index(Builder *b, Value offsets, const Pooling *p, int dim);
// Where padding took part as the identity, it won at offset 0 if no element was better. This moves
// such an offset to the window's first real element.
Value skip_padding(Builder *b, Value offsets, const Pooling *p);

// For engines that lack a form of these ops. Sizes are fixed.

// The same windows on an image that is padded or cropped so that they just fit.
Pooling fitted_pooling(Pooling p);
Value build_fitted_image(Builder *b, Value x, Value fill, const Pooling *p);
Value build_unfitted_image(Builder *b, Value x, const Pooling *p); // the reverse, with zeros
// Pads x to `shape`, where `low` and `interior` are as in spmd.pad.
Value build_placed(Builder *b, Value x, Value fill, const int64_t *low, const int64_t *interior,
                   Shape shape);
// The op's result from one strided slice or pad for each offset.
Value build_by_offsets(Builder *b, Op op);
