// StableHLO's collectives, inside a manual region. Each becomes the spmd.group_* op over the axes
// that its groups form.
#include "lib/ops/gradient.h"
#include "lib/ops/grouped.h"
#include "lib/ops/manual.h"
#include "lib/ops/positions.h"
#include "lib/sharding/layouts.h"
#include "passes/import/replica_groups.h"

static int64_t *no_sources(int count) {
  int64_t *sources = g_new(int64_t, count);
  for (int i = 0; i < count; i++)
    sources[i] = -1;
  return sources;
}

// Whether the members at every place along `axis` do the same, and send nothing along it.
static bool leaves_alone(const AxisList *axes, const int64_t *sources, Axis axis) {
  for (int member = 0; member < axes_ranks(axes); member++) {
    int rank = axes_member(axes, 0, member), offset = axis_coordinate(axis, rank) * axis.stride;
    int64_t model = sources[axes_position(axes, rank - offset)], source = sources[member];
    if (MIN(model, source) < 0
            ? model != source
            : axis_coordinate(axis, axes_member(axes, 0, (int)model)) != 0 ||
                  axes_member(axes, 0, (int)model) + offset != axes_member(axes, 0, (int)source))
      return false;
  }
  return true;
}

// A permute among the positions of `scope`, over only the axes that it depends on.
static Value build_permute(Builder *b, Value x, const AxisList *scope, const int64_t *sources) {
  AxisList axes = {0};
  for (int i = 0; i < scope->count; i++)
    if (!leaves_alone(scope, sources, scope->axes[i]))
      axes_append(&axes, scope->axes[i]);
  g_autofree int64_t *narrowed = g_new(int64_t, axes_ranks(&axes));
  for (int member = 0; member < axes_ranks(&axes); member++) {
    int64_t source = sources[axes_position(scope, axes_member(&axes, 0, member))];
    narrowed[member] = source < 0 ? -1 : axes_position(&axes, axes_member(scope, 0, (int)source));
  }
  return build_group_permute(b, x, &axes, narrowed);
}

static bool convert_permute(Importer *im, Source *s) {
  g_auto(ReplicaGroups) pairs = {0};
  if (!check_results_like_operands(s->op) ||
      !read_replica_groups(im, s->op, attr(s->op, "source_target_pairs"), true, &pairs))
    return false;
  g_autofree int64_t *sources = no_sources(axes_ranks(&pairs.scope));
  for (int pair = 0; pair < pairs.count; pair++)
    sources[group_members(&pairs, pair)[1]] = group_members(&pairs, pair)[0];
  for (int i = 0; i < s->count; i++)
    s->results[i] = build_permute(im->b, s->inputs[i], &pairs.scope, sources);
  return true;
}

// In each round the members that have the first one's tensor hand it to as many others.
static Value build_group_broadcast(Builder *b, Value x, const ReplicaGroups *groups) {
  int total = axes_ranks(&groups->scope);
  g_autofree int64_t *flags = g_new0(int64_t, total);
  for (int group = 0; group < groups->count; group++)
    flags[group_members(groups, group)[0]] = true;
  x = kept_where(b, build_member_value(b, SHARDC_I1, &groups->scope, flags), x);
  for (int holders = 1; holders < groups->size; holders *= 2) {
    g_autofree int64_t *sources = no_sources(total);
    for (int group = 0; group < groups->count; group++) {
      const int *members = group_members(groups, group);
      for (int i = holders; i < MIN(2 * holders, groups->size) && members[i] >= 0; i++)
        sources[members[i]] = members[i - holders];
    }
    for (int position = 0; position < total; position++)
      flags[position] = sources[position] >= 0;
    x = build_where(b, build_member_value(b, SHARDC_I1, &groups->scope, flags),
                    build_permute(b, x, &groups->scope, sources), x);
  }
  return x;
}

static bool convert_broadcast(Importer *im, Source *s) {
  g_auto(ReplicaGroups) groups = {0};
  if (!check_results_like_operands(s->op) ||
      !read_replica_groups(im, s->op, attr(s->op, "replica_groups"), false, &groups))
    return false;
  for (int i = 0; i < s->count; i++)
    s->results[i] = build_group_broadcast(im->b, s->inputs[i], &groups);
  return true;
}

// ---- Groups of one size

// Groups that are no axes, such as [0, 3] and [1, 2], are made into some: a permute brings each
// group's tensors to neighbouring ranks, and another takes the results back.
typedef struct {
  AxisList scope, axes;
  int64_t *there, *back; // the sources of the two permutes, or NULL
} Arrangement;

static void arrangement_clear(Arrangement *arrangement) {
  g_free(arrangement->there);
  g_free(arrangement->back);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Arrangement, arrangement_clear)

static bool are_in_mesh_order(const AxisList *axes) {
  for (int i = 1; i < axes->count; i++)
    if (axes->axes[i].stride > axes->axes[i - 1].stride)
      return false;
  return true;
}

// A ragged all-to-all takes its axes only in the order of the mesh.
static Arrangement arrange(const Mesh *mesh, Op op, const ReplicaGroups *groups) {
  Arrangement a = {groups->scope};
  bool is_ragged = attr_is(op, "call_target_name", "ragged_all_to_all");
  if (find_group_axes(mesh, groups, &a.axes) && (!is_ragged || are_in_mesh_order(&a.axes)))
    return a;
  a.axes = (AxisList){0};
  AxisList others = a.scope;
  for (int i = a.scope.count - 1, rest = groups->size; i >= 0; i--) {
    Axis piece = {a.scope.axes[i].stride, size_gcd(rest, a.scope.axes[i].size)};
    rest /= piece.size;
    if (piece.size > 1 && axes_remove(&others, piece))
      axes_add(mesh, &a.axes, piece);
  }
  a.there = g_new(int64_t, axes_ranks(&a.scope));
  a.back = g_new(int64_t, axes_ranks(&a.scope));
  for (int group = 0; group < groups->count; group++)
    for (int i = 0; i < groups->size; i++) {
      int place = axes_position(&a.scope, axes_member(&a.axes, axes_member(&others, 0, group), i));
      a.there[place] = group_members(groups, group)[i];
      a.back[a.there[place]] = place;
    }
  return a;
}

static Value moved(Builder *b, const Arrangement *a, const int64_t *sources, Value x) {
  return sources ? build_permute(b, x, &a->scope, sources) : x;
}

static bool arrange_lists(Importer *im, Source *s, MlirAttribute lists, Arrangement *arrangement) {
  g_auto(ReplicaGroups) groups = {0};
  if (!read_replica_groups(im, s->op, lists, false, &groups))
    return false;
  if (!groups_are_even(&groups))
    return op_error(s->op, "needs groups of one size that list every device");
  *arrangement = arrange(&im->b->program->mesh, s->op, &groups);
  return true;
}

static bool read_arrangement(Importer *im, Source *s, Arrangement *arrangement) {
  if (s->count != result_count(s->op))
    return op_error(s->op, "needs one result for each operand");
  return arrange_lists(im, s, attr(s->op, "replica_groups"), arrangement);
}

static bool read_split_dim(Importer *im, Source *s, const char *name, int index, int members,
                           int *dim) {
  if (!read_dim(s->op, name, rank_of(operand(s->op, index)), dim))
    return false;
  return size_divides(members, source_shape(im, operand(s->op, index)).dims[*dim]) ||
         op_error(s->op, "cannot split dimension %d into %d blocks", *dim, members);
}

static bool convert_all_gather(Importer *im, Source *s) {
  g_auto(Arrangement) a = {0};
  if (!read_arrangement(im, s, &a))
    return false;
  for (int i = 0, dim; i < s->count; i++) {
    if (!read_dim(s->op, "all_gather_dim", rank_of(operand(s->op, i)), &dim))
      return false;
    Value x = moved(im->b, &a, a.there, s->inputs[i]);
    s->results[i] = moved(im->b, &a, a.back, build_group_all_gather(im->b, x, &a.axes, dim));
  }
  return true;
}

static bool convert_all_to_all(Importer *im, Source *s) {
  g_auto(Arrangement) a = {0};
  if (!read_arrangement(im, s, &a))
    return false;
  for (int i = 0; i < s->count; i++) {
    GroupDims dims;
    if (!read_split_dim(im, s, "split_dimension", i, axes_ranks(&a.axes), &dims.split) ||
        !read_dim(s->op, "concat_dimension", rank_of(operand(s->op, i)), &dims.joined))
      return false;
    Value x = moved(im->b, &a, a.there, s->inputs[i]);
    s->results[i] = moved(im->b, &a, a.back, build_group_all_to_all(im->b, x, &a.axes, dims));
  }
  return true;
}

// ---- jax.lax.ragged_all_to_all

// Where each of `count` packed rows lies, if runs of these sizes start at `offsets`; -1 after them.
static Value build_run_places(Builder *b, Value offsets, Value sizes, Size count) {
  Shape shape = shape_of(b->program, sizes);
  Value runs = build_groups_of_runs(b, sizes, count).indices;
  Value ends = build(b, OP_SCAN, VALUES(sizes), shape,
                     ATTRS(text_attr(b, "kind", "sum"), number_attr(b, "dim", 0)));
  Value shifts =
      build_gather(b, "g,r->r", minus(b, offsets, minus(b, ends, sizes)), &runs, 1, "zero");
  return build_where(b, compared(b, runs, "lt", (double)shape.dims[0]),
                     plus(b, shifts, build_iota(b, shape_of(b->program, runs), 0)),
                     build_integer(b, SHARDC_I32, -1));
}

// Its runs of rows may lie anywhere and overlap, so they are packed first and put in place after.
static bool convert_ragged_all_to_all(Importer *im, Source *s) {
  enum { ROWS, OUTPUT, INPUT_OFFSETS, SEND_SIZES, OUTPUT_OFFSETS, RECEIVE_SIZES, INPUTS };
  Builder *b = im->b;
  MlirAttribute config = attr(s->op, "backend_config");
  if (!config.ptr || !mlirAttributeIsADictionary(config))
    return malformed(s->op, "backend_config");
  g_auto(Arrangement) a = {0};
  if (!arrange_lists(im, s, mlirDictionaryAttrGetElementByName(config, ref("replica_groups")), &a))
    return false;
  int members = axes_ranks(&a.axes);
  Shape rows = shape_of(b->program, s->inputs[ROWS]),
        output = shape_of(b->program, s->inputs[OUTPUT]);
  Shape runs = shape_of(b->program, s->inputs[SEND_SIZES]), packed = output;
  packed.dims[0] = rows.dims[0];
  bool fits = rows.rank > 0 && same_dims(&rows, &packed) && rows.type == output.type &&
              runs.rank == 1 && runs.dims[0] > 0 && runs.dims[0] % members == 0;
  Value in[INPUTS];
  for (int i = 0; i < INPUTS && fits; i++) {
    Shape shape = shape_of(b->program, s->inputs[i]);
    fits = i <= OUTPUT || (same_dims(&shape, &runs) && !dtype_is_float(shape.type));
    in[i] =
        moved(b, &a, a.there, i <= OUTPUT ? s->inputs[i] : build_cast(b, s->inputs[i], SHARDC_I32));
  }
  if (!fits)
    return op_error(s->op,
                    "needs rows of one shape, and as many offsets and sizes for each device");
  Size each = runs.dims[0] / members;
  Equation lookup = lookup_along(rows.rank, 0);
  Value sent = build_run_places(b, in[INPUT_OFFSETS], in[SEND_SIZES],
                                members * MIN(each * rows.dims[0], output.dims[0]));
  Value x = build_gather(b, equation_text(b->program, &lookup), in[ROWS], &sent, 1, "zero");
  Value sizes = build_reshape(b, in[SEND_SIZES], (Shape){SHARDC_I32, 2, {members, each}});
  sizes = build_group_all_gather(b, build_reduce(b, "sum", sizes, 1U << 1, false), &a.axes, 0);
  x = build(b, OP_RAGGED_ALL_TO_ALL, VALUES(x, sizes), output,
            ATTRS({"axes", group_attr(b->program, &a.axes)},
                  number_attr(b, "balanced_rows", MIN(rows.dims[0], output.dims[0]))));
  Value offsets = build_group_all_to_all(b, in[OUTPUT_OFFSETS], &a.axes, (GroupDims){0, 0});
  Value places = build_run_places(b, offsets, in[RECEIVE_SIZES], output.dims[0]);
  x = build_scatter(b, "set", &lookup, in[OUTPUT], x, &places, 1, "drop");
  s->results[0] = moved(b, &a, a.back, x);
  return true;
}

// ---- Reductions. A body that is no combiner is applied on each rank, to all members' tensors.

// COMBINE_NONE for any other body. False after reporting a type that the body cannot be applied to.
static bool read_combiner(Source *s, int index, Combiner *combiner) {
  const char *name = collective_body_combiner(s->op, dtype_of(s->inputs[index]));
  *combiner = name ? combiner_parse(name) : COMBINE_NONE;
  Carrying carrying = carrying_of(type_of(operand(s->op, index)));
  return carrying == CARRIED_AS_IS || (carrying == CARRIED_AS_PAIR && *combiner == COMBINE_SUM) ||
         op_error(s->op, "cannot reduce operand %d so: shardc lacks its element type", index);
}

// The body may work in a wider type than the operand's, which the result then has.
static Value promoted(Importer *im, const Source *s, int index) {
  return build_cast(im->b, s->inputs[index], source_shape(im, result(s->op, index)).type);
}

static Value with_leading_one(Importer *im, Value x) {
  Shape shape = source_shape(im, x), longer = {shape.type, shape.rank + 1, {1}};
  memcpy(longer.dims + 1, shape.dims, shape.rank * sizeof(Size));
  return build_reshape(im->b, x, longer);
}

static bool combine_pair(Importer *im, Op op, Value left, Value right, Value *combined) {
  Shape shape = source_shape(im, left);
  return apply_body(im, op, VALUES(left, right), &shape, 1, combined);
}

// Reduces dimension 0 of *x away, by combining neighbours until one is left.
static bool fold_rows(Importer *im, Op op, Value *x) {
  Builder *b = im->b;
  for (int64_t rows; (rows = source_shape(im, *x).dims[0]) > 1;) {
    Value pairs;
    if (!combine_pair(im, op, build_strided_slice(b, *x, 0, 0, 2, rows / 2),
                      build_strided_slice(b, *x, 0, 1, 2, rows / 2), &pairs))
      return false;
    *x = rows % 2 ? build_concatenate(b, VALUES(pairs, build_slice(b, *x, 0, rows - 1, 1)), 0)
                  : pairs;
  }
  *x = build_reshape(b, *x, shape_reduced(source_shape(im, *x), 1, false));
  return true;
}

// Each rank gathers all positions' tensors, and reduces those of its own group.
static bool reduce_in_uneven_groups(Importer *im, Op op, const ReplicaGroups *groups, Value *x) {
  Builder *b = im->b;
  const AxisList *scope = &groups->scope;
  int total = axes_ranks(scope);
  Value all = build_group_all_gather(b, with_leading_one(im, *x), scope, 0);
  g_autofree int64_t *sources = g_new(int64_t, total);
  for (int i = 0; i < groups->size; i++) {
    for (int position = 0; position < total; position++)
      sources[position] = i == 0 ? position : -1; // whoever is not listed is alone
    for (int group = 0; group < groups->count; group++) {
      const int *members = group_members(groups, group);
      for (int j = 0; j < groups->size && members[j] >= 0; j++)
        sources[members[j]] = members[i];
    }
    Value source = build_member_value(b, SHARDC_I64, scope, sources);
    Value term = build_take(b, all, 0, with_integer(b, OP_MAX, source, 0)), sum = term;
    if (i > 0 && !combine_pair(im, op, *x, term, &sum))
      return false;
    *x = build_where(b, compared(b, source, "ge", 0), sum, *x);
  }
  return true;
}

static int compare_positions(const void *a, const void *b) {
  return *(const int *)a - *(const int *)b;
}

static bool reduce_in_groups(Importer *im, Op op, Combiner combiner, ReplicaGroups *groups,
                             Value *x) {
  Builder *b = im->b;
  if (rank_of(*x) == MAX_RANK)
    return op_error(op, "has too many dimensions");
  if (!groups_are_even(groups))
    return reduce_in_uneven_groups(im, op, groups, x);
  for (int group = 0; combiner && group < groups->count; group++)
    qsort(group_members(groups, group), groups->size, sizeof(int), compare_positions);
  g_auto(Arrangement) a = arrange(&b->program->mesh, op, groups);
  *x = moved(b, &a, a.there, *x);
  *x = combiner ? build_group_all_reduce(b, combiner, *x, &a.axes)
                : build_group_all_gather(b, with_leading_one(im, *x), &a.axes, 0);
  if (!combiner && !fold_rows(im, op, x))
    return false;
  *x = moved(b, &a, a.back, *x);
  return true;
}

static bool convert_all_reduce(Importer *im, Source *s) {
  g_auto(ReplicaGroups) groups = {0};
  if (s->count != result_count(s->op))
    return op_error(s->op, "needs one result for each operand");
  if (!read_replica_groups(im, s->op, attr(s->op, "replica_groups"), false, &groups))
    return false;
  for (int i = 0; i < s->count; i++) {
    Combiner combiner;
    s->results[i] = promoted(im, s, i);
    if (!read_combiner(s, i, &combiner) ||
        !reduce_in_groups(im, s->op, combiner, &groups, &s->results[i]))
      return false;
  }
  return true;
}

static bool convert_reduce_scatter(Importer *im, Source *s) {
  Builder *b = im->b;
  g_auto(Arrangement) a = {0};
  Combiner combiner;
  int dim;
  if (!read_arrangement(im, s, &a) || !read_combiner(s, 0, &combiner) ||
      !read_split_dim(im, s, "scatter_dimension", 0, axes_ranks(&a.axes), &dim))
    return false;
  if (!combiner && rank_of(s->inputs[0]) == MAX_RANK)
    return op_error(s->op, "has too many dimensions for its body");
  Value x = moved(b, &a, a.there, promoted(im, s, 0));
  x = combiner
          ? build_group_reduce_scatter(b, combiner, x, &a.axes, dim)
          : build_group_all_to_all(b, with_leading_one(im, x), &a.axes, (GroupDims){dim + 1, 0});
  if (!combiner && !fold_rows(im, s->op, &x))
    return false;
  s->results[0] = moved(b, &a, a.back, x);
  return true;
}

const Converter collective_converters[] = {
    {"stablehlo.all_gather", convert_all_gather, ANY, ANY, 0, ANY_TYPE},
    {"stablehlo.all_reduce", convert_all_reduce, ANY, ANY, 1, ANY_TYPE},
    {"stablehlo.all_to_all", convert_all_to_all, ANY, ANY, 0, ANY_TYPE},
    {"stablehlo.collective_broadcast", convert_broadcast, ANY, ANY, 0, ANY_TYPE},
    {"stablehlo.collective_permute", convert_permute, ANY, ANY, 0, ANY_TYPE},
    {"stablehlo.custom_call @ragged_all_to_all", convert_ragged_all_to_all, 6, 1, 0, ANY_TYPE},
    {"stablehlo.reduce_scatter", convert_reduce_scatter, 1, 1, 1, ANY_TYPE},
    {NULL},
};
