// A function's arguments and results, together called its ports. Their attributes are:
//
//   spmd.name = "wte"         the name in tensor files; arg0, ... and result0, ... by default
//   spmd.sharding = #spmd.sharding<...>
//   spmd.frozen               an argument that is loaded once and never changes
//   spmd.updates = 2          a result that replaces argument 2, in place
//   spmd.sharded_like = 2     a result that has the sharding of argument 2, as its gradient does
//   spmd.state = "loaded"     how an updated argument starts; see StateKind
//   spmd.backward             a port of the backward pass, which an engine may call separately
//
// Frozen and updated arguments are parameters: they persist between calls, and all functions
// share the parameter of one name.
#pragma once

#include "lib/ir/ir.h"

typedef enum { SIDE_ARGUMENT, SIDE_RESULT } Side;

typedef enum {
  STATE_UNSPECIFIED, // it starts as zeros, unless --spmd-find-weights finds that it is trained
  STATE_ZEROS,       // it starts as zeros
  STATE_LOADED,      // it must be loaded before a call
  STATE_TRAINED,     // it must be loaded, and again once all state has been zeroed
} StateKind;

#define FOR_EACH_ENTRY(function, program)                                                          \
  FOR_EACH_FUNCTION(function, program) if (function_is_entry(function))

const char *function_name(Op function);
bool function_is_entry(Op function); // public, with a body
Op function_return(Op function);
int port_count(Op function, Side side);
Value port_value(Op function, Side side, int index);

MlirAttribute port_attrs(Op function, Side side, int index); // a dictionary, or null
MlirAttribute port_attr(Op function, Side side, int index, const char *name);
// Sets one attribute on all of a side's ports at once. Null values remove it.
void set_port_attrs(Op function, Side side, const char *name, const MlirAttribute *values);

const char *port_name(Program *program, Op function, Side side, int index);
bool argument_is_frozen(Op function, int index);
bool port_is_backward(Op function, Side side, int index);
StateKind argument_state(Op function, int index);
int updated_argument(Op function, int result_index); // or -1
// The argument whose sharding a result has, by spmd.updates or spmd.sharded_like, or -1.
int tied_argument(Op function, int result_index);
// The names of the module's parameters, as a set. The caller frees it.
GHashTable *parameter_names(Program *program);

// Makes the function's type agree with its block arguments and returned values.
void function_update_type(Op function);
