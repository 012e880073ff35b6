#include "lib/ops/equation.h"

#include "lib/sharding/values.h"

int term_find(const char *term, char letter) {
  const char *found = letter ? strchr(term, letter) : NULL;
  return found ? (int)(found - term) : -1;
}

void term_append(char *term, char letter) {
  size_t length = strlen(term);
  g_assert(length < MAX_RANK);
  term[length] = letter;
  term[length + 1] = 0;
}

unsigned dims_missing_from(const char *term, const char *other) {
  unsigned dims = 0;
  for (int dim = 0; term[dim]; dim++)
    dims |= (unsigned)!term_has(other, term[dim]) << dim;
  return dims;
}

void term_drop(char *term, unsigned dims) {
  char *kept = term;
  for (int dim = 0; term[dim]; dim++)
    if (!(dims >> dim & 1))
      *kept++ = term[dim];
  *kept = 0;
}

void term_extend(char *term, const char *other) {
  for (; *other; other++)
    if (!term_has(term, *other))
      term_append(term, *other);
}

const char *equation_parse(const char *text, Equation *equation) {
  *equation = (Equation){.count = 1};
  char *term = equation->inputs[0];
  for (const char *at = text; *at; at++) {
    bool in_output = term == equation->output;
    if (*at == ',' && !in_output) {
      if (equation->count == MAX_TERMS)
        return "there are more than 16 operands";
      term = equation->inputs[equation->count++];
    } else if (g_str_has_prefix(at, "->") && !in_output) {
      term = equation->output;
      at++;
    } else if (g_ascii_isalpha(*at)) {
      if (term_has(term, *at))
        return "a letter repeats within a term";
      if (strlen(term) == MAX_RANK)
        return "a term has more than 12 letters";
      term_append(term, *at);
    } else if (*at != ' ') {
      return "only letters, commas and one '->' are allowed";
    }
  }
  return term == equation->output ? NULL : "'->' is missing";
}

Equation equation_of(Op op) {
  Equation equation;
  equation_parse(attr_string(op, "equation"), &equation);
  return equation;
}

const char *equation_text(Program *program, const Equation *equation) {
  g_autoptr(GString) text = g_string_new(NULL);
  for (int i = 0; i < equation->count; i++)
    g_string_append(g_string_append(text, i ? "," : ""), equation->inputs[i]);
  return program_intern_text(program,
                             g_string_append(g_string_append(text, "->"), equation->output)->str);
}

Equation lookup_along(int rank, int dim) {
  Equation equation = {2, {"", "z"}};
  for (int i = 0; i < rank; i++) {
    equation.inputs[0][i] = (char)('a' + i);
    equation.output[i] = (char)(i == dim ? 'z' : 'a' + i);
  }
  return equation;
}

Shape term_shape(Program *program, const Equation *equation, const Value *operands,
                 const char *term, DType type) {
  Shape shape = {type, (int)strlen(term)};
  for (int i = 0; i < equation->count; i++) {
    Shape input = shape_of(program, operands[i]);
    for (int dim = 0; dim < shape.rank; dim++)
      if (term_has(equation->inputs[i], term[dim]))
        shape.dims[dim] = input.dims[term_find(equation->inputs[i], term[dim])];
  }
  return shape;
}

bool read_equation(RuleBuilder *r, Equation *equation) {
  const char *text = attr_string(r->op, "equation"), *fault = equation_parse(text, equation);
  return !fault || op_error(r->op, "has a bad equation \"%.200s\": %s", text, fault);
}

bool bind_term(RuleBuilder *r, Letters *letters, int tensor, const char *term) {
  const Shape *shape = &r->shapes[tensor];
  if ((int)strlen(term) != shape->rank)
    return op_error(r->op, "%s has rank %d, but the equation calls it \"%s\"",
                    tensor_label(r, tensor), shape->rank, term);
  for (int dim = 0; dim < shape->rank; dim++) {
    Letter *letter = &letters->at[(int)term[dim]];
    if (!letter->is_bound && tensor >= r->rule.operands)
      return op_error(r->op, "has '%c' in a result but in no operand", term[dim]);
    if (!letter->is_bound) {
      letter->is_bound = true;
      letter->size = shape->dims[dim];
      letter->factor = letter->is_whole ? WHOLE : rule_factor(r, letter->size, letter->flags);
    }
    if (letter->size != shape->dims[dim])
      return op_error(r->op, "'%c' has size %s, but %s in dimension %d of %s", term[dim],
                      size_text(r->program, letter->size), size_text(r->program, shape->dims[dim]),
                      dim, tensor_label(r, tensor));
    rule_map(r, tensor, dim, letter->factor);
  }
  return true;
}
