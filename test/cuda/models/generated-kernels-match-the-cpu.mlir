// RUN: %check-cuda %s
spmd.mesh <["x"=2]>

!float = f32
!x = tensor<5x24x!float>
!i = tensor<5x24xi32>
!l = tensor<5x24xi64>
!long = tensor<2x2056x!float>
#rows = #spmd.sharding<[{"x"}, {}]>

func.func @main(%x: !x {spmd.sharding = #rows}, %y: !x, %i: !i, %long: !long {spmd.sharding = #rows},
                %picks: tensor<5x3xi32>, %updates: tensor<5x3x!float>, %seed: tensor<i64>)
    -> (!x, !x, !x, !i, !l, tensor<5x!float>, tensor<2x!float>, tensor<24x!float>, tensor<2xi64>, !x,
        tensor<5x3x!float>, !x, tensor<26x5x!float>, tensor<5x24xf32>) {
  %exp = spmd.exp %x : (!x) -> !x
  %log = spmd.log1p %exp : (!x) -> !x
  %tanh = spmd.tanh %log : (!x) -> !x
  %root = spmd.rsqrt %exp : (!x) -> !x
  %power = spmd.pow %root, %y : (!x, !x) -> !x
  %0 = spmd.div %tanh, %power : (!x, !x) -> !x
  %sin = spmd.sin %x : (!x) -> !x
  %erf = spmd.erf %y : (!x) -> !x
  %1 = spmd.atan2 %sin, %erf : (!x, !x) -> !x
  %floor = spmd.floor %y : (!x) -> !x
  %2 = spmd.max %floor, %x : (!x, !x) -> !x

  %scale = spmd.constant dense<1024.0> : tensor<!float>
  %scaled = spmd.mul %x, %scale : (!x, tensor<!float>) -> !x
  %whole = spmd.cast %scaled : (!x) -> !i
  %quotient = spmd.div %whole, %i : (!i, !i) -> !i
  %shifted = spmd.shift_right_signed %whole, %i : (!i, !i) -> !i
  %3 = spmd.xor %quotient, %shifted : (!i, !i) -> !i
  %widened = spmd.cast %whole : (!i) -> !l
  %zeros = spmd.clz %widened : (!l) -> !l
  %bits = spmd.popcount %widened : (!l) -> !l
  %4 = spmd.sub %zeros, %bits : (!l, !l) -> !l

  // By a warp, by a block, and by one thread.
  %5 = spmd.reduce "sum" %exp dims [1] : (!x) -> tensor<5x!float>
  %6 = spmd.reduce "max" %long dims [1] : (!long) -> tensor<2x!float>
  %7 = spmd.reduce "mean" %y dims [0] : (!x) -> tensor<24x!float>
  %8 = spmd.argmax %long dim 1 : (!long) -> tensor<2xi64>
  %9 = spmd.scan "sum" %x dim 1 : (!x) -> !x

  %10 = spmd.gather "bv,bk->bk" %x, %picks : (!x, tensor<5x3xi32>) -> tensor<5x3x!float>
  %11 = spmd.scatter "sum" "bv,bk->bk" %y, %updates, %picks : (!x, tensor<5x3x!float>, tensor<5x3xi32>) -> !x
  %turned = spmd.transpose %x dims [1, 0] : (!x) -> tensor<24x5x!float>
  %edge = spmd.constant dense<0.5> : tensor<!float>
  %12 = spmd.pad %turned, %edge low [1, 0] high [1, 0] : (tensor<24x5x!float>, tensor<!float>) -> tensor<26x5x!float>
  %13 = spmd.random %seed stream 3 : (tensor<i64>) -> tensor<5x24xf32>
  return %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13
      : !x, !x, !x, !i, !l, tensor<5x!float>, tensor<2x!float>, tensor<24x!float>, tensor<2xi64>, !x,
        tensor<5x3x!float>, !x, tensor<26x5x!float>, tensor<5x24xf32>
}
