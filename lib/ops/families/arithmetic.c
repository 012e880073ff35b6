// Elementwise arithmetic and rounding.
#include "lib/kernel/math_f64.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/families/families.h"
#include "lib/ops/magnitude.h"
#include "lib/ops/match.h"

#include <math.h>

static bool describe_sum(RuleBuilder *r, Op op) {
  r->rule.jointly = 3;
  return on_numbers(r, op);
}

static Value evaluate_neg(const Constants *in) {
  return number_result(in, -in->x.real, -in->x.bits);
}

static void gradient_neg(Pullback *p) {
  p->dx[0] = build_unary(p->b, OP_NEG, p->dy[0]);
}

static Scalar neg_body(Operands in) {
  Body *b = in.body;
  return is_float(in) ? unary(b, S_NEG, in.x) : binary(b, S_SUB, constant_like(b, in.x, 0), in.x);
}

static void gradient_abs(Pullback *p) {
  p->dx[0] = times(p->b, p->dy[0], build_unary(p->b, OP_SIGN, operand(p->op, 0)));
}

static Scalar abs_body(Operands in) {
  if (is_float(in))
    return unary(in.body, S_ABS, in.x);
  return dtype_is_signed(in.type) ? binary(in.body, S_MAX, in.x, neg_body(in)) : in.x;
}

static Scalar sign_body(Operands in) {
  Body *b = in.body;
  if (!is_float(in) && !dtype_is_signed(in.type))
    return binary_with(b, S_UMIN, in.x, 1);
  Scalar below = choose(b, compare_with(b, LT, in.x, 0), constant_like(b, in.x, -1), in.x);
  return choose(b, compare_with(b, GT, in.x, 0), constant_like(b, in.x, 1), below);
}

// Whether a later op tells -0 from 0 in this value, as 1 / x does. The search is short, and ends at
// ops that give the same for both.
static bool shows_sign_of_zero(Value value, int *budget) {
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    OpKind kind = op_kind(user);
    bool is_first = use_index(use) == 0;
    if (kind == OP_BITCAST || kind == OP_ATAN2 || kind == OP_RSQRT ||
        (kind == OP_DIV && !is_first) || (kind == OP_POW && is_first))
      return true;
    bool passes_sign = op_has(user, TRAIT_ELEMENTWISE | TRAIT_REARRANGES | TRAIT_SELECTS) &&
                       !op_has(user, TRAIT_NEVER_NEGATIVE) &&
                       dtype_is_float(dtype_of(result(user, 0)));
    if (passes_sign && (*budget)-- > 0 && shows_sign_of_zero(result(user, 0), budget))
      return true;
  }
  return false;
}

// x + -0 and x - 0 are x. With the other zero they turn -0 into 0.
static bool drop_zero(Builder *b, Op op, Value *results) {
  double zero;
  if (!is_constant_of(operand(op, 1), 0) || !is_uniform_constant(operand(op, 1), &zero))
    return false;
  int budget = 32;
  bool is_exact =
      !dtype_is_float(dtype_of(result(op, 0))) || (signbit(zero) != 0) == (op_kind(op) == OP_ADD);
  return (is_exact || !shows_sign_of_zero(result(op, 0), &budget)) &&
         replace_broadcast(b, op, operand(op, 0), results);
}

// The bound keeps the walks along a chain of sums linear. --spmd-add-pieces takes the longer ones.
enum { MAX_PIECES = 128 };

typedef struct {
  Value value;
  int dim;
  int64_t start, end;
} PaddedPiece;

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
static bool match_piece(Program *program, Value value, const Shape *whole, PaddedPiece *piece) {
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
  *piece = (PaddedPiece){operand(pad, 0), dim, low, low + size};
  return !size_symbols(size | whole->dims[dim]) && low >= 0 && high >= 0 &&
         low + size + high == whole->dims[dim];
}

static int compare_pieces(const void *first, const void *second) {
  const PaddedPiece *a = first, *b = second;
  return (a->start > b->start) - (a->start < b->start);
}

static Value joined(Builder *b, PaddedPiece *pieces, int count) {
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
static bool join_padded_pieces(Builder *b, Op op, Value *results) {
  Shape whole = result_shape(b, op, 0);
  PaddedPiece pieces[MAX_PIECES];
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
      results[0] = all.ptr && rest.ptr ? plus(b, rest, all) : all;
      return all.ptr;
    }
    add = rest.ptr && only_user(rest).ptr ? plain_producer(rest, OP_ADD) : NO_OP;
  }
  return false;
}

static bool fold_add(Builder *b, Op op, Value *results) {
  return drop_zero(b, op, results) || join_padded_pieces(b, op, results);
}

static Value evaluate_add(const Constants *in) {
  return number_result(in, in->x.real + in->y.real, in->x.bits + in->y.bits);
}

static void gradient_add(Pullback *p) {
  p->dx[0] = p->dx[1] = p->dy[0];
}

static Scalar combined(Operands in, const char *kind) {
  return binary(in.body, combining_opcode(kind, in.type), in.x, in.y);
}

static Scalar add_body(Operands in) {
  return rounded(in, combined(in, "sum"));
}

static Value evaluate_sub(const Constants *in) {
  return number_result(in, in->x.real - in->y.real, in->x.bits - in->y.bits);
}

static void gradient_sub(Pullback *p) {
  p->dx[0] = p->dy[0];
  if (p->wanted[1])
    p->dx[1] = build_unary(p->b, OP_NEG, build_unbroadcast(p->b, p->dy[0], primal_shape(p, 1)));
}

static Scalar sub_body(Operands in) {
  return rounded(in, binary(in.body, S_SUB, in.x, in.y));
}

static bool describe_mul(RuleBuilder *r, Op op) {
  r->rule.separately = 3;
  return on_numbers(r, op);
}

static bool fold_by_one(Builder *b, Op op, Value *results) {
  return drop_identity(b, op, 1, results);
}

static Value evaluate_mul(const Constants *in) {
  return number_result(in, in->x.real * in->y.real, in->x.bits * in->y.bits);
}

static void gradient_mul(Pullback *p) {
  for (int i = 0; i < 2; i++)
    if (p->wanted[i])
      p->dx[i] = times(p->b, p->dy[0], operand(p->op, 1 - i));
}

static Scalar mul_body(Operands in) {
  return rounded(in, combined(in, "product"));
}

static bool describe_div(RuleBuilder *r, Op op) {
  r->rule.separately = dtype_is_float(r->out->type);
  return on_numbers(r, op);
}

static bool divisor_is_not_zero(Program *program, Op op, int index G_GNUC_UNUSED) {
  return magnitude_of(program, operand(op, 1)).least > 0;
}

static Value evaluate_div(const Constants *in) {
  return float_result(in, in->x.real / in->y.real);
}

static void gradient_div(Pullback *p) {
  Builder *b = p->b;
  p->dx[0] = over(b, p->dy[0], operand(p->op, 1));
  if (p->wanted[1]) {
    Value ratio = over(b, wide_result(p), wide_operand(p, 1));
    p->dx[1] = chain_rule(p, build_unary(b, OP_NEG, ratio));
  }
}

// The machine's division traps on 0, and on the smallest number by -1.
static Scalar div_body(Operands in) {
  Body *b = in.body;
  if (is_float(in))
    return rounded(in, binary(b, S_DIV, in.x, in.y));
  Scalar by_zero = compare_with(b, EQ, in.y, 0), one = constant_like(b, in.y, 1);
  Scalar divisor = choose(b, by_zero, one, in.y), quotient;
  if (dtype_is_signed(in.type)) {
    Scalar negates = compare_with(b, EQ, in.y, -1);
    quotient = binary(b, S_DIV, in.x, choose(b, negates, one, divisor));
    quotient = choose(b, negates, neg_body(in), quotient);
  } else {
    quotient = binary(b, S_UDIV, in.x, divisor);
  }
  return choose(b, by_zero, constant_like(b, in.x, -1), quotient);
}

static void gradient_rem(Pullback *p) {
  Builder *b = p->b;
  Value multiple = minus(b, wide_result(p), wide_operand(p, 0));
  p->dx[0] = p->dy[0];
  p->dx[1] = chain_rule(p, build_unary(b, OP_ROUND, over(b, multiple, wide_operand(p, 1))));
}

// Long division in f64 by 28 bits a step, each of which is exact. Ten steps span all exponents.
static Scalar fmod_f32(Body *b, Scalar x, Scalar y) {
  Scalar run = unary(b, S_ABS, x), period = unary(b, S_ABS, y);
  Scalar rest = resize(b, F64, run, true);
  for (int step = 9; step >= 0; step--) {
    Scalar unit = binary_with(b, S_MUL, resize(b, F64, period, true), ldexp(1, 28 * step));
    Scalar times = unary(b, S_FLOOR, binary(b, S_DIV, rest, unit));
    rest = binary(b, S_SUB, rest, binary(b, S_MUL, times, unit));
  }
  Scalar value = binary(b, S_COPYSIGN, resize(b, F32, rest, true), x);
  return choose(b, compare(b, LT, run, period), x, value);
}

static Scalar rem_body(Operands in) {
  if (is_float(in))
    return (in.x->type == F64 ? fmod_f64 : fmod_f32)(in.body, in.x, in.y);
  return binary(in.body, S_SUB, in.x, binary(in.body, S_MUL, div_body(in), in.y));
}

static bool fold_max(Builder *b, Op op, Value *results) {
  return drop_repetition(op, results) || drop_identity(b, op, -INFINITY, results);
}

static bool fold_min(Builder *b, Op op, Value *results) {
  return drop_repetition(op, results) || drop_identity(b, op, INFINITY, results);
}

static Value evaluate_extremum(const Constants *in) {
  Number x = in->x, y = in->y;
  bool wins = op_kind(in->op) == OP_MAX ? is_less(in->type, y, x) : is_less(in->type, x, y);
  Number chosen = wins || isnan(x.real) ? x : y;
  return number_result(in, chosen.real, chosen.bits);
}

// Equal operands get half each.
static void gradient_extremum(Pullback *p) {
  Builder *b = p->b;
  Value x[] = {operand(p->op, 0), operand(p->op, 1)};
  Value shared = build_where(b, build_compare(b, "eq", x[0], x[1]),
                             build_with_scalar(b, OP_MUL, p->dy[0], 0.5), p->dy[0]);
  const char *loses = op_kind(p->op) == OP_MAX ? "lt" : "gt";
  for (int i = 0; i < 2; i++)
    p->dx[i] = dropped_where(b, build_compare(b, loses, x[i], x[1 - i]), shared);
}

static Scalar max_body(Operands in) {
  return combined(in, "max");
}

static Scalar min_body(Operands in) {
  return combined(in, "min");
}

static bool expand_lerp(Builder *b, Op op, Value *results) {
  Value start = widened(b, operand(op, 0));
  Value span = minus(b, widened(b, operand(op, 1)), start);
  Value step = times(b, widened(b, operand(op, 2)), span);
  results[0] = build_cast(b, plus(b, start, step), dtype_of(result(op, 0)));
  return true;
}

static void gradient_lerp(Pullback *p) {
  p->dx[0] = chain_rule(p, one_minus(p->b, wide_operand(p, 2)));
  p->dx[1] = times(p->b, p->dy[0], operand(p->op, 2));
  p->dx[2] = chain_rule(p, minus(p->b, wide_operand(p, 1), wide_operand(p, 0)));
}

static void gradient_fma(Pullback *p) {
  p->dx[2] = p->dy[0];
  gradient_mul(p);
}

static Scalar fma_body(Operands in) {
  return rounded(
      in,
      make_node(in.body, (ScalarNode){{in.x, in.y, in.z}, .opcode = S_FMA, .type = in.x->type}));
}

const OpInfo arithmetic_ops[] = {
    ELEMENTWISE(OP_NEG, 0, describe_sum, 1, neg_body, .fold = fold_involution,
                .evaluate = evaluate_neg, .gradient = gradient_neg),
    ELEMENTWISE(OP_ABS, TRAIT_NEVER_NEGATIVE, on_numbers, 1, abs_body, .c_function = fabs,
                .gradient = gradient_abs),
    ELEMENTWISE(OP_SIGN, TRAIT_UNIT_RANGE, on_numbers, 2, sign_body, .gradient = gradient_none),
    ELEMENTWISE(OP_FLOOR, 0, on_floats, 1, .opcode = S_FLOOR, .c_function = floor,
                .gradient = gradient_none),
    ELEMENTWISE(OP_CEIL, 0, on_floats, 1, .opcode = S_CEIL, .c_function = ceil,
                .gradient = gradient_none),
    ELEMENTWISE(OP_ROUND, 0, on_floats, 1, .opcode = S_ROUND, .c_function = rint,
                .gradient = gradient_none),
    ELEMENTWISE(OP_ADD, TRAIT_COMMUTATIVE, describe_sum, 1, add_body, .fold = fold_add,
                .evaluate = evaluate_add, .gradient = gradient_add),
    ELEMENTWISE(OP_SUB, 0, describe_sum, 1, sub_body, .fold = drop_zero, .evaluate = evaluate_sub,
                .gradient = gradient_sub),
    ELEMENTWISE(OP_MUL, TRAIT_COMMUTATIVE, describe_mul, 1, mul_body,
                .passes_sum = other_factor_is_finite, .fold = fold_by_one, .evaluate = evaluate_mul,
                .gradient = gradient_mul),
    ELEMENTWISE(OP_DIV, 0, describe_div, 4, div_body, .passes_sum = divisor_is_not_zero,
                .fold = fold_by_one, .evaluate = evaluate_div, .gradient = gradient_div),
    ELEMENTWISE(OP_REM, 0, on_numbers, 60, rem_body, .gradient = gradient_rem),
    ELEMENTWISE(OP_MAX, TRAIT_COMMUTATIVE, on_anything, 1, max_body, .fold = fold_max,
                .evaluate = evaluate_extremum, .gradient = gradient_extremum),
    ELEMENTWISE(OP_MIN, TRAIT_COMMUTATIVE, on_anything, 1, min_body, .fold = fold_min,
                .evaluate = evaluate_extremum, .gradient = gradient_extremum),
    {OP_LERP, TRAIT_ELEMENTWISE, LOWER_NEVER, on_floats, .expand = expand_lerp,
     .gradient = gradient_lerp},
    ELEMENTWISE(OP_FMA, 0, on_floats, 1, fma_body, .gradient = gradient_fma),
    {0},
};
