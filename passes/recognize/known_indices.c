#include "passes/recognize/known_indices.h"

#include "lib/ops/match.h"
#include "lib/transforms/known_integers.h"

Value varying_index(Program *program, Op lookup, int term, char *letters) {
  Equation equation = equation_of(lookup);
  Value index = operand(lookup, operand_count(lookup) - equation.count + term);
  g_strlcpy(letters, equation.inputs[term], sizeof(Term));
  Op broadcast = plain_producer(index, OP_BROADCAST);
  if (!broadcast.ptr)
    return index;
  Shape source = shape_aligned(shape_of(program, operand(broadcast, 0)), rank_of(index));
  unsigned repeated = 0;
  for (int dim = 0; dim < source.rank; dim++)
    repeated |= (unsigned)(source.dims[dim] == 1) << dim;
  term_drop(letters, repeated);
  return operand(broadcast, 0);
}

GArray *known_indices(Program *program, Op lookup, Value index, int64_t size) {
  g_autoptr(GArray) indices = known_integers(program, index);
  if (!indices)
    return NULL;
  bool clamps = attr_is(lookup, "out_of_range", "clamp");
  FOR_EACH_ITEM(int64_t, at, indices) {
    *at = clamps ? CLAMP(*at, 0, size - 1) : *at;
    if (*at < 0 || *at >= size)
      return NULL;
  }
  return g_steal_pointer(&indices);
}
