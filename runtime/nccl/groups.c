/* Each thread's open group. */
#include "runtime/nccl/layer.h"

typedef struct {
  uint32_t depth;
  arena memory;
  VECTOR(queued_call) calls;
  setup *setups;
  status failure;
  const char *message;
} group;

static _Thread_local group open_group;

status group_note(status result) {
  group *g = &open_group;
  if (result == OK || !g->depth || g->failure != OK) return result;
  g->failure = result;
  g->message = arena_print(&g->memory, "%s", error_message());
  return result;
}

status group_add_call(queued_call *call) {
  group *g = &open_group;
  return g->depth ? VECTOR_PUSH(&g->memory, g->calls, *call) : launch_calls(call, 1);
}

status group_add_setup(setup *added, bool *pending) {
  if (!open_group.depth) return setups_run(added, pending);
  setups_append(&open_group.setups, added);
  return OK;
}

nccl_result ncclGroupStart(void) {
  open_group.depth++;
  return RESULT_SUCCESS;
}

/* A group in which anything was refused does nothing. */
static status end_group(bool *pending) {
  if (!open_group.depth) return FAIL(ERROR_UNAVAILABLE, "no group is open");
  if (open_group.setups && open_group.calls.count)
    group_note(FAIL(ERROR_UNAVAILABLE, "a group cannot both set up communicators and make calls"));
  if (--open_group.depth) return OK;
  group g = open_group;
  open_group = (group){0};
  if (g.failure != OK) setups_cancel(g.setups);
  status result = g.failure != OK ? FAIL(g.failure, "%s", g.message ? g.message : "out of memory")
                  : g.setups      ? setups_run(g.setups, pending)
                                  : launch_calls(g.calls.at, g.calls.count);
  arena_free(&g.memory);
  return result;
}

nccl_result ncclGroupEnd(void) {
  bool pending = false;
  status result = end_group(&pending);
  return result == OK && pending ? RESULT_IN_PROGRESS : ANSWER(result);
}

/* It closes the group, whose calls are dropped. */
nccl_result ncclGroupSimulateEnd(void *estimate) {
  bool pending = false;
  (void)estimate;
  if (open_group.depth == 1) group_note(FAIL(ERROR_UNAVAILABLE, "the group is only simulated"));
  end_group(&pending);
  return ANSWER(FAIL(ERROR_UNAVAILABLE, "weft does not provide this function; weft simulate predicts times"));
}
