/* Writes what `weft diagnose` reads. docs/debugging.md has the format. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compiler-tools/formats/json_values.h"
#include "runtime/comm/comm.h"

#include "support/clock.h"

enum { SURVEY_NS = 400000000, SURVEY_STEP_NS = 20000000 };

const char *const failure_names[FAILURE_DIED + 1] = {"none", "timeout", "abort", "mismatch", "death"};

static char usual_folder[PATH_MAX];

static void name_usual_folder(void) {
  const char *parent = getenv("TMPDIR");
  snprintf(usual_folder, sizeof usual_folder, "%s/weft-dumps-%u", parent && *parent ? parent : "/tmp",
           (unsigned)getuid());
}

const char *dump_usual_folder(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, name_usual_folder);
  return usual_folder;
}

static uint64_t load(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

void wait_records_clear(host_report *report) {
  for (wait_record *each = report->waits; each < report->waits + MAX_BLOCKS; each++) {
    uint64_t how = load(&each->how);
    if ((uint16_t)how == WAIT_ONGOING)
      __atomic_compare_exchange_n(&each->how, &how, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }
}

/* Lanes that wait say so every few milliseconds. Once one has, the others get a little longer. */
static void survey_lanes(weft_comm *comm) {
  host_report *report = comm->launch.report;
  bool any = false;
  wait_records_clear(report);
  for (uint64_t end = clock_ns() + SURVEY_NS; !any && clock_ns() < end; sleep_ns(SURVEY_STEP_NS)) {
    for (const wait_record *each = report->waits; each < report->waits + MAX_BLOCKS; each++)
      any |= load(&each->how) != 0;
    any |= load(&report->abort) != 0;
  }
}

static json_t *list_lanes(weft_comm *comm) {
  json_t *list = json_array();
  for (uint32_t block = 0; block < MAX_BLOCKS; block++) {
    const wait_record *stand = &comm->launch.report->waits[block];
    uint64_t how = load(&stand->how), where = load(&stand->where);
    uint32_t entry = (uint32_t)(where >> 32), peer = (uint16_t)(how >> 16) == NO_RANK ? NONE : (uint16_t)(how >> 16);
    const dialect *words;
    if (!how) continue;
    json_t *lane =
        json_pack("{si ss so so}", "block", (int)block, "state", (uint16_t)how == WAIT_ONGOING ? "waits" : "gave up",
                  "plan", json_text(program_store_name(&comm->code, entry)), "text",
                  json_text(comm_describe_wait(comm, entry, (uint32_t)where, peer).text));
    json_set_place(lane, program_store_place(&comm->code, entry, (uint32_t)where, &words));
    if (peer != NONE) json_object_set_new(lane, "peer", json_integer(peer));
    if ((uint16_t)how == WAIT_ONGOING) json_object_set_new(lane, "seconds", json_real((double)(how >> 32) / 1e3));
    json_array_append_new(list, lane);
  }
  return list;
}

static json_t *describe_call(weft_comm *comm, const recorded_call *call) {
  const call_record *note = &call->note;
  json_t *object = json_pack("{ss sI sI ss}", "call", call_name(note->kind), "number", (json_int_t)call->number,
                             "count", (json_int_t)note->count, "type", type_names[note->type]);
  if (note->op != NO_OPERATOR) json_object_set_new(object, "op", json_string(operator_names[note->op]));
  if (note->other != NO_RANK)
    json_object_set_new(object, note->kind < WEFT_SEND ? "root" : "peer", json_integer(note->other));
  if (note->entry != NONE) json_object_set_new(object, "plan", json_text(program_store_name(&comm->code, note->entry)));
  return object;
}

static status add_calls(weft_comm *comm, arena *memory, json_t *root) {
  const recorder *r = &comm->observer.recorder;
  recorded_call *calls;
  size_t count;
  if (!r->ring) return OK;
  TRY(recorder_read(r, memory, &calls, &count));
  json_t *list = json_array(), *sent = json_array(), *received = json_array();
  int error = json_object_set_new(root, "collectives", json_integer((json_int_t)load(r->totals)));
  for (size_t i = 0; i < count; i++) error |= json_array_append_new(list, describe_call(comm, &calls[i]));
  for (uint32_t peer = 0; peer < comm->launch.ranks; peer++) {
    error |= json_array_append_new(sent, json_integer((json_int_t)load(&r->totals[series_of(WEFT_SEND, peer)])));
    error |= json_array_append_new(received, json_integer((json_int_t)load(&r->totals[series_of(WEFT_RECEIVE, peer)])));
  }
  error |= json_object_set_new(root, "sent", sent);
  error |= json_object_set_new(root, "received", received);
  error |= json_object_set_new(root, "calls", list);
  return error ? FAIL(ERROR_MEMORY, "out of memory for a dump") : OK;
}

static void add_faults(weft_comm *comm, json_t *root) {
  const host_report *report = comm->launch.report;
  uint64_t failure = load(&report->failure),
           failure_word = failure ? pair_key((uint32_t)failure, report->origin) : load(&report->abort);
  uint32_t silent = comm->membership->silent_rank(comm);
  if (failure_word)
    json_object_set_new(
        root, "failure",
        json_pack("{ss si}", "kind", failure_names[failure_word >> 32], "rank", (int)(uint32_t)failure_word));
  if (silent != NONE) json_object_set_new(root, "silent", json_integer(silent));
}

/* The usual folder is in a place where anybody may have made one. */
status dump_make_folder(const char *folder) {
  struct stat facts;
  if (mkdir(folder, 0700) != 0 && errno != EEXIST)
    return FAIL(ERROR_FILE, "cannot make the folder %s: %s", folder, strerror(errno));
  if (strcmp(folder, dump_usual_folder()) != 0 ||
      (lstat(folder, &facts) == 0 && S_ISDIR(facts.st_mode) && facts.st_uid == getuid()))
    return OK;
  return FAIL(ERROR_FILE, "%s is not a folder of this user; set WEFT_DUMP_DIR", folder);
}

static status write_document(weft_comm *comm, const char *folder, const char *reason, arena *memory) {
  char host[HOST_NAME_MAX + 1] = "";
  phrase identity = phrase_of("%016" PRIx64, comm->observer.identity);
  const char *path = arena_print(memory, "%s/%s.%u.json", folder, identity.text, comm->launch.rank);
  if (!path) return ERROR_MEMORY;
  TRY(dump_make_folder(folder));
  survey_lanes(comm);
  gethostname(host, sizeof host - 1);
  json_t *root =
      json_pack("{ss si ss so si si so si ss sI so}", "format", DUMP_FORMAT, "version", DUMP_VERSION, "communicator",
                identity.text, "name", json_text(comm->options.name), "rank", (int)comm->launch.rank, "ranks",
                (int)comm->launch.ranks, "host", json_text(host), "process", (int)getpid(), "reason", reason, "time",
                (json_int_t)(wall_clock_ns() / 1000000000), "lanes", list_lanes(comm));
  add_faults(comm, root);
  status result = add_calls(comm, memory, root);
  char *text = result == OK ? json_dumps(root, JSON_REAL_PRECISION(9)) : NULL;
  json_decref(root);
  if (!text) return FAIL(ERROR_MEMORY, "out of memory for a dump");
  result = file_write(path, (bytes[]){{text, strlen(text)}, {"\n", 1}}, 2);
  free(text);
  return result;
}

status dump_write(weft_comm *comm, const char *folder, const char *reason) {
  arena memory = {0};
  pthread_mutex_lock(&comm->observer.dump_lock);
  status result = write_document(comm, folder, reason, &memory);
  pthread_mutex_unlock(&comm->observer.dump_lock);
  arena_free(&memory);
  return result;
}

static status dump_on_request(weft_comm *comm, const char *folder) {
  REQUIRE(comm);
  if (folder) return dump_write(comm, folder, "request");
  if (!*comm->observer.dump_folder) return FAIL(ERROR_ARGUMENT, "name a folder for the dump, or set WEFT_DUMP_DIR");
  comm->membership->ask_for_dumps(comm);
  return dump_write(comm, comm->observer.dump_folder, "request");
}

weft_status weft_comm_dump(weft_comm *comm, const char *folder) { return to_public(dump_on_request(comm, folder)); }
