#include "runtime/health/dump.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "compiler-tools/formats/json_values.h"
#include "runtime/health/dump_format.h"
#include "runtime/health/wait_records.h"
#include "support/clock.h"

enum { NS_PER_SECOND = 1000000000 };

static status out_of_memory(void) { return FAIL(ERROR_MEMORY, "out of memory for a dump"); }

static json_t *describe_lane(const health *rank, uint32_t block, wait_record record) {
  program_id id = wait_record_program(record);
  uint32_t step = wait_record_step(record);
  uint32_t peer = wait_record_peer(record);
  bool still_waits = wait_record_state(record) == WAIT_ONGOING;
  step_origin origin = program_store_describe(rank->given.programs, id, step);
  phrase text = health_describe_wait(rank, id, step, peer);

  json_t *lane = json_pack("{si ss so so}", "block", (int)block, "state", still_waits ? "waits" : "gave up", "plan",
                           json_text(origin.plan_name), "text", json_text(text.text));
  json_set_place(lane, origin.where);
  if (peer != NONE) json_object_set_new(lane, "peer", json_integer(peer));
  if (id == NONE && step == STEP_AWAITS_SIGNAL) json_object_set_new(lane, "signal", json_integer(1));
  if (still_waits)
    json_object_set_new(lane, "seconds", json_real((double)wait_record_waited_ns(record) / NS_PER_SECOND));
  return lane;
}

static json_t *list_lanes(const health *rank) {
  json_t *list = json_array();
  for (uint32_t block = 0; block < MAX_BLOCKS; block++) {
    wait_record record = wait_records_read(rank->report, block);
    if (wait_record_state(record) != WAIT_UNKNOWN) json_array_append_new(list, describe_lane(rank, block, record));
  }
  return list;
}

static json_t *describe_call(const health *rank, const recorded_call *call) {
  const call_record *record = &call->record;
  json_t *object = json_pack("{ss sI sI ss}", "call", call_name(record->kind), "number", (json_int_t)call->number,
                             "count", (json_int_t)record->count, "type", type_names[record->type]);

  if (record->op != NO_OPERATOR) json_object_set_new(object, "op", json_string(operator_names[record->op]));
  if (record->other != NO_RANK)
    json_object_set_new(object, is_collective(record->kind) ? "root" : "peer", json_integer(record->other));
  if (record->program != NONE)
    json_object_set_new(object, "plan", json_text(program_store_name(rank->given.programs, record->program)));
  return object;
}

static json_t *total_of(const health *rank, uint32_t series) {
  return json_integer((json_int_t)recorder_total(&rank->recorder, series));
}

/* Adds the number of sends to each peer, or of receives from each. */
static status add_totals(const health *rank, json_t *root, const char *key, weft_collective kind) {
  json_t *list = json_array();
  if (json_object_set_new(root, key, list) != 0) return out_of_memory();
  for (uint32_t peer = 0; peer < rank->given.info->ranks; peer++)
    if (json_array_append_new(list, total_of(rank, series_of(kind, peer))) != 0) return out_of_memory();
  return OK;
}

static status add_calls(const health *rank, arena *memory, json_t *root) {
  recorded_call *calls;
  size_t count;
  TRY(recorder_read(&rank->recorder, memory, &calls, &count));

  if (json_object_set_new(root, "collectives", total_of(rank, COLLECTIVE_SERIES)) != 0) return out_of_memory();
  TRY(add_totals(rank, root, "sent", WEFT_SEND));
  TRY(add_totals(rank, root, "received", WEFT_RECEIVE));

  json_t *list = json_array();
  if (json_object_set_new(root, "calls", list) != 0) return out_of_memory();
  for (size_t i = 0; i < count; i++)
    if (json_array_append_new(list, describe_call(rank, &calls[i])) != 0) return out_of_memory();
  return OK;
}

static void add_failure(const health *rank, json_t *root) {
  failure_kind reported = report_failure_kind(rank->report);
  uint64_t word = reported ? failure_word_of(reported, rank->report->origin) : report_abort_word(rank->report);
  if (word) {
    json_t *failure =
        json_pack("{ss si}", "kind", failure_names[failure_word_kind(word)], "rank", (int)failure_word_rank(word));
    json_object_set_new(root, "failure", failure);
  }

  uint32_t silent = rank->given.ops->silent_rank(rank->given.context);
  if (silent != NONE) json_object_set_new(root, "silent", json_integer(silent));
}

static json_t *start_document(const health *rank, const char *identity, const char *reason) {
  const rank_info *info = rank->given.info;
  char host[HOST_NAME_MAX + 1] = "";
  gethostname(host, sizeof host - 1);
  json_int_t now = (json_int_t)(wall_clock_ns() / NS_PER_SECOND);

  return json_pack("{ss si ss so si si so si ss sI so}", "format", DUMP_FORMAT, "version", DUMP_VERSION, "communicator",
                   identity, "name", json_text(info->name), "rank", (int)info->rank, "ranks", (int)info->ranks, "host",
                   json_text(host), "process", (int)getpid(), "reason", reason, "time", now, "lanes", list_lanes(rank));
}

static status write_json(const char *path, const json_t *root) {
  enum { REAL_DIGITS = 9 };
  char *text = json_dumps(root, JSON_REAL_PRECISION(REAL_DIGITS));
  if (!text) return out_of_memory();

  const bytes parts[] = {{text, strlen(text)}, {"\n", 1}};
  status result = file_write(path, parts, COUNT_OF(parts));
  free(text);
  return result;
}

static status write_document(health *rank, const char *folder, const char *reason, arena *memory) {
  TRY(jansson_open());
  phrase identity = phrase_of("%016" PRIx64, rank->given.info->identity);
  const char *path = arena_print(memory, "%s/%s.%u.json", folder, identity.text, rank->given.info->rank);
  if (!path) return ERROR_MEMORY;
  TRY(dump_make_folder(folder));
  wait_records_refresh(rank->report);

  json_t *root = start_document(rank, identity.text, reason);
  add_failure(rank, root);
  status result = recorder_is_on(&rank->recorder) ? add_calls(rank, memory, root) : OK;
  if (result == OK) result = write_json(path, root);
  json_decref(root);
  return result;
}

status dump_write(health *rank, const char *folder, const char *reason) {
  arena memory = {0};
  pthread_mutex_lock(&rank->dump_lock);
  status result = write_document(rank, folder, reason, &memory);
  pthread_mutex_unlock(&rank->dump_lock);
  arena_free(&memory);
  return result;
}

status dump_on_request(health *rank, const char *folder) {
  if (folder) return dump_write(rank, folder, "request");
  if (!*rank->dump_folder) return FAIL(ERROR_ARGUMENT, "name a folder for the dump, or set WEFT_DUMP_DIR");

  rank->given.ops->ask_for_dumps(rank->given.context);
  return dump_write(rank, rank->dump_folder, "request");
}
