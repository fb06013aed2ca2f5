/* The callbacks of profilers and tuners. */
#include "runtime/comm/comm.h"
#include "support/library.h"
#include "support/settings.h"

status hooks_set(weft_comm *comm, const weft_hooks *hooks) {
  observer *o = &comm->observer;
  weft_hooks known;
  TRY(struct_read("weft_hooks", hooks, &known, sizeof known));
  if (known.choose && !o->candidate_names) {
    size_t most = comm->selector->user.plans.count + ALGORITHM_COUNT;
    TRY(ARENA_NEW(&comm->batch.memory, o->candidates, most));
    TRY(ARENA_NEW(&comm->batch.memory, o->candidate_names, most));
  }
  if (o->hooks.close) o->hooks.close(o->hooks.context);
  o->hooks = known;
  o->sees_calls = o->logs || o->marks_ranges || o->tracer || known.before || known.after;
  return OK;
}

status hooks_load(weft_comm *comm) {
  const char *path = setting_value(SETTING_HOOKS);
  weft_hooks hooks = {.size = sizeof hooks};
  weft_comm_info info = {.size = sizeof info};
  weft_hooks_opener open_hooks;
  if (!*path) return hooks_set(comm, NULL);
  if (library_open(path, &(library_function){"weft_hooks_open", (void **)&open_hooks}, 1) != OK)
    return FAIL(ERROR_UNAVAILABLE, "%s: %s", settings[SETTING_HOOKS].name, error_message());
  TRY((status)weft_comm_describe(comm, &info));
  int refusal = open_hooks(&info, &hooks);
  return refusal ? FAIL(ERROR_UNAVAILABLE, "the plugin %s returned %d", path, refusal) : hooks_set(comm, &hooks);
}

static weft_event event_of(const weft_comm *comm, const weft_call *call, void *stream) {
  return (weft_event){sizeof(weft_event),
                      (int)comm->launch.rank,
                      (int)comm->launch.ranks,
                      comm->options.name,
                      call,
                      stream,
                      NULL,
                      WEFT_OK};
}

status hooks_choose(weft_comm *comm, weft_call *call, void *stream) {
  const observer *o = &comm->observer;
  request wanted;
  uint32_t count;
  TRY(request_from_call(call, comm->launch.rank, comm->launch.ranks, &wanted));
  TRY(selector_list(comm->selector, &wanted, o->candidates, &count));
  for (uint32_t i = 0; i < count; i++) o->candidate_names[i] = o->candidates[i]->checked.plan.name;
  weft_event event = event_of(comm, call, stream);
  int chosen = o->hooks.choose(o->hooks.context, &event, o->candidate_names, (int)count);
  if (chosen < -1 || chosen >= (int)count) return FAIL(ERROR_ARGUMENT, "the hook chose plan %d of %u", chosen, count);
  if (chosen >= 0) call->plan = o->candidates[chosen];
  return OK;
}

/* The batch's collectives have a note each, in their order. */
void hooks_tell(weft_comm *comm, void (*hook)(void *, const weft_event *), const weft_call *calls, size_t count,
                void *stream, status result) {
  const call_record *note = comm->batch.notes.at;
  for (size_t i = 0; i < count; i++) {
    weft_call known;
    weft_event event = event_of(comm, NULL, stream);
    call_at(calls, i, &known, &event.call);
    while (!is_p2p(event.call) && note->kind >= WEFT_SEND) note++;
    uint32_t entry = is_p2p(event.call) ? NONE : note++->entry;
    event.plan = entry != NONE || is_p2p(event.call) ? program_store_name(&comm->code, entry) : "";
    event.status = to_public(result);
    hook(comm->observer.hooks.context, &event);
  }
}

weft_status weft_comm_set_hooks(weft_comm *comm, const weft_hooks *hooks) {
  return to_public(comm ? hooks_set(comm, hooks) : FAIL(ERROR_ARGUMENT, "the argument `comm` is NULL"));
}
