#include "lib/planner/choices.h"

#include "lib/sharding/layouts.h"
#include "lib/support/threshold.h"

// An axis is tried at every position among up to this many others on a dimension.
#define FREELY_ORDERED threshold("freely_ordered_axes", 2)

typedef struct {
  const CostModel *model;
  const AxisUsage *usage;
  const Question *question;
  const Role *role;
  int count, tensors;
  const Placement *placements[MAX_CHOICES];
  Cost costs[MAX_CHOICES];
  const Layout **layouts; // a row per choice
} Listing;

static void offer(Listing *l, const Placement *placement) {
  Program *program = l->model->program;
  const Layout **row = l->layouts + (ptrdiff_t)l->count * l->tensors;
  unsigned active = l->question->active_axes;
  Assignment assignment;
  if (l->count == MAX_CHOICES ||
      !placement_assignment(program, l->role->rule, placement, active, &assignment) ||
      !assignment_layouts(program, l->role->rule, &assignment, row))
    return;
  if (l->role->annotation && row[0]->pending.count)
    row[0] = layout_with_pending(program, row[0], l->role->annotation->layout->combiner,
                                 &row[0]->pending);
  for (const Layout **other = l->layouts; other < row; other += l->tensors)
    if (memcmp((void *)other, (void *)row, l->tensors * sizeof(const Layout *)) == 0)
      return;
  l->placements[l->count] = program_intern(program, placement, sizeof *placement);
  l->costs[l->count++] = node_cost(l->model, l->role, placement, active, row);
}

static void place_axes(Listing *l, const Placement *placement, unsigned axes_left);
static void place_pieces(Listing *l, const Placement *placement, Axis rest, unsigned axes_left);

// Where an axis is being placed, a major piece at a time.
typedef struct {
  const Placement *placement;
  Axis rest;
  unsigned axes_left;
} Step;

static void go_on(Listing *l, Step step, int piece, const Placement *placement) {
  Axis rest = {step.rest.stride, step.rest.size / piece};
  if (l->count == MAX_CHOICES)
    return;
  if (rest.size > 1)
    place_pieces(l, placement, rest, step.axes_left);
  else
    place_axes(l, placement, step.axes_left);
}

static bool is_annotated_before(const Listing *l, Axis major, Axis minor) {
  const Mesh *mesh = &l->model->program->mesh;
  return l->usage->minors[mesh_axis_of(mesh, major)] >> mesh_axis_of(mesh, minor) & 1;
}

// Tries the piece among the axes that cut the same stretch, after the given ones. Among many, it
// goes only first, last, or where annotations have it, so that the choices stay few.
static void place_piece(Listing *l, Step step, int piece, int target, Pattern pattern) {
  const Placement *placement = step.placement;
  Entry entry = {pattern, {step.rest.stride * (step.rest.size / piece), piece}, (int16_t)target};
  int count = 0, positions[MAX_ENTRIES + 1];
  for (int i = 0; target < MAX_FACTORS && i < placement->count; i++) {
    const Entry *other = &placement->at[i];
    if (other->target == target && !other->is_given && other->pattern.outer == pattern.outer)
      positions[count++] = i;
  }
  positions[count] = (int)placement->count;
  for (int i = count; i >= 0; i--) {
    if (count > FREELY_ORDERED && i > 0 && i < count &&
        (!is_annotated_before(l, placement->at[positions[i - 1]].axis, entry.axis) ||
         !is_annotated_before(l, entry.axis, placement->at[positions[i]].axis)))
      continue;
    Placement more = *placement;
    if (placement_insert(&more, positions[i], entry))
      go_on(l, step, piece, &more);
  }
}

static bool may_split_at(const Listing *l, int stride) {
  if (l->question->move.piece.size)
    return false;
  FOR_EACH_ITEM(int, boundary, l->usage->boundaries) {
    if (*boundary == stride)
      return true;
  }
  return false;
}

// Two heads on an axis of eight take a piece of two, and leave the rest for another dimension.
static bool suits(Size extent, Axis axis, int piece) {
  return !size_symbols(extent) && extent < 4 * (Size)axis.size &&
         size_gcd(extent, axis.size) == piece;
}

// An open dimension of an annotation grows only at the minor end of its last given stretch.
static bool continues_annotation(const Placement *placement, int factor, Pattern pattern) {
  for (int i = (int)placement->count - 1; i >= 0; i--)
    if (placement->at[i].is_given && placement->at[i].target == factor)
      return memcmp(&placement->at[i].pattern, &pattern, sizeof pattern) == 0;
  return true;
}

static bool may_pass_sum(const Role *role, int way) {
  const Rule *rule = role->rule;
  if (role->annotation || rule->wholes[rule->operands]->type == SHARDC_I1)
    return false;
  return way == PASS_JOINTLY ? rule->jointly
                             : rule->separately & ~role->needs_finished & operand_bit(way);
}

static void place_pieces(Listing *l, const Placement *placement, Axis rest, unsigned axes_left) {
  const Role *role = l->role;
  const Rule *rule = role->rule;
  Step step = {placement, rest, axes_left};
  for (int piece = rest.size; piece > 1; piece--) {
    if (rest.size % piece != 0)
      continue;
    bool goes_anywhere = piece == rest.size || may_split_at(l, rest.stride * (rest.size / piece));
    if (goes_anywhere)
      go_on(l, step, piece, placement);
    for (int factor = 0; factor < rule->factor_count; factor++) {
      Size size = rule->factors[factor].size;
      if (size <= 1 || (role->annotation && !(role->annotation->open >> factor & 1)))
        continue;
      for (int i = 0; i < role->patterns[factor]->count; i++) {
        Pattern pattern = role->patterns[factor]->at[i];
        Size extent = pattern_extent(pattern, size);
        if (extent > 1 && (goes_anywhere || suits(extent, rest, piece)) &&
            continues_annotation(placement, factor, pattern))
          place_piece(l, step, piece, factor, pattern);
      }
    }
    for (int way = 0; goes_anywhere && way < PASS_WAYS; way++)
      if (may_pass_sum(role, way))
        place_piece(l, step, piece, MAX_FACTORS + way, (Pattern){1, 1});
  }
}

// A frozen argument is regrouped as it is loaded, so its axes may cut any stretch of their
// dimension.
static void regroup(Listing *l, const Placement *placement, int dim, unsigned axes_left) {
  for (int i = 0; i < l->role->patterns[dim]->count; i++) {
    Placement regrouped = *placement;
    for (Entry *entry = regrouped.at; entry < regrouped.at + regrouped.count; entry++)
      if (entry->target == dim)
        entry->pattern = l->role->patterns[dim]->at[i];
    place_axes(l, &regrouped, axes_left);
  }
}

static void place_axes(Listing *l, const Placement *placement, unsigned axes_left) {
  if (!axes_left) {
    offer(l, placement);
    return;
  }
  const Mesh *mesh = &l->model->program->mesh;
  const Annotation *annotation = l->role->annotation;
  int axis = __builtin_ctz(axes_left);
  axes_left &= axes_left - 1;
  Axis piece = l->question->move.piece;
  const Entry *given = NULL;
  for (const Entry *entry = placement->at; entry < placement->at + placement->count; entry++)
    given = entry->is_given && mesh_axis_of(mesh, entry->axis) == axis ? entry : given;
  if (given && l->role->is_frozen && given->target < MAX_FACTORS &&
      annotation->layout->dims[given->target]->count == 1)
    regroup(l, placement, given->target, axes_left);
  else if (given || (annotation && axes_overlap(&annotation->replicated, mesh->axes[axis])))
    place_axes(l, placement, axes_left);
  else
    place_pieces(l, placement, piece.size ? piece : mesh->axes[axis], axes_left);
}

// The placement without what the move frees. Of an entry that holds the piece, the rest stays.
static Placement without_moving(const Mesh *mesh, const Placement *placement, Move move) {
  Placement kept = {0};
  for (const Entry *entry = placement->at; entry < placement->at + placement->count; entry++) {
    bool moves = move.piece.size ? !axes_are_disjoint(entry->axis, move.piece)
                                 : move.axes >> mesh_axis_of(mesh, entry->axis) & 1;
    AxisList rest = {1, {entry->axis}};
    if (moves && !entry->is_given && (!move.piece.size || !axes_remove(&rest, move.piece)))
      continue;
    for (int i = 0; i < rest.count; i++)
      placement_insert(&kept, (int)kept.count,
                       (Entry){entry->pattern, rest.axes[i], entry->target, entry->is_given});
  }
  return kept;
}

Choices list_choices(const CostModel *model, const AxisUsage *usage, const Question *question) {
  Program *program = model->program;
  const Rule *rule = question->role->rule;
  Listing l = {model, usage, question, question->role, 0, rule->operands + rule->results};
  g_autofree const Layout **layouts = g_new(const Layout *, (size_t)MAX_CHOICES *l.tensors);
  l.layouts = layouts;
  offer(&l, question->current);
  Placement kept = without_moving(&program->mesh, question->current, question->move);
  if (question->move.axes)
    place_axes(&l, &kept, question->move.axes);

  g_autofree const void **columns = g_new(const void *, l.tensors);
  for (int tensor = 0; tensor < l.tensors; tensor++) {
    const void *column[MAX_CHOICES];
    for (int i = 0; i < l.count; i++)
      column[i] = layouts[i * l.tensors + tensor];
    columns[tensor] = program_intern(program, (const void *)column, l.count * sizeof(void *));
  }
  return (Choices){l.count,
                   (const Placement *const *)program_intern(program, (const void *)l.placements,
                                                            l.count * sizeof(void *)),
                   program_intern(program, l.costs, l.count * sizeof(Cost)),
                   (const Layout *const *const *)program_intern(program, (const void *)columns,
                                                                l.tensors * sizeof(void *))};
}
