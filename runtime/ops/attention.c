#include "runtime/ops/attention.h"

#include "runtime/ops/binder.h"

#include <ctype.h>
#include <string.h>

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_MASK, ATTENTION_OUTPUT, ATTENTION_TERMS };

typedef struct {
  bool backward;
  char terms[ATTENTION_TERMS][MAX_RANK + 1];
  char key;    // the letter that counts the keys
  char causal; // the letter of the queries' positions, or 0
  bool masked, has_offset;
  AttentionStep scalars; // the descriptor without its sizes and buffers
} AttentionAttributes;

// ---- Decoding

static bool parse_attention(const char *text, AttentionAttributes *attention) {
  for (int term = 0; term < ATTENTION_TERMS; term++) {
    for (int length = 0; isalpha((unsigned char)*text); text++) {
      if (length == MAX_RANK)
        return false;
      attention->terms[term][length++] = *text;
    }
    if (term == ATTENTION_OUTPUT)
      return !*text;
    if (*text == ',' && term < ATTENTION_MASK) {
      attention->masked = term == ATTENTION_V;
      text++;
    } else if (strncmp(text, "->", 2) == 0 && term >= ATTENTION_V) {
      term = ATTENTION_MASK;
      text += 2;
    } else {
      return false;
    }
  }
  return false;
}

static ShardcStatus decode_attention(ShardcLibrary *library, Step *step) {
  AttentionAttributes *attention = step->decoded;
  AttentionStep *scalars = &attention->scalars;
  REQUIRE(parse_attention(text_attribute(step, "equation", ""), attention), "bad equation");
  const char *q = attention->terms[ATTENTION_Q], *k = attention->terms[ATTENTION_K];
  const char *causal = text_attribute(step, "causal", "");
  attention->key = k[strspn(k, q)];
  attention->causal = *causal;
  scalars->causal = *causal != 0;
  scalars->scale = float_attribute(step, "scale");
  scalars->hidden = attribute(step, "fill")          ? HIDDEN_FILLED
                    : attribute(step, "causal_bias") ? HIDDEN_BIASED
                                                     : HIDDEN_DROPPED;
  scalars->hidden_constant =
      float_attribute(step, scalars->hidden == HIDDEN_FILLED ? "fill" : "causal_bias");
  REQUIRE(dtype_parse(text_attribute(step, "score_type", "f32"), &scalars->score_type) &&
              dtype_is_float(scalars->score_type),
          "bad score_type");
  REQUIRE(*q && attention->key && *attention->terms[ATTENTION_V] &&
              strlen(q) == strlen(attention->terms[ATTENTION_OUTPUT]) &&
              (!*causal || strchr(q, *causal)),
          "bad equation");
  bool backward = attention->backward;
  int named = 3 + attention->masked, inputs = step->operand_count - (backward ? 3 : 0);
  attention->has_offset = *causal && inputs > named;
  char signature[16];
  snprintf(signature, sizeof signature, "fff%s%s%s", attention->masked ? "a" : "",
           attention->has_offset ? "l" : "",
           backward         ? "fsf>fff"
           : scalars->stats ? ">s"
                            : ">fs");
  TRY(check_signature(library, step, signature));
  for (int term = 0; term < named; term++)
    TRY(check_term(library, step, term, attention->terms[term]));
  TRY(check_term(library, step, inputs, attention->terms[ATTENTION_OUTPUT]));
  return scalars->stats ? NULL : check_lse(library, step->operands[inputs + 1]);
}

// ---- Binding

// A term of the equation with a tensor's local shape. The LogSumExps have one letter fewer.
typedef struct {
  const char *letters;
  const int64_t *shape;
  int rank;
} Term;

static int position_in(Term term, char letter) {
  const char *at = memchr(term.letters, letter, term.rank);
  return at ? (int)(at - term.letters) : -1;
}

static int64_t stride_in(Term term, char letter) {
  int dim = position_in(term, letter);
  int64_t stride = dim >= 0;
  while (stride && ++dim < term.rank)
    stride *= term.shape[dim];
  return stride;
}

static AttentionDim dim_of(const Term *terms, int owner, char letter) {
  Term lse = terms[ATTENTION_OUTPUT];
  lse.rank--;
  return (AttentionDim){.size = terms[owner].shape[position_in(terms[owner], letter)],
                        .q = stride_in(terms[ATTENTION_Q], letter),
                        .k = stride_in(terms[ATTENTION_K], letter),
                        .v = stride_in(terms[ATTENTION_V], letter),
                        .mask = stride_in(terms[ATTENTION_MASK], letter),
                        .output = stride_in(terms[ATTENTION_OUTPUT], letter),
                        .lse = stride_in(lse, letter)};
}

static void describe_dims(const ShardcRank *rank, const Step *step, const Tensor *output,
                          AttentionStep *bound) {
  const AttentionAttributes *attention = step->decoded;
  Term terms[ATTENTION_TERMS];
  for (int i = 0; i < ATTENTION_TERMS; i++) {
    const Tensor *tensor = i < 3 + attention->masked ? step->operands[i] : output;
    terms[i] = (Term){attention->terms[i], shard_shape(rank, tensor)->shape,
                      (int)strlen(attention->terms[i])};
  }
  Term q = terms[ATTENTION_Q], k = terms[ATTENTION_K], v = terms[ATTENTION_V];
  bound->batch_count = bound->query_count = 1;
  for (int i = 0; i < q.rank - 1; i++) {
    AttentionDim dim = dim_of(terms, ATTENTION_Q, q.letters[i]);
    dim.position = q.letters[i] == attention->causal;
    if (position_in(k, q.letters[i]) >= 0) {
      bound->batch[bound->batch_rank++] = dim;
      bound->batch_count *= dim.size;
    } else {
      bound->queries[bound->query_rank++] = dim;
      bound->query_count *= dim.size;
    }
  }
  bound->keys = dim_of(terms, ATTENTION_K, attention->key);
  bound->depth = q.shape[q.rank - 1];
  bound->value_depth = v.shape[v.rank - 1];
  if (attention->causal)
    bound->shift =
        indexed_span(rank, step->operands[ATTENTION_Q], position_in(q, attention->causal)).start -
        indexed_span(rank, step->operands[ATTENTION_K], position_in(k, attention->key)).start;
}

static ShardcStatus bind_attention(ShardcRank *rank, const Step *step) {
  const AttentionAttributes *attention = step->decoded;
  const Tensor *const *next = step->operands;
  AttentionStep bound = attention->scalars;
  bound.q = buffer_of(rank, *next++);
  bound.k = buffer_of(rank, *next++);
  bound.v = buffer_of(rank, *next++);
  if (attention->masked)
    bound.mask = buffer_of(rank, *next++);
  if (attention->has_offset)
    bound.offset = rank_tensor_data(rank, *next++);
  describe_dims(rank, step, *next, &bound);
  bound.output = buffer_of(rank, *next++);
  if (!bound.stats)
    bound.lse = rank_tensor_data(rank, *next++);
  if (attention->backward) {
    bound.grad = buffer_of(rank, *next++);
    bound.dq = buffer_of(rank, *next++);
    bound.dk = buffer_of(rank, *next++);
    bound.dv = buffer_of(rank, *next++);
  }
  return step->kernel(rank, &bound);
}

#define ATTENTION(kernel, ...)                                                                     \
  NULL, decode_attention, bind_attention, kernel, DECODED(AttentionAttributes, __VA_ARGS__)
RUNTIME_OP(attention, ATTENTION("attention", 0));
RUNTIME_OP(attention_stats, ATTENTION("attention", .scalars.stats = true));
RUNTIME_OP(attention_backward, ATTENTION("attention_backward", .backward = true));
