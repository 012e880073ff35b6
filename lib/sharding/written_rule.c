#include "lib/sharding/written_rule.h"

#include "lib/sharding/values.h"

#include <inttypes.h>

#define LETTERS G_CSET_a_2_z G_CSET_A_2_Z
#define ELLIPSIS "..."

enum { UNKNOWN_SIZE = -1 };

// One letter of one dimension.
typedef struct {
  int tensor, dim;
  char letter; // or '_'
  Size size;
} Mention;

typedef struct {
  Program *program;
  Op op;
  const char *name, *text;
  GArray *mentions;  // by tensor and dimension, major first
  GString *ellipsis; // the letters that "..." stands for, from the last dimension backwards
  Size sizes[128];   // by letter
  bool is_whole[128];
  Combiner combiner; // COMBINE_NONE unless the rule has one
  uint32_t jointly, separately;
} WrittenRule;

static void written_rule_clear(WrittenRule *w) {
  g_array_unref(w->mentions);
  g_string_free(w->ellipsis, true);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WrittenRule, written_rule_clear)

G_GNUC_PRINTF(2, 3) static bool refuse(const WrittenRule *w, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  g_autofree char *fault = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  return error_at(op_location(w->op), "the rule \"%s\" of %s %s", w->text, w->name, fault);
}

static Shape tensor_shape(const WrittenRule *w, int tensor) {
  return shape_of(w->program, tensor_of(w->op, tensor));
}

static const char *tensor_text(const WrittenRule *w, int tensor) {
  int operands = operand_count(w->op);
  Shape shape = tensor_shape(w, tensor);
  g_autofree char *text = g_strdup_printf("%s %d (%s)", tensor < operands ? "operand" : "result",
                                          tensor < operands ? tensor : tensor - operands,
                                          shape_text(w->program, &shape));
  return program_intern_text(w->program, text);
}

// ---- Reading

// The matches of `pattern` that make up `text`, spaces aside; NULL if something else is there.
static GPtrArray *split_tokens(const char *pattern, const char *text) {
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_ANCHORED | G_REGEX_RAW, 0, NULL);
  g_autoptr(GPtrArray) tokens = g_ptr_array_new_with_free_func(g_free);
  while (*(text += strspn(text, " "))) {
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(regex, text, 0, &match))
      return NULL;
    char *token = g_match_info_fetch(match, 0);
    g_ptr_array_add(tokens, token);
    text += strlen(token);
  }
  return g_steal_pointer(&tokens);
}

static void mention(WrittenRule *w, int tensor, int dim, char letter) {
  g_array_append_vals(w->mentions, &(Mention){tensor, dim, letter, UNKNOWN_SIZE}, 1);
}

// As in NumPy, the dimensions of "..." are matched from the last.
static char ellipsis_letter(WrittenRule *w, int from_last) {
  for (int i = 0; (int)w->ellipsis->len <= from_last; i++) {
    char letter = factor_letter(i);
    if (letter == '_' || (!strchr(w->text, letter) && !strchr(w->ellipsis->str, letter)))
      g_string_append_c(w->ellipsis, letter);
  }
  return w->ellipsis->str[from_last];
}

static bool read_term(WrittenRule *w, int tensor, const char *term) {
  g_autoptr(GPtrArray) dims = split_tokens("[a-zA-Z_]|\\([a-zA-Z_]{1,8}\\)|\\.\\.\\.", term);
  const char *ellipsis = strstr(term, ELLIPSIS);
  if (!dims || ellipsis != g_strrstr(term, ELLIPSIS))
    return refuse(w,
                  "has the term \"%s\", but a dimension is a letter, `_` or letters in "
                  "parentheses, and `...` may stand once",
                  term);
  int named = (int)dims->len - (ellipsis != NULL), others = tensor_shape(w, tensor).rank - named;
  if (ellipsis ? others < 0 : others != 0)
    return refuse(w, "gives %d dimension%s to %s", named, named == 1 ? "" : "s",
                  tensor_text(w, tensor));
  int dim = 0;
  FOR_EACH_POINTER(char, token, *dims) {
    for (int left = *token == '.' ? others : 0; left > 0; left--)
      mention(w, tensor, dim++, ellipsis_letter(w, left - 1));
    for (const char *letter = token + (*token == '('); g_ascii_isalpha(*letter) || *letter == '_';
         letter++)
      mention(w, tensor, dim, *letter);
    dim += *token != '.';
  }
  return true;
}

static bool read_terms(WrittenRule *w, const char *text, int first, int count, const char *what) {
  g_auto(GStrv) terms = g_strsplit(text, ",", -1);
  int given = *text ? (int)g_strv_length(terms) : MIN(count, 1); // a scalar's term is empty
  if (given != count)
    return refuse(w, "has %d %s%s, but the op has %d", given, what, given == 1 ? "" : "s", count);
  for (int i = 0; i < count; i++)
    if (!read_term(w, first + i, *text ? terms[i] : ""))
      return false;
  return true;
}

static bool check_mentioned(const WrittenRule *w, char letter) {
  FOR_EACH_ITEM(Mention, m, w->mentions) {
    if (m->letter == letter)
      return true;
  }
  return refuse(w, "names %c, which no tensor has", letter);
}

// Reads "0|1)" or "0+1)".
static bool read_linear_operands(WrittenRule *w, const char *list) {
  uint32_t *operands = strchr(list, '+') ? &w->jointly : &w->separately;
  for (char *end; g_ascii_isdigit(*list); list = end + 1) {
    guint64 index = g_ascii_strtoull(list, &end, 10);
    if (index >= (guint64)MIN(operand_count(w->op), 31))
      return refuse(w, "is linear in operand %" PRIu64 ", which the op lacks", index);
    *operands |= operand_bit((int)index);
  }
  return true;
}

static bool read_clause(WrittenRule *w, const char *clause) {
  if (g_str_has_prefix(clause, "linear("))
    return read_linear_operands(w, strchr(clause, '(') + 1);
  if (clause[1] == '=') {
    w->sizes[(int)*clause] = g_ascii_strtoll(clause + 2, NULL, 10);
    return check_mentioned(w, *clause);
  }
  if (!strchr(clause, '(')) {
    bool is_first = w->combiner == COMBINE_NONE;
    w->combiner = combiner_parse(clause);
    return is_first || refuse(w, "names two ways to combine results");
  }
  // An unknown op cannot be split into statistics and a finish, so it needs such a factor whole.
  for (const char *letter = strchr(clause, '(') + 1; *letter != ')'; letter++) {
    if (!check_mentioned(w, *letter))
      return false;
    w->is_whole[(int)*letter] = true;
  }
  return true;
}

static bool read_clauses(WrittenRule *w, const char *text) {
  g_autoptr(GPtrArray) clauses = split_tokens(
      "(sum|product|max|min)\\b|(whole|statistic)\\([a-zA-Z]*\\)|[a-zA-Z]=[1-9]\\d{0,12}"
      "|linear\\(\\d+((\\|\\d+)*|(\\+\\d+)*)\\)",
      text);
  if (!clauses)
    return refuse(w,
                  "ends in \"%s\", but only sum, product, max, min, whole(ab), a=4 and "
                  "linear(0|1) may follow the results",
                  text + strspn(text, " "));
  FOR_EACH_POINTER(char, clause, *clauses) {
    if (!read_clause(w, clause))
      return false;
  }
  if (!w->jointly && !w->separately)
    return true;
  if (w->combiner == COMBINE_NONE)
    w->combiner = COMBINE_SUM;
  return (w->combiner == COMBINE_SUM && !(w->jointly && w->separately)) ||
         refuse(w, "may have one `linear`, and then only `sum`");
}

// ---- Sizes

static int dimension_mentions(const WrittenRule *w, guint first) {
  const Mention *all = (const Mention *)w->mentions->data;
  guint end = first + 1;
  while (end < w->mentions->len && all[end].tensor == all[first].tensor &&
         all[end].dim == all[first].dim)
    end++;
  return (int)(end - first);
}

// Finds the sizes of one dimension's letters, if at most one is unknown. Counts those in `found`.
static bool size_dimension(WrittenRule *w, Mention *m, int count, int *found) {
  Size rest = tensor_shape(w, m->tensor).dims[m->dim];
  if (rest == 1 && count == 1 && w->sizes[(int)m->letter] != 1) { // it broadcasts
    m->size = 1;
    return true;
  }
  Mention *unknown = NULL;
  bool fits = true;
  for (Mention *part = m; part < m + count; part++) {
    if (part->letter != '_')
      part->size = w->sizes[(int)part->letter];
    if (part->size == UNKNOWN_SIZE && unknown)
      return true;
    if (part->size == UNKNOWN_SIZE)
      unknown = part;
    else if (part->size == rest)
      rest = 1;
    else if ((fits &= part->size != 0 && size_divides(part->size, rest)))
      rest = size_divide(rest, part->size);
  }
  if (!fits || (!unknown && rest != 1))
    return count > 1
               ? refuse(w, "has factors whose sizes do not make up dimension %d of %s", m->dim,
                        tensor_text(w, m->tensor))
               : refuse(w, "has %c of size %s elsewhere, and as dimension %d of %s", m->letter,
                        size_text(w->program, m->size), m->dim, tensor_text(w, m->tensor));
  if (unknown) {
    unknown->size = w->sizes[(int)unknown->letter] = rest;
    ++*found;
  }
  return true;
}

static bool find_sizes(WrittenRule *w) {
  for (int found = 1; found > 0;) {
    found = 0;
    for (guint first = 0, count; first < w->mentions->len; first += count) {
      count = dimension_mentions(w, first);
      if (!size_dimension(w, &g_array_index(w->mentions, Mention, first), (int)count, &found))
        return false;
    }
    // What only ever stands for a dimension of 1 has that size.
    FOR_EACH_ITEM(Mention, m, w->mentions) {
      if (!found && m->size == 1 && m->letter != '_' && w->sizes[(int)m->letter] == UNKNOWN_SIZE)
        w->sizes[(int)m->letter] = found = 1;
    }
  }
  FOR_EACH_ITEM(Mention, m, w->mentions) {
    if (m->size == UNKNOWN_SIZE)
      return refuse(w, "leaves the sizes within dimension %d of %s open: add one, as in \" a=4\"",
                    m->dim, tensor_text(w, m->tensor));
  }
  return true;
}

// ---- What may be sharded

// Whether some result lacks the letter, so that sharding it would leave that result pending.
static bool is_reduced(const WrittenRule *w, char letter) {
  int results = 0, last = -1;
  FOR_EACH_ITEM(Mention, m, w->mentions) {
    if (m->letter == letter && m->size != 1 && m->tensor >= operand_count(w->op)) {
      results += m->tensor != last;
      last = m->tensor;
    }
  }
  return results < result_count(w->op);
}

static bool may_shard(const WrittenRule *w, char letter) {
  bool has_operand = false;
  int last = -1;
  FOR_EACH_ITEM(Mention, m, w->mentions) {
    if (m->letter != letter || m->size == 1)
      continue;
    if (m->tensor == last)
      return false;
    last = m->tensor;
    has_operand |= m->tensor < operand_count(w->op);
  }
  return has_operand && (w->combiner != COMBINE_NONE || !is_reduced(w, letter));
}

// Sets up `w`, even if it fails.
static bool read_rule(WrittenRule *w, Program *program, Op op, const char *name, const char *text) {
  *w = (WrittenRule){program, op, name, text, NEW_ARRAY(Mention), g_string_new(NULL)};
  for (size_t i = 0; i < G_N_ELEMENTS(w->sizes); i++)
    w->sizes[i] = UNKNOWN_SIZE;
  // The operands, the results and the clauses. A space may follow the arrow or a comma, and then
  // a word such as "sum" is a clause, after a scalar's empty term.
  g_auto(GStrv) parts = g_regex_split_simple(
      "^([^>]*)->((?:[^ ]|(?<=[,>]) +(?!(?:sum|product|max|min)\\b|\\w{5,}\\(|\\w=))*)(.*)$", text,
      G_REGEX_RAW, 0);
  if (g_strv_length(parts) < 4)
    return refuse(w, "needs an arrow between its operands and results, as in \"ab,b->ab\"");
  int operands = operand_count(op);
  if (!read_terms(w, parts[1], 0, operands, "operand") ||
      !read_terms(w, parts[2], operands, result_count(op), "result") ||
      !read_clauses(w, parts[3]) || !find_sizes(w))
    return false;
  FOR_EACH_ITEM(Mention, m, w->mentions) {
    w->is_whole[(int)m->letter] |= m->letter == '_' || !may_shard(w, m->letter);
  }
  for (int i = 0; w->combiner != COMBINE_NONE && i < result_count(op); i++)
    if (dtype_of(result(op, i)) == SHARDC_I1 && !combiners[w->combiner].selects)
      return refuse(w, "takes the %s of booleans: use max or min", combiner_name(w->combiner));
  return true;
}

bool describe_written_rule(RuleBuilder *r, const char *name, const char *text) {
  g_auto(WrittenRule) w;
  if (!read_rule(&w, r->program, r->op, name, text))
    return false;
  int factors[G_N_ELEMENTS(w.sizes)];
  bool has_factor[G_N_ELEMENTS(w.sizes)] = {0};
  FOR_EACH_ITEM(Mention, m, w.mentions) {
    int letter = (int)m->letter;
    bool is_whole = w.is_whole[letter] || m->size == 1;
    if (!is_whole && !has_factor[letter])
      factors[letter] = rule_factor(r, m->size, FACTOR_EVEN);
    has_factor[letter] |= !is_whole;
    if (!is_whole && factors[letter] != WHOLE)
      rule_map(r, m->tensor, m->dim, factors[letter]);
    else if (r->shapes[m->tensor].dims[m->dim] != 0)
      rule_map_whole(r, m->tensor, m->dim, m->size);
  }
  r->rule.combiner = w.combiner == COMBINE_NONE ? COMBINE_SUM : w.combiner;
  r->rule.jointly = w.jointly;
  r->rule.separately = w.separately;
  return true;
}

// ---- Gradients

static void append_term(GString *text, const WrittenRule *w, int tensor) {
  for (guint first = 0, count; first < w->mentions->len; first += count) {
    const Mention *m = &g_array_index(w->mentions, Mention, first);
    count = dimension_mentions(w, first);
    for (guint i = 0; m->tensor == tensor && i < count; i++)
      g_string_append_printf(text, "%s%c%s", count > 1 && i == 0 ? "(" : "", m[i].letter,
                             count > 1 && i == count - 1 ? ")" : "");
  }
}

// An operand that lacks a sharded factor served every rank, so its gradient is their sum. A result
// that was a sum over the ranks gives each the same cotangent. No other reduction is that simple.
char *gradient_rule(Program *program, Op op, const char *text, const bool *cotangents,
                    const bool *wanted) {
  g_auto(WrittenRule) w;
  read_rule(&w, program, op, "", text);
  int operands = operand_count(op);
  GString *rule = g_string_new(NULL);
  for (int tensor = 0; tensor < tensor_count(op); tensor++)
    if (tensor < operands || cotangents[tensor - operands])
      append_term(g_string_append(rule, tensor ? "," : ""), &w, tensor);
  for (int tensor = 0, written = 0; tensor < operands; tensor++)
    if (wanted[tensor])
      append_term(g_string_append(rule, written++ ? "," : "->"), &w, tensor);
  g_autofree char *terms = g_strdup(rule->str);
  g_string_append(rule, " sum");
  for (const char *letter = LETTERS; *letter; letter++) {
    if (!strchr(terms, *letter))
      continue;
    if (w.is_whole[(int)*letter] || (w.combiner != COMBINE_SUM && is_reduced(&w, *letter)))
      g_string_append_printf(rule, " whole(%c)", *letter);
    Size size = w.sizes[(int)*letter];
    if (strchr(terms, '(') && size > 0 && !size_symbols(size))
      g_string_append_printf(rule, " %c=%" PRId64, *letter, size);
  }
  return g_string_free(rule, false);
}
