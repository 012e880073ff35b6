#include "lib/sharding/halos.h"

#include "lib/ir/symbols.h"
#include "lib/sharding/groups.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/reshard.h"
#include "lib/sharding/values.h"

MlirAttribute halo_attr(MlirContext context, const Halo *halo) {
  int64_t numbers[MAX_HALO_NUMBERS], *end = numbers;
  for (; halo; halo = halo->corner) {
    *end++ = halo->dim;
    *end++ = halo->count;
    memcpy(end, halo->readers, halo->count * sizeof(HaloReader));
    end += halo->count * READER_NUMBERS;
  }
  return ints_attr(context, numbers, (int)(end - numbers));
}

static const Halo *read_halo(Program *program, MlirAttribute list, int index) {
  if (index >= mlirArrayAttrGetNumElements(list))
    return NULL;
  MlirAttribute array = mlirArrayAttrGetElement(list, index);
  if (!mlirAttributeIsADenseI64Array(array) ||
      mlirDenseArrayGetNumElements(array) > MAX_HALO_NUMBERS)
    return NULL;
  int64_t numbers[MAX_HALO_NUMBERS];
  int count = (int)mlirDenseArrayGetNumElements(array);
  for (int i = 0; i < count; i++)
    numbers[i] = mlirDenseI64ArrayGetElement(array, i);
  Halo halos[2];
  if (!halo_parse(numbers, count, halos))
    return NULL;
  if (halos[0].corner)
    halos[0].corner = program_intern(program, &halos[1], sizeof(Halo));
  return program_intern(program, halos, sizeof(Halo));
}

Exchange op_exchange(Program *program, Op op, int index) {
  Exchange exchange;
  memset(&exchange, 0, sizeof exchange);
  exchange.kind = op_info(op)->collective;
  exchange.from = value_layout(program, operand(op, index));
  exchange.to = value_layout(program, result(op, index));
  exchange.symbols = program->symbols.max;
  if (exchange.kind == COLLECTIVE_HALO)
    exchange.halo = read_halo(program, attr(op, "halos"), index);
  exchange.sources = permute_sources(program, op);
  return exchange;
}

unsigned exchange_axes(const Mesh *mesh, const Exchange *exchange) {
  unsigned axes = exchange->halo ? 0 : reshard_axes(mesh, exchange->from, exchange->to);
  for (const Halo *halo = exchange->halo; halo; halo = halo->corner)
    axes |= mesh_axes_of(mesh, &halo_part(exchange->from, halo)->axes);
  return axes;
}

bool needs_halos(const Rule *rule, const Assignment *assignment) {
  EACH_WINDOW (slot, rule)
    if (window_axes(assignment, slot))
      return !rule->has_halos;
  return false;
}

Halo window_halo(const Program *program, const Rule *rule, const WindowSlot *slot) {
  Size positions = rule->factors[slot->factor].size;
  if (size_symbols(positions))
    positions =
        size_difference(program, positions, dim_size(rule->wholes[slot->tensor]->dims[slot->dim]));
  return (Halo){slot->dim, 1, {{positions, slot->window}}};
}

static void count_piece(void *context, const HaloPiece *piece) {
  HaloTraffic *traffic = context;
  traffic[piece->sender].sent += piece->count;
  traffic[piece->sender].sent_pieces++;
  traffic[piece->receiver].received += piece->count;
  traffic[piece->receiver].received_pieces++;
}

const HaloTraffic *halo_traffic(Program *program, const Halo *halo, const Part *part) {
  struct {
    Halo halo;
    Part part;
  } question;
  memset(&question, 0, sizeof question);
  memcpy(question.halo.readers, halo->readers, halo->count * sizeof(HaloReader));
  question.part.size = part->size;
  memcpy(question.part.axes.axes, part->axes.axes, part->axes.count * sizeof(Axis));
  const void *key = program_intern(program, &question, sizeof question);
  const HaloTraffic *known = g_hash_table_lookup(program->decoded, key);
  if (known)
    return known;
  int members = axes_ranks(&part->axes);
  g_autofree HaloTraffic *traffic = g_new0(HaloTraffic, members);
  for (int sender = 0; sender < members; sender++)
    if (size_symbols(part->size))
      traffic[sender] = (HaloTraffic){halo_room(halo, part), halo_room(halo, part), 1, 1};
    else
      halo_pieces(halo, part, sender, count_piece, traffic);
  known = program_intern(program, traffic, members * sizeof *traffic);
  g_hash_table_insert(program->decoded, (void *)key, (void *)known);
  return known;
}

static const HaloTraffic *window_traffic(Program *program, const Rule *rule, const WindowSlot *slot,
                                         const Layout *const *layouts) {
  Halo halo = window_halo(program, rule, slot);
  return halo_traffic(program, &halo, layouts[slot->tensor]->dims[slot->dim]->parts);
}

static double local_size(const Program *program, const Layout *layout, int dim) {
  return (double)MAX(1, dim_local_size(layout->dims[dim], typical_place(program)));
}

double halo_share_after_cut(Program *program, const Rule *rule, const Assignment *assignment,
                            const Layout *const *layouts) {
  double kept = 1, halos = 0; // as shares of a shard
  EACH_WINDOW (slot, rule) {
    if (!rule->only_moves || slot->tensor >= rule->operands)
      continue;
    const AxisList *axes = window_axes(assignment, slot);
    double size = local_size(program, layouts[slot->tensor], slot->dim);
    if (!axes) {
      kept *= local_size(program, layouts[rule->operands], slot->dim) / size;
      continue;
    }
    const HaloTraffic *traffic = window_traffic(program, rule, slot, layouts);
    for (int member = 0, members = axes_ranks(axes); member < members; member++)
      halos = MAX(halos, (double)traffic[member].sent / size);
  }
  // Without a halo, nothing is copied.
  return (halos == 0 ? kept < 1 : halos * (1 - kept) > kept) ? kept : 1;
}

HaloLoad halo_load(Program *program, const Rule *rule, const Assignment *assignment,
                   const Layout *const *layouts, int factor) {
  int members = axes_ranks(&assignment->shardings[factor]->parts[0].axes);
  g_autofree HaloLoad *sent = g_new0(HaloLoad, members);
  g_autofree HaloLoad *received = g_new0(HaloLoad, members);
  double share = halo_share_after_cut(program, rule, assignment, layouts);
  EACH_WINDOW (slot, rule) {
    if (slot->factor != factor || slot->tensor >= rule->operands)
      continue;
    const Layout *layout = layouts[slot->tensor];
    const HaloTraffic *traffic = window_traffic(program, rule, slot, layouts);
    double bytes = share * typical_bytes(program, layout) / local_size(program, layout, slot->dim);
    for (int member = 0; member < members; member++) {
      sent[member].bytes += bytes * (double)traffic[member].sent;
      sent[member].pieces += traffic[member].sent_pieces;
      received[member].bytes += bytes * (double)traffic[member].received;
      received[member].pieces += traffic[member].received_pieces;
    }
  }
  HaloLoad most = {0};
  for (int member = 0; member < members; member++) {
    most.bytes = MAX(most.bytes, MAX(sent[member].bytes, received[member].bytes));
    most.pieces = MAX(most.pieces, MAX(sent[member].pieces, received[member].pieces));
  }
  return most;
}
