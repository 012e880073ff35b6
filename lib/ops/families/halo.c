// Ops by which a rank reads its neighbours' elements: halo, splice and variable_splice.
#include "lib/ir/symbols.h"
#include "lib/kernel/body.h"
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/splice.h"
#include "lib/sharding/halos.h"
#include "lib/sharding/layouts.h"

static bool is_inserted(Program *program, Op op) {
  return program->stage >= STAGE_COLLECTIVES ||
         op_error(op, "stands only after --spmd-insert-collectives");
}

static bool verify_halo(Program *program, Op op) {
  if (!is_inserted(program, op))
    return false;
  if (operand_count(op) != result_count(op) || result_count(op) == 0)
    return op_error(op, "must have one result per operand");
  unsigned crossed = 0;
  for (int i = 0; i < result_count(op); i++) {
    Exchange exchange = op_exchange(program, op, i);
    if (!exchange.halo || !halo_is_valid(&exchange))
      return op_error(op, "has no halo that takes operand %d to its result", i);
    crossed |= exchange_axes(&program->mesh, &exchange);
  }
  return attr(op, "axes").ptr == axis_names_attr(program, crossed).ptr ||
         op_error(op, "must name the axes that shard its halos' dimensions, in the mesh's order");
}

// Whether `count` indices, from `first` and `step` apart, lie within a member's share.
static bool lies_within(const DimSharding *dim, int member, int64_t first, int64_t count,
                        int64_t step) {
  double size = (double)member_span(dim->parts, dim->parts[0].size, member).count;
  double last = (double)first + ((double)count - 1) * (double)step;
  return count == 0 ||
         (count > 0 && first >= 0 && (double)first < size && last >= 0 && last < size);
}

static bool has_members(const DimSharding *dim, int members) {
  return dim->count == 1 && !size_symbols(dim_size(dim)) &&
         axes_ranks(&dim->parts[0].axes) == members;
}

static bool source_fits(Program *program, const Splice *splice, const SpliceSource *source,
                        const Layout *layout) {
  const Layout *own = value_layout(program, source->value);
  if (own->type != layout->type || own->rank != layout->rank || source->period < 1 ||
      !source->step || differing_dims(own, layout) & ~(1U << splice->dim) ||
      !(has_members(own->dims[splice->dim], splice->members) ||
        has_members(own->dims[splice->dim], 1)))
    return false;
  bool is_read = false;
  for (int member = 0; member < splice->members; member++) {
    SpliceRun run = source->runs[member];
    is_read |= run.count > 0;
    if (!lies_within(layout->dims[splice->dim], member, run.first, run.count, source->period) ||
        !lies_within(own->dims[splice->dim], member, run.offset, run.count, source->step))
      return false;
  }
  return is_read;
}

static bool verify_splice(Program *program, Op op) {
  if (!is_inserted(program, op))
    return false;
  const Layout *layout = value_layout(program, result(op, 0));
  int64_t dim = attr_int(op, "dim", 0);
  if (dim < 0 || dim >= layout->rank || rank_of(operand(op, 0)) ||
      dtype_of(operand(op, 0)) != layout->type)
    return op_error(op, "needs a dimension of its result, and a scalar of its type");
  int members = axes_ranks(&layout->dims[dim]->parts[0].axes);
  g_auto(Splice) splice = read_splice(op, members);
  if (!splice.sources->len || !has_members(layout->dims[dim], members))
    return op_error(op, "needs a constant table, a period and a step for its sources");
  FOR_EACH_ITEM(SpliceSource, source, splice.sources) {
    if (!source_fits(program, &splice, source, layout))
      return op_error(op, "has a source whose runs do not fit it and the result");
  }
  return true;
}

// A field of this rank's run. It is a constant where the ranks agree, as they do on even shards.
static Scalar run_field(Body *body, Op op, const Splice *splice, int source, size_t field) {
  const SpliceRun *runs = g_array_index(splice->sources, SpliceSource, source).runs, *known = NULL;
  bool is_constant = true;
  for (const SpliceRun *run = runs; run < runs + splice->members; run++) {
    if (!run->count && field != offsetof(SpliceRun, count))
      continue;
    is_constant &=
        !known || G_STRUCT_MEMBER(int64_t, run, field) == G_STRUCT_MEMBER(int64_t, known, field);
    known = run;
  }
  if (is_constant)
    return integer(body, I64, known ? G_STRUCT_MEMBER(int64_t, known, field) : 0);
  const AxisList *axes = &result_layout(body, op)->dims[splice->dim]->parts[0].axes;
  size_t row_length = splice->sources->len * sizeof(SpliceRun) / sizeof(int64_t);
  size_t column = (source * sizeof(SpliceRun) + field) / sizeof(int64_t);
  Scalar member = part_start(body, &(Part){splice->members, *axes});
  Scalar at = binary_with(body, S_ADD, binary_with(body, S_MUL, member, (double)row_length),
                          (double)column);
  return element(body, operand(op, 1), digit(body, at, value_extent(body->program, operand(op, 1))),
                 NULL);
}

static Scalar splice_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op);
  int dim = attr_dim(op, layout->rank);
  g_auto(Splice) splice = read_splice(op, axes_ranks(&layout->dims[dim]->parts[0].axes));
  Coordinates coordinates = position_split(body, position, layout, around_each(1U << dim));
  Scalar place = position_offset(body, coordinates.at[dim]);
  Scalar value = element(body, splice.background, NULL, guard);
  for (int i = 0; i < (int)splice.sources->len; i++) {
    const SpliceSource *source = &g_array_index(splice.sources, SpliceSource, i);
    Scalar index =
        binary(body, S_SUB, place, run_field(body, op, &splice, i, offsetof(SpliceRun, first)));
    Scalar inside = NULL;
    if (source->period > 1) {
      Scalar period = integer(body, I64, source->period);
      inside = compare_with(body, EQ, binary(body, S_UREM, index, period), 0);
      index = binary(body, S_UDIV, index, period);
    }
    Scalar count = run_field(body, op, &splice, i, offsetof(SpliceRun, count));
    inside = both(body, inside, compare(body, ULT, index, count));
    index = binary(body, S_ADD, binary(body, S_MUL, index, integer(body, I64, source->step)),
                   run_field(body, op, &splice, i, offsetof(SpliceRun, offset)));
    coordinates.at[dim] =
        digit(body, index,
              dims_extent(body->program, value_layout(body->program, source->value), 1U << dim));
    Scalar x = element(body, source->value, coordinates_join(body, &coordinates),
                       both(body, guard, inside));
    value = choose(body, inside, x, value);
  }
  return value;
}

static void localize_splice(LocalOp *l) {
  const Part *part = local_result_layout(l, 0)->dims[attr_int(l->op, "dim", 0)]->parts;
  g_auto(Splice) splice = read_splice(l->op, axes_ranks(&part->axes));
  Shape shape = result_shape(l->b, l->op, 0);
  l->results[0] = shape_elements(&shape) ? build_local_splice(l->b, l->positions, &splice, part)
                                         : build_full(l->b, shape, 0);
}

// A splice along a variable size. No constant table can hold its runs, so the kernel computes them.

static bool is_alike_but_along(const Layout *a, const Layout *b, int dim) {
  return a->type == b->type && a->rank == b->rank && !(differing_dims(a, b) & ~(1U << dim)) &&
         a->dims[dim]->count == 1;
}

static bool is_margin(Program *program, const Layout *margin, const Layout *layout, int dim,
                      int64_t size) {
  return margin->rank ? is_alike_but_along(margin, layout, dim) && size > 0 &&
                            margin->dims[dim] == whole_dim(program, size)
                      : margin->type == layout->type;
}

static bool verify_variable_splice(Program *program, Op op) {
  if (!is_inserted(program, op))
    return false;
  const Layout *layout = value_layout(program, result(op, 0)), *inputs[VARIABLE_SPLICE_OPERANDS];
  for (int i = 0; i < VARIABLE_SPLICE_OPERANDS; i++)
    inputs[i] = value_layout(program, operand(op, i));
  int64_t dim = attr_int(op, "dim", 0), low = attr_int(op, "low", 0);
  const Layout *shard = inputs[SPLICED_SHARD];
  if (dim < 0 || dim >= layout->rank || layout->dims[dim]->count != 1 ||
      !is_alike_but_along(shard, layout, (int)dim))
    return op_error(op, "needs a dimension of its result, and a shard that differs in no other");
  const Part *to = layout->dims[dim]->parts, *from = shard->dims[dim]->parts;
  if (!size_symbols(from->size) || !stay_equally_apart(program, to->size, from->size) ||
      !axes_equal(&to->axes, &from->axes))
    return op_error(op, "needs variable sizes that stay equally apart, and are sharded alike");
  int64_t growth = size_difference(program, to->size, from->size);
  Halo halo = {dim, 1, {{growth, {1, 1, 1, 1, low}}}};
  return (halo_is_valid(&(Exchange){COLLECTIVE_HALO, shard, inputs[SPLICED_HALO], .halo = &halo}) &&
          is_margin(program, inputs[MARGIN_BEFORE], layout, (int)dim, low) &&
          is_margin(program, inputs[MARGIN_AFTER], layout, (int)dim, growth - low)) ||
         op_error(op, "has a halo or a margin that does not fit its shift");
}

// An operand's element at `index` along the op's dimension. A scalar has only one.
static Scalar spliced_element(Body *body, Op op, int source, Coordinates coordinates, Scalar index,
                              Scalar guard) {
  const Layout *layout = value_layout(body->program, operand(op, source));
  if (!layout->rank)
    return element(body, operand(op, source), NULL, guard);
  int dim = attr_dim(op, layout->rank);
  coordinates.at[dim] = digit(body, index, dims_extent(body->program, layout, 1U << dim));
  return element(body, operand(op, source), coordinates_join(body, &coordinates), guard);
}

static Scalar variable_splice_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op);
  int dim = attr_dim(op, layout->rank);
  const DimSharding *shard = value_layout(body->program, operand(op, SPLICED_SHARD))->dims[dim];
  Coordinates at = position_split(body, position, layout, around_each(1U << dim));
  Scalar low = integer(body, I64, attr_int(op, "low", 0)), size = whole_size(body, shard);
  Scalar first = binary(body, S_SUB, part_start(body, layout->dims[dim]->parts), low);
  Scalar index = binary(body, S_ADD, first, position_offset(body, at.at[dim]));
  Scalar start = part_start(body, shard->parts);
  Scalar count = extent_value(body, dim_extent(body->program, shard));

  // The halo has what this rank reads, in order, but for the elements of its own shard.
  first = binary_with(body, S_MAX, first, 0);
  Scalar own_read =
      binary(body, S_SUB, binary(body, S_ADD, start, count), binary(body, S_MAX, start, first));
  Scalar skipped = choose(body, compare(body, LT, index, start), integer(body, I64, 0),
                          binary_with(body, S_MAX, own_read, 0));
  Scalar local = binary(body, S_SUB, index, start);
  const struct {
    Scalar index, holds;
  } sources[] = {
      [MARGIN_BEFORE] = {binary(body, S_ADD, index, low), compare_with(body, LT, index, 0)},
      [SPLICED_SHARD] = {local, compare(body, ULT, local, count)},
      [SPLICED_HALO] = {binary(body, S_SUB, binary(body, S_SUB, index, first), skipped),
                        both(body, compare(body, ULT, index, size),
                             binary(body, S_OR, compare_with(body, LT, local, 0),
                                    compare(body, GE, local, count)))},
      [MARGIN_AFTER] = {binary(body, S_SUB, index, size), compare(body, GE, index, size)}};
  Scalar value = NULL;
  for (int i = 0; i < VARIABLE_SPLICE_OPERANDS; i++) {
    Scalar x =
        spliced_element(body, op, i, at, sources[i].index, both(body, guard, sources[i].holds));
    value = value ? choose(body, sources[i].holds, x, value) : x;
  }
  return value;
}

const OpInfo halo_ops[] = {
    {OP_HALO, TRAIT_COLLECTIVE | TRAIT_SELECTS, LOWER_RUNTIME, .verify = verify_halo,
     .collective = COLLECTIVE_HALO},
    {OP_SPLICE, 0, LOWER_GENERATED, .verify = verify_splice, .localize = localize_splice,
     GENERATOR(ROLE_INDEX, .element = splice_element)},
    {OP_VARIABLE_SPLICE, 0, LOWER_GENERATED, .verify = verify_variable_splice,
     GENERATOR(ROLE_INDEX, .element = variable_splice_element)},
    {0},
};
