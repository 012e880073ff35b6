#include "runtime/geometry/matmul.h"

#include <ctype.h>
#include <string.h>

// A letter's role is the set of terms that have it.
enum {
  IN_LHS = 1 << MATMUL_LHS,
  IN_RHS = 1 << MATMUL_RHS,
  IN_RESULT = 1 << MATMUL_RESULT,
  LHS_FREE = IN_LHS | IN_RESULT,
  RHS_FREE = IN_RHS | IN_RESULT,
  CONTRACTED = IN_LHS | IN_RHS,
  BATCH = IN_LHS | IN_RHS | IN_RESULT,
};

static int role_of(const MatmulEquation *equation, char letter) {
  int role = 0;
  for (int term = 0; letter && term < MATMUL_TERMS; term++)
    role |= strchr(equation->terms[term], letter) ? 1 << term : 0;
  return role;
}

static char last_letter(const char *term) {
  return *term ? term[strlen(term) - 1] : '\0';
}

static void append_letter(char *letters, char letter) {
  memcpy(letters + strlen(letters), (char[]){letter, '\0'}, 2);
}

// Appends the letters of `term` that have `role`, and returns `letters`.
static char *append_role(char *letters, const MatmulEquation *equation, int term, int role) {
  for (const char *letter = equation->terms[term]; *letter; letter++)
    if (role_of(equation, *letter) == role)
      append_letter(letters, *letter);
  return letters;
}

static bool has_role(const MatmulEquation *equation, int term, int role) {
  return *append_role((char[MAX_RANK + 1]){0}, equation, term, role);
}

bool matmul_parse(const char *text, MatmulEquation *equation) {
  static const char *const separators[MATMUL_TERMS] = {",", "->", ""};
  *equation = (MatmulEquation){0};
  for (int term = 0; term < MATMUL_TERMS; term++) {
    for (int length = 0; isalpha((unsigned char)*text); text++) {
      if (length == MAX_RANK || strchr(equation->terms[term], *text))
        return false;
      equation->terms[term][length++] = *text;
    }
    if (strncmp(text, separators[term], strlen(separators[term])) != 0)
      return false;
    text += strlen(separators[term]);
  }
  return !*text && !has_role(equation, MATMUL_RESULT, IN_RESULT);
}

// Advises this order: the batch letters, the free ones as the result has them, and the contracted
// ones as the term `order` has them.
static MatmulAdvice transpose_operand(const MatmulEquation *equation, int term, int order) {
  MatmulAdvice advice = {MATMUL_TRANSPOSE, term};
  append_role(advice.letters, equation, MATMUL_RESULT, BATCH);
  append_role(advice.letters, equation, MATMUL_RESULT, IN_RESULT | 1 << term);
  append_role(advice.letters, equation, order, CONTRACTED);
  return advice;
}

// Each matrix needs a dimension of stride 1, or one of size 1.
static bool has_unit_stride(const MatmulEquation *equation, int term) {
  int free_role = IN_RESULT | 1 << term;
  char last = last_letter(equation->terms[term]);
  char result_last = last_letter(equation->terms[MATMUL_RESULT]);
  if (!has_role(equation, term, free_role) || !has_role(equation, term, CONTRACTED))
    return true;
  if (role_of(equation, last) == free_role)
    return role_of(equation, result_last) != free_role || last == result_last;
  return role_of(equation, last) == CONTRACTED;
}

MatmulAdvice matmul_advise(const MatmulEquation *equation) {
  for (int term = MATMUL_LHS; term <= MATMUL_RHS; term++)
    if (has_role(equation, term, 1 << term)) {
      MatmulAdvice advice = {MATMUL_SUM, term};
      for (const char *letter = equation->terms[term]; *letter; letter++)
        if (role_of(equation, *letter) != 1 << term)
          append_letter(advice.letters, *letter);
      return advice;
    }

  if (role_of(equation, last_letter(equation->terms[MATMUL_RESULT])) == BATCH &&
      (has_role(equation, MATMUL_LHS, LHS_FREE) || has_role(equation, MATMUL_RHS, RHS_FREE))) {
    MatmulAdvice advice = {MATMUL_TRANSPOSE, MATMUL_RESULT};
    append_role(advice.letters, equation, MATMUL_RESULT, BATCH);
    append_role(advice.letters, equation, MATMUL_LHS, LHS_FREE);
    append_role(advice.letters, equation, MATMUL_RHS, RHS_FREE);
    return advice;
  }

  char contracted[MAX_RANK + 1] = {0};
  append_role(contracted, equation, MATMUL_RHS, CONTRACTED);
  if (!strstr(equation->terms[MATMUL_RHS], contracted) || !has_unit_stride(equation, MATMUL_RHS))
    return transpose_operand(equation, MATMUL_RHS, MATMUL_LHS);
  if (!strstr(equation->terms[MATMUL_LHS], contracted) || !has_unit_stride(equation, MATMUL_LHS))
    return transpose_operand(equation, MATMUL_LHS, MATMUL_RHS);
  return (MatmulAdvice){MATMUL_ACCEPTED};
}

// Letters that are adjacent in every term that has them, as one dimension.
typedef struct {
  int role;
  char last;
  int64_t size, stride[MATMUL_TERMS];
} LetterRun;

typedef struct {
  int count;
  LetterRun runs[2 * MAX_RANK];
} LetterRuns;

static bool follows(const MatmulEquation *equation, char previous, char letter) {
  for (int term = 0; term < MATMUL_TERMS; term++) {
    const char *at = strchr(equation->terms[term], previous);
    if (at ? at[1] != letter : strchr(equation->terms[term], letter) != NULL)
      return false;
  }
  return true;
}

static void add_letter(LetterRuns *runs, const MatmulEquation *equation, const int64_t *sizes,
                       char letter) {
  LetterRun run = {role_of(equation, letter), letter, sizes[(int)letter]};
  for (int term = 0; term < MATMUL_TERMS; term++) {
    const char *at = strchr(equation->terms[term], letter);
    run.stride[term] = at != NULL;
    for (const char *inner = at ? at + 1 : ""; *inner; inner++)
      run.stride[term] *= sizes[(int)*inner];
  }
  if (runs->count && follows(equation, runs->runs[runs->count - 1].last, letter))
    run.size *= runs->runs[--runs->count].size;
  runs->runs[runs->count++] = run;
}

// Removes the run of `role` that ends in `last`, or else the largest, and returns it.
static LetterRun take_run(LetterRuns *runs, int role, char last) {
  LetterRun *best = NULL;
  for (LetterRun *run = runs->runs; run < runs->runs + runs->count; run++)
    if (run->role == role &&
        (!best || run->last == last || (best->last != last && run->size >= best->size)))
      best = run;
  if (!best)
    return (LetterRun){.size = 1};
  LetterRun taken = *best;
  best->size = 1;
  return taken;
}

static Matrix matrix_of(const MatmulEquation *equation, int term, LetterRun rows,
                        LetterRun columns) {
  char last = last_letter(equation->terms[term]);
  if (columns.role && columns.last != last)
    return (Matrix){true, columns.stride[term]};
  return (Matrix){false, rows.role ? rows.stride[term] : columns.size};
}

static void add_batch(Matmul *matmul, MatmulBatch next) {
  if (next.size == 1)
    return;
  if (matmul->batch_rank) {
    MatmulBatch outer = matmul->batch[matmul->batch_rank - 1];
    if (outer.a == next.a * next.size && outer.b == next.b * next.size &&
        outer.c == next.c * next.size) {
      next.size *= outer.size;
      matmul->batch_rank--;
    }
  }
  matmul->batch[matmul->batch_rank++] = next;
}

Matmul matmul_plan(const MatmulEquation *equation, const int64_t *lhs, const int64_t *rhs) {
  int64_t sizes['z' + 1];
  for (int dim = 0; equation->terms[MATMUL_LHS][dim]; dim++)
    sizes[(int)equation->terms[MATMUL_LHS][dim]] = lhs[dim];
  for (int dim = 0; equation->terms[MATMUL_RHS][dim]; dim++)
    sizes[(int)equation->terms[MATMUL_RHS][dim]] = rhs[dim];

  LetterRuns runs;
  runs.count = 0;
  for (const char *letter = equation->terms[MATMUL_RESULT]; *letter; letter++)
    add_letter(&runs, equation, sizes, *letter);
  for (const char *letter = equation->terms[MATMUL_LHS]; *letter; letter++)
    if (role_of(equation, *letter) == CONTRACTED)
      add_letter(&runs, equation, sizes, *letter);

  char result_last = last_letter(equation->terms[MATMUL_RESULT]);
  bool swapped = role_of(equation, result_last) == LHS_FREE;
  int a = swapped ? MATMUL_RHS : MATMUL_LHS, b = swapped ? MATMUL_LHS : MATMUL_RHS;
  LetterRun m = take_run(&runs, IN_RESULT | 1 << a, last_letter(equation->terms[a]));
  LetterRun n = take_run(&runs, IN_RESULT | 1 << b, result_last);
  LetterRun k = take_run(&runs, CONTRACTED, '\0');
  Matmul matmul = {.swapped = swapped,
                   .m = m.size,
                   .n = n.size,
                   .k = k.size,
                   .a = matrix_of(equation, a, m, k),
                   .b = matrix_of(equation, b, k, n),
                   .c = matrix_of(equation, MATMUL_RESULT, m, n)};
  for (const LetterRun *run = runs.runs; run < runs.runs + runs.count; run++)
    add_batch(&matmul,
              (MatmulBatch){run->size, run->stride[a], run->stride[b], run->stride[MATMUL_RESULT]});
  return matmul;
}

int64_t matmul_batch_count(const Matmul *matmul) {
  int64_t count = 1;
  for (int dim = 0; dim < matmul->batch_rank; dim++)
    count *= matmul->batch[dim].size;
  return count;
}

MatmulBatch matmul_batch_offsets(const Matmul *matmul, int64_t index) {
  MatmulBatch offsets = {.size = 1};
  for (int dim = matmul->batch_rank - 1; dim >= 0; dim--) {
    MatmulBatch batch = matmul->batch[dim];
    offsets.a += index % batch.size * batch.a;
    offsets.b += index % batch.size * batch.b;
    offsets.c += index % batch.size * batch.c;
    index /= batch.size;
  }
  return offsets;
}
