// Rank 1 of three misbehaves just before an all-reduce.
#include "test/runtime/Inputs/scenarios/scenarios.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BEHAVE, BAD_INDEX, STALL, DIE };
static const double TIMEOUT_SECONDS = 1;

static void misbehave(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,
                      ShardcFault *fault) {
  (void)begin, (void)end;
  int32_t order = sizes[1] == 1 ? *(const int32_t *)buffers[0] : BEHAVE;
  if (order == BAD_INDEX)
    *fault = (ShardcFault){true, 12, 10};
  else if (order == STALL)
    usleep((useconds_t)(2e6 * TIMEOUT_SECONDS));
  else if (order == DIE)
    raise(SIGKILL);
}

static void call(Model *model, int order) {
  set(&model->inputs[0], 0, order);
  randomize(&model->inputs[1], 1);
  ShardcStatus status = model_call(model);
  for (int64_t i = 0; !status && i < element_count(model->outputs); i++)
    EXPECT(get(model->outputs, i) == get(&model->inputs[1], i));
  show(text("process %d", shardc_session_first_rank(model->session)), status);
}

// ORDER ELEMENTS: with no elements, no collective follows the fault.
static void fault(char **arguments) {
  static const char *const orders[] = {"behave", "bad-index", "stall", "die"};
  int order = 0;
  while (strcmp(arguments[0], orders[order]) != 0)
    order++;
  if (order >= STALL)
    session_options.timeout_seconds = TIMEOUT_SECONDS;
  Model *model = model_begin("x=3");
  add_kernel(model, misbehave, TENSORS(add_input(model, "i32")),
             TENSORS(add_temporary(model, "f32 3:x")));
  add_step(model, "all_reduce", TENSORS(add_input(model, text("f32 %s sum/x", arguments[1]))),
           TENSORS(add_output(model, text("f32 %s", arguments[1]))), "");
  call(model, order);
  call(model, BEHAVE);
  model_end(model);
}

// MESH LAYOUT
static void start(char **arguments) {
  Model *model = model_begin(arguments[0]);
  add_input(model, arguments[1]);
  must(model_link(model));
  show("start", shardc_session_create(model->library, NULL, &model->session));
  model_end(model);
}

// ELEMENTS
static void huge_arena(char **arguments) {
  Model *model = model_begin("x=2");
  add_temporary(model, text("f32 %s", arguments[0]));
  must(model_link(model));
  show("start", shardc_session_create(model->library, NULL, &model->session));
  model_end(model);
}

// Each process first passes as many elements as its rank, and then one.
static void unequal_sizes(char **arguments) {
  (void)arguments;
  Model *model = model_begin("x=2");
  add_size(model, 'n', 0, 1, 0);
  add_input(model, "f32 1n:x");
  model_start(model);
  int rank = shardc_session_first_rank(model->session);
  for (int call = 0; call < 2; call++) {
    model->inputs[0].shape[0] = call ? 1 : rank;
    show(text("call %d", call), model_call(model));
  }
  model_end(model);
}

static void forked(char **arguments) {
  (void)arguments;
  Model *model = model_begin("x=2");
  model_start(model);
  if (fork() == 0) {
    show("child", model_call(model));
    shardc_session_destroy(model->session);
    _exit(EXIT_SUCCESS);
  }
  wait(NULL);
  show("parent", model_call(model));
  model_end(model);
}

const Scenario fault_scenarios[] = {{"fault", fault},           {"start", start},
                                    {"huge-arena", huge_arena}, {"unequal-sizes", unequal_sizes},
                                    {"forked", forked},         {0}};
