// Reshapes, pads and transposes a share by the digits of its index.
#include "lib/ops/gradient.h"
#include "lib/sharding/groups.h"
#include "lib/sharding/layouts.h"
#include "passes/localize/digits.h"

static int place_of(const DigitOrder *order, int digit) {
  for (int i = 0; i < order->count; i++)
    if (order->at[i] == digit)
      return i;
  return -1;
}

// The digits of a share in one layout: the local ones, and those of `role`.
static DigitOrder share_order(const IndexDigits *digits, DigitRole role) {
  DigitOrder order = {0};
  for (int i = 0; i < digits->count; i++)
    if (digits->at[i].role == role || digits->at[i].role == DIGIT_LOCAL)
      order.at[order.count++] = i;
  return order;
}

// The product of the radices at places `begin` to `end`.
static int64_t radix_product(const DigitTensor *t, int begin, int end) {
  int64_t product = 1;
  for (int i = begin; i < end; i++)
    product *= t->digits->at[t->order.at[i]].radix;
  return product;
}

// x in three dimensions, of which the first two have these sizes.
static Value around(Builder *b, Value x, int64_t before, int64_t size) {
  Shape shape = shape_of(b->program, x);
  return build_reshape(
      b, x, (Shape){shape.type, 3, {before, size, shape_elements(&shape) / before / size}});
}

// Uneven splits

// With one axis and no coarser one, the blocks lie end to end, and all padding comes last.
static bool pads_only_the_end(const UnevenSplit *split) {
  return split->coarse.axes.count == 0 && split->further.count == 1;
}

// For each place of the padded blocks, the place in the coarse share that it comes from.
static Value block_sources(const GroupLauncher *l, const UnevenSplit *split, int64_t block) {
  Builder *b = l->b;
  Value places = build_count_up(b, block * axes_ranks(&split->further));
  SpanValues span = build_span(b, own_span(l->positions, &split->coarse).count, &split->further,
                               with_integer(b, OP_DIV, places, block));
  return plus(b, span.start, with_integer(b, OP_REM, places, block));
}

// The reverse. Each axis in turn says which of its blocks a place falls into.
static Value block_places(const GroupLauncher *l, const UnevenSplit *split, int64_t block) {
  Builder *b = l->b;
  Value count = own_span(l->positions, &split->coarse).count;
  Value rest = build_count_up(b, part_span(&split->coarse, (Place){0}).count), place = NO_VALUE;
  int64_t stride = block * axes_ranks(&split->further);
  for (int i = 0; i < split->further.count; i++) {
    int size = split->further.axes[i].size;
    Value length = with_integer(b, OP_DIV, with_integer(b, OP_ADD, count, size - 1), size);
    length = with_integer(b, OP_MAX, length, 1);
    Value coordinate = over(b, rest, length), skipped = times(b, coordinate, length);
    rest = minus(b, rest, skipped);
    count = build_binary(b, OP_MIN, minus(b, count, skipped), length);
    place = plus(b, place, with_integer(b, OP_MUL, coordinate, stride /= size));
  }
  return plus(b, place, rest);
}

// Pads a gained split's blocks to one size, or drops that padding from a lost one's. The digits
// before the split must have their full radices.
static void resize_split(const GroupLauncher *l, DigitTensor *t, const UnevenSplit *split) {
  Builder *b = l->b;
  int begin = place_of(&t->order, split->first);
  int64_t blocks = radix_product(t, begin, begin + split->end - split->first);
  int64_t block = blocks / axes_ranks(&split->further);
  int64_t coarse = part_span(&split->coarse, (Place){0}).count;
  bool pads = split->role == DIGIT_GAINED;
  Value x = around(b, t->value, radix_product(t, 0, begin), pads ? coarse : blocks);
  Shape padded = shape_of(b->program, x);
  padded.dims[1] = blocks;
  if (!pads_only_the_end(split)) {
    Value places = pads ? block_sources(l, split, block) : block_places(l, split, block);
    t->value = build_take(b, x, 1, with_integer(b, OP_MIN, places, (pads ? coarse : blocks) - 1));
  } else if (pads) {
    int64_t none[3] = {0}, high[3] = {0, blocks - coarse};
    t->value = build_pad(b, x, scalar_like(b, x, 0), none, high, none, padded);
  } else {
    t->value = build_slice(b, x, 1, 0, coarse);
  }
}

// Transposes

// Digits that stay side by side move as one dimension. False if there are too many such runs.
static bool transpose_runs(Builder *b, DigitTensor *t, const DigitOrder *order) {
  int starts[MAX_RANK], runs = 0; // by the run's new place, its old one
  int64_t sizes[MAX_RANK], dims[MAX_RANK];
  for (int i = 0, previous = -2; i < order->count; i++) {
    int place = place_of(&t->order, order->at[i]);
    if (place != previous + 1) {
      if (runs == MAX_RANK)
        return false;
      starts[runs] = place;
      sizes[runs++] = 1;
    }
    sizes[runs - 1] *= t->digits->at[order->at[i]].radix;
    previous = place;
  }
  Shape shape = {dtype_of(t->value), runs};
  for (int i = 0; i < runs; i++) {
    dims[i] = 0;
    for (int j = 0; j < runs; j++)
      dims[i] += starts[j] < starts[i];
    shape.dims[dims[i]] = sizes[i];
  }
  if (runs > 1)
    t->value = build_transpose(b, build_reshape(b, t->value, shape), dims);
  t->order = *order;
  return true;
}

static void append_missing(DigitOrder *order, int digit) {
  if (place_of(order, digit) < 0)
    order->at[order->count++] = digit;
}

static void reorder(Builder *b, DigitTensor *t, const DigitOrder *order) {
  // Where one transpose would have too many dimensions, place one more digit at a time.
  for (int placed = 1; !transpose_runs(b, t, order); placed++) {
    DigitOrder nearer = *order;
    nearer.count = placed;
    for (int i = 0; i < t->order.count; i++)
      append_missing(&nearer, t->order.at[i]);
    transpose_runs(b, t, &nearer);
  }
}

DigitTensor split_share(const GroupLauncher *launcher, const IndexDigits *digits, Value share) {
  DigitTensor t = {share, digits, share_order(digits, DIGIT_GAINED)};
  for (int i = 0; i < digits->split_count; i++)
    if (digits->splits[i].role == DIGIT_GAINED)
      resize_split(launcher, &t, &digits->splits[i]);
  return t;
}

void pick_digits(const GroupLauncher *launcher, DigitTensor *t, const Axis *axes) {
  DigitOrder *order = &t->order;
  for (int begin = 0; begin < order->count;) {
    AxisList run = {0};
    int end = begin;
    while (end < order->count && axes[order->at[end]].size &&
           axes_append(&run, axes[order->at[end]]))
      end++;
    if (end == begin) {
      begin++;
      continue;
    }
    Value x = around(launcher->b, t->value, radix_product(t, 0, begin), axes_ranks(&run));
    t->value = build_take(launcher->b, x, 1, own_position(launcher->positions, &run));
    memmove(order->at + begin, order->at + end, (order->count - end) * sizeof(int));
    order->count -= end - begin;
  }
}

void lead_with(Builder *b, DigitTensor *t, const DigitOrder *leading, int dim) {
  DigitOrder order = *leading;
  for (int i = 0; i < t->order.count; i++)
    if (t->digits->at[t->order.at[i]].dim == dim)
      append_missing(&order, t->order.at[i]);
  for (int i = 0; i < t->order.count; i++)
    append_missing(&order, t->order.at[i]);
  reorder(b, t, &order);
}

void replace_leading(DigitTensor *t, int count, const DigitOrder *leading) {
  DigitOrder order = *leading;
  for (int i = count; i < t->order.count; i++)
    order.at[order.count++] = t->order.at[i];
  t->order = order;
}

Value join_share(const GroupLauncher *launcher, DigitTensor *t, const Layout *to) {
  DigitOrder order = share_order(t->digits, DIGIT_LOST);
  reorder(launcher->b, t, &order);
  for (int i = t->digits->split_count; i-- > 0;)
    if (t->digits->splits[i].role == DIGIT_LOST)
      resize_split(launcher, t, &t->digits->splits[i]);
  return build_reshape(launcher->b, t->value, padded_shape(to));
}
