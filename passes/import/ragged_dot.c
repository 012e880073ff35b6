// chlo.ragged_dot, in which runs of one dimension of the left operand form groups.
#include "lib/ops/gradient.h"
#include "lib/ops/grouped.h"
#include "lib/ops/positions.h"
#include "passes/import/importer.h"

#define NUMBERS "ragged_dot_dimension_numbers"

// An operand's dimensions by their roles.
typedef struct {
  Value value;
  Shape shape;
  Ints batch, summed, free;
} RaggedOperand;

static Ints concatenated(Ints a, Ints b) {
  for (int i = 0; i < b.count; i++)
    a.at[a.count++] = b.at[i];
  return a;
}

static int position_in(const Ints *dims, int64_t dim) {
  for (int i = 0; i < dims->count; i++)
    if (dims->at[i] == dim)
      return i;
  return -1;
}

static Shape shape_at(const Shape *shape, Ints dims) {
  Shape part = {shape->type, dims.count};
  for (int i = 0; i < dims.count; i++)
    part.dims[i] = shape->dims[dims.at[i]];
  return part;
}

static Size elements_at(const RaggedOperand *x, Ints dims) {
  Shape part = shape_at(&x->shape, dims);
  return shape_elements(&part);
}

static bool read_operand(Importer *im, Source *s, int side, const Ints *group, RaggedOperand *x) {
  x->shape = shape_of(im->b->program, x->value);
  unsigned used = 0;
  if (!read_field(s->op, NUMBERS, side ? "rhs_batching_dimensions" : "lhs_batching_dimensions",
                  &x->batch) ||
      !read_field(s->op, NUMBERS,
                  side ? "rhs_contracting_dimensions" : "lhs_contracting_dimensions", &x->summed) ||
      !claim_dims(s->op, NUMBERS, &x->batch, x->shape.rank, &used) ||
      !claim_dims(s->op, NUMBERS, &x->summed, x->shape.rank, &used) ||
      !claim_dims(s->op, NUMBERS, group, x->shape.rank, &used))
    return false;
  for (int dim = 0; dim < x->shape.rank; dim++)
    if (!(used >> dim & 1))
      x->free.at[x->free.count++] = dim;
  return true;
}

// `x` with the `major` dimensions merged into one, and the `middle` and `minor` ones too. An absent
// `middle` gives a matrix.
static Value build_merged(Builder *b, const RaggedOperand *x, Ints major, const Ints *middle,
                          Ints minor) {
  Shape shape = {x->shape.type, 1, {elements_at(x, major)}};
  if (middle)
    shape = shape_appended(shape, elements_at(x, *middle));
  Ints order = concatenated(middle ? concatenated(major, *middle) : major, minor);
  return build_reshape(b, build_transpose(b, x->value, order.at),
                       shape_appended(shape, elements_at(x, minor)));
}

// The group of each of the flattened `rows`, whose dimension `ragged` has the runs. `sizes` is a
// vector, or also has the dimensions before that one. Each of the first `batch` dimensions'
// elements has groups of its own.
static RowGroups build_row_groups(Builder *b, Value sizes, Shape rows, int batch, int ragged) {
  Shape given = shape_of(b->program, sizes);
  Size count = given.dims[given.rank - 1];
  if (rows.rank == 1)
    return build_groups_of_runs(b, sizes, rows.dims[0]);
  Shape shape = {SHARDC_I32, rows.rank}, positions = {SHARDC_I32, rows.rank + 1};
  for (int dim = 0; dim < rows.rank; dim++) {
    shape.dims[dim] = dim < given.rank - 1 ? given.dims[dim] : 1;
    positions.dims[dim] = dim == ragged ? rows.dims[dim] : 1;
  }
  positions.dims[rows.rank] = 1;
  shape = shape_appended(shape, count);
  Value ends = build(b, OP_SCAN, VALUES(build_reshape(b, build_cast(b, sizes, SHARDC_I32), shape)),
                     shape, ATTRS(text_attr(b, "kind", "sum"), number_attr(b, "dim", rows.rank)));
  Value has_ended = build_compare(b, "ge", build_iota(b, positions, ragged), ends);
  Value groups =
      build_reduce(b, "sum", build_cast(b, has_ended, SHARDC_I32), 1U << rows.rank, false);
  Value numbered = groups;
  rows.type = SHARDC_I32;
  for (int dim = batch - 1; dim >= 0; count *= rows.dims[dim--])
    numbered = plus(b, numbered, with_integer(b, OP_MUL, build_iota(b, rows, dim), count));
  Value in_range = compared(b, groups, "lt", (double)given.dims[given.rank - 1]);
  groups = build_where(b, in_range, numbered, build_integer(b, SHARDC_I32, -1));
  return (RowGroups){build_reshape(b, build_broadcast(b, groups, rows),
                                   (Shape){SHARDC_I32, 1, {shape_elements(&rows)}})};
}

static bool have_same_sizes(const RaggedOperand *x, Ints x_dims, const RaggedOperand *y,
                            Ints y_dims) {
  Shape left = shape_at(&x->shape, x_dims), right = shape_at(&y->shape, y_dims);
  return same_dims(&left, &right);
}

static bool sizes_fit(Shape sizes, Shape rows, int ragged) {
  Shape leading = rows;
  leading.rank = ragged;
  sizes.rank--;
  return !dtype_is_float(sizes.type) && rows.rank < MAX_RANK &&
         (sizes.rank == 0 || same_dims(&sizes, &leading));
}

// Ragged batches are multiplied alike in every group, and those past the last give zeros.
static Value build_ragged_batch(Builder *b, const RaggedOperand *x, const RaggedOperand *y,
                                RowGroups groups, Size count, DType type) {
  Value product = build_einsum(b, "bmk,bkn->bmn", build_merged(b, x, x->batch, &x->free, x->summed),
                               build_merged(b, y, y->batch, &y->summed, y->free), type);
  Value is_in_group = both_masks(b, compared(b, groups.indices, "ge", 0),
                                 compared(b, groups.indices, "lt", (double)count));
  return kept_where(b, build_along(b, is_in_group, 0, 3), product);
}

static bool convert_ragged_dot(Importer *im, Source *s) {
  Builder *b = im->b;
  RaggedOperand x = {s->inputs[0]}, y = {s->inputs[1]};
  DType type = cast_factors(b, &x.value, &y.value, s->shape.type);
  Ints ragged, group;
  if (!read_field(s->op, NUMBERS, "lhs_ragged_dimensions", &ragged) ||
      !read_field(s->op, NUMBERS, "rhs_group_dimensions", &group) ||
      !read_operand(im, s, 0, &(Ints){0}, &x) || !read_operand(im, s, 1, &group, &y))
    return false;
  bool in_batch = ragged.count == 1 && position_in(&x.batch, ragged.at[0]) >= 0;
  bool is_summed = ragged.count == 1 && position_in(&x.summed, ragged.at[0]) >= 0;
  Ints row_dims = concatenated(x.batch, in_batch ? (Ints){0} : is_summed ? x.summed : x.free);
  Shape rows = shape_at(&x.shape, row_dims), sizes = shape_of(b->program, s->inputs[2]);
  int position = ragged.count == 1 ? position_in(&row_dims, ragged.at[0]) : -1;
  if (position < 0 || group.count != !(in_batch || is_summed) || sizes.rank == 0 ||
      !sizes_fit(sizes, rows, position) || !have_same_sizes(&x, x.batch, &y, y.batch) ||
      !have_same_sizes(&x, x.summed, &y, y.summed) ||
      (group.count && y.shape.dims[group.at[0]] != sizes.dims[sizes.rank - 1]))
    return malformed(s->op, NUMBERS);

  Size count = sizes.dims[sizes.rank - 1], batches = elements_at(&x, x.batch);
  if (size_symbols(count) || (size_symbols(batches) && !in_batch))
    return op_error(s->op, "needs a fixed number of groups, and of batches that have their own");
  RowGroups groups =
      build_row_groups(b, s->inputs[2], rows, in_batch ? 0 : x.batch.count, position);
  Value product;
  if (in_batch) {
    product = build_ragged_batch(b, &x, &y, groups, count, type);
  } else if (is_summed) {
    product =
        build_grouped_outer(b, build_merged(b, &x, row_dims, NULL, x.free),
                            build_merged(b, &y, concatenated(y.batch, y.summed), NULL, y.free),
                            groups, batches * count, type);
    import_precision(s->op, defining_op(product));
    Shape split = {type, 4, {batches, count, elements_at(&x, x.free), elements_at(&y, y.free)}};
    if (x.batch.count)
      product = build_transpose(b, build_reshape(b, product, split), (int64_t[]){1, 0, 2, 3});
  } else {
    product = build_grouped_matmul(
        b, build_merged(b, &x, row_dims, NULL, x.summed),
        build_merged(b, &y, concatenated(y.batch, group), &y.summed, y.free), false, groups, type);
    import_precision(s->op, defining_op(product));
  }
  Shape computed = shape_of(b->program, product);
  if (shape_elements(&computed) != shape_elements(&s->shape))
    return malformed(s->op, NUMBERS);
  s->results[0] = build_cast(b, build_reshape(b, product, s->shape), s->shape.type);
  return true;
}

const Converter ragged_dot_converters[] = {
    {"chlo.ragged_dot", convert_ragged_dot, 3, 1},
    {0},
};
