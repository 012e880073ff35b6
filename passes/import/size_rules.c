// How the sizes and the elements of a source op's results follow from its operands'. The ops have
// not been verified, so whatever lies out of range reads as unknown.
#include "passes/import/replica_groups.h"
#include "passes/import/size_inference.h"

typedef struct {
  Importer *im;
  SizeAlgebra *a;
  Op op;
  SizeFacts *out; // one for each result
} SizeRule;

static SizeFacts input(SizeInference *sizes, Op op, int index) {
  return index < operand_count(op) ? facts_of(sizes, operand(op, index)) : (SizeFacts){0};
}

static int input_rank(const SizeRule *r, int index) {
  return input(r->im->sizes, r->op, index).rank;
}

static SizeExpr input_dim(const SizeRule *r, int index, int64_t dim) {
  return dim >= 0 && dim < MAX_RANK ? input(r->im->sizes, r->op, index).dims[dim] : NULL;
}

static SizeExpr input_element(const SizeRule *r, int index, int element) {
  return index < operand_count(r->op) ? known_element(r->im, operand(r->op, index), element) : NULL;
}

static void set_result_dim(const SizeRule *r, int index, int64_t dim, SizeExpr size) {
  if (dim < 0 || dim >= r->out[index].rank)
    return;
  SizeExpr *known = &r->out[index].dims[dim];
  equate(r->im->sizes, *known, size);
  *known = *known ? *known : size;
}

static void set_dim(const SizeRule *r, int64_t dim, SizeExpr size) {
  for (int i = 0; i < result_count(r->op); i++)
    set_result_dim(r, i, dim, size);
}

static bool contains(const Ints *list, int64_t value) {
  for (int i = 0; i < list->count; i++)
    if (list->at[i] == value)
      return true;
  return false;
}

// ---- Dimensions

static bool like_all_operands(const SizeRule *r) {
  for (int i = 0; i < operand_count(r->op); i++)
    for (int d = 0; d < r->out->rank; d++)
      set_dim(r, d, input_dim(r, i, d));
  return true;
}

// Also where a last dimension comes, goes or shrinks to a fixed size.
static bool like_first_operand(const SizeRule *r) {
  for (int i = 0; i < result_count(r->op); i++)
    for (int d = 0; d < r->out[i].rank; d++)
      if (!r->out[i].dims[d])
        set_result_dim(r, i, d, input_dim(r, 0, d));
  return true;
}

static bool like_own_operand(const SizeRule *r) {
  for (int i = 0; i < result_count(r->op); i++)
    for (int d = 0; d < r->out[i].rank; d++)
      set_result_dim(r, i, d, input_dim(r, i, d));
  return true;
}

static bool from_last_operand(const SizeRule *r) {
  int last = result_count(r->op) - 1;
  for (int d = 0; last >= 0 && operand_count(r->op) && d < r->out[last].rank; d++)
    set_result_dim(r, last, d, input_element(r, operand_count(r->op) - 1, d));
  return true;
}

static bool broadcast_dims(const SizeRule *r) {
  Ints dims;
  if (!read_ints(r->op, "broadcast_dimensions", &dims))
    return false;
  for (int d = 0; d < dims.count; d++)
    if (input_dim(r, 0, d) != expr_constant(r->a, 1))
      set_dim(r, dims.at[d], input_dim(r, 0, d));
  return true;
}

static bool transpose_dims(const SizeRule *r) {
  Ints dims;
  if (!read_ints(r->op, "permutation", &dims))
    return false;
  for (int d = 0; d < dims.count; d++)
    set_dim(r, d, input_dim(r, 0, dims.at[d]));
  return true;
}

static bool set_size_dims(const SizeRule *r) {
  int64_t dim;
  if (!read_int(r->op, "dimension", &dim))
    return false;
  for (int d = 0; d < r->out->rank; d++)
    set_dim(r, d, d == dim ? input_element(r, 1, 0) : input_dim(r, 0, d));
  return true;
}

static bool concatenate_dims(const SizeRule *r) {
  int64_t dim;
  if (!read_int(r->op, "dimension", &dim))
    return false;
  SizeExpr total = expr_constant(r->a, 0);
  for (int i = 0; i < operand_count(r->op); i++) {
    total = expr_binary(r->a, EXPR_ADD, total, input_dim(r, i, dim));
    for (int d = 0; d < r->out->rank; d++)
      set_dim(r, d, d == dim ? NULL : input_dim(r, i, d));
  }
  set_dim(r, dim, total);
  return true;
}

SizeExpr padded_size(SizeAlgebra *a, SizeExpr size, SizeExpr edges, SizeExpr interior) {
  SizeExpr gaps = expr_with(a, EXPR_MAX, expr_with(a, EXPR_SUB, size, 1), 0);
  if (interior != expr_constant(a, 0))
    size = expr_binary(a, EXPR_ADD, size, expr_binary(a, EXPR_MUL, gaps, interior));
  return expr_binary(a, EXPR_ADD, size, edges);
}

static bool pad_dims(const SizeRule *r) {
  int rank = r->out->rank;
  Ints low, high, interior;
  if (!read_per_dim(r->op, "edge_padding_low", rank, INT64_MIN, false, &low) ||
      !read_per_dim(r->op, "edge_padding_high", rank, INT64_MIN, false, &high) ||
      !read_per_dim(r->op, "interior_padding", rank, 0, false, &interior))
    return false;
  for (int d = 0; d < rank; d++)
    set_dim(r, d,
            padded_size(r->a, input_dim(r, 0, d), expr_constant(r->a, low.at[d] + high.at[d]),
                        expr_constant(r->a, interior.at[d])));
  return true;
}

static bool dynamic_pad_dims(const SizeRule *r) {
  for (int d = 0; d < r->out->rank; d++) {
    SizeExpr edges = expr_binary(r->a, EXPR_ADD, input_element(r, 2, d), input_element(r, 3, d));
    set_dim(r, d, padded_size(r->a, input_dim(r, 0, d), edges, input_element(r, 4, d)));
  }
  return true;
}

// Where the starts are data, JAX computes the limits by adding the sizes to them.
static SizeExpr slice_span(const SizeRule *r, int dim) {
  Op sum = operand_count(r->op) > 2 ? defining_op(operand(r->op, 2)) : NO_OP;
  if (sum.ptr && g_str_equal(op_name(sum), "stablehlo.add") && operand_count(sum) == 2)
    for (int i = 0; i < 2; i++)
      if (same_value(operand(sum, i), operand(r->op, 1)))
        return known_element(r->im, operand(sum, !i), dim);
  return expr_binary(r->a, EXPR_SUB, input_element(r, 2, dim), input_element(r, 1, dim));
}

static bool slice_dims(const SizeRule *r) {
  for (int d = 0; d < r->out->rank; d++) {
    SizeExpr step = input_element(r, 3, d);
    SizeExpr span =
        expr_binary(r->a, EXPR_ADD, slice_span(r, d), expr_with(r->a, EXPR_SUB, step, 1));
    set_dim(r, d, expr_binary(r->a, EXPR_DIV, span, step));
  }
  return true;
}

static bool reduce_dims(const SizeRule *r) {
  Ints reduced;
  if (!read_ints(r->op, "dimensions", &reduced))
    return false;
  for (int d = 0, next = 0; d < input_rank(r, 0); d++)
    if (!contains(&reduced, d))
      set_dim(r, next++, input_dim(r, 0, d));
  return true;
}

// The result ends with the batch dimensions and each operand's free ones. `groups` are dimensions
// of the right operand that it lacks.
static bool product_dims(const SizeRule *r, const char *numbers, const Ints *groups) {
  Ints batch[2], summed[2];
  if (!read_field(r->op, numbers, "lhs_batching_dimensions", &batch[0]) ||
      !read_field(r->op, numbers, "rhs_batching_dimensions", &batch[1]) ||
      !read_field(r->op, numbers, "lhs_contracting_dimensions", &summed[0]) ||
      !read_field(r->op, numbers, "rhs_contracting_dimensions", &summed[1]))
    return false;
  for (int i = 0; i < MIN(summed[0].count, summed[1].count); i++)
    equate(r->im->sizes, input_dim(r, 0, summed[0].at[i]), input_dim(r, 1, summed[1].at[i]));
  int first = r->out->rank - (input_rank(r, 0) + input_rank(r, 1) - batch[0].count -
                              2 * summed[0].count - groups->count);
  for (int side = 0, next = first + batch[0].count; side < 2; side++) {
    for (int i = 0; i < batch[side].count; i++)
      set_dim(r, first + i, input_dim(r, side, batch[side].at[i]));
    for (int d = 0; d < input_rank(r, side); d++)
      if (!contains(&batch[side], d) && !contains(&summed[side], d) &&
          !(side && contains(groups, d)))
        set_dim(r, next++, input_dim(r, side, d));
  }
  return true;
}

static bool dot_dims(const SizeRule *r) {
  return product_dims(r, "dot_dimension_numbers", &(Ints){0});
}

static bool ragged_dot_dims(const SizeRule *r) {
  const char *numbers = "ragged_dot_dimension_numbers";
  Ints groups;
  return read_field(r->op, numbers, "rhs_group_dimensions", &groups) &&
         product_dims(r, numbers, &groups);
}

static bool gather_dims(const SizeRule *r) {
  const char *numbers = "dimension_numbers";
  bool is_dynamic = operand_count(r->op) > 2;
  Ints offsets, collapsed, batching, vector, sizes = {0};
  if (!read_field(r->op, numbers, "offset_dims", &offsets) ||
      !read_field(r->op, numbers, "collapsed_slice_dims", &collapsed) ||
      !read_field(r->op, numbers, "operand_batching_dims", &batching) ||
      !read_field(r->op, numbers, "index_vector_dim", &vector) ||
      (!is_dynamic && !read_ints(r->op, "slice_sizes", &sizes)))
    return false;
  for (int d = 0, next = 0; d < input_rank(r, 0) && next < offsets.count; d++)
    if (!contains(&collapsed, d) && !contains(&batching, d))
      set_dim(r, offsets.at[next++],
              is_dynamic ? input_element(r, 2, d) : expr_constant(r->a, sizes.at[d]));
  for (int d = 0, next = 0; d < r->out->rank; d++)
    if (!contains(&offsets, d)) {
      next += next == vector.at[0];
      set_dim(r, d, input_dim(r, 1, next++));
    }
  return true;
}

static bool pooling_dims(const SizeRule *r) {
  VariableWindow windows[MAX_RANK];
  if (!read_pooling_windows(r->im, r->op, r->out->rank, windows))
    return false;
  for (int d = 0; d < r->out->rank; d++)
    set_dim(r, d, count_windows(r->a, &windows[d], input_dim(r, 0, d)));
  return true;
}

static bool convolution_dims(const SizeRule *r) {
  int rank = r->out->rank;
  Term terms[3] = {""}; // of the input, the kernel and the result
  VariableWindow windows[MAX_RANK];
  int64_t groups;
  if (!read_convolution_terms(r->op, rank, terms) ||
      !read_int(r->op, "batch_group_count", &groups) ||
      !read_convolution_windows(r->im, r->op, terms[1], windows))
    return false;
  set_dim(r, term_find(terms[2], 'b'),
          expr_with(r->a, EXPR_DIV, input_dim(r, 0, term_find(terms[0], 'b')), groups));
  set_dim(r, term_find(terms[2], 'o'), input_dim(r, 1, term_find(terms[1], 'o')));
  for (int i = 0; i < rank - 2; i++)
    set_dim(
        r, term_find(terms[2], (char)('A' + i)),
        count_windows(r->a, &windows[i], input_dim(r, 0, term_find(terms[0], (char)('A' + i)))));
  return true;
}

// A collective splits one dimension among the members of a group, or joins theirs, or both.
static bool exchanged_dims(const SizeRule *r, const char *split_name, const char *joined_name) {
  g_auto(ReplicaGroups) groups = {0};
  int64_t split = -1, joined = -1;
  if (!read_replica_groups(r->im, r->op, attr(r->op, "replica_groups"), false, &groups) ||
      (split_name && !read_int(r->op, split_name, &split)) ||
      (joined_name && !read_int(r->op, joined_name, &joined)))
    return false;
  for (int i = 0; i < result_count(r->op); i++)
    for (int d = 0; d < r->out[i].rank; d++) {
      SizeExpr size = input_dim(r, i, d);
      size = d == split ? expr_with(r->a, EXPR_DIV, size, groups.size) : size;
      set_result_dim(r, i, d, d == joined ? expr_with(r->a, EXPR_MUL, size, groups.size) : size);
    }
  return true;
}

static bool all_gather_dims(const SizeRule *r) {
  return exchanged_dims(r, NULL, "all_gather_dim");
}

static bool reduce_scatter_dims(const SizeRule *r) {
  return exchanged_dims(r, "scatter_dimension", NULL);
}

static bool all_to_all_dims(const SizeRule *r) {
  return exchanged_dims(r, "split_dimension", "concat_dimension");
}

static bool top_k_dims(const SizeRule *r) {
  set_dim(r, r->out->rank - 1, input_element(r, 1, 0));
  return like_first_operand(r);
}

bool infer_dims(Importer *im, Op op, SizeFacts *results) {
  static const struct {
    const char *name;
    bool (*infer)(const SizeRule *r);
  } rules[] = {
      {"stablehlo.sort", like_all_operands},
      {"stablehlo.map", like_all_operands},
      {"stablehlo.reverse", like_own_operand},
      {"stablehlo.scatter", like_first_operand},
      {"stablehlo.select_and_scatter", like_first_operand},
      {"stablehlo.dynamic_update_slice", like_first_operand},
      {"stablehlo.bitcast_convert", like_first_operand},
      {"stablehlo.custom_call @stablehlo.dynamic_reduce_window", pooling_dims},
      {"stablehlo.custom_call @stablehlo.dynamic_top_k", top_k_dims},
      {"stablehlo.custom_call @mhlo.topk", like_first_operand},
      {"chlo.top_k", like_first_operand},
      {"stablehlo.optimization_barrier", like_own_operand},
      {"chlo.scan", like_own_operand},
      {"stablehlo.custom_call @ApproxTopK", like_first_operand},
      {"stablehlo.custom_call @MoveToDevice", like_own_operand},
      {"stablehlo.custom_call @MoveToHost", like_own_operand},
      {"stablehlo.custom_call @LayoutConstraint", like_own_operand},
      {"stablehlo.custom_call @X64Combine", like_all_operands},
      {"stablehlo.custom_call @X64SplitLow", like_own_operand},
      {"stablehlo.custom_call @X64SplitHigh", like_own_operand},
      {"stablehlo.all_reduce", like_own_operand},
      {"stablehlo.collective_broadcast", like_own_operand},
      {"stablehlo.collective_permute", like_own_operand},
      {"stablehlo.all_gather", all_gather_dims},
      {"stablehlo.reduce_scatter", reduce_scatter_dims},
      {"stablehlo.all_to_all", all_to_all_dims},
      {"stablehlo.dynamic_iota", from_last_operand},
      {"stablehlo.dynamic_reshape", from_last_operand},
      {"stablehlo.dynamic_broadcast_in_dim", from_last_operand},
      {"stablehlo.custom_call @stablehlo.dynamic_rng_bit_generator", from_last_operand},
      {"stablehlo.broadcast_in_dim", broadcast_dims},
      {"stablehlo.transpose", transpose_dims},
      {"stablehlo.set_dimension_size", set_size_dims},
      {"stablehlo.concatenate", concatenate_dims},
      {"stablehlo.pad", pad_dims},
      {"stablehlo.dynamic_pad", dynamic_pad_dims},
      {"stablehlo.real_dynamic_slice", slice_dims},
      {"stablehlo.reduce", reduce_dims},
      {"stablehlo.dot_general", dot_dims},
      {"chlo.ragged_dot", ragged_dot_dims},
      {"stablehlo.gather", gather_dims},
      {"stablehlo.dynamic_gather", gather_dims},
      {"stablehlo.reduce_window", pooling_dims},
      {"stablehlo.convolution", convolution_dims},
      {"stablehlo.dynamic_conv", convolution_dims},
  };
  SizeRule r = {im, &im->sizes->algebra, op, results};
  const Converter *converter = converter_of(im, op);
  if (converter && converter->flags == ELEMENTWISE)
    return like_all_operands(&r);
  const char *name = mlirIdentifierStr(source_name(op)).data;
  // Shardy's ops see whole tensors, so even its collectives keep their sizes.
  if (converter && (converter->convert == forward_operand || g_str_has_prefix(name, "sdy.")))
    return like_own_operand(&r);
  for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
    if (g_str_equal(name, rules[i].name))
      return rules[i].infer(&r);
  return true;
}

// ---- Elements. Booleans are 1 and 0.

static SizeExpr negated(SizeAlgebra *a, SizeExpr test) {
  return expr_binary(a, EXPR_SUB, expr_constant(a, 1), test);
}

static SizeExpr comparison(SizeAlgebra *a, const char *direction, SizeExpr x, SizeExpr y) {
  bool swaps = g_str_equal(direction, "LE") || g_str_equal(direction, "GT");
  bool negates = g_str_equal(direction, "NE") || g_str_has_suffix(direction, "T");
  ExprKind kind = g_str_equal(direction, "EQ") || g_str_equal(direction, "NE") ? EXPR_EQ : EXPR_GE;
  SizeExpr test = expr_binary(a, kind, swaps ? y : x, swaps ? x : y);
  return negates ? negated(a, test) : test;
}

// A constant in place of x, if x has one value. That keeps the expressions built on it small.
static SizeExpr folded(SizeAlgebra *a, SizeExpr x) {
  int64_t value;
  return expr_is_fixed(a, x, &value) ? expr_constant(a, value) : x;
}

static SizeExpr selected(SizeAlgebra *a, SizeExpr test, SizeExpr x, SizeExpr y) {
  if (test && !test->variables)
    return test->number ? x : y;
  SizeExpr gain = folded(a, expr_binary(a, EXPR_SUB, x, y));
  return expr_binary(a, EXPR_ADD, y, expr_binary(a, EXPR_MUL, test, gain));
}

// Whether x is what an i32 holds. Sizes without a bound are looked at again once they have one.
static bool fits_i32(SizeAlgebra *a, SizeExpr x) {
  for (int i = 0; x && i < a->variable_count; i++)
    if (x->variables >> i & 1 && a->variables[i].max == UNBOUNDED)
      return true;
  return expr_is_at_least(a, x, INT32_MIN) &&
         expr_is_at_least(a, expr_with(a, EXPR_MUL, x, -1), -INT32_MAX);
}

// An i32 that has wrapped around still equals its expression modulo 2^32, and so do sums and
// products of it. Nothing is known of its quotient or its sign.
static bool may_read_wrapped(SizeAlgebra *a, Op op, const char *name, const SizeExpr *in) {
  static const char *const modular[] = {"add", "subtract", "multiply", "negate", "select", NULL};
  for (int i = 0; i < MIN(operand_count(op), 3) && !g_strv_contains(modular, name); i++)
    if (in[i] && dtype_of(operand(op, i)) == SHARDC_I32 && !fits_i32(a, in[i]))
      return true;
  return false;
}

static SizeExpr map_element(SizeAlgebra *a, Op op, const char *name, const SizeExpr *in) {
  static const struct {
    const char *name;
    ExprKind kind;
    bool on_booleans;
  } binaries[] = {{"add", EXPR_ADD},     {"subtract", EXPR_SUB},  {"multiply", EXPR_MUL},
                  {"divide", EXPR_DIV},  {"remainder", EXPR_REM}, {"maximum", EXPR_MAX},
                  {"minimum", EXPR_MIN}, {"and", EXPR_MIN, true}, {"or", EXPR_MAX, true}};
  DType type = dtype_of(result(op, 0));
  if (may_read_wrapped(a, op, name, in))
    return NULL;
  if (g_str_equal(name, "convert") && type == SHARDC_U32)
    return expr_is_at_least(a, in[0], 0) && fits_i32(a, in[0]) ? in[0] : NULL;
  if (g_str_equal(name, "convert"))
    return type == SHARDC_I1 ? comparison(a, "NE", in[0], expr_constant(a, 0)) : in[0];
  if (type == SHARDC_U32) // Its arithmetic is that of random numbers, which wraps around.
    return NULL;
  for (size_t i = 0; i < G_N_ELEMENTS(binaries); i++)
    if (g_str_equal(name, binaries[i].name) && binaries[i].on_booleans == (type == SHARDC_I1))
      return expr_binary(a, binaries[i].kind, in[0], in[1]);
  if (g_str_equal(name, "compare"))
    return comparison(a, enum_word(op, "comparison_direction"), in[0], in[1]);
  if (g_str_equal(name, "select"))
    return selected(a, in[0], in[1], in[2]);
  if (g_str_equal(name, "clamp"))
    return expr_binary(a, EXPR_MIN, expr_binary(a, EXPR_MAX, in[1], in[0]), in[2]);
  if (g_str_equal(name, "sign"))
    return expr_with(a, EXPR_MIN, expr_with(a, EXPR_MAX, in[0], -1), 1);
  if (g_str_equal(name, "negate"))
    return expr_with(a, EXPR_MUL, in[0], -1);
  return g_str_equal(name, "not") && type == SHARDC_I1 ? negated(a, in[0]) : NULL;
}

// Whether the op's result is its operands' elements, one after the other.
static bool keeps_order(Op op, const char *name, const SizeFacts *out) {
  MlirAttribute dim = attr(op, "dimension");
  if (g_str_equal(name, "concatenate"))
    return dim.ptr && mlirAttributeEqual(dim, int_attr(mlirOperationGetContext(op), 0));
  return g_str_equal(name, "reshape") ||
         (g_str_equal(name, "broadcast_in_dim") && operand_count(op) == 1 && out->rank <= 1);
}

void infer_elements(SizeInference *sizes, Op op, SizeFacts *out) {
  SizeAlgebra *a = &sizes->algebra;
  const char *name = strchr(op_name(op), '.') ? strchr(op_name(op), '.') + 1 : "";
  MlirAttribute value = attr(op, "value"), dim = attr(op, "dimension");
  SizeFacts in[3] = {input(sizes, op, 0), input(sizes, op, 1), input(sizes, op, 2)};
  if (attr_is(op, "call_target_name", "shardc.size")) {
    out->elements[0] = named_variable(sizes, attr_string(op, "backend_config"));
  } else if (g_str_equal(name, "get_dimension_size") && dim.ptr) {
    for (int d = 0; d < in[0].rank; d++)
      if (mlirAttributeEqual(dim, int_attr(a->program->context, d)))
        out->elements[0] = in[0].dims[d];
  } else if (g_str_equal(name, "constant")) {
    bool is_dense = value.ptr && mlirAttributeIsADenseElements(value) &&
                    mlirTypeEqual(mlirAttributeGetType(value), type_of(result(op, 0)));
    for (int i = 0; is_dense && i < out->count; i++)
      out->elements[i] = expr_constant(a, constant_integer(value, i));
  } else if (g_str_equal(name, "broadcast_in_dim") && in[0].count == 1) {
    for (int i = 0; i < out->count; i++)
      out->elements[i] = in[0].elements[0];
  } else if (g_str_equal(name, "slice") && in[0].rank == 1 && out->count == 1) {
    MlirAttribute start = attr(op, "start_indices");
    for (int64_t i = 0; start.ptr && i < in[0].count; i++)
      if (mlirAttributeEqual(start, ints_attr(a->program->context, &i, 1)))
        out->elements[0] = in[0].elements[i];
  } else if (g_str_equal(name, "gather") && in[0].rank == 1 && in[1].count == out->count) {
    for (int i = 0; i < out->count; i++) {
      int64_t index;
      if (expr_is_fixed(a, in[1].elements[i], &index) && index >= 0 && index < in[0].count)
        out->elements[i] = in[0].elements[index];
    }
  } else if (keeps_order(op, name, out)) {
    for (int i = 0, next = 0; i < operand_count(op); i++) {
      SizeFacts piece = input(sizes, op, i);
      for (int j = 0; j < piece.count && next < out->count; j++)
        out->elements[next++] = piece.elements[j];
    }
  } else {
    for (int i = 0; i < out->count; i++) {
      SizeExpr operands[3];
      for (int k = 0; k < 3; k++)
        operands[k] = in[k].elements[in[k].rank ? i : 0];
      out->elements[i] = folded(a, map_element(a, op, name, operands));
    }
  }
}
