// Attention in blocks of queries against blocks of keys, so that the scores stay in cache. Keys
// that no query of a block can see are skipped, unless a finite mask leaves them some weight: a
// fill of -1e4 does so if the other scores are as low, and any fill does if a query sees no key.
#include "runtime/ops/attention.h"
#include "runtime/cpu/vector/kernels.h"

enum { QUERY_BLOCK = 48, KEY_BLOCK = 256, SCORE_STRIDE = KEY_BLOCK + 16 };

// Some queries of one batch index. Offsets into the tensors are kept as an AttentionDim's strides.
typedef struct {
  const AttentionStep *step;
  int64_t batch;
  int count;
  AttentionDim queries[QUERY_BLOCK];
  int64_t first_key, key_end; // the keys outside of these are hidden from all of the queries
  MatrixView k, v;            // [keys, depth] and [keys, value_depth]
  float *q, *scores;          // [count, depth], scaled, and [count, SCORE_STRIDE]
  float *scratch;             // for products
  float *spare;               // one key or value
} QueryBlock;

static void find_visible_keys(QueryBlock *block) {
  const AttentionStep *step = block->step;
  bool has_flags = step->mask.data && step->mask.type == SHARDC_I1 && step->keys.mask == 1;
  block->first_key = step->keys.size;
  block->key_end = 0;
  for (const AttentionDim *query = block->queries; query < block->queries + block->count; query++) {
    int64_t first = 0, end = attention_key_end(step, query);
    if (has_flags) {
      const char *flags = (const char *)step->mask.data + query->mask;
      const char *seen = memchr(flags, 1, end);
      first = seen ? seen - flags : step->keys.size;
      end = seen ? (const char *)memrchr(flags, 1, end) - flags + 1 : 0;
    }
    block->first_key = smaller(block->first_key, first);
    block->key_end = larger(block->key_end, end);
  }
  block->first_key = smaller(block->first_key, block->key_end);
}

static float largest_square(Buffer rows, int64_t first, int64_t stride, int64_t count,
                            int64_t depth, float *spare) {
  float largest = 0;
  for (int64_t i = 0; i < count; i++) {
    const float *row = read_floats(rows, first + i * stride, depth, spare);
    float square = ROW_SUM(depth, load(row + at, lanes) * load(row + at, lanes));
    largest = square > largest ? square : largest;
  }
  return largest;
}

// The largest squared length of one batch index's keys, which a worker keeps from block to block.
typedef struct {
  int64_t batch;
  float square;
} KeyBound;

// No hidden key scores more than this for any query of the block.
static float hidden_ceiling(const QueryBlock *block, KeyBound *bound) {
  const AttentionStep *step = block->step;
  if (step->hidden != HIDDEN_BIASED)
    return attention_fill(step);
  if (bound->batch != block->batch)
    *bound = (KeyBound){block->batch,
                        largest_square(step->k, attention_batch(step, block->batch).k, step->keys.k,
                                       step->keys.size, step->depth, block->spare)};
  float query_square = largest_square((Buffer){block->q, SHARDC_F32}, 0, step->depth, block->count,
                                      step->depth, NULL);
  return attention_biased_ceiling(step, query_square, bound->square);
}

// Whether any of the keys that the block would skip may have a weight. `tops` holds each query's
// largest score or log-sum-exp.
static bool skipped_keys_matter(const QueryBlock *block, const float *tops, KeyBound *bound) {
  const AttentionStep *step = block->step;
  if (step->hidden == HIDDEN_DROPPED || block->key_end - block->first_key == step->keys.size)
    return false;
  float ceiling = hidden_ceiling(block, bound);
  for (int i = 0; i < block->count; i++)
    if (!attention_is_weightless(ceiling, tops[i]))
      return true;
  return false;
}

static float *take(float **scratch, int64_t floats) {
  float *taken = *scratch;
  *scratch += round_up(floats, 16);
  return taken;
}

// Room for a QueryBlock's buffers, and for more floats per query.
static int64_t block_floats(const AttentionStep *step, int64_t per_query) {
  return PRODUCT_SCRATCH + QUERY_BLOCK * (step->depth + SCORE_STRIDE + per_query) +
         round_up(step->depth + step->value_depth, 16);
}

static void open_block(QueryBlock *block, const AttentionStep *step, int64_t batch, int64_t first,
                       float **scratch) {
  AttentionDim base = attention_batch(step, batch);
  block->step = step;
  block->batch = batch;
  block->count = (int)smaller(QUERY_BLOCK, step->query_count - first);
  block->k =
      (MatrixView){element_at(step->k.data, step->k.type, base.k), step->k.type, step->keys.k, 1};
  block->v =
      (MatrixView){element_at(step->v.data, step->v.type, base.v), step->v.type, step->keys.v, 1};
  block->scratch = take(scratch, PRODUCT_SCRATCH);
  block->spare = take(scratch, step->depth + step->value_depth);
  block->q = take(scratch, QUERY_BLOCK * step->depth);
  block->scores = take(scratch, QUERY_BLOCK * SCORE_STRIDE);
  for (int i = 0; i < block->count; i++) {
    block->queries[i] = attention_query(step, base, first + i);
    float *scaled = block->q + i * step->depth;
    const float *q = read_floats(step->q, block->queries[i].q, step->depth, scaled);
    EACH_VECTOR(step->depth, store(scaled + at, load(q + at, lanes) * step->scale, lanes));
  }
  find_visible_keys(block);
}

static MatrixView rows_at(const float *data, int64_t stride) {
  return (MatrixView){data, SHARDC_F32, stride, 1};
}

// c[m, n] = a[m, k] b[k, n], or += with `adds`.
static void multiply_into(const QueryBlock *block, MatrixView c, bool adds, MatrixView a,
                          MatrixView b, int64_t m, int64_t n, int64_t k) {
  float *target = (float *)c.data;
  for (int64_t row = 0; !k && !adds && row < m; row++)
    memset(target + row * c.row_stride, 0, n * sizeof *target);
  if (n && k)
    multiply(&(Gemm){m, n, k, a, b, target, c.row_stride, adds ? target : NULL, c.row_stride},
             block->scratch);
}

INLINE void hide_unflagged(float *restrict scores, const uint8_t *flags, int64_t stride,
                           int64_t count, float fill) {
  for (int64_t i = 0; i < count; i++)
    scores[i] = float_of_bits(
        choose_bits(flags[i * stride], bits_of_float(scores[i]), bits_of_float(fill)));
}

// The first of these keys that causality hides from the query, or their count.
static int64_t first_future_key(const AttentionStep *step, const AttentionDim *query, Span keys) {
  return smaller(larger(0, attention_key_end(step, query) - keys.start), keys.count);
}

// Stores `fill` at the keys that are hidden from the query.
static void fill_hidden(const AttentionStep *step, const AttentionDim *query, Span keys, float *row,
                        float fill) {
  int64_t stride = step->keys.mask, future = first_future_key(step, query, keys);
  if (step->mask.data && step->mask.type == SHARDC_I1) {
    const uint8_t *flags = (const uint8_t *)step->mask.data + query->mask + keys.start * stride;
    if (stride == 1) // this copy becomes vector code
      hide_unflagged(row, flags, 1, keys.count, fill);
    else
      hide_unflagged(row, flags, stride, keys.count, fill);
  }
  for (int64_t i = future; i < keys.count; i++)
    row[i] = fill;
}

// Rounds to the digits and the range of a 16-bit type. Subnormal f16 values keep more digits.
INLINE Floats rounded_to(DType type, Floats x) {
  int dropped = type == SHARDC_F16 ? 13 : 16;
  Bits bits = (Bits)x + ((1U << (dropped - 1)) - 1) + ((Bits)x >> dropped & 1);
  Floats near = (Floats)(bits >> dropped << dropped);
  if (type == SHARDC_F16)
    near = choose((near > 65504) | (near < -65504), near * INFINITY, near);
  return choose(x == x, near, x); // NOLINT(misc-redundant-expression): a NaN stays as it is
}

// A term of -inf hides a key even if its score is NaN or +inf.
INLINE Floats plus_term(DType score_type, Floats score, Floats term) {
  Floats sum = choose(term == -INFINITY, term, score + term);
  return score_type == SHARDC_F32 ? sum : choose(term == 0, sum, rounded_to(score_type, sum));
}

static void add_mask(const AttentionStep *step, const AttentionDim *query, Span keys,
                     float *scores) {
  int64_t stride = step->keys.mask, first = query->mask + keys.start * stride;
  float spare[KEY_BLOCK];
  const float *terms = stride == 1 ? read_floats(step->mask, first, keys.count, spare) : spare;
  for (int64_t i = 0; stride != 1 && i < keys.count; i++)
    spare[i] = float_at(step->mask.data, step->mask.type, first + i * stride);
  DType type = step->score_type;
  EACH_VECTOR(keys.count,
              store(scores + at, plus_term(type, load(scores + at, lanes), load(terms + at, lanes)),
                    lanes));
}

static void mask_row(const AttentionStep *step, const AttentionDim *query, Span keys,
                     float *scores) {
  if (step->mask.data && step->mask.type != SHARDC_I1)
    add_mask(step, query, keys, scores);
  if (step->hidden != HIDDEN_BIASED) {
    fill_hidden(step, query, keys, scores, attention_fill(step));
    return;
  }
  int64_t seen = first_future_key(step, query, keys);
  Floats bias = splat(step->hidden_constant);
  EACH_VECTOR(keys.count - seen,
              store(scores + seen + at,
                    plus_term(step->score_type, load(scores + seen + at, lanes), bias), lanes));
}

// Runs a statement for each block of the keys from `first` to `end` - 1.
#define EACH_KEY_BLOCK(keys, first, end)                                                           \
  for (Span keys = {(first)}; (keys.count = smaller(KEY_BLOCK, (end) - keys.start)) > 0;           \
       keys.start += keys.count)

static void compute_scores(const QueryBlock *block, Span keys) {
  const AttentionStep *step = block->step;
  multiply_into(block, rows_at(block->scores, SCORE_STRIDE), false, rows_at(block->q, step->depth),
                view_transposed(view_from(block->k, keys.start, 0)), block->count, keys.count,
                step->depth);
  for (int i = 0; i < block->count; i++)
    mask_row(step, &block->queries[i], keys, block->scores + i * SCORE_STRIDE);
}

// ---- Forward

// The queries' running statistics. Their sums and weighted values are relative to exp(max).
typedef struct {
  float max[QUERY_BLOCK], sum[QUERY_BLOCK];
  float *values; // [count, width]
  int64_t width;
} Running;

static void raise_max(Running *running, int query, float max) {
  float old = running->max[query], *values = running->values + query * running->width;
  if (max > old && old > -INFINITY) {
    float factor = expf(old - max);
    running->sum[query] *= factor;
    EACH_VECTOR(running->width, store(values + at, load(values + at, lanes) * factor, lanes));
  }
  running->max[query] = max > old ? max : old;
}

static void absorb_keys(const QueryBlock *block, Running *running, int64_t first, int64_t end) {
  EACH_KEY_BLOCK (keys, first, end) {
    compute_scores(block, keys);
    for (int i = 0; i < block->count; i++) {
      float *scores = block->scores + i * SCORE_STRIDE;
      raise_max(running, i, row_max(scores, keys.count));
      running->sum[i] += sum_exponentials(scores, keys.count, exp_shift(running->max[i]), scores);
    }
    multiply_into(block, rows_at(running->values, running->width), true,
                  rows_at(block->scores, SCORE_STRIDE), view_from(block->v, keys.start, 0),
                  block->count, running->width, keys.count);
  }
}

static void add_values(const QueryBlock *block, float *total, int64_t first, int64_t end) {
  int64_t width = block->step->value_depth;
  EACH_KEY_BLOCK (keys, first, end) {
    EACH_VECTOR(keys.count, store(block->scores + at, splat(1), lanes));
    multiply_into(block, rows_at(total, width), true, rows_at(block->scores, SCORE_STRIDE),
                  view_from(block->v, keys.start, 0), 1, width, keys.count);
  }
}

// The skipped keys all score the fill, so the sum of their values serves every query.
static void absorb_filled_keys(const QueryBlock *block, Running *running) {
  const AttentionStep *step = block->step;
  int64_t width = step->value_depth, skipped = step->keys.size - block->key_end + block->first_key;
  float *total = memset(block->spare, 0, width * sizeof(float));
  add_values(block, total, 0, block->first_key);
  add_values(block, total, block->key_end, step->keys.size);
  for (int i = 0; i < block->count; i++) {
    raise_max(running, i, step->hidden_constant);
    float weight = expf(step->hidden_constant - running->max[i]);
    float *values = running->values + i * width;
    running->sum[i] += weight * (float)skipped;
    EACH_VECTOR(width, store(values + at,
                             load(values + at, lanes) + load(total + at, lanes) * weight, lanes));
  }
}

static void write_query(const AttentionStep *step, const AttentionDim *query, float max, float sum,
                        float *values) {
  int64_t width = step->value_depth;
  if (step->stats) {
    write_floats(step->output, query->output, 2, (float[]){max, sum});
    write_floats(step->output, query->output + 2, width, values);
    return;
  }
  float factor = sum == 0 ? 0 : 1 / sum;
  float *output = floats_for(step->output, query->output, values);
  EACH_VECTOR(width, store(output + at, load(values + at, lanes) * factor, lanes));
  write_floats(step->output, query->output, width, output);
  step->lse[query->lse] = attention_lse(max, sum);
}

static ShardcStatus attend(const void *context, Span items, Worker *worker) {
  const AttentionStep *step = context;
  int64_t blocks = divide_up(step->query_count, QUERY_BLOCK), width = step->value_depth;
  KeyBound bound = {-1};
  EACH_ITEM (item, items) {
    QueryBlock block;
    float *scratch = worker->scratch.data;
    open_block(&block, step, item / blocks, item % blocks * QUERY_BLOCK, &scratch);
    Running running = {.values = memset(scratch, 0, block.count * width * sizeof(float)),
                       .width = width};
    for (int i = 0; i < block.count; i++)
      running.max[i] = -INFINITY;
    absorb_keys(&block, &running, block.first_key, block.key_end);
    if (skipped_keys_matter(&block, running.max, &bound)) {
      if (step->hidden == HIDDEN_FILLED)
        absorb_filled_keys(&block, &running);
      else
        absorb_keys(&block, &running, block.key_end, step->keys.size);
    }
    for (int i = 0; i < block.count; i++)
      write_query(step, &block.queries[i], running.max[i], running.sum[i],
                  running.values + i * width);
  }
  return NULL;
}

static int64_t attention_work(const AttentionStep *step) {
  return step->batch_count * step->keys.size * (step->depth + step->value_depth) *
         divide_up(step->query_count, LANES);
}

static ShardcStatus run_attention(ShardcRank *rank, const AttentionStep *step) {
  return run_job(rank,
                 (Job){attend, step, step->batch_count * divide_up(step->query_count, QUERY_BLOCK),
                       attention_work(step), block_floats(step, step->value_depth)});
}

// ---- AttentionBackward. A worker sums dk and dv over the queries of one batch index. If there are
// fewer of those than threads, it takes only a share of the query blocks, and the shares are then
// added.

static void add_to_rows(float *rows, const float *addend, int64_t width, int64_t first,
                        int64_t end) {
  for (float *row = rows + first * width; row < rows + end * width; row += width)
    EACH_VECTOR(width, store(row + at, load(row + at, lanes) + load(addend + at, lanes), lanes));
}

// The skipped keys all score the fill, so their values all get the same gradient.
static void differentiate_filled_keys(const QueryBlock *block, const float *grad, float *dv) {
  const AttentionStep *step = block->step;
  int64_t width = step->value_depth;
  for (int i = 0; i < block->count; i++) {
    LogSumExp lse = step->lse[block->queries[i].lse];
    block->scores[i] = expf(step->hidden_constant - lse.value - lse.remainder);
  }
  multiply_into(block, rows_at(block->spare, width), false, rows_at(block->scores, SCORE_STRIDE),
                rows_at(grad, width), 1, width, block->count);
  add_to_rows(dv, block->spare, width, 0, block->first_key);
  add_to_rows(dv, block->spare, width, block->key_end, step->keys.size);
}

static void differentiate_block(const QueryBlock *block, KeyBound *bound, float *scratch, float *dk,
                                float *dv) {
  const AttentionStep *step = block->step;
  int64_t depth = step->depth, width = step->value_depth, count = block->count;
  float *grad = take(&scratch, QUERY_BLOCK * width), *dq = take(&scratch, QUERY_BLOCK * depth);
  float *dscores = take(&scratch, QUERY_BLOCK * SCORE_STRIDE), deltas[QUERY_BLOCK],
        tops[QUERY_BLOCK];
  memset(dq, 0, count * depth * sizeof *dq);
  for (int i = 0; i < count; i++) {
    float *row = grad + i * width;
    floats_widen(row, element_at(step->grad.data, step->grad.type, block->queries[i].output),
                 step->grad.type, width);
    const float *output = read_floats(step->output, block->queries[i].output, width, scratch);
    deltas[i] = ROW_SUM(width, load(row + at, lanes) * load(output + at, lanes));
    tops[i] = step->lse[block->queries[i].lse].value;
  }
  int64_t key_end = block->key_end;
  if (skipped_keys_matter(block, tops, bound)) {
    if (step->hidden == HIDDEN_FILLED)
      differentiate_filled_keys(block, grad, dv);
    else
      key_end = step->keys.size;
  }
  MatrixView weights = rows_at(block->scores, SCORE_STRIDE),
             dweights = rows_at(dscores, SCORE_STRIDE);
  EACH_KEY_BLOCK (keys, block->first_key, key_end) {
    compute_scores(block, keys);
    multiply_into(block, dweights, false, rows_at(grad, width),
                  view_transposed(view_from(block->v, keys.start, 0)), count, keys.count, width);
    for (int i = 0; i < count; i++) {
      float *p = block->scores + i * SCORE_STRIDE, *ds = dscores + i * SCORE_STRIDE;
      LogSumExp lse = step->lse[block->queries[i].lse];
      float shift = lse.value == -INFINITY ? 0 : lse.value, delta = deltas[i];
      EACH_VECTOR(keys.count,
                  Floats weight = exponential(load(p + at, lanes) - shift - lse.remainder);
                  store(p + at, weight, lanes);
                  store(ds + at, weight * (load(ds + at, lanes) - delta), lanes));
      // A hidden key's score has no gradient. That is 0 already if its weight is, and nothing is
      // NaN.
      bool is_zero = attention_is_weightless(attention_fill(step), lse.value) && isfinite(delta);
      if (step->hidden != HIDDEN_BIASED && !is_zero)
        fill_hidden(step, &block->queries[i], keys, ds, 0);
    }
    multiply_into(block, rows_at(dv + keys.start * width, width), true, view_transposed(weights),
                  rows_at(grad, width), keys.count, width, count);
    multiply_into(block, rows_at(dk + keys.start * depth, depth), true, view_transposed(dweights),
                  rows_at(block->q, depth), keys.count, depth, count);
    multiply_into(block, rows_at(dq, depth), true, dweights, view_from(block->k, keys.start, 0),
                  count, depth, keys.count);
  }
  EACH_VECTOR(count * depth, store(dq + at, load(dq + at, lanes) * step->scale, lanes));
  for (int i = 0; i < count; i++)
    write_floats(step->dq, block->queries[i].q, depth, dq + i * depth);
}

typedef struct {
  const AttentionStep *step;
  int64_t shares; // of each batch index
  int64_t floats; // of a share's sums: dk[keys, depth], then dv[keys, value_depth]
  float *sums;    // of all shares, or NULL if a worker's scratch holds the only one
} AttentionBackward;

static void write_keys(const AttentionStep *step, int64_t batch, const float *dk) {
  const float *dv = dk + step->keys.size * step->depth;
  AttentionDim base = attention_batch(step, batch);
  for (int64_t key = 0; key < step->keys.size; key++) {
    write_floats(step->dk, base.k + key * step->keys.k, step->depth, dk + key * step->depth);
    write_floats(step->dv, base.v + key * step->keys.v, step->value_depth,
                 dv + key * step->value_depth);
  }
}

static ShardcStatus differentiate(const void *context, Span items, Worker *worker) {
  const AttentionBackward *backward = context;
  const AttentionStep *step = backward->step;
  KeyBound bound = {-1};
  EACH_ITEM (item, items) {
    int64_t batch = item / backward->shares;
    float *rest = worker->scratch.data;
    float *dk =
        backward->sums ? backward->sums + item * backward->floats : take(&rest, backward->floats);
    memset(dk, 0, backward->floats * sizeof *dk);
    // Shares take the blocks in turn, since later queries see more keys.
    for (int64_t first = item % backward->shares * QUERY_BLOCK; first < step->query_count;
         first += backward->shares * QUERY_BLOCK) {
      QueryBlock block;
      float *scratch = rest;
      open_block(&block, step, batch, first, &scratch);
      differentiate_block(&block, &bound, scratch, dk, dk + step->keys.size * step->depth);
    }
    if (!backward->sums)
      write_keys(step, batch, dk);
  }
  return NULL;
}

static ShardcStatus add_shares(const void *context, Span batches, Worker *worker) {
  (void)worker;
  const AttentionBackward *backward = context;
  int64_t floats = backward->floats;
  EACH_ITEM (batch, batches) {
    float *total = backward->sums + batch * backward->shares * floats;
    for (const float *share = total + floats; share < total + backward->shares * floats;
         share += floats)
      EACH_VECTOR(floats,
                  store(total + at, load(total + at, lanes) + load(share + at, lanes), lanes));
    write_keys(backward->step, batch, total);
  }
  return NULL;
}

static ShardcStatus run_attention_backward(ShardcRank *rank, const AttentionStep *step) {
  int64_t widths = step->depth + step->value_depth, work = 3 * attention_work(step);
  int64_t shares = smaller(threads_for(rank, work) / larger(step->batch_count, 1),
                           divide_up(step->query_count, QUERY_BLOCK));
  AttentionBackward backward = {step, larger(shares, 1), round_up(step->keys.size * widths, 16)};
  int64_t items = step->batch_count * backward.shares;
  int64_t scratch = block_floats(step, widths + SCORE_STRIDE) + step->value_depth;
  if (backward.shares == 1)
    return run_job(rank, (Job){differentiate, &backward, items, work, scratch + backward.floats});
  Scratch *shared = &((WorkerPool *)rank->device)->shared;
  TRY(scratch_reserve(shared, items * backward.floats * (int64_t)sizeof(float)));
  backward.sums = shared->data;
  TRY(run_job(rank, (Job){differentiate, &backward, items, work, scratch}));
  return run_job(rank, (Job){add_shares, &backward, step->batch_count, items * backward.floats});
}

REGISTER_KERNEL(attention, AttentionStep, run_attention);
REGISTER_KERNEL(attention_backward, AttentionStep, run_attention_backward);
