// Sorts and top-k. Each finds the order of the last dimension, and gathers its operands by it.
#include "passes/import/size_inference.h"

static Value build_argsort(Builder *b, Value x, int64_t count, bool descending) {
  Shape shape = shape_retyped(shape_of(b->program, x), SHARDC_I32);
  shape.dims[shape.rank - 1] = count;
  return build(b, OP_ARGSORT, VALUES(x), shape,
               ATTRS({"descending", flag_attr(b->program->context, descending)}));
}

static Value take_along_last(Builder *b, Value x, Value indices) {
  Equation equation = {2};
  int rank = rank_of(x);
  for (int d = 0; d < rank; d++)
    equation.inputs[0][d] = equation.inputs[1][d] = equation.output[d] = (char)('a' + d);
  equation.inputs[0][rank - 1] = (char)('a' + rank);
  return build_gather(b, equation_text(b->program, &equation), x, &indices, 1, "clamp");
}

static Value swap_with_last(Builder *b, Value x, int dim) {
  int64_t dims[MAX_RANK];
  int last = rank_of(x) - 1;
  for (int d = 0; d <= last; d++)
    dims[d] = d == dim ? last : d == last ? dim : d;
  return build_transpose(b, x, dims);
}

// Sorts once per key, the least significant first; each sort is stable.
static Value order_by_keys(Builder *b, const Value *rows, const SortKey *keys, int key_count,
                           int64_t length) {
  Value order = NO_VALUE;
  for (const SortKey *key = keys + key_count; key-- > keys;) {
    Value x = rows[key->input];
    if (key->total_order && dtype_is_float(dtype_of(x)))
      x = build_total_order_key(b, x);
    Shape shape = shape_of(b->program, x);
    Value next = build_argsort(b, order.ptr ? take_along_last(b, x, order) : x,
                               key == keys ? length : shape.dims[shape.rank - 1], key->descending);
    order = order.ptr ? take_along_last(b, order, next) : next;
  }
  return order;
}

// Whether the comparator puts the elements at `first` before those at `second`.
static bool precedes(Importer *im, Source *s, Value first, Value second, Value *answer) {
  g_autofree Value *arguments = g_new(Value, 2 * (gsize)s->count);
  for (int i = 0; i < 2 * s->count; i++)
    arguments[i] = take_along_last(im->b, s->results[i / 2], i % 2 ? second : first);
  Shape shape = shape_retyped(source_shape(im, first), SHARDC_I1);
  return apply_body(im, s->op, arguments, 2 * s->count, &shape, 1, answer);
}

// Puts each pair of places i and i ^ mask in order. Both ask the same questions, so they agree even
// if the comparator is no order. Ties go by the original positions, which makes the sort stable.
static bool order_pairs(Importer *im, Source *s, int64_t mask, Value *order) {
  Builder *b = im->b;
  Shape shape = source_shape(im, *order);
  Size length = shape.dims[shape.rank - 1];
  Equation equation = lookup_along(shape.rank, shape.rank - 1);
  const char *lookup = equation_text(b->program, &equation);
  Value own = build_iota(b, (Shape){SHARDC_I32, 1, {length}}, 0);
  Value partner = with_integer(b, OP_XOR, own, mask);
  partner = build_where(b, build_compare(b, "lt", partner, build_integer(b, SHARDC_I32, length)),
                        partner, own);
  Value other = build_gather(b, lookup, *order, &partner, 1, "clamp");
  Value is_low = build_compare(b, "lt", own, partner);
  Value low = build_where(b, is_low, *order, other), high = build_where(b, is_low, other, *order);
  Value ascends, descends;
  if (!precedes(im, s, low, high, &ascends) || !precedes(im, s, high, low, &descends))
    return false;
  Value swaps = build_where(b, build_binary(b, OP_XOR, ascends, descends), descends,
                            build_compare(b, "lt", high, low));
  *order = build_where(b, swaps, other, *order);
  return true;
}

// A bitonic network, in the form in which every pair ascends, so that a length need not be a power
// of two. Up to 8 elements take the masks 1, then 3 and 1, then 7, 2 and 1.
static bool order_by_network(Importer *im, Source *s, Value *order) {
  Shape shape = shape_retyped(source_shape(im, s->results[0]), SHARDC_I32);
  *order = build_iota(im->b, shape, shape.rank - 1);
  for (int64_t run = 1; run < shape.dims[shape.rank - 1]; run *= 2) {
    if (!order_pairs(im, s, 2 * run - 1, order))
      return false;
    for (int64_t distance = run / 2; distance > 0; distance /= 2)
      if (!order_pairs(im, s, distance, order))
        return false;
  }
  return true;
}

static bool convert_sort(Importer *im, Source *s) {
  Builder *b = im->b;
  int64_t dim = -1;
  if (attr(s->op, "dimension").ptr && !read_int(s->op, "dimension", &dim))
    return false;
  if (s->count != result_count(s->op) || dim < -s->shape.rank || dim >= s->shape.rank)
    return op_error(s->op, "needs one result for each operand, and one of their dimensions");
  dim += dim < 0 ? s->shape.rank : 0;
  for (int i = 0; i < s->count; i++) {
    Shape shape = source_shape(im, s->inputs[i]);
    if (!check_shape(im, s->op, "an operand", shape, shape_retyped(s->shape, shape.type)))
      return false;
    s->results[i] = swap_with_last(b, s->inputs[i], (int)dim);
  }
  g_autofree SortKey *keys = g_new0(SortKey, s->count);
  int key_count = body_sort_keys(op_block(s->op, 0), s->count, keys);
  Value order;
  if (key_count > 0)
    order = order_by_keys(b, s->results, keys, key_count, s->shape.dims[dim]);
  else if (runs_on_xla(im) || !body_lifts(im, s->op) || size_symbols(s->shape.dims[dim]))
    return convert_to_custom(im, s);
  else if (!order_by_network(im, s, &order))
    return false;
  for (int i = 0; i < s->count; i++)
    s->results[i] = swap_with_last(b, take_along_last(b, s->results[i], order), (int)dim);
  return true;
}

static bool build_top_k(Importer *im, Source *s, int64_t k, bool largest) {
  Shape shape = source_shape(im, s->inputs[0]);
  if (shape.rank == 0 || k < 0 || may_be_larger(im, k, shape.dims[shape.rank - 1]))
    return op_error(s->op, "needs a `k` within its operand's last dimension");
  // An argsort keeps all indices, or a fixed number of them.
  Size sorted = size_symbols(k) ? shape.dims[shape.rank - 1] : k;
  Value order = build_argsort(im->b, s->inputs[0], sorted, largest);
  s->results[1] = build_slice(im->b, order, shape.rank - 1, 0, k);
  s->results[0] = take_along_last(im->b, s->inputs[0], s->results[1]);
  return true;
}

static bool convert_top_k(Importer *im, Source *s) {
  int64_t k;
  return read_int(s->op, "k", &k) && build_top_k(im, s, k, true);
}

static MlirAttribute option_of(Op op, const char *dictionary, const char *name) {
  MlirAttribute options = attr(op, dictionary);
  return options.ptr && mlirAttributeIsADictionary(options)
             ? mlirDictionaryAttrGetElementByName(options, ref(name))
             : NO_ATTR;
}

// The form that chlo.top_k takes in a portable artifact, or if k varies. Its result tells k.
static bool convert_top_k_call(Importer *im, Source *s) {
  MlirAttribute largest = option_of(s->op, "mhlo.attributes", "largest");
  return build_top_k(im, s, s->shape.rank ? s->shape.dims[s->shape.rank - 1] : 0,
                     !largest.ptr || !mlirAttributeIsABool(largest) ||
                         mlirBoolAttrGetValue(largest));
}

// The exact answer meets any recall target. The operands are the tensors, then a scalar for each.
static bool convert_approximate_top_k(Importer *im, Source *s) {
  Builder *b = im->b;
  int count = result_count(s->op);
  MlirAttribute along = option_of(s->op, "mhlo.backend_config", "reduction_dim");
  bool has_dim =
      along.ptr && mlirAttributeIsAInteger(along) &&
      mlirTypeEqual(mlirAttributeGetType(along), dtype_to_mlir(b->program->context, SHARDC_I64));
  int64_t dim = has_dim ? mlirIntegerAttrGetValueInt(along) : -1;
  g_autoptr(GPtrArray) comparators = g_ptr_array_new();
  add_callees(im, s->op, comparators);
  MlirBlock body = comparators->len ? op_block((Op){comparators->pdata[0]}, 0) : (MlirBlock){NULL};
  bool fits =
      !runs_on_xla(im) && body.ptr && s->count == 2 * count && dim >= 0 && dim < s->shape.rank;
  for (int i = 0; fits && i < count; i++) {
    Shape shape = source_shape(im, s->inputs[i]), first = source_shape(im, s->inputs[0]);
    fits = same_dims(&shape, &first) && shape.rank == s->shape.rank &&
           shape.dims[dim] >= s->shape.dims[dim];
  }
  g_autofree SortKey *keys = g_new0(SortKey, count + 1);
  int key_count = fits ? body_sort_keys(body, count, keys) : 0;
  if (key_count == 0)
    return convert_to_custom(im, s);
  for (int i = 0; i < count; i++)
    s->results[i] = swap_with_last(b, s->inputs[i], (int)dim);
  Value order = order_by_keys(b, s->results, keys, key_count, s->shape.dims[dim]);
  for (int i = 0; i < count; i++)
    s->results[i] = swap_with_last(b, take_along_last(b, s->results[i], order), (int)dim);
  return true;
}

const Converter sorting_converters[] = {
    {"stablehlo.sort", convert_sort, ANY, ANY, 1},
    {"chlo.top_k", convert_top_k, 1, 2},
    {"stablehlo.custom_call @mhlo.topk", convert_top_k_call, 1, 2},
    {"stablehlo.custom_call @stablehlo.dynamic_top_k", convert_top_k_call, 2, 2},
    {"stablehlo.custom_call @ApproxTopK", convert_approximate_top_k, ANY, ANY},
    {NULL},
};
