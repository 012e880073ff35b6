// Helpers for writing patterns. They hide what does not change an expression's
// meaning: the order of factors, kept or dropped dimensions, transposes, and casts between floats.
//
// A pattern names the dimensions of the value that it starts from with letters, and the letters
// follow it to the operands. In `x / sum(x, dims [1])` the quotient is "ab", x is "ab", and the sum
// is "a." or "a". Two views are the same thing if they have the same value and letters.
#pragma once

#include "lib/ops/equation.h"
#include "lib/ops/lookup.h"
#include "lib/ops/ops.h"

enum { UNIT = '.' }; // the letter of every dimension of size 1

typedef struct {
  Program *program;
  Value value; // NO_VALUE in the view of a failed match, which every function accepts
  Term dims;
} View;

// The dimension that a pattern works along, such as the one that a softmax normalises.
typedef struct {
  char letter;
  Size size;
} Row;

View view_of(Program *program, Value value);                      // with letters from 'a' on
View view_as(Program *program, Value value, const char *letters); // with one letter per dimension
// A tensor that an equation calls `term`. The letters that `from` lists become those in `to`, and
// `others` more become `other`; with any other number of them the view is a failed one.
View view_through(Program *program, Value value, const char *term, const char *from, const char *to,
                  char other, int others);
View no_view(void);
bool same_view(View a, View b); // of the peeled views
// Also requires that both are rounded alike, which matters where a pattern subtracts them.
bool same_numbers(View a, View b);
// OP_UNKNOWN for an argument, and for an op with a sharding, which has to stay as it is.
OpKind view_kind(View view);
static inline Op view_op(View view) {
  return defining_op(view.value);
}
Row view_row(View view, int dim);
Row last_row(View view); // its letter is UNIT if no dimension is longer than 1
// The letters without the units.
void view_letters(View view, Term letters);
bool letters_within(const char *some, const char *all);

// Operand `index` of an elementwise op or broadcast.
View view_input(View view, int index);
// Whether the op's result is its operand in another shape or float type.
bool only_reformats(Program *program, Op op);
// The value behind any such ops.
View peel(View view);
// As `peel`, but stops at a cast that rounds.
View peel_exact(View view);
// If the peeled view is an op of this kind, its operand `index`.
View input_of(View view, OpKind kind, int index);
// If the peeled view is a reduction of this kind along one row and no other, its operand.
View reduced_input(View view, const char *kind, Row row);
// The same for the mean, which is a sum over the row's size.
View mean_input(View view, Row row);
bool view_is_number(View view, double *number);
bool view_equals(View view, double number);
// The operands of a peeled compare, turned so that its predicate is the given one.
bool match_compare(View view, const char *predicate, View *left, View *right);

// A builder right after the value's definition, where all of its users can use what is built.
Builder builder_at(const Builder *b, Value value);
// The view's value with the dimensions that `letters` lists, of size 1 where it lacks the letter.
Value arrange(Builder *b, View view, const char *letters);
// The same in the shape and element type of `target`.
Value conform(Builder *b, View view, View target);

// coefficient * factors[0]^powers[0] * ..., read from float products, quotients and negations.
enum { LONGEST_PRODUCT = 12 };

typedef struct {
  double coefficient; // NaN if there were too many factors
  int count;
  View factors[LONGEST_PRODUCT]; // peeled
  int powers[LONGEST_PRODUCT];   // 1 or -1; a square is two factors
  bool rounds; // a factor, or a step from it to the product, is rounded to 16 bits
} Product;

Product product_of(View view);
void product_multiply(Product *product, const Product *other);
View take_factor(Product *product, int index);
// Takes the other's factors out. Where one is missing it returns false, and some may be gone.
bool product_divide(Product *product, const Product *other);
bool same_product(const Product *a, const Product *b);
bool product_varies(const Product *product, char letter);
// The one factor of a product without a coefficient or other factors.
View sole_factor(const Product *product);
// In `type`, with dimensions as `arrange` gives them.
Value build_product(Builder *b, const Product *product, const char *letters, DType type);
// The same in the shape and element type of `target`.
Value conform_product(Builder *b, const Product *product, View target);
// The two terms of a peeled sum or difference, the sign taken into the second.
bool match_terms(View view, Product terms[2]);

// A rule looks at one op. If that computes what the rule knows, it returns the same value built
// from better ops, else NO_VALUE. `root` is the op's result, and the builder stands before the op.
typedef Value Recognizer(Builder *b, View root);
