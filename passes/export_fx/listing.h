// A list of PyTorch calls, which is printed as JSON and becomes one FX graph. docs/fx.md has the
// format.
//
//   Call *y = emit(listing, shape, ".add", "%v, %o", x, one);     ["%7", ".add", ["%6", 1.0], {}]
//
// The listing knows which calls share memory. So when it is printed, it drops unused calls, and
// lets a call overwrite an operand that nothing reads afterwards: `.add` becomes `.add_`.
#pragma once

#include "lib/ir/shape.h"

typedef struct Call Call;
struct Call {
  Shape shape; // of the tensor that it returns
  const char *target;
  GString *arguments;  // JSON, with a mark where each of `inputs` stands
  GPtrArray *inputs;   // of Call
  const char *literal; // of a constant scalar, which may then be passed as a Python number
  Call *storage;       // the call that allocated its memory, which may be itself
  bool is_contiguous;  // known to be
  bool overlaps;       // several of its elements may share one place in memory
  bool is_shared;      // of a storage: code that the listing does not see may read it at any time
  enum { NEVER_IN_PLACE, OVER_FIRST, OVER_EITHER } in_place; // which input it may overwrite
  Call *last_reader;                                         // of a storage
  bool is_used;
  int number;
};

typedef struct {
  Program *program;
  GPtrArray *calls;
} CallListing;

CallListing listing_new(Program *program);
void listing_clear(CallListing *listing);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CallListing, listing_clear)

// Appends a call that returns new memory. `format` is the JSON of its arguments, with ' for a
// quote, and after any semicolon that of its keyword arguments. It may hold:
//
//   %v  a Call *, or NULL for None       %V  a Call ** and an int, between commas
//   %o  the same, as a number if it can  %L  an int64_t * and an int: a list of them
//   %d  an int      %l  an int64_t       %S  a Shape *: its dimensions
//   %f  a double    %b  a bool           %t  a DType
//   %s  text that is JSON already        %q  any text, as a string
Call *emit(CallListing *listing, Shape shape, const char *target, const char *format, ...);

// Each of these says more about a call, and returns it.
Call *as_view(Call *call);        // it may return the memory of its first input
Call *as_shared(Call *call);      // its memory is not the graph's to overwrite
Call *as_in_place(Call *call);    // with "_" after its target, it would overwrite its first input
Call *holding_inputs(Call *call); // it may read or return its inputs' memory later

// Result `index` of a call that returns several tensors.
Call *emit_item(CallListing *listing, Call *tuple, int index, Shape shape);

// These return `x` itself where they would change nothing.
Call *emit_reshape(CallListing *listing, Call *x, Shape shape); // keeps x's element type
Call *emit_expand(CallListing *listing, Call *x, Shape shape);  // likewise
Call *emit_contiguous(CallListing *listing, Call *x);
Call *emit_permute(CallListing *listing, Call *x, const int64_t *dims);
Call *emit_slice(CallListing *listing, Call *x, int dim, int64_t start, int64_t count,
                 int64_t step);
Call *emit_convert(CallListing *listing, Call *x, DType type); // as PyTorch converts
// `x`, whose dimensions `term` names, in the order of `target` and with 1 for its other letters.
Call *emit_aligned(CallListing *listing, Call *x, const char *term, const char *target);
Call *emit_full(CallListing *listing, Shape shape, const char *literal);
Call *emit_range(CallListing *listing, int64_t count); // 0, 1, ... as i64

// A number of this type as JSON, which lives as long as the program.
const char *float_literal(Program *program, double value);
const char *integer_literal(Program *program, DType type, int64_t value);

// PyTorch computes little in unsigned types wider than a byte, so a graph holds their bits in the
// signed type of that width.
DType held_type(DType type);

// Appends the calls that `results` need, and an "output" that returns those.
void listing_print(CallListing *listing, Call **results, int count, GString *out);
