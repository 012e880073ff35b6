// Vectors of floats. This folder is compiled once per instruction set, named by VARIANT, with
// LANES floats to a vector.
#pragma once

#include "runtime/core/elements.h"
#include "runtime/geometry/util.h"

#include <math.h>
#include <string.h>

// Intrinsics stand in only where compilers make poor code of the plain C beside them.
#if LANES == 16 && defined(__AVX512F__)
#define INTRINSIC(name) _mm512_##name
#elif LANES == 8 && defined(__AVX2__)
#define INTRINSIC(name) _mm256_##name
#endif
#ifdef INTRINSIC
#include <immintrin.h>
#endif

#define JOIN_EXPANDED(name, variant) name##_##variant
#define JOIN(name, variant) JOIN_EXPANDED(name, variant)
#define OF_VARIANT(name) JOIN(name, VARIANT)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16") for

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef long long Halves __attribute__((vector_size(2 * LANES)));

#define LANES_4(f, x, at) f(x, at), f(x, at + 1), f(x, at + 2), f(x, at + 3)
#define LANES_8(f, x, at) LANES_4(f, x, at), LANES_4(f, x, at + 4)
#define LANES_16(f, x, at) LANES_8(f, x, at), LANES_8(f, x, at + 8)
#if LANES == 4
#define LANE_LIST(f, x) LANES_4(f, x, 0)
#elif LANES == 8
#define LANE_LIST(f, x) LANES_8(f, x, 0)
#else
#define LANE_LIST(f, x) LANES_16(f, x, 0)
#endif
#define LANE_VALUE(value, lane) (value)
#define LANE_XOR(distance, lane) (((lane) ^ (distance)) % LANES)

INLINE Floats splat(float value) {
  return (Floats){LANE_LIST(LANE_VALUE, value)};
}

// All bits in each of the first `lanes`.
INLINE Ints first_lanes(int lanes) {
  return (Ints){LANE_LIST(LANE_XOR, 0)} < lanes;
}

INLINE Floats choose(Ints condition, Floats yes, Floats no) {
  return (Floats)(((Ints)yes & condition) | ((Ints)no & ~condition));
}

// Each of these two gives the second value if either is NaN.
INLINE Floats maximum(Floats a, Floats b) {
#ifdef INTRINSIC
  return INTRINSIC(max_ps)(a, b);
#else
  return choose(a > b, a, b);
#endif
}

INLINE Floats minimum(Floats a, Floats b) {
#ifdef INTRINSIC
  return INTRINSIC(min_ps)(a, b);
#else
  return choose(a < b, a, b);
#endif
}

// ---- Memory. Only the first `lanes` are touched; a load gives zeros for the rest.

INLINE Floats load(const float *source, int lanes) {
  Floats vector = {0};
  if (lanes == LANES)
    memcpy(&vector, source, sizeof vector);
  else
#if defined(INTRINSIC) && LANES == 16
    vector = _mm512_maskz_loadu_ps((__mmask16)((1U << lanes) - 1), source);
#elif defined(INTRINSIC)
    vector = _mm256_maskload_ps(source, (__m256i)first_lanes(lanes));
#else
    memcpy(&vector, source, lanes * sizeof(float));
#endif
  return vector;
}

INLINE void store(float *target, Floats vector, int lanes) {
  if (lanes == LANES) {
    memcpy(target, &vector, sizeof vector);
    return;
  }
#if defined(INTRINSIC) && LANES == 16
  _mm512_mask_storeu_ps(target, (__mmask16)((1U << lanes) - 1), vector);
#else
  float spilled[LANES];
  memcpy(spilled, &vector, sizeof vector);
  const float *next = spilled;
  UNROLLED (int piece = LANES / 2; piece; piece /= 2)
    if (lanes & piece) {
      memcpy(target, next, piece * sizeof(float));
      target += piece;
      next += piece;
    }
#endif
}

INLINE Floats load_as(DType type, const void *data, int64_t index, int lanes) {
  if (type == SHARDC_F32)
    return load((const float *)data + index, lanes);
#ifdef INTRINSIC
  Halves halves = {0};
  memcpy(&halves, (const uint16_t *)data + index, lanes * sizeof(uint16_t));
  return type == SHARDC_F16 ? (Floats)INTRINSIC(cvtph_ps)(halves)
                            : (Floats)((Bits)INTRINSIC(cvtepu16_epi32)(halves) << 16);
#else
  float wide[LANES] = {0};
  for (int lane = 0; lane < lanes; lane++)
    wide[lane] = float_at(data, type, index + lane);
  return load(wide, LANES);
#endif
}

// Runs the statements for each vector of a row, with `at` as its offset and `lanes` as its length.
#define EACH_VECTOR(length, ...)                                                                   \
  do {                                                                                             \
    int64_t at = 0, end_of_row = (length);                                                         \
    for (; at + LANES <= end_of_row; at += LANES) {                                                \
      const int lanes = LANES;                                                                     \
      __VA_ARGS__;                                                                                 \
    }                                                                                              \
    if (at < end_of_row) {                                                                         \
      const int lanes = (int)(end_of_row - at) % LANES;                                            \
      __VA_ARGS__;                                                                                 \
    }                                                                                              \
  } while (0)

// ---- Across lanes

#define SWAPPED(vector, distance)                                                                  \
  __builtin_shufflevector(vector, vector, LANE_LIST(LANE_XOR, distance))

INLINE float sum_lanes(Floats v) {
  v = LANES > 8 ? v + SWAPPED(v, 8) : v;
  v = LANES > 4 ? v + SWAPPED(v, 4) : v;
  v += SWAPPED(v, 2);
  return (v + SWAPPED(v, 1))[0];
}

INLINE float max_lanes(Floats v) {
  v = maximum(v, SWAPPED(v, 8));
  v = maximum(v, SWAPPED(v, 4));
  v = maximum(v, SWAPPED(v, 2));
  return maximum(v, SWAPPED(v, 1))[0];
}

// Of two vectors in blocks of `size` lanes: their even blocks in turn, or their odd ones.
#define LANE_EVEN(size, lane) ((lane) & (size) ? LANES + (lane) - (size) : (lane))
#define LANE_ODD(size, lane) (((lane) & (size) ? LANES + (lane) : (lane) + (size)) % (2 * LANES))
#define EVEN_BLOCKS(a, b, size) __builtin_shufflevector(a, b, LANE_LIST(LANE_EVEN, size))
#define ODD_BLOCKS(a, b, size) __builtin_shufflevector(a, b, LANE_LIST(LANE_ODD, size))

#define TRANSPOSE_BLOCKS(rows, size)                                                               \
  do {                                                                                             \
    UNROLLED (int i = 0; i + (size) < LANES; i++)                                                  \
      if (!(i & (size))) {                                                                         \
        Floats upper = rows[i], lower = rows[i + (size)];                                          \
        rows[i] = EVEN_BLOCKS(upper, lower, size);                                                 \
        rows[i + (size)] = ODD_BLOCKS(upper, lower, size);                                         \
      }                                                                                            \
  } while (0)

INLINE void transpose(Floats rows[LANES]) {
  TRANSPOSE_BLOCKS(rows, 8);
  TRANSPOSE_BLOCKS(rows, 4);
  TRANSPOSE_BLOCKS(rows, 2);
  TRANSPOSE_BLOCKS(rows, 1);
}

// The first four lanes of the result are the sums of the four vectors.
INLINE Floats sum_lanes_of_four(const Floats v[4]) {
  Floats first = EVEN_BLOCKS(v[0], v[1], 1) + ODD_BLOCKS(v[0], v[1], 1);
  Floats second = EVEN_BLOCKS(v[2], v[3], 1) + ODD_BLOCKS(v[2], v[3], 1);
  Floats sums = EVEN_BLOCKS(first, second, 2) + ODD_BLOCKS(first, second, 2);
  sums = LANES > 8 ? sums + SWAPPED(sums, 8) : sums;
  return LANES > 4 ? sums + SWAPPED(sums, 4) : sums;
}

// Sums an expression in `at` and `lanes` over a row. A long row is summed in blocks, so that the
// error does not grow with its length.
#define ROW_SUM(length, ...)                                                                       \
  ({                                                                                               \
    double total_of_row = 0;                                                                       \
    Floats of_block = {0};                                                                         \
    EACH_VECTOR(                                                                                   \
        length, of_block += choose(first_lanes(lanes), (__VA_ARGS__), splat(0));                   \
        if (__builtin_expect((at + LANES) % 2048 == 0, 0)) {                                       \
          total_of_row += sum_lanes(of_block);                                                     \
          of_block = splat(0);                                                                     \
        });                                                                                        \
    (float)(total_of_row + sum_lanes(of_block));                                                   \
  })

// ---- Exponentials

// Within 2 ulp. Results under 2^-126 are 0, and from e^88.4 on they are infinite.
INLINE Floats exponential(Floats x) {
  const float rounder = 0x1.8p23f + 127; // leaves the biased exponent in the low bits
  x = minimum(splat(89), maximum(splat(-88), x));
  Floats shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Floats p = r * 1.38146130e-3f + 8.36871006e-3f;
  p = p * r + 4.16683890e-2f;
  p = p * r + 1.66665211e-1f;
  p = p * r + 4.99999940e-1f;
  p = p * r + 1;
  return (p * r + 1) * (Floats)((Bits)shifted << 23);
}

// -inf for an empty row. A NaN is skipped here, and shows in the sum of exponentials.
INLINE float row_max(const float *x, int64_t length) {
  Floats even = splat(-INFINITY), odd = even;
  EACH_VECTOR(length, Floats next = choose(first_lanes(lanes), load(x + at, lanes), even);
              next = maximum(next, even); even = odd; odd = next);
  return max_lanes(maximum(even, odd));
}

// The sum of exp(x - shift). The terms are stored at `terms`, unless that is NULL. While it
// computes, the next row is fetched.
INLINE float sum_exponentials(const float *x, int64_t length, float shift, float *terms) {
  return ROW_SUM(length, ({
                   Floats term = exponential(load(x + at, lanes) - shift);
                   __builtin_prefetch(x + length + at, 0, 2);
                   if (terms)
                     store(terms + at, term, lanes);
                   term;
                 }));
}
