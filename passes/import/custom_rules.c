// Finds the rule of an op that becomes an spmd.custom: the one that the user registered for its
// target, or Shardy's, or one that follows from StableHLO's specification.
#include "lib/sharding/rule.h"
#include "passes/import/importer.h"

// A rule in the making: for each of the op's tensors, a letter or `_` per dimension.
typedef struct {
  Op op;
  Term *terms;
  int letters; // how many are taken
  bool sums;
} DraftRule;

static int rank_at(Op op, int tensor) {
  return (int)mlirShapedTypeGetRank(type_of(tensor_of(op, tensor)));
}

static int64_t size_at(Op op, int tensor, int dim) {
  return mlirShapedTypeGetDimSize(type_of(tensor_of(op, tensor)), dim);
}

// ---- StableHLO's own ops. No attribute of theirs may hold the size of a dimension with a letter.

// Gives one letter to dimension `dim` of all tensors but the scalars, if they agree on its size.
static void share_dim(DraftRule *d, int dim) {
  int first = operand_count(d->op);
  for (int tensor = 0; tensor < tensor_count(d->op); tensor++)
    if (rank_at(d->op, tensor) > 0 && (dim >= MIN(rank_at(d->op, tensor), rank_at(d->op, first)) ||
                                       size_at(d->op, tensor, dim) != size_at(d->op, first, dim)))
      return;
  for (int tensor = 0; tensor < tensor_count(d->op); tensor++)
    if (rank_at(d->op, tensor) > 0)
      d->terms[tensor][dim] = factor_letter(d->letters);
  d->letters++;
}

static void share_dims_but(DraftRule *d, unsigned whole_dims) {
  for (int dim = 0; dim < rank_at(d->op, operand_count(d->op)); dim++)
    if (!(whole_dims >> dim & 1))
      share_dim(d, dim);
}

static unsigned dim_bit(const DraftRule *d, int64_t dim) {
  dim += dim < 0 ? rank_at(d->op, operand_count(d->op)) : 0;
  return dim >= 0 && dim < MAX_RANK ? 1U << dim : 0;
}

static unsigned last_dims(const DraftRule *d, int count) {
  return ~0U << MAX(0, rank_at(d->op, operand_count(d->op)) - count);
}

// The dimensions in which an array attribute differs from `usual`.
static unsigned unusual_dims(const DraftRule *d, const char *name, int64_t usual) {
  Ints values = attr_ints(d->op, name);
  unsigned dims = 0;
  for (int dim = 0; dim < MIN(values.count, MAX_RANK); dim++)
    dims |= (unsigned)(values.at[dim] != usual) << dim;
  return dims;
}

static void draft_elementwise(DraftRule *d) {
  share_dims_but(d, 0);
}

static void draft_fft(DraftRule *d) {
  share_dims_but(d, last_dims(d, attr_ints(d->op, "fft_length").count));
}

static void draft_matrices(DraftRule *d) {
  share_dims_but(d, last_dims(d, 2));
}

static void draft_along_dimension(DraftRule *d) {
  share_dims_but(d, dim_bit(d, attr_int(d->op, "dimension", -1)));
}

static void draft_reverse(DraftRule *d) {
  Ints dims = attr_ints(d->op, "dimensions");
  unsigned reversed = 0;
  for (int i = 0; i < MIN(dims.count, MAX_RANK); i++)
    reversed |= dim_bit(d, dims.at[i]);
  share_dims_but(d, reversed);
}

static void draft_pad(DraftRule *d) {
  share_dims_but(d,
                 unusual_dims(d, "edge_padding_low", 0) | unusual_dims(d, "interior_padding", 0));
}

static void draft_windows(DraftRule *d) {
  Ints low, high;
  int rank = rank_at(d->op, operand_count(d->op));
  unsigned whole = unusual_dims(d, "window_dimensions", 1) | unusual_dims(d, "window_strides", 1) |
                   unusual_dims(d, "base_dilations", 1);
  if (!read_padding(d->op, rank, &low, &high))
    return;
  for (int dim = 0; dim < rank; dim++)
    whole |= (unsigned)(low.at[dim] || high.at[dim]) << dim;
  share_dims_but(d, whole);
}

// The leading dimensions that keep their sizes.
static void draft_reshape(DraftRule *d) {
  for (int dim = 0; d->letters == dim && dim < rank_at(d->op, operand_count(d->op)); dim++)
    share_dim(d, dim);
}

// Gives two dimensions one letter, if both exist and have one size.
static void pair_dims(DraftRule *d, int tensor, int64_t dim, int other, int64_t other_dim) {
  if (MAX(tensor, other) >= tensor_count(d->op) || MIN(dim, other_dim) < 0 ||
      dim >= rank_at(d->op, tensor) || other_dim >= rank_at(d->op, other) ||
      size_at(d->op, tensor, (int)dim) != size_at(d->op, other, (int)other_dim))
    return;
  if (d->terms[tensor][dim] == '_')
    d->terms[tensor][dim] = factor_letter(d->letters++);
  d->terms[other][other_dim] = d->terms[tensor][dim];
}

static void draft_broadcast(DraftRule *d) {
  Ints dims = attr_ints(d->op, "broadcast_dimensions");
  for (int dim = 0; dim < MIN(dims.count, MAX_RANK); dim++)
    pair_dims(d, 0, dim, 1, dims.at[dim]);
}

static void draft_transpose(DraftRule *d) {
  Ints dims = attr_ints(d->op, "permutation");
  for (int dim = 0; dim < MIN(dims.count, MAX_RANK); dim++)
    pair_dims(d, 0, dims.at[dim], 1, dim);
}

static bool has_int(const Ints *values, int64_t value) {
  for (int i = 0; i < MIN(values->count, MAX_RANK); i++)
    if (values->at[i] == value)
      return true;
  return false;
}

static void draft_reduce(DraftRule *d) {
  Ints reduced = attr_ints(d->op, "dimensions");
  for (int dim = 0, kept = 0; dim < rank_at(d->op, 0); dim++) {
    if (has_int(&reduced, dim))
      continue;
    for (int i = 0; i < result_count(d->op); i++) {
      pair_dims(d, 0, dim, i, dim);
      pair_dims(d, 0, dim, operand_count(d->op) + i, kept);
    }
    kept++;
  }
}

static void draft_dot(DraftRule *d) {
  static const char *const fields[2][2] = {
      {"lhs_batching_dimensions", "lhs_contracting_dimensions"},
      {"rhs_batching_dimensions", "rhs_contracting_dimensions"}};
  Ints batch[2], summed[2];
  for (int side = 0; side < 2; side++)
    if (operand_count(d->op) != 2 ||
        !read_field(d->op, "dot_dimension_numbers", fields[side][0], &batch[side]) ||
        !read_field(d->op, "dot_dimension_numbers", fields[side][1], &summed[side]))
      return;
  int next = 0;
  for (; next < MIN(batch[0].count, batch[1].count); next++) {
    pair_dims(d, 0, batch[0].at[next], 1, batch[1].at[next]);
    pair_dims(d, 0, batch[0].at[next], 2, next);
  }
  for (int side = 0; side < 2; side++)
    for (int dim = 0; dim < rank_at(d->op, side); dim++)
      if (!has_int(&batch[side], dim) && !has_int(&summed[side], dim))
        pair_dims(d, side, dim, 2, next++);
  d->sums = true;
  for (int i = 0; i < MIN(summed[0].count, summed[1].count); i++)
    pair_dims(d, 0, summed[0].at[i], 1, summed[1].at[i]);
}

typedef void DraftFunction(DraftRule *d);

static DraftFunction *draft_function(Importer *im, Op op) {
  static const struct {
    const char *name;
    DraftFunction *draft;
  } known[] = {
      {"stablehlo.complex", draft_elementwise},
      {"stablehlo.map", draft_elementwise},
      {"stablehlo.dynamic_update_slice", draft_elementwise}, // where the update spans the operand
      {"stablehlo.bitcast_convert", draft_reshape},
      {"stablehlo.fft", draft_fft},
      {"stablehlo.cholesky", draft_matrices},
      {"stablehlo.triangular_solve", draft_matrices},
      {"stablehlo.sort", draft_along_dimension},
      {"stablehlo.concatenate", draft_along_dimension},
      {"stablehlo.reverse", draft_reverse},
      {"stablehlo.pad", draft_pad},
      {"stablehlo.select_and_scatter", draft_windows},
      {"stablehlo.reduce_window", draft_windows},
      {"stablehlo.reshape", draft_reshape},
      {"stablehlo.broadcast_in_dim", draft_broadcast},
      {"stablehlo.transpose", draft_transpose},
      {"stablehlo.reduce", draft_reduce},
      {"stablehlo.dot_general", draft_dot},
  };
  for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
    if (g_str_equal(op_name(op), known[i].name))
      return known[i].draft;
  const Converter *converter = converter_of(im, op);
  return converter && converter->flags == ELEMENTWISE ? draft_elementwise : NULL;
}

static const char *term_separator(Op op, int tensor) {
  return tensor == operand_count(op) ? "->" : tensor > 0 ? "," : "";
}

static char *specified_rule(Importer *im, Op op) {
  DraftFunction *draft = draft_function(im, op);
  if (!draft || operand_count(op) == 0)
    return NULL;
  g_autofree Term *terms = g_new0(Term, tensor_count(op));
  for (int tensor = 0; tensor < tensor_count(op); tensor++)
    memset(terms[tensor], '_', rank_at(op, tensor));
  DraftRule d = {op, terms};
  draft(&d);
  GString *rule = g_string_new(NULL);
  for (int tensor = 0; tensor < tensor_count(op); tensor++)
    g_string_append_printf(rule, "%s%s", term_separator(op, tensor), terms[tensor]);
  return g_string_free(g_string_append(rule, d.sums ? " sum" : ""), false);
}

// ---- Shardy's rules
//
//   ([i, jk], [k, l])->([i, l]) {i=8, j=2, k=4, l=3} reduction={k} need_replication={l}
//   is "a(bc),c_->a_ sum b=2 whole(b) c=4": a result lacks j, which is no reduction factor.

typedef struct {
  char letter;
  int64_t size;
  int results; // how many have it
  bool is_reduction, is_whole;
} ShardyFactor;

// Factors are named i to z, and then z_1, z_2, ...
enum { MAX_SHARDY_FACTORS = 52 };

// Reads the factor at *text, if one is there, and steps over it or over one other character.
static ShardyFactor *next_factor(const char **text, ShardyFactor *factors) {
  char first = *(*text)++;
  if (first < 'i' || first > 'z')
    return NULL;
  guint64 index = first - 'i';
  if (**text == '_')
    index += g_ascii_strtoull(*text + 1, (char **)text, 10);
  return &factors[MIN(index, MAX_SHARDY_FACTORS)];
}

static void read_factor_set(const char *rule, const char *name, ShardyFactor *factors) {
  const char *at = strstr(rule, name);
  for (at = at ? at + strlen(name) : ""; *at && *at != '}';) {
    ShardyFactor *factor = next_factor(&at, factors);
    if (factor)
      *(g_str_has_prefix(name, "reduction") ? &factor->is_reduction : &factor->is_whole) = true;
  }
}

// Shardy lets a factor stand for dimensions of other sizes, as in a slice. It then stays whole.
static bool factors_fit(Op op, int tensor, int dim, ShardyFactor *const *factors, int count) {
  double size = 1;
  for (int i = 0; i < count; i++)
    size *= (double)factors[i]->size;
  if (tensor >= tensor_count(op) || dim >= rank_at(op, tensor) ||
      size == (double)size_at(op, tensor, dim))
    return true;
  for (int i = 0; i < count; i++)
    factors[i]->is_whole = true;
  return false;
}

// Converts the terms from `at` to `end`, the first of which is that of `tensor`.
static void append_shardy_terms(GString *rule, Op op, int tensor, const char *at, const char *end,
                                ShardyFactor *factors, GString *clauses) {
  for (int terms = 0, dims = 0; at < end;) {
    if (*at == '[' && terms++) {
      g_string_append_c(rule, ',');
      tensor++;
      dims = 0;
    }
    ShardyFactor *dim[MAX_PARTS];
    int count = 0;
    while (count < MAX_PARTS && at < end && (dim[count] = next_factor(&at, factors))) {
      count++;
      if (!g_ascii_isalpha(*at))
        break;
    }
    if (count > 0 && !factors_fit(op, tensor, dims++, dim, count))
      count = 1;
    g_string_append(rule, count > 1 ? "(" : "");
    for (int i = 0; i < count; i++) {
      g_string_append_c(rule, count == 1 && dim[i]->is_whole ? '_' : dim[i]->letter);
      if (count > 1)
        g_string_append_printf(clauses, " %c=%" G_GINT64_FORMAT, dim[i]->letter, dim[i]->size);
      if (count > 1 && dim[i]->is_whole)
        g_string_append_printf(clauses, " whole(%c)", dim[i]->letter);
    }
    g_string_append(rule, count > 1 ? ")" : "");
  }
}

static bool read_shardy_rule(Op op, char **converted) {
  const char *text = opaque_text(attr(op, "sdy.sharding_rule"));
  const char *start = text ? strchr(text, '(') : NULL;
  const char *arrow = start ? strstr(start, "->") : NULL,
             *sizes = arrow ? strchr(arrow, ')') : NULL;
  if (!sizes)
    return malformed(op, "sdy.sharding_rule");
  ShardyFactor factors[MAX_SHARDY_FACTORS + 1] = {0};
  for (const char *at = sizes;
       *at && *at != '}' && *at != '>' && !g_str_has_prefix(at, "custom");) {
    ShardyFactor *factor = next_factor(&at, factors);
    if (factor && *at == '=')
      factor->size = g_ascii_strtoll(at + 1, NULL, 10);
  }
  for (const char *at = arrow; at < sizes;) {
    ShardyFactor *factor = next_factor(&at, factors);
    if (factor)
      factor->results++;
  }
  // Along a permutation factor elements change ranks, which only the op's own partitioner knows.
  read_factor_set(sizes, "reduction={", factors);
  read_factor_set(sizes, "need_replication={", factors);
  read_factor_set(sizes, "permutation={", factors);
  bool sums = false;
  for (int i = 0; i <= MAX_SHARDY_FACTORS; i++) {
    factors[i].letter = factor_letter(i);
    factors[i].is_whole |= !factors[i].is_reduction && factors[i].results < result_count(op);
    sums |= factors[i].is_reduction;
  }
  GString *rule = g_string_new(NULL);
  g_autoptr(GString) clauses = g_string_new(NULL);
  for (int pass = 0; pass < 2; pass++) { // The first finds the factors that do not fit.
    g_string_truncate(rule, 0);
    g_string_assign(clauses, sums ? " sum" : "");
    append_shardy_terms(rule, op, 0, start, arrow, factors, clauses);
    append_shardy_terms(g_string_append(rule, "->"), op, operand_count(op), arrow, sizes, factors,
                        clauses);
  }
  *converted = g_string_free(g_string_append(rule, clauses->str), false);
  return true;
}

// ---- Any rule

// Gives the term of each complex tensor its carrier's last dimension.
static char *with_carrier_dims(Op op, const char *rule) {
  GString *text = g_string_new(NULL);
  for (int tensor = operand_count(op) ? 0 : -1; tensor < tensor_count(op); tensor++) {
    size_t length = strspn(rule, " ");
    if (tensor == tensor_count(op) - 1 && g_str_equal(rule, " sum")) // after a scalar's empty term
      length = 0;
    length += strcspn(rule + length, tensor == tensor_count(op) - 1 ? " " : ",-");
    g_string_append_len(text, rule, (gssize)length);
    if (tensor >= 0 && carrying_of(type_of(tensor_of(op, tensor))) == CARRIED_AS_PAIR)
      g_string_append_c(text, '_');
    rule += length;
    length = g_str_has_prefix(rule, "->") ? 2 : *rule == ',';
    g_string_append_len(text, rule, (gssize)length);
    rule += length;
  }
  return g_string_free(g_string_append(text, rule), false);
}

// Ranks would combine the carriers, which is right only for a sum of pairs. Without its reduction,
// the rule keeps the reduced letters whole.
static char *without_carried_reductions(Op op, char *rule) {
  for (int i = 0; i < result_count(op); i++) {
    Carrying carrying = carrying_of(type_of(result(op, i)));
    if (carrying == CARRIED_AS_IS)
      continue;
    g_auto(GStrv) pieces = g_regex_split_simple(
        carrying == CARRIED_AS_PAIR ? " (?:product|max|min)\\b"
                                    : " (?:(?:sum|product|max|min)\\b|linear\\(.*?\\))",
        rule, G_REGEX_RAW, 0);
    g_free(rule);
    rule = g_strjoinv("", pieces);
  }
  return rule;
}

// Pallas and Triton compile a kernel for one grid and one set of shapes.
static bool has_fixed_shapes(const char *target) {
  return g_regex_match_simple("mosaic_gpu|triton|^tpu_custom_call$", target, G_REGEX_RAW, 0);
}

// `spmd.rules` maps targets to rules. shardc.register_rule fills it.
static const char *registered_rule(Importer *im, const char *target) {
  MlirAttribute rules = attr(module_op(im->b->program), "spmd.rules");
  return target && rules.ptr && mlirAttributeIsADictionary(rules)
             ? string_value(mlirDictionaryAttrGetElementByName(rules, ref(target)))
             : NULL;
}

bool find_custom_rule(Importer *im, Op op, char **rule) {
  for (int i = 0; i < tensor_count(op); i++)
    if (carrying_of(type_of(tensor_of(op, i))) == CARRIED_AS_EMPTY)
      return true;
  const char *target = attr_string(op, "call_target_name");
  g_autofree char *found = g_strdup(registered_rule(im, target));
  if (target && has_fixed_shapes(target))
    return !found || error_at(op_location(op),
                              "%s can have no sharding rule: its kernel was compiled for a grid "
                              "and shapes that cover the whole tensors",
                              target);
  if (!found && attr(op, "sdy.sharding_rule").ptr && !read_shardy_rule(op, &found))
    return false;
  if (!found)
    found = specified_rule(im, op);
  *rule = found ? without_carried_reductions(op, with_carrier_dims(op, found)) : NULL;
  return true;
}
