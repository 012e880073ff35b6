// Einsum and attention name their dimensions, so their equations can absorb changes of shape.
#pragma once

#include "lib/ops/equation.h"
#include "lib/ops/match.h"

// An op's equation and operands while they are being edited.
typedef struct {
  Builder *b;
  Op op;
  Equation equation;
  Value operands[MAX_TERMS];
  int count;
} EquationDraft;

EquationDraft draft_of(Builder *b, Op op);
// The shape of `term`, with the element type of one of the op's results.
Shape draft_shape(const EquationDraft *draft, const char *term, int result_index);
Op build_draft(const EquationDraft *draft, const Shape *shapes);

int terms_with(const Equation *equation, char letter); // among the operands
// Fills `letters` with `count` letters that the equation lacks, if there are that many.
bool fresh_letters(const Equation *equation, int count, Term letters);
void insert_after(Term term, char letter, const char *letters); // if the term has `letter`
// Reshapes x so that the dimensions of `parts` take the place of `dim`.
Value split_dim(Builder *b, Value x, int dim, const Shape *parts);

bool keeps_last(Op transpose);
// Turns the term of a transpose's result into that of its operand, or `forward` the reverse.
void permute_term(Term term, Op transpose, bool forward);
// Replaces a transposed value by the transpose's operand, and changes its term to match.
bool absorb_transpose(Term term, Value *value, bool last_must_stay);
// Drops from an operand the letters along which it is only repeated, if the output and another
// operand have them, or with `any` in every case.
bool absorb_broadcast(EquationDraft *draft, int index, bool any);
