#include "runtime/geometry/layout.h"

#include <string.h>

const CombinerTraits combiners[COMBINER_COUNT] = {
    [COMBINE_NONE] = {"none"},
    [COMBINE_SUM] = {"sum"},
    [COMBINE_PRODUCT] = {"product"},
    [COMBINE_MAX] = {"max", .selects = true},
    [COMBINE_MIN] = {"min", .selects = true},
    [COMBINE_SOFTMAX] = {"softmax", .record_type = SHARDC_F32, 2, INT32_MAX},
    [COMBINE_LOSS] = {"loss", .record_type = SHARDC_F32, 2, INT32_MAX},
    [COMBINE_MOMENTS] = {"moments", .record_type = SHARDC_F32, 3, 3},
    [COMBINE_ARGMAX] = {"argmax", .selects = true, .record_type = SHARDC_I64, 2, 2},
};

bool dtype_parse(const char *name, DType *type) {
  for (*type = 0; *type < SHARDC_DTYPE_COUNT; ++*type)
    if (strcmp(name, dtype_name(*type)) == 0)
      return true;
  return false;
}

bool combiner_fits_record(Combiner combiner, DType type, int64_t fields) {
  const CombinerTraits *traits = &combiners[combiner];
  return type == traits->record_type && fields >= traits->least_fields &&
         fields <= traits->most_fields;
}

Combiner combiner_parse(const char *name) {
  for (Combiner combiner = 0; combiner < COMBINER_COUNT; combiner++)
    if (strcmp(name, combiners[combiner].name) == 0)
      return combiner;
  return COMBINE_NONE;
}

int64_t size_evaluate(Size size, const int64_t *symbols) {
  int64_t value = size_constant(size);
  for (unsigned rest = size_symbols(size); rest; rest &= rest - 1)
    value *= symbols[__builtin_ctz(rest)];
  return value;
}

bool axes_equal(const AxisList *a, const AxisList *b) {
  return a->count == b->count && memcmp(a->axes, b->axes, a->count * sizeof(Axis)) == 0;
}

int axes_ranks(const AxisList *axes) {
  int ranks = 1;
  for (int i = 0; i < axes->count; i++)
    ranks *= axes->axes[i].size;
  return ranks;
}

int axes_position(const AxisList *axes, int rank) {
  int position = 0;
  for (int i = 0; i < axes->count; i++)
    position = position * axes->axes[i].size + axis_coordinate(axes->axes[i], rank);
  return position;
}

int axes_member(const AxisList *axes, int rank, int position) {
  for (int i = axes->count - 1; i >= 0; i--) {
    Axis axis = axes->axes[i];
    rank += (position % axis.size - axis_coordinate(axis, rank)) * axis.stride;
    position /= axis.size;
  }
  return rank;
}

Span part_span(const Part *part, Place place) {
  Span span = {0, size_evaluate(part->size, place.symbols)};
  for (int i = 0; i < part->axes.count; i++) {
    Axis axis = part->axes.axes[i];
    int64_t block = (span.count + axis.size - 1) / axis.size;
    int64_t skipped = block * axis_coordinate(axis, place.rank);
    if (skipped > span.count)
      skipped = span.count;
    span.start += skipped;
    span.count = span.count - skipped < block ? span.count - skipped : block;
  }
  return span;
}

int64_t dim_whole_size(const DimSharding *dim, const int64_t *symbols) {
  int64_t size = 1;
  EACH_PART (part, dim)
    size *= size_evaluate(part->size, symbols);
  return size;
}

int64_t dim_local_size(const DimSharding *dim, Place place) {
  int64_t size = 1;
  EACH_PART (part, dim)
    size *= part_span(part, place).count;
  return size;
}

int64_t dim_global_index(const DimSharding *dim, Place place, int64_t local_index) {
  int64_t index = 0, stride = 1;
  for (int i = dim->count - 1; i >= 0; i--) {
    Span span = part_span(&dim->parts[i], place);
    index += (span.start + local_index % span.count) * stride;
    local_index /= span.count;
    stride *= size_evaluate(dim->parts[i].size, place.symbols);
  }
  return index;
}

int64_t layout_local_elements(const Layout *layout, Place place) {
  int64_t elements = 1;
  for (int dim = 0; dim < layout->rank; dim++)
    elements *= dim_local_size(layout->dims[dim], place);
  return elements;
}

int64_t layout_local_bytes(const Layout *layout, Place place) {
  return layout_local_elements(layout, place) * dtype_bytes(layout->type);
}
