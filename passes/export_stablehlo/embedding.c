// Embeddings and their gradient, as gathers and scatters.
#include "lib/ops/gradient.h"
#include "passes/export_stablehlo/exporter.h"

static bool spell_embedding(Builder *b, Op op, Value *results) {
  Equation equation = {2, {"zy"}};
  for (int dim = 0; dim < rank_of(operand(op, 1)); dim++)
    equation.inputs[1][dim] = equation.output[dim] = (char)('a' + dim);
  term_append(equation.output, 'y');
  results[0] = build_gather(b, equation_text(b->program, &equation), operand(op, 0),
                            VALUES(operand(op, 1)), NULL);
  return true;
}

// The op's decomposition adds up in an f32 copy of the whole table. A 16-bit table with more rows
// than there are tokens needs less: each row's sum is kept under the number of its last token.
//
// For the indices [7, 2, 7], the sums are [0, grad[1], grad[0] + grad[2]]. Row 2 reads sum 1, row 7
// reads sum 2, and the other rows are zero.
static bool spell_embedding_backward(Builder *b, Op op, Value *results) {
  Shape table = result_shape(b, op, 0), tokens = operand_shape(b, op, 1);
  Size count = shape_elements(&tokens);
  if (dtype_computed(table.type) == table.type || count == 0 || count >= table.dims[0] ||
      count > INT32_MAX)
    return op_info(op)->decompose(b, op, results);
  Shape list = {SHARDC_I32, 1, {count}}, rows = {SHARDC_F32, 2, {count, table.dims[1]}};
  Value indices = build_reshape(b, operand(op, 1), list);
  Value grad = widened(b, build_reshape(b, operand(op, 0), rows));

  Value last = build_full(b, (Shape){SHARDC_I32, 1, {table.dims[0]}}, -1);
  last = build_scatter(b, "max", &(Equation){2, {"v", "t"}, "t"}, last, build_iota(b, list, 0),
                       VALUES(indices), "drop");
  Value slots = build_gather(b, "v,t->t", last, VALUES(indices), NULL);
  Value sums = build_scatter(b, "sum", &(Equation){2, {"sd", "t"}, "td"}, build_full(b, rows, 0),
                             grad, VALUES(slots), "drop");
  Value found = build_gather(b, "sd,v->vd", sums, VALUES(with_integer(b, OP_MAX, last, 0)), NULL);
  Value is_used = build_aligned(b, compared(b, last, "ge", 0), "v", "vd");
  results[0] = kept_where(b, is_used, build_cast(b, found, table.type));
  return true;
}

const Spelling embedding_spellings[] = {
    {OP_EMBEDDING, spell_embedding},
    {OP_EMBEDDING_BACKWARD, spell_embedding_backward},
    {0},
};
