// Equations such as "mk,kn->mn", which name the dimensions of einsum, gather and attention.
#pragma once

#include "lib/sharding/rule.h"

enum { MAX_TERMS = 16 };

typedef char Term[MAX_RANK + 1];

typedef struct {
  int count;
  Term inputs[MAX_TERMS];
  Term output;
} Equation;

// Returns NULL, or what is wrong with the text.
const char *equation_parse(const char *text, Equation *equation);
Equation equation_of(Op op); // of a verified op
// The text lives as long as the program.
const char *equation_text(Program *program, const Equation *equation);

// The gather that looks up one dimension by a vector: "abc,z->azc" for dimension 1 of 3.
Equation lookup_along(int rank, int dim);

int term_find(const char *term, char letter); // the letter's dimension, or -1
static inline bool term_has(const char *term, char letter) {
  return term_find(term, letter) >= 0;
}
// Whether both operands of a matmul and its result have the letter.
static inline bool is_batch_letter(const Equation *equation, char letter) {
  return equation->count == 2 && term_has(equation->inputs[0], letter) &&
         term_has(equation->inputs[1], letter) && term_has(equation->output, letter);
}
void term_append(char *term, char letter);
unsigned dims_missing_from(const char *term, const char *other); // of `term`, as bits
void term_drop(char *term, unsigned dims);
void term_extend(char *term, const char *other); // appends the letters that it lacks
// The shape of `term`, with each letter's size taken from the operands that the equation names.
Shape term_shape(Program *program, const Equation *equation, const Value *operands,
                 const char *term, DType type);

// The letters of an equation, while a rule is built.
// Set `is_whole` and `flags` before a letter is first bound.
typedef struct {
  bool is_bound, is_whole;
  int8_t flags;
  int factor;
  Size size;
} Letter;

typedef struct {
  Letter at[128];
} Letters;

bool read_equation(RuleBuilder *r, Equation *equation);
// Checks a tensor against its term, and maps its dimensions to the letters' factors.
bool bind_term(RuleBuilder *r, Letters *letters, int tensor, const char *term);
