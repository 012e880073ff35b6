// Elementwise ops on bits, comparisons, and selection.
#include "lib/ops/elementwise.h"
#include "lib/ops/families/families.h"

static Value evaluate_not(const Constants *in) {
  return number_result(in, 0, ~in->x.bits);
}

static Scalar not_body(Operands in) {
  return binary_with(in.body, S_XOR, in.x, -1);
}

static bool fold_and(Builder *b, Op op, Value *results) {
  return drop_repetition(op, results) ||
         (dtype_of(result(op, 0)) == SHARDC_I1 && drop_identity(b, op, 1, results));
}

static Value evaluate_and(const Constants *in) {
  return number_result(in, 0, in->x.bits & in->y.bits);
}

static bool fold_or(Builder *b, Op op, Value *results) {
  return drop_repetition(op, results) || drop_identity(b, op, 0, results);
}

static Value evaluate_or(const Constants *in) {
  return number_result(in, 0, in->x.bits | in->y.bits);
}

static Value evaluate_xor(const Constants *in) {
  return number_result(in, 0, in->x.bits ^ in->y.bits);
}

static Scalar shifted(Operands in, Opcode opcode) {
  Body *b = in.body;
  Scalar within = compare_with(b, ULE, in.y, type_bits(in.x->type) - 1);
  if (in.x->type != I64)
    return choose(b, within, binary(b, opcode, in.x, in.y), constant_like(b, in.x, 0));
  // LLVM 22 would turn that into one PTX shift, which sees only 32 bits of the distance.
  Scalar most = binary(b, opcode, in.x, binary_with(b, S_UMIN, in.y, 63));
  return binary(b, opcode, most,
                choose(b, within, constant_like(b, in.x, 0), constant_like(b, in.x, 1)));
}

static Scalar shift_left_body(Operands in) {
  return shifted(in, S_SHL);
}

static Scalar shift_right_body(Operands in) {
  return shifted(in, S_LSHR);
}

static Scalar shift_right_signed_body(Operands in) {
  return binary(in.body, S_ASHR, in.x,
                binary_with(in.body, S_UMIN, in.y, type_bits(in.x->type) - 1));
}

static bool describe_compare(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  return expect_choice(r, "predicate", "eq ne lt le gt ge") &&
         describe_broadcasting(r, 0, SHARDC_I1);
}

static Value evaluate_compare(const Constants *in) {
  const char *predicate = attr_string(in->op, "predicate");
  bool equal = in->x.real == in->y.real && in->x.bits == in->y.bits;
  bool holds = (equal && strchr(predicate, 'e')) ||
               (predicate[0] == 'l' && is_less(in->type, in->x, in->y)) ||
               (predicate[0] == 'g' && is_less(in->type, in->y, in->x));
  return build_integer(in->b, SHARDC_I1, g_str_equal(predicate, "ne") ? !equal : holds);
}

static Scalar compare_body(Operands in) {
  static const struct {
    const char *name;
    Predicate on_signed, on_unsigned;
  } rows[] = {{"eq", EQ, EQ},  {"ne", NE, NE},  {"lt", LT, ULT},
              {"le", LE, ULE}, {"gt", GT, UGT}, {"ge", GE, UGE}};
  int i = 0;
  while (!attr_is(in.op, "predicate", rows[i].name))
    i++;
  bool is_signed = is_float(in) || dtype_is_signed(in.type);
  return compare(in.body, is_signed ? rows[i].on_signed : rows[i].on_unsigned, in.x, in.y);
}

static bool describe_where(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  r->rule.jointly = operand_bit(1) | operand_bit(2);
  return expect_shape(r, 0, shape_retyped(r->shapes[0], SHARDC_I1)) &&
         describe_broadcasting(r, 1, r->shapes[1].type);
}

static bool fold_where(Builder *b, Op op, Value *results) {
  if (is_constant_of(operand(op, 0), 1) || same_value(operand(op, 1), operand(op, 2)))
    return replace_broadcast(b, op, operand(op, 1), results);
  return is_constant_of(operand(op, 0), 0) && replace_broadcast(b, op, operand(op, 2), results);
}

static void gradient_where(Pullback *p) {
  p->dx[1] = kept_where(p->b, operand(p->op, 0), p->dy[0]);
  p->dx[2] = dropped_where(p->b, operand(p->op, 0), p->dy[0]);
}

static Scalar where_body(Operands in) {
  return choose(in.body, in.x, in.y, in.z);
}

const OpInfo logic_ops[] = {
    ELEMENTWISE(OP_POPCOUNT, 0, on_integers, 4, .opcode = S_POPCOUNT),
    ELEMENTWISE(OP_CLZ, 0, on_integers, 4, .opcode = S_CLZ),
    ELEMENTWISE(OP_NOT, 0, on_bits, 1, not_body, .fold = fold_involution, .evaluate = evaluate_not),
    ELEMENTWISE(OP_AND, TRAIT_COMMUTATIVE, on_bits, 1, .opcode = S_AND, .fold = fold_and,
                .evaluate = evaluate_and),
    ELEMENTWISE(OP_OR, TRAIT_COMMUTATIVE, on_bits, 1, .opcode = S_OR, .fold = fold_or,
                .evaluate = evaluate_or),
    ELEMENTWISE(OP_XOR, TRAIT_COMMUTATIVE, on_bits, 1, .opcode = S_XOR, .evaluate = evaluate_xor),
    ELEMENTWISE(OP_SHIFT_LEFT, 0, on_integers, 1, shift_left_body),
    ELEMENTWISE(OP_SHIFT_RIGHT, 0, on_integers, 1, shift_right_body),
    ELEMENTWISE(OP_SHIFT_RIGHT_SIGNED, 0, on_integers, 1, shift_right_signed_body),
    ELEMENTWISE(OP_COMPARE, 0, describe_compare, 1, compare_body, .evaluate = evaluate_compare),
    ELEMENTWISE(OP_WHERE, 0, describe_where, 1, where_body, .fold = fold_where,
                .gradient = gradient_where),
    {0},
};
