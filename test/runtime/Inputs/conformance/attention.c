// In every equation t counts the keys, s the queries' positions, and d and e end q and v.
#include "test/runtime/Inputs/conformance/suites.h"

typedef struct {
  const char *q, *k, *v, *output, *sizes;
  const char *mask; // its letters, or NULL
  bool additive, causal;
  int offset; // an operand, unless 0
  char cut;   // the letter on axis x
} Case;

static const Case cases[] = {
    {"bhsd", "bhtd", "bhte", "bhse", "b=2,h=2,s=9,t=9,d=8,e=8", .cut = 'h'},
    {"bskgd", "btkd", "btke", "bskge", "b=1,s=53,k=2,g=2,t=53,d=32,e=32", .causal = true,
     .cut = 's'},
    {"bshd", "bthd", "bthe", "bhse", "b=1,s=50,h=1,t=300,d=20,e=7", .causal = true, .offset = 240},
    {"bkgsd", "bktd", "bkte", "bkgse", "b=2,k=2,g=3,s=1,t=600,d=64,e=64", .causal = true,
     .offset = 530},
    {"sd", "td", "te", "se", "s=200,t=90,d=8,e=12", .causal = true},
    {"sd", "td", "te", "se", "s=8,t=8,d=4,e=4", .causal = true, .offset = -3},
    {"bhsd", "bhtd", "bhte", "bhse", "b=2,h=2,s=13,t=21,d=16,e=16", "bst"},
    {"bhsd", "bhtd", "bhte", "bhse", "b=2,h=2,s=7,t=11,d=5,e=3", "ts"},
    {"bhsd", "bhtd", "bhte", "bhse", "b=1,h=3,s=13,t=270,d=16,e=16", "ht", .additive = true},
    {"bskgd", "btkd", "btke", "bskge", "b=2,s=1,k=1,g=2,t=40,d=8,e=8", "t", .cut = 't'},
    {"hsd", "htd", "hte", "hse", "h=2,s=31,t=31,d=8,e=8", .causal = true, .cut = 't'},
    {"hsd", "htd", "hte", "hse", "h=2,s=3,t=2,d=8,e=8", .cut = 't'},
};

static const double SCALE = 0.75;

typedef struct {
  Case c;
  Letters letters;
  const char *rows; // the output's letters but the last
  ShardcTensor *q, *k, *v, *mask, *grad;
  double *output, *lse, *stats, *dq, *dk, *dv;
} Reference;

static double score_of(Reference *r) {
  Letters *l = &r->letters;
  double score = 0, mask = r->mask ? get(r->mask, letters_offset(l, r->c.mask)) : 1;
  if ((r->c.causal && l->at['t'] > l->at['s'] + r->c.offset) || (!r->c.additive && mask == 0))
    return -INFINITY;
  int64_t q = letters_offset(l, r->c.q), k = letters_offset(l, r->c.k);
  for (int d = 0; d < l->sizes['d']; d++)
    score += get(r->q, q + d) * get(r->k, k + d);
  return SCALE * score + (r->c.additive ? mask : 0);
}

// Forward and backward for the query that the letters are at.
static void attend(Reference *r) {
  Letters *l = &r->letters;
  int64_t keys = l->sizes['t'], width = l->sizes['e'], row = letters_offset(l, r->rows);
  double *p = doubles(keys), *stats = r->stats + row * (width + 2),
         *output = r->output + row * width;
  stats[0] = -INFINITY;
  do
    stats[0] = fmax(stats[0], p[l->at['t']] = score_of(r));
  while (letters_next(l, "t"));
  r->lse[2 * row] = -INFINITY;
  if (stats[0] == -INFINITY)
    return;
  do {
    double weight = p[l->at['t']] = exp(p[l->at['t']] - stats[0]);
    stats[1] += weight;
    for (int64_t e = 0, v = letters_offset(l, r->c.v); e < width; e++)
      stats[2 + e] += weight * get(r->v, v + e);
  } while (letters_next(l, "t"));
  r->lse[2 * row] = stats[0] + log(stats[1]);
  double delta = 0;
  for (int e = 0; e < width; e++)
    delta += (output[e] = stats[2 + e] / stats[1]) * get(r->grad, row * width + e);
  do {
    int64_t q = letters_offset(l, r->c.q), k = letters_offset(l, r->c.k);
    double weight = p[l->at['t']] / stats[1], dweight = 0;
    for (int64_t e = 0, v = letters_offset(l, r->c.v); e < width; e++) {
      dweight += get(r->grad, row * width + e) * get(r->v, v + e);
      r->dv[v + e] += weight * get(r->grad, row * width + e);
    }
    for (int d = 0; d < l->sizes['d']; d++) {
      r->dq[q + d] += SCALE * weight * (dweight - delta) * get(r->k, k + d);
      r->dk[k + d] += SCALE * weight * (dweight - delta) * get(r->q, q + d);
    }
  } while (letters_next(l, "t"));
}

static const char *layout_for(const Reference *r, const char *type, const char *term) {
  return text("%s%s", type, letters_dims(&r->letters, term, r->c.cut));
}

static void build(Model *model, Reference *r, const char *type) {
  Case c = r->c;
  const char *terms[] = {c.q, c.k, c.v};
  int in[3], gradients[3];
  for (int i = 0; i < 3; i++)
    in[i] = add_input(model, layout_for(r, type, terms[i]));
  int grad = add_input(model, layout_for(r, type, c.output));
  int mask = c.mask ? add_input(model, layout_for(r, c.additive ? type : "i1", c.mask)) : NONE;
  int offset = c.offset ? add_input(model, "i64") : NONE;
  if (c.offset)
    set(&model->inputs[model->input_count - 1], 0, c.offset);
  const char *attributes =
      text("\"equation\": \"%s,%s,%s%s%s->%s\", \"scale\": %g%s", c.q, c.k, c.v, c.mask ? "," : "",
           c.mask ? c.mask : "", c.output, SCALE, c.causal ? ", \"causal\": \"st\"" : "");
  if (c.cut == 't') {
    const char *stats =
        text("%s %d softmax/x", layout_for(r, "f32", r->rows), (int)r->letters.sizes['e'] + 2);
    add_step(model, "attention_stats", TENSORS(in[0], in[1], in[2], mask, offset),
             TENSORS(add_output(model, stats)), attributes);
    return;
  }
  int output = add_output(model, layout_for(r, type, c.output));
  int lse = add_output(model, text("%s 2", layout_for(r, "f32", r->rows)));
  add_step(model, "attention", TENSORS(in[0], in[1], in[2], mask, offset), TENSORS(output, lse),
           attributes);
  for (int i = 0; i < 3; i++)
    gradients[i] = add_output(
        model, text("%s%s", layout_for(r, type, terms[i]), i && c.cut == 's' ? " sum/x" : ""));
  add_step(model, "attention_backward",
           TENSORS(in[0], in[1], in[2], mask, offset, output, lse, grad), (Tensors){3, gradients},
           attributes);
}

static void check(Case c, const char *type) {
  begin_case("attention %s,%s,%s->%s with %s in %s", c.q, c.k, c.v, c.output, c.sizes, type);
  Model *model = model_begin(tested_mesh);
  ShardcTensor *in = model->inputs, *out = model->outputs;
  Reference r = {c,
                 letters_sized(c.sizes),
                 text("%.*s", (int)strlen(c.output) - 1, c.output),
                 &in[0],
                 &in[1],
                 &in[2],
                 c.mask ? &in[4] : NULL,
                 &in[3]};
  build(model, &r, type);
  for (int t = 0; c.mask && t < r.letters.sizes['t'] && strlen(c.mask) > 1; t++)
    set(r.mask, t, c.additive ? -INFINITY : 0); // some query sees no key
  must(model_call(model));

  int64_t outputs = element_count(r.grad), rows = outputs / r.letters.sizes['e'];
  r.output = doubles(outputs);
  r.lse = doubles(2 * rows); // the remainders are next to 0
  r.stats = doubles(outputs + 2 * rows);
  r.dq = doubles(element_count(r.q));
  r.dk = doubles(element_count(r.k));
  r.dv = doubles(element_count(r.v));
  do
    attend(&r);
  while (letters_next(&r.letters, r.rows));
  // A back end may round the weights to the inputs' type before it multiplies the values by them.
  double roundings = r.q->type == SHARDC_F32 ? 2 : r.q->type == SHARDC_F16 ? 0x1p8 : 0x1p11;
  if (c.cut == 't') {
    expect_close("stats", out, r.stats, roundings);
  } else {
    expect_close("output", &out[0], r.output, 2);
    expect_close("lse", &out[1], r.lse, 2);
    expect_close("dq", &out[2], r.dq, 4);
    expect_close("dk", &out[3], r.dk, 4);
    expect_close("dv", &out[4], r.dv, 4);
  }
  model_end(model);
}

void test_attention(void) {
  for (int i = 0; i < COUNT_OF(cases); i++) {
    check(cases[i], "f32");
    check(cases[i], float_types[1 + i % 2]);
  }
}
