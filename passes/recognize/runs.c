// A gather or scatter whose indices are known, and form a few evenly spaced runs, becomes slices or
// pads. Along a sharded dimension those send only halos, and in a kernel they read whole vectors.
//
//   x[(arange(8) + 1) % 8]    ->  concatenate(x[1:], x[:1])
//   x.at[1:7].set(u)          ->  where(1 <= iota < 7, pad(u, 1, 1), x)
//
// Runs may also take turns, as when an image is enlarged. The indices 0, 1, 1, 2, 2, 3 have a
// period of 2: the phases 0, 1, 2 and 1, 2, 3 are read apart, and then interleaved.
#include "lib/ops/gradient.h"
#include "lib/ops/lookup.h"
#include "lib/support/threshold.h"
#include "passes/recognize/known_indices.h"
#include "passes/recognize/rules.h"

// The runs of one phase, and the combinations of runs that a scatter writes one by one.
enum { MOST_INDEX_RUNS = 4, MOST_SCATTERED_PIECES = 9 };
// Any short list of indices would fall into a few runs.
enum { LONGEST_PERIOD = 8, SHORTEST_PHASE = 16 };

// The indices at the places at, at + period, ... are first, first + step, ...
typedef struct {
  int64_t at, count, first, step;
} IndexRun;

typedef struct {
  int counts[MAX_RANK]; // 0 for a dimension that is not looked up
  int periods[MAX_RANK];
  IndexRun runs[MAX_RANK][LONGEST_PERIOD * MOST_INDEX_RUNS]; // phase after phase
  Term term; // the output's letter for each dimension; its own where the index is a scalar
} LookupRuns;

// Returns how many there are, or 0 if they are too many.
static int split_phase(const GArray *indices, int phase, int period, IndexRun *runs) {
  int count = 0;
  for (guint at = phase; at < indices->len; at += period) {
    int64_t index = g_array_index(indices, int64_t, at);
    IndexRun *last = count ? &runs[count - 1] : NULL;
    if (last && last->count == 1)
      last->step = index - last->first;
    if (last && index == last->first + last->count * last->step)
      last->count++;
    else if (count == MOST_INDEX_RUNS)
      return 0;
    else
      runs[count++] = (IndexRun){at, 1, index, 1};
  }
  // Any two indices are evenly spaced, but in [7, 0, 1, 2] the second belongs to the next run.
  for (IndexRun *run = runs; run + 1 < runs + count; run++)
    if (run->count == 2 && run->first + run->step == run[1].first - run[1].step) {
      run[1] =
          (IndexRun){run[1].at - period, run[1].count + 1, run->first + run->step, run[1].step};
      *run = (IndexRun){run->at, 1, run->first, 1};
    }
  return count;
}

// Finds the runs of one dimension, at the shortest period up to `longest` that has any.
static void split_into_runs(const GArray *indices, int longest, LookupRuns *found, int dim) {
  longest = MIN(longest, MAX(1, (int)indices->len / SHORTEST_PHASE));
  for (int period = 1; period <= longest && !found->counts[dim]; period++) {
    int count = 0, added = indices->len % period == 0;
    for (int phase = 0; added && phase < period; phase++)
      count += added = split_phase(indices, phase, period, found->runs[dim] + count);
    found->counts[dim] = added ? count : 0;
    found->periods[dim] = period;
  }
}

static bool find_runs(Program *program, Op op, LookupRuns *found) {
  Equation equation = equation_of(op);
  Shape input = shape_of(program, operand(op, 0));
  *found = (LookupRuns){0};
  int pieces = 1;
  // Phases only save communication. They change the order of writes, and take one more dimension.
  bool has_phases = program->mesh.ranks > 1 && !attr_is(op, "kind", "set") && input.rank < MAX_RANK;
  for (int dim = 0, term = 1; dim < input.rank; dim++) {
    char letter = equation.inputs[0][dim];
    if (!term_has(equation.output, letter)) {
      Term own;
      Value index = varying_index(program, op, term++, own);
      if (strlen(own) > 1 || size_symbols(input.dims[dim]) ||
          (*own && (term_has(equation.inputs[0], *own) || term_has(found->term, *own))))
        return false;
      g_autoptr(GArray) indices = known_indices(program, op, index, input.dims[dim]);
      if (indices)
        split_into_runs(indices, has_phases ? LONGEST_PERIOD : 1, found, dim);
      pieces = MIN(pieces * found->counts[dim], MOST_SCATTERED_PIECES + 1);
      if (pieces == 0 || (op_kind(op) == OP_SCATTER && pieces > MOST_SCATTERED_PIECES))
        return false;
      letter = *own ? *own : letter;
    }
    found->term[dim] = letter;
  }
  return !dims_missing_from(equation.output, found->term);
}

static int64_t lowest_index(const IndexRun *run) {
  return run->first + MIN(0, (run->count - 1) * run->step);
}

static Value reversed_if(Builder *b, bool reverses, Value x, int dim) {
  return reverses ? build(b, OP_REVERSE, VALUES(x), shape_of(b->program, x),
                          ATTRS(dims_attr(b, 1U << dim)))
                  : x;
}

// The elements first, first + step, ... along a dimension.
static Value build_run(Builder *b, Value x, int dim, int64_t first, int64_t count, int64_t step) {
  Shape shape = shape_of(b->program, x);
  shape.dims[dim] = count;
  if (step == 0)
    return build_broadcast(b, build_slice(b, x, dim, first, 1), shape);
  int64_t starts[MAX_RANK] = {0}, steps[MAX_RANK];
  for (int i = 0; i < shape.rank; i++)
    steps[i] = i == dim ? ABS(step) : 1;
  starts[dim] = first + MIN(0, (count - 1) * step);
  return reversed_if(b, step < 0, build_window(b, x, starts, steps, shape), dim);
}

static bool same_indices(const IndexRun *a, const IndexRun *b) {
  return a->count == b->count && a->first == b->first && a->step == b->step;
}

// Whether each phase has the indices of the first, so that each element is just repeated.
static bool phases_are_equal(const IndexRun *runs, int count, int period) {
  bool are_equal = count % period == 0;
  for (int i = count / period; are_equal && i < count; i++)
    are_equal = same_indices(&runs[i], &runs[i - count / period]) &&
                runs[i].at == runs[i - count / period].at + 1;
  return are_equal;
}

static Value read_runs(Builder *b, Value x, int dim, const LookupRuns *found) {
  const IndexRun *run = found->runs[dim], *end = run + found->counts[dim];
  int period = found->periods[dim];
  int distinct = phases_are_equal(run, found->counts[dim], period) ? 1 : period;
  Value phases[LONGEST_PERIOD];
  for (int phase = 0; phase < distinct; phase++) {
    Value pieces[MOST_INDEX_RUNS];
    int count = 0;
    for (; run < end && run->at % period == phase; run++)
      pieces[count++] = build_run(b, x, dim, run->first, run->count, run->step);
    phases[phase] = build_concatenate(b, pieces, count, dim);
  }
  if (period == 1)
    return phases[0];
  Shape joined = shape_of(b->program, phases[0]), apart = joined;
  memmove(&apart.dims[dim + 1], &apart.dims[dim], (apart.rank++ - dim) * sizeof(Size));
  apart.dims[dim + 1] = 1;
  for (int phase = 0; phase < distinct; phase++)
    phases[phase] = build_reshape(b, phases[phase], apart);
  apart.dims[dim + 1] = period;
  joined.dims[dim] *= period;
  return build_reshape(
      b, build_broadcast(b, build_concatenate(b, phases, distinct, dim + 1), apart), joined);
}

static Value gather_runs(Builder *b, Op op, LookupRuns *found) {
  Value x = operand(op, 0);
  for (int dim = 0; dim < rank_of(x); dim++)
    if (found->counts[dim])
      x = read_runs(b, x, dim, found);
  Equation equation = equation_of(op);
  unsigned dropped = dims_missing_from(found->term, equation.output);
  x = build_reshape(b, x, shape_reduced(shape_of(b->program, x), dropped, false));
  term_drop(found->term, dropped);
  return build_aligned(b, x, found->term, equation.output);
}

// Where one piece of a scatter's updates lands, as a pad would put it there.
typedef struct {
  Value updates, mask;
  int64_t low[MAX_RANK], high[MAX_RANK], interior[MAX_RANK];
} PlacedUpdates;

static PlacedUpdates place_run(Builder *b, Op op, PlacedUpdates placed, int dim, IndexRun run,
                               int period) {
  placed.updates = build_run(b, placed.updates, dim, run.at, run.count, period);
  if (run.step == 0) {
    placed.updates = attr_is(op, "kind", "sum")
                         ? build_reduce(b, "sum", placed.updates, 1U << dim, true)
                         : build_slice(b, placed.updates, dim, run.count - 1, 1);
    run = (IndexRun){run.at, 1, run.first, 1};
  }
  placed.updates = reversed_if(b, run.step < 0, placed.updates, dim);
  Shape shape = shape_retyped(operand_shape(b, op, 0), SHARDC_I64);
  int64_t step = ABS(run.step), low = lowest_index(&run), last = low + (run.count - 1) * step;
  placed.low[dim] = low;
  placed.high[dim] = shape.dims[dim] - 1 - last;
  placed.interior[dim] = step - 1;
  Value index = build_iota(b, shape_reduced(shape, ~(1U << dim), true), dim);
  placed.mask = both_masks(b, placed.mask, compared(b, index, "ge", (double)low));
  placed.mask = both_masks(b, placed.mask, compared(b, index, "le", (double)last));
  if (step > 1)
    placed.mask =
        both_masks(b, placed.mask,
                   compared(b, with_integer(b, OP_REM, index, step), "eq", (double)(low % step)));
  return placed;
}

// Writes each combination of the runs from `dim` on into x, in order.
static Value scatter_runs(Builder *b, Op op, const LookupRuns *found, Value x, PlacedUpdates placed,
                          int dim) {
  while (dim < rank_of(x) && !found->counts[dim])
    dim++;
  if (dim < rank_of(x)) {
    for (int i = 0; i < found->counts[dim]; i++)
      x = scatter_runs(b, op, found, x,
                       place_run(b, op, placed, dim, found->runs[dim][i], found->periods[dim]),
                       dim + 1);
    return x;
  }
  bool adds = attr_is(op, "kind", "sum");
  // Adding -0 leaves every element as it is.
  Value filler = scalar_like(b, x, adds && !is_zeros(operand(op, 0)) ? -0.0 : 0.0);
  Value padded = build_pad(b, placed.updates, filler, placed.low, placed.high, placed.interior,
                           shape_of(b->program, x));
  return adds ? plus(b, x, padded) : build_where(b, placed.mask, padded, x);
}

// A scatter of a small part stays, since it changes its tensor in place. A run with gaps counts
// twice, so that every second row and column, as in a finer grid, is no small part.
static bool rewrites_much(Program *program, Op scatter, const LookupRuns *found) {
  Shape input = shape_of(program, operand(scatter, 0));
  double share = 1;
  for (int dim = 0; dim < input.rank; dim++) {
    int64_t places = 0;
    for (const IndexRun *run = found->runs[dim]; run < found->runs[dim] + found->counts[dim]; run++)
      places += run->count * (ABS(run->step) > 1 ? 2 : 1);
    share *= found->counts[dim] ? (double)places / (double)input.dims[dim] : 1;
  }
  return share * (double)threshold("piece_fraction", 4) > 1;
}

Value lookup_by_runs(Builder *b, Op op) {
  bool gathers = op_kind(op) == OP_GATHER;
  LookupRuns found;
  if (!(gathers || attr_is(op, "kind", "set") || attr_is(op, "kind", "sum")) ||
      !find_runs(b->program, op, &found))
    return NO_VALUE;
  if (gathers)
    return gather_runs(b, op, &found);
  if (!rewrites_much(b->program, op, &found))
    return NO_VALUE;
  Value updates = build_aligned(b, operand(op, 1), equation_of(op).output, found.term);
  return scatter_runs(b, op, &found, operand(op, 0), (PlacedUpdates){updates}, 0);
}
