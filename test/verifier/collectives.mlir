// A collective has to do what its name says, over the axes that it names.
// RUN: shardc-opt --verify-diagnostics %s

spmd.mesh <["x"=2, "y"=2]>
!t = tensor<4x6xf32>

func.func @main(%cut: !t {spmd.sharding = #spmd.sharding<[{"x", "y"}, {}]>},
                %sum: !t {spmd.sharding = #spmd.sharding<[{}, {}], sum{"x"}>},
                %records: !t {spmd.sharding = #spmd.sharding<[{}, {}], softmax{"x"}>},
                %open: !t {spmd.sharding = #spmd.sharding<[{"x", ?}, {}]>}) {
  // expected-error @below {{needs `sharded <...>`}}
  spmd.constraint %cut : (!t) -> !t
  // expected-error @below {{cannot turn 4 x 6 x f32 into 24 x f32}}
  spmd.constraint %cut sharded <[{}]> : (!t) -> tensor<24xf32>
  // expected-error @below {{cannot take}}
  spmd.all_gather %cut over ["x"] sharded <[{"y"}, {}]> : (!t) -> !t
  // expected-error @below {{cannot take}}
  spmd.reduce_scatter %records over ["x"] sharded <[{}, {"x"}]> : (!t) -> !t
  // expected-error @below {{omits axis "x", which its shardings change}}
  spmd.all_gather %cut over ["y"] sharded <[{}, {}]> : (!t) -> !t
  // expected-error @below {{names axis "x", which its shardings leave alone}}
  spmd.all_gather %cut over ["x", "y"] sharded <[{"x"}, {}]> : (!t) -> !t
  // expected-error @below {{names unknown axis "z"}}
  spmd.all_gather %cut over ["z"] sharded <[{"x"}, {}]> : (!t) -> !t
  // expected-error @below {{needs shardings without `?`}}
  spmd.all_gather %open over ["x"] sharded <[{}, {}]> : (!t) -> !t
  // expected-error @below {{cannot take}}
  spmd.all_gather %sum over ["x"] sharded <[{}, {}]> : (!t) -> !t
  // expected-error @below {{cannot take}}
  spmd.all_reduce %cut over ["y"] sharded <[{"x"}, {}]> : (!t) -> !t
  // expected-error @below {{cannot take}}
  spmd.reduce_scatter %sum over ["x"] sharded <[{"y"}, {}]> : (!t) -> !t
  // expected-error @below {{cannot take}}
  spmd.all_to_all %cut over ["y"] sharded <[{"x"}, {}]> : (!t) -> !t
  // expected-error @below {{cannot take}}
  spmd.permute %sum over ["x"] sharded <[{"x"}, {}]> : (!t) -> !t
  // expected-error @below {{cannot take}}
  spmd.local_slice %cut sharded <[{"x"}, {}]> : (!t) -> !t
  return
}
