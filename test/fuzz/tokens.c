// Mutates text by tokens. Random bytes would rarely get past MLIR's or Jansson's parser,
// and so would not reach our own code.

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

typedef enum { NUMBER, VALUE, STRING, OP, TYPE, WORD, PUNCTUATION, KINDS } Kind;

static const char *const patterns[KINDS] = {
    [NUMBER] = "(?<![A-Za-wyz%#_0-9])-?[0-9]+",
    [VALUE] = "%\\w+",
    [STRING] = "\"[^\"\\n]*\"",
    [OP] = "(?<=spmd\\.|hlo\\.)\\w+",
    [TYPE] = "(bf|f|ui|i)(1|8|16|32|64)\\b",
    [WORD] = "[A-Za-z_]+",
    [PUNCTUATION] = "\\[[^][\\n]*\\]|\\{[^{}\\n]*\\}|<[^<>\\n]*>|, ?[^],}>)\\n]+"};

static const char *const spares[KINDS] = {
    [NUMBER] = "0 1 2 3 4 5 7 12 13 64 -1 -2 65536 2147483647 2147483648 17592186044416 "
               "9223372036854775807 -9223372036854775808",
    [TYPE] = "f32 bf16 f16 f64 i1 i8 i32 i64 ui8 ui32 ui64",
    [PUNCTUATION] = "[] {} {?} ,? null"};

typedef struct {
  int start, end;
} Token;

static int pick(GRand *random, size_t count) {
  return g_rand_int_range(random, 0, (int)count);
}

static GArray *find_tokens(const GString *text, Kind kind) {
  static GRegex *compiled[KINDS];
  if (!compiled[kind])
    compiled[kind] = g_regex_new(patterns[kind], G_REGEX_RAW, 0, NULL);
  GArray *tokens = g_array_new(false, false, sizeof(Token));
  g_autoptr(GMatchInfo) match = NULL;
  for (g_regex_match(compiled[kind], text->str, 0, &match); g_match_info_matches(match);
       g_match_info_next(match, NULL)) {
    Token token;
    g_match_info_fetch_pos(match, 0, &token.start, &token.end);
    g_array_append_val(tokens, token);
  }
  return tokens;
}

static char *token_text(const GString *text, const GArray *tokens, int index) {
  Token token = g_array_index(tokens, Token, index);
  return g_strndup(text->str + token.start, token.end - token.start);
}

static char *replacement(GRand *random, const GString *text, const GArray *tokens, Kind kind) {
  if (spares[kind] && g_rand_boolean(random)) {
    g_auto(GStrv) words = g_strsplit(spares[kind], " ", -1);
    return g_strdup(words[pick(random, g_strv_length(words))]);
  }
  char *other = token_text(text, tokens, pick(random, tokens->len));
  if (pick(random, 4) == 0)
    other[LLVMFuzzerMutate((uint8_t *)other, strlen(other), strlen(other))] = 0;
  return other;
}

// Replacing all equal tokens at once keeps types and names consistent.
static void replace_token(GRand *random, GString *text) {
  Kind kind = pick(random, KINDS);
  g_autoptr(GArray) tokens = find_tokens(text, kind);
  if (tokens->len == 0)
    return;
  int chosen = pick(random, tokens->len);
  bool everywhere = pick(random, 3) == 0;
  g_autofree char *old = token_text(text, tokens, chosen);
  g_autofree char *new = replacement(random, text, tokens, kind);
  for (int i = (int)tokens->len; i-- > 0;) {
    g_autofree char *here = token_text(text, tokens, i);
    if (i != chosen && !(everywhere && g_str_equal(here, old)))
      continue;
    int start = g_array_index(tokens, Token, i).start;
    g_string_insert(g_string_erase(text, start, (gssize)strlen(old)), start, new);
  }
}

// Drops a token, or says it twice.
static void resize_list(GRand *random, GString *text) {
  g_autoptr(GArray) tokens = find_tokens(text, PUNCTUATION);
  if (tokens->len == 0)
    return;
  Token token = g_array_index(tokens, Token, pick(random, tokens->len));
  if (g_rand_boolean(random))
    g_string_erase(text, token.start, token.end - token.start);
  else
    g_string_insert_len(text, token.end, text->str + token.start, token.end - token.start);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  g_autoptr(GRand) random = g_rand_new_with_seed(seed);
  int choice = pick(random, 10);
  if (choice == 0 || size == 0)
    return LLVMFuzzerMutate(data, size, max_size);
  g_autoptr(GString) text = g_string_new_len((const char *)data, (gssize)size);
  for (int count = 1 + (pick(random, 3) == 0); count > 0; count--)
    (choice == 1 ? resize_list : replace_token)(random, text);
  size = MIN(text->len, max_size);
  memcpy(data, text->str, size);
  return size;
}
