// An einsum becomes mm or bmm. Both take transposed views, so most operands need no copy:
//
//   "bsn,bsk->nk" dy, x      dy is viewed as [n, bs] and x as [bs, k], and mm gives [n, k]
//
// The operand that has the result's first free letter goes left, so that the result needs no
// transpose either.
#include "passes/export_fx/speller.h"

// The letters that both operands and the result have; those of the rows, the columns and the sum.
typedef struct {
  Term batch, rows, columns, summed;
} MatmulLetters;

typedef struct {
  Call *call;
  Term term;
} Multiplied;

static int64_t letters_size(const Multiplied *x, const char *letters) {
  int64_t size = 1;
  for (; *letters; letters++)
    size *= x->call->shape.dims[term_find(x->term, *letters)];
  return size;
}

// The operand as [batch, first, second], without the batch if that has one element.
static Call *emit_matrix(CallListing *listing, const Multiplied *x, const char *batch,
                         const char *first, const char *second) {
  // Merging letters that lie in order is a view, and the matrix is then transposed as a whole.
  bool is_transposed =
      *first && *second && term_find(x->term, *second) < term_find(x->term, *first);
  const char *groups[] = {batch, is_transposed ? second : first, is_transposed ? first : second};
  Term order = "";
  Shape shape = {x->call->shape.type};
  for (int i = 0; i < 3; i++) {
    term_extend(order, groups[i]);
    if (i > 0 || letters_size(x, batch) != 1)
      shape.dims[shape.rank++] = letters_size(x, groups[i]);
  }
  Call *matrix = emit_reshape(listing, emit_aligned(listing, x->call, x->term, order), shape);
  if (!is_transposed)
    return matrix;
  return emit_permute(listing, matrix, shape.rank == 2 ? (int64_t[]){1, 0} : (int64_t[]){0, 2, 1});
}

// Adds up the letters that only this operand has.
static void sum_own_letters(CallListing *listing, Multiplied *x, const char *other,
                            const char *output) {
  unsigned own = dims_missing_from(x->term, other) & dims_missing_from(x->term, output);
  for (int dim = x->call->shape.rank; dim-- > 0;)
    if (own >> dim & 1)
      x->call = emit(listing, shape_reduced(x->call->shape, 1U << dim, false), ".sum", "%v, %d",
                     x->call, dim);
  term_drop(x->term, own);
}

static MatmulLetters sort_letters(Multiplied *sides, const char *output) {
  const char *first_free = output;
  while (*first_free && term_has(sides[0].term, *first_free) &&
         term_has(sides[1].term, *first_free))
    first_free++;
  if (*first_free && term_has(sides[1].term, *first_free)) {
    Multiplied left = sides[1];
    sides[1] = sides[0];
    sides[0] = left;
  }
  MatmulLetters letters = {0};
  for (const char *letter = output; *letter; letter++)
    if (term_has(sides[0].term, *letter) && term_has(sides[1].term, *letter))
      term_append(letters.batch, *letter);
  bool right_is_larger =
      shape_elements(&sides[1].call->shape) > shape_elements(&sides[0].call->shape);
  for (int i = 0; i < 2; i++)
    for (const char *letter = sides[i].term; *letter; letter++) {
      if (!term_has(sides[!i].term, *letter))
        term_append(i ? letters.columns : letters.rows, *letter);
      else if (i == right_is_larger && !term_has(output, *letter))
        term_append(letters.summed, *letter);
    }
  return letters;
}

Call *spell_as_matmul(Speller *s, Op op) {
  CallListing *listing = s->listing;
  Equation equation = equation_of(op);
  Shape shape = spelled_shape(s, op);
  Multiplied sides[2];
  for (int i = 0; i < 2; i++) {
    sides[i].call = operand_call(s, op, i);
    // Only CUDA's matmuls give f32 results from 16-bit operands.
    if (s->target != TARGET_CUDA)
      sides[i].call = emit_convert(listing, sides[i].call, shape.type);
    g_strlcpy(sides[i].term, equation.inputs[i], sizeof(Term));
    sum_own_letters(listing, &sides[i], equation.inputs[!i], equation.output);
  }
  MatmulLetters letters = sort_letters(sides, equation.output);
  Call *left = emit_matrix(listing, &sides[0], letters.batch, letters.rows, letters.summed);
  Call *right = emit_matrix(listing, &sides[1], letters.batch, letters.summed, letters.columns);
  Shape flat = shape_retyped(left->shape, shape.type);
  flat.dims[flat.rank - 1] = right->shape.dims[flat.rank - 1];
  Call *product = emit(listing, flat, flat.rank == 2 ? "torch.mm" : "torch.bmm",
                       left->shape.type == shape.type ? "%v, %v" : "%v, %v; 'out_dtype': %t", left,
                       right, shape.type);

  product->is_contiguous = true;

  Term term = "";
  term_extend(term, letters.batch);
  term_extend(term, letters.rows);
  term_extend(term, letters.columns);
  Shape unflattened = shape;
  for (int dim = 0; dim < shape.rank; dim++)
    unflattened.dims[dim] = shape.dims[term_find(equation.output, term[dim])];
  return emit_aligned(listing, emit_reshape(listing, product, unflattened), term, equation.output);
}

// The call of mm that gives this operand of the add, and that nothing else reads.
static Call *sole_mm(Speller *s, Op add, int side) {
  Value value = operand(add, side);
  Op einsum = defining_op(value);
  if (op_kind(einsum) != OP_EINSUM || !same_block(einsum, add) || !only_user(value).ptr ||
      !same_type(value, result(add, 0)) || dtype_of(operand(einsum, 0)) != dtype_of(value))
    return NULL;
  Call *call = call_of(s, value);
  call = g_str_equal(call->target, ".reshape") ? call->inputs->pdata[0] : call;
  return g_str_equal(call->target, "torch.mm") ? call : NULL;
}

// The matmul moves to the add. That must not be far, or its operands would stay alive for longer,
// nor past a collective that it is meant to hide.
static bool follows_closely(Op add, int side) {
  enum { FARTHEST = 6 };
  Op op = defining_op(operand(add, side));
  for (int i = 0; i < FARTHEST && op.ptr != add.ptr && op_kind(op) != OP_WAIT; i++)
    op = op_next(op);
  return op.ptr == add.ptr;
}

Call *spell_as_addmm(Speller *s, Op add) {
  Shape shape = spelled_shape(s, add);
  for (int side = 1; side >= 0; side--) {
    Call *mm = sole_mm(s, add, side), *addend = operand_call(s, add, !side);
    if (!mm)
      continue;
    bool is_bias = addend->shape.rank == 1 && addend->shape.dims[0] == mm->shape.dims[1] &&
                   addend->shape.dims[0] == shape.dims[shape.rank - 1];
    if (!is_bias && !(same_dims(&addend->shape, &shape) && follows_closely(add, side)))
      continue;
    addend = is_bias ? addend : emit_reshape(s->listing, addend, mm->shape);
    Call *sum =
        emit(s->listing, mm->shape, ".addmm", "%v, %V", addend, (Call **)mm->inputs->pdata, 2);
    return emit_reshape(s->listing, as_in_place(sum), shape);
  }
  return NULL;
}
