// conformance [--mesh=x=2,y=2] [--threads=N] SUITE...
#include "test/runtime/Inputs/conformance/suites.h"

const char *const float_types[3] = {"f32", "bf16", "f16"};
const char *tested_mesh = "x=3,y=1";

Letters letters_sized(const char *sizes) {
  Letters letters = {0};
  for (char *end; *sizes; sizes = end + (*end == ','))
    letters.sizes[(int)*sizes] = strtol(sizes + 2, &end, 10);
  return letters;
}

bool letters_next(Letters *letters, const char *counted) {
  for (const char *letter = counted + strlen(counted); letter-- > counted;) {
    if (++letters->at[(int)*letter] < letters->sizes[(int)*letter])
      return true;
    letters->at[(int)*letter] = 0;
  }
  return false;
}

int64_t letters_offset(const Letters *letters, const char *term) {
  int64_t offset = 0;
  for (; *term; term++)
    offset = offset * letters->sizes[(int)*term] + letters->at[(int)*term];
  return offset;
}

const char *letters_dims(const Letters *letters, const char *term, char cut) {
  return !*term ? ""
                : text(" %d%s%s", (int)letters->sizes[(int)*term], *term == cut ? ":x" : "",
                       letters_dims(letters, term + 1, cut));
}

static const struct {
  const char *name;
  void (*run)(void);
} suites[] = {
    {"matmul", test_matmul}, {"softmax", test_softmax},         {"norms", test_norms},
    {"loss", test_loss},     {"embedding", test_embedding},     {"attention", test_attention},
    {"sort", test_sort},     {"collectives", test_collectives},
};

static void run_suite(const char *name) {
  for (int i = 0; i < COUNT_OF(suites); i++)
    if (strcmp(name, suites[i].name) == 0) {
      int before = end_cases();
      suites[i].run();
      printf("%s: %d cases passed\n", name, end_cases() - before);
      return;
    }
  fail("there is no suite '%s'", name);
}

extern const ShardcBackend TESTED_BACKEND;

int main(int argc, char **argv) {
  tested_backend = &TESTED_BACKEND;
  for (int i = 1; i < argc; i++)
    if (strncmp(argv[i], "--mesh=", 7) == 0)
      tested_mesh = argv[i] + 7;
    else if (strncmp(argv[i], "--threads=", 10) == 0)
      session_options.threads = (int)strtol(argv[i] + 10, NULL, 10);
    else
      run_suite(argv[i]);
  return 0;
}
