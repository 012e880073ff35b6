#include "lib/ops/positions.h"

#include "lib/ops/gradient.h"

struct Positions {
  Builder b; // before an unused constant, which ends the function's preamble
  Value rank;
  GHashTable *starts, *counts, *positions; // by interned Part
  GHashTable *indices, *masks;             // by DimSharding
};

// x / stride % size, where x is below `bound`.
static Value build_digit(Builder *b, Value x, int64_t stride, int64_t size, int64_t bound) {
  x = stride == 1 ? x : with_integer(b, OP_DIV, x, stride);
  return stride * size >= bound ? x : with_integer(b, OP_REM, x, size);
}

static Value scaled(Builder *b, Value x, int64_t factor) {
  return factor == 1 || !x.ptr ? x : with_integer(b, OP_MUL, x, factor);
}

Value build_position(Builder *b, Value rank, const AxisList *axes) {
  Value position = NO_VALUE;
  for (int i = 0; i < axes->count; i++) {
    int stride = axes->axes[i].stride, size = axes->axes[i].size;
    for (; i + 1 < axes->count && axes->axes[i + 1].stride * axes->axes[i + 1].size == stride;
         i++) {
      stride = axes->axes[i + 1].stride;
      size *= axes->axes[i + 1].size;
    }
    position = plus(b, scaled(b, position, size),
                    build_digit(b, rank, stride, size, b->program->mesh.ranks));
  }
  return position.ptr ? position : build_integer(b, SHARDC_I64, 0);
}

SpanValues build_span(Builder *b, Value count, const AxisList *axes, Value position) {
  SpanValues span = {NO_VALUE, count};
  for (int i = 0, ranks = axes_ranks(axes), below = ranks; i < axes->count; i++) {
    int size = axes->axes[i].size;
    below /= size;
    Value block = with_integer(b, OP_DIV, with_integer(b, OP_ADD, span.count, size - 1), size);
    Value skipped = times(b, block, build_digit(b, position, below, size, ranks));
    skipped = build_binary(b, OP_MIN, skipped, span.count);
    span.start = plus(b, span.start, skipped);
    span.count = build_binary(b, OP_MIN, minus(b, span.count, skipped), block);
  }
  return span;
}

static SpanValues span_at(Builder *b, const Part *part, Value position) {
  if (!part_is_even(part))
    return build_span(b, build_integer(b, SHARDC_I64, part->size), &part->axes, position);
  int64_t block = part->size / axes_ranks(&part->axes);
  return (SpanValues){scaled(b, position, block), build_integer(b, SHARDC_I64, block)};
}

Value build_holds(Builder *b, const DimSharding *dim, Value rank, Value indices) {
  Value holds = build_full(b, shape_retyped(shape_of(b->program, indices), SHARDC_I1), 1);
  int64_t whole = dim_whole_size(dim, NULL), stride = whole;
  EACH_PART (part, dim) {
    stride /= part->size;
    if (!part->axes.count)
      continue;
    SpanValues span = span_at(b, part, build_position(b, rank, &part->axes));
    Value offset = minus(b, build_digit(b, indices, stride, part->size, whole), span.start);
    holds = both_masks(b, holds, compared(b, offset, "ge", 0));
    holds = both_masks(b, holds, build_compare(b, "lt", offset, span.count));
  }
  return holds;
}

Positions *positions_new(Program *program, Op function) {
  Positions *p = g_new(Positions, 1);
  p->b = builder_before(program, mlirBlockGetFirstOperation(op_block(function, 0)));
  p->b.location = op_location(function);
  p->rank = build(&p->b, OP_RANK, NO_VALUES, (Shape){SHARDC_I64}, NO_ATTRS);
  p->b.before = defining_op(build_scalar(&p->b, SHARDC_I1, 0));
  p->starts = g_hash_table_new(NULL, NULL);
  p->counts = g_hash_table_new(NULL, NULL);
  p->positions = g_hash_table_new(NULL, NULL);
  p->indices = g_hash_table_new(NULL, NULL);
  p->masks = g_hash_table_new(NULL, NULL);
  return p;
}

void positions_free(Positions *p) {
  g_hash_table_unref(p->starts);
  g_hash_table_unref(p->counts);
  g_hash_table_unref(p->positions);
  g_hash_table_unref(p->indices);
  g_hash_table_unref(p->masks);
  g_free(p);
}

Builder *preamble_builder(Positions *p) {
  return &p->b;
}

static const void *part_key(Program *program, Size size, const AxisList *axes) {
  Part key;
  memset(&key, 0, sizeof key);
  key.size = size;
  memcpy(key.axes.axes, axes->axes, axes->count * sizeof(Axis));
  return program_intern(program, &key, sizeof key);
}

static Value recall(GHashTable *table, const void *key) {
  return (Value){g_hash_table_lookup(table, key)};
}

static Value remember(GHashTable *table, const void *key, Value value) {
  g_hash_table_insert(table, (void *)key, (void *)value.ptr);
  return value;
}

Value own_position(Positions *p, const AxisList *axes) {
  const void *key = part_key(p->b.program, 0, axes);
  Value known = recall(p->positions, key);
  return known.ptr ? known : remember(p->positions, key, build_position(&p->b, p->rank, axes));
}

SpanValues own_span(Positions *p, const Part *part) {
  const void *key = part_key(p->b.program, part->size, &part->axes);
  if (!recall(p->starts, key).ptr) {
    SpanValues span = span_at(&p->b, part, own_position(p, &part->axes));
    remember(p->starts, key, span.start);
    remember(p->counts, key, span.count);
  }
  return (SpanValues){recall(p->starts, key), recall(p->counts, key)};
}

// For each place of a padded share, its place within one part.
static Value places_in_part(Builder *b, const DimSharding *dim, const Part *part) {
  int64_t stride = 1;
  for (const Part *minor = part + 1; minor < dim->parts + dim->count; minor++)
    stride *= part_span(minor, (Place){0}).count;
  return build_digit(b, build_count_up(b, padded_size(dim)), stride,
                     part_span(part, (Place){0}).count, padded_size(dim));
}

Value own_indices(Positions *p, const DimSharding *dim) {
  Value indices = recall(p->indices, dim);
  if (indices.ptr)
    return indices;
  Builder *b = &p->b;
  EACH_PART (part, dim) {
    Value within = places_in_part(b, dim, part);
    if (part->axes.count)
      within = plus(b, within, own_span(p, part).start);
    if (!part_is_even(part))
      within = with_integer(b, OP_MIN, within, part->size - 1);
    indices = plus(b, scaled(b, indices, part->size), within);
  }
  return remember(p->indices, dim, indices);
}

Value own_mask(Positions *p, const DimSharding *dim) {
  Value mask = recall(p->masks, dim);
  if (mask.ptr || dim_is_even(dim))
    return mask;
  Builder *b = &p->b;
  EACH_PART (part, dim)
    if (!part_is_even(part)) {
      Value count = own_span(p, part).count;
      mask = both_masks(b, mask, build_compare(b, "lt", places_in_part(b, dim, part), count));
    }
  return remember(p->masks, dim, mask);
}

bool dim_is_even(const DimSharding *dim) {
  EACH_PART (part, dim)
    if (!part_is_even(part))
      return false;
  return true;
}

Value build_count_up(Builder *b, int64_t count) {
  return build_iota(b, (Shape){SHARDC_I64, 1, {count}}, 0);
}

Value build_along(Builder *b, Value vector, int dim, int rank) {
  Shape shape = shape_of(b->program, vector);
  while (shape.rank < rank - dim)
    shape = shape_appended(shape, 1);
  return build_reshape(b, vector, shape);
}

Value build_take(Builder *b, Value x, int dim, Value indices) {
  Equation equation = lookup_along(rank_of(x), dim);
  if (rank_of(indices) == 0) {
    equation.inputs[1][0] = '\0';
    term_drop(equation.output, 1U << dim);
  }
  return build_gather(b, equation_text(b->program, &equation), x, VALUES(indices), NULL);
}
