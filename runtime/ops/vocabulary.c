#include "runtime/ops/vocabulary.h"

#include "runtime/ops/binder.h"

#include <string.h>

static ShardcStatus decode_vocabulary(const Step *step, const DimSharding *dim, const char *ignored,
                                      VocabularyShard *vocabulary) {
  REQUIRE(dim->count <= 1, "its vocabulary is in parts");
  vocabulary->strict = strcmp(text_attribute(step, "out_of_range", "error"), "error") == 0;
  vocabulary->has_ignored = attribute(step, ignored) != NULL;
  vocabulary->ignored = json_integer_value(attribute(step, ignored));
  return NULL;
}

static void bind_vocabulary(const ShardcRank *rank, const Tensor *tensor, int dim,
                            VocabularyShard *vocabulary) {
  Span span = indexed_span(rank, tensor, dim);
  vocabulary->start = span.start;
  vocabulary->count = span.count;
  vocabulary->whole = dim_whole_size(layout_of(rank->library, tensor)->dims[dim], rank->call.sizes);
}

static ShardcStatus run_if_indexed(ShardcRank *rank, const Step *step, const void *bound) {
  bool has_work = shard_shape(rank, step->operands[1])->elements || has_results(rank, step);
  return has_work ? step->kernel(rank, bound) : NULL;
}

// ---- Embedding

static const Tensor *table_of(const Step *step) {
  return ((const EmbeddingStep *)step->decoded)->backward ? step->results[0] : step->operands[0];
}

static ShardcStatus decode_embedding(ShardcLibrary *library, Step *step) {
  EmbeddingStep *embedding = step->decoded;
  const Layout *table = layout_of(library, table_of(step));
  TRY(check_rows(library, step));
  REQUIRE(table->rank == 2, "its table is not a matrix");
  return decode_vocabulary(step, table->dims[0], "padding_idx", &embedding->vocabulary);
}

static ShardcStatus bind_embedding(ShardcRank *rank, const Step *step) {
  EmbeddingStep bound = *(const EmbeddingStep *)step->decoded;
  const Tensor *table = table_of(step);
  bind_vocabulary(rank, table, 0, &bound.vocabulary);
  bound.count = shard_shape(rank, step->operands[1])->elements;
  bound.width = row_length(rank, table);
  bound.indices = operand(rank, 1);
  bound.table = buffer_of(rank, table);
  bound.rows = bound.backward ? operand(rank, 0) : result(rank);
  bound.addend = operand(rank, 2);
  return run_if_indexed(rank, step, &bound);
}

RUNTIME_OP(embedding, "ai>a", decode_embedding, bind_embedding, "embedding",
           DECODED(EmbeddingStep, .backward = false), .runs_if_empty = true);
RUNTIME_OP(embedding_backward, "fiF>f", decode_embedding, bind_embedding, "embedding_backward",
           DECODED(EmbeddingStep, .backward = true), .runs_if_empty = true);

// ---- Cross-entropy

static ShardcStatus decode_loss(ShardcLibrary *library, Step *step) {
  LossStep *loss = step->decoded;
  const Layout *logits = layout_at(library, step, 0);
  TRY(check_rows(library, step));
  TRY(decode_vocabulary(step, logits->dims[logits->rank - 1], "ignore_index", &loss->vocabulary));
  loss->keeps_softmax = strcmp(text_attribute(step, "out_of_range", ""), "drop") == 0;
  loss->smoothing = float_attribute(step, "label_smoothing");
  return loss->backward ? check_lse(library, step->operands[2]) : NULL;
}

static ShardcStatus bind_loss(ShardcRank *rank, const Step *step) {
  LossStep bound = *(const LossStep *)step->decoded;
  const Tensor *logits = step->operands[0];
  bind_vocabulary(rank, logits, rank_of(rank, logits) - 1, &bound.vocabulary);
  bound.rows = row_count(rank, logits);
  bound.logits = operand(rank, 0);
  bound.targets = operand(rank, 1);
  bound.weights = operand(rank, bound.backward ? 4 : 2).data;
  if (bound.backward) {
    bound.lse = operand(rank, 2).data;
    bound.grad = operand(rank, 3).data;
    bound.result = result(rank);
  } else {
    bound.stats = result(rank).data;
    bound.stat_count = (int)row_length(rank, step->results[0]);
  }
  return run_if_indexed(rank, step, &bound);
}

RUNTIME_OP(cross_entropy_stats, "fiS>s", decode_loss, bind_loss, "cross_entropy_stats",
           DECODED(LossStep, .backward = false), .runs_if_empty = true);
RUNTIME_OP(cross_entropy_backward, "fissS>f", decode_loss, bind_loss, "cross_entropy_backward",
           DECODED(LossStep, .backward = true), .runs_if_empty = true);
