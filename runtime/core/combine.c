#include "runtime/core/combine.h"

#include "runtime/core/elements.h"

#include <string.h>

enum { CHUNK = 1024 };

// ---- Plain combiners

// Folds `term` into `total`. Sums and products are taken in the type `Wrapping`.
#define FOLD(Wrapping, is_nan)                                                                     \
  if (combiner == COMBINE_SUM)                                                                     \
    for (int64_t i = 0; i < count; i++)                                                            \
      out[i] = (Wrapping)total[i] + (Wrapping)term[i];                                             \
  else if (combiner == COMBINE_PRODUCT)                                                            \
    for (int64_t i = 0; i < count; i++)                                                            \
      out[i] = (Wrapping)total[i] * (Wrapping)term[i];                                             \
  else if (combiner == COMBINE_MAX)                                                                \
    for (int64_t i = 0; i < count; i++)                                                            \
      out[i] = term[i] > total[i] || (is_nan) ? term[i] : total[i];                                \
  else                                                                                             \
    for (int64_t i = 0; i < count; i++)                                                            \
    out[i] = term[i] < total[i] || (is_nan) ? term[i] : total[i]

static void fold_floats(Combiner combiner, float *out, const float *total, const float *term,
                        int64_t count) {
  FOLD(float, isnan(term[i]));
}

static void fold_doubles(Combiner combiner, double *out, const double *total, const double *term,
                         int64_t count) {
  FOLD(double, isnan(term[i]));
}

static void fold_integers(Combiner combiner, int64_t *out, const int64_t *total,
                          const int64_t *term, int64_t count) {
  FOLD(uint64_t, false);
}

static const float *floats_of(const void *data, DType type, int64_t at, int64_t count,
                              float *buffer) {
  if (type == SHARDC_F32)
    return (const float *)data + at;
  floats_widen(buffer, element_at(data, type, at), type, count);
  return buffer;
}

static void combine_floats(const Layout *layout, void *target, const void *const *terms,
                           int term_count, int64_t at, int64_t count) {
  float sums[CHUNK], widened[CHUNK];
  DType type = layout->type;
  const float *total = floats_of(terms[0], type, at, count, sums);
  for (int i = 1; i < term_count; i++) {
    float *out = i == term_count - 1 && type == SHARDC_F32 ? (float *)target + at : sums;
    fold_floats(layout->combiner, out, total, floats_of(terms[i], type, at, count, widened), count);
    total = out;
  }
  if (total != element_at(target, type, at))
    floats_narrow(element_at(target, type, at), type, total, count);
}

static void combine_doubles(Combiner combiner, double *target, const double *const *terms,
                            int term_count, int64_t at, int64_t count) {
  double total[CHUNK];
  memcpy(total, terms[0] + at, count * sizeof *total);
  for (int i = 1; i < term_count; i++)
    fold_doubles(combiner, total, total, terms[i] + at, count);
  memcpy(target + at, total, count * sizeof *total);
}

static void combine_integers(const Layout *layout, void *target, const void *const *terms,
                             int term_count, int64_t at, int64_t count) {
  DType type = layout->type;
  // Flipping the top bit makes unsigned values compare as signed ones do.
  int64_t flip = !dtype_is_signed(type) && combiners[layout->combiner].selects ? INT64_MIN : 0;
  int64_t total[CHUNK], term[CHUNK];
  for (int i = 0; i < term_count; i++) {
    for (int64_t j = 0; j < count; j++)
      (i ? term : total)[j] = integer_at(terms[i], type, at + j) ^ flip;
    if (i)
      fold_integers(layout->combiner, total, total, term, count);
  }
  for (int64_t i = 0; i < count; i++) {
    uint64_t value = type == SHARDC_I1 ? total[i] != flip : total[i] ^ flip;
    memcpy(element_at(target, type, at + i), &value, dtype_bytes(type));
  }
}

// ---- Combiners of records

// Fields 1 to `scaled` - 1 are relative to exp(max); the rest are plain sums.
static void combine_exponentials(float *target, const float *const *terms, int term_count,
                                 int64_t at, int record, int scaled) {
  float max = -INFINITY, total[CHUNK];
  for (int i = 0; i < term_count; i++)
    max = terms[i][at] > max || isnan(terms[i][at]) ? terms[i][at] : max;
  for (int first = 1; first < record; first += CHUNK) {
    int count = (int)smaller(CHUNK, record - first);
    memset(total, 0, count * sizeof *total);
    for (int i = 0; i < term_count; i++) {
      const float *term = terms[i] + at;
      float scale = term[0] == max ? 1 : expf(term[0] - max);
      for (int j = 0; j < count; j++)
        total[j] += term[first + j] * (first + j < scaled ? scale : 1);
    }
    memcpy(target + at + first, total, count * sizeof *total);
  }
  target[at] = max;
}

static void combine_losses(float *target, const float *const *terms, int term_count, int64_t at,
                           int record) {
  // LOSS_GAPS is measured from a term's own maximum, and must be moved to the overall one. That is
  // computed first, because a term may be the target.
  float max = -INFINITY, widening = 0;
  for (int i = 0; record == LOSS_FIELDS && i < term_count; i++)
    max = fmaxf(max, terms[i][at]);
  for (int i = 0; record == LOSS_FIELDS && i < term_count; i++)
    widening += terms[i][at + LOSS_WEIGHT] * (exp_shift(max) - exp_shift(terms[i][at]));
  combine_exponentials(target, terms, term_count, at, record, LOSS_TARGET);
  if (record == LOSS_FIELDS)
    target[at + LOSS_GAPS] += widening;
}

static void combine_moments(float *target, const float *const *terms, int term_count, int64_t at) {
  double count = 0, mean = 0, squares = 0;
  for (int i = 0; i < term_count; i++) {
    const float *term = terms[i] + at;
    if (term[0] == 0)
      continue;
    double gap = term[1] - mean, weight = term[0] / (count + term[0]);
    squares += term[2] + gap * gap * count * weight;
    mean += gap * weight;
    count += term[0];
  }
  memcpy(target + at, (float[]){(float)count, (float)mean, (float)squares}, 3 * sizeof(float));
}

static void combine_argmax(int64_t *target, const int64_t *const *terms, int term_count,
                           int64_t at) {
  const int64_t *best = terms[0] + at;
  for (int i = 1; i < term_count; i++) {
    const int64_t *term = terms[i] + at;
    if (term[0] > best[0] || (term[0] == best[0] && term[1] < best[1]))
      best = term;
  }
  memmove(target + at, best, 2 * sizeof *best);
}

void combine(const Layout *layout, int record, void *target, const void *const *terms,
             int term_count, int64_t count) {
  Combiner combiner = layout->combiner;
  int stride = combiner_takes_records(combiner) ? record : CHUNK;
  for (int64_t at = 0; at < count; at += stride)
    if (combiner == COMBINE_ARGMAX)
      combine_argmax(target, (const int64_t *const *)terms, term_count, at);
    else if (combiner == COMBINE_MOMENTS)
      combine_moments(target, (const float *const *)terms, term_count, at);
    else if (combiner == COMBINE_LOSS)
      combine_losses(target, (const float *const *)terms, term_count, at, record);
    else if (combiner == COMBINE_SOFTMAX)
      combine_exponentials(target, (const float *const *)terms, term_count, at, record, record);
    else if (layout->type == SHARDC_F64)
      combine_doubles(combiner, target, (const double *const *)terms, term_count, at,
                      smaller(CHUNK, count - at));
    else if (dtype_is_float(layout->type))
      combine_floats(layout, target, terms, term_count, at, smaller(CHUNK, count - at));
    else
      combine_integers(layout, target, terms, term_count, at, smaller(CHUNK, count - at));
}

void make_neutral(const Layout *layout, int record, void *value, int64_t count) {
  Combiner combiner = layout->combiner;
  if (combiners[combiner].selects)
    return;
  memset(value, 0, count * dtype_bytes(layout->type));
  if (combiner == COMBINE_SUM || combiner == COMBINE_MOMENTS)
    return;
  float first = combiner == COMBINE_PRODUCT ? 1 : -INFINITY;
  for (int64_t at = 0; at < count; at += record)
    if (dtype_is_float(layout->type))
      set_double(value, layout->type, at, first);
    else
      *(uint8_t *)element_at(value, layout->type, at) = 1;
}
