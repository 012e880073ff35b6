// Gather, scatter and dynamic slices: ops that move elements by computed indices.
#include "lib/ops/equation.h"
#include "lib/ops/lookup.h"
#include "passes/import/size_inference.h"

#include <string.h>

// Where the windows of a gather or scatter lie in its operand. The *outer* tensor is the gather's
// result or the scatter's updates.
typedef struct {
  Shape operand, outer;
  int outer_dim[MAX_RANK];  // each operand dimension's outer dimension; -1 if collapsed
  unsigned batching;        // operand dimensions that pair with a dimension of the indices
  Value starts[MAX_RANK];   // per operand dimension; NO_VALUE is zero
  Ints start_dims;          // the outer dimensions that the `starts` tensors span
  SizeExpr known[MAX_RANK]; // the starts of a single window, where they follow from sizes
} Windows;

static char outer_letter(int dim) {
  return (char)('a' + dim);
}

// The nearest start from which a window lies within `size`.
static Value clamped(Builder *b, Value x, Size size, Size window) {
  x = with_integer(b, OP_MAX, x, 0);
  if (!size_symbols(size | window))
    return with_integer(b, OP_MIN, x, size - window);
  Value last =
      build_binary(b, OP_SUB, build_size(b, dtype_of(x), size), build_size(b, dtype_of(x), window));
  return build_binary(b, OP_MIN, x, last);
}

Value as_index(Builder *b, Value x, int64_t size) {
  if (dtype_of(x) == SHARDC_U64)
    x = with_integer(b, OP_MIN, x, INT64_MAX);
  bool wide = dtype_bytes(dtype_of(x)) == 8 || dtype_of(x) == SHARDC_U32 ||
              size_max(b->program, size) > INT32_MAX;
  return build_cast(b, x, wide ? SHARDC_I64 : SHARDC_I32);
}

static int64_t window_size(const Windows *w, int dim) {
  return w->outer_dim[dim] < 0 ? 1 : w->outer.dims[w->outer_dim[dim]];
}

// Whether each window lies within the operand. The scatter itself checks collapsed dimensions.
static Value windows_fit(Builder *b, const Windows *w) {
  Value fit = NO_VALUE;
  for (int d = 0; d < w->operand.rank; d++) {
    if (!w->starts[d].ptr || w->outer_dim[d] < 0)
      continue;
    Value inside = clamped(b, w->starts[d], w->operand.dims[d], window_size(w, d));
    Value fits = build_compare(b, "eq", w->starts[d], inside);
    fit = fit.ptr ? build_binary(b, OP_AND, fit, fits) : fits;
  }
  return fit;
}

// A window that sticks out is moved inside, or with `drop` gets an index that is out of range.
static IndexedAccess build_lookup(Builder *b, const Windows *w, bool drop) {
  IndexedAccess lookup = {{1}};
  Equation *equation = &lookup.equation;
  Shape starts = {SHARDC_I32, w->start_dims.count};
  Term start_term = "";
  for (int i = 0; i < starts.rank; i++) {
    starts.dims[i] = w->outer.dims[w->start_dims.at[i]];
    start_term[i] = outer_letter((int)w->start_dims.at[i]);
  }
  for (int d = 0; d < w->outer.rank; d++)
    equation->output[d] = outer_letter(d);
  unsigned whole = w->batching, all = (1U << w->operand.rank) - 1;
  for (int d = 0; d < w->operand.rank; d++)
    if (w->outer_dim[d] >= 0 && window_size(w, d) == w->operand.dims[d])
      whole |= 1U << d;
  if (whole == all) // some index has to carry the starts' dimensions
    whole &= ~(1U << g_bit_nth_lsf(all & ~w->batching, -1));
  Value fit = drop ? windows_fit(b, w) : NO_VALUE;

  for (int d = 0; d < w->operand.rank; d++) {
    if (whole >> d & 1) {
      equation->inputs[0][d] = outer_letter(w->outer_dim[d]);
      continue;
    }
    equation->inputs[0][d] = outer_letter(MAX_RANK + d);
    char *term = equation->inputs[equation->count++];
    g_strlcpy(term, start_term, sizeof(Term));
    int64_t size = w->operand.dims[d], window = window_size(w, d);
    Value index = w->starts[d].ptr ? w->starts[d] : as_index(b, build_full(b, starts, 0), size);
    if (!drop && window > 1)
      index = clamped(b, index, size, window);
    if (fit.ptr)
      index = build_where(b, fit, index,
                          build_integer(b, dtype_of(index), -size_max(b->program, size) - 1));
    if (w->outer_dim[d] >= 0) {
      term_append(term, outer_letter(w->outer_dim[d]));
      index = build_reshape(b, index, shape_appended(starts, 1));
      if (window != 1)
        index =
            build_binary(b, OP_ADD, index, build_iota(b, (Shape){dtype_of(index), 1, {window}}, 0));
    }
    lookup.indices[lookup.count++] = index;
  }
  return lookup;
}

// With a variable size anywhere, JAX spells a slice as the gather of a single window, and its
// gradient as the scatter of one. Finds the window's shape, and where spmd.slice would start it.
static bool is_slice(Importer *im, const Windows *w, Shape *window, Ints *starts) {
  if (!im->sizes || w->start_dims.count)
    return false;
  *window = w->operand;
  *starts = (Ints){window->rank};
  for (int d = 0; d < window->rank; d++) {
    window->dims[d] = window_size(w, d);
    SizeExpr first = w->starts[d].ptr ? w->known[d] : expr_constant(&im->sizes->algebra, 0);
    if (!find_slice_start(im, first, window->dims[d], w->operand.dims[d], &starts->at[d]))
      return false;
  }
  return true;
}

// NO_VALUE unless the scatter is one, with margins of fixed widths.
static Value build_scatter_as_pad(Importer *im, const Windows *w, Value x, Value updates) {
  Shape window;
  Ints low, high = {0}, none = {0};
  if (!is_slice(im, w, &window, &low) || !is_zeros(x))
    return NO_VALUE;
  SizeAlgebra *a = &im->sizes->algebra;
  for (int d = 0; d < window.rank; d++) {
    SizeExpr spare = expr_binary(a, EXPR_SUB, expr_of_size(a, w->operand.dims[d]),
                                 expr_of_size(a, window.dims[d]));
    if (low.at[d] < 0 || !expr_is_fixed(a, spare, &high.at[d]))
      return NO_VALUE;
    high.at[d] -= low.at[d];
  }
  updates = build_reshape(im->b, updates, window);
  return same_dims(&window, &w->operand)
             ? updates
             : build_pad(im->b, updates, build_scalar(im->b, window.type, 0), low.at, high.at,
                         none.at, w->operand);
}

static Value build_window_gather(Importer *im, const Windows *w, Value x) {
  Builder *b = im->b;
  if (shape_elements(&w->outer) == 0)
    return build_full(b, shape_retyped(w->outer, dtype_of(x)), 0);
  x = build_reshape(b, x, w->operand);
  Shape window;
  Ints starts;
  if (is_slice(im, w, &window, &starts)) {
    for (int d = 0; d < window.rank; d++)
      x = build_strided_slice(b, x, d, starts.at[d], 1, window.dims[d]);
    return build_reshape(b, x, w->outer);
  }
  IndexedAccess lookup = build_lookup(b, w, false);
  return build_gather(b, equation_text(b->program, &lookup.equation), x, lookup.indices,
                      lookup.count, "clamp");
}

static bool check_integers(Op op, Value indices) {
  DType type = dtype_of(indices);
  return (!dtype_is_float(type) && type != SHARDC_I1) || op_error(op, "needs integer indices");
}

static bool check_window_sizes(Importer *im, Op op, const Windows *w) {
  for (int d = 0; d < w->operand.rank && shape_elements(&w->outer) > 0; d++)
    if (may_be_larger(im, window_size(w, d), w->operand.dims[d]))
      return op_error(op, "has a window that is larger than dimension %d", d);
  return true;
}

// Gather and scatter have the same fields under different names.
typedef struct {
  const char *attribute, *window, *collapsed, *operand_batching, *index_batching, *index_map;
} FieldNames;

static bool read_windows(Importer *im, Op op, const FieldNames *names, Value indices, Windows *w) {
  Ints window, collapsed, batching, index_batching, map, vector;
  const char *numbers = names->attribute;
  if (!check_integers(op, indices) || !read_field(op, numbers, names->window, &window) ||
      !read_field(op, numbers, names->collapsed, &collapsed) ||
      !read_field(op, numbers, names->operand_batching, &batching) ||
      !read_field(op, numbers, names->index_batching, &index_batching) ||
      !read_field(op, numbers, names->index_map, &map) ||
      !read_field(op, numbers, "index_vector_dim", &vector))
    return false;
  Shape index_shape = source_shape(im, indices);
  unsigned in_window = 0, index_mask = 0;
  vector.count = 1;
  if (!claim_dims(op, names->window, &window, w->outer.rank, &in_window) ||
      !claim_dims(op, names->operand_batching, &batching, w->operand.rank, &w->batching) ||
      !claim_dims(op, "index_vector_dim", &vector, index_shape.rank + 1, &index_mask) ||
      !claim_dims(op, names->index_batching, &index_batching, index_shape.rank, &index_mask))
    return false;
  unsigned absent = w->batching, mapped = w->batching;
  if (!claim_dims(op, names->collapsed, &collapsed, w->operand.rank, &absent) ||
      !claim_dims(op, names->index_map, &map, w->operand.rank, &mapped))
    return false;

  int vector_dim = (int)vector.at[0];
  bool has_vector = vector_dim < index_shape.rank;
  Shape starts = shape_reduced(index_shape, has_vector ? 1U << vector_dim : 0, false);
  bool fit = map.count == (has_vector ? index_shape.dims[vector_dim] : 1) &&
             batching.count == index_batching.count &&
             window.count + collapsed.count + batching.count == w->operand.rank &&
             window.count + starts.rank == w->outer.rank;
  for (int d = 0; fit && d < w->outer.rank; d++)
    if (!(in_window >> d & 1)) {
      fit = w->outer.dims[d] == starts.dims[w->start_dims.count];
      w->start_dims.at[w->start_dims.count++] = d;
    }
  for (int d = 0, next = 0; fit && d < w->operand.rank; d++)
    w->outer_dim[d] = absent >> d & 1 ? -1 : (int)window.at[next++];
  for (int i = 0; fit && i < batching.count; i++) {
    int64_t start_dim = index_batching.at[i] - (index_batching.at[i] > vector_dim);
    w->outer_dim[batching.at[i]] = (int)w->start_dims.at[start_dim];
    fit = starts.dims[start_dim] == w->operand.dims[batching.at[i]];
  }
  if (!fit)
    return op_error(op, "has `%s` that do not fit its shapes", numbers);
  if (batching.count == w->operand.rank) { // The dialect's ops need a dimension to look up.
    if (w->operand.rank == MAX_RANK)
      return op_error(op, "needs an operand dimension that is not a batching one");
    w->outer_dim[w->operand.rank] = -1;
    w->operand = shape_appended(w->operand, 1);
  }
  for (int i = 0; i < map.count; i++) {
    Value start = has_vector ? build_strided_slice(im->b, indices, vector_dim, i, 1, 1) : indices;
    w->known[map.at[i]] = known_element(im, operand(op, result_count(op)), i);
    w->starts[map.at[i]] =
        as_index(im->b, build_reshape(im->b, start, starts), w->operand.dims[map.at[i]]);
  }
  return check_window_sizes(im, op, w);
}

static bool convert_gather(Importer *im, Source *s) {
  static const FieldNames names = {"dimension_numbers",           "offset_dims",
                                   "collapsed_slice_dims",        "operand_batching_dims",
                                   "start_indices_batching_dims", "start_index_map"};
  Windows w = {source_shape(im, s->inputs[0]), s->shape};
  Ints sizes = {0}; // A dynamic_gather's are in its result's type.
  if ((s->count == 2 && !read_per_dim(s->op, "slice_sizes", w.operand.rank, 0, false, &sizes)) ||
      !read_windows(im, s->op, &names, s->inputs[1], &w))
    return false;
  for (int d = 0; d < sizes.count; d++)
    if (w.outer_dim[d] >= 0 && !(w.batching >> d & 1) && sizes.at[d] != window_size(&w, d))
      return op_error(s->op, "has `slice_sizes` that do not fit its result");
  s->results[0] = build_window_gather(im, &w, s->inputs[0]);
  return true;
}

static bool convert_general_scatter(Importer *im, Source *s, const FieldNames *names) {
  if (runs_on_xla(im) || !body_lifts(im, s->op))
    return convert_to_custom(im, s);
  int count = result_count(s->op);
  const Value *updates = s->inputs + count + 1;
  Windows w = {source_shape(im, s->inputs[0]), source_shape(im, updates[0])};
  for (int i = 0; i < count; i++) {
    Shape shape = source_shape(im, s->results[i] = s->inputs[i]);
    if (!check_shape(im, s->op, "an input", shape, shape_retyped(w.operand, shape.type)) ||
        !check_shape(im, s->op, "updates", source_shape(im, updates[i]),
                     shape_retyped(w.outer, shape.type)))
      return false;
  }
  if (!read_windows(im, s->op, names, s->inputs[count], &w))
    return false;
  if (shape_elements(&w.outer) == 0)
    return true;
  if (w.operand.rank != rank_of(s->inputs[0]) || size_symbols(shape_elements(&w.outer)))
    return convert_to_custom(im, s);
  IndexedAccess lookup = build_lookup(im->b, &w, true);
  return scatter_in_rounds(im, s, &lookup);
}

static bool convert_scatter(Importer *im, Source *s) {
  static const FieldNames names = {"scatter_dimension_numbers",     "update_window_dims",
                                   "inserted_window_dims",          "input_batching_dims",
                                   "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"};
  int count = result_count(s->op);
  if (count == 0 || s->count != 2 * count + 1)
    return op_error(s->op, "needs an input and updates for each result, and indices");
  for (int i = 0; i < count; i++)
    if (!body_combiner(s->op, i))
      return convert_general_scatter(im, s, &names);
  for (int i = 0; i < count; i++) {
    Value x = s->inputs[i], updates = s->inputs[count + 1 + i];
    Windows w = {source_shape(im, x), source_shape(im, updates)};
    const char *kind = body_combiner(s->op, i);
    if (!read_windows(im, s->op, &names, s->inputs[count], &w))
      return false;
    if (strcmp(kind, "subtract") == 0) {
      kind = "sum";
      updates = build_unary(im->b, OP_NEG, updates);
    }
    s->results[i] = x;
    bool may_pad = g_str_equal(kind, "sum") || g_str_equal(kind, "set");
    Value padded = may_pad ? build_scatter_as_pad(im, &w, x, updates) : NO_VALUE;
    if (padded.ptr) {
      s->results[i] = padded;
    } else if (shape_elements(&w.outer) > 0) {
      IndexedAccess lookup = build_lookup(im->b, &w, true);
      s->results[i] =
          build_scatter(im->b, kind, &lookup.equation, build_reshape(im->b, x, w.operand), updates,
                        lookup.indices, lookup.count, "drop");
      set_attr(defining_op(s->results[i]), "any_order",
               flag_attr(im->b->program->context, g_str_equal(kind, "set")));
    }
    s->results[i] = build_reshape(im->b, s->results[i], source_shape(im, x));
  }
  return true;
}

// One window, whose starts are the scalar inputs from `first` on.
static bool read_window(Importer *im, Source *s, int first, Shape outer, Windows *w) {
  *w = (Windows){s->count >= first ? source_shape(im, s->inputs[0]) : outer, outer};
  if (s->count != first + w->operand.rank || outer.rank != w->operand.rank)
    return op_error(s->op, "needs one start for each dimension");
  for (int d = 0; d < outer.rank; d++) {
    Value start = s->inputs[first + d];
    if (!check_integers(s->op, start) ||
        !check_shape(im, s->op, "a start", source_shape(im, start), (Shape){dtype_of(start)}))
      return false;
    w->outer_dim[d] = d;
    w->known[d] = known_element(im, operand(s->op, first + d), 0);
    w->starts[d] = as_index(im->b, start, w->operand.dims[d]);
  }
  return check_window_sizes(im, s->op, w);
}

static bool convert_dynamic_slice(Importer *im, Source *s) {
  Windows w;
  if (!read_window(im, s, 1, s->shape, &w))
    return false;
  Value x = s->inputs[0];
  for (int d = 0; d < w.outer.rank && shape_elements(&w.outer) > 0; d++) {
    double start;
    if (!is_uniform_constant(w.starts[d], &start) || size_symbols(w.operand.dims[d]))
      continue;
    start = CLAMP(start, 0, (double)(w.operand.dims[d] - w.outer.dims[d]));
    x = build_strided_slice(im->b, x, d, (int64_t)start, 1, w.outer.dims[d]);
    w.operand.dims[d] = w.outer.dims[d];
  }
  s->results[0] = same_dims(&w.operand, &w.outer) ? x : build_window_gather(im, &w, x);
  return true;
}

static bool convert_dynamic_update(Importer *im, Source *s) {
  Windows w;
  if (!read_window(im, s, 2, s->count > 1 ? source_shape(im, s->inputs[1]) : s->shape, &w))
    return false;
  if (same_dims(&w.operand, &w.outer) || shape_elements(&w.outer) == 0) {
    s->results[0] = s->inputs[same_dims(&w.operand, &w.outer)];
    return true;
  }
  // Clamping in the scatter could make a window's positions collide, which forces serial writes. So
  // for windows longer than 1, the starts are clamped here.
  bool has_runs = false;
  for (int d = 0; d < w.outer.rank; d++)
    has_runs |= w.outer.dims[d] > 1 && w.outer.dims[d] != w.operand.dims[d];
  for (int d = 0; d < w.outer.rank; d++)
    if (has_runs && w.outer.dims[d] == 1)
      w.starts[d] = clamped(im->b, w.starts[d], w.operand.dims[d], 1);
  IndexedAccess lookup = build_lookup(im->b, &w, false);
  s->results[0] = build_scatter(im->b, "set", &lookup.equation, s->inputs[0], s->inputs[1],
                                lookup.indices, lookup.count, has_runs ? "drop" : "clamp");
  return true;
}

const Converter indexing_converters[] = {
    {"stablehlo.gather", convert_gather, 2, 1},
    {"stablehlo.dynamic_gather", convert_gather, 3, 1},
    {"stablehlo.scatter", convert_scatter, ANY, ANY, 1, PROMOTES},
    {"stablehlo.dynamic_slice", convert_dynamic_slice, ANY, 1},
    {"stablehlo.dynamic_update_slice", convert_dynamic_update, ANY, 1},
    {NULL},
};
