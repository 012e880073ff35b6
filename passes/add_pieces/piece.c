#include "passes/add_pieces/piece.h"

#include "lib/kernel/extent.h"
#include "lib/ops/local.h"
#include "lib/ops/lookup.h"
#include "lib/ops/splice.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/values.h"
#include "runtime/geometry/halo.h"

static bool is_unit(Program *program, Value value, int dim) {
  return value_layout(program, value)->dims[dim] == whole_dim(program, 1);
}

static bool is_placed(const DimPosition *position) {
  return position->has_positions || position->indices.ptr;
}

// Describes a dense value, as a piece that fills its whole term.
static SparseTerm whole_piece(Program *program, Value value) {
  SparseTerm piece = {value};
  for (int dim = 0; dim < rank_of(value); dim++) {
    piece.letters[dim] = (char)('a' + dim);
    piece.dims[dim] =
        (DimPosition){is_unit(program, value, dim) ? 0 : piece.letters[dim], .step = 1};
  }
  return piece;
}

// Matches a scatter onto zeros. In f16 and bf16, colliding updates must be summed among themselves
// first: added to a large sum one by one, each could be rounded away or overflow it.
static bool match_scatter(Program *program, Op op, SparseTerm *piece) {
  bool may_collide = updates_may_collide(program, op);
  bool adds = attr_is(op, "kind", "sum") || (attr_is(op, "kind", "set") && !may_collide);
  DType type = dtype_of(result(op, 0));
  if (!adds || !is_zeros(operand(op, 0)) || (may_collide && type != dtype_computed(type)))
    return false;
  Equation equation = equation_of(op);
  *piece = (SparseTerm){operand(op, 1), .out_of_range = attr(op, "out_of_range"),
                        .may_collide = may_collide};
  g_strlcpy(piece->letters, equation.output, sizeof(Term));
  for (int dim = 0, term = 1; equation.inputs[0][dim]; dim++) {
    DimPosition *position = &piece->dims[dim];
    position->step = 1;
    if (!term_has(equation.output, equation.inputs[0][dim])) {
      position->indices = operand(op, term + 1);
      g_strlcpy(position->index_term, equation.inputs[term++], sizeof(Term));
    } else {
      position->letter = equation.inputs[0][dim];
    }
  }
  return true;
}

static bool follow_pad(Program *program, Op pad, SparseTerm *piece) {
  Ints low = attr_ints(pad, "low"), high = attr_ints(pad, "high");
  Ints gaps = attr_ints(pad, "interior");
  Shape shape = shape_of(program, operand(pad, 0));
  for (int dim = 0; dim < shape.rank; dim++) {
    DimPosition *position = &piece->dims[dim];
    if (!low.at[dim] && !high.at[dim] && !gaps.at[dim])
      continue;
    if (low.at[dim] < 0 || high.at[dim] < 0 || position->indices.ptr ||
        size_symbols(shape.dims[dim]))
      return false;
    int64_t stride = shape.dims[dim] > 1 ? gaps.at[dim] + 1 : 1;
    position->has_positions = true;
    position->start = low.at[dim] + position->start * stride;
    position->step *= stride;
  }
  return is_zeros(operand(pad, 1));
}

// A pad along a sharded dimension is a splice. It can be followed if every rank has all of its
// operand, and none of that is cropped.
static bool follow_splice(Program *program, Op op, SparseTerm *piece) {
  int dim = (int)attr_int(op, "dim", 0);
  const Part *part = value_layout(program, result(op, 0))->dims[dim]->parts;
  g_auto(Splice) splice = read_splice(op, axes_ranks(&part->axes));
  const SpliceSource *source = (const SpliceSource *)splice.sources->data;
  const DimSharding *from = value_layout(program, source->value)->dims[dim];
  DimPosition *position = &piece->dims[dim];
  int64_t low = 0, count = 0;
  for (int member = 0; member < splice.members; member++) {
    SpliceRun run = source->runs[member];
    count += run.count;
    if (run.count)
      low = member_span(part, part->size, member).start + run.first - run.offset * source->period;
  }
  position->has_positions = true;
  position->start = low + position->start * source->period;
  position->step *= source->period;
  return splice.sources->len == 1 && source->step == 1 && dim_is_whole(from) &&
         count == dim_size(from) && !position->indices.ptr && is_zeros(splice.background);
}

// Follows a reshape that only adds and drops dimensions of size 1.
static bool follow_reshape(Program *program, Op reshape, SparseTerm *piece) {
  Value x = operand(reshape, 0), y = result(reshape, 0);
  const Layout *from = value_layout(program, x), *to = value_layout(program, y);
  SparseTerm before = *piece;
  for (int i = 0, j = 0; i < from->rank || j < to->rank;) {
    if (i < from->rank && j < to->rank && from->dims[i] == to->dims[j])
      piece->dims[j++] = before.dims[i++];
    else if (j < to->rank && is_unit(program, y, j))
      piece->dims[j++] = (DimPosition){.step = 1};
    else if (i < from->rank && is_unit(program, x, i) && !before.dims[i].indices.ptr)
      i++;
    else
      return false;
  }
  return true;
}

static void follow_transpose(Op transpose, SparseTerm *piece) {
  Ints dims = attr_ints(transpose, "dims");
  SparseTerm before = *piece;
  for (int dim = 0; dim < dims.count; dim++)
    piece->dims[dim] = before.dims[dims.at[dim]];
}

static bool follow_reverse(Program *program, Op reverse, SparseTerm *piece) {
  const Layout *layout = value_layout(program, result(reverse, 0));
  for (int dim = 0; dim < layout->rank; dim++) {
    DimPosition *position = &piece->dims[dim];
    Size size = dim_size(layout->dims[dim]);
    if (!(attr_dim_mask(reverse, layout->rank) >> dim & 1))
      continue;
    if (position->indices.ptr || size_symbols(size) || !dim_is_whole(layout->dims[dim]))
      return false;
    *position = (DimPosition){position->letter, true, size - 1 - position->start, -position->step};
  }
  return true;
}

static bool has_place(const SparseTerm *piece, int rank) {
  for (int dim = 0; dim < rank; dim++)
    if (is_placed(&piece->dims[dim]))
      return true;
  return false;
}

// A local slice needs no work: each rank has the whole piece, and scatters only into its own shard.
static bool follow_local_slice(Program *program, Op slice, SparseTerm *piece) {
  const Layout *from = value_layout(program, operand(slice, 0));
  const Layout *to = value_layout(program, result(slice, 0));
  if (!has_place(piece, from->rank) || !axes_equal(&from->pending, &to->pending))
    return false;
  for (int dim = 0; dim < from->rank; dim++) {
    if (from->dims[dim] == to->dims[dim])
      continue;
    if (!dim_is_whole(from->dims[dim]) || to->dims[dim]->count > 1)
      return false;
    piece->dims[dim].has_positions = true;
  }
  return true;
}

// The piece will be cast once, straight to the type of the sum.
static bool follow_cast(Op cast, const SparseTerm *piece) {
  DType from = dtype_of(operand(cast, 0)), to = dtype_of(result(cast, 0));
  return from == dtype_of(piece->updates) && dtype_is_float(from) && dtype_is_float(to) &&
         !piece->may_collide;
}

// Turns the piece of an op's operand into that of its result.
static bool follow(Program *program, Op op, SparseTerm *piece) {
  switch (op_kind(op)) {
  case OP_PAD:
    return follow_pad(program, op, piece);
  case OP_SPLICE:
    return follow_splice(program, op, piece);
  case OP_RESHAPE:
    return follow_reshape(program, op, piece);
  case OP_REVERSE:
    return follow_reverse(program, op, piece);
  case OP_TRANSPOSE:
    follow_transpose(op, piece);
    return true;
  case OP_LOCAL_SLICE:
    return follow_local_slice(program, op, piece);
  case OP_CAST:
    return follow_cast(op, piece);
  default:
    return false;
  }
}

// Looks through at most `steps` ops for the smallest piece that holds all of the term's elements.
static SparseTerm piece_of(Program *program, Value term, int steps) {
  Op op = defining_op(term);
  OpKind kind = op_kind(op);
  SparseTerm piece;
  if (kind == OP_SCATTER && match_scatter(program, op, &piece))
    return piece;
  bool pads = kind == OP_PAD || kind == OP_SPLICE;
  bool can_follow =
      pads || kind == OP_CAST || kind == OP_LOCAL_SLICE || op_has(op, TRAIT_REARRANGES);
  if (steps == 0 || !can_follow)
    return whole_piece(program, term);
  Value input = operand(op, kind == OP_SPLICE ? FIRST_SPLICE_SOURCE : 0);
  piece = piece_of(program, input, steps - 1);
  if (follow(program, op, &piece))
    return piece;
  piece = whole_piece(program, input);
  return pads && follow(program, op, &piece) ? piece : whole_piece(program, term);
}

static bool match_small_piece(Program *program, Value term, SparseTerm *piece) {
  enum { MOST_STEPS = 12 };
  *piece = piece_of(program, term, MOST_STEPS);
  return has_place(piece, rank_of(term)) && is_small_part(program, piece->updates, term);
}

Value sparse_form(Program *program, Value term, SparseTerm *piece) {
  while (!match_small_piece(program, term, piece)) {
    if (op_kind(defining_op(term)) != OP_RESHAPE)
      return NO_VALUE;
    term = operand(defining_op(term), 0);
  }
  return term;
}

static Value build_positions(Builder *b, const SparseTerm *piece, const DimPosition *position) {
  Value start = build_integer(b, SHARDC_I64, position->start);
  if (!position->letter)
    return start;
  Shape shape = shape_of(b->program, piece->updates);
  Size count = shape.dims[term_find(piece->letters, position->letter)];
  Value positions = build_iota(b, (Shape){SHARDC_I64, 1, {count}}, 0);
  if (position->step != 1)
    positions = with_integer(b, OP_MUL, positions, position->step);
  return build_binary(b, OP_ADD, positions, start);
}

Value build_piece_scatter(Builder *b, Value sum, const SparseTerm *piece) {
  Equation equation = {1};
  g_strlcpy(equation.output, piece->letters, sizeof(Term));
  Value operands[MAX_RANK + 2] = {sum, build_local_cast(b, piece->updates, dtype_of(sum))};
  char spare = 'A';
  for (int dim = 0; dim < rank_of(sum); dim++) {
    const DimPosition *position = &piece->dims[dim];
    if (position->letter && !is_placed(position)) {
      equation.inputs[0][dim] = position->letter;
      continue;
    }
    while (term_has(piece->letters, spare))
      spare = spare == 'Z' ? 'a' : (char)(spare + 1);
    equation.inputs[0][dim] = spare++;
    bool is_given = position->indices.ptr;
    g_strlcpy(equation.inputs[equation.count],
              is_given ? position->index_term : (char[]){position->letter, 0}, sizeof(Term));
    operands[++equation.count] = is_given ? position->indices : build_positions(b, piece, position);
  }
  MlirContext context = b->program->context;
  return build_local(
      b, OP_SCATTER, operands, equation.count + 1, value_layout(b->program, sum),
      ATTRS(text_attr(b, "kind", "sum"),
            text_attr(b, "equation", equation_text(b->program, &equation)),
            {"out_of_range",
             piece->out_of_range.ptr ? piece->out_of_range : string_attr(context, "error")}));
}
