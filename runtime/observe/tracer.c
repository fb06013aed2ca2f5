#include <inttypes.h>
#include <string.h>

#include "compiler-tools/formats/json_values.h"
#include "runtime/comm/comm.h"
#include "runtime/observe/trace_file.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/thread.h"

enum { PAUSE_NS = 500000 };

struct tracer {
  weft_comm *comm;
  arena memory;
  trace_file file;
  trace_ring *rings;
  uint32_t tracks;
  uint32_t first_track; /* in the file, where a rank is a process with the tracks of all its communicators */
  pthread_t thread;
  bool running;
  atomic_bool stopping;
  pthread_mutex_t lock; /* guards the rest, and the emptying of rings */
  bool is_named[TRACK_BLOCKS + MAX_BLOCKS];
  status failure;
  phrase message;
};

static void print_string(FILE *out, const char *key, const char *text) {
  json_t *string = json_text(text);
  fprintf(out, "\"%s\": ", key);
  if (json_dumpf(string, out, JSON_ENCODE_ANY) != 0) fputs("null", out);
  json_decref(string);
}

static void name_track(tracer *t, FILE *out, uint32_t track) {
  const weft_comm *comm = t->comm;
  phrase name = track < TRACK_BLOCKS ? phrase_of("%s", track == TRACK_CALLS ? "calls" : "proxy")
                                     : phrase_of("block %u", track - TRACK_BLOCKS);
  if (track == TRACK_CALLS)
    fprintf(out, ",\n{\"ph\": \"M\", \"name\": \"process_name\", \"pid\": %u, \"args\": {\"name\": \"rank %u\"}}",
            comm->launch.rank, comm->launch.rank);
  fprintf(out, ",\n{\"ph\": \"M\", \"name\": \"thread_name\", \"pid\": %u, \"tid\": %u, \"args\": {", comm->launch.rank,
          t->first_track + track);
  print_string(
      out, "name",
      phrase_of("%s of %s", name.text,
                *comm->options.name ? comm->options.name : phrase_of("%016" PRIx64, comm->observer.identity).text)
          .text);
  fputs("}}", out);
  t->is_named[track] = true;
}

static void print_number(FILE *out, const char *key, uint32_t value) {
  if (value != NONE) fprintf(out, ", \"%s\": %u", key, value);
}

static void print_step(tracer *t, FILE *out, const trace_record *r) {
  const dialect *words;
  place where = program_store_place(&t->comm->code, r->program, r->step, &words);
  print_string(out, "plan", program_store_name(&t->comm->code, r->program));
  fprintf(out, ", \"pass\": %u, \"compiled_step\": %u", r->pass, r->step);
  if (r->program == NONE) print_number(out, r->sends ? "to" : "from", r->partner);
  print_number(out, "rank", where.rank);
  print_number(out, "lane", where.lane);
  print_number(out, "step", where.step);
  print_number(out, "line", where.line);
  if (r->opcode == OPCODE_MOVE || r->opcode == OPCODE_SEND) fprintf(out, ", \"bytes\": %" PRIu64, r->bytes);
}

/* In whole numbers, which no locale changes. */
static phrase microseconds(uint64_t time, uint64_t since) {
  uint64_t ns = time > since ? time - since : since - time;
  return phrase_of("%s%" PRIu64 ".%03u", time < since ? "-" : "", ns / 1000, (unsigned)(ns % 1000));
}

static void print_event(tracer *t, FILE *out, uint32_t track, const trace_record *r) {
  static const char *const opcodes[] = {[OPCODE_CREDIT] = "credit", [OPCODE_MOVE] = "move", [OPCODE_POST] = "signal",
                                        [OPCODE_WAIT] = "wait",     [OPCODE_SEND] = "send", [OPCODE_NOTIFY] = "notify",
                                        [OPCODE_DRAIN] = "drain",   [OPCODE_END] = "end",   [OPCODE_SKIP] = "skip"};
  const char *name = track != TRACK_CALLS ? opcodes[r->opcode] : r->step == NONE ? "group" : call_name(r->step);
  fprintf(out,
          ",\n{\"ph\": \"X\", \"cat\": \"%s\", \"name\": \"%s\", \"pid\": %u, \"tid\": %u, \"ts\": %s, \"dur\": %s, "
          "\"args\": {",
          track == TRACK_CALLS   ? "call"
          : track == TRACK_PROXY ? "proxy"
                                 : "step",
          name, t->comm->launch.rank, t->first_track + track, microseconds(r->start, t->file.base_ns).text,
          microseconds(r->end, r->start).text);
  if (track >= TRACK_BLOCKS) print_step(t, out, r);
  if (track == TRACK_PROXY) fprintf(out, "\"to\": %u, \"bytes\": %" PRIu64, r->partner, r->bytes);
  if (track == TRACK_CALLS && r->program != NONE)
    print_string(out, "plan", program_store_name(&t->comm->code, r->program));
  fputs("}}", out);
}

/* After a failure the rings are still emptied, so that no block waits for them. */
static void empty_ring(tracer *t, uint32_t track) {
  trace_ring *ring = &t->rings[track];
  uint64_t written = __atomic_load_n(&ring->written, __ATOMIC_ACQUIRE);
  char *text = NULL;
  size_t size = 0;
  if (written == ring->taken) return;
  FILE *out = t->failure == OK ? open_memstream(&text, &size) : NULL;
  if (out && !t->is_named[track]) name_track(t, out, track);
  for (uint64_t i = ring->taken; out && i < written; i++) print_event(t, out, track, &ring->records[i % TRACE_RECORDS]);
  __atomic_store_n(&ring->taken, written, __ATOMIC_RELEASE);
  if (t->failure != OK) return;
  t->failure = out && fclose(out) == 0 && text ? trace_file_add(&t->file, (bytes){text, size})
                                               : FAIL(ERROR_MEMORY, "out of memory for a trace");
  free(text);
  if (t->failure != OK) t->message = phrase_of("%s", error_message()), log_line(LOG_ERRORS, "%s", t->message.text);
}

status tracer_flush(tracer *t) {
  if (!t) return OK;
  pthread_mutex_lock(&t->lock);
  for (uint32_t track = 0; track < t->tracks; track++) empty_ring(t, track);
  status result = t->failure == OK ? OK : FAIL(t->failure, "%s", t->message.text);
  pthread_mutex_unlock(&t->lock);
  return result;
}

static void *keep_emptying(void *argument) {
  tracer *t = argument;
  for (bool last = false; !last; tracer_flush(t)) {
    last = t->stopping;
    sleep_ns(PAUSE_NS);
  }
  return NULL;
}

status tracer_open(weft_comm *comm, const char *path, tracer **result) {
  tracer *t = *result = malloc(sizeof *t);
  if (!t) return FAIL(ERROR_MEMORY, "out of memory for a trace");
  *t = (tracer){.comm = comm,
                .file.descriptor = -1,
                .tracks = TRACK_BLOCKS + comm->target.blocks,
                .first_track = (uint32_t)(comm->observer.identity % 1000000 + 1) * 1000,
                .lock = PTHREAD_MUTEX_INITIALIZER};
  if (!(path = arena_print(&t->memory, "%s", path))) return ERROR_MEMORY;
  TRY(trace_file_open(path, &t->file));
  TRY(comm->device->backend->allocate_host(comm->device, t->tracks * sizeof *t->rings, (void **)&t->rings));
  return thread_start(&t->thread, &t->running, keep_emptying, t);
}

trace_ring *tracer_ring(const tracer *t, trace_track track) { return t ? &t->rings[track] : NULL; }

void tracer_close(tracer *t) {
  if (!t) return;
  t->stopping = true;
  if (t->running) pthread_join(t->thread, NULL);
  t->comm->device->backend->release_host(t->comm->device, t->rings, t->tracks * sizeof *t->rings);
  trace_file_close(&t->file);
  arena_free(&t->memory);
  free(t);
}
