#include "runtime/observe/call_log.h"

#include <inttypes.h>
#include <string.h>

#include "support/log.h"

status call_log_open(call_log *self, const rank_info *info, program_store *programs) {
  bool is_wanted;
  TRY(log_is_on(LOG_CALLS, &is_wanted));
  *self =
      (call_log){.is_on = is_wanted && info->rank == 0,
                 .label = phrase_of("communicator %s%s%016" PRIx64, info->name, *info->name ? " " : "", info->identity),
                 .programs = programs};
  return OK;
}

void call_log_announce(const call_log *self, const rank_info *info, const char *device_name) {
  if (!self->is_on) return;
  log_line(LOG_CALLS, "version %s serves %s: %u ranks, rank 0 on %s", WEFT_VERSION, self->label.text, info->ranks,
           device_name);
}

static void count_collective(call_log *self, const call_record *record) {
  /* A lack of memory for the log must not fail the call, which then goes uncounted. */
  while (self->calls.count <= record->program)
    if (VECTOR_PUSH(&self->memory, self->calls, 0) != OK) return;

  uint64_t *calls = &self->calls.at[record->program];
  if (*calls == 0)
    log_line(LOG_CALLS, "%s: %s of %" PRIu64 " elements runs plan \"%s\"", self->label.text, call_name(record->kind),
             record->count, program_store_name(self->programs, record->program));
  ++*calls;
}

void call_log_count(call_log *self, const observed_launch *seen) {
  for (uint32_t i = 0; i < seen->record_count; i++) {
    const call_record *record = &seen->records[i];
    if (!is_collective(record->kind)) self->p2p_ops++;
    if (record->program != NONE) count_collective(self, record);
  }
}

/* One plan may have several programs. Their counts are zeroed, so that the plan is logged once. */
static uint64_t take_calls_of_plan(call_log *self, const char *name) {
  uint64_t total = 0;
  for (program_id id = 0; id < self->calls.count; id++) {
    if (strcmp(program_store_name(self->programs, id), name) != 0) continue;
    total += self->calls.at[id];
    self->calls.at[id] = 0;
  }
  return total;
}

void call_log_close(call_log *self) {
  for (program_id id = 0; id < self->calls.count; id++) {
    const char *name = program_store_name(self->programs, id);
    uint64_t calls = take_calls_of_plan(self, name);
    if (calls) log_line(LOG_CALLS, "%s: plan \"%s\" served %" PRIu64 " calls", self->label.text, name, calls);
  }
  if (self->p2p_ops) log_line(LOG_CALLS, "%s: served %" PRIu64 " sends and receives", self->label.text, self->p2p_ops);

  arena_free(&self->memory);
  *self = (call_log){0};
}
