// The planner sees a convolution as an einsum on gathered windows. This puts it together again, and
// its two gradients too. Each is an einsum of two of these tensors that gives the third:
//
//   the input's windows  "b g i A M"      b: batch     g: groups     i, o: channels in and out
//   the kernel           "g o i M"        A: the places of the windows
//   the output           "b g o A"        M: the offsets within a window
//
// The input's gradient then scatters the windows back, and slices off the padding.
#include "lib/ops/lookup.h"
#include "lib/ops/match.h"
#include "passes/export_fx/kernel_op.h"
#include "passes/export_fx/steps.h"
#include "passes/export_fx/windows.h"

enum { INPUT, KERNEL, OUTPUT, MOST_SPATIAL_DIMS = 3 };

// The way between the input and its windows. Dimensions of the input that no window runs along are
// found at `place` too.
typedef struct {
  Value input; // or its gradient
  int rank;
  struct {
    int place, offset; // dimensions of the windows; the offset is -1 without a window
    int64_t stride, dilation, padding;
  } dims[MAX_RANK];
  Value windows;
} Unfolding;

// The padding that a pad adds before each dimension, or that a slice takes off.
static bool read_padding(Op op, int64_t *padding) {
  bool is_pad = op_kind(op) == OP_PAD;
  Ints low = attr_ints(op, is_pad ? "low" : "start"), high = attr_ints(op, "high");
  Ints gaps = attr_ints(op, is_pad ? "interior" : "step");
  for (int dim = 0; dim < low.count; dim++) {
    padding[dim] = low.at[dim];
    if (low.at[dim] < 0 || high.at[dim] < 0 || (gaps.count && gaps.at[dim] != !is_pad))
      return false;
  }
  return true;
}

// Windows that tile a dimension are a reshape. One that comes before all gathered windows needs no
// attention: its places count as a part of the batch, and its offsets as channels.
static bool extend_by_tiles(Unfolding *u, Shape from, Shape to) {
  for (int d = u->rank - 1; d >= 0 && u->dims[d].offset < 0; d--) {
    int dim = u->dims[d].place;
    Shape others = shape_reduced(from, 1U << dim, false),
          kept = shape_reduced(to, 3U << dim, false);
    if (from.rank == u->rank || to.rank != from.rank + 1 || !same_dims(&others, &kept))
      continue;
    for (int other = 0; other < u->rank; other++) {
      u->dims[other].place += u->dims[other].place > dim;
      u->dims[other].offset += u->dims[other].offset > dim;
    }
    u->dims[d].offset = dim + 1;
    u->dims[d].stride = to.dims[dim + 1];
    u->dims[d].dilation = 1;
    return true;
  }
  return false;
}

// Extends the way by one op, on the side of the windows.
static bool extend(Program *program, Unfolding *u, Op op, Value windows) {
  WindowGrid found;
  int64_t padding[MAX_RANK];
  Shape from = shape_of(program, u->windows), to = shape_of(program, windows);
  u->windows = windows;
  if (op_kind(op) == OP_RESHAPE)
    return extend_by_tiles(u, from, to);
  if (op_kind(op) == OP_PAD || op_kind(op) == OP_SLICE) {
    if (!read_padding(op, padding))
      return false;
    unsigned padded = 0;
    for (int dim = 0; dim < from.rank; dim++)
      padded |= (unsigned)(from.dims[dim] != to.dims[dim]) << dim;
    for (int d = 0; d < u->rank; d++) {
      if (u->dims[d].offset >= 0)
        continue;
      u->dims[d].padding += padding[u->dims[d].place];
      padded &= ~(1U << u->dims[d].place);
    }
    return !padded;
  }
  if (!match_windows(program, op, &found))
    return false;
  Equation equation = equation_of(op);
  bool is_new = false;
  for (int d = 0; d < u->rank; d++) {
    const char *old = equation.inputs[0];
    if (u->dims[d].place == found.dim && u->dims[d].offset < 0) {
      u->dims[d].place = term_find(equation.output, found.place);
      u->dims[d].offset = term_find(equation.output, found.offset);
      u->dims[d].stride = found.stride;
      u->dims[d].dilation = found.dilation;
      is_new = true;
      continue;
    }
    u->dims[d].place = term_find(equation.output, old[u->dims[d].place]);
    if (u->dims[d].offset >= 0)
      u->dims[d].offset = term_find(equation.output, old[u->dims[d].offset]);
  }
  return is_new;
}

static Unfolding unfolding_of(Value input) {
  Unfolding u = {input, rank_of(input), .windows = input};
  for (int d = 0; d < u.rank; d++) {
    u.dims[d].place = d;
    u.dims[d].offset = -1;
  }
  return u;
}

// Finds the input behind an einsum's operand.
static Unfolding trace_windows(Program *program, Value windows, int depth) {
  Op op = defining_op(windows);
  if (depth > 0 &&
      (op_kind(op) == OP_GATHER || op_kind(op) == OP_RESHAPE || zero_pad(windows).ptr)) {
    Unfolding u = trace_windows(program, operand(op, 0), depth - 1);
    if (extend(program, &u, op, windows))
      return u;
  }
  return unfolding_of(windows);
}

// Finds the windows behind the input's gradient.
static bool trace_gradient(Program *program, Unfolding *u) {
  for (Op op; op_kind(op = defining_op(u->windows)) != OP_EINSUM;) {
    bool scatters =
        op_kind(op) == OP_SCATTER && attr_is(op, "kind", "sum") && is_zeros(operand(op, 0));
    if (!(scatters || op_kind(op) == OP_SLICE || op_kind(op) == OP_RESHAPE) ||
        !only_user(operand(op, scatters)).ptr || !extend(program, u, op, operand(op, scatters)))
      return false;
  }
  return true;
}

typedef struct {
  Term input; // with the letter of its places for each spatial dimension
  Term batch, groups, channels[2], places, offsets;
  int64_t strides[MAX_RANK], dilations[MAX_RANK], padding[MAX_RANK];
} ConvolutionLetters;

// `terms` are those of the windows, the kernel and the output.
static bool sort_letters(Program *program, const Unfolding *u, const char *const *terms,
                         ConvolutionLetters *c) {
  *c = (ConvolutionLetters){0};
  Shape input = shape_of(program, u->input), windows = shape_of(program, u->windows);
  int spatial = 0;
  for (int d = 0; d < u->rank; d++) {
    char letter = c->input[d] = terms[INPUT][u->dims[d].place];
    bool in_kernel = term_has(terms[KERNEL], letter), in_output = term_has(terms[OUTPUT], letter);
    if (u->dims[d].offset < 0) {
      if (input.dims[d] != windows.dims[u->dims[d].place] || !(in_kernel || in_output))
        return false;
      term_append(!in_kernel ? c->batch : in_output ? c->groups : c->channels[0], letter);
      continue;
    }
    char offset = terms[INPUT][u->dims[d].offset];
    if (in_kernel || !in_output || !term_has(terms[KERNEL], offset) ||
        term_has(terms[OUTPUT], offset))
      return false;
    c->places[spatial] = letter;
    c->offsets[spatial] = offset;
    c->strides[spatial] = u->dims[d].stride;
    c->dilations[spatial] = u->dims[d].dilation;
    c->padding[spatial++] = u->dims[d].padding;
  }
  for (const char *letter = terms[KERNEL]; *letter; letter++)
    if (!term_has(terms[INPUT], *letter))
      term_append(c->channels[1], *letter);
  for (const char *letter = terms[OUTPUT]; *letter; letter++)
    if (!term_has(terms[INPUT], *letter) && !term_has(terms[KERNEL], *letter))
      return false;
  return spatial > 0 && spatial <= MOST_SPATIAL_DIMS &&
         strspn(c->channels[1], terms[OUTPUT]) == strlen(c->channels[1]);
}

// One of the three tensors in PyTorch's order: its letters, its shape by those, and its shape with
// the letters of each of the first two dimensions merged.
typedef struct {
  Term order;
  Shape apart, merged;
} PyTorchOrder;

static PyTorchOrder pytorch_order(const ConvolutionLetters *c, int role, const char *term,
                                  Shape shape) {
  Term leading[2];
  g_snprintf(leading[0], sizeof(Term), "%s%s", role == KERNEL ? c->groups : c->batch,
             role == KERNEL ? c->channels[1] : "");
  g_snprintf(leading[1], sizeof(Term), "%s%s", role == KERNEL ? "" : c->groups,
             c->channels[role == OUTPUT]);
  PyTorchOrder p = {.apart = {shape.type}, .merged = {shape.type, 2, {1, 1}}};
  g_snprintf(p.order, sizeof(Term), "%s%s%s", leading[0], leading[1],
             role == KERNEL ? c->offsets : c->places);
  for (const char *letter = p.order; *letter; letter++) {
    Size size = shape.dims[term_find(term, *letter)];
    p.apart = shape_appended(p.apart, size);
    if (term_has(leading[0], *letter) || term_has(leading[1], *letter))
      p.merged.dims[term_has(leading[1], *letter)] *= size;
    else
      p.merged = shape_appended(p.merged, size);
  }
  return p;
}

static void append_list(GString *out, const char *name, const int64_t *values, size_t count) {
  g_string_append_printf(out, ", '%s': [", name);
  for (size_t i = 0; i < count; i++)
    g_string_append_printf(out, "%s%" G_GINT64_FORMAT, i ? ", " : "", values[i]);
  g_string_append_c(out, ']');
}

// Replaces `values[made]` by a call on the other two.
static bool replace_by_convolution(Program *program, const Unfolding *u, const Value *values,
                                   const char *const *window_terms, int made) {
  static const char *const targets[] = {"shardc.convolution_input_gradient",
                                        "shardc.convolution_kernel_gradient", "shardc.convolution"};
  ConvolutionLetters c;
  if (!sort_letters(program, u, window_terms, &c))
    return false;
  const char *terms[] = {c.input, window_terms[KERNEL], window_terms[OUTPUT]};
  PyTorchOrder orders[3];
  for (int role = INPUT; role <= OUTPUT; role++) {
    orders[role] = pytorch_order(&c, role, terms[role], shape_of(program, values[role]));
    if (dtype_of(values[role]) != dtype_of(values[made]) || !shape_elements(&orders[role].merged))
      return false;
  }
  Builder b = builder_before(program, defining_op(values[made]));
  Value operands[2];
  for (int role = INPUT, count = 0; role <= OUTPUT; role++)
    if (role != made)
      operands[count++] =
          build_reshape(&b, build_aligned(&b, values[role], terms[role], orders[role].order),
                        orders[role].merged);
  const Shape *shape = &orders[made].merged;
  g_autoptr(GString) keywords = g_string_new(NULL);
  g_string_printf(keywords, "'groups': %" G_GINT64_FORMAT,
                  orders[INPUT].merged.dims[1] / orders[KERNEL].merged.dims[1]);
  append_list(keywords, "shape", shape->dims, shape->rank);
  append_list(keywords, "stride", c.strides, strlen(c.places));
  append_list(keywords, "dilation", c.dilations, strlen(c.places));
  append_list(keywords, "padding", c.padding, strlen(c.places));
  Op call = build_kernel_op(&b, targets[made], keywords->str, operands, 2, shape, 1);
  replace_uses(values[made],
               build_aligned(&b, build_reshape(&b, result(call, 0), orders[made].apart),
                             orders[made].order, terms[made]));
  return true;
}

// `tensor` of the einsum is the windows. Of its other two, either may be the kernel.
static bool form_convolution(Program *program, const Unfolding *u, Op einsum, int tensor) {
  Equation equation = equation_of(einsum);
  const char *all_terms[] = {equation.inputs[0], equation.inputs[1], equation.output};
  for (int shift = 1; shift <= 2; shift++) {
    int tensors[] = {tensor, (tensor + shift) % 3, (tensor + 3 - shift) % 3};
    Value values[] = {u->input, tensor_of(einsum, tensors[KERNEL]),
                      tensor_of(einsum, tensors[OUTPUT])};
    const char *terms[] = {all_terms[tensor], all_terms[tensors[KERNEL]],
                           all_terms[tensors[OUTPUT]]};
    if (replace_by_convolution(program, u, values, terms,
                               tensor == 2            ? INPUT
                               : tensors[KERNEL] == 2 ? KERNEL
                                                      : OUTPUT))
      return true;
  }
  return false;
}

void form_convolutions(Program *program) {
  g_autoptr(GArray) ops = collect_ops(module_op(program));
  // From the end, so that a gradient takes along all of its slices and scatters.
  for (guint i = ops->len; i-- > 0;) {
    Op op = g_array_index(ops, Op, i);
    OpKind kind = op_kind(op);
    if (result_count(op) == 1 && !is_used(result(op, 0))) {
      mlirOperationDestroy(op);
    } else if (kind == OP_EINSUM) {
      for (int side = 0; side < 2 && is_used(result(op, 0)); side++) {
        Unfolding u = trace_windows(program, operand(op, side), 2 * MOST_SPATIAL_DIMS);
        if (rank_of(u.windows) > u.rank)
          form_convolution(program, &u, op, side);
      }
    } else if (kind == OP_SCATTER || kind == OP_SLICE) {
      Unfolding u = unfolding_of(result(op, 0));
      if (trace_gradient(program, &u) && form_convolution(program, &u, defining_op(u.windows), 2))
        mlirOperationDestroy(op);
    }
  }
}
