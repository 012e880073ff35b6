#include "lib/sharding/layouts.h"

static int axis_span(Axis axis) {
  return axis.stride * axis.size;
}

bool axes_are_disjoint(Axis a, Axis b) {
  return b.stride % axis_span(a) == 0 || a.stride % axis_span(b) == 0;
}

bool axes_overlap(const AxisList *axes, Axis axis) {
  for (int i = 0; i < axes->count; i++)
    if (!axes_are_disjoint(axes->axes[i], axis))
      return true;
  return false;
}

bool axes_append(AxisList *axes, Axis axis) {
  if (axes->count == MAX_AXES)
    return false;
  axes->axes[axes->count++] = axis;
  return true;
}

int mesh_axis_of(const Mesh *mesh, Axis axis) {
  int index = 0;
  while (mesh->axes[index].stride > axis.stride)
    index++;
  return index;
}

unsigned mesh_axes_of(const Mesh *mesh, const AxisList *axes) {
  unsigned named = 0;
  for (int i = 0; i < axes->count; i++)
    named |= 1U << mesh_axis_of(mesh, axes->axes[i]);
  return named;
}

static bool are_neighbours(const Mesh *mesh, Axis major, Axis minor) {
  return major.stride == axis_span(minor) && mesh_axis_of(mesh, major) == mesh_axis_of(mesh, minor);
}

static void axes_erase(AxisList *axes, int index) {
  axes->count--;
  memmove(&axes->axes[index], &axes->axes[index + 1], (axes->count - index) * sizeof(Axis));
  axes->axes[axes->count] = (Axis){0};
}

static void join_with_next(AxisList *axes, int index) {
  axes->axes[index + 1].size *= axes->axes[index].size;
  axes_erase(axes, index);
}

static bool insert_sorted(AxisList *set, Axis axis) {
  if (!axes_append(set, axis))
    return false;
  int at = set->count - 1;
  for (; at > 0 && set->axes[at - 1].stride < axis.stride; at--)
    set->axes[at] = set->axes[at - 1];
  set->axes[at] = axis;
  return true;
}

bool axes_add(const Mesh *mesh, AxisList *set, Axis axis) {
  if (!insert_sorted(set, axis))
    return false;
  for (int i = set->count - 2; i >= 0; i--)
    if (are_neighbours(mesh, set->axes[i], set->axes[i + 1]))
      join_with_next(set, i);
  return true;
}

bool axes_remove(AxisList *set, Axis axis) {
  for (int i = 0; i < set->count; i++) {
    Axis holder = set->axes[i];
    if (axis.stride % holder.stride != 0 || axis_span(holder) % axis_span(axis) != 0)
      continue;
    axes_erase(set, i);
    if (axis_span(holder) > axis_span(axis))
      insert_sorted(set, (Axis){axis_span(axis), axis_span(holder) / axis_span(axis)});
    if (axis.stride > holder.stride)
      insert_sorted(set, (Axis){holder.stride, axis.stride / holder.stride});
    return true;
  }
  return false;
}

// Two neighbouring sub-axes equal their product only if they divide the size evenly: 10 over 4
// ranks is 3 3 3 1, but over 2 x 2 ranks it is 3 2 3 2.
static void join_even_pieces(const Mesh *mesh, Part *part) {
  AxisList *axes = &part->axes;
  for (int i = 0, above = 1; i + 1 < axes->count;) {
    int both = axes->axes[i].size * axes->axes[i + 1].size;
    if (are_neighbours(mesh, axes->axes[i], axes->axes[i + 1]) &&
        size_divides((Size)above * both, part->size))
      join_with_next(axes, i);
    else
      above *= axes->axes[i++].size;
  }
}

// Merges `minor` into `major`, if one part then gives every rank the same elements.
static bool absorb(Part *major, const Part *minor) {
  int ranks = axes_ranks(&major->axes);
  bool same_elements = minor->axes.count ? major->size == ranks : size_divides(ranks, major->size);
  if (!same_elements || major->axes.count + minor->axes.count > MAX_AXES)
    return false;
  major->size = size_multiply(major->size, minor->size);
  for (int i = 0; i < minor->axes.count; i++)
    axes_append(&major->axes, minor->axes.axes[i]);
  return true;
}

const DimSharding *dim_from_parts(Program *program, const Part *parts, int count) {
  DimSharding sharding;
  memset(&sharding, 0, sizeof sharding);
  sharding.count = 1;
  sharding.parts[0].size = 1;
  for (int i = 0; i < count; i++) {
    if ((parts[i].size == 1 && parts[i].axes.count == 0) ||
        absorb(&sharding.parts[sharding.count - 1], &parts[i]))
      continue;
    if (sharding.count == MAX_PARTS)
      return NULL;
    sharding.parts[sharding.count].size = 1;
    absorb(&sharding.parts[sharding.count++], &parts[i]);
  }
  for (int i = 0; i < sharding.count; i++)
    join_even_pieces(&program->mesh, &sharding.parts[i]);
  return program_intern(program, &sharding, sizeof sharding);
}

const DimSharding *whole_dim(Program *program, Size size) {
  return dim_from_parts(program, &(Part){size}, 1);
}

Size dim_size(const DimSharding *sharding) {
  Size size = 1;
  for (int i = 0; i < sharding->count; i++)
    size = size_multiply(size, sharding->parts[i].size);
  return size;
}

bool dim_is_whole(const DimSharding *sharding) {
  return sharding->count == 1 && sharding->parts[0].axes.count == 0;
}

const DimSharding *dim_join(Program *program, const DimSharding *const *pieces, int count) {
  if (count == 1)
    return pieces[0];
  Part parts[4 * MAX_PARTS];
  int total = 0;
  for (int i = 0; i < count; i++) {
    if (total + pieces[i]->count > (int)G_N_ELEMENTS(parts))
      return NULL;
    memcpy(parts + total, pieces[i]->parts, pieces[i]->count * sizeof(Part));
    total += pieces[i]->count;
  }
  return dim_from_parts(program, parts, total);
}

// Takes a major factor of `size` off `part`, with the axes, or pieces of them, that fit into it.
static Part take_major(Part *part, Size size) {
  Part major = {size};
  for (Size room = size; part->axes.count > 0;) {
    Axis *axis = &part->axes.axes[0];
    int fits = (int)size_gcd(size_constant(room), axis->size);
    if (fits == 1)
      break;
    axis->size /= fits;
    axes_append(&major.axes, (Axis){axis_span(*axis), fits});
    room = size_divide(room, fits);
    if (axis->size == 1)
      axes_erase(&part->axes, 0);
  }
  part->size = size_divide(part->size, size);
  return major;
}

// Proposes a split, and accepts it only if joining gives the same sharding back.
bool dim_split(Program *program, const DimSharding *sharding, const Size *sizes, int count,
               const DimSharding **pieces) {
  DimSharding rest = *sharding;
  for (int i = 0, next = 0; i < count; i++) {
    Part parts[MAX_PARTS + 1];
    int taken = 0;
    for (Size room = sizes[i]; next < rest.count && (room != 1 || i == count - 1);) {
      Part *part = &rest.parts[next];
      if (i == count - 1 || size_divides(part->size, room))
        parts[taken] = rest.parts[next++];
      else if (size_divides(room, part->size))
        parts[taken] = take_major(part, room);
      else
        return false;
      room = i == count - 1 ? room : size_divide(room, parts[taken].size);
      taken++;
    }
    if (!(pieces[i] = dim_from_parts(program, parts, taken)))
      return false;
  }
  return dim_join(program, pieces, count) == sharding;
}

const Layout *intern_layout(Program *program, const Layout *layout) {
  Layout clean = {layout->type, layout->rank};
  for (int i = 0; i < layout->pending.count; i++)
    axes_add(&program->mesh, &clean.pending, layout->pending.axes[i]);
  clean.combiner = clean.pending.count ? layout->combiner : COMBINE_NONE;
  for (int dim = 0; dim < layout->rank; dim++)
    clean.dims[dim] = layout->dims[dim];
  return program_intern(program, &clean, sizeof clean);
}

const Layout *whole_layout(Program *program, const Shape *shape) {
  Layout layout = {shape->type, shape->rank};
  for (int dim = 0; dim < shape->rank; dim++)
    layout.dims[dim] = whole_dim(program, shape->dims[dim]);
  return intern_layout(program, &layout);
}

const Layout *layout_with_pending(Program *program, const Layout *layout, Combiner combiner,
                                  const AxisList *pending) {
  Layout changed = *layout;
  changed.combiner = combiner;
  changed.pending = *pending;
  return intern_layout(program, &changed);
}

const Layout *layout_finished(Program *program, const Layout *layout) {
  return layout->pending.count ? layout_with_pending(program, layout, COMBINE_NONE, &(AxisList){0})
                               : layout;
}

Shape layout_shape(const Layout *layout) {
  Shape shape = {layout->type, layout->rank};
  for (int dim = 0; dim < layout->rank; dim++)
    shape.dims[dim] = dim_size(layout->dims[dim]);
  return shape;
}

bool layout_uses_axis(const Layout *layout, Axis axis) {
  for (int dim = 0; dim < layout->rank; dim++)
    for (int i = 0; i < layout->dims[dim]->count; i++)
      if (axes_overlap(&layout->dims[dim]->parts[i].axes, axis))
        return true;
  return axes_overlap(&layout->pending, axis);
}

bool layout_is_whole(const Layout *layout) {
  for (int dim = 0; dim < layout->rank; dim++)
    if (!dim_is_whole(layout->dims[dim]))
      return false;
  return layout->pending.count == 0;
}

unsigned differing_dims(const Layout *a, const Layout *b) {
  unsigned mask = 0;
  for (int dim = 0; dim < a->rank; dim++)
    if (a->dims[dim] != b->dims[dim])
      mask |= 1U << dim;
  return mask;
}
