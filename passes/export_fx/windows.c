#include "passes/export_fx/windows.h"

#include "lib/sharding/values.h"
#include "lib/transforms/indices.h"

bool match_windows(Program *program, Op lookup, WindowGrid *windows) {
  Equation equation = equation_of(lookup);
  const char *input = equation.inputs[0], *letters = equation.inputs[1];
  if (equation.count != 2 || strlen(letters) != 2 || strpbrk(letters, input) ||
      strlen(equation.output) != strlen(input) + 1)
    return false;
  Value index = operand(lookup, operand_count(lookup) - 1);
  Shape matrix = shape_of(program, index);
  Progression sum = progression_of(program, index);
  if (!shape_elements(&matrix) || sum.start.ptr || sum.constant)
    return false;
  for (int i = 0; i < 2; i++)
    sum.steps[i] = matrix.dims[i] == 1 ? 1 : sum.steps[i];
  *windows = (WindowGrid){__builtin_ctz(dims_missing_from(input, equation.output)),
                          letters[0],
                          letters[1],
                          matrix.dims[0],
                          matrix.dims[1],
                          sum.steps[0],
                          sum.steps[1]};
  return windows->stride > 0 && windows->dilation > 0 &&
         windows_reach(windows) <= shape_of(program, operand(lookup, 0)).dims[windows->dim];
}
