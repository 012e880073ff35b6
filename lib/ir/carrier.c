#include "lib/ir/carrier.h"

#include "lib/ir/shape.h"

static bool is_token(MlirType type) {
  return mlirTypeIsAOpaque(type) &&
         mlirStringRefEqual(mlirOpaqueTypeGetDialectNamespace(type), ref("stablehlo")) &&
         mlirStringRefEqual(mlirOpaqueTypeGetData(type), ref("token"));
}

Carrying carrying_of(MlirType type) {
  DType known;
  if (is_token(type))
    return CARRIED_AS_EMPTY;
  if (!mlirTypeIsARankedTensor(type) || mlirShapedTypeGetRank(type) >= MAX_RANK ||
      mlirRankedTensorTypeGetEncoding(type).ptr)
    return CARRIED_AS_IS;
  MlirType element = mlirShapedTypeGetElementType(type);
  if (dtype_from_mlir(element, &known))
    return CARRIED_AS_IS;
  if (mlirTypeIsAComplex(element))
    return CARRIED_AS_PAIR;
  if (mlirTypeIsAFloat(element) && mlirFloatTypeGetWidth(element) == 8)
    return CARRIED_AS_BITS;
  return mlirTypeIsAInteger(element) && mlirIntegerTypeGetWidth(element) < 8 ? CARRIED_WIDENED
                                                                             : CARRIED_AS_IS;
}

MlirType carrier_type(MlirType type) {
  Carrying carrying = carrying_of(type);
  if (carrying == CARRIED_AS_IS)
    return type;
  if (carrying == CARRIED_AS_EMPTY)
    return mlirRankedTensorTypeGet(1, (int64_t[]){0},
                                   dtype_to_mlir(mlirTypeGetContext(type), SHARDC_I1), NO_ATTR);
  int rank = (int)mlirShapedTypeGetRank(type);
  int64_t dims[MAX_RANK];
  for (int dim = 0; dim < rank; dim++)
    dims[dim] = mlirShapedTypeGetDimSize(type, dim);
  MlirType element =
      dtype_to_mlir(mlirTypeGetContext(type), carrying == CARRIED_AS_BITS ? SHARDC_U8 : SHARDC_I8);
  if (carrying == CARRIED_AS_PAIR) {
    dims[rank++] = 2;
    element = mlirComplexTypeGetElementType(mlirShapedTypeGetElementType(type));
  }
  return mlirRankedTensorTypeGet(rank, dims, element, NO_ATTR);
}
