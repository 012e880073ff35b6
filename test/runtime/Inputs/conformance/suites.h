// What every back end must do, checked through the public API against references in double.
#pragma once

#include "test/runtime/Inputs/support/model.h"

extern const char *const float_types[3];
// The mesh of the suites that need one. It has the axes x and y.
extern const char *tested_mesh;

void test_matmul(void);
void test_softmax(void);
void test_norms(void);
void test_embedding(void);
void test_loss(void);
void test_attention(void);
void test_sort(void);
void test_collectives(void);

// Counts through all values of an equation's letters. `sizes` and `at` are indexed by letter.
typedef struct {
  int64_t sizes[128], at[128];
} Letters;

Letters letters_sized(const char *sizes);                 // "m=3,k=40"
bool letters_next(Letters *letters, const char *counted); // false when all are back at 0
int64_t letters_offset(const Letters *letters, const char *term);
// " 3 40", with the dimension of the letter `cut` on axis x.
const char *letters_dims(const Letters *letters, const char *term, char cut);
