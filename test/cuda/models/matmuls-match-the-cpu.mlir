// RUN: %check-cuda %s
!float = f32
!a = tensor<5x7x!float>
!b = tensor<7x9x!float>
!c = tensor<5x9x!float>
!x = tensor<2x3x7x!float>
!heads = tensor<4x7x3x!float>
!split = tensor<2x3x4x3x!float>

func.func @main(%a: !a, %b: !b, %c: !c, %bias: tensor<9x!float>, %wide_bias: tensor<7xf32>,
                %x: !x, %heads: !heads, %v: tensor<7x!float>)
    -> (!c, !b, tensor<5x7xf32>, !split, tensor<2x4x3x3x!float>, tensor<9x!float>) {
  %product = spmd.einsum "mk,kn->mn" %a, %b : (!a, !b) -> !c
  %0 = spmd.add %product, %bias : (!c, tensor<9x!float>) -> !c
  %transposed = spmd.einsum "km,kn->mn" %a, %c : (!a, !c) -> !b
  %1 = spmd.add %transposed, %b : (!b, !b) -> !b
  // cuBLASLt may have no epilogue for a result that is wider than the operands.
  %wide = spmd.einsum "mk,nk->mn" %c, %b : (!c, !b) -> tensor<5x7xf32>
  %2 = spmd.add %wide, %wide_bias : (tensor<5x7xf32>, tensor<7xf32>) -> tensor<5x7xf32>
  %3 = spmd.einsum "bsk,hkd->bshd" %x, %heads : (!x, !heads) -> !split
  %4 = spmd.einsum "bshd,bthd->bhst" %3, %3 : (!split, !split) -> tensor<2x4x3x3x!float>
  %5 = spmd.einsum "k,kn->n" %v, %b : (tensor<7x!float>, !b) -> tensor<9x!float>
  return %0, %1, %2, %3, %4, %5 : !c, !b, tensor<5x7xf32>, !split, tensor<2x4x3x3x!float>, tensor<9x!float>
}
