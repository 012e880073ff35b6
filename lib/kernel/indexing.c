// Ops that compute where to read, and those that read nothing.

#include "lib/ir/builder.h"
#include "lib/ir/constant.h"
#include "lib/kernel/body.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/values.h"
#include "lib/support/threshold.h"

#include <string.h>

static const Layout *result_layout(Body *body, Op op) {
  return value_layout(body->program, result(op, 0));
}

static const Layout *input_layout(Body *body, Op op) {
  return value_layout(body->program, operand(op, 0));
}

static Scalar input_at(Body *body, Op op, const Coordinates *coordinates, Scalar guard) {
  return element(body, operand(op, 0), coordinates_join(body, coordinates), guard);
}

static Scalar plus(Body *body, Scalar index, int64_t distance) {
  return binary(body, S_ADD, index, integer(body, I64, distance));
}

// Only a constant whose elements are all equal stands in a kernel.
static Scalar constant_element(Body *body, Op op, Position position G_GNUC_UNUSED,
                               Scalar guard G_GNUC_UNUSED) {
  DType type = dtype_of(result(op, 0));
  MlirAttribute value = attr(op, "value");
  return dtype_is_float(type) ? real(body, F32, constant_float(value, 0))
                              : integer(body, computed_type(type), constant_integer(value, 0));
}

static Scalar size_element(Body *body, Op op, Position position G_GNUC_UNUSED,
                           Scalar guard G_GNUC_UNUSED) {
  const Symbols *symbols = &body->program->symbols;
  int symbol = 0;
  while (symbol < symbols->count - 1 && !attr_is(op, "name", symbols->names[symbol]))
    symbol++;
  return extent_value(body, size_extent(body->program, size_make(1, 1U << symbol)));
}

static Scalar iota_element(Body *body, Op op, Position position, Scalar guard G_GNUC_UNUSED) {
  const Layout *layout = result_layout(body, op);
  int dim = attr_dim(op, layout->rank);
  const DimSharding *cut = layout->dims[dim];
  Position local = position_split(body, position, layout, around_each(1U << dim)).at[dim];
  Scalar index = position_offset(body, to_whole(body, local, cut));
  if (layout->type == SHARDC_I1)
    return compare_with(body, NE, index, 0);
  if (!dtype_is_float(layout->type))
    return resize(body, computed_type(layout->type), index, true);
  if (dim_whole_size(cut, body->program->symbols.max) <= threshold("narrow_index", INT32_MAX))
    index = resize(body, I32, index, true);
  return round_to(body, layout->type, convert(body, S_TO_FLOAT, F32, index));
}

static Scalar repeated_element(Body *body, Op op, Position position, Scalar guard) {
  return broadcast_element(body, operand(op, 0), result_layout(body, op), position, guard);
}

static Scalar reshape_element(Body *body, Op op, Position position, Scalar guard) {
  return element(body, operand(op, 0), position, guard);
}

static Scalar transpose_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op);
  Ints dims = attr_ints(op, "dims");
  unsigned boundaries = 0;
  for (int dim = 0; dim < layout->rank; dim++) {
    dims.at[dim] = (dims.at[dim] + layout->rank) % layout->rank;
    if (dim > 0 && dims.at[dim] != dims.at[dim - 1] + 1)
      boundaries |= 1U << dim;
  }
  Coordinates to = position_split(body, position, layout, boundaries), from = {layout->rank};
  for (int dim = 0; dim < layout->rank; dim++)
    from.at[dims.at[dim]] = to.at[dim];
  return input_at(body, op, &from, guard);
}

static Scalar reverse_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op);
  unsigned mask = attr_dim_mask(op, layout->rank);
  Coordinates coordinates = position_split(body, position, layout, around_runs(mask));
  for (int dim = 0; dim < layout->rank; dim++)
    if (mask >> dim & 1)
      coordinates.at[dim] = position_reversed(body, coordinates.at[dim]);
  return input_at(body, op, &coordinates, guard);
}

static Scalar local_start(Body *body, const DimSharding *cut, int64_t start) {
  Scalar whole = whole_size(body, cut);
  Scalar first = start < 0 ? plus(body, whole, start) : integer(body, I64, start);
  if (!dim_is_sharded(cut))
    return first;
  Scalar local = extent_value(body, dim_extent(body->program, cut));
  return binary(body, S_UDIV, binary(body, S_MUL, first, local), with(body, S_UMAX, whole, 1));
}

static unsigned differing_dims(const Layout *a, const Layout *b) {
  unsigned mask = 0;
  for (int dim = 0; dim < a->rank; dim++)
    if (a->dims[dim] != b->dims[dim])
      mask |= 1U << dim;
  return mask;
}

static Scalar slice_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op), *input = input_layout(body, op);
  Ints start = attr_ints(op, "start"), step = attr_ints(op, "step");
  unsigned mask = differing_dims(layout, input);
  Coordinates coordinates = position_split(body, position, layout, around_each(mask));
  for (int dim = 0; dim < layout->rank; dim++) {
    if (!(mask >> dim & 1))
      continue;
    Scalar index = binary(body, S_MUL, position_offset(body, coordinates.at[dim]),
                          integer(body, I64, step.count ? step.at[dim] : 1));
    index = binary(body, S_ADD, index, local_start(body, input->dims[dim], start.at[dim]));
    coordinates.at[dim] = digit(body, index, dim_extent(body->program, input->dims[dim]));
  }
  return input_at(body, op, &coordinates, guard);
}

// The size of each piece, if they are equal and fill whole vectors: then a loop selects the piece.
static Extent common_piece(Body *body, Op op, int dim) {
  const DimSharding *cut = input_layout(body, op)->dims[dim];
  for (int i = 1; i < operand_count(op); i++)
    if (value_layout(body->program, operand(op, i))->dims[dim] != cut)
      return NULL;
  Extent piece = dim_extent(body->program, cut);
  return piece->constant > 0 && piece->constant % 16 == 0 ? piece : NULL;
}

static Scalar concatenate_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op);
  int dim = attr_dim(op, layout->rank);
  Coordinates coordinates = position_split(body, position, layout, around_each(1U << dim));
  Position along = coordinates.at[dim];
  Extent piece = common_piece(body, op, dim);
  if (piece)
    coordinates.at[dim] = position_take(body, &along, piece);
  Scalar index = position_offset(body, along), value = NULL, start = integer(body, I64, 0);
  for (int i = 0; i < operand_count(op); i++) {
    Scalar inside;
    if (piece) {
      inside = compare_with(body, EQ, index, i);
    } else {
      Extent size =
          dims_extent(body->program, value_layout(body->program, operand(op, i)), 1U << dim);
      Scalar within = binary(body, S_SUB, index, start);
      inside = compare(body, ULT, within, extent_value(body, size));
      coordinates.at[dim] = digit(body, within, size);
      start = binary(body, S_ADD, start, extent_value(body, size));
    }
    Scalar x = element(body, operand(op, i), coordinates_join(body, &coordinates),
                       both(body, guard, inside));
    value = value ? choose(body, inside, x, value) : x;
  }
  return value;
}

static Scalar pad_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op), *input = input_layout(body, op);
  Ints low = attr_ints(op, "low"), high = attr_ints(op, "high"), gap = attr_ints(op, "interior");
  unsigned mask = 0;
  for (int dim = 0; dim < layout->rank; dim++)
    mask |= (unsigned)(low.at[dim] || high.at[dim] || (gap.count && gap.at[dim])) << dim;
  Coordinates coordinates = position_split(body, position, layout, around_each(mask));
  Scalar inside = NULL;
  for (int dim = 0; dim < layout->rank; dim++) {
    if (!(mask >> dim & 1))
      continue;
    Scalar index = plus(body, position_offset(body, coordinates.at[dim]), -low.at[dim]);
    if (gap.count && gap.at[dim]) {
      Scalar period = integer(body, I64, gap.at[dim] + 1);
      inside = both(body, inside, compare_with(body, EQ, binary(body, S_UREM, index, period), 0));
      index = binary(body, S_UDIV, index, period);
    }
    Extent size = dim_extent(body->program, input->dims[dim]);
    inside = both(body, inside, compare(body, ULT, index, extent_value(body, size)));
    coordinates.at[dim] = digit(body, index, size);
  }
  return choose(body, inside, input_at(body, op, &coordinates, both(body, guard, inside)),
                element(body, operand(op, 1), NULL, guard));
}

// Whether this rank's coordinates are 0 on all of `axes`: only then has it a share of one element.
static Scalar is_first_on(Body *body, const AxisList *axes) {
  if (axes_ranks(axes) == 1)
    return NULL;
  return compare_with(body, NE, part_count(body, &(Part){1, *axes}), 0);
}

static Scalar local_slice_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op), *input = input_layout(body, op);
  unsigned mask = differing_dims(layout, input);
  Coordinates coordinates = position_split(body, position, layout, around_each(mask));
  for (int dim = 0; dim < layout->rank; dim++)
    if (mask >> dim & 1)
      coordinates.at[dim] =
          to_local(body, to_whole(body, coordinates.at[dim], layout->dims[dim]), input->dims[dim]);
  AxisList added = layout->pending;
  for (int i = 0; i < input->pending.count; i++)
    axes_remove(&added, input->pending.axes[i]);
  return choose(body, is_first_on(body, &added), input_at(body, op, &coordinates, guard),
                zero_element(body, layout->type));
}

const Generator constant_generator = {ROLE_INDEX, .element = constant_element};
const Generator size_value_generator = {ROLE_INDEX, .element = size_element};
const Generator iota_generator = {ROLE_INDEX, .element = iota_element};
const Generator broadcast_generator = {ROLE_MAP, .element = repeated_element};
const Generator reshape_generator = {ROLE_VIEW, .element = reshape_element};
const Generator transpose_generator = {ROLE_INDEX, .element = transpose_element};
const Generator reverse_generator = {ROLE_INDEX, .element = reverse_element};
const Generator slice_generator = {ROLE_INDEX, .element = slice_element};
const Generator concatenate_generator = {ROLE_INDEX, 2, .element = concatenate_element};
const Generator pad_generator = {ROLE_INDEX, 1, .element = pad_element};
const Generator local_slice_generator = {ROLE_INDEX, .element = local_slice_element};
