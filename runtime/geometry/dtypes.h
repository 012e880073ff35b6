// The table of element types. Other code asks for a type's class, width and format.
#pragma once

#include "runtime/geometry/util.h"
#include "shardc/dtype.h"

#include <assert.h>
#include <stdbool.h>

typedef ShardcDType DType;
typedef enum { DTYPE_BOOL, DTYPE_SIGNED, DTYPE_UNSIGNED, DTYPE_FLOAT } DTypeClass;

// Which bit patterns of a float are not numbers.
typedef enum {
  SPECIALS_IEEE, // those with the largest exponent: the infinities and NaNs
  SPECIALS_FN,   // the largest of each sign is NaN, and there is no infinity
  SPECIALS_FNUZ, // -0 is the only NaN, there is no infinity, and the exponent's bias is one more
} FloatSpecials;

typedef struct {
  const char *name, *file_name; // in MLIR and messages, and in safetensors
  DTypeClass kind;
  int bits;
  DType computed;                   // the type that it computes and accumulates in
  int exponent_bits, mantissa_bits; // of a float
  FloatSpecials specials;
} DTypeInfo;

HOST_AND_DEVICE static inline const DTypeInfo *dtype_info(DType type) {
  static const DTypeInfo rows[] = {
      // by ShardcDType
      {"f32", "F32", DTYPE_FLOAT, 32, SHARDC_F32, 8, 23},
      {"bf16", "BF16", DTYPE_FLOAT, 16, SHARDC_F32, 8, 7},
      {"f16", "F16", DTYPE_FLOAT, 16, SHARDC_F32, 5, 10},
      {"i1", "BOOL", DTYPE_BOOL, 1, SHARDC_I1},
      {"i8", "I8", DTYPE_SIGNED, 8, SHARDC_I8},
      {"i16", "I16", DTYPE_SIGNED, 16, SHARDC_I16},
      {"i32", "I32", DTYPE_SIGNED, 32, SHARDC_I32},
      {"i64", "I64", DTYPE_SIGNED, 64, SHARDC_I64},
      {"ui8", "U8", DTYPE_UNSIGNED, 8, SHARDC_U8},
      {"ui16", "U16", DTYPE_UNSIGNED, 16, SHARDC_U16},
      {"ui32", "U32", DTYPE_UNSIGNED, 32, SHARDC_U32},
      {"ui64", "U64", DTYPE_UNSIGNED, 64, SHARDC_U64},
      {"f64", "F64", DTYPE_FLOAT, 64, SHARDC_F64, 11, 52},
      {"f8E4M3FN", "F8_E4M3", DTYPE_FLOAT, 8, SHARDC_F32, 4, 3, SPECIALS_FN},
      {"f8E5M2", "F8_E5M2", DTYPE_FLOAT, 8, SHARDC_F32, 5, 2},
      {"f8E4M3FNUZ", "F8_E4M3FNUZ", DTYPE_FLOAT, 8, SHARDC_F32, 4, 3, SPECIALS_FNUZ},
      {"f8E5M2FNUZ", "F8_E5M2FNUZ", DTYPE_FLOAT, 8, SHARDC_F32, 5, 2, SPECIALS_FNUZ},
  };
  static_assert(sizeof rows / sizeof *rows == SHARDC_DTYPE_COUNT, "each type needs a row");
  return &rows[type];
}

static inline const char *dtype_name(DType type) {
  return dtype_info(type)->name;
}
bool dtype_parse(const char *name, DType *type);
HOST_AND_DEVICE static inline int dtype_bits(DType type) {
  return dtype_info(type)->bits;
}
HOST_AND_DEVICE static inline int dtype_bytes(DType type) {
  return (dtype_bits(type) + 7) >> 3;
}
HOST_AND_DEVICE static inline bool dtype_is_float(DType type) {
  return dtype_info(type)->kind == DTYPE_FLOAT;
}
HOST_AND_DEVICE static inline bool dtype_is_fp8(DType type) {
  return dtype_is_float(type) && dtype_bits(type) == 8;
}
HOST_AND_DEVICE static inline bool dtype_is_signed(DType type) {
  return dtype_info(type)->kind == DTYPE_SIGNED;
}
static inline DType dtype_computed(DType type) {
  return dtype_info(type)->computed;
}
// Whether the runtime's fused kernels, such as softmax and attention, take the type.
static inline bool dtype_has_kernels(DType type) {
  return dtype_computed(type) == SHARDC_F32 && dtype_bits(type) >= 16;
}
// Whether a float overflows sooner than the type that it computes in, as f16 does.
static inline bool dtype_has_short_range(DType type) {
  return dtype_info(type)->exponent_bits < dtype_info(dtype_computed(type))->exponent_bits;
}
