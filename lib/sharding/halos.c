#include "lib/sharding/halos.h"

#include "lib/sharding/values.h"

MlirAttribute halo_attr(MlirContext context, const Halo *halo) {
  int64_t numbers[MAX_HALO_NUMBERS] = {halo->dim};
  memcpy(numbers + 1, halo->readers, halo->count * sizeof(HaloReader));
  return ints_attr(context, numbers, 1 + (int)halo->count * READER_NUMBERS);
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
  Halo halo;
  return halo_parse(numbers, count, &halo) ? program_intern(program, &halo, sizeof halo) : NULL;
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
  return exchange;
}

const AxisList *window_axes(const Assignment *assignment, const WindowSlot *slot) {
  const DimSharding *sharding = slot->factor == WHOLE ? NULL : assignment->shardings[slot->factor];
  return sharding && sharding->parts[0].axes.count ? &sharding->parts[0].axes : NULL;
}

bool needs_halos(Op op, const Rule *rule, const Assignment *assignment) {
  EACH_WINDOW (slot, rule)
    if (window_axes(assignment, slot))
      return !has_halos(op);
  return false;
}

Halo window_halo(const Rule *rule, const WindowSlot *slot) {
  return (Halo){slot->dim, 1, {{rule->factors[slot->factor].size, slot->window}}};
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
    halo_pieces(halo, part, sender, count_piece, traffic);
  known = program_intern(program, traffic, members * sizeof *traffic);
  g_hash_table_insert(program->decoded, (void *)key, (void *)known);
  return known;
}
