// Interpolation at the points of a grid. A point's value is a weighted sum of the pixels around it,
// so the op expands to one gather per neighbour, and gets their sharding rules and gradients.
#include "lib/ops/families/families.h"
#include "lib/ops/tape.h"

enum { MAX_SPATIAL = 3, MAX_TAPS = 4 };

static bool describe_grid_sample(RuleBuilder *r, Op op) {
  Shape input = r->shapes[0], grid = r->shapes[1], points = grid;
  int spatial = input.rank - 2;
  if (spatial < 1 || spatial > MAX_SPATIAL || grid.rank < 2)
    return op_error(op, "needs an input of rank 3 to %d, and a grid of rank 2 or more",
                    MAX_SPATIAL + 2);
  points.type = input.type;
  points.dims[0] = input.dims[0];
  points.rank--;
  Shape output = {input.type, 2, {input.dims[0], input.dims[1]}};
  for (int dim = 1; dim < points.rank; dim++)
    output = shape_appended(output, points.dims[dim]);
  if (!expect_float(r, 0) || !expect_choice(r, "mode", "linear nearest cubic") ||
      !expect_choice(r, "padding", "zeros border reflection") ||
      !expect_shape(r, 1, shape_appended(points, spatial)) || !expect_shape(r, 2, output))
    return false;
  Factors factors = rule_factors(r, &output, 0);
  rule_map_leading(r, 2, factors);
  rule_map_leading(r, 1, factors_without(factors, 1U << 1));
  factors.rank = 2;
  rule_map_leading(r, 0, factors);
  return true;
}

// Moves a coordinate, in pixels, into the image. As in PyTorch, it has no gradient at the border,
// and NaN becomes 0.
static Value pad_coordinate(Builder *b, Op op, Value x, Value size) {
  if (attr_is(op, "padding", "zeros"))
    return x; // The gathers give zeros outside.
  Value last = build_with_scalar(b, OP_SUB, size, 1);
  if (attr_is(op, "padding", "reflection")) {
    double margin = attr_flag(op, "align_corners") ? 0 : 0.5;
    Value span = margin ? size : build_with_scalar(b, OP_MAX, last, 1),
          period = plus(b, span, span);
    Value distance = build_unary(b, OP_ABS, build_with_scalar(b, OP_ADD, x, margin));
    Value phase = build_binary(b, OP_REM, distance, period);
    x = build_where(b, build_compare(b, "gt", phase, span), minus(b, period, phase), phase);
    x = build_with_scalar(b, OP_SUB, x, margin);
  }
  x = build_where(b, build_compare(b, "ge", x, last), last, x);
  return kept_where(b, compared(b, x, "gt", 0), x);
}

// Keys's cubic convolution kernel with a = -0.75, at a distance up to 1, or else from 1 to 2.
static Value cubic_weight(Builder *b, Value distance, bool is_near) {
  static const double near[] = {1.25, -2.25, 0, 1}, far[] = {-0.75, 3.75, -6, 3};
  const double *coefficients = is_near ? near : far;
  Value weight = scalar_like(b, distance, coefficients[0]);
  for (int i = 1; i < 4; i++)
    weight = build_with_scalar(b, OP_ADD, times(b, weight, distance), coefficients[i]);
  return weight;
}

// The pixels that each point reads along one dimension. A single one has no weight.
typedef struct {
  int count;
  Value indices[MAX_TAPS], weights[MAX_TAPS];
} Taps;

static Taps taps_along(Builder *b, Op op, int dim) {
  Value grid = widened(b, operand(op, 1));
  Shape input = operand_shape(b, op, 0), points = shape_of(b->program, grid);
  points.rank--;
  Value x = build_reshape(b, build_slice(b, grid, points.rank, input.rank - 1 - dim, 1), points);
  Value size = build_size(b, points.type, input.dims[dim]);
  bool aligns = attr_flag(op, "align_corners");
  Value half = build_with_scalar(b, OP_MUL, build_with_scalar(b, OP_SUB, size, aligns), 0.5);
  x = times(b, build_with_scalar(b, OP_ADD, x, 1), half);
  x = aligns ? x : build_with_scalar(b, OP_SUB, x, 0.5);

  bool is_cubic = attr_is(op, "mode", "cubic");
  x = is_cubic ? x : pad_coordinate(b, op, x, size);
  if (attr_is(op, "mode", "nearest")) {
    x = build_where(b, build_compare(b, "eq", x, x), x, scalar_like(b, x, -1)); // NaN is outside.
    return (Taps){1, {build_cast(b, build_unary(b, OP_ROUND, x), SHARDC_I32)}};
  }
  Value before = build_unary(b, OP_FLOOR, x), fraction = minus(b, x, before);
  Taps taps = {is_cubic ? 4 : 2};
  for (int i = 0; i < taps.count; i++) {
    int offset = i - is_cubic;
    Value place = build_with_scalar(b, OP_ADD, before, offset);
    Value distance = offset > 0 ? minus(b, scalar_like(b, x, offset), fraction)
                                : build_with_scalar(b, OP_SUB, fraction, offset);
    taps.indices[i] =
        build_cast(b, is_cubic ? pad_coordinate(b, op, place, size) : place, SHARDC_I32);
    taps.weights[i] = is_cubic ? cubic_weight(b, distance, offset == 0 || offset == 1)
                      : offset ? fraction
                               : one_minus(b, fraction);
  }
  return taps;
}

typedef struct {
  Value input;
  Equation equation; // of the gathers, such as "ncXY,nAB,nAB->ncAB"
  Taps taps[MAX_SPATIAL];
  Value indices[MAX_SPATIAL]; // the tap that is chosen in each earlier dimension
} GridSampler;

// Interpolates along the spatial dimensions from `dim` on.
static Value interpolate(Builder *b, GridSampler *sampler, int dim) {
  const Equation *equation = &sampler->equation;
  if (dim == equation->count - 1)
    return build_gather(b, equation_text(b->program, equation), sampler->input, sampler->indices,
                        dim, "zero");
  const Taps *taps = &sampler->taps[dim];
  Value sum = NO_VALUE;
  for (int i = 0; i < taps->count; i++) {
    sampler->indices[dim] = taps->indices[i];
    Value term = interpolate(b, sampler, dim + 1);
    if (taps->count > 1)
      term =
          times(b, term, build_aligned(b, taps->weights[i], equation->inputs[1], equation->output));
    sum = plus(b, sum, term);
  }
  return sum;
}

static bool expand_grid_sample(Builder *b, Op op, Value *results) {
  int spatial = rank_of(operand(op, 0)) - 2;
  GridSampler sampler = {widened(b, operand(op, 0)), {spatial + 1, {"nc"}, "nc"}};
  Term points = "n";
  for (int dim = 0; dim < rank_of(operand(op, 1)) - 2; dim++) {
    term_append(points, (char)('A' + dim));
    term_append(sampler.equation.output, (char)('A' + dim));
  }
  for (int dim = 0; dim < spatial; dim++) {
    term_append(sampler.equation.inputs[0], (char)('X' + dim));
    term_extend(sampler.equation.inputs[dim + 1], points);
    sampler.taps[dim] = taps_along(b, op, dim + 2);
  }
  results[0] = build_cast(b, interpolate(b, &sampler, 0), dtype_of(result(op, 0)));
  return true;
}

const OpInfo grid_sample_ops[] = {
    {OP_GRID_SAMPLE, 0, LOWER_NEVER, describe_grid_sample, .expand = expand_grid_sample,
     .gradient = gradient_of_expansion},
    {0},
};
