// Reads attention masks.
#include "passes/recognize/rules.h"

#include <math.h>
#include <string.h>

// constant + the sum of slopes[letter] * position along that letter
typedef struct {
  double constant;
  int slopes[128];
} Affine;

static bool add_affine(Affine *sum, View view, int sign, int depth) {
  view = peel(view);
  OpKind kind = view_kind(view);
  double number;
  if (depth > 4 || !is_index_type(dtype_of(view.value)))
    return false;
  if (kind == OP_ADD || kind == OP_SUB)
    return add_affine(sum, view_input(view, 0), sign, depth + 1) &&
           add_affine(sum, view_input(view, 1), kind == OP_ADD ? sign : -sign, depth + 1);
  if (kind == OP_IOTA) {
    sum->slopes[(int)position_letter(view)] += sign;
    return true;
  }
  // Larger constants could wrap around.
  if (!view_is_number(view, &number) || fabs(number) > 1 << 24)
    return false;
  sum->constant += sign * number;
  return true;
}

// A number that is positive where a test holds, and 0 elsewhere: returns the test.
static View indicated(View number) {
  double positive;
  if (view_is_number(input_of(number, OP_WHERE, 1), &positive) && positive > 0 &&
      view_equals(input_of(number, OP_WHERE, 2), 0))
    return input_of(number, OP_WHERE, 0);
  View test = input_of(number, OP_CAST, 0);
  return test.value.ptr && dtype_of(test.value) == SHARDC_I1 ? test : no_view();
}

Mask plain_mask(Mask mask) {
  for (int depth = 0; depth < 4; depth++) {
    View test = mask.test = peel(mask.test), number, zero, inner = indicated(test);
    bool negates = view_kind(test) == OP_NOT || match_compare(test, "eq", &number, &zero);
    if (view_kind(test) == OP_NOT)
      inner = view_input(test, 0);
    else if (view_kind(test) == OP_CAST)
      inner = indicated(view_input(test, 0));
    else if (negates || match_compare(test, "ne", &number, &zero) ||
             match_compare(test, "gt", &number, &zero))
      inner = view_equals(zero, 0) ? indicated(number) : no_view();
    if (!inner.value.ptr)
      break;
    mask = (Mask){inner, mask.hides != negates};
  }
  return mask;
}

// A mask that NumPy made is a constant.
static bool is_triangle(Mask mask, char key, char *query, int64_t *offset) {
  Term letters;
  view_letters(mask.test, letters);
  if (strlen(letters) != 2 || letters[1] != key)
    return false;
  MlirAttribute dense = attr(view_op(mask.test), "value");
  int64_t keys = last_row(mask.test).size, elements = mlirElementsAttrGetNumElements(dense),
          seen = 0;
  while (seen < MIN(keys, elements) && mlirDenseElementsAttrGetBoolValue(dense, seen) != mask.hides)
    seen++;
  for (int64_t i = 0; i < elements; i++)
    if ((mlirDenseElementsAttrGetBoolValue(dense, i) != mask.hides) != (i % keys < i / keys + seen))
      return false;
  *query = letters[0];
  *offset = seen - 1;
  return true;
}

bool match_causal(Mask given, char key, char *query, int64_t *offset) {
  Mask plain = plain_mask(given);
  View mask = plain.test, left, right;
  bool negated = plain.hides;
  if (view_kind(mask) == OP_CONSTANT)
    return is_triangle(plain, key, query, offset);
  bool strict = !match_compare(mask, "ge", &left, &right);
  if (strict && !match_compare(mask, "gt", &left, &right))
    return false;
  // The mask holds where this is at least 0.
  Affine margin = {strict != negated ? -1 : 0};
  int sign = negated ? -1 : 1;
  if (!add_affine(&margin, left, sign, 0) || !add_affine(&margin, right, -sign, 0) ||
      margin.slopes[(int)key] != -1)
    return false;
  *query = 0;
  for (int letter = 'A'; letter <= 'z'; letter++) {
    if (letter == key || margin.slopes[letter] == 0)
      continue;
    if (*query || margin.slopes[letter] != 1)
      return false;
    *query = (char)letter;
  }
  *offset = (int64_t)margin.constant;
  return *query;
}
