// A change of layout, as a change in the digits of an index.
//
// Write a tensor's indices in mixed radix. An axis that shards a dimension fixes one digit to the
// rank's coordinate, and the rank's share is indexed by the other digits. From [8{"x"}, 6] to
// [8, 6{"y"}] with x=2 and y=3, the digits are (x, 4, y, 2). The change loses x and gains y, so a
// share goes from (4, y, 2) to (x, 4, 2). Collectives work on the leading digits, and transposes
// bring them there.
//
// An axis that shards unevenly is a digit too, once its blocks have been padded to one size.
#pragma once

#include "passes/localize/launcher.h"

// Every digit has a radix of at least 2, and each layout has a rank's worth of sharded ones.
enum { MAX_AXIS_DIGITS = 14, MAX_INDEX_DIGITS = MAX_ELEMENTS_LOG2 + 2 * MAX_AXIS_DIGITS };

typedef enum {
  DIGIT_LOCAL,  // no axis fixes it in either layout
  DIGIT_LOST,   // `from` fixes it in the first layout only
  DIGIT_GAINED, // `to` fixes it in the second only
  DIGIT_MOVED,  // both fix it, perhaps by the same axis
} DigitRole;

typedef struct {
  DigitRole role;
  int dim;
  int64_t radix; // a prime, if the digit is lost or gained
  Axis from, to;
} IndexDigit;

// Some indices of a dimension that one layout shards as `coarse`, and the other unevenly by
// `further` axes too. Those are the digits from `first` to before `end`.
typedef struct {
  DigitRole role; // lost or gained
  Part coarse;
  AxisList further;
  int first, end;
} UnevenSplit;

typedef struct {
  int count, split_count;
  IndexDigit at[MAX_INDEX_DIGITS];
  UnevenSplit splits[2 * MAX_AXIS_DIGITS];
} IndexDigits;

// False if the layouts have no digits in common terms, as 12{"x"} and 12{"y"} with x=2 and y=3.
bool find_index_digits(const Layout *from, const Layout *to, IndexDigits *digits);

// Digits by their numbers, major first.
typedef struct {
  int count;
  int at[MAX_INDEX_DIGITS];
} DigitOrder;

// A tensor whose elements, in row-major order, are indexed by these digits. Its shape is arbitrary.
typedef struct {
  Value value;
  const IndexDigits *digits;
  DigitOrder order;
} DigitTensor;

// A share in the first layout, with its gained digits.
DigitTensor split_share(const GroupLauncher *launcher, const IndexDigits *digits, Value share);
// Keeps the rank's own value of some digits: digit i is fixed by axes[i], unless that has size 0.
void pick_digits(const GroupLauncher *launcher, DigitTensor *tensor, const Axis *axes);
// Transposes the `leading` digits to the front, followed by the local ones of `dim`. With the
// dimension that a collective then splits or joins, the large tensor needs only a plain transpose,
// which engines fold into a matmul. -1 is no dimension.
void lead_with(Builder *b, DigitTensor *tensor, const DigitOrder *leading, int dim);
// Notes that a collective has replaced the first `count` digits by others.
void replace_leading(DigitTensor *tensor, int count, const DigitOrder *leading);
// The share in the second layout, once the tensor has the lost digits and no gained ones.
Value join_share(const GroupLauncher *launcher, DigitTensor *tensor, const Layout *to);

// The digits i for which axes[i] has a size, in the order in which those axes number a group.
DigitOrder digits_on_axes(const IndexDigits *digits, const Axis *axes, const Mesh *mesh,
                          AxisList *group);
// Cuts an axis into pieces of prime size, major first, none of which crosses a piece that the
// layouts use. Returns how many.
int prime_pieces(Axis axis, const Layout *from, const Layout *to, Axis pieces[MAX_AXIS_DIGITS]);
// All axes of a layout, pending ones too.
int layout_axes(const Layout *layout, Axis axes[MAX_AXIS_DIGITS]);
