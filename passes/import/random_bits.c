// rng_bit_generator, which JAX's `rbg` keys use, with the bits that XLA gives on a CPU.
//
// Philox 4x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3") turns a counter of
// 128 bits into four words. Element i takes word i % 4 of counter + i / 4, or a pair of words if it
// has 64 bits. That depends only on its index, so each rank computes just its own share.
#include "passes/import/importer.h"

enum { PHILOX_ROUNDS = 10, PHILOX_WORDS = 4 };

static Value low_word(Builder *b, Value x) {
  return build_cast(b, x, SHARDC_U32);
}

static Value high_word(Builder *b, Value x) {
  return low_word(b, with_integer(b, OP_SHIFT_RIGHT, x, 32));
}

// Two ui64, the low half first.
typedef struct {
  Value low, high;
} PhiloxCounter;

static PhiloxCounter advanced(Builder *b, PhiloxCounter counter, Value steps) {
  Value low = build_binary(b, OP_ADD, counter.low, steps);
  Value carry = build_cast(b, build_compare(b, "lt", low, counter.low), SHARDC_U64);
  return (PhiloxCounter){low, build_binary(b, OP_ADD, counter.high, carry)};
}

static void build_philox(Builder *b, Value key, PhiloxCounter counter, Value *words) {
  static const int64_t multipliers[] = {0xCD9E8D57, 0xD2511F53};
  static const int64_t key_steps[] = {0x9E3779B9, 0xBB67AE85};
  Value keys[] = {low_word(b, key), high_word(b, key)};
  Value x[] = {low_word(b, counter.low), high_word(b, counter.low), low_word(b, counter.high),
               high_word(b, counter.high)};
  for (int round = 0; round < PHILOX_ROUNDS; round++) {
    for (int at = 0; at < PHILOX_WORDS; at += 2) {
      Value product =
          with_integer(b, OP_MUL, build_cast(b, x[2 - at], SHARDC_U64), multipliers[at / 2]);
      Value mixed = build_binary(b, OP_XOR, high_word(b, product), x[at + 1]);
      words[at] = build_binary(b, OP_XOR, mixed, keys[at / 2]);
      words[at + 1] = low_word(b, product);
      keys[at / 2] = with_integer(b, OP_ADD, keys[at / 2], key_steps[at / 2]);
    }
    memcpy(x, words, sizeof x);
  }
}

static Value build_flat_index(Builder *b, Shape shape) {
  Value index = build_integer(b, SHARDC_U64, 0);
  shape.type = SHARDC_U64;
  for (int d = 0; d < shape.rank; d++) {
    index = build_binary(b, OP_MUL, index, build_size(b, SHARDC_U64, shape.dims[d]));
    index =
        build_binary(b, OP_ADD, index, build_iota(b, shape_reduced(shape, ~(1U << d), true), d));
  }
  return index;
}

// The second where the bit is set in `index`.
static Value pick(Builder *b, Value index, int bit, Value first, Value second) {
  Value is_set = build_cast(b, with_integer(b, OP_AND, index, bit), SHARDC_I1);
  return build_where(b, is_set, second, first);
}

static Value build_bits(Builder *b, Value key, PhiloxCounter counter, Shape shape, int shift) {
  Value index = build_flat_index(b, shape), words[PHILOX_WORDS];
  build_philox(b, key, advanced(b, counter, with_integer(b, OP_SHIFT_RIGHT, index, shift)), words);
  if (dtype_bits(shape.type) < 64)
    return pick(b, index, 2, pick(b, index, 1, words[0], words[1]),
                pick(b, index, 1, words[2], words[3]));
  Value low = build_cast(b, pick(b, index, 1, words[0], words[2]), SHARDC_U64);
  Value high = build_cast(b, pick(b, index, 1, words[1], words[3]), SHARDC_U64);
  return build_binary(b, OP_OR, low, with_integer(b, OP_SHIFT_LEFT, high, 32));
}

// The state is the key and the counter. If it has only two words, the key is also the counter's
// high half.
static bool convert_bit_generator(Importer *im, Source *s) {
  Builder *b = im->b;
  Shape state = source_shape(im, s->inputs[0]), shape = source_shape(im, result(s->op, 1));
  const char *algorithm = enum_word(s->op, "rng_algorithm");
  if ((!g_str_equal(algorithm, "DEFAULT") && !g_str_equal(algorithm, "PHILOX")) ||
      state.type != SHARDC_U64 || state.rank != 1 || state.dims[0] < 2 || state.dims[0] > 3 ||
      dtype_info(shape.type)->kind != DTYPE_UNSIGNED)
    return convert_to_custom(im, s);
  Value parts[3];
  for (int i = 0; i < 3; i++)
    parts[i] = build_reshape(b, build_slice(b, s->inputs[0], 0, i % state.dims[0], 1),
                             (Shape){SHARDC_U64});
  PhiloxCounter counter = {parts[1], parts[2]};
  int shift = dtype_bits(shape.type) == 64 ? 1 : 2; // log2 of the elements that one counter gives
  s->results[1] = build_cast(b, build_bits(b, parts[0], counter, shape, shift), shape.type);

  Value count =
      with_integer(b, OP_ADD, build_element_count(b, SHARDC_U64, shape), (1 << shift) - 1);
  counter = advanced(b, counter, with_integer(b, OP_SHIFT_RIGHT, count, shift));
  Value next[] = {parts[0], counter.low, counter.high};
  for (int i = 0; i < 3; i++)
    next[i] = build_reshape(b, next[i], (Shape){SHARDC_U64, 1, {1}});
  s->results[0] = build_concatenate(b, next, (int)state.dims[0], 0);
  return expand_results(im, s);
}

const Converter random_converters[] = {
    {"stablehlo.rng_bit_generator", convert_bit_generator, 1, 2},
    {"stablehlo.custom_call @stablehlo.dynamic_rng_bit_generator", convert_bit_generator, 2, 2},
    {"stablehlo.rng", convert_draw, 3, 1},
    {NULL},
};
