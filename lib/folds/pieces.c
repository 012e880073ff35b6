// Slices, pads and concatenations.
#include "lib/folds/folds.h"
#include "lib/ops/build.h"
#include "lib/ops/match.h"

#include <stdlib.h>

typedef struct {
  Ints start, step;
} Window;

static Window window_of(Op slice) {
  Window window = {attr_ints(slice, "start"), attr_ints(slice, "step")};
  for (int dim = window.step.count; dim < window.start.count; dim++)
    window.step.at[dim] = 1;
  return window;
}

static Value build_window(Builder *b, Value x, const Window *window, Shape shape) {
  MlirContext context = b->program->context;
  MlirAttribute step = {NULL};
  for (int dim = 0; dim < shape.rank; dim++)
    if (window->step.at[dim] != 1)
      step = ints_attr(context, window->step.at, shape.rank);
  return build(b, OP_SLICE, VALUES(x), shape,
               ATTRS({"start", ints_attr(context, window->start.at, shape.rank)}, {"step", step}));
}

// Slices along different dimensions compose at any size; along the same one, at fixed sizes.
static bool slice_of_slice(Builder *b, Op op, Op inner, Value *results) {
  Window first = window_of(inner), second = window_of(op);
  Shape from = shape_of(b->program, operand(inner, 0));
  Shape middle = shape_of(b->program, operand(op, 0)), to = shape_of(b->program, result(op, 0));
  for (int dim = 0; dim < to.rank; dim++) {
    if (middle.dims[dim] == to.dims[dim])
      continue;
    if (from.dims[dim] == middle.dims[dim]) {
      first.start.at[dim] = second.start.at[dim];
      first.step.at[dim] = second.step.at[dim];
      continue;
    }
    if (size_symbols(from.dims[dim] | middle.dims[dim] | to.dims[dim]) || to.dims[dim] < 1 ||
        first.start.at[dim] < 0 || second.start.at[dim] < 0)
      return false;
    first.start.at[dim] += second.start.at[dim] * first.step.at[dim];
    first.step.at[dim] = to.dims[dim] > 1 ? first.step.at[dim] * second.step.at[dim] : 1;
  }
  results[0] = build_window(b, operand(inner, 0), &first, to);
  return true;
}

static Value slice_before_broadcast(Builder *b, Op op, Value x) {
  Shape to = shape_of(b->program, result(op, 0)), small = to;
  Shape source = shape_aligned(shape_of(b->program, x), to.rank);
  Window window = window_of(op);
  for (int dim = 0; dim < to.rank; dim++)
    if (source.dims[dim] == 1) {
      small.dims[dim] = window.step.at[dim] = 1;
      window.start.at[dim] = 0;
    }
  return build_broadcast(b, build_window(b, build_reshape(b, x, source), &window, small), to);
}

// Each slice of a concatenation walks along its operands. The bound keeps all those walks linear.
enum { MAX_SEARCHED_OPERANDS = 512 };

// The operand of the concatenation that the slice takes back out, if any.
static Value sliced_piece(Program *program, Op op, Op concatenate) {
  Shape to = shape_of(program, result(op, 0));
  int dim = attr_dim(concatenate, to.rank);
  Window window = window_of(op);
  int64_t start = 0;
  int searched = MIN(operand_count(concatenate), MAX_SEARCHED_OPERANDS);
  for (int i = 0; i < searched && window.step.at[dim] == 1; i++) {
    Shape piece = shape_of(program, operand(concatenate, i));
    if (start == window.start.at[dim] && same_dims(&piece, &to))
      return operand(concatenate, i);
    if (size_symbols(piece.dims[dim]))
      break;
    start += piece.dims[dim];
  }
  return NO_VALUE;
}

bool fold_slice(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape from = shape_of(b->program, x), to = shape_of(b->program, result(op, 0));
  Op inner = plain_producer(x, OP_SLICE), broadcast = plain_producer(x, OP_BROADCAST);
  Op concatenate = plain_producer(x, OP_CONCATENATE);
  if (same_dims(&from, &to))
    results[0] = x;
  else if (inner.ptr && only_user(x).ptr)
    return slice_of_slice(b, op, inner, results);
  else if (broadcast.ptr)
    results[0] = slice_before_broadcast(b, op, operand(broadcast, 0));
  else if (concatenate.ptr)
    results[0] = sliced_piece(b->program, op, concatenate);
  return results[0].ptr || slice_before_matmul(b, op, results);
}

bool fold_concatenate(Builder *b, Op op, Value *results) {
  Shape shape = shape_of(b->program, result(op, 0));
  int dim = attr_dim(op, shape.rank), count = 0;
  g_autofree Value *pieces = g_new(Value, operand_count(op));
  for (int i = 0; i < operand_count(op); i++)
    if (shape_of(b->program, operand(op, i)).dims[dim])
      pieces[count++] = operand(op, i);
  if (count == 1)
    results[0] = pieces[0];
  else if (count > 1 && count < operand_count(op))
    results[0] = result(rebuild_op(b, op, pieces, count, &shape), 0);
  return results[0].ptr;
}

bool fold_pad(Builder *b, Op op, Value *results) {
  Shape from = shape_of(b->program, operand(op, 0)), to = shape_of(b->program, result(op, 0));
  results[0] = operand(op, 0);
  return !padded_dims(op) && same_dims(&from, &to);
}

// The bound keeps the walks along a chain of sums linear. --spmd-add-pieces takes the longer ones.
enum { MAX_PIECES = 128 };

typedef struct {
  Value value;
  int dim;
  int64_t start, end;
} Piece;

// Concatenating such values would hide their zeros from --spmd-add-pieces.
static bool is_mostly_zeros(Program *program, Value value) {
  Op reshape = plain_producer(value, OP_RESHAPE);
  Op pad = zero_pad(reshape.ptr ? operand(reshape, 0) : value);
  if (!pad.ptr)
    return false;
  Shape inner = shape_of(program, operand(pad, 0)), outer = shape_of(program, value);
  return size_max(program, shape_elements(&inner)) <= size_max(program, shape_elements(&outer)) / 8;
}

// Whether `value` has the shape `whole`, and is zeros around one piece of one dimension.
static bool match_piece(Program *program, Value value, const Shape *whole, Piece *piece) {
  Op pad = zero_pad(value);
  if (!pad.ptr || is_mostly_zeros(program, operand(pad, 0)))
    return false;
  unsigned mask = padded_dims(pad);
  Shape shape = shape_of(program, value);
  if (__builtin_popcount(mask) != 1 || !same_dims(&shape, whole))
    return false;
  int dim = __builtin_ctz(mask);
  int64_t low = attr_ints(pad, "low").at[dim], high = attr_ints(pad, "high").at[dim];
  Size size = shape_of(program, operand(pad, 0)).dims[dim];
  *piece = (Piece){operand(pad, 0), dim, low, low + size};
  return !size_symbols(size | whole->dims[dim]) && low >= 0 && high >= 0 &&
         low + size + high == whole->dims[dim];
}

static int compare_pieces(const void *first, const void *second) {
  const Piece *a = first, *b = second;
  return (a->start > b->start) - (a->start < b->start);
}

static Value joined(Builder *b, Piece *pieces, int count) {
  qsort(pieces, count, sizeof *pieces, compare_pieces);
  Value values[MAX_PIECES];
  for (int i = 0; i < count; i++) {
    if (pieces[i].dim != pieces[0].dim || pieces[i].start != (i ? pieces[i - 1].end : 0))
      return NO_VALUE;
    values[i] = pieces[i].value;
  }
  return build_concatenate(b, values, count, pieces[0].dim);
}

// Walks down a chain of sums until its pieces cover a dimension. Each element meets one piece
// only, so adding what is left of the chain to their concatenation rounds as before.
bool join_padded_pieces(Builder *b, Op op, Value *results) {
  Shape whole = shape_of(b->program, result(op, 0));
  Piece pieces[MAX_PIECES];
  int count = 0;
  int64_t covered = 0;
  for (Op add = op; add.ptr && count + 2 <= MAX_PIECES;) {
    Value rest = NO_VALUE;
    for (int side = 1; side >= 0; side--) {
      bool wanted = !count || covered < whole.dims[pieces[0].dim];
      if (wanted && match_piece(b->program, operand(add, side), &whole, &pieces[count])) {
        covered += pieces[count].end - pieces[count].start;
        count++;
      } else if (rest.ptr) {
        return false;
      } else {
        rest = operand(add, side);
      }
    }
    if (covered == whole.dims[pieces[0].dim]) {
      Value all = joined(b, pieces, count);
      results[0] = all.ptr && rest.ptr ? build_binary(b, OP_ADD, rest, all) : all;
      return all.ptr;
    }
    add = rest.ptr && only_user(rest).ptr ? plain_producer(rest, OP_ADD) : NO_OP;
  }
  return false;
}
