// Gathers and scatters become index_select and index_add along one dimension. If one index tensor
// does not name that dimension alone, the input's dimensions are merged into one first:
//
//   "tv,t->t" logits, targets     looks up t * V + targets in the logits as [T * V]
#include "lib/ops/lookup.h"
#include "lib/transforms/indices.h"
#include "passes/export_fx/speller.h"
#include "passes/export_fx/windows.h"

// A lookup along `dim` of `table`, by the vector `index`.
typedef struct {
  Call *table, *index;
  Call *is_in_range; // of a scatter's index
  int dim;
  Term table_term, found_term;    // the order of the letters in the table, and in what is looked up
  Shape table_shape, found_shape; // with one dimension per letter
} FlatLookup;

static bool is_indexed(const Equation *equation, char letter) {
  bool found = !term_has(equation->output, letter);
  for (int i = 1; i < equation->count; i++)
    found |= term_has(equation->inputs[i], letter);
  return found;
}

static Shape shape_in_order(Shape shape, const char *term, const char *order) {
  Shape ordered = {shape.type, (int)strlen(order)};
  for (int dim = 0; dim < ordered.rank; dim++)
    ordered.dims[dim] = shape.dims[term_find(term, order[dim])];
  return ordered;
}

static Call *emit_pair(CallListing *listing, const char *method, Call *x, Call *y) {
  Shape shape = x->shape;
  shape_broadcast(&shape, &y->shape);
  return emit(listing, shape, method, "%v, %v", x, y);
}

// Merges the indices of the `merged` letters into one. `places` has the result's letters that the
// indices may vary along.
static void merge_indices(Speller *s, Op op, const char *merged, const char *places, Shape shape,
                          FlatLookup *flat) {
  CallListing *listing = s->listing;
  Equation equation = equation_of(op);
  Shape input = shape_of(s->program, operand(op, 0));
  for (int term = 1; *merged; merged++) {
    int64_t size = input.dims[term_find(equation.inputs[0], *merged)];
    Call *index;
    if (term_has(equation.output, *merged)) {
      index = emit_aligned(listing, emit_range(listing, size), (char[]){*merged, 0}, places);
    } else {
      index = operand_call(s, op, operand_count(op) - equation.count + term);
      index = emit_aligned(listing, emit_convert(listing, index, SHARDC_I64),
                           equation.inputs[term++], places);
      if (op_kind(op) == OP_SCATTER) {
        Call *inside = emit(listing, index->shape, ".clamp", "%v, 0, %l", index, size - 1);
        Call *fits =
            emit(listing, shape_retyped(index->shape, SHARDC_I1), ".eq", "%v, %v", inside, index);
        flat->is_in_range =
            flat->is_in_range ? emit_pair(listing, ".bitwise_and", flat->is_in_range, fits) : fits;
        index = inside;
      }
    }
    if (flat->index)
      index =
          emit_pair(listing, ".add",
                    emit(listing, flat->index->shape, ".mul", "%v, %l", flat->index, size), index);
    flat->index = index;
  }
  Shape vector = {SHARDC_I64, 1, {shape_elements(&shape)}};
  flat->index = emit_reshape(listing, emit_expand(listing, flat->index, shape), vector);
  if (flat->is_in_range)
    flat->is_in_range =
        emit_reshape(listing, emit_expand(listing, flat->is_in_range, shape), vector);
}

// `found` is the shape of a gather's result, or of a scatter's updates.
static FlatLookup flatten_lookup(Speller *s, Op op, Shape found) {
  Equation equation = equation_of(op);
  const char *input = equation.inputs[0];
  Term before = "", merged = "", after = "", places = "";
  for (const char *letter = input; *letter; letter++)
    term_append(is_indexed(&equation, *letter) ? merged : *merged ? after : before, *letter);
  for (const char *letter = equation.output; *letter; letter++)
    if (!term_has(input, *letter) || term_has(merged, *letter))
      term_append(places, *letter);

  FlatLookup flat = {.dim = (int)strlen(before)};
  g_snprintf(flat.table_term, sizeof(Term), "%s%s%s", before, merged, after);
  g_snprintf(flat.found_term, sizeof(Term), "%s%s%s", before, places, after);
  flat.found_shape = shape_in_order(found, equation.output, flat.found_term);
  Call *table = emit_aligned(s->listing, operand_call(s, op, 0), input, flat.table_term);
  flat.table_shape = table->shape;
  Shape rows = shape_in_order(table->shape, flat.table_term, merged);
  Shape shape = shape_reduced(table->shape, ((1U << (rows.rank - 1)) - 1) << flat.dim, false);
  shape.dims[flat.dim] = shape_elements(&rows);
  flat.table = emit_reshape(s->listing, table, shape);
  merge_indices(s, op, merged, places, shape_in_order(found, equation.output, places), &flat);
  return flat;
}

static Shape looked_up_shape(const FlatLookup *flat) {
  Shape shape = flat->table->shape;
  shape.dims[flat->dim] = flat->index->shape.dims[0];
  return shape;
}

// The order of the letters that PyTorch's unfold gives: the offset comes last.
static void unfolded_term(const Equation *equation, const WindowGrid *windows, Term term) {
  g_strlcpy(term, equation->inputs[0], sizeof(Term));
  term[windows->dim] = windows->place;
  term_append(term, windows->offset);
}

static Call *spell_windows(Speller *s, Op op, const WindowGrid *windows) {
  Equation equation = equation_of(op);
  Term term;
  unfolded_term(&equation, windows, term);
  Call *x =
      emit_slice(s->listing, operand_call(s, op, 0), windows->dim, 0, windows_reach(windows), 1);
  Shape shape = shape_appended(x->shape, window_span(windows));
  shape.dims[windows->dim] = windows->count;
  x = as_view(emit(s->listing, shape, ".unfold", "%v, %d, %l, %l", x, windows->dim,
                   window_span(windows), windows->stride));
  x->overlaps = true;
  x = emit_slice(s->listing, x, shape.rank - 1, 0, windows->size, windows->dilation);
  return emit_aligned(s->listing, x, term, equation.output);
}

// Whether this is a take-along-axis, as in "tv,t->t". Then `term` becomes the input's letters, with
// the result's new letter, if it has one, in the place of the one that is looked up.
static bool is_along_axis(const Equation *equation, Term term, int *dim) {
  const char *input = equation->inputs[0];
  unsigned added = dims_missing_from(equation->output, input);
  if (equation->count != 2 || !strpbrk(equation->inputs[1], input) || __builtin_popcount(added) > 1)
    return false;
  g_strlcpy(term, input, sizeof(Term));
  *dim = __builtin_ctz(dims_missing_from(input, equation->output));
  if (added)
    term[*dim] = equation->output[__builtin_ctz(added)];
  return true;
}

// The index of a take-along-axis as PyTorch wants it, with an element for each that is `found`.
static Call *emit_full_index(Speller *s, Op op, const char *term, int dim, Shape found) {
  Equation equation = equation_of(op);
  Shape shape = shape_of(s->program, operand(op, 0));
  int added = term_find(equation.output, term[dim]);
  shape.dims[dim] = added < 0 ? 1 : found.dims[added];
  Call *index = emit_convert(s->listing, operand_call(s, op, operand_count(op) - 1), SHARDC_I64);
  return emit_expand(s->listing, emit_aligned(s->listing, index, equation.inputs[1], term), shape);
}

static Call *spell_gather(Speller *s, Op op) {
  WindowGrid windows;
  if (match_windows(s->program, op, &windows))
    return spell_windows(s, op, &windows);
  Call *x = operand_call(s, op, 0);
  if (!shape_elements(&x->shape))
    return emit_full(s->listing, spelled_shape(s, op), "0");
  Equation equation = equation_of(op);
  Term term;
  int dim;
  if (is_along_axis(&equation, term, &dim)) {
    Call *index = emit_full_index(s, op, term, dim, spelled_shape(s, op));
    x = emit(s->listing, shape_retyped(index->shape, x->shape.type), ".gather", "%v, %d, %v", x,
             dim, index);
    unsigned dropped = dims_missing_from(term, equation.output);
    term_drop(term, dropped);
    x = emit_reshape(s->listing, x, shape_reduced(x->shape, dropped, false));
    return emit_aligned(s->listing, x, term, equation.output);
  }
  FlatLookup flat = flatten_lookup(s, op, spelled_shape(s, op));
  x = emit(s->listing, looked_up_shape(&flat), ".index_select", "%v, %d, %v", flat.table, flat.dim,
           flat.index);
  return emit_aligned(s->listing, emit_reshape(s->listing, x, flat.found_shape), flat.found_term,
                      equation.output);
}

static Call *spell_scatter(Speller *s, Op op) {
  CallListing *listing = s->listing;
  Equation equation = equation_of(op);
  Shape shape = spelled_shape(s, op);
  Call *updates = operand_call(s, op, 1);
  bool adds = attr_is(op, "kind", "sum");
  WindowGrid windows;
  Term term;
  int dim;
  if (!shape_elements(&updates->shape))
    return operand_call(s, op, 0);
  if (adds && dtype_is_float(shape.type) && is_zeros(operand(op, 0)) &&
      match_windows(s->program, op, &windows) && windows.dilation == 1) {
    unfolded_term(&equation, &windows, term);
    return emit(listing, shape, "aten.unfold_backward", "%v, %S, %d, %l, %l",
                emit_aligned(listing, updates, equation.output, term), &shape, windows.dim,
                windows.size, windows.stride);
  }

  if (adds && is_along_axis(&equation, term, &dim) &&
      range_within(range_of(s->program, operand(op, 2)), 0, (double)shape.dims[dim] - 1))
    return as_in_place(emit(listing, shape, ".scatter_add", "%v, %d, %v, %v",
                            operand_call(s, op, 0), dim,
                            emit_full_index(s, op, term, dim, updates->shape),
                            emit_aligned(listing, updates, equation.output, term)));

  FlatLookup flat = flatten_lookup(s, op, updates->shape);
  updates = emit_aligned(listing, updates, equation.output, flat.found_term);
  updates = emit_reshape(listing, updates, looked_up_shape(&flat));
  Call *table;
  if (adds) {
    Shape column = shape_reduced(updates->shape, ~(1U << flat.dim), true);
    updates = emit(listing, updates->shape, "torch.where", "%v, %v, 0",
                   emit_reshape(listing, flat.is_in_range, column), updates);
    table = as_in_place(emit(listing, flat.table->shape, ".index_add", "%v, %d, %v, %v", flat.table,
                             flat.dim, flat.index, updates));
  } else {
    DType order = attr_is(op, "kind", "max") || attr_is(op, "kind", "min") ? shape.type : SHARDC_I8;
    Call *start = emit_order_flip(listing, flat.table, order);
    updates = emit_order_flip(listing, updates, order);
    table = emit(listing, start->shape, "shardc.scatter", "'%s', %v, %d, %v, %v, %v",
                 attr_string(op, "kind"), start, flat.dim, flat.index, flat.is_in_range, updates);
    table = emit_order_flip(listing, table, order);
  }
  return emit_aligned(listing, emit_reshape(listing, table, flat.table_shape), flat.table_term,
                      equation.inputs[0]);
}

static Call *spell_embedding(Speller *s, Op op) {
  return emit(s->listing, spelled_shape(s, op), "torch.embedding", "%v, %v", operand_call(s, op, 0),
              operand_call(s, op, 1));
}

static Call *spell_embedding_backward(Speller *s, Op op) {
  Shape shape = spelled_shape(s, op);
  // CUDA's kernel adds up in f32 by itself.
  DType type = s->target == TARGET_CUDA ? shape.type : dtype_computed(shape.type);
  Call *sum = emit(s->listing, shape_retyped(shape, type), "aten.embedding_dense_backward",
                   "%v, %v, %l, -1, false", emit_convert(s->listing, operand_call(s, op, 0), type),
                   operand_call(s, op, 1), shape.dims[0]);
  return emit_convert(s->listing, sum, shape.type);
}

const SpellingRow fx_lookup_spellings[] = {
    {OP_GATHER, spell_gather},
    {OP_SCATTER, spell_scatter},
    {OP_EMBEDDING, spell_embedding},
    {OP_EMBEDDING_BACKWARD, spell_embedding_backward},
    {0},
};
