// RUN: %check-cuda %s
spmd.mesh <["x"=2, "y"=2]>

!float = f32
!even = tensor<8x12x!float>
!odd = tensor<5x7x!float>
!terms = tensor<4x8x12x!float>
!odd_terms = tensor<4x5x7x!float>
#whole = #spmd.sharding<[{}, {}]>
#rows = #spmd.sharding<[{"x", "y"}, {}]>
#columns = #spmd.sharding<[{}, {"x", "y"}]>
#tiles = #spmd.sharding<[{"x"}, {"y"}]>
#swapped = #spmd.sharding<[{"y"}, {"x"}]>
#x_rows = #spmd.sharding<[{"x"}, {}]>
#terms = #spmd.sharding<[{"x", "y"}, {}, {}]>

func.func @main(%rows: !even {spmd.sharding = #rows}, %columns: !even {spmd.sharding = #columns},
                %odd: !odd {spmd.sharding = #rows}, %tiles: !odd {spmd.sharding = #tiles},
                %terms: !terms {spmd.sharding = #terms}, %odd_terms: !odd_terms {spmd.sharding = #terms},
                %integers: tensor<6x5xi16> {spmd.sharding = #rows},
                %flags: tensor<2x9xi1> {spmd.sharding = #x_rows})
    -> (!even {spmd.sharding = #whole}, !even {spmd.sharding = #whole}, !odd {spmd.sharding = #whole},
        !odd {spmd.sharding = #columns}, !odd {spmd.sharding = #swapped}, !odd {spmd.sharding = #x_rows},
        !even {spmd.sharding = #columns}, !odd {spmd.sharding = #rows}, !odd {spmd.sharding = #whole},
        !even {spmd.sharding = #rows}, tensor<5xi16>, tensor<9xi1>, tensor<8xi32>) {
  %sum = spmd.reduce "sum" %terms dims [0] : (!terms) -> !even
  %odd_sum = spmd.reduce "sum" %odd_terms dims [0] : (!odd_terms) -> !odd
  %max = spmd.reduce "max" %odd_terms dims [0] : (!odd_terms) -> !odd
  %min = spmd.reduce "min" %terms dims [0] : (!terms) -> !even
  %product = spmd.reduce "product" %integers dims [0] : (tensor<6x5xi16>) -> tensor<5xi16>
  %any = spmd.reduce "max" %flags dims [0] : (tensor<2x9xi1>) -> tensor<9xi1>
  %best = spmd.argmax %columns dim 1 : (!even) -> tensor<8xi32>
  return %rows, %columns, %odd, %odd, %tiles, %tiles, %sum, %odd_sum, %max, %min, %product, %any, %best
      : !even, !even, !odd, !odd, !odd, !odd, !even, !odd, !odd, !even, tensor<5xi16>, tensor<9xi1>, tensor<8xi32>
}
