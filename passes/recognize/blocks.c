// A gather whose indices are known, and rise about evenly along the dimension, reads only near each
// place, as when an image is resized to any size. It becomes a gather within blocks, of which each
// rank can take its own. A block borrows a margin from its neighbours, and only that is sent.
//
//   x[[0, 0, 1, 2, 3, 3, 4, 5, 6, 7]], with 8 elements, in 2 blocks
//
//   x with margins    [ _ x0 x1 x2 x3]   [x3 x4 x5 x6 x7]
//   new indices       [ 1  1  2  3  4]   [ 0  1  2  3  4]
//
// Its gradient, a scatter that adds onto zeros, takes the same steps backward.
#include "lib/ops/gradient.h"
#include "lib/ops/lookup.h"
#include "lib/support/threshold.h"
#include "passes/recognize/known_indices.h"
#include "passes/recognize/rules.h"

// Smaller blocks, or wider margins, would save too little.
#define SHORTEST_BLOCK threshold("shortest_block", 8)
enum { BLOCK_PER_MARGIN = 2 };
// Effort: the indices that one place may have, as for the taps of a filter.
enum { MOST_TAPS = 64 };

// One index tensor, and how it is cut.
typedef struct {
  Value value;
  Term letters;
  Shape shape;
  char looked_up, rising; // a letter of the input, and the one of the index along which it rises
  GArray *known;          // NULL unless it is cut into blocks
  int64_t blocks, elements, places; // the last two are those of one block
  int64_t before, after;            // the margins
} BlockedIndex;

typedef struct {
  Equation equation;
  Shape input, output; // the output of a scatter's equation is its updates
  Value indices[MAX_TERMS];
} BlockedLookup;

// ---- Choosing blocks

// The position along the rising dimension of the index's element number `at`.
static int64_t place_in_index(const BlockedIndex *index, int64_t at) {
  int dim = index->shape.rank - 1;
  for (; index->letters[dim] != index->rising; dim--)
    at /= index->shape.dims[dim];
  return at % index->shape.dims[dim];
}

// The same element, counted from the start of its block.
static int64_t index_in_block(const BlockedIndex *index, int64_t at) {
  return g_array_index(index->known, int64_t, at) -
         place_in_index(index, at) / index->places * index->elements;
}

static bool try_blocks(BlockedIndex *index, int64_t size, int64_t blocks) {
  index->blocks = blocks;
  index->elements = ceil_divide(size, blocks);
  index->places = ceil_divide(index->shape.dims[term_find(index->letters, index->rising)], blocks);
  index->before = index->after = 0;
  for (guint at = 0; at < index->known->len; at++) {
    index->before = MAX(index->before, -index_in_block(index, at));
    index->after = MAX(index->after, index_in_block(index, at) - index->elements + 1);
  }
  return MIN(index->elements, index->places) >= SHORTEST_BLOCK &&
         (index->before + index->after) * BLOCK_PER_MARGIN <= index->elements;
}

// Which axes will shard the dimension is not known yet. With a block for each rank any of them
// may. If those blocks are too small, then fewer still suit any one axis.
static bool choose_blocks(const Mesh *mesh, BlockedIndex *index, int64_t size) {
  int64_t fewest = 1;
  for (int axis = 0; axis < mesh->count; axis++)
    fewest *= mesh->axes[axis].size / size_gcd(fewest, mesh->axes[axis].size);
  return try_blocks(index, size, mesh->ranks) || try_blocks(index, size, fewest);
}

static BlockedIndex read_index(Program *program, Op op, const BlockedLookup *lookup, int term) {
  BlockedIndex index = {0};
  index.value = varying_index(program, op, term, index.letters);
  index.shape = (Shape){dtype_of(index.value)};
  Size longest = 0;
  for (const char *letter = index.letters; *letter; letter++) {
    Size size = lookup->output.dims[term_find(lookup->equation.output, *letter)];
    index.shape = shape_appended(index.shape, size);
    index.rising = size > longest ? *letter : index.rising;
    longest = MAX(longest, size);
  }
  return index;
}

// Whether the index's letters are its own, and all but the rising one are short.
static bool may_cut(const Equation *equation, int term, const BlockedIndex *index) {
  if (!index->rising || size_symbols(shape_elements(&index->shape)))
    return false;
  for (int other = 0; other < equation->count; other++)
    for (const char *letter = index->letters; other != term && *letter; letter++)
      if (term_has(equation->inputs[other], *letter))
        return false;
  return shape_elements(&index->shape) <=
         MOST_TAPS * index->shape.dims[term_find(index->letters, index->rising)];
}

// Whether any index is cut. `indices` is by term, as in the equation.
static bool find_blocks(Program *program, Op op, ShardedDims *sharded, BlockedLookup *lookup,
                        BlockedIndex *indices) {
  Equation *equation = &lookup->equation;
  unsigned unnamed = dims_missing_from(equation->output, equation->inputs[0]);
  for (int term = 1; term < equation->count; term++) {
    indices[term] = read_index(program, op, lookup, term);
    memcpy(equation->inputs[term], indices[term].letters, sizeof(Term));
    unnamed &= dims_missing_from(equation->output, equation->inputs[term]);
  }
  int cuts = 0, room = MAX_RANK - MAX(lookup->input.rank, lookup->output.rank);
  for (int dim = 0, term = 0; !unnamed && dim < lookup->input.rank && cuts < room; dim++) {
    if (term_has(equation->output, equation->inputs[0][dim]))
      continue;
    BlockedIndex *index = &indices[++term];
    Size size = lookup->input.dims[dim];
    if (size_symbols(size) || size > INT32_MAX || !may_cut(equation, term, index))
      continue;
    index->looked_up = equation->inputs[0][dim];
    index->known = known_indices(program, op, index->value, size);
    // Blocks copy their operand, which pays only where it is sharded.
    if (index->known && choose_blocks(&program->mesh, index, size) &&
        may_be_sharded(program, sharded, operand(op, 0), dim))
      cuts++;
    else
      g_clear_pointer(&index->known, g_array_unref);
  }
  return cuts;
}

// ---- Moving between a dimension and its blocks

static Shape shape_in_blocks(Shape shape, int dim, int64_t blocks, int64_t length) {
  memmove(&shape.dims[dim + 1], &shape.dims[dim], (shape.rank++ - dim) * sizeof(Size));
  shape.dims[dim] = blocks;
  shape.dims[dim + 1] = length;
  return shape;
}

// Zeros around one dimension. Negative edges crop.
static Value with_edges(Builder *b, Value x, int dim, int64_t low, int64_t high) {
  int64_t lows[MAX_RANK] = {0}, highs[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
  Shape shape = shape_of(b->program, x);
  shape.dims[dim] += (lows[dim] = low) + (highs[dim] = high);
  return low || high ? build_pad(b, x, scalar_like(b, x, 0), lows, highs, gaps, shape) : x;
}

static Value split_into_blocks(Builder *b, Value x, int dim, int64_t blocks, int64_t length) {
  Shape shape = shape_of(b->program, x);
  return build_reshape(b, with_edges(b, x, dim, 0, blocks * length - shape.dims[dim]),
                       shape_in_blocks(shape, dim, blocks, length));
}

static Value join_blocks(Builder *b, Value x, int dim, Shape joined) {
  Shape apart = shape_of(b->program, x), padded = joined;
  padded.dims[dim] = apart.dims[dim] * apart.dims[dim + 1];
  return build_slice(b, build_reshape(b, x, padded), dim, 0, joined.dims[dim]);
}

// Some elements of each block, moved to the block that is `distance` further on.
static Value from_neighbour(Builder *b, Value blocks, int dim, Span elements, int distance) {
  return with_edges(b, build_slice(b, blocks, dim + 1, elements.start, elements.count), dim,
                    distance, -distance);
}

static Value borrow_margins(Builder *b, Value blocks, int dim, const BlockedIndex *index) {
  Value pieces[3];
  int count = 0;
  if (index->before)
    pieces[count++] =
        from_neighbour(b, blocks, dim, (Span){index->elements - index->before, index->before}, 1);
  pieces[count++] = blocks;
  if (index->after)
    pieces[count++] = from_neighbour(b, blocks, dim, (Span){0, index->after}, -1);
  return build_concatenate(b, pieces, count, dim + 1);
}

// Adds each margin to the elements that it stands for.
static Value return_margins(Builder *b, Value wide, int dim, const BlockedIndex *index) {
  int64_t length = index->elements, before = index->before, after = index->after;
  Value sum = build_slice(b, wide, dim + 1, before, length);
  if (before) {
    Value margin = from_neighbour(b, wide, dim, (Span){0, before}, -1);
    sum = plus(b, sum, with_edges(b, margin, dim + 1, length - before, 0));
  }
  if (after) {
    Value margin = from_neighbour(b, wide, dim, (Span){before + length, after}, 1);
    sum = plus(b, sum, with_edges(b, margin, dim + 1, 0, length - after));
  }
  return sum;
}

// ---- The new op

// The places that only fill up the last blocks read element 0.
static Value build_block_indices(Builder *b, const BlockedIndex *index) {
  int dim = term_find(index->letters, index->rising);
  Shape shape =
      shape_in_blocks(shape_retyped(index->shape, SHARDC_I32), dim, index->blocks, index->places);
  int64_t inner = 1, count = shape_elements(&shape), length = index->shape.dims[dim];
  for (int minor = dim + 1; minor < index->shape.rank; minor++)
    inner *= index->shape.dims[minor];
  int64_t filling = (index->blocks * index->places - length) * inner;
  g_autofree int32_t *numbers = g_new0(int32_t, count);
  for (guint at = 0; at < index->known->len; at++)
    numbers[at + at / (length * inner) * filling] =
        (int32_t)(index_in_block(index, at) + index->before);
  MlirAttribute dense =
      mlirDenseElementsAttrInt32Get(shape_type(b->program, &shape), count, numbers);
  return build(b, OP_CONSTANT, NO_VALUES, shape, ATTRS({"value", dense}));
}

static int insert_letter(char *term, char letter, char before) {
  int dim = term_find(term, before);
  memmove(term + dim + 1, term + dim, strlen(term + dim) + 1);
  term[dim] = letter;
  return dim;
}

static char unused_letter(const Equation *equation) {
  const char *letter = G_CSET_a_2_z;
  while (term_has(equation->inputs[0], *letter) || term_has(equation->output, *letter))
    letter++;
  return *letter;
}

// `data` is a gather's input or a scatter's updates. The indices before `term` have been cut.
static Value look_up_in_blocks(Builder *b, Op op, const BlockedLookup *lookup,
                               const BlockedIndex *indices, int term, Value data) {
  bool gathers = op_kind(op) == OP_GATHER;
  const Equation *equation = &lookup->equation;
  const char *policy = attr_string(op, "out_of_range");
  if (term == equation->count)
    return gathers ? build_gather(b, equation_text(b->program, equation), data, lookup->indices + 1,
                                  term - 1, policy)
                   : build_scatter(b, "sum", equation, build_full(b, lookup->input, 0), data,
                                   lookup->indices + 1, term - 1, policy);
  const BlockedIndex *index = &indices[term];
  BlockedLookup cut = *lookup;
  if (!index->known) {
    cut.indices[term] = build_reshape(b, index->value, index->shape);
    return look_up_in_blocks(b, op, &cut, indices, term + 1, data);
  }
  char block = unused_letter(equation);
  int from = insert_letter(cut.equation.inputs[0], block, index->looked_up);
  int to = insert_letter(cut.equation.output, block, index->rising);
  insert_letter(cut.equation.inputs[term], block, index->rising);
  cut.input = shape_in_blocks(cut.input, from, index->blocks,
                              index->before + index->elements + index->after);
  cut.output = shape_in_blocks(cut.output, to, index->blocks, index->places);
  cut.indices[term] = build_block_indices(b, index);
  data = gathers
             ? borrow_margins(b, split_into_blocks(b, data, from, index->blocks, index->elements),
                              from, index)
             : split_into_blocks(b, data, to, index->blocks, index->places);
  Value found = look_up_in_blocks(b, op, &cut, indices, term + 1, data);
  return gathers ? join_blocks(b, found, to, lookup->output)
                 : join_blocks(b, return_margins(b, found, from, index), from, lookup->input);
}

Value lookup_by_blocks(Builder *b, Op op, ShardedDims *sharded) {
  Program *program = b->program;
  bool gathers = op_kind(op) == OP_GATHER;
  if (program->mesh.ranks == 1 ||
      !(gathers || (attr_is(op, "kind", "sum") && is_zeros(operand(op, 0)))))
    return NO_VALUE;
  BlockedLookup lookup = {equation_of(op), operand_shape(b, op, 0),
                          gathers ? result_shape(b, op, 0) : operand_shape(b, op, 1)};
  BlockedIndex indices[MAX_TERMS];
  if (!shape_elements(&lookup.output) || !find_blocks(program, op, sharded, &lookup, indices))
    return NO_VALUE;
  Value value = look_up_in_blocks(b, op, &lookup, indices, 1, operand(op, !gathers));
  for (int term = 1; term < lookup.equation.count; term++)
    g_clear_pointer(&indices[term].known, g_array_unref);
  return value;
}
