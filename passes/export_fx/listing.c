#include "passes/export_fx/listing.h"

#include "lib/ops/equation.h"
#include "lib/support/text.h"

#include <math.h>

enum { INPUT_MARK = '\1' };

static void call_free(void *item) {
  Call *call = item;
  g_string_free(call->arguments, true);
  g_ptr_array_unref(call->inputs);
  g_free(call);
}

CallListing listing_new(Program *program) {
  return (CallListing){program, g_ptr_array_new_with_free_func(call_free)};
}

void listing_clear(CallListing *listing) {
  g_ptr_array_unref(listing->calls);
}

DType held_type(DType type) {
  return dtype_is_fp8(type)   ? SHARDC_U8
         : type == SHARDC_U16 ? SHARDC_I16
         : type == SHARDC_U32 ? SHARDC_I32
         : type == SHARDC_U64 ? SHARDC_I64
                              : type;
}

const char *float_literal(Program *program, double value) {
  if (!isfinite(value))
    return isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  char text[G_ASCII_DTOSTR_BUF_SIZE + 2];
  g_ascii_dtostr(text, G_ASCII_DTOSTR_BUF_SIZE, value);
  if (!strpbrk(text, ".e"))
    g_strlcat(text, ".0", sizeof text);
  return program_intern_text(program, text);
}

const char *integer_literal(Program *program, DType type, int64_t value) {
  if (type == SHARDC_I1)
    return value ? "true" : "false";
  int spare = 64 - dtype_bits(type);
  value = type == SHARDC_U8 ? value & 0xff : (int64_t)((uint64_t)value << spare) >> spare;
  g_autofree char *text = g_strdup_printf("%" G_GINT64_FORMAT, value);
  return program_intern_text(program, text);
}

// ---- Arguments

static void append_input(Call *call, Call *input) {
  if (!input) {
    g_string_append(call->arguments, "null");
    return;
  }
  g_string_append_c(call->arguments, INPUT_MARK);
  g_ptr_array_add(call->inputs, input);
}

static void append_integers(GString *out, const int64_t *values, int count) {
  g_string_append_c(out, '[');
  for (int i = 0; i < count; i++)
    g_string_append_printf(out, "%s%" G_GINT64_FORMAT, i ? ", " : "", values[i]);
  g_string_append_c(out, ']');
}

static void append_argument(Program *program, Call *call, char directive, va_list *values) {
  GString *out = call->arguments;
  switch (directive) {
  case 'v':
  case 'o': {
    Call *input = va_arg(*values, Call *);
    if (directive == 'o' && input->literal)
      g_string_append(out, input->literal);
    else
      append_input(call, input);
    break;
  }
  case 'V': {
    Call **inputs = va_arg(*values, Call **);
    for (int i = 0, count = va_arg(*values, int); i < count; i++) {
      g_string_append(out, i ? ", " : "");
      append_input(call, inputs[i]);
    }
    break;
  }
  case 'L': {
    const int64_t *list = va_arg(*values, const int64_t *);
    append_integers(out, list, va_arg(*values, int));
    break;
  }
  case 'S': {
    const Shape *shape = va_arg(*values, const Shape *);
    append_integers(out, shape->dims, shape->rank);
    break;
  }
  case 'd':
    g_string_append_printf(out, "%d", va_arg(*values, int));
    break;
  case 'l':
    g_string_append_printf(out, "%" G_GINT64_FORMAT, va_arg(*values, int64_t));
    break;
  case 'f':
    g_string_append(out, float_literal(program, va_arg(*values, double)));
    break;
  case 'b':
    g_string_append(out, va_arg(*values, int) ? "true" : "false");
    break;
  case 't':
    g_string_append_printf(out, "\"$%s\"", dtype_name(held_type(va_arg(*values, DType))));
    break;
  case 'q': {
    json_t *text = text_json(va_arg(*values, const char *));
    char *quoted = json_dumps(text, JSON_ENCODE_ANY);
    g_string_append_printf(out, "{\"text\": %s}", quoted);
    free(quoted);
    json_decref(text);
    break;
  }
  default:
    g_string_append(out, va_arg(*values, const char *));
  }
}

Call *emit(CallListing *listing, Shape shape, const char *target, const char *format, ...) {
  Call *call = g_new(Call, 1);
  *call = (Call){shape, target, g_string_new("["), g_ptr_array_new(), .storage = call};
  va_list values;
  va_start(values, format);
  for (const char *at = format; *at; at++) {
    if (*at == '%')
      append_argument(listing->program, call, *++at, &values);
    else if (*at == ';')
      g_string_append(call->arguments, "], {");
    else if (at == format || at[-1] != ';')
      g_string_append_c(call->arguments, *at == '\'' ? '"' : *at);
  }
  va_end(values);
  g_string_append(call->arguments, strchr(format, ';') ? "}" : "], {}");
  g_ptr_array_add(listing->calls, call);
  return call;
}

static Call *input_of(const Call *call, guint index) {
  return call->inputs->pdata[index];
}

Call *as_view(Call *call) {
  call->storage = input_of(call, 0)->storage;
  call->overlaps = input_of(call, 0)->overlaps;
  return call;
}

Call *as_shared(Call *call) {
  call->storage->is_shared = true;
  return call;
}

Call *as_in_place(Call *call) {
  call->in_place = OVER_FIRST;
  return call;
}

Call *holding_inputs(Call *call) {
  FOR_EACH_POINTER(Call, input, *call->inputs) {
    as_shared(input);
  }
  return call;
}

// ---- Views, and other small calls

Call *emit_item(CallListing *listing, Call *tuple, int index, Shape shape) {
  Call *item = emit(listing, shape, "operator.getitem", "%v, %d", tuple, index);
  item->is_shared = tuple->is_shared;
  return item;
}

Call *emit_reshape(CallListing *listing, Call *x, Shape shape) {
  shape.type = x->shape.type;
  if (!same_dims(&x->shape, &shape) && g_str_equal(x->target, ".reshape"))
    x = input_of(x, 0);
  if (same_dims(&x->shape, &shape))
    return x;
  // A tensor is often flattened for several matmuls, which may take a copy.
  enum { RECENT_CALLS = 24 };
  for (guint age = 1; age < RECENT_CALLS && age <= listing->calls->len; age++) {
    Call *known = listing->calls->pdata[listing->calls->len - age];
    if (g_str_equal(known->target, ".reshape") && input_of(known, 0) == x &&
        same_dims(&known->shape, &shape))
      return known;
  }
  Call *call = as_view(emit(listing, shape, ".reshape", "%v, %S", x, &shape));
  call->is_contiguous = x->is_contiguous;
  return call;
}

Call *emit_contiguous(CallListing *listing, Call *x) {
  if (x->is_contiguous)
    return x;
  Call *call = as_view(emit(listing, x->shape, ".contiguous", "%v", x));
  call->is_contiguous = true;
  return call;
}

Call *emit_expand(CallListing *listing, Call *x, Shape shape) {
  shape.type = x->shape.type;
  if (shape_elements(&shape) == shape_elements(&x->shape))
    return emit_reshape(listing, x, shape);
  Call *call = as_view(emit(listing, shape, ".expand", "%v, %S", x, &shape));
  call->overlaps = true;
  return call;
}

Call *emit_permute(CallListing *listing, Call *x, const int64_t *dims) {
  Shape shape = x->shape;
  bool moves = false;
  for (int64_t dim = 0, previous = -1; dim < shape.rank; dim++) {
    shape.dims[dim] = x->shape.dims[dims[dim]];
    if (shape.dims[dim] == 1)
      continue;
    moves |= dims[dim] < previous;
    previous = dims[dim];
  }
  return moves ? as_view(emit(listing, shape, ".permute", "%v, %L", x, dims, shape.rank))
               : emit_reshape(listing, x, shape);
}

Call *emit_slice(CallListing *listing, Call *x, int dim, int64_t start, int64_t count,
                 int64_t step) {
  if (count == x->shape.dims[dim])
    return x;
  Shape shape = x->shape;
  shape.dims[dim] = count;
  if (step == 1 || count <= 1)
    return as_view(
        emit(listing, shape, ".narrow", "%v, %d, %l, %l", x, dim, count ? start : 0, count));
  return as_view(emit(listing, shape, "aten.slice", "%v, %d, %l, %l, %l", x, dim, start,
                      start + (count - 1) * step + 1, step));
}

Call *emit_convert(CallListing *listing, Call *x, DType type) {
  Shape shape = shape_retyped(x->shape, type);
  if (type != x->shape.type && dtype_is_fp8(type))
    return emit(listing, shape, "shardc.fp8_bits", "%v, '$%s'",
                emit_convert(listing, x, SHARDC_F32), dtype_name(type));
  if (type != x->shape.type && dtype_is_fp8(x->shape.type))
    return emit(listing, shape, "shardc.of_fp8_bits", "%v, '$%s', %t", x, dtype_name(x->shape.type),
                type);
  return held_type(type) == held_type(x->shape.type)
             ? x
             : emit(listing, shape, ".to", "%v, %t", x, type);
}

Call *emit_aligned(CallListing *listing, Call *x, const char *term, const char *target) {
  int64_t dims[MAX_RANK];
  Shape shape = {x->shape.type, (int)strlen(target)};
  for (int dim = 0, count = 0; dim < shape.rank; dim++) {
    int source = term_find(term, target[dim]);
    shape.dims[dim] = source < 0 ? 1 : x->shape.dims[source];
    if (source >= 0)
      dims[count++] = source;
  }
  return emit_reshape(listing, emit_permute(listing, x, dims), shape);
}

Call *emit_full(CallListing *listing, Shape shape, const char *literal) {
  Call *call = emit(listing, shape, "torch.full", "%S, %s; 'dtype': %t, 'device': '$device'",
                    &shape, literal, shape.type);
  call->literal = shape.rank ? NULL : literal;
  return call;
}

Call *emit_range(CallListing *listing, int64_t count) {
  return emit(listing, (Shape){SHARDC_I64, 1, {count}}, "torch.arange", "%l; 'device': '$device'",
              count);
}

// ---- Printing

static bool may_overwrite(const Call *call, guint index) {
  const Call *input = input_of(call, index), *storage = input->storage;
  for (guint i = 0; i < call->inputs->len; i++) {
    // x * x reads each element only where it writes it, but x + x @ w does not.
    bool is_harmless = i == index || (input_of(call, i) == input && call->in_place == OVER_EITHER);
    if (input_of(call, i)->storage == storage && !is_harmless)
      return false;
  }
  return !storage->is_shared && storage->last_reader == call && !input->overlaps &&
         same_dims(&input->shape, &call->shape) &&
         held_type(input->shape.type) == held_type(call->shape.type) &&
         shape_elements(&input->shape) == shape_elements(&storage->shape);
}

// The result of a call in place counts as new memory, since the old value has no later reader.
static bool choose_in_place(Call *call) {
  if (call->in_place == NEVER_IN_PLACE || may_overwrite(call, 0))
    return call->in_place != NEVER_IN_PLACE;
  if (call->in_place != OVER_EITHER || call->inputs->len != 2 || !may_overwrite(call, 1))
    return false;
  g_ptr_array_add(call->inputs, g_ptr_array_steal_index(call->inputs, 0));
  return true;
}

void listing_print(CallListing *listing, Call **results, int count, GString *out) {
  emit(listing, (Shape){0}, "output", "[%V]", results, count)->is_used = true;
  for (guint i = listing->calls->len; i-- > 0;) {
    Call *call = listing->calls->pdata[i];
    call->is_used |= g_str_equal(call->target, "placeholder");
    for (guint j = 0; call->is_used && j < call->inputs->len; j++) {
      Call *input = input_of(call, j);
      input->is_used = true;
      if (!input->storage->last_reader)
        input->storage->last_reader = call;
    }
  }
  int number = 0;
  g_string_append_c(out, '[');
  FOR_EACH_POINTER(Call, call, *listing->calls) {
    if (!call->is_used)
      continue;
    call->number = number++;
    g_string_append_printf(out, "%s\n[\"%%%d\", \"%s%s\", ", call->number ? "," : "", call->number,
                           call->target, choose_in_place(call) ? "_" : "");
    guint next = 0;
    for (const char *at = call->arguments->str; *at; at++) {
      if (*at == INPUT_MARK)
        g_string_append_printf(out, "\"%%%d\"", input_of(call, next++)->number);
      else
        g_string_append_c(out, *at);
    }
    g_string_append_c(out, ']');
  }
  g_string_append_c(out, ']');
}
