// Finds the digits of a change of layout. digit_tensor.c moves them.
#include "passes/localize/digits.h"

#include "lib/sharding/layouts.h"

int layout_axes(const Layout *layout, Axis axes[MAX_AXIS_DIGITS]) {
  int count = 0;
  for (int dim = 0; dim < layout->rank; dim++)
    EACH_PART (part, layout->dims[dim])
      for (int i = 0; i < part->axes.count; i++)
        axes[count++] = part->axes.axes[i];
  for (int i = 0; i < layout->pending.count; i++)
    axes[count++] = layout->pending.axes[i];
  return count;
}

// The size of the major piece of `axis` that ends where a piece of `used` starts or ends.
static int size_to_next_cut(Axis axis, const Axis *used, int count) {
  int span = axis.stride * axis.size, size = axis.size;
  for (int i = 0; i < 2 * count; i++) {
    int cut = used[i / 2].stride * (i % 2 ? used[i / 2].size : 1);
    if (cut < span && span % cut == 0 && cut % axis.stride == 0)
      size = MIN(size, span / cut);
  }
  return size;
}

int prime_pieces(Axis axis, const Layout *from, const Layout *to, Axis pieces[MAX_AXIS_DIGITS]) {
  Axis used[2 * MAX_AXIS_DIGITS];
  int used_count = layout_axes(from, used), count = 0;
  used_count += layout_axes(to, used + used_count);
  while (axis.size > 1) {
    int size = size_to_next_cut(axis, used, used_count), prime = 2;
    while (size % prime != 0)
      prime++;
    axis.size /= prime;
    pieces[count++] = (Axis){axis.stride * axis.size, prime};
  }
  return count;
}

// The digits of a dimension that some axes shard. `begin` is the product of the radices before
// them, and `end` includes theirs. It is either one axis of just that size, or an uneven split.
typedef struct {
  int64_t begin, end;
  bool is_even;
  AxisList axes;
} ShardedRange;

typedef struct {
  int count;
  ShardedRange at[MAX_AXIS_DIGITS];
} ShardedRanges;

static ShardedRanges sharded_ranges(const DimSharding *dim) {
  ShardedRanges ranges = {0};
  int64_t begin = 1;
  EACH_PART (part, dim) {
    int64_t end = begin * part->size;
    int i = 0;
    for (; i < part->axes.count && end / begin % part->axes.axes[i].size == 0; i++) {
      Axis axis = part->axes.axes[i];
      ranges.at[ranges.count++] = (ShardedRange){begin, begin * axis.size, true, {1, {axis}}};
      begin *= axis.size;
    }
    if (i < part->axes.count)
      ranges.at[ranges.count++] = (ShardedRange){begin, end};
    for (; i < part->axes.count; i++)
      axes_append(&ranges.at[ranges.count - 1].axes, part->axes.axes[i]);
    begin = end;
  }
  return ranges;
}

// The first place after `begin` where a range starts or ends, if that is before `end`.
static int64_t next_boundary(const ShardedRanges *ranges, int64_t begin, int64_t end) {
  for (const ShardedRange *range = ranges->at; range < ranges->at + ranges->count; range++)
    if (range->end > begin)
      end = MIN(end, range->begin > begin ? range->begin : range->end);
  return end;
}

// The axes that shard the digits from `begin` to `end`. False if that cuts an uneven split.
static bool axes_between(const ShardedRanges *ranges, int64_t begin, int64_t end, AxisList *axes) {
  *axes = (AxisList){0};
  for (const ShardedRange *range = ranges->at; range < ranges->at + ranges->count; range++) {
    if (!range->is_even && range->begin == begin && range->end == end) {
      for (int i = 0; i < range->axes.count; i++)
        axes_append(axes, range->axes.axes[i]);
    } else if (begin < end && range->begin <= begin && end <= range->end) {
      if (!range->is_even || range->end % end != 0)
        return false;
      axes_append(axes, (Axis){range->axes.axes[0].stride * (range->end / end), end / begin});
    }
  }
  return true;
}

typedef struct {
  const Layout *from, *to;
  IndexDigits *digits;
  int dim;
} DigitFinder;

static void add_digit(const DigitFinder *f, DigitRole role, int64_t radix, Axis from, Axis to) {
  if (radix > 1)
    f->digits->at[f->digits->count++] = (IndexDigit){role, f->dim, radix, from, to};
}

// Adds the digits of `size` indices, which the two layouts shard by these axes. Axes of equal sizes
// split them alike, and after those only one layout may go on.
static bool add_digits(const DigitFinder *f, int64_t size, const AxisList *from,
                       const AxisList *to) {
  int common = MIN(from->count, to->count);
  for (int i = 0; i < common; i++) {
    if (from->axes[i].size != to->axes[i].size)
      return false;
    add_digit(f, DIGIT_MOVED, from->axes[i].size, from->axes[i], to->axes[i]);
  }
  bool loses = from->count > common;
  Part fine = {size, loses ? *from : *to};
  UnevenSplit split = {
      loses ? DIGIT_LOST : DIGIT_GAINED, {size, loses ? *to : *from}, .first = f->digits->count};
  for (int i = common; i < fine.axes.count; i++) {
    axes_append(&split.further, fine.axes.axes[i]);
    Axis pieces[MAX_AXIS_DIGITS], none = {0};
    for (int j = 0, count = prime_pieces(fine.axes.axes[i], f->from, f->to, pieces); j < count; j++)
      add_digit(f, split.role, pieces[j].size, loses ? pieces[j] : none, loses ? none : pieces[j]);
  }
  add_digit(f, DIGIT_LOCAL, part_span(&fine, (Place){0}).count, (Axis){0}, (Axis){0});
  split.end = f->digits->count;
  if (split.further.count && !part_is_even(&fine))
    f->digits->splits[f->digits->split_count++] = split;
  return true;
}

static bool add_range(const DigitFinder *f, const ShardedRanges ranges[2], int64_t begin,
                      int64_t end) {
  AxisList from, to;
  return end % begin == 0 && axes_between(&ranges[0], begin, end, &from) &&
         axes_between(&ranges[1], begin, end, &to) && add_digits(f, end / begin, &from, &to);
}

bool find_index_digits(const Layout *from, const Layout *to, IndexDigits *digits) {
  digits->count = digits->split_count = 0;
  for (DigitFinder f = {from, to, digits}; f.dim < from->rank; f.dim++) {
    ShardedRanges ranges[] = {sharded_ranges(from->dims[f.dim]), sharded_ranges(to->dims[f.dim])};
    int64_t size = dim_size(from->dims[f.dim]), begin = 1;
    // An empty range has digits too where axes shard a single index, as "y" in 2{"x", "y"}.
    while (begin < size) {
      int64_t end = next_boundary(&ranges[1], begin, next_boundary(&ranges[0], begin, size));
      if (!add_range(&f, ranges, begin, begin) || !add_range(&f, ranges, begin, end))
        return false;
      begin = end;
    }
    if (!add_range(&f, ranges, size, size))
      return false;
  }
  return true;
}

DigitOrder digits_on_axes(const IndexDigits *digits, const Axis *axes, const Mesh *mesh,
                          AxisList *group) {
  DigitOrder order = {0};
  *group = (AxisList){0};
  for (int i = 0; i < digits->count; i++) {
    if (!axes[i].size)
      continue;
    int at = order.count++;
    for (; at > 0 && axes[order.at[at - 1]].stride < axes[i].stride; at--)
      order.at[at] = order.at[at - 1];
    order.at[at] = i;
  }
  for (int i = 0; i < order.count; i++)
    axes_add(mesh, group, axes[order.at[i]]);
  return order;
}
