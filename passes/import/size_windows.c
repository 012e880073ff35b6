// Windows of convolutions and poolings that slide along a variable size.
//
// "SAME" padding varies with that size. Windows of 3 with a stride of 2 pad 5 elements by 1 and 1,
// but 6 elements by 0 and 1. The dialect's padding is fixed, so such an input is padded beforehand.
#include "passes/import/size_inference.h"

static SizeExpr entry(Importer *im, Op op, int list, int index) {
  return list < operand_count(op) ? known_element(im, operand(op, list), index) : NULL;
}

static bool read_fixed_windows(SizeAlgebra *a, Op op, int count, const char *input_dilation_name,
                               const char *dilation_name, VariableWindow *windows) {
  Ints stride, input_dilation, dilation, low, high;
  if (!read_per_dim(op, "window_strides", count, 1, true, &stride) ||
      !read_per_dim(op, input_dilation_name, count, 1, true, &input_dilation) ||
      !read_per_dim(op, dilation_name, count, 1, true, &dilation) ||
      !read_padding(op, count, &low, &high))
    return false;
  for (int i = 0; i < count; i++)
    windows[i] = (VariableWindow){.stride = expr_constant(a, stride.at[i]),
                                  .dilation = expr_constant(a, dilation.at[i]),
                                  .input_dilation = expr_constant(a, input_dilation.at[i]),
                                  .low = expr_constant(a, low.at[i]),
                                  .high = expr_constant(a, high.at[i])};
  return true;
}

bool read_pooling_windows(Importer *im, Op op, int rank, VariableWindow *windows) {
  enum { SIZES = 2, STRIDES, INPUT_DILATIONS, DILATIONS, PADDING }; // of a dynamic_reduce_window
  if (attr_string(op, "call_target_name")) {
    for (int d = 0; d < rank; d++)
      windows[d] =
          (VariableWindow){entry(im, op, SIZES, d),       entry(im, op, STRIDES, d),
                           entry(im, op, DILATIONS, d),   entry(im, op, INPUT_DILATIONS, d),
                           entry(im, op, PADDING, 2 * d), entry(im, op, PADDING, 2 * d + 1)};
    return true;
  }
  SizeAlgebra *a = &im->sizes->algebra;
  Ints sizes;
  if (!read_per_dim(op, "window_dimensions", rank, 1, false, &sizes) ||
      !read_fixed_windows(a, op, rank, "base_dilations", "window_dilations", windows))
    return false;
  for (int d = 0; d < rank; d++)
    windows[d].size = expr_constant(a, sizes.at[d]);
  return true;
}

bool read_convolution_windows(Importer *im, Op op, const char *kernel, VariableWindow *windows) {
  enum { KERNEL = 1, PADDING }; // Only a dynamic_conv has the last.
  int count = MAX((int)strlen(kernel) - 2, 0);
  if (!read_fixed_windows(&im->sizes->algebra, op, count, "lhs_dilation", "rhs_dilation", windows))
    return false;
  for (int i = 0; i < count && operand_count(op) > KERNEL; i++) {
    int dim = term_find(kernel, (char)('M' + i));
    windows[i].size = facts_of(im->sizes, operand(op, KERNEL)).dims[dim];
    if (operand_count(op) > PADDING) {
      windows[i].low = entry(im, op, PADDING, 2 * i);
      windows[i].high = entry(im, op, PADDING, 2 * i + 1);
    }
  }
  return true;
}

static SizeExpr dilated(SizeAlgebra *a, SizeExpr size, SizeExpr dilation) {
  return padded_size(a, size, expr_constant(a, 0), expr_with(a, EXPR_SUB, dilation, 1));
}

SizeExpr count_windows(SizeAlgebra *a, const VariableWindow *w, SizeExpr length) {
  SizeExpr edges = expr_binary(a, EXPR_ADD, w->low, w->high);
  SizeExpr padded = expr_binary(a, EXPR_ADD, dilated(a, length, w->input_dilation), edges);
  SizeExpr spare = expr_binary(a, EXPR_SUB, padded, dilated(a, w->size, w->dilation));
  return expr_binary(a, EXPR_DIV, expr_binary(a, EXPR_ADD, spare, w->stride), w->stride);
}

// Padding after the last window changes nothing, so the most that a call has may serve them all.
static bool fix_high_padding(SizeAlgebra *a, VariableWindow *w, SizeExpr length, SizeExpr places) {
  int64_t low, least, most;
  if (!expr_is_fixed(a, w->low, &low) || !expr_range(a, w->high, &least, &most))
    return false;
  w->low = expr_constant(a, low);
  w->high = expr_constant(a, most);
  return exprs_are_equal(a, count_windows(a, w, length), places);
}

bool fix_padding(Importer *im, const Source *s, VariableWindow *w, int index, Size places, int dim,
                 Value fill, Value *x) {
  Builder *b = im->b;
  SizeAlgebra *a = &im->sizes->algebra;
  SizeExpr length = expr_of_size(a, source_shape(im, *x).dims[dim]);
  if (fix_high_padding(a, w, length, expr_of_size(a, places)))
    return true;
  SizeExpr last = expr_with(a, EXPR_SUB, expr_of_size(a, places), 1);
  SizeExpr reach = expr_binary(a, EXPR_ADD, expr_binary(a, EXPR_MUL, last, w->stride),
                               dilated(a, w->size, w->dilation));
  Value padding = s->inputs[s->count - 1];
  Size padded;
  if (rank_of(padding) != 2)
    return op_error(s->op, "needs a low and a high padding for each dimension");
  if (!expr_to_size(a, reach, op_location(s->op), &padded))
    return false;
  Value low =
      build_slice(b, build_slice(b, build_cast(b, padding, SHARDC_I64), 0, index, 1), 1, 0, 1);
  *x = pad_by_lookup(b, *x, fill, dim, padded, build_reshape(b, low, (Shape){SHARDC_I64}),
                     build_integer(b, SHARDC_I64, w->input_dilation->number));
  w->low = w->high = expr_constant(a, 0);
  w->input_dilation = expr_constant(a, 1);
  return true;
}
