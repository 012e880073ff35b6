#include "passes/chunk_loss/chunks.h"

#include "lib/memory/storage.h"
#include "lib/ops/build.h"
#include "lib/ops/equation.h"
#include "lib/ops/local.h"
#include "lib/sharding/assignment.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/values.h"
#include "lib/support/threshold.h"
#include "runtime/geometry/util.h"

#define MAX_UNROLLED_CHUNKS threshold("unrolled_chunks", 32)

// A value that the steps take from outside, or that they give.
typedef struct {
  Value whole;
  int dim;     // of the rows, or NO_ROWS in an output that is a sum over them
  Value chunk; // the current one
  Value total; // an input split into outer and inner rows; what the chunks so far made of an output
} Port;

typedef struct {
  Builder b;
  const Head *head;
  const Chunking *chunking;
  GArray *inputs, *outputs; // inputs are only those that have rows
} Chunker;

static Port *port(GArray *ports, guint index) {
  return &g_array_index(ports, Port, index);
}

static Port *find_port(GArray *ports, Value whole, int dim) {
  for (guint i = 0; i < ports->len; i++)
    if (same_value(port(ports, i)->whole, whole) && port(ports, i)->dim == dim)
      return port(ports, i);
  return NULL;
}

static void list_ports(Chunker *c) {
  for (guint i = 0; i < c->head->steps->len; i++) {
    const Step *step = head_step(c->head, i);
    int operands = operand_count(step->op);
    for (int j = 0; j < operands; j++) {
      Port input = {operand(step->op, j), step->row_dims[j]};
      if (input.dim != NO_ROWS && !head_has(c->head, defining_op(input.whole)) &&
          !find_port(c->inputs, input.whole, input.dim))
        g_array_append_val(c->inputs, input);
    }
    for (int j = 0; j < result_count(step->op); j++) {
      Port output = {result(step->op, j), step->row_dims[operands + j]};
      if (is_used_outside(c->head, output.whole))
        g_array_append_val(c->outputs, output);
    }
  }
}

static const Layout *layout_of(const Chunker *c, Value value) {
  return value_layout(c->b.program, value);
}

// Gives a new op's result its layout.
static Value laid(Chunker *c, Value value, const Layout *layout) {
  if (layout_of(c, value) != layout)
    set_result_layouts(c->b.program, defining_op(value), &layout);
  return value;
}

static const Layout *with_inner_rows(const Chunker *c, Value whole, int dim, Part inner) {
  Program *program = c->b.program;
  Layout layout = *layout_of(c, whole);
  layout.dims[dim] = dim_join(
      program, (const DimSharding *[]){c->chunking->outer, dim_from_parts(program, &inner, 1)}, 2);
  return intern_layout(program, &layout);
}

// The layout of `count` of the inner rows, as the steps see them.
static const Layout *merged_layout(const Chunker *c, Value whole, int dim, Size count) {
  return with_inner_rows(c, whole, dim, (Part){count, c->chunking->axes});
}

// The same with the inner rows as a whole dimension of their own, after the port's `dim`.
static const Layout *split_layout(const Chunker *c, const Port *p, Size count) {
  Layout layout = *layout_of(c, p->whole);
  for (int dim = layout.rank++; dim > p->dim; dim--)
    layout.dims[dim] = layout.dims[dim - 1];
  layout.dims[p->dim] = c->chunking->outer;
  layout.dims[p->dim + 1] = whole_dim(c->b.program, count);
  return intern_layout(c->b.program, &layout);
}

static Value reshaped(Chunker *c, Value x, const Layout *layout) {
  return laid(c, build_reshape(&c->b, x, layout_shape(layout)), layout);
}

static Value resharded(Chunker *c, Value x, const Layout *layout) {
  return build_reshard(&c->b, x, layout, "the loss takes unevenly sharded tokens in chunks");
}

// These two take `count` of a port's inner rows from one of those layouts to the other.
static Value split(Chunker *c, Value x, const Port *p, Size count) {
  x = resharded(c, x, with_inner_rows(c, p->whole, p->dim, (Part){count}));
  return reshaped(c, x, split_layout(c, p, count));
}

static Value merged(Chunker *c, Value x, const Port *p, Size count) {
  x = reshaped(c, x, with_inner_rows(c, p->whole, p->dim, (Part){count}));
  return resharded(c, x, merged_layout(c, p->whole, p->dim, count));
}

static Value cast(Chunker *c, Value x, DType type) {
  return laid(c, build_cast(&c->b, x, type), layout_retyped(c->b.program, layout_of(c, x), type));
}

static Value zeros(Chunker *c, const Layout *layout) {
  Program *program = c->b.program;
  const Layout *scalar = layout_with_pending(program, whole_layout(program, &(Shape){layout->type}),
                                             layout->combiner, &layout->pending);
  Value zero = build_reshard(&c->b, build_scalar(&c->b, layout->type, 0), scalar, NULL);
  return laid(c, build_broadcast(&c->b, zero, layout_shape(layout)), layout);
}

static DType sum_type(const Chunker *c, Value whole) {
  // The first chunks' sum could exceed the range of f16 where the total does not.
  DType type = dtype_of(whole);
  return type == SHARDC_F16 || (c->chunking->wide_sums && type == SHARDC_BF16) ? SHARDC_F32 : type;
}

// x with zeros in the rows that `is_real`, a vector over a run, leaves out.
static Value without_filler(Chunker *c, Value x, const Port *p, Value is_real) {
  Program *program = c->b.program;
  Layout apart = *split_layout(c, p, c->chunking->run);
  Value column =
      build_reshape(&c->b, is_real, shape_reduced(layout_shape(&apart), ~(2U << p->dim), true));
  Layout mask = *layout_of(c, column), scalar = {apart.type, 0, apart.combiner, apart.pending};
  mask.dims[p->dim + 1] = apart.dims[p->dim + 1] =
      dim_from_parts(program, &(Part){c->chunking->run, c->chunking->axes}, 1);
  const Layout *layout = intern_layout(program, &apart);
  column = resharded(c, column, intern_layout(program, &mask));
  x = reshaped(c, x, layout);
  Value kept = build_where(&c->b, column, x, zeros(c, intern_layout(program, &scalar)));
  return reshaped(c, laid(c, kept, layout), merged_layout(c, p->whole, p->dim, c->chunking->run));
}

// One operand in which a sum over the rows is linear is enough to mask: the smallest.
static void mask_filler(Chunker *c, const Step *step, Value *operands, Value is_real) {
  uint32_t linear = op_rule(c->b.program, step->op)->separately;
  int best = 0;
  int64_t least = INT64_MAX;
  for (int i = 0; i < operand_count(step->op); i++) {
    int64_t bytes = most_bytes(c->b.program, operands[i]);
    if (linear & operand_bit(i) && step->row_dims[i] != NO_ROWS && bytes < least) {
      best = i;
      least = bytes;
    }
  }
  Port source = {operand(step->op, best), step->row_dims[best]};
  operands[best] = without_filler(c, operands[best], &source, is_real);
}

static void build_step(Chunker *c, const Step *step, Size count, Value is_real,
                       GHashTable *chunks) {
  Op op = step->op;
  int inputs = operand_count(op);
  Value operands[MAX_STEP_TENSORS];
  Shape shapes[MAX_STEP_TENSORS];
  const Layout *layouts[MAX_STEP_TENSORS];
  for (int i = 0; i < inputs; i++) {
    Value whole = operand(op, i), inner = {g_hash_table_lookup(chunks, whole.ptr)};
    const Port *input = find_port(c->inputs, whole, step->row_dims[i]);
    operands[i] = inner.ptr ? inner : input ? input->chunk : whole;
  }
  for (int i = 0; i < result_count(op); i++) {
    Value whole = result(op, i);
    int dim = step->row_dims[inputs + i];
    layouts[i] = dim != NO_ROWS ? merged_layout(c, whole, dim, count) : layout_of(c, whole);
    if (dim == NO_ROWS && op_kind(op) == OP_EINSUM)
      layouts[i] = layout_retyped(c->b.program, layouts[i], sum_type(c, whole));
    shapes[i] = layout_shape(layouts[i]);
  }
  if (is_real.ptr && step->row_dims[inputs] == NO_ROWS)
    mask_filler(c, step, operands, is_real);
  Op copy = rebuild_op(&c->b, op, operands, inputs, shapes);
  set_result_layouts(c->b.program, copy, layouts);
  for (int i = 0; i < result_count(op); i++)
    g_hash_table_insert(chunks, (void *)result(op, i).ptr, (void *)result(copy, i).ptr);
}

// From the inputs' chunks, which are split, to the outputs'. It also adds to the sums' totals.
static void build_chunk(Chunker *c, Size count, Value is_real) {
  for (guint i = 0; i < c->inputs->len; i++) {
    Port *input = port(c->inputs, i);
    input->chunk = merged(c, input->chunk, input, count);
  }
  g_autoptr(GHashTable) chunks = g_hash_table_new(NULL, NULL);
  for (guint i = 0; i < c->head->steps->len; i++)
    build_step(c, head_step(c->head, i), count, is_real, chunks);
  for (guint i = 0; i < c->outputs->len; i++) {
    Port *output = port(c->outputs, i);
    Value chunk = {g_hash_table_lookup(chunks, output->whole.ptr)};
    if (output->dim != NO_ROWS) {
      output->chunk = split(c, chunk, output, count);
      continue;
    }
    chunk = cast(c, chunk, sum_type(c, output->whole));
    output->total = output->total.ptr ? laid(c, build_binary(&c->b, OP_ADD, output->total, chunk),
                                             layout_of(c, chunk))
                                      : chunk;
  }
}

// An op that returns values like its operands.
static Op build_carrier(Chunker *c, OpKind kind, const Value *values, int count, int regions) {
  g_autofree MlirType *types = g_new(MlirType, count);
  g_autofree const Layout **layouts = g_new(const Layout *, count);
  for (int i = 0; i < count; i++) {
    types[i] = mlirValueGetType(values[i]);
    layouts[i] = layout_of(c, values[i]);
  }
  Op op = build_named(&c->b, kind_name(kind), values, count, types, count, NO_ATTRS, regions);
  set_result_layouts(c->b.program, op, layouts);
  for (int i = 0; i < regions; i++) {
    g_autofree MlirLocation *locations = g_new(MlirLocation, count);
    for (int j = 0; j < count; j++)
      locations[j] = c->b.location;
    mlirRegionAppendOwnedBlock(mlirOperationGetRegion(op, i),
                               mlirBlockCreate(count, types, locations));
  }
  return op;
}

// Makes the next chunk wait for the last one. Otherwise the chunks' collectives, being independent,
// would be launched as one, for which all logits must exist at once.
static void separate_chunks(Chunker *c) {
  guint count = c->inputs->len + c->outputs->len;
  g_autofree Value **places = g_new(Value *, count);
  g_autofree Value *values = g_new(Value, count);
  for (guint i = 0; i < count; i++) {
    Port *p = i < c->inputs->len ? port(c->inputs, i) : port(c->outputs, i - c->inputs->len);
    places[i] = p->dim == NO_ROWS ? &p->total : &p->chunk;
    values[i] = *places[i];
  }
  Op barrier = build_carrier(c, OP_BARRIER, values, (int)count, 0);
  for (guint i = 0; i < count; i++)
    *places[i] = result(barrier, (int)i);
}

static void build_sequence(Chunker *c, int count) {
  int64_t inner = c->chunking->inner, run = c->chunking->run;
  g_autofree Value *pieces = g_new(Value, c->outputs->len * count); // by output, then chunk
  for (int index = 0; index <= count; index++) {
    int64_t start = index * run, taken = MIN(run, inner - start);
    for (guint i = 0; index < count && i < c->inputs->len; i++) {
      Port *input = port(c->inputs, i);
      input->chunk = laid(c, build_slice(&c->b, input->total, input->dim + 1, start, taken),
                          split_layout(c, input, taken));
    }
    if (index > 0 && index < count)
      separate_chunks(c);
    for (guint i = 0; index > 0 && i < c->outputs->len; i++)
      pieces[i * count + index - 1] = port(c->outputs, i)->chunk;
    if (index < count)
      build_chunk(c, taken, NO_VALUE);
  }
  for (guint i = 0; i < c->outputs->len; i++) {
    Port *output = port(c->outputs, i);
    if (output->dim != NO_ROWS)
      output->total = laid(c, build_concatenate(&c->b, pieces + i * count, count, output->dim + 1),
                           split_layout(c, output, inner));
  }
}

// The equation that looks up the inner rows of a split port.
static const char *lookup_equation(const Chunker *c, const Port *p) {
  Equation equation = lookup_along(rank_of(p->whole) + 1, p->dim + 1);
  return equation_text(c->b.program, &equation);
}

// Stores the next start, and the new totals.
static void build_round(Chunker *c, Value start, Value end, Value *yielded) {
  Builder *b = &c->b;
  MlirContext context = b->program->context;
  int64_t run = c->chunking->run;
  Value rows = build_binary(b, OP_ADD, build_iota(b, (Shape){SHARDC_I64, 1, {run}}, 0), start);
  Value read = build_binary(b, OP_MIN, rows, build_with_scalar(b, OP_SUB, end, 1));
  for (guint i = 0; i < c->inputs->len; i++) {
    Port *input = port(c->inputs, i);
    input->chunk =
        laid(c, build_gather(b, lookup_equation(c, input), input->total, VALUES(read), "zero"),
             split_layout(c, input, run));
  }
  build_chunk(c, run, build_compare(b, "lt", rows, end));
  yielded[0] = build_with_scalar(b, OP_ADD, start, (double)run);
  for (guint i = 0; i < c->outputs->len; i++) {
    Port *output = port(c->outputs, i);
    const Layout *layout = layout_of(c, output->total);
    yielded[i + 1] =
        output->dim == NO_ROWS
            ? output->total
            : laid(c,
                   build(b, OP_SCATTER, VALUES(output->total, output->chunk, rows),
                         layout_shape(layout),
                         ATTRS({"kind", string_attr(context, "set")},
                               {"equation", string_attr(context, lookup_equation(c, output))},
                               {"out_of_range", string_attr(context, "drop")})),
                   layout);
  }
}

static void build_loop(Chunker *c) {
  Builder *b = &c->b, outside = *b;
  int count = (int)c->outputs->len + 1;
  g_autofree Value *carried = g_new(Value, count);
  Value end = build_size(b, SHARDC_I64, c->chunking->inner);
  carried[0] = build_integer(b, SHARDC_I64, 0);
  for (int i = 1; i < count; i++) {
    const Port *output = port(c->outputs, i - 1);
    carried[i] =
        zeros(c, output->dim != NO_ROWS ? split_layout(c, output, c->chunking->inner)
                                        : layout_retyped(c->b.program, layout_of(c, output->whole),
                                                         sum_type(c, output->whole)));
  }
  Op loop = build_carrier(c, OP_WHILE, carried, count, 2);

  *b = (Builder){b->program, op_block(loop, 0), NO_OP, b->location};
  Value more = build_compare(b, "lt", mlirBlockGetArgument(b->block, 0), end);
  build_op(b, OP_YIELD, VALUES(more), NULL, 0, NO_ATTRS);

  b->block = op_block(loop, 1);
  for (int i = 1; i < count; i++)
    port(c->outputs, i - 1)->total = mlirBlockGetArgument(b->block, i);
  build_round(c, mlirBlockGetArgument(b->block, 0), end, carried);
  build_op(b, OP_YIELD, carried, count, NULL, 0, NO_ATTRS);

  *b = outside;
  for (int i = 1; i < count; i++)
    port(c->outputs, i - 1)->total = result(loop, i);
}

void build_chunks(const Head *head, const Chunking *chunking) {
  g_autoptr(GArray) inputs = g_array_new(false, false, sizeof(Port));
  g_autoptr(GArray) outputs = g_array_new(false, false, sizeof(Port));
  Op last = head_step(head, head->steps->len - 1)->op;
  Chunker c = {builder_before(head->program, last), head, chunking, inputs, outputs};
  c.b.location = mlirOperationGetLocation(head->matmul);
  for (guint i = head->followers->len; i-- > 0;)
    mlirOperationMoveAfter(g_array_index(head->followers, Op, i), last);
  list_ports(&c);
  for (guint i = 0; i < inputs->len; i++) {
    Port *input = port(inputs, i);
    input->total = split(&c, input->whole, input, chunking->inner);
  }

  int64_t count = divide_up(size_constant(chunking->inner), chunking->run);
  if (size_symbols(chunking->inner) || count > MAX_UNROLLED_CHUNKS)
    build_loop(&c);
  else
    build_sequence(&c, (int)count);

  for (guint i = 0; i < outputs->len; i++) {
    const Port *output = port(outputs, i);
    mlirValueReplaceAllUsesOfWith(
        output->whole, output->dim == NO_ROWS ? cast(&c, output->total, dtype_of(output->whole))
                                              : merged(&c, output->total, output, chunking->inner));
  }
  for (guint i = head->steps->len; i-- > 0;)
    mlirOperationDestroy(head_step(head, i)->op);
}
