// A convolution expands to an einsum of the kernel with the input's windows. Windows that tile the
// input, as a vision transformer's patches do, are a reshape; any others are gathered.
//
// For "biA,oiM->boA" with an input of 2x3x8, a kernel of 5x3x4 and a stride of 2, the windows are
// 2x3x3x4, and the einsum is "biAM,oiM->boA".
#include "lib/ops/equation.h"
#include "lib/ops/families/families.h"

#include <math.h>

enum { INPUT, KERNEL, OUTPUT };

// Spatial dimension i counts its windows with PLACE + i, and runs within one with OFFSET + i.
enum { PLACE = 'A', OFFSET = 'M', GROUP = 'g' };

// A tensor's shape, with the letter of each dimension.
typedef struct {
  Shape shape;
  Term term;
} LetteredShape;

static Size size_along(const LetteredShape *x, int letter) {
  return x->shape.dims[term_find(x->term, (char)letter)];
}

static void read_tensors(Program *program, Op op, const Equation *equation, LetteredShape *t) {
  for (int i = INPUT; i <= OUTPUT; i++) {
    t[i].shape = shape_of(program, i == OUTPUT ? result(op, 0) : operand(op, i));
    memcpy(t[i].term, i == OUTPUT ? equation->output : equation->inputs[i], sizeof(Term));
  }
}

static bool check_windows(Op op, const LetteredShape *t) {
  Ints strides = attr_ints(op, "strides"), low = attr_ints(op, "low"), high = attr_ints(op, "high");
  Ints input_gaps = attr_ints(op, "input_dilation"), gaps = attr_ints(op, "kernel_dilation");
  // In doubles, which no attribute can overflow.
  double elements = (double)size_constant(shape_elements(&t[INPUT].shape));
  for (int i = 0; i < strides.count; i++) {
    Size length = size_along(&t[INPUT], PLACE + i), size = size_along(&t[KERNEL], OFFSET + i);
    Size places = size_along(&t[OUTPUT], PLACE + i);
    if (size_symbols(length | size | places) ||
        MIN(strides.at[i], MIN(input_gaps.at[i], gaps.at[i])) < 1)
      return op_error(op, "needs fixed spatial sizes, and positive strides and dilations");
    double dilated = length ? (double)(length - 1) * (double)input_gaps.at[i] + 1 : 0;
    double padded = dilated + (double)low.at[i] + (double)high.at[i];
    double span = (double)(size - 1) * (double)gaps.at[i] + 1;
    if (size && (double)places != MAX(0, floor((padded - span) / (double)strides.at[i]) + 1))
      return op_error(op, "has shapes that do not fit its attributes");
    elements *= MAX(MAX(padded, dilated), (double)places * (double)size) / (double)MAX(length, 1);
  }
  return elements <= (double)MAX_ELEMENTS ||
         op_error(op, "has windows of more than 2^%d elements in all", MAX_ELEMENTS_LOG2);
}

static bool describe_convolution(RuleBuilder *r, Op op) {
  static const char *const letters[] = {"biABCD", "ioMNOP", "boABCD"};
  static const char *const lists[] = {"strides", "low", "high", "input_dilation",
                                      "kernel_dilation"};
  Equation equation;
  LetteredShape t[3];
  if (!read_equation(r, &equation))
    return false;
  read_tensors(r->program, op, &equation, t);
  int rank = t[OUTPUT].shape.rank;
  for (int i = INPUT; i <= OUTPUT; i++) {
    g_autofree char *wanted = g_strndup(letters[i], MAX(rank, 2));
    if (equation.count != 2 || t[i].shape.rank != rank || (int)strlen(t[i].term) != rank ||
        (int)strspn(wanted, t[i].term) != MAX(rank, 2))
      return op_error(op, "needs the letters %s for %s", wanted, tensor_label(r, i));
  }
  for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
    if (!expect_list(r, lists[i], rank - 2))
      return false;
  int64_t groups = attr_int(op, "groups", 1), batch_groups = attr_int(op, "batch_groups", 1);
  if (MIN(groups, batch_groups) != 1 || MAX(groups, batch_groups) > MAX_ELEMENTS)
    return op_error(op, "needs positive group counts, of which one is 1");
  Size batch = size_along(&t[INPUT], 'b'), inputs = size_along(&t[INPUT], 'i');
  Size outputs = size_along(&t[KERNEL], 'o');
  if (size_constant(batch) % batch_groups || size_constant(inputs) % groups ||
      size_constant(outputs) % (groups * batch_groups))
    return op_error(op, "has a group count that does not divide its dimension");
  if (size_divide(batch, batch_groups) != size_along(&t[OUTPUT], 'b') ||
      size_divide(inputs, groups) != size_along(&t[KERNEL], 'i') ||
      outputs != size_along(&t[OUTPUT], 'o'))
    return op_error(op, "has shapes that do not fit its attributes");
  DType type = t[INPUT].shape.type;
  if (type == SHARDC_I1)
    return op_error(op, "does not take i1");
  bool widens = r->out->type == dtype_computed(type);
  // The planner sees only the expansion, so the rule needs no factors.
  return check_windows(op, t) && expect_shape(r, KERNEL, shape_retyped(t[KERNEL].shape, type)) &&
         (widens || expect_shape(r, OUTPUT, shape_retyped(*r->out, type)));
}

// Replaces the dimension `old` by `major` and `minor`, and returns the new shape.
static Shape split_letter(LetteredShape *x, char old, char major, Size major_size, char minor,
                          Size minor_size) {
  int dim = term_find(x->term, old);
  for (int d = x->shape.rank++; d > dim; d--) {
    x->shape.dims[d] = x->shape.dims[d - 1];
    x->term[d] = x->term[d - 1];
  }
  x->term[x->shape.rank] = '\0';
  x->term[dim] = major;
  x->term[dim + 1] = minor;
  x->shape.dims[dim] = major_size;
  x->shape.dims[dim + 1] = minor_size;
  return x->shape;
}

static Shape split_groups(LetteredShape *x, char letter, int64_t groups) {
  return split_letter(x, letter, GROUP, groups, letter, size_divide(size_along(x, letter), groups));
}

// Pads and dilates spatial dimension i.
static Value build_padding(Builder *b, Op op, Value input, LetteredShape *x, int i) {
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0}, between[MAX_RANK] = {0};
  int dim = term_find(x->term, (char)(PLACE + i));
  before[dim] = attr_ints(op, "low").at[i];
  after[dim] = attr_ints(op, "high").at[i];
  between[dim] = attr_ints(op, "input_dilation").at[i] - 1;
  x->shape.dims[dim] += (x->shape.dims[dim] - 1) * between[dim] + before[dim] + after[dim];
  return build_pad(b, input, build_scalar(b, x->shape.type, 0), before, after, between, x->shape);
}

// Replaces spatial dimension i of the input by two: its windows, and the elements of each.
static Value build_windows(Builder *b, Op op, Value input, LetteredShape *t, int i) {
  LetteredShape *x = &t[INPUT];
  char place = (char)(PLACE + i), offset = (char)(OFFSET + i);
  int64_t places = size_along(&t[OUTPUT], place), size = size_along(&t[KERNEL], offset);
  int64_t stride = attr_ints(op, "strides").at[i];
  int64_t dilation = attr_ints(op, "kernel_dilation").at[i];
  int dim = term_find(x->term, place);
  bool tiles = (size == 1 || dilation == 1) && (places == 1 || stride == size);
  // In the convolution that gives the kernel's gradient, places and offsets are exchanged.
  // A dilated input is a copy anyway. Gathering it lets the export to StableHLO find its zeros.
  if (attr_ints(op, "input_dilation").at[i] == 1 && (tiles || (stride == 1 && dilation == places)))
    return build_reshape(b, build_slice(b, input, dim, 0, places * size),
                         tiles ? split_letter(x, place, place, places, offset, size)
                               : split_letter(x, place, offset, size, place, places));
  Equation equation = {2, {"", {place, offset}}};
  g_strlcpy(equation.inputs[0], x->term, sizeof(Term));
  equation.inputs[0][dim] = 'x';
  split_letter(x, place, place, places, offset, size);
  g_strlcpy(equation.output, x->term, sizeof(Term));
  Value starts =
      with_integer(b, OP_MUL, build_iota(b, (Shape){SHARDC_I64, 2, {places, 1}}, 0), stride);
  Value offsets =
      with_integer(b, OP_MUL, build_iota(b, (Shape){SHARDC_I64, 1, {size}}, 0), dilation);
  return build_gather(b, equation_text(b->program, &equation), input,
                      VALUES(build_binary(b, OP_ADD, starts, offsets)), "clamp");
}

static bool expand_convolution(Builder *b, Op op, Value *results) {
  Equation equation = equation_of(op);
  LetteredShape t[3];
  read_tensors(b->program, op, &equation, t);
  Shape shape = t[OUTPUT].shape;
  for (int i = INPUT; i <= OUTPUT; i++)
    if (!shape_elements(&t[i].shape)) {
      results[0] = build_full(b, shape, 0);
      return true;
    }
  Value x = operand(op, INPUT), kernel = operand(op, KERNEL);
  int64_t batch_groups = attr_int(op, "batch_groups", 1);
  int64_t groups = batch_groups * attr_int(op, "groups", 1);
  if (groups > 1) {
    x = build_reshape(b, x, split_groups(&t[INPUT], batch_groups > 1 ? 'b' : 'i', groups));
    kernel = build_reshape(b, kernel, split_groups(&t[KERNEL], 'o', groups));
    split_groups(&t[OUTPUT], 'o', groups);
  }
  for (int i = 0; i < shape.rank - 2; i++)
    x = build_windows(b, op, build_padding(b, op, x, &t[INPUT], i), t, i);
  g_autofree char *text =
      g_strdup_printf("%s,%s->%s", t[INPUT].term, t[KERNEL].term, t[OUTPUT].term);
  results[0] = build_reshape(b, build_einsum(b, text, x, kernel, shape.type), shape);
  return true;
}

const OpInfo convolution_ops[] = {
    {OP_CONVOLUTION, TRAIT_WIDENS, LOWER_NEVER, describe_convolution, .expand = expand_convolution},
    {0},
};
