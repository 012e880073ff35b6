#include "runtime/ops/convolution.h"

#include "runtime/geometry/util.h"
#include "runtime/ops/binder.h"

#include <string.h>

// No stride, dilation or padding of a compiled model is larger.
#define LARGEST_ATTRIBUTE (INT64_C(1) << 44)

typedef struct {
  ConvolutionRole computed;
  int spatial;
  char kernel_term[MAX_RUNTIME_SPATIAL_DIMS + 3];
  ConvolutionDim dims[MAX_RUNTIME_SPATIAL_DIMS]; // without their sizes
  EpilogueOp epilogue[MAX_EPILOGUE_STEPS];
} ConvolutionAttributes;

static const Tensor *tensor_in_role(const Step *step, ConvolutionRole role) {
  ConvolutionRole computed = ((const ConvolutionAttributes *)step->decoded)->computed;
  return role == computed ? step->results[0] : step->operands[role - (role > computed)];
}

// ---- Decoding

static ShardcStatus decode_equation(const ShardcLibrary *library, const Step *step) {
  ConvolutionAttributes *c = step->decoded;
  int rank = layout_at(library, step, 0)->rank;
  const char *equation = text_attribute(step, "equation", "");
  c->spatial = rank - 2;
  REQUIRE(c->spatial >= 1 && c->spatial <= MAX_RUNTIME_SPATIAL_DIMS &&
              (int)strlen(equation) == 3 * rank + 3,
          "its equation is not that of a convolution");
  memcpy(c->kernel_term, equation + rank + 1, rank);
  for (int i = 0; i < rank; i++)
    REQUIRE(strchr(c->kernel_term, "ioMNO"[i]), "its equation is not that of a convolution");
  TRY(check_term(library, step, 1, c->kernel_term));
  return check_term(library, step, step->operand_count, c->kernel_term);
}

static ShardcStatus decode_entry(const Step *step, const char *name, int index, int64_t least,
                                 int64_t *entry) {
  const json_t *number = json_array_get(attribute(step, name), index);
  *entry = json_integer_value(number);
  REQUIRE(json_is_integer(number) && *entry >= least && *entry <= LARGEST_ATTRIBUTE,
          "its `%s` is not valid", name);
  return NULL;
}

static ShardcStatus decode_epilogue(const ShardcLibrary *library, const Step *step) {
  static const char names[][4] = {"add", "sub", "mul", "max", "min"};
  ConvolutionAttributes *c = step->decoded;
  const char *text = text_attribute(step, "epilogue", "");
  int count = step->operand_count - 2;
  REQUIRE(((int)strlen(text) + 1) / 4 == count && (!count || c->computed != CONV_KERNEL),
          "its epilogue does not fit its tensors");
  for (int i = 0; i < count; i++, text += 4) {
    int op = 0, rank = layout_at(library, step, 2 + i)->rank;
    while (op < COUNT_OF(names) && strncmp(text, names[op], 3) != 0)
      op++;
    REQUIRE(op < COUNT_OF(names) && (rank <= 1 || rank == c->spatial + 2),
            "step %d of its epilogue is not valid", i);
    c->epilogue[i] = (EpilogueOp)op;
  }
  return NULL;
}

static ShardcStatus decode_convolution(ShardcLibrary *library, Step *step) {
  ConvolutionAttributes *c = step->decoded;
  const char *computes = text_attribute(step, "computes", "");
  while (c->computed < CONV_TENSORS && strcmp(computes, convolution_role_name(c->computed)) != 0)
    c->computed++;
  REQUIRE(c->computed < CONV_TENSORS, "it does not say which tensor it computes");
  REQUIRE(layout_at(library, step, 0)->type == layout_at(library, step, 1)->type,
          "tensor 1 has the wrong type");
  TRY(decode_equation(library, step));
  for (int d = 0; d < MAX_RUNTIME_SPATIAL_DIMS; d++) {
    ConvolutionDim *dim = &c->dims[d];
    int i = d - (MAX_RUNTIME_SPATIAL_DIMS - c->spatial);
    *dim = (ConvolutionDim){{1, 1, 1}, 1, 1, 0};
    if (i < 0)
      continue;
    TRY(decode_entry(step, "strides", i, 1, &dim->stride));
    TRY(decode_entry(step, "kernel_dilation", i, 1, &dim->dilation));
    TRY(decode_entry(step, "low", i, -LARGEST_ATTRIBUTE, &dim->low));
  }
  return decode_epilogue(library, step);
}

// ---- Binding

static int64_t kernel_size(const ShardcRank *rank, const Step *step, char letter, int64_t *stride) {
  const char *term = ((const ConvolutionAttributes *)step->decoded)->kernel_term;
  const Tensor *kernel = tensor_in_role(step, CONV_KERNEL);
  int dim = (int)(strchr(term, letter) - term);
  *stride = extent(rank, kernel, dim + 1, MAX_RANK);
  return shard_shape(rank, kernel)->shape[dim];
}

// The step at the rank's current sizes, without its buffers and its epilogue. A rank's groups are
// those of its shares. If it has no input features, one group stands for all.
static ConvolutionStep describe_convolution(const ShardcRank *rank, const Step *step) {
  const ConvolutionAttributes *c = step->decoded;
  const Tensor *x = tensor_in_role(step, CONV_INPUT), *y = tensor_in_role(step, CONV_OUTPUT);
  const Tensor *kernel = tensor_in_role(step, CONV_KERNEL);
  ConvolutionStep bound = {{c->computed, c->spatial, shard_shape(rank, x)->shape[0]}};
  ConvolutionShape *shape = &bound.shape;
  KernelStrides *strides = &bound.kernel_strides;
  shape->inputs = kernel_size(rank, step, 'i', &strides->input);
  shape->groups = larger(1, row_length(rank, x) / larger(shape->inputs, 1));
  shape->outputs = kernel_size(rank, step, 'o', &strides->output) / shape->groups;
  shape->inputs = smaller(shape->inputs, row_length(rank, x));
  memcpy(shape->dims, c->dims, sizeof c->dims);
  for (int d = 0; d < MAX_RUNTIME_SPATIAL_DIMS; d++) {
    int i = d - (MAX_RUNTIME_SPATIAL_DIMS - c->spatial);
    int64_t *sizes = shape->dims[d].sizes;
    strides->dims[d] = 1;
    if (i < 0)
      continue;
    sizes[CONV_INPUT] = shard_shape(rank, x)->shape[i + 1];
    sizes[CONV_KERNEL] = kernel_size(rank, step, "MNO"[i], &strides->dims[d]);
    sizes[CONV_OUTPUT] = shard_shape(rank, y)->shape[i + 1];
  }
  bound.kernel_parameter =
      kernel->space == SPACE_PARAMETER && c->computed != CONV_KERNEL ? (int)kernel->at : -1;
  return bound;
}

static ShardcStatus check_sizes(const ShardcRank *rank, const Step *step,
                                const ConvolutionShape *shape) {
  for (ConvolutionRole role = CONV_INPUT; role < CONV_TENSORS; role++) {
    int64_t elements = role == CONV_KERNEL ? kernel_elements(shape)
                                           : shape->batch * spatial_elements(shape, role) *
                                                 feature_count(shape, role);
    REQUIRE(elements == shard_shape(rank, tensor_in_role(step, role))->elements,
            "its %s has the wrong shape", convolution_role_name(role));
  }
  return NULL;
}

static ShardcStatus bind_convolution(ShardcRank *rank, const Step *step) {
  const ConvolutionAttributes *c = step->decoded;
  ConvolutionStep bound = describe_convolution(rank, step);
  TRY(check_sizes(rank, step, &bound.shape));
  for (ConvolutionRole role = CONV_INPUT; role < CONV_TENSORS; role++)
    bound.tensors[role] = buffer_of(rank, tensor_in_role(step, role));
  int64_t features = row_length(rank, step->results[0]);
  bound.epilogue_count = step->operand_count - 2;
  for (int i = 0; i < bound.epilogue_count; i++) {
    const Tensor *term = step->operands[2 + i];
    int dims = rank_of(rank, term);
    int64_t elements = dims > 1 ? shard_shape(rank, step->results[0])->elements : features;
    REQUIRE(!dims || shard_shape(rank, term)->elements == elements, "tensor %d has the wrong shape",
            2 + i);
    bound.epilogue[i] =
        (EpilogueStep){c->epilogue[i], buffer_of(rank, term), dims > 1 ? features : 0, dims > 0};
  }
  return step->kernel(rank, &bound);
}

// ---- Packing

static bool convolution_may_pack(const ShardcRank *rank, const Step *step, const Tensor *parameter,
                                 const Step *first) {
  ConvolutionStep own = describe_convolution(rank, step), other = describe_convolution(rank, first);
  int uses = 0, layout = rank->library->info.parameters[parameter->at].layout;
  for (int i = 0; i < step->operand_count; i++)
    uses += step->operands[i]->space == SPACE_PARAMETER && step->operands[i]->at == parameter->at;
  bool is_alike =
      own.shape.spatial_rank == other.shape.spatial_rank &&
      own.shape.computed == other.shape.computed && own.shape.groups == other.shape.groups &&
      own.shape.inputs == other.shape.inputs && own.shape.outputs == other.shape.outputs &&
      memcmp(&own.kernel_strides, &other.kernel_strides, sizeof(KernelStrides)) == 0;
  for (int d = 0; d < MAX_RUNTIME_SPATIAL_DIMS; d++)
    is_alike &= own.shape.dims[d].sizes[CONV_KERNEL] == other.shape.dims[d].sizes[CONV_KERNEL];
  return is_alike && uses == 1 && own.kernel_parameter == parameter->at && !parameter->offset &&
         kernel_elements(&own.shape) == rank->shard_shapes[layout].elements;
}

static ShardcStatus convolution_pack(ShardcRank *rank, const Step *first, Buffer parameter) {
  DeviceKernel *pack = rank->backend->device->find_kernel("convolution_pack");
  ConvolutionStep use = describe_convolution(rank, first);
  for (ConvolutionRole role = CONV_INPUT; role < CONV_TENSORS; role++)
    use.tensors[role].type = buffer_type(rank, tensor_in_role(first, role));
  use.tensors[CONV_KERNEL] = parameter;
  return pack ? pack(rank, &use) : NULL;
}

RUNTIME_OP(fused_convolution, "ffFFFFFFFF>f", decode_convolution, bind_convolution, "convolution",
           DECODED(ConvolutionAttributes, .computed = CONV_INPUT), .may_pack = convolution_may_pack,
           .pack = convolution_pack);
