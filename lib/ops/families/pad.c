// The op that puts a filler around and between elements. Negative edges crop.
#include "lib/ir/symbols.h"
#include "lib/kernel/body.h"
#include "lib/ops/families/families.h"
#include "lib/ops/match.h"
#include "lib/ops/slicing.h"
#include "lib/sharding/layouts.h"

static bool pad_fits(const Program *program, Size size, Size padded, int64_t edges,
                     int64_t interior) {
  int64_t at[MAX_SYMBOLS];
  for (unsigned i = 0; symbol_corner(program, size_symbols(size | padded), i, at); i++) {
    int64_t count = size_evaluate(size, at);
    double between = (double)MAX(count - 1, 0) * (double)interior;
    if ((double)(size_evaluate(padded, at) - count - edges) != between)
      return false;
  }
  return interior >= 0;
}

static bool describe_pad(RuleBuilder *r, Op op) {
  const Shape *input = &r->shapes[0];
  if (!expect_like_input(r) || !expect_shape(r, 1, (Shape){input->type}) ||
      !expect_list(r, "low", input->rank) || !expect_list(r, "high", input->rank) ||
      !expect_list(r, "interior", input->rank))
    return false;
  Ints low = attr_ints(op, "low"), high = attr_ints(op, "high"), gaps = attr_ints(op, "interior");
  for (int dim = 0; dim < input->rank; dim++) {
    if (!pad_fits(r->program, input->dims[dim], r->out->dims[dim], low.at[dim] + high.at[dim],
                  gaps.at[dim]))
      return op_error(op, "dimension %d: padding %s does not give %s", dim,
                      size_text(r->program, input->dims[dim]),
                      size_text(r->program, r->out->dims[dim]));
    if (!low.at[dim] && !high.at[dim] && !gaps.at[dim])
      map_parallel(r, 0, dim);
    else
      rule_map_window(
          r, 0, dim, rule_moved_factor(r, dim),
          (SlidingWindow){1, 1, 1, input->dims[dim] > 1 ? gaps.at[dim] + 1 : 1, low.at[dim]},
          COMBINE_SUM);
  }
  r->rule.jointly = 3;
  r->rule.padding_operand = 1;
  return true;
}

static void set_pad_window(Program *program, Op op, int index G_GNUC_UNUSED, int dim,
                           SlidingWindow window, int64_t high) {
  set_list_entry(program, op, "low", dim, window.low);
  set_list_entry(program, op, "high", dim, high);
  set_list_entry(program, op, "interior", dim, window.input_dilation - 1);
}

static bool fold_pad(Builder *b, Op op, Value *results) {
  Shape from = operand_shape(b, op, 0), to = result_shape(b, op, 0);
  results[0] = operand(op, 0);
  return !padded_dims(op) && same_dims(&from, &to);
}

static void gradient_pad(Pullback *p) {
  Builder *b = p->b;
  Shape inner = primal_shape(p, 0), outer = shape_of(b->program, p->dy[0]);
  Ints low = attr_ints(p->op, "low"), high = attr_ints(p->op, "high");
  Ints steps = attr_ints(p->op, "interior");
  Value dx = p->dy[0];
  for (int dim = 0; dim < inner.rank; dim++) {
    steps.at[dim]++;
    if (low.at[dim] >= 0 && high.at[dim] >= 0)
      continue;
    Shape shape = shape_of(b->program, dx);
    if (size_symbols(shape.dims[dim] | inner.dims[dim])
            ? steps.at[dim] == 1
            : inner.dims[dim] * steps.at[dim] + MIN(low.at[dim], 0) + MIN(high.at[dim], 0) >=
                  steps.at[dim]) {
      // The opposite pad restores what was cropped, as zeros.
      int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
      before[dim] = -low.at[dim];
      after[dim] = -high.at[dim];
      shape.dims[dim] =
          steps.at[dim] == 1 ? inner.dims[dim] : shape.dims[dim] + before[dim] + after[dim];
      dx = build_pad(b, dx, scalar_like(b, dx, 0), before, after, gaps, shape);
      low.at[dim] = 0;
      continue;
    }
    Value places = times(b, build_counting(b, inner.dims[dim]), index_constant(b, steps.at[dim]));
    dx = build_picked(b, dx, dim, plus(b, places, index_constant(b, low.at[dim])));
    low.at[dim] = 0;
    steps.at[dim] = 1;
  }
  p->dx[0] = build_window(b, dx, low.at, steps.at, inner);
  if (p->wanted[1]) {
    Value inside = build_full(b, shape_retyped(inner, SHARDC_I1), 0);
    outer.type = SHARDC_I1;
    Op is_filler = rebuild_op(b, p->op, VALUES(inside, build_scalar(b, SHARDC_I1, 1)), &outer);
    p->dx[1] =
        build_unbroadcast(b, kept_where(b, result(is_filler, 0), p->dy[0]), primal_shape(p, 1));
  }
}

static Scalar pad_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op), *input = input_layout(body, op);
  Ints low = attr_ints(op, "low"), gap = attr_ints(op, "interior");
  unsigned mask = padded_dims(op);
  Coordinates coordinates = position_split(body, position, layout, around_each(mask));
  Scalar inside = NULL;
  for (int dim = 0; dim < layout->rank; dim++) {
    if (!(mask >> dim & 1))
      continue;
    Scalar index = binary(body, S_ADD, position_offset(body, coordinates.at[dim]),
                          integer(body, I64, -low.at[dim]));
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

const OpInfo pad_ops[] = {
    {OP_PAD, 0, LOWER_GENERATED, describe_pad, .set_window = set_pad_window, .fold = fold_pad,
     .gradient = gradient_pad, GENERATOR(ROLE_INDEX, 1, .element = pad_element)},
    {0},
};
