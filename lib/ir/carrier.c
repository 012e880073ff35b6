#include "lib/ir/carrier.h"

#include "lib/ir/shape.h"

Carrying carrying_of(MlirType type) {
  DType known;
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
