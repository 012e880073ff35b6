// Element types. An i1 takes one byte, which is 0 or 1.
#ifndef SHARDC_DTYPE_H
#define SHARDC_DTYPE_H

typedef enum ShardcDType {
  SHARDC_F32,
  SHARDC_BF16,
  SHARDC_F16,
  SHARDC_I1,
  SHARDC_I8,
  SHARDC_I16,
  SHARDC_I32,
  SHARDC_I64,
  SHARDC_U8,
  SHARDC_U16,
  SHARDC_U32,
  SHARDC_U64,
  SHARDC_F64,
  SHARDC_DTYPE_COUNT
} ShardcDType;

#endif
