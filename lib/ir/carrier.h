// A tensor of an element type that shardc lacks passes between custom ops in a *carrier*: a tensor
// of a type that it has. So it can be sharded, sent and carried by a loop like any other.
#pragma once

#include "lib/ir/ir.h"

typedef enum {
  CARRIED_AS_IS,    // shardc has the type, or no carrier for it
  CARRIED_AS_PAIR,  // 4 x complex<f32> is 4 x 2 x f32: the real part, then the imaginary one
  CARRIED_AS_BITS,  // an 8-bit float that shardc lacks is a ui8
  CARRIED_WIDENED,  // an integer of 2 or 4 bits is an i8
  CARRIED_AS_EMPTY, // a token is a tensor<0xi1>
} Carrying;

// For XLA a port may be a carrier too. This attribute of the port then has the type that it holds.
#define CARRIED_ATTRIBUTE "shardc.carried"

Carrying carrying_of(MlirType type);
MlirType carrier_type(MlirType type); // the type itself for CARRIED_AS_IS
