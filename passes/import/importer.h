// The importer's shared state, and the tables that map each source op to its converter.
//
// The source ops are unregistered, so MLIR has not verified them. A converter checks whatever it
// reads; element types that an op does not take are left to the spmd verifier.
//
// A converted value may be *compact*: it has a smaller shape than its source, such as 8 for 4x8,
// and broadcasts to it as in NumPy. So most broadcasts are never built.
#pragma once

#include "lib/ir/carrier.h"
#include "lib/ir/function.h"
#include "lib/ops/build.h"

// Why a mesh may become the program's. The first with the strongest claim does, but of those that
// shard something the largest.
typedef enum {
  MESH_UNKNOWN,
  MESH_DECLARED,
  MESH_NAMED,
  MESH_SHARDS,
  MESH_MANUAL,
  MESH_OF_HOST
} MeshClaim;

typedef struct {
  const char *axes; // such as `["x"=2]`; interned, so == compares them
  Op declaration;   // NO_OP if it is inlined
} ShardyMesh;

// The manual regions around the op that is being converted.
typedef struct {
  bool is_inside;
  unsigned axes;      // of the program's mesh, as bits
  ShardyMesh mesh;    // of the innermost region
  const int *devices; // the device of each rank in that mesh, or NULL if they are the same
} ManualScope;

typedef struct SizeInference SizeInference;

typedef struct {
  Builder *b;
  GHashTable *converters; // by the address of an op's name
  GHashTable *functions;  // source functions by name
  GHashTable *meshes;     // the sdy.mesh ops by name
  GHashTable *values;     // source value to converted value
  GHashTable *constants;  // attribute to converted value, within the current entry function
  GHashTable *types;      // the source types that have been checked
  const char *mesh;       // the text of the program's mesh, if it has one
  MlirLocation mesh_location;
  MeshClaim mesh_claim;
  MlirBlock entry;
  MlirLocation caller; // where the function that is being inlined was called
  bool lifted;         // a reduction's scalar body is being applied to whole tensors
  ManualScope manual;
  int draw_count;       // by stablehlo.rng, within the current entry function
  SizeInference *sizes; // NULL if all sizes are fixed
} Importer;

// One source op on its way through a converter.
typedef struct {
  Op op;
  OpKind kind; // from the converter's table entry
  int count;   // of inputs
  const Value *inputs;
  Shape shape; // the declared shape of the first result
  Value *results;
} Source;

// Stores the op's results, or returns false after reporting an error.
typedef bool Convert(Importer *im, Source *s);

enum { ANY = -1 };

enum {
  TAKES_COMPACT = 1 << 0, // inputs and results may be compact
  LIFTS = 1 << 1,         // the op may stand in a reduction's body; see Importer.lifted
  ANY_SHAPE = TAKES_COMPACT | LIFTS,
  ELEMENTWISE = ANY_SHAPE | 1 << 2,
  ANY_TYPE = 1 << 3, // it only moves values, so they may be carriers (lib/ir/carrier.h)
  PROMOTES = 1 << 4, // its body may work in wider types than its inputs have, and so do its results
};

typedef struct {
  const char *name; // NULL ends a table
  Convert *convert;
  int operands, results, regions; // or ANY
  unsigned flags;
  OpKind kind;
  Value (*compose)(Builder *b, Value x); // for convert_composition
} Converter;

extern const Converter collective_converters[], manual_converters[], control_converters[],
    convolution_converters[], elementwise_converters[], indexing_converters[],
    ragged_dot_converters[], reduction_converters[], deprecated_converters[], shardy_converters[],
    size_converters[], sorting_converters[], xla_call_converters[], special_converters[],
    tensor_converters[], random_converters[];

// import.c

// The op's name, with the target of a custom call: "stablehlo.custom_call @cpu_lgamma_ffi".
MlirIdentifier source_name(Op op);
const Converter *converter_of(Importer *im, Op op); // or NULL
Shape source_shape(Importer *im, Value value);      // of its carrier, if it has one
MlirType *result_types(Op op);                      // the same; the caller frees them
// Whether the ops of a reduction's body can all be applied to whole tensors.
bool body_lifts(Importer *im, Op op);
Value expand(Importer *im, Value value, Value source); // broadcasts to the shape of `source`
bool expand_results(Importer *im, Source *s);          // the same for each result; returns true
bool check_results_like_operands(Op op);
// Converts the region's block, with `arguments` in place of its block arguments. Checks that it
// returns the `types`, and stores the returned values, which may be compact.
bool convert_region(Importer *im, Op op, int region, const Value *arguments, int argument_total,
                    Value *results, const MlirType *types, int result_total);

// survey.c

// In a module without a public function, makes public those that nothing calls.
void choose_entries(Importer *im);
// Reports every op that cannot be imported in what the entry functions reach, and calls that cannot
// be inlined. Afterwards each region has one block, which ends in a return.
bool survey(Importer *im);
Op callee_of(Importer *im, Op call); // NO_OP if the module lacks it

// custom.c and custom_rules.c

// Keeps the op as it is, in an spmd.custom. A converter calls it for a form that it does not cover.
Convert convert_to_custom;
// Whether the program is for shardc.jit. XLA then runs some ops better than their expansions.
bool runs_on_xla(Importer *im);
const char *why_not_custom(Op op); // NULL if the op may become one
bool has_carried_tensor(Op op);
// Adds the functions that the op's attributes name, unless the array has them.
void add_callees(Importer *im, Op op, GPtrArray *callees);
// Leaves *rule alone if the op has none. The caller frees it. False after reporting an error.
bool find_custom_rule(Importer *im, Op op, char **rule);

// attributes.c: each reader returns false after reporting a missing or malformed attribute.

bool malformed(Op op, const char *name); // reports it
bool read_int(Op op, const char *name, int64_t *value);
bool read_dim(Op op, const char *name, int rank, int *dim);
bool read_ints(Op op, const char *name, Ints *values);
// One value per dimension, each at least `min`. An absent attribute gives `min` if `optional`.
bool read_per_dim(Op op, const char *name, int rank, int64_t min, bool optional, Ints *values);
// Edge padding as a rank x 2 tensor; zeros if absent.
bool read_padding(Op op, int rank, Ints *low, Ints *high);
// A field of an attribute such as #stablehlo.dot<lhs_contracting_dimensions = [1]>. An absent field
// is an empty list.
bool read_field(Op op, const char *name, const char *field, Ints *values);
// The text of an attribute of an unregistered dialect, or NULL.
const char *opaque_text(MlirAttribute attribute);
const char *skip_space(const char *text);
// Steps over `word` and the space around it, if it comes next.
bool accept_word(const char **text, const char *word);
// The first `wanted` outside strings, or the end of the text.
const char *find_unquoted(const char *text, char wanted);
// The last word of an attribute such as #stablehlo<comparison_direction LT>, or "".
const char *enum_word(Op op, const char *name);
// Gives `contraction` the higher of the source op's two precisions. An `algorithm` makes it exact.
void import_precision(Op op, Op contraction);
// Checks that `dims` are below `rank`, distinct and not yet in *mask, and adds them to it.
bool claim_dims(Op op, const char *name, const Ints *dims, int rank, unsigned *mask);
bool check_shape(Importer *im, Op op, const char *what, Shape got, Shape wanted);

// control.c

// Whether the loop's body changes value `index`. JAX also carries those that it only reads.
bool loop_changes(MlirBlock body, Op yield, int index);

// convolution.c

// Reads the dimension numbers as the three terms of an spmd.convolution's equation.
bool read_convolution_terms(Op op, int rank, Term *terms);

// random_draws.c

// The first draw gives the entry function one more argument, which its last result must update.
Convert convert_draw;
void name_draw_state(Op function);

// sizes.c

// The source value as a scalar constant, if the bounds of the sizes decide it. Otherwise NO_VALUE.
Value build_known_constant(Importer *im, Value source);
// The source value as a `type` scalar, if it is a product of variable sizes. Otherwise NO_VALUE.
Value build_known_size(Importer *im, Value source, DType type);

// tuples.c

void flatten_tuples(Program *program);

// asynchronous.c

extern const Converter asynchronous_converters[];
void make_collectives_synchronous(Importer *im);

// manual.c

// Adds an sdy.manual_computation to im->manual, which the caller restores, and stores its own axes.
bool enter_manual_scope(Importer *im, Op op, AxisList *axes);
// Into how many shards the `manual` axes cut each dimension of each operand, or of each result.
bool count_manual_shards(Importer *im, Op op, Side side, const AxisList *manual, Ints *counts);

// replica_groups.c

// Whether the op is a collective among copies of the whole program, as one without a channel is
// outside a manual region. It passes through as a custom op.
bool connects_only_replicas(Importer *im, Op op);

// shardy_ops.c

Convert forward_operand; // for an op that gives back its one operand

// meshes.c

// Shardy's empty and maximal meshes have none.
static inline bool mesh_has_axes(ShardyMesh mesh) {
  return strchr(mesh.axes, '"');
}

// Both weigh the claims of meshes: those of the module, and those that an op's shardings name.
bool declare_meshes(Importer *im);
void note_meshes(Importer *im, Op op);
// Reads `@name` or `mesh<["x"=2]>`.
bool read_mesh(Importer *im, const char **text, MlirLocation location, ShardyMesh *mesh);
// Appends a `list` of the mesh's axes, such as `{"a", ?}`, in terms of the program's mesh.
bool view_axes(Importer *im, ShardyMesh mesh, const char *list, MlirLocation location,
               GString *text);

// shardy.c

// Converts the #sdy.sharding of a `type` value to the #spmd.sharding of its carrier. A null
// attribute stays null, and a token's becomes null.
bool import_sharding(Importer *im, MlirAttribute shardy, MlirType type, MlirLocation location,
                     MlirAttribute *sharding);
// The same for a #sdy.sharding_per_value of the op's operands (SIDE_ARGUMENT) or results.
bool import_shardings(Importer *im, Op op, const char *name, Side side, MlirAttribute *shardings);
// The sharding of a port without an annotation: null, unless a carrier's pairs must stay together.
MlirAttribute open_sharding(Importer *im, MlirType type);
// Constrains *value, which stands for `source`, if the attribute is not null.
bool constrain(Importer *im, MlirAttribute shardy, Value source, Value *value);
// Constrains the converted operands or results, if the op has this #sdy.sharding_per_value.
bool constrain_each(Importer *im, Op op, const char *name, Side side, Value *values);
// Applies the op's own `sdy.sharding` attribute to its converted results.
bool constrain_results(Importer *im, Op op, Value *results);

// bodies.c: what the regions of reduce, scatter and sort compute.

Op body_return(MlirBlock body); // mlirBlockGetTerminator does not find an unregistered one
// How the op's region computes result `index`: a kind of spmd.reduce, "subtract", "set" if it
// returns its second argument, or NULL for anything else.
const char *body_combiner(Op op, int index);
const char *scan_body_combiner(Op op);                   // the same for a chlo.scan of one tensor
const char *collective_body_combiner(Op op, DType type); // for one body that serves all operands
bool body_is_argmax(Op op, bool *smallest);
// Whether a select_and_scatter selects by order, and adds. Under > and <, the last of a tie wins.
bool body_selects_extreme(Op op, bool *smallest, bool *last_wins);

typedef struct {
  int input;
  bool descending;
  bool total_order; // tells the two zeros apart, and NaNs by their sign
} SortKey;

// Stores a comparator's keys, major first and at most one per input. Returns how many, or 0.
int body_sort_keys(MlirBlock body, int inputs, SortKey *keys);

// indexing.c

// Windows in the form that spmd.gather and spmd.scatter take. Windows of 1x64 in a 1000x64 table,
// with 5 starts and a 5x64 result, become one index tensor and an equation like "vd,t->td".
typedef struct {
  Equation equation;
  Value indices[MAX_RANK];
  int count;
} IndexedAccess;

// Casts a start index to i32, or to i64 where it or the dimension's `size` needs that.
Value as_index(Builder *b, Value x, int64_t size);

// lifted.c

// Applies the op's body element by element, and broadcasts what it returns to `shapes`.
bool apply_body(Importer *im, Op op, const Value *arguments, int argument_total,
                const Shape *shapes, int result_total, Value *results);
// Converts a scatter that has some updates, whatever its body computes.
bool scatter_in_rounds(Importer *im, Source *s, const IndexedAccess *access);

// elementwise.c

Convert convert_unary, convert_binary, convert_composition;
// Rows for the ops that are one elementwise op of the dialect.
#define UNARY(name, kind) {name, convert_unary, 1, 1, 0, ELEMENTWISE, kind}
#define BINARY(name, kind) {name, convert_binary, 2, 1, 0, ELEMENTWISE, kind}
// Signed integers that compare as IEEE 754's total order does.
Value build_total_order_key(Builder *b, Value x);

// tensor.c

Value build_reverse(Builder *b, Value x, const Ints *dims);
Value build_strided_slice(Builder *b, Value x, int dim, int64_t start, int64_t step, int64_t count);
// Returns NO_VALUE after reporting, at `op`, a size that is negative or too large.
Value build_padded(Importer *im, Op op, Value x, Value fill, const Ints *low, const Ints *high,
                   const Ints *interior);
// Converts a contraction of two inputs, which have the ranks of their terms.
bool build_contraction(Importer *im, Source *s, const Equation *equation);
// Casts the operands of a contraction to one type. Returns the type to compute a `type` result in.
DType cast_factors(Builder *b, Value *x, Value *y, DType type);
