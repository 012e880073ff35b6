// Reads comparisons of positions.
#include "passes/recognize/rules.h"

#include <math.h>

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

bool match_causal(View mask, bool negated, char key, char *query, int64_t *offset) {
  View left, right, inner = input_of(mask, OP_NOT, 0);
  if (inner.value.ptr && view_kind(peel(inner)) != OP_NOT)
    return match_causal(inner, !negated, key, query, offset);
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
