// Reads each kind of step's attributes, and checks the tensors that binding relies on.
#include "runtime/core/library.h"
#include "runtime/core/tensor.h"
#include "runtime/geometry/util.h"

#include <ctype.h>
#include <string.h>

const char *step_name(StepKind kind) {
#define STEP_NAME(name) #name,
  static const char *const names[STEP_KIND_COUNT] = {SHARDC_STEPS(STEP_NAME) "condition"};
  return names[kind];
}

static json_t *attribute(const Step *step, const char *name) {
  return json_object_get(step->attributes, name);
}

static const char *text_attribute(const Step *step, const char *name, const char *otherwise) {
  const char *text = json_string_value(attribute(step, name));
  return text ? text : otherwise;
}

static float float_attribute(const Step *step, const char *name) {
  return (float)json_number_value(attribute(step, name));
}

// Operands, then results, are numbered together.
static const Layout *layout_at(const ShardcLibrary *library, const Step *step, int tensor) {
  return layout_of(library, step->operands[tensor]);
}

static bool has_type(char code, DType type) {
  switch (tolower((unsigned char)code)) {
  case 'f':
    return dtype_is_float(type);
  case 's':
    return type == SHARDC_F32;
  case 'i':
    return type == SHARDC_I32 || type == SHARDC_I64;
  case 'n':
    return type == SHARDC_I32;
  case 'l':
    return type == SHARDC_I64;
  case 'c':
    return type == SHARDC_I32 || type == SHARDC_I1;
  default:
    return true;
  }
}

// A signature such as "fiS>s" has a letter per tensor: a float, an f32 statistic, an index, an i32
// number, a long one, a condition or any. Capitals are optional.
static ShardcStatus check_signature(const ShardcLibrary *library, const Step *step,
                                    const char *signature) {
  const char *results = strchr(signature, '>') + 1;
  int most = (int)(results - 1 - signature), least = 0;
  while (islower(signature[least]))
    least++;
  REQUIRE(step->operand_count >= least && step->operand_count <= most &&
              step->result_count == (int)strlen(results),
          "it has the wrong number of tensors");
  for (int i = 0; i < step->operand_count + step->result_count; i++) {
    char code = (i < step->operand_count ? signature + i : results + i - step->operand_count)[0];
    REQUIRE(has_type(code, layout_at(library, step, i)->type), "tensor %d has the wrong type", i);
  }
  return NULL;
}

static ShardcStatus decode_cuts(ShardcLibrary *library, const json_t *list, int **cuts,
                                int *count) {
  *count = (int)json_array_size(list);
  if (!(*cuts = library_allocate(library, *count, sizeof **cuts)))
    return status_no_memory();
  for (int i = 0; i < *count; i++) {
    json_int_t cut = json_integer_value(json_array_get(list, i));
    REQUIRE(cut >= 0 && cut < library->cut_count, "there is no such cut");
    (*cuts)[i] = (int)cut;
  }
  return NULL;
}

static ShardcStatus decode_kernel(ShardcLibrary *library, Step *step) {
  KernelAttributes *kernel = &step->kernel;
  json_int_t index = json_integer_value(attribute(step, "kernel"));
  REQUIRE(index >= 0 && index < library->kernel_count, "there is no such kernel");
  kernel->kernel = (int)index;
  TRY(decode_cuts(library, attribute(step, "cuts"), &kernel->cuts, &kernel->cut_count));
  TRY(decode_cuts(library, attribute(step, "grid"), &kernel->grid, &kernel->grid_count));
  int sizes = 0;
  for (int i = 0; i < kernel->cut_count; i++)
    sizes += 3 * library->cuts[kernel->cuts[i]].count;
  library->most_kernel_sizes = (int)larger(library->most_kernel_sizes, sizes);
  return NULL;
}

static ShardcStatus decode_pairs(const ShardcLibrary *library, const Step *step) {
  REQUIRE(step->operand_count == step->result_count, "it needs a result for each operand");
  for (int i = 0; i < step->operand_count; i++) {
    const Layout *from = layout_of(library, step->operands[i]);
    const Layout *to = layout_of(library, step->results[i]);
    if (step->kind == STEP_copy) {
      Place first = {0, library->bounds};
      REQUIRE(layout_local_bytes(from, first) == layout_local_bytes(to, first), "sizes differ");
      continue;
    }
    ShardcTensor source = whole_tensor(from, library->bounds);
    ShardcTensor target = whole_tensor(to, library->bounds);
    target.data = &target;
    TRY(status_within(check_tensor(&target, &source, false), "result %d", i));
  }
  return NULL;
}

static ShardcStatus check_term(const ShardcLibrary *library, const Step *step, int tensor,
                               const char *term) {
  REQUIRE(layout_at(library, step, tensor)->rank == (int)strlen(term),
          "tensor %d does not have the dimensions '%s'", tensor, term);
  return NULL;
}

static ShardcStatus decode_matmul(const ShardcLibrary *library, Step *step) {
  MatmulEquation *equation = &step->matmul.equation;
  TRY(check_signature(library, step, "ffF>f"));
  REQUIRE(matmul_parse(text_attribute(step, "equation", ""), equation) &&
              matmul_advise(equation).action == MATMUL_ACCEPTED,
          "its equation is not a matrix product");
  for (int term = 0; term < MATMUL_TERMS; term++)
    TRY(check_term(library, step, term == MATMUL_RESULT ? step->operand_count : term,
                   equation->terms[term]));
  if (step->operand_count == 3)
    step->matmul.addend =
        strcmp(text_attribute(step, "addend", ""), "bias") == 0 ? ADDEND_BIAS : ADDEND_FULL;
  return NULL;
}

static ShardcStatus decode_softmax(const ShardcLibrary *library, Step *step,
                                   const char *signature) {
  TRY(check_signature(library, step, signature));
  json_int_t dim = json_integer_value(attribute(step, "dim"));
  REQUIRE(dim >= 0 && dim < larger(layout_at(library, step, 0)->rank, 1), "there is no such dim");
  step->softmax.dim = (int)dim;
  step->softmax.log = step->kind == STEP_log_softmax || step->kind == STEP_log_softmax_backward ||
                      json_is_true(attribute(step, "log"));
  step->softmax.keeps_infinity = json_is_true(attribute(step, "keeps_infinity"));
  return NULL;
}

static ShardcStatus decode_rows(const ShardcLibrary *library, const Step *step,
                                const char *signature) {
  TRY(check_signature(library, step, signature));
  REQUIRE(layout_at(library, step, 0)->rank && layout_of(library, step->results[0])->rank,
          "it needs a last dimension");
  return NULL;
}

static ShardcStatus check_lse(const ShardcLibrary *library, const Step *step, int tensor) {
  const Layout *layout = layout_at(library, step, tensor);
  REQUIRE(layout->rank > 0 &&
              dim_local_size(layout->dims[layout->rank - 1], (Place){0, library->bounds}) == 2,
          "its log-sum-exp needs a last dimension of size 2");
  return NULL;
}

static ShardcStatus decode_indexed(const ShardcLibrary *library, Step *step, const char *signature,
                                   const char *ignored) {
  TRY(decode_rows(library, step, signature));
  bool is_loss = step->kind >= STEP_cross_entropy_stats;
  const Layout *table =
      layout_at(library, step, step->kind == STEP_embedding_backward ? step->operand_count : 0);
  REQUIRE(is_loss || table->rank == 2, "its table is not a matrix");
  REQUIRE(table->dims[is_loss ? table->rank - 1 : 0]->count <= 1, "its vocabulary is in parts");
  step->indexed.rule =
      (IndexRule){strcmp(text_attribute(step, "out_of_range", "error"), "error") == 0,
                  attribute(step, ignored) != NULL, json_integer_value(attribute(step, ignored))};
  step->indexed.drops = strcmp(text_attribute(step, "out_of_range", ""), "drop") == 0;
  step->indexed.smoothing = float_attribute(step, "label_smoothing");
  return NULL;
}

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

static ShardcStatus decode_attention(const ShardcLibrary *library, Step *step) {
  AttentionAttributes *attention = &step->attention;
  REQUIRE(parse_attention(text_attribute(step, "equation", ""), attention), "bad equation");
  const char *q = attention->terms[ATTENTION_Q], *k = attention->terms[ATTENTION_K];
  const char *causal = text_attribute(step, "causal", "");
  attention->key = k[strspn(k, q)];
  attention->causal = *causal;
  attention->scale = float_attribute(step, "scale");
  attention->hidden = attribute(step, "fill")          ? HIDDEN_FILLED
                      : attribute(step, "causal_bias") ? HIDDEN_BIASED
                                                       : HIDDEN_DROPPED;
  attention->hidden_constant =
      float_attribute(step, attention->hidden == HIDDEN_FILLED ? "fill" : "causal_bias");
  REQUIRE(dtype_parse(text_attribute(step, "score_type", "f32"), &attention->score_type) &&
              dtype_is_float(attention->score_type),
          "bad score_type");
  REQUIRE(*q && attention->key && *attention->terms[ATTENTION_V] &&
              strlen(q) == strlen(attention->terms[ATTENTION_OUTPUT]) &&
              (!*causal || strchr(q, *causal)),
          "bad equation");
  bool backward = step->kind == STEP_attention_backward;
  int named = 3 + attention->masked, inputs = step->operand_count - (backward ? 3 : 0);
  attention->has_offset = *causal && inputs > named;
  char signature[16];
  snprintf(signature, sizeof signature, "fff%s%s%s", attention->masked ? "a" : "",
           attention->has_offset ? "l" : "",
           backward                       ? "fsf>fff"
           : step->kind == STEP_attention ? ">fs"
                                          : ">s");
  TRY(check_signature(library, step, signature));
  for (int term = 0; term < named; term++)
    TRY(check_term(library, step, term, attention->terms[term]));
  TRY(check_term(library, step, inputs, attention->terms[ATTENTION_OUTPUT]));
  return step->kind == STEP_attention_stats ? NULL : check_lse(library, step, inputs + 1);
}

ShardcStatus step_decode(ShardcLibrary *library, Step *step) {
  switch (step->kind) {
  case STEP_kernel:
    return decode_kernel(library, step);
  case STEP_matmul:
    return decode_matmul(library, step);
  case STEP_softmax:
  case STEP_log_softmax:
    return decode_softmax(library, step, "f>f");
  case STEP_softmax_backward:
  case STEP_log_softmax_backward:
    return decode_softmax(library, step, "ff>f");
  case STEP_softmax_stats:
    return decode_softmax(library, step, "f>s");
  case STEP_softmax_finish:
    return decode_softmax(library, step, "fs>f");
  case STEP_softmax_backward_stats:
    return decode_softmax(library, step, "ff>s");
  case STEP_softmax_backward_finish:
    return decode_softmax(library, step, "ffs>f");
  case STEP_layer_norm:
    step->norm.epsilon = float_attribute(step, "epsilon");
    step->norm.rms = json_is_true(attribute(step, "rms"));
    return decode_rows(library, step, "fFF>f");
  case STEP_moments:
    return decode_rows(library, step, "f>s");
  case STEP_embedding:
    return decode_indexed(library, step, "ai>a", "padding_idx");
  case STEP_embedding_backward:
    return decode_indexed(library, step, "fiF>f", "padding_idx");
  case STEP_cross_entropy_stats:
    return decode_indexed(library, step, "fiS>s", "ignore_index");
  case STEP_cross_entropy_backward:
    TRY(decode_indexed(library, step, "fissS>f", "ignore_index"));
    return check_lse(library, step, 2);
  case STEP_attention:
  case STEP_attention_stats:
  case STEP_attention_backward:
    return decode_attention(library, step);
  case STEP_argsort:
    step->descending = json_is_true(attribute(step, "descending"));
    return decode_rows(library, step, "a>n");
  case STEP_condition:
    TRY(check_signature(library, step, "c>"));
    return check_term(library, step, 0, "");
  case STEP_wait:
    return check_signature(library, step, ">");
  default:
    return decode_pairs(library, step);
  }
}
