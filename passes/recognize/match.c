#include "passes/recognize/match.h"

#include "lib/ops/match.h"

#include <math.h>
#include <string.h>

// Simplified IR has only short chains of reformatting ops. This bounds the cost on other IR.
enum { MAX_DEPTH = 16 };

static bool is_unit(Value value, int dim) {
  return mlirShapedTypeGetDimSize(type_of(value), dim) == 1;
}

View no_view(void) {
  return (View){NULL};
}

View view_as(Program *program, Value value, const char *letters) {
  View view = {program, value};
  for (int d = 0, rank = rank_of(value); d < rank; d++)
    view.dims[d] = is_unit(value, d) ? (char)UNIT : letters[d];
  return view;
}

View view_of(Program *program, Value value) {
  return view_as(program, value, "abcdefghijklmnopqrstuvwxyz");
}

View view_through(Program *program, Value value, const char *term, const char *from, const char *to,
                  char other, int others) {
  View view = view_as(program, value, term);
  for (char *letter = view.dims; *letter; letter++) {
    int known = term_find(from, *letter);
    if (*letter != UNIT) {
      others -= known < 0;
      *letter = known < 0 ? other : to[known];
    }
  }
  return others == 0 ? view : no_view();
}

OpKind view_kind(View view) {
  Op op = view.value.ptr ? view_op(view) : NO_OP;
  return op.ptr && !is_annotated(op) ? op_kind(op) : OP_UNKNOWN;
}

Row view_row(View view, int dim) {
  return (Row){view.dims[dim], shape_of(view.program, view.value).dims[dim]};
}

Row last_row(View view) {
  for (int d = (int)strlen(view.dims) - 1; d >= 0; d--)
    if (view.dims[d] != UNIT)
      return view_row(view, d);
  return (Row){UNIT, 1};
}

void view_letters(View view, Term letters) {
  for (const char *letter = view.dims; *letter; letter++)
    if (*letter != UNIT)
      *letters++ = *letter;
  *letters = 0;
}

bool letters_within(const char *some, const char *all) {
  for (; *some; some++)
    if (*some != UNIT && !term_has(all, *some))
      return false;
  return true;
}

View view_input(View view, int index) {
  Value input = operand(view_op(view), index);
  return view_as(view.program, input, view.dims + strlen(view.dims) - rank_of(input));
}

// Hands out `letters`, which has no units, to the value's longer dimensions.
static View spread_letters(Program *program, Value value, const char *letters) {
  View view = {program, value};
  for (int d = 0, rank = rank_of(value); d < rank; d++)
    view.dims[d] = is_unit(value, d) ? (char)UNIT : *letters++;
  return view;
}

static bool differ_in_units(Shape a, Shape b) {
  for (int i = 0, j = 0;; i++, j++) {
    while (i < a.rank && a.dims[i] == 1)
      i++;
    while (j < b.rank && b.dims[j] == 1)
      j++;
    if (i == a.rank || j == b.rank || a.dims[i] != b.dims[j])
      return i == a.rank && j == b.rank;
  }
}

bool only_reformats(Program *program, Op op) {
  switch (op_kind(op)) {
  case OP_BROADCAST:
  case OP_TRANSPOSE:
    return true;
  case OP_CAST:
    return dtype_has_kernels(dtype_of(operand(op, 0))) &&
           dtype_has_kernels(dtype_of(result(op, 0)));
  case OP_RESHAPE:
    return differ_in_units(shape_of(program, operand(op, 0)), shape_of(program, result(op, 0)));
  default:
    return false;
  }
}

static bool is_rounding_cast(Op op) {
  return op_kind(op) == OP_CAST && dtype_of(result(op, 0)) != SHARDC_F32;
}

static View peel_reformatting(View view, bool past_rounding) {
  for (int depth = 0; depth < MAX_DEPTH && view.value.ptr; depth++) {
    Op op = view_op(view);
    if (!only_reformats(view.program, op) || is_annotated(op) ||
        (!past_rounding && is_rounding_cast(op)))
      break;
    Term letters = "";
    if (op_kind(op) == OP_TRANSPOSE) {
      Ints dims = attr_ints(op, "dims");
      for (int d = 0; d < dims.count; d++)
        letters[(dims.at[d] + dims.count) % dims.count] = view.dims[d];
      view = view_as(view.program, operand(op, 0), letters);
    } else if (op_kind(op) == OP_RESHAPE) {
      view_letters(view, letters);
      view = spread_letters(view.program, operand(op, 0), letters);
    } else {
      view = view_input(view, 0);
    }
  }
  return view;
}

View peel(View view) {
  return peel_reformatting(view, true);
}

View peel_exact(View view) {
  return peel_reformatting(view, false);
}

static bool identical(const View *a, const View *b) {
  return a->value.ptr && same_value(a->value, b->value) && strcmp(a->dims, b->dims) == 0;
}

bool same_view(View a, View b) {
  a = peel(a);
  b = peel(b);
  return identical(&a, &b);
}

bool same_numbers(View a, View b) {
  a = peel_exact(a);
  b = peel_exact(b);
  return identical(&a, &b);
}

View input_of(View view, OpKind kind, int index) {
  view = peel(view);
  return view_kind(view) == kind ? view_input(view, index) : no_view();
}

View reduced_input(View view, const char *kind, Row row) {
  view = peel(view);
  if (view_kind(view) != OP_REDUCE || !attr_is(view_op(view), "kind", kind) ||
      term_has(view.dims, row.letter))
    return no_view();
  View input = {view.program, operand(view_op(view), 0)};
  Shape shape = shape_of(view.program, input.value);
  unsigned reduced = attr_dim_mask(view_op(view), shape.rank);
  Term kept;
  view_letters(view, kept);
  int rows = 0;
  for (int d = 0, next = 0; d < shape.rank; d++) {
    if (shape.dims[d] == 1)
      input.dims[d] = UNIT;
    else if (!(reduced >> d & 1))
      input.dims[d] = kept[next++];
    else if (rows++ == 0 && shape.dims[d] == row.size)
      input.dims[d] = row.letter;
    else
      return no_view();
  }
  return rows == 1 ? input : no_view();
}

// Divides *size by a value that is a product of numbers and variable sizes, if that divides it.
static bool divide_size(View view, Size *size) {
  double number;
  Size divisor = 0;
  if (view_kind(view) == OP_MUL)
    return divide_size(view_input(view, 0), size) && divide_size(view_input(view, 1), size);
  if (view_kind(view) == OP_SIZE_VALUE)
    divisor = size_make(1, 1U << find_symbol(view.program, attr_string(view_op(view), "name")));
  else if (view_is_number(view, &number) && number > 1 && number <= (double)MAX_ELEMENTS)
    divisor = (Size)number;
  if (!divisor || !size_divides(divisor, *size))
    return false;
  *size = size_divide(*size, divisor);
  return true;
}

View mean_input(View view, Row row) {
  Product product = product_of(view);
  Size count = row.size; // What is left of it must be in the coefficient.
  if (size_symbols(count) && product.count == 2 && product.powers[1] < 0 &&
      !divide_size(input_of(take_factor(&product, 1), OP_CAST, 0), &count))
    return no_view();
  // Loose enough for a reciprocal that was rounded to f32, but not for n - 1 in place of n.
  if (!(fabs(product.coefficient * (double)count - 1) < MIN(1e-6, 0.5 / (double)count)))
    return no_view();
  product.coefficient = 1;
  return reduced_input(sole_factor(&product), "sum", row);
}

bool view_is_number(View view, double *number) {
  return view.value.ptr && is_uniform_constant(view.value, number);
}

bool view_equals(View view, double number) {
  double found;
  return view_is_number(view, &found) && found == number;
}

bool match_compare(View view, const char *predicate, View *left, View *right) {
  view = peel(view);
  if (view_kind(view) != OP_COMPARE)
    return false;
  char turned[3] = {predicate[0] == 'l'   ? 'g'
                    : predicate[0] == 'g' ? 'l'
                                          : predicate[0],
                    predicate[1]};
  bool straight = attr_is(view_op(view), "predicate", predicate);
  *left = view_input(view, !straight);
  *right = view_input(view, straight);
  return straight || attr_is(view_op(view), "predicate", turned);
}

Builder builder_at(const Builder *b, Value value) {
  Op definition = defining_op(value);
  MlirBlock block = defining_block(value);
  return (Builder){b->program, block,
                   definition.ptr ? op_next(definition) : mlirBlockGetFirstOperation(block),
                   b->location};
}

Value arrange(Builder *b, View view, const char *letters) {
  Shape from = shape_of(b->program, view.value), to = {from.type, (int)strlen(letters)};
  int64_t order[MAX_RANK];
  int placed = 0;
  bool in_order = true;
  for (int d = 0; d < to.rank; d++) {
    int source = letters[d] == UNIT ? -1 : term_find(view.dims, letters[d]);
    to.dims[d] = source < 0 ? 1 : from.dims[source];
    if (source >= 0) {
      in_order &= placed == 0 || order[placed - 1] < source;
      order[placed++] = source;
    }
  }
  for (int d = 0; d < from.rank; d++)
    if (view.dims[d] == UNIT)
      order[placed++] = d;
  return build_reshape(b, in_order ? view.value : build_transpose(b, view.value, order), to);
}

Value conform(Builder *b, View view, View target) {
  Shape shape = shape_of(b->program, target.value);
  return build_broadcast(b, build_cast(b, arrange(b, view, target.dims), shape.type), shape);
}

static void append_factor(Product *product, View factor, int power) {
  if (product->count == LONGEST_PRODUCT) {
    product->coefficient = NAN;
    return;
  }
  product->factors[product->count] = factor;
  product->powers[product->count++] = power;
}

static void collect_factors(Product *product, View view, int power, int depth) {
  view = peel_exact(view);
  product->rounds |= dtype_of(view.value) != SHARDC_F32;
  view = peel(view);
  OpKind kind = depth < MAX_DEPTH && dtype_is_float(dtype_of(view.value)) ? view_kind(view) : 0;
  double number;
  if (isnan(product->coefficient))
    return;
  if (kind == OP_MUL || kind == OP_DIV) {
    collect_factors(product, view_input(view, 0), power, depth + 1);
    collect_factors(product, view_input(view, 1), kind == OP_MUL ? power : -power, depth + 1);
  } else if (kind == OP_NEG) {
    product->coefficient = -product->coefficient;
    collect_factors(product, view_input(view, 0), power, depth + 1);
  } else if (kind == OP_CONSTANT && view_is_number(view, &number) && isnormal(number)) {
    product->coefficient *= power > 0 ? number : 1 / number;
  } else {
    append_factor(product, view, power);
  }
}

Product product_of(View view) {
  Product product;
  product.coefficient = view.value.ptr ? 1 : NAN;
  product.count = 0;
  product.rounds = false;
  if (view.value.ptr)
    collect_factors(&product, view, 1, 0);
  if (!isnormal((float)product.coefficient)) {
    product.coefficient = NAN;
    product.count = 0;
  }
  return product;
}

void product_multiply(Product *product, const Product *other) {
  product->coefficient *= other->coefficient;
  product->rounds |= other->rounds;
  for (int i = 0; i < other->count; i++)
    append_factor(product, other->factors[i], other->powers[i]);
}

View take_factor(Product *product, int index) {
  View factor = product->factors[index];
  for (product->count--; index < product->count; index++) {
    product->factors[index] = product->factors[index + 1];
    product->powers[index] = product->powers[index + 1];
  }
  return factor;
}

bool product_divide(Product *product, const Product *other) {
  product->coefficient /= other->coefficient;
  for (int i = 0; i < other->count; i++) {
    int k = 0;
    while (k < product->count && !(product->powers[k] == other->powers[i] &&
                                   identical(&product->factors[k], &other->factors[i])))
      k++;
    if (k == product->count)
      return false;
    take_factor(product, k);
  }
  return !isnan(product->coefficient);
}

bool same_product(const Product *a, const Product *b) {
  Product ratio = *a;
  return a->count == b->count && product_divide(&ratio, b) && fabs(ratio.coefficient - 1) < 1e-6;
}

bool product_varies(const Product *product, char letter) {
  for (int i = 0; i < product->count; i++)
    if (term_has(product->factors[i].dims, letter))
      return true;
  return false;
}

View sole_factor(const Product *product) {
  return product->count == 1 && product->powers[0] == 1 && product->coefficient == 1
             ? product->factors[0]
             : no_view();
}

Value build_product(Builder *b, const Product *product, const char *letters, DType type) {
  // In f32, since a new order of the factors could leave the range of f16.
  DType wide = sole_factor(product).value.ptr ? type : SHARDC_F32;
  Value value = product->coefficient == 1 ? NO_VALUE : build_scalar(b, wide, product->coefficient);
  for (int i = 0; i < product->count; i++) {
    Value factor = build_cast(b, arrange(b, product->factors[i], letters), wide);
    if (product->powers[i] < 0)
      value = build_binary(b, OP_DIV, value.ptr ? value : build_scalar(b, wide, 1), factor);
    else
      value = value.ptr ? build_binary(b, OP_MUL, value, factor) : factor;
  }
  return value.ptr ? build_cast(b, value, type) : build_scalar(b, type, 1);
}

Value conform_product(Builder *b, const Product *product, View target) {
  Shape shape = shape_of(b->program, target.value);
  return build_broadcast(b, build_product(b, product, target.dims, shape.type), shape);
}

bool match_terms(View view, Product terms[2]) {
  view = peel(view);
  OpKind kind = view_kind(view);
  if (kind != OP_ADD && kind != OP_SUB)
    return false;
  for (int i = 0; i < 2; i++)
    terms[i] = product_of(view_input(view, i));
  terms[1].coefficient *= kind == OP_SUB ? -1 : 1;
  return !isnan(terms[0].coefficient) && !isnan(terms[1].coefficient);
}
