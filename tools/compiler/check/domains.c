#include "tools/compiler/check/domains.h"

#include "lib/ir/function.h"
#include "lib/ir/regions.h"

typedef struct {
  Program *program;
  GHashTable *domains; // by Value.ptr
} Analysis;

static Domain domain_of(const Analysis *analysis, Value value) {
  const Domain *domain = g_hash_table_lookup(analysis->domains, value.ptr);
  return domain ? *domain : (Domain){0};
}

static void narrow(GHashTable *domains, const void *key, Domain more) {
  if (!more.index_bound && !more.positive)
    return;
  Domain *domain = g_hash_table_lookup(domains, key);
  if (!domain)
    g_hash_table_insert(domains, (void *)key, domain = g_new0(Domain, 1));
  domain->positive |= more.positive;
  if (more.index_bound && (!domain->index_bound || more.index_bound < domain->index_bound))
    domain->index_bound = more.index_bound;
}

static void add_requirements(Analysis *analysis, Op op) {
  const OpInfo *info = op_info(op);
  for (int i = 0; info->domain && i < operand_count(op); i++)
    narrow(analysis->domains, operand(op, i).ptr, info->domain(analysis->program, op, i));
}

// Whether the result is positive whatever the operands are.
static bool hides_sign(Op op) {
  return op_has(op, TRAIT_NEVER_NEGATIVE) ||
         (op_kind(op) == OP_MUL && same_value(operand(op, 0), operand(op, 1)));
}

// Passes a result's domain back to the operands. Floats inherit only the need to be positive.
static void pass_back(Analysis *analysis, Op op) {
  for (int i = 0; i < operand_count(op); i++) {
    Value input = operand(op, i);
    if (is_loop(op))
      narrow(analysis->domains, input.ptr, domain_of(analysis, block_argument(op_block(op, 1), i)));
    if (result_count(op) == 0)
      continue;
    Domain domain = domain_of(analysis, result(op, forwards_operands(op) ? i : 0));
    if (dtype_is_float(dtype_of(input)))
      domain = (Domain){.positive = domain.positive && !hides_sign(op)};
    narrow(analysis->domains, input.ptr, domain);
  }
}

GHashTable *argument_domains(Program *program) {
  g_autoptr(GHashTable) by_value = g_hash_table_new_full(NULL, NULL, NULL, g_free);
  GHashTable *by_name = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
  Analysis analysis = {program, by_value};
  FOR_EACH_ENTRY(function, program) {
    g_autoptr(GArray) ops = collect_ops(function);
    for (guint i = ops->len; i-- > 0;) {
      add_requirements(&analysis, g_array_index(ops, Op, i));
      pass_back(&analysis, g_array_index(ops, Op, i));
    }
    for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++)
      narrow(by_name, port_name(program, function, SIDE_ARGUMENT, i),
             domain_of(&analysis, port_value(function, SIDE_ARGUMENT, i)));
  }
  return by_name;
}
