// Spells a splice with the ops of a localized program, in which all ranks have the same shapes.
//
// Each source gives one piece, which spans the places that it fills on any rank. Even shards with
// small halos have pieces that do not overlap, and a concatenation joins them. Otherwise each piece
// is padded to the full length, and selected where the rank's own run lies.
#include "lib/ops/gradient.h"
#include "lib/ops/splice.h"
#include "runtime/geometry/halo.h"

typedef struct {
  const SpliceSource *source;
  int64_t first, end; // the places
  int64_t offset;     // of the element at `first`, if that is the same on all ranks
  bool is_uniform;
} SplicePiece;

typedef struct {
  Builder *b;
  Positions *positions;
  const Splice *splice;
  const Part *part;
} LocalSplice;

static int64_t run_end(const SpliceSource *source, SpliceRun run) {
  return run.first + (run.count - 1) * source->period + 1;
}

static SplicePiece piece_of(const Splice *splice, const SpliceSource *source) {
  SplicePiece piece = {source, INT64_MAX, .is_uniform = true};
  const SpliceRun *runs = source->runs, *end = runs + splice->members;
  for (const SpliceRun *run = runs; run < end; run++) {
    if (run->count && run->first < piece.first) {
      piece.first = run->first;
      piece.offset = run->offset;
    }
    piece.end = run->count ? MAX(piece.end, run_end(source, *run)) : piece.end;
  }
  for (const SpliceRun *run = runs; run < end; run++)
    piece.is_uniform &=
        !run->count ||
        ((run->first - piece.first) % source->period == 0 &&
         run->offset == piece.offset + (run->first - piece.first) / source->period * source->step);
  return piece;
}

static int64_t real_places(const LocalSplice *s, int member) {
  return member_span(s->part, s->part->size, member).count;
}

// Whether each rank's run spans the whole piece, its padding aside.
static bool is_filled(const LocalSplice *s, const SplicePiece *piece) {
  for (int member = 0; member < s->splice->members; member++) {
    SpliceRun run = piece->source->runs[member];
    int64_t end = MIN(piece->end, real_places(s, member));
    if (end > piece->first && (!run.count || run.first > piece->first ||
                               run_end(piece->source, run) + piece->source->period <= end))
      return false;
  }
  return piece->is_uniform || piece->source->period == 1;
}

static bool shows_background(const LocalSplice *s) {
  for (int member = 0; s->splice->background.ptr && member < s->splice->members; member++) {
    int64_t rest = real_places(s, member);
    FOR_EACH_ITEM(SpliceSource, source, s->splice->sources) {
      rest -= source->runs[member].count;
    }
    if (rest)
      return true;
  }
  return false;
}

// This rank's value of a field of the source's runs.
static Value own_field(const LocalSplice *s, const SpliceSource *source, size_t field) {
  Builder *b = preamble_builder(s->positions);
  Shape shape = {SHARDC_I64, 1, {s->splice->members}};
  g_autofree int64_t *values = g_new(int64_t, shape.dims[0]);
  for (int member = 0; member < shape.dims[0]; member++)
    values[member] = G_STRUCT_MEMBER(int64_t, &source->runs[member], field);
  MlirAttribute dense =
      mlirDenseElementsAttrInt64Get(shape_type(b->program, &shape), shape.dims[0], values);
  if (mlirDenseElementsAttrIsSplat(dense))
    return build_integer(b, SHARDC_I64, values[0]);
  Value table = build(b, OP_CONSTANT, NO_VALUES, shape, ATTRS({"value", dense}));
  return build_take(b, table, 0, own_position(s->positions, &s->part->axes));
}

// For some places, how far each is past the first one of this rank's run.
static Value distances(const LocalSplice *s, const SpliceSource *source, Span places) {
  Builder *b = preamble_builder(s->positions);
  Value first = own_field(s, source, offsetof(SpliceRun, first));
  return minus(b, build_count_up(b, places.count), with_integer(b, OP_SUB, first, places.start));
}

// x at those of the places that are in this rank's run, and `otherwise` at the rest.
static Value select_run(const LocalSplice *s, const SpliceSource *source, Span places, Value x,
                        Value otherwise) {
  Builder *b = preamble_builder(s->positions);
  Value distance = distances(s, source, places);
  Value end =
      with_integer(b, OP_MUL, own_field(s, source, offsetof(SpliceRun, count)), source->period);
  Value mask = both_masks(b, compared(b, distance, "ge", 0), build_compare(b, "lt", distance, end));
  if (source->period > 1)
    mask = both_masks(b, mask,
                      compared(b, with_integer(b, OP_REM, distance, source->period), "eq", 0));
  return build_where(s->b, build_along(b, mask, s->splice->dim, rank_of(x)), x, otherwise);
}

static Value padded(const LocalSplice *s, Value x, int64_t low, int64_t high, int64_t interior) {
  int dim = s->splice->dim;
  int64_t lows[MAX_RANK] = {0}, highs[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
  Shape shape = shape_of(s->b->program, x);
  if (!low && !high && !interior)
    return x;
  shape.dims[dim] +=
      (lows[dim] = low) + (highs[dim] = high) + (shape.dims[dim] - 1) * (gaps[dim] = interior);
  Value fill = s->splice->background.ptr ? s->splice->background : scalar_like(s->b, x, 0);
  return build_pad(s->b, x, fill, lows, highs, gaps, shape);
}

static Value sliced_elements(const LocalSplice *s, const SplicePiece *piece) {
  const SpliceSource *source = piece->source;
  int dim = s->splice->dim;
  Shape shape = shape_of(s->b->program, source->value);
  int64_t starts[MAX_RANK] = {0}, steps[MAX_RANK];
  int64_t count = shape.dims[dim] = (piece->end - piece->first - 1) / source->period + 1;
  for (int i = 0; i < shape.rank; i++)
    steps[i] = i == dim ? ABS(source->step) : 1;
  starts[dim] = piece->offset + MIN(0, (count - 1) * source->step);
  bool is_all = count == shape_of(s->b->program, source->value).dims[dim];
  Value x = is_all ? source->value : build_window(s->b, source->value, starts, steps, shape);
  if (source->step < 0)
    x = build(s->b, OP_REVERSE, VALUES(x), shape, ATTRS(dims_attr(s->b, 1U << dim)));
  return padded(s, x, 0, 0, source->period - 1);
}

static Value gathered_elements(const LocalSplice *s, const SplicePiece *piece) {
  Builder *b = preamble_builder(s->positions);
  const SpliceSource *source = piece->source;
  Value at = distances(s, source, (Span){piece->first, piece->end - piece->first});
  at = with_integer(b, OP_MUL, with_integer(b, OP_DIV, at, source->period), source->step);
  at = plus(b, at, own_field(s, source, offsetof(SpliceRun, offset)));
  int64_t last = shape_of(b->program, source->value).dims[s->splice->dim] - 1;
  at = with_integer(b, OP_MIN, with_integer(b, OP_MAX, at, 0), last);
  return build_take(s->b, source->value, s->splice->dim, at);
}

static Value elements_of(const LocalSplice *s, const SplicePiece *piece) {
  return piece->is_uniform ? sliced_elements(s, piece) : gathered_elements(s, piece);
}

static Value concatenated(const LocalSplice *s, const SplicePiece *pieces, int count) {
  g_autofree Value *values = g_new(Value, count);
  for (int i = 0; i < count; i++) {
    const SplicePiece *piece = &pieces[i];
    Value x = elements_of(s, piece);
    if (s->splice->background.ptr && !is_filled(s, piece))
      x = select_run(s, piece->source, (Span){piece->first, piece->end - piece->first}, x,
                     s->splice->background);
    int64_t next = i + 1 < count ? pieces[i + 1].first : real_places(s, 0);
    values[i] = padded(s, x, i ? 0 : piece->first, next - piece->end, 0);
  }
  return count == 1 ? values[0] : build_concatenate(s->b, values, count, s->splice->dim);
}

static Value selected(const LocalSplice *s, const SplicePiece *pieces, int count) {
  Span all = {0, real_places(s, 0)};
  Value joined = shows_background(s) ? s->splice->background : NO_VALUE;
  for (const SplicePiece *piece = pieces; piece < pieces + count; piece++) {
    Value x = padded(s, elements_of(s, piece), piece->first, all.count - piece->end, 0);
    joined = joined.ptr ? select_run(s, piece->source, all, x, joined) : x;
  }
  return joined;
}

static int by_first_place(gconstpointer left, gconstpointer right) {
  const SplicePiece *a = left, *b = right;
  return (a->first > b->first) - (a->first < b->first);
}

Value build_local_splice(Builder *b, Positions *positions, const Splice *splice, const Part *part) {
  LocalSplice s = {b, positions, splice, part};
  g_autoptr(GArray) list = NEW_ARRAY(SplicePiece);
  FOR_EACH_ITEM(SpliceSource, source, splice->sources) {
    SplicePiece piece = piece_of(splice, source);
    if (piece.end)
      g_array_append_val(list, piece);
  }
  g_array_sort(list, by_first_place);
  const SplicePiece *pieces = (const SplicePiece *)list->data;
  for (guint i = 1; i < list->len; i++)
    if (pieces[i].first < pieces[i - 1].end)
      return selected(&s, pieces, (int)list->len);
  return concatenated(&s, pieces, (int)list->len);
}
