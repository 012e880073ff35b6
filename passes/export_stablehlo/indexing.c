// Gather and scatter. Indices that count along a run become a window again, and a single
// window is a dynamic slice, which XLA reads and updates in place.
//
//   gather "xd,s->sd" %cache, clamp(%position) + iota   ->   dynamic_slice %cache, %position, 0
#include "lib/ops/gradient.h"
#include "lib/ops/lookup.h"
#include "lib/ops/match.h"
#include "lib/transforms/indices.h"
#include "passes/export_stablehlo/exporter.h"

// A gather or scatter in StableHLO's terms. The *outer* tensor is the gather's result or the
// scatter's updates. Its *batch* letters say which window, and the others where in the window.
typedef struct {
  Shape input, outer; // `outer` has the order of `term`
  Term term;          // the outer letters, with those of the window in the input's order
  Term batch;
  Shape batch_shape;
  Value starts[MAX_RANK]; // of each looked-up dimension; they broadcast to `batch_shape`
  Ints sizes;             // of a window
  Ints window, collapsed, input_batching, index_batching, looked_up; // lists of dimensions
} WindowAccess;

static Value index_operand(Op op, const Equation *equation, int term) {
  return operand(op, operand_count(op) - equation->count + term);
}

static Shape outer_shape(Builder *b, Op op) {
  return op_kind(op) == OP_GATHER ? result_shape(b, op, 0) : operand_shape(b, op, 1);
}

static bool is_shared(const Equation *equation, int term, char letter) {
  for (int other = 0; other < equation->count; other++)
    if (other != term && term_has(equation->inputs[other], letter))
      return true;
  return false;
}

// If the indices of `term` count up along one of their letters and stay below `bound`, replaces
// them by the first of each run, drops the letter from the term, and returns it. Otherwise 0.
static char take_run(Builder *b, Equation *equation, int term, Value *indices, Size bound) {
  Shape shape = shape_of(b->program, *indices);
  Progression p = progression_of(b->program, *indices);
  Shape starts =
      shape_aligned(p.start.ptr ? shape_of(b->program, p.start) : (Shape){0}, shape.rank);
  int run = -1;
  for (int dim = 0; dim < shape.rank; dim++) {
    if (p.steps[dim] && (p.steps[dim] != 1 || starts.dims[dim] != 1 || run >= 0))
      return 0;
    run = p.steps[dim] ? dim : run;
  }
  IntegerRange range = p.start.ptr ? range_of(b->program, p.start) : (IntegerRange){0};
  if (run < 0 || is_shared(equation, term, equation->inputs[term][run]) ||
      !range_within(range, (double)-p.constant, (double)(bound - shape.dims[run] - p.constant)))
    return 0;
  Value first = build_integer(b, shape.type, p.constant);
  first = p.start.ptr && !p.constant ? p.start : plus(b, p.start, first);
  first = build_broadcast(b, first, shape_reduced(shape, 1U << run, true));
  *indices = build_reshape(b, first, shape_reduced(shape, 1U << run, false));
  char letter = equation->inputs[term][run];
  term_drop(equation->inputs[term], 1U << run);
  return letter;
}

// Fills in the letters and dimensions. `in_window` has each input dimension's letter in the window,
// or 0 if a window has one element there.
static void arrange_dims(WindowAccess *a, const Equation *equation, Shape outer,
                         const char *in_window) {
  Term window = "";
  for (int dim = 0; dim < a->input.rank; dim++)
    if (in_window[dim])
      term_append(window, in_window[dim]);
  a->outer = outer;
  for (int dim = 0; dim < outer.rank; dim++) {
    char letter = equation->output[dim];
    if (term_has(window, letter)) {
      letter = window[a->window.count];
      append_int(&a->window, dim);
    } else {
      term_append(a->batch, letter);
      a->batch_shape = shape_appended(a->batch_shape, outer.dims[dim]);
    }
    term_append(a->term, letter);
    a->outer.dims[dim] = outer.dims[term_find(equation->output, letter)];
  }
  for (int dim = 0; dim < a->input.rank; dim++) {
    int batch_dim = term_find(a->batch, equation->inputs[0][dim]);
    append_int(&a->sizes, in_window[dim] ? a->outer.dims[term_find(a->term, in_window[dim])] : 1);
    if (batch_dim >= 0) {
      append_int(&a->input_batching, dim);
      append_int(&a->index_batching, batch_dim);
    } else if (!in_window[dim]) {
      append_int(&a->collapsed, dim);
    }
  }
}

// Gives the starts the widest of their types, and the letters of the batch.
static void align_starts(Builder *b, WindowAccess *a, const Equation *equation) {
  a->batch_shape.type = SHARDC_I32;
  for (int i = 0; i < a->looked_up.count; i++)
    if (dtype_of(a->starts[a->looked_up.at[i]]) == SHARDC_I64)
      a->batch_shape.type = SHARDC_I64;
  for (int i = 0; i < a->looked_up.count; i++) {
    Value *start = &a->starts[a->looked_up.at[i]];
    *start = build_cast(b, *start, a->batch_shape.type);
    *start = build_aligned(b, *start, equation->inputs[i + 1], a->batch);
  }
}

static WindowAccess read_access(Builder *b, Op op) {
  Equation equation = equation_of(op);
  WindowAccess a = {operand_shape(b, op, 0)};
  char in_window[MAX_RANK] = {0};
  for (int dim = 0; dim < a.input.rank; dim++) {
    char letter = equation.inputs[0][dim];
    if (term_has(equation.output, letter)) {
      in_window[dim] = is_shared(&equation, 0, letter) ? '\0' : letter;
      continue;
    }
    append_int(&a.looked_up, dim);
    a.starts[dim] = index_operand(op, &equation, a.looked_up.count);
    in_window[dim] = take_run(b, &equation, a.looked_up.count, &a.starts[dim], a.input.dims[dim]);
  }
  arrange_dims(&a, &equation, outer_shape(b, op), in_window);
  align_starts(b, &a, &equation);
  return a;
}

// The batch shape, with a last dimension that lists the starts of one window.
static Value build_index_vectors(Builder *b, const WindowAccess *a) {
  Value columns[MAX_RANK];
  for (int i = 0; i < a->looked_up.count; i++)
    columns[i] = build_broadcast(b, a->starts[a->looked_up.at[i]], a->batch_shape);
  if (a->looked_up.count == 1)
    return columns[0]; // StableHLO then implies that dimension
  for (int i = 0; i < a->looked_up.count; i++)
    columns[i] = build_reshape(b, columns[i], shape_appended(a->batch_shape, 1));
  return build_concatenate(b, columns, a->looked_up.count, a->batch_shape.rank);
}

// Gather and scatter have the same fields under different names.
static MlirAttribute dimension_numbers(Builder *b, const WindowAccess *a, const char *kind,
                                       const char *const *fields) {
  const Ints *lists[] = {&a->window, &a->collapsed, &a->input_batching, &a->index_batching,
                         &a->looked_up};
  g_autoptr(GString) text = g_string_new("");
  for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
    if (lists[i]->count)
      g_string_append_printf(text, "%s = %s, ", fields[i], list_text(b, lists[i]));
  return hlo_attr(b, "%s<%sindex_vector_dim = %d>", kind, text->str, a->batch_shape.rank);
}

static bool has_one_window(const WindowAccess *a) {
  return shape_elements(&a->batch_shape) == 1;
}

static Shape window_shape(const WindowAccess *a) {
  Shape shape = a->input;
  memcpy(shape.dims, a->sizes.at, sizeof shape.dims);
  return shape;
}

// Stores the only window's start along each dimension.
static void build_scalar_starts(Builder *b, const WindowAccess *a, Value *starts) {
  for (int dim = 0; dim < a->input.rank; dim++)
    starts[dim] = a->starts[dim].ptr ? build_reshape(b, a->starts[dim], (Shape){0})
                                     : build_integer(b, a->batch_shape.type, 0);
}

static Value build_read(Builder *b, const WindowAccess *a, Value input) {
  static const char *const fields[] = {"offset_dims", "collapsed_slice_dims",
                                       "operand_batching_dims", "start_indices_batching_dims",
                                       "start_index_map"};
  Attr sizes = list_attr(b, "slice_sizes", &a->sizes);
  if (!has_one_window(a))
    return build_hlo(
        b, "stablehlo.gather", VALUES(input, build_index_vectors(b, a)), a->outer,
        ATTRS({"dimension_numbers", dimension_numbers(b, a, "gather", fields)}, sizes));
  Value operands[MAX_RANK + 1] = {input};
  build_scalar_starts(b, a, operands + 1);
  Value window = build_hlo(b, "stablehlo.dynamic_slice", operands, a->input.rank + 1,
                           window_shape(a), ATTRS(sizes));
  return build_reshape(b, window, a->outer);
}

static bool spell_gather(Builder *b, Op op, Value *results) {
  Shape input = operand_shape(b, op, 0);
  if (shape_elements(&input) == 0) {
    results[0] = build_full(b, result_shape(b, op, 0), 0);
    return true;
  }
  WindowAccess a = read_access(b, op);
  Value found = build_read(b, &a, operand(op, 0));
  results[0] = build_aligned(b, found, a.term, equation_of(op).output);
  return true;
}

// Whether the only window lies within the input; NO_VALUE if it always does.
static Value window_fits(Builder *b, const WindowAccess *a) {
  Value fits = NO_VALUE;
  for (int i = 0; i < a->looked_up.count; i++) {
    int64_t dim = a->looked_up.at[i], places = a->input.dims[dim] - a->sizes.at[dim] + 1;
    if (range_within(range_of(b->program, a->starts[dim]), 0, (double)places - 1))
      continue;
    Value inside = indices_in_range(b, build_reshape(b, a->starts[dim], (Shape){0}), places);
    fits = both_masks(b, fits, inside);
  }
  return fits;
}

// XLA moves a window that sticks out back inside. To drop it, its old elements are written there.
static Value build_window_update(Builder *b, Op op, const WindowAccess *a, Value updates) {
  Value fits = window_fits(b, a);
  Value old = fits.ptr || !attr_is(op, "kind", "set") ? build_read(b, a, operand(op, 0)) : NO_VALUE;
  updates = build_combined(b, attr_string(op, "kind"), old, updates);
  if (fits.ptr)
    updates = build_where(b, fits, updates, old);
  Value operands[MAX_RANK + 2] = {operand(op, 0), build_reshape(b, updates, window_shape(a))};
  build_scalar_starts(b, a, operands + 2);
  return build_hlo(b, "stablehlo.dynamic_update_slice", operands, a->input.rank + 2, a->input,
                   NO_ATTRS);
}

// XLA applies updates in any order. Of those that set one element, this drops all but the last:
// each writes its number into a table by `max`, and stays if it reads that number back.
static Value build_ordered_scatter(Builder *b, Op op) {
  Equation equation = equation_of(op), ranking = equation;
  Shape input = operand_shape(b, op, 0), updates = operand_shape(b, op, 1);
  unsigned whole = 0; // the input's dimensions along which no index varies
  for (int dim = 0; dim < input.rank; dim++) {
    char letter = equation.inputs[0][dim];
    if (term_has(equation.output, letter) && !is_shared(&equation, 0, letter)) {
      int at = term_find(ranking.output, letter);
      updates = shape_reduced(updates, 1U << at, false);
      term_drop(ranking.output, 1U << at);
      whole |= 1U << dim;
    }
  }
  term_drop(ranking.inputs[0], whole);
  Size count = shape_elements(&updates);
  DType type = count <= INT32_MAX ? SHARDC_I32 : SHARDC_I64;
  Value numbers = build_reshape(b, build_iota(b, (Shape){type, 1, {count}}, 0), updates);

  Value operands[MAX_TERMS + 1], *indices = operands + 2;
  int terms = copy_operands(op, operands) - 2;
  Value table = build_full(b, shape_retyped(shape_reduced(input, whole, false), type), 0);
  table = build_scatter(b, "max", &ranking, table, numbers, indices, terms, "drop");
  // XLA clamps an index that is out of range, and that update is dropped whatever it reads.
  Value last = build_gather(b, equation_text(b->program, &ranking), table, indices, terms, NULL);
  Value first_index = build_aligned(b, indices[0], equation.inputs[1], ranking.output);
  indices[0] = build_where(b, build_compare(b, "eq", last, numbers), first_index,
                           scalar_like(b, first_index, -1));
  g_strlcpy(equation.inputs[1], ranking.output, sizeof(Term));
  Value scatter =
      build_scatter(b, "set", &equation, operands[0], operands[1], indices, terms, "drop");
  set_attr(defining_op(scatter), "any_order", flag_attr(b->program->context, true));
  return scatter;
}

static bool spell_scatter(Builder *b, Op op, Value *results) {
  static const char *const fields[] = {"update_window_dims", "inserted_window_dims",
                                       "input_batching_dims", "scatter_indices_batching_dims",
                                       "scatter_dims_to_operand_dims"};
  Shape outer = outer_shape(b, op);
  if (shape_elements(&outer) == 0) {
    results[0] = operand(op, 0);
    return true;
  }
  bool may_collide = updates_may_collide(b->program, op);
  if (may_collide && attr_is(op, "kind", "set") && !attr_flag(op, "any_order")) {
    results[0] = build_ordered_scatter(b, op);
    return true;
  }
  WindowAccess a = read_access(b, op);
  Value updates = build_aligned(b, operand(op, 1), equation_of(op).output, a.term);
  if (has_one_window(&a)) {
    results[0] = build_window_update(b, op, &a, updates);
    return true;
  }
  Op scatter = build_named(
      b, "stablehlo.scatter", VALUES(operand(op, 0), build_index_vectors(b, &a), updates),
      COUNTED(MlirType, type_of(result(op, 0))),
      ATTRS({"scatter_dimension_numbers", dimension_numbers(b, &a, "scatter", fields)},
            bool_attr(b, "unique_indices", !may_collide)),
      1);
  add_combiner_region(b, scatter, attr_string(op, "kind"), a.input.type);
  results[0] = result(scatter, 0);
  return true;
}

const Spelling indexing_spellings[] = {
    {OP_GATHER, spell_gather},
    {OP_SCATTER, spell_scatter},
    {0},
};
