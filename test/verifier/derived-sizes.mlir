// RUN: shardc-opt %s --split-input-file --verify-diagnostics

// The two halves of any length add up to it, and every other element of it is the larger half.
spmd.size "n" from 2 to 1000
spmd.derived_size "low" = "n / 2"
spmd.derived_size "high" = "(n + 1) / 2"
!whole = tensor<?xf32, #spmd.extent<[n]>>
!low = tensor<?xf32, #spmd.extent<[low]>>
!high = tensor<?xf32, #spmd.extent<[high]>>
func.func @main(%x: !whole) -> !whole {
  %even = spmd.slice %x start [0] step [2] : (!whole) -> !high
  %odd = spmd.slice %x start [1] step [2] : (!whole) -> !low
  %y = spmd.concatenate %even, %odd dim 0 : (!high, !low) -> !whole
  return %y : !whole
}

// -----

// This holds at both bounds, which are even, but for no odd length.
spmd.size "n" from 2 to 1000
spmd.derived_size "low" = "n / 2"
!whole = tensor<?xf32, #spmd.extent<[n]>>
!low = tensor<?xf32, #spmd.extent<[low]>>
func.func @main(%x: !low) -> !whole {
  // expected-error @+1 {{operands do not add up to the result's n}}
  %y = spmd.concatenate %x, %x dim 0 : (!low, !low) -> !whole
  return %y : !whole
}

// -----

spmd.size "n" from 4 to 1000
// expected-error @+1 {{ranges from -1 to 199}}
spmd.derived_size "m" = "(n - 5) / 5"

// -----

spmd.size "n" from 4 to 1000
// expected-error @+1 {{needs a sum such as}}
spmd.derived_size "m" = "n / 5 - 1"

// -----

spmd.size "n" from 4 to 1000
// expected-error @+1 {{names "k", which is not declared before it}}
spmd.derived_size "m" = "2 * n + k"

// -----

spmd.size "n" from 4 to 1000
// expected-error @+1 {{has a constant above 2^27}}
spmd.derived_size "m" = "99999999999999999999 * n"

// -----

spmd.size "n" from 1 to 2000000000
// expected-error @+1 {{divides by too much to be checked}}
spmd.derived_size "m" = "n / 1000000"
