// Each rank's operand and result is a row of a tensor with one row per rank, so that every
// replica and every term is set and checked on its own.
#include "runtime/core/combine.h"
#include "runtime/geometry/exchange.h"
#include "test/runtime/Inputs/conformance/suites.h"

typedef struct {
  const char *op, *from, *to;
} Case;

static const Case cases[] = {
    {"all_reduce", "f32 768 sum/x", "f32 768"},
    {"all_reduce", "f32 sum/xy", "f32"},
    {"all_reduce", "f32 7:y 5 sum/x", "f32 7:y 5"},
    {"all_reduce", "f32 1:y 5 sum/x", "f32 1:y 5"},
    {"all_reduce", "f32 50 sum/xy", "f32 50 sum/x"},
    {"all_reduce", "f32 20011 sum/xy", "f32 20011"},
    {"all_reduce", "bf16 300 sum/xy", "bf16 300"},
    {"all_reduce", "f16 17001 sum/xy", "f16 17001"},
    {"all_reduce", "f32 33 max/xy", "f32 33"},
    {"all_reduce", "bf16 33 min/x", "bf16 33"},
    {"all_reduce", "f32 33 product/x", "f32 33"},
    {"all_reduce", "i32 33 sum/xy", "i32 33"},
    {"all_reduce", "i64 33 min/x", "i64 33"},
    {"all_reduce", "i16 33 max/y", "i16 33"},
    {"all_reduce", "ui32 33 product/y", "ui32 33"},
    {"all_reduce", "i1 33 max/x", "i1 33"},
    {"all_reduce", "f32 9 2 softmax/xy", "f32 9 2"},
    {"all_reduce", "f32 301 34 softmax/x", "f32 301 34"},
    {"all_reduce", "f32 9 3 loss/xy", "f32 9 3"},
    {"all_reduce", "f32 9 5 loss/xy", "f32 9 5"},
    {"all_reduce", "f32 9 3 moments/xy", "f32 9 3"},
    {"all_reduce", "i64 40 2 argmax/xy", "i64 40 2"},
    {"reduce_scatter", "f32 12 5 sum/x", "f32 12:x 5"},
    {"reduce_scatter", "f32 5 7 sum/xy", "f32 5:y 7:x"},
    {"reduce_scatter", "bf16 2 9000 sum/xy", "bf16 2:xy 9000"},
    {"reduce_scatter", "f32 9:x 3*5*2 max/y", "f32 9:x 3*5:y*2"},
    {"reduce_scatter", "f32 11 2 softmax/x", "f32 11:x 2"},
    {"all_gather", "f32 12:x 5", "f32 12 5"},
    {"all_gather", "i8 5 7:xy", "i8 5 7:x"},
    {"all_gather", "bf16 1:x 7:y", "bf16 1 7"},
    {"all_gather", "f32 4 3*5:x*2 sum/y", "f32 4 3*5*2 sum/y"},
    {"all_gather", "f32 300 101:yx", "f32 300 101"},
    {"all_to_all", "f32 12:x 6", "f32 12 6:x"},
    {"all_to_all", "i64 7:xy 5 3", "i64 7:x 5 3:y"},
    {"permute", "f32 7:x 5:y", "f32 7:y 5:x"},
    {"permute", "f16 13:xy", "f16 13:yx"},
    {"permute", "f32 4 30:x", "f32 4 3*5:x*2"},
    {"permute", "f32 9:x 4", "f32 9:y 4"},
    {"permute", "f32 7:x 5:y", "f32 7 5:x"},
};

static int64_t global_index(const Layout *layout, int rank, int64_t local) {
  int64_t index = 0, stride = 1;
  for (int dim = layout->rank - 1; dim >= 0; dim--) {
    int64_t size = dim_local_size(layout->dims[dim], (Place){rank});
    index += stride * dim_global_index(layout->dims[dim], (Place){rank}, local % size);
    local /= size;
    stride *= dim_whole_size(layout->dims[dim], NULL);
  }
  return index;
}

static int record_of(const Layout *layout) {
  return layout->combiner < COMBINE_SOFTMAX
             ? 1
             : (int)dim_whole_size(layout->dims[layout->rank - 1], NULL);
}

// The terms of the operand, each as a whole tensor.
static ShardcTensor draw_terms(const Layout *layout, const char *name) {
  ShardcTensor whole = tensor_like(name);
  ShardcTensor terms = tensor_like(text("%s %d %d", dtype_name(layout->type),
                                        axes_ranks(&layout->pending), (int)element_count(&whole)));
  int record = record_of(layout);
  for (int64_t i = 0; i < element_count(&terms); i++) {
    double value = dtype_is_float(layout->type) ? 4 * random_real() : (double)random_below(5) - 1;
    bool is_count = layout->combiner == COMBINE_MOMENTS && i % 3 == 0;
    set(&terms, i,
        is_count                     ? (double)random_below(3)
        : layout->type == SHARDC_U32 ? value + 2
                                     : value);
  }
  if (layout->combiner == COMBINE_MAX && dtype_is_float(layout->type))
    set(&terms, element_count(&terms) - 1, NAN);
  // Empty shards: the first record on the first rank, and the second on all.
  for (int term = 0; record > 1 && layout->type == SHARDC_F32 && term < terms.shape[0]; term++)
    for (int i = term ? record : 0; i < 2 * record; i++)
      set(&terms, term * terms.shape[1] + i,
          i % record == 0 && layout->combiner != COMBINE_MOMENTS ? -INFINITY : 0);
  for (int64_t i = 0; layout->combiner == COMBINE_MOMENTS && i < element_count(&terms); i += 3)
    for (int j = 1; j < 3 && get(&terms, i) == 0; j++)
      set(&terms, i + j, 0);
  return terms;
}

static double widening(const double *loss, double max) {
  return loss[LOSS_MAX] == -INFINITY ? 0 : loss[LOSS_WEIGHT] * (max - loss[LOSS_MAX]);
}

static void fold(Combiner combiner, double *total, const double *term, int record) {
  double max = fmax(total[0], term[0]), count = total[0] + term[0];
  switch (combiner) {
  case COMBINE_SUM:
    *total += *term;
    break;
  case COMBINE_PRODUCT:
    *total *= *term;
    break;
  case COMBINE_MAX:
  case COMBINE_MIN:
    *total = isnan(count) ? NAN : combiner == COMBINE_MAX ? max : fmin(*total, *term);
    break;
  case COMBINE_ARGMAX:
    if (term[0] > total[0] || (term[0] == total[0] && term[1] < total[1]))
      memcpy(total, term, 2 * sizeof *total);
    break;
  case COMBINE_MOMENTS:
    if (count > 0) {
      total[2] += term[2] + pow(term[1] - total[1], 2) * total[0] * term[0] / count;
      total[1] = (total[0] * total[1] + term[0] * term[1]) / count;
      total[0] = count;
    }
    break;
  default:
    if (combiner == COMBINE_LOSS && record == LOSS_FIELDS)
      total[LOSS_GAPS] += widening(total, max) + widening(term, max);
    for (int i = 1; i < record && max > -INFINITY; i++)
      total[i] = combiner == COMBINE_LOSS && i > 1
                     ? total[i] + term[i]
                     : total[i] * exp(total[0] - max) + term[i] * exp(term[0] - max);
    total[0] = max;
  }
}

typedef struct {
  const Layout *from, *to;
  ShardcTensor terms, *operands, *results;
} Pair;

// The whole tensor that a rank's result is a share of: the terms that agree with the rank on the
// axes that stay pending, combined.
static double *wanted_whole(const Pair *pair, int rank) {
  int64_t count = pair->terms.shape[1];
  int record = record_of(pair->from);
  double *total = doubles(count), *term = doubles(record);
  for (int position = 0, taken = 0; position < pair->terms.shape[0]; position++) {
    int holder = axes_member(&pair->from->pending, rank, position);
    if (axes_position(&pair->to->pending, holder) != axes_position(&pair->to->pending, rank))
      continue;
    for (int64_t at = 0; at < count; at += record) {
      for (int i = 0; i < record; i++)
        (taken ? term : total + at)[i] = get(&pair->terms, position * count + at + i);
      if (taken)
        fold(pair->from->combiner, total + at, term, record);
    }
    taken++;
  }
  return total;
}

static const char *rows_for(const Layout *layout, int ranks) {
  return text("%s %d:xy %d", dtype_name(layout->type), ranks,
              (int)layout_local_elements(layout, (Place){0}));
}

static void fill_operands(Pair *pair) {
  for (int rank = 0; rank < pair->operands->shape[0]; rank++) {
    int64_t term = axes_position(&pair->from->pending, rank) * pair->terms.shape[1];
    for (int64_t i = layout_local_elements(pair->from, (Place){rank}); i--;)
      set(pair->operands, rank * pair->operands->shape[1] + i,
          get(&pair->terms, term + global_index(pair->from, rank, i)));
  }
}

static void check_results(const Pair *pair) {
  const ShardcTensor *results = pair->results;
  for (int rank = 0; rank < results->shape[0]; rank++) {
    int64_t count = layout_local_elements(pair->to, (Place){rank});
    double *whole = wanted_whole(pair, rank), *wanted = doubles(count);
    for (int64_t i = 0; i < count; i++)
      wanted[i] = whole[global_index(pair->to, rank, i)];
    char *row = (char *)results->data + rank * results->shape[1] * dtype_bytes(results->type);
    ShardcTensor got = {row, results->type, 1, {count}};
    // A sum of 16 bits is rounded once, so it is the number nearest to the sum in f32.
    for (int64_t i = 0; dtype_bytes(got.type) == 2 && dtype_is_float(got.type) && i < count; i++) {
      ShardcTensor rounded = {&(uint16_t){0}, got.type};
      set(&rounded, 0, wanted[i]);
      wanted[i] = get(&rounded, 0);
    }
    expect_close(text("rank %d's result", rank), &got, wanted, got.type == SHARDC_F32);
  }
}

// The count that `explain` reports has shortcuts, which must agree with the messages themselves.
static void check_bytes_sent(const Pair *pair, int ranks) {
  Exchange exchange = {COLLECTIVE_PERMUTE, pair->from, pair->to};
  AxisList group = exchange_group(&exchange);
  for (int rank = 0; rank < ranks; rank++) {
    int64_t elements = -exchange_elements(&exchange, rank, rank);
    for (int position = 0; position < axes_ranks(&group); position++)
      elements += exchange_elements(&exchange, rank, axes_member(&group, rank, position));
    EXPECT(exchange_bytes_sent(&exchange, rank) == elements * dtype_bytes(pair->from->type));
  }
}

// One launch that carries `count` of the cases, twice over.
static void check(const Case *first, int count, bool in_place) {
  begin_case("%s from %s to %s and %d more, in place %d", first->op, first->from, first->to,
             count - 1, in_place);
  Model *model = model_begin(tested_mesh);
  int ranks = axes_ranks(&layout_named("f32 sum/xy")->pending), operands[3], results[3];
  Pair pairs[3];
  for (int i = 0; i < count; i++) {
    Pair *pair = &pairs[i];
    *pair = (Pair){layout_named(first[i].from), layout_named(first[i].to),
                   .operands = &model->inputs[i], .results = &model->outputs[i]};
    if (!pair->from->pending.count)
      check_bytes_sent(pair, ranks);
    int input = add_input(model, rows_for(pair->from, ranks));
    int output = add_output(model, rows_for(pair->to, ranks));
    if (in_place)
      add_step(model, "copy", TENSORS(input), TENSORS(output), "");
    operands[i] = add_view(model, in_place ? output : input, first[i].from);
    results[i] = add_view(model, output, first[i].to);
  }
  add_step(model, first->op, (Tensors){count, operands}, (Tensors){count, results}, "");
  for (int call = 0; call < 2; call++) {
    for (int i = 0; i < count; i++) {
      pairs[i].terms = draw_terms(pairs[i].from, first[i].from);
      fill_operands(&pairs[i]);
    }
    must(model_call(model));
    for (int i = 0; i < count; i++)
      check_results(&pairs[i]);
  }
  EXPECT(shardc_session_stats(model->session).collectives == 1);
  model_end(model);
}

void test_collectives(void) {
  for (int i = 0; i < COUNT_OF(cases); i++) {
    bool reduces = strcmp(cases[i].op, "all_reduce") == 0;
    check(&cases[i], 1, reduces && i % 2);
    if (i % 2 == 0 && i + 2 < COUNT_OF(cases) && strcmp(cases[i].op, cases[i + 2].op) == 0)
      check(&cases[i], 3, reduces);
  }
}
