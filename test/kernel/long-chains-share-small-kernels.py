# RUN: %python %s | shardc-opt --spmd-lower-to-runtime \
# RUN:   | FileCheck %s --implicit-check-not=@kernel3

# CHECK-COUNT-100: llvm.call @shardc_rt_kernel

t = "tensor<64xf32>"
print(f"func.func @main(%v0: {t}) -> {t} {{")
for i in range(2000):
    print(f"%v{i + 1} = spmd.sin %v{i} : ({t}) -> {t}")
print(f"return %v2000 : {t} }}")
