#include "runtime/observe/trace_events.h"

#include <inttypes.h>

#include "compiler-tools/formats/json_values.h"
#include "interpreter/table.h"

/* A call has no step or pass, so those fields hold its kind and its kernel. */
trace_record trace_record_of_call(uint64_t start_ns, uint64_t end_ns, const call_record *only_call, uint32_t kernel) {
  return (trace_record){.start = start_ns,
                        .end = end_ns,
                        .program = only_call ? only_call->program : NONE,
                        .step = only_call ? only_call->kind : NONE,
                        .pass = kernel};
}

/* A rank has the tracks of all its communicators, so each communicator takes a range of numbers by its identity. */
static uint32_t thread_number(const trace_source *source, uint32_t track) {
  enum { RANGES = 1000000, RANGE_SIZE = 1000 };
  return (uint32_t)(source->info->identity % RANGES + 1) * RANGE_SIZE + track;
}

/* Names of plans and communicators are the user's text, so they are escaped. */
static void print_string(FILE *out, const char *key, const char *text) {
  json_t *string = json_text(text);
  fprintf(out, "\"%s\": ", key);
  if (json_dumpf(string, out, JSON_ENCODE_ANY) != 0) fputs("null", out);
  json_decref(string);
}

static void print_number_if_known(FILE *out, const char *key, uint32_t value) {
  if (value != NONE) fprintf(out, ", \"%s\": %u", key, value);
}

static phrase track_name(uint32_t track) {
  if (track == TRACK_CALLS) return phrase_of("calls");
  if (track == TRACK_PROXY) return phrase_of("proxy");
  return phrase_of("block %u", track - TRACK_BLOCKS);
}

void trace_print_track_name(const trace_source *source, uint32_t track, FILE *out) {
  const rank_info *info = source->info;
  if (track == TRACK_CALLS)
    fprintf(out, ",\n{\"ph\": \"M\", \"name\": \"process_name\", \"pid\": %u, \"args\": {\"name\": \"rank %u\"}}",
            info->rank, info->rank);

  phrase communicator = *info->name ? phrase_of("%s", info->name) : phrase_of("%016" PRIx64, info->identity);
  fprintf(out, ",\n{\"ph\": \"M\", \"name\": \"thread_name\", \"pid\": %u, \"tid\": %u, \"args\": {", info->rank,
          thread_number(source, track));
  print_string(out, "name", phrase_of("%s of %s", track_name(track).text, communicator.text).text);
  fputs("}}", out);
}

/* It is made of whole numbers, which no locale changes. */
static phrase microseconds(int64_t ns) {
  return phrase_of("%s%lld.%03lld", ns < 0 ? "-" : "", llabs(ns) / 1000, llabs(ns) % 1000);
}

/* Prints an event up to its first argument. */
static void begin_event(const trace_source *source, uint32_t track, const trace_record *record, const char *category,
                        const char *name, FILE *out) {
  int64_t start_ns = (int64_t)(record->start - source->base_ns);
  if (track >= TRACK_BLOCKS) start_ns -= source->timer_offset_ns;

  fprintf(out,
          ",\n{\"ph\": \"X\", \"cat\": \"%s\", \"name\": \"%s\", \"pid\": %u, \"tid\": %u, \"ts\": %s, \"dur\": %s, "
          "\"args\": {",
          category, name, source->info->rank, thread_number(source, track), microseconds(start_ns).text,
          microseconds((int64_t)(record->end - record->start)).text);
}

static void print_call(const trace_source *source, const trace_record *record, FILE *out) {
  uint32_t kind = record->step;
  uint32_t kernel = record->pass;
  begin_event(source, TRACK_CALLS, record, "call", kind == NONE ? "group" : call_name(kind), out);

  if (record->program != NONE) print_string(out, "plan", program_store_name(source->programs, record->program));
  if (record->program != NONE && kernel != NONE) fputs(", ", out);
  if (kernel != NONE) print_string(out, "kernel", source->on_gpu ? kernel_name(kernel) : "cpu");
}

static void print_request(const trace_source *source, const trace_record *record, FILE *out) {
  begin_event(source, TRACK_PROXY, record, "proxy", opcode_mnemonic(record->opcode), out);
  fprintf(out, "\"to\": %u, \"bytes\": %" PRIu64, record->partner, record->bytes);
}

static void print_step(const trace_source *source, uint32_t track, const trace_record *record, FILE *out) {
  step_origin origin = program_store_describe(source->programs, record->program, record->step);
  begin_event(source, track, record, "step", opcode_mnemonic(record->opcode), out);

  print_string(out, "plan", origin.plan_name);
  fprintf(out, ", \"pass\": %u, \"compiled_step\": %u", record->pass, record->step);
  if (record->program == NONE) print_number_if_known(out, record->sends ? "to" : "from", record->partner);
  print_number_if_known(out, "rank", origin.where.rank);
  print_number_if_known(out, "lane", origin.where.lane);
  print_number_if_known(out, "step", origin.where.step);
  print_number_if_known(out, "line", origin.where.line);
  if (record->opcode == OPCODE_MOVE || record->opcode == OPCODE_SEND)
    fprintf(out, ", \"bytes\": %" PRIu64, record->bytes);
}

static void print_phase(const trace_source *source, uint32_t track, const trace_record *record, FILE *out) {
  static const char *const names[] = {[SPAN_ENTRY] = "entry", [SPAN_MOVES] = "moves", [SPAN_EXIT] = "exit"};
  begin_event(source, track, record, "phase", names[record->span], out);
  print_string(out, "plan", program_store_name(source->programs, record->program));
  fprintf(out, ", \"pass\": %u", record->pass);
}

void trace_print_event(const trace_source *source, uint32_t track, const trace_record *record, FILE *out) {
  if (track == TRACK_CALLS)
    print_call(source, record, out);
  else if (track == TRACK_PROXY)
    print_request(source, record, out);
  else if (record->span == SPAN_STEP)
    print_step(source, track, record, out);
  else
    print_phase(source, track, record, out);
  fputs("}}", out);
}
