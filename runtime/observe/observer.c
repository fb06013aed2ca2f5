#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "runtime/comm/comm.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/settings.h"

uint64_t observer_new_identity(void) {
  static atomic_uint made;
  return scramble(hash_next(wall_clock_ns(), pair_key((uint32_t)getpid(), made++)));
}

static phrase comm_label(const weft_comm *comm) {
  const char *name = comm->options.name;
  return phrase_of("communicator %s%s%016" PRIx64, name, *name ? " " : "", comm->observer.identity);
}

status observer_open(weft_comm *comm) {
  observer *o = &comm->observer;
  arena *memory = &comm->batch.memory;
  TRY(recorder_open(&o->recorder, memory, comm->launch.ranks));
  TRY(log_is_on(LOG_CALLS, &o->logs));
  o->logs &= comm->launch.rank == 0;
  o->marks_ranges = ranges_are_wanted();
  if (!(o->dump_folder = arena_print(memory, "%s", setting_value(SETTING_DUMP_FOLDER)))) return ERROR_MEMORY;
  if (*setting_value(SETTING_TRACE)) TRY(tracer_open(comm, setting_value(SETTING_TRACE), &o->tracer));
  comm->launch.trace = tracer_ring(o->tracer, TRACK_BLOCKS);
  comm->launch.trace_detail = o->tracer ? TRACE_STEPS : TRACE_OFF;
  TRY(hooks_load(comm));
  if (o->logs)
    log_line(LOG_CALLS, "version %s serves %s: %u ranks, rank 0 on %s", WEFT_VERSION, comm_label(comm).text,
             comm->launch.ranks, comm->device->name);
  return stall_monitor_start(comm);
}

/* One plan may have several entries. */
static void log_totals(weft_comm *comm) {
  uint64_t transfers = comm->observer.transfers;
  VECTOR_EACH (first, comm->code.entries) {
    uint64_t calls = 0;
    VECTOR_EACH (each, comm->code.entries)
      if (strcmp(each->plan->checked.plan.name, first->plan->checked.plan.name) == 0)
        calls += each->calls, each->calls = 0;
    if (calls)
      log_line(LOG_CALLS, "%s: plan \"%s\" served %" PRIu64 " calls", comm_label(comm).text,
               first->plan->checked.plan.name, calls);
  }
  if (transfers) log_line(LOG_CALLS, "%s: served %" PRIu64 " sends and receives", comm_label(comm).text, transfers);
}

void observer_stop(weft_comm *comm) {
  observer *o = &comm->observer;
  stall_monitor_stop(comm);
  if (o->logs) log_totals(comm);
  o->logs = false;
  hooks_set(comm, NULL);
}

void observer_release(weft_comm *comm) { tracer_close(comm->observer.tracer); }

static void count_calls(weft_comm *comm) {
  VECTOR_EACH (note, comm->batch.notes) {
    comm->observer.transfers += note->kind >= WEFT_SEND;
    if (note->entry != NONE && !comm->code.entries.at[note->entry].calls++)
      log_line(LOG_CALLS, "%s: %s of %" PRIu64 " elements runs plan \"%s\"", comm_label(comm).text,
               call_name(note->kind), note->count, program_store_name(&comm->code, note->entry));
  }
}

static uint32_t kind_of_batch(const batch *b) { return b->notes.count == 1 ? b->notes.at->kind : NONE; }

void observer_before(weft_comm *comm, const weft_call *calls, size_t count, void *stream) {
  observer *o = &comm->observer;
  uint32_t kind = kind_of_batch(&comm->batch);
  if (o->logs) count_calls(comm);
  if (o->hooks.before) hooks_tell(comm, o->hooks.before, calls, count, stream, OK);
  if (o->marks_ranges) range_begin(phrase_of("weft %s", kind == NONE ? "group" : call_name(kind)).text);
  if (o->tracer) o->began_ns = wall_clock_ns();
}

status observer_after(weft_comm *comm, const weft_call *calls, size_t count, void *stream, status result) {
  observer *o = &comm->observer;
  uint32_t kind = kind_of_batch(&comm->batch);
  if (o->tracer)
    trace_write(tracer_ring(o->tracer, TRACK_CALLS),
                &(trace_record){o->began_ns, wall_clock_ns(), .step = kind,
                                .program = kind == NONE ? NONE : comm->batch.notes.at->entry},
                comm->launch.report, comm->launch.timeout_ns);
  if (o->marks_ranges) range_end();
  if (o->hooks.after) hooks_tell(comm, o->hooks.after, calls, count, stream, result);
  return result;
}
