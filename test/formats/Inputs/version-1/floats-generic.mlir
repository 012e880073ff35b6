"builtin.module"() ({
  "func.func"() <{arg_attrs = [{spmd.name = "x"}], function_type = (tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>), res_attrs = [{spmd.name = "small"}, {spmd.name = "large"}, {spmd.name = "mixed"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<2x4xf32>):
    %0 = "spmd.layer_norm"(%arg0) <{epsilon = 9.99999974E-6 : f32, rms}> : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %1 = "spmd.layer_norm"(%arg0) <{epsilon = 0x4B800000 : f32, rms}> : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %2:2 = "spmd.attention"(%arg0, %arg0, %arg0) <{causal = "st", equation = "sd,td,te->se", scale = 0xC996B438 : f32}> : (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2xf32>)
    "func.return"(%0, %1, %2#0) : (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>) -> ()
  }) : () -> ()
}) : () -> ()

