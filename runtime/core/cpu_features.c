#include "runtime/core/library.h"

#include <string.h>

// The instruction sets that generated code may use. LLVM and the C compilers name them alike.
#if defined(__x86_64__)
// clang-format off
#define FEATURES(X) \
  X("sse3") X("ssse3") X("sse4.1") X("sse4.2") X("sse4a") X("popcnt") X("lzcnt") X("movbe") \
  X("bmi") X("bmi2") X("avx") X("avx2") X("fma") X("fma4") X("xop") X("f16c") X("gfni") \
  X("avxvnni") X("avx512f") X("avx512vl") X("avx512bw") X("avx512dq") X("avx512cd") \
  X("avx512ifma") X("avx512vbmi") X("avx512vbmi2") X("avx512vnni") X("avx512bitalg") \
  X("avx512vpopcntdq") X("avx512bf16") X("avx512fp16") X("amx-tile")
// clang-format on
#else
#define FEATURES(X)
#endif

static bool is_missing(const char *feature) {
#define CHECK(name)                                                                                \
  if (strcmp(feature, name) == 0)                                                                  \
    return !__builtin_cpu_supports(name);
  FEATURES(CHECK)
  (void)feature;
  return false;
}

ShardcStatus check_cpu_features(const json_t *features) {
  for (size_t i = 0; i < json_array_size(features); i++) {
    const char *feature = json_string_value(json_array_get(features, i));
    if (feature && is_missing(feature))
      return status_error("the model was compiled for a CPU with %s, which this one lacks: "
                          "compile it here, or with --cpu for this machine",
                          feature);
  }
  return NULL;
}
