// Independent multiply-adds on registers: no f32 matmul of the usual kind can be faster.
#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
enum { SUMS = 12, ROUNDS = 20 * 1000 * 1000 };

typedef float Floats __attribute__((vector_size(4 * LANES)));

// Returns the number of operations.
double multiply_add(void);

double multiply_add(void) {
  static volatile float factor = 0.999F, sink;
  Floats sums[SUMS], scale = (Floats){0} + factor;
  for (int i = 0; i < SUMS; i++)
    sums[i] = scale * (float)i;
  for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 12
    for (int i = 0; i < SUMS; i++)
      sums[i] = sums[i] * scale + scale;
  for (int i = 0; i < SUMS; i++)
    for (int lane = 0; lane < LANES; lane++)
      sink += sums[i][lane];
  return 2.0 * LANES * SUMS * ROUNDS;
}
