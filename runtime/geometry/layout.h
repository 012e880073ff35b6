// Where a tensor's elements lie on the mesh. The compiler and the runtime share this geometry.
//
// A dimension is a row-major product of parts, each sharded along its own axes. GPT-2's fused QKV
// columns, 3*12{"tp"}*64 with tp=4, give rank 1 heads 3 to 5 of each of q, k and v. A rank stores
// its elements densely, in the order that they have in the whole tensor.
#pragma once

#include "runtime/geometry/dtypes.h"

#include <stdbool.h>
#include <stdint.h>

enum { MAX_RANK = 12, MAX_PARTS = 8, MAX_AXES = 12, MAX_SYMBOLS = 15, MAX_MESH_RANKS = 16384 };

// A constant times a set of symbols (sizes that vary by call), which are the bits from
// SIZE_SYMBOL_SHIFT up. So a fixed size is its own value.
typedef int64_t Size;
enum { SIZE_SYMBOL_SHIFT = 48 };

static inline int64_t size_constant(Size size) {
  return size & ((INT64_C(1) << SIZE_SYMBOL_SHIFT) - 1);
}
static inline unsigned size_symbols(Size size) {
  return (unsigned)(size >> SIZE_SYMBOL_SHIFT);
}
static inline Size size_make(int64_t constant, unsigned symbols) {
  return constant ? constant | (int64_t)symbols << SIZE_SYMBOL_SHIFT : 0;
}
int64_t size_evaluate(Size size, const int64_t *symbols);

// A mesh axis, or a piece of one: a rank's coordinate on it is rank / stride % size.
typedef struct {
  uint16_t stride, size;
} Axis;

typedef struct {
  int32_t count;
  Axis axes[MAX_AXES];
} AxisList;

static inline int axis_coordinate(Axis axis, int rank) {
  return rank / axis.stride % axis.size;
}
bool axes_equal(const AxisList *a, const AxisList *b);
int axes_ranks(const AxisList *axes); // the product of their sizes
// A rank's position among the ranks that differ from it only on `axes`, and the reverse.
int axes_position(const AxisList *axes, int rank);
int axes_member(const AxisList *axes, int rank, int position);

// The axes split the part one after another, major first, each into blocks of ceil(n / size). An
// axis of 4 splits 10 elements into 3, 3, 3 and 1.
typedef struct {
  Size size;
  AxisList axes;
} Part;

typedef struct {
  int32_t count;
  Part parts[MAX_PARTS];
} DimSharding;

#define EACH_PART(part, dim)                                                                       \
  for (const Part *part = (dim)->parts; part < (dim)->parts + (dim)->count; part++)

// How the ranks along the pending axes reduce their partial values.
typedef enum {
  COMBINE_NONE,
  COMBINE_SUM, // bf16 and f16 add up in f32 and are rounded once
  COMBINE_PRODUCT,
  COMBINE_MAX,     // NaN wins
  COMBINE_MIN,     // NaN wins
  COMBINE_SOFTMAX, // f32 (max, then sums that are relative to exp(max))
  COMBINE_LOSS,    // f32 (max, a sum relative to exp(max), more in combine.h)
  COMBINE_MOMENTS, // f32 (count, mean, sum of squared deviations)
  COMBINE_ARGMAX,  // i64 (key, index): the largest key, then the smallest index
  COMBINER_COUNT
} Combiner;

// Most combiners work element by element. The others take the last dimension as one record, such as
// softmax's (max, sum), which is then never sharded.
typedef struct {
  const char *name;
  bool selects; // the result is one of the terms
  DType record_type;
  int least_fields, most_fields; // of a record; 0 if the combiner is elementwise
} CombinerTraits;

extern const CombinerTraits combiners[COMBINER_COUNT];

static inline const char *combiner_name(Combiner combiner) {
  return combiners[combiner].name;
}
static inline bool combiner_takes_records(Combiner combiner) {
  return combiners[combiner].most_fields > 0;
}
bool combiner_fits_record(Combiner combiner, DType type, int64_t fields);
Combiner combiner_parse(const char *name); // COMBINE_NONE if there is none of that name

typedef struct {
  DType type;
  int32_t rank;
  Combiner combiner; // COMBINE_NONE exactly when `pending` is empty
  AxisList pending;
  const DimSharding *dims[MAX_RANK];
} Layout;

// One rank in one call. Rank 0 never holds less than another.
typedef struct {
  int rank;
  const int64_t *symbols;
} Place;

typedef struct {
  int64_t start, count;
} Span;

Span part_span(const Part *part, Place place);
int64_t dim_whole_size(const DimSharding *dim, const int64_t *symbols);
int64_t dim_local_size(const DimSharding *dim, Place place);
int64_t dim_global_index(const DimSharding *dim, Place place, int64_t local_index);
int64_t layout_local_elements(const Layout *layout, Place place);
int64_t layout_local_bytes(const Layout *layout, Place place);
