#include "runtime/diagnose/dumps.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/json_values.h"
#include "runtime/base/names.h"
#include "support/parse.h"

enum { MAX_DUMP_BYTES = 32 << 20 };

/* Stands for a rank that a dump does not give. It becomes NONE, or NO_RANK, when it is narrowed. */
enum { ABSENT_RANK = -1 };

/* An alltoallv is recorded as its sends and receives, so the kinds of call end before it. */
enum { RECORDED_KINDS = WEFT_ALLTOALLV };

/* Reads the members of an object. In jansson's format, "ss" is a key with a string, "sI" one with an integer and "so"
 * one with any value, and a "?" after the key makes it optional. */
static status unpack(json_t *object, const char *format, ...) {
  json_error_t error;
  va_list arguments;
  va_start(arguments, format);
  int result = json_vunpack_ex(object, &error, 0, format, arguments);
  va_end(arguments);

  return result == 0 ? OK : FAIL(ERROR_FILE, "%s", error.text);
}

/* Replaces a string that the JSON document owns with a copy that the arena does. */
static status keep_string(arena *memory, const char **text) {
  *text = arena_print(memory, "%s", *text);
  return *text ? OK : ERROR_MEMORY;
}

static status check_rank(json_int_t rank, uint32_t ranks) {
  if (rank < 0 || rank >= ranks) return FAIL(ERROR_FILE, "rank %lld is not among its %u", rank, ranks);
  return OK;
}

static status check_optional_rank(json_int_t rank, uint32_t ranks) {
  return rank == ABSENT_RANK ? OK : check_rank(rank, ranks);
}

/* The calls of a rank. */

static int compare_calls(const void *first_call, const void *second_call) {
  const recorded_call *first = first_call, *second = second_call;
  uint32_t first_series = series_of(first->record.kind, first->record.other);
  uint32_t second_series = series_of(second->record.kind, second->record.other);

  if (first_series != second_series) return compare_u64(first_series, second_series);
  return compare_u64(first->number, second->number);
}

static const call_record *find_call(const rank_dump *dump, weft_collective kind, uint32_t peer, uint64_t number) {
  if (dump->calls.count == 0) return NULL;

  recorded_call key = {.record = {.kind = (uint8_t)kind, .other = (uint16_t)peer}, .number = number};
  const recorded_call *found = bsearch(&key, dump->calls.at, dump->calls.count, sizeof key, compare_calls);
  return found ? &found->record : NULL;
}

/* All collectives are in one series, so any of their kinds will do for the search. */
const call_record *dump_find_collective(const rank_dump *dump, uint64_t number) {
  return find_call(dump, WEFT_CUSTOM, NO_RANK, number);
}

const call_record *dump_find_send(const rank_dump *dump, uint32_t peer, uint64_t number) {
  return find_call(dump, WEFT_SEND, peer, number);
}

static status parse_call_kind(const char *name, uint32_t *kind) {
  const char *names[RECORDED_KINDS];
  for (uint32_t i = 0; i < RECORDED_KINDS; i++) names[i] = call_name(i);
  return parse_choice("a call", name, names, RECORDED_KINDS, kind);
}

static status read_call(json_t *object, uint32_t ranks, recorded_call *call) {
  const char *kind_name, *type_name, *op_name = NULL;
  json_int_t number, count, root_or_peer = ABSENT_RANK;
  TRY(unpack(object, "{ss sI sI ss s?s s?I s?I}", "call", &kind_name, "number", &number, "count", &count, "type",
             &type_name, "op", &op_name, "root", &root_or_peer, "peer", &root_or_peer));

  uint32_t kind, type, op = NO_OPERATOR;
  TRY(parse_call_kind(kind_name, &kind));
  TRY(parse_choice("a type", type_name, type_names, ELEMENT_TYPES, &type));
  if (op_name) TRY(parse_choice("an operator", op_name, operator_names, OPERATORS, &op));

  /* A collective may have no root, but a send or a receive always has a peer. */
  TRY(check_optional_rank(root_or_peer, ranks));
  if (kind >= WEFT_SEND) TRY(check_rank(root_or_peer, ranks));

  call->number = (uint64_t)number;
  call->record = (call_record){
      .count = (uint64_t)count, .other = (uint16_t)root_or_peer, .kind = (uint8_t)kind, .type = type, .op = op};
  return OK;
}

static status read_total(const json_t *value, uint64_t *total) {
  *total = (uint64_t)json_integer_value(value);
  if (!json_is_integer(value) || *total >= INT64_MAX)
    return FAIL(ERROR_FILE, "a count of calls is missing or cannot be");
  return OK;
}

static status read_totals(arena *memory, const json_t *root, uint32_t ranks, rank_dump *dump) {
  /* The series of a rank one past the last would start where the table ends. */
  uint32_t series_count = series_of(WEFT_SEND, ranks);
  TRY(ARENA_NEW(memory, dump->totals, series_count));
  TRY(read_total(json_object_get(root, "collectives"), &dump->totals[series_of(WEFT_CUSTOM, NO_RANK)]));

  const json_t *sent = json_object_get(root, "sent");
  const json_t *received = json_object_get(root, "received");
  for (uint32_t peer = 0; peer < ranks; peer++) {
    TRY(read_total(json_array_get(sent, peer), &dump->totals[series_of(WEFT_SEND, peer)]));
    TRY(read_total(json_array_get(received, peer), &dump->totals[series_of(WEFT_RECEIVE, peer)]));
  }
  return OK;
}

static status read_calls(arena *memory, const json_t *root, uint32_t ranks, rank_dump *dump) {
  /* A rank whose recorder was off writes neither calls nor totals. */
  const json_t *calls = json_object_get(root, "calls");
  if (!calls) return OK;
  TRY(read_totals(memory, root, ranks, dump));

  for (size_t i = 0; i < json_array_size(calls); i++) {
    recorded_call call;
    TRY(read_call(json_array_get(calls, i), ranks, &call));
    TRY(VECTOR_PUSH(memory, dump->calls, call));
  }
  VECTOR_SORT(dump->calls, compare_calls);
  return OK;
}

/* One dump. */

static status read_lanes(arena *memory, const json_t *lanes, uint32_t ranks, rank_dump *dump) {
  for (size_t i = 0; i < json_array_size(lanes); i++) {
    const char *text;
    json_int_t peer = ABSENT_RANK, awaits_signal = 0;
    TRY(unpack(json_array_get(lanes, i), "{ss s?I s?I}", "text", &text, "peer", &peer, "signal", &awaits_signal));
    TRY(check_optional_rank(peer, ranks));

    TRY(keep_string(memory, &text));
    dumped_lane lane = {.text = text, .peer = (uint32_t)peer, .awaits_signal = awaits_signal != 0};
    TRY(VECTOR_PUSH(memory, dump->lanes, lane));
  }
  return OK;
}

static status read_rank(arena *memory, json_t *root, uint32_t ranks, rank_dump *dump) {
  const char *host, *failure_name = failure_names[FAILURE_NONE], *reason = "";
  json_int_t process, time, failed_rank = ABSENT_RANK, silent_rank = ABSENT_RANK;
  json_t *lanes;
  TRY(unpack(root, "{ss sI sI so s?{ss sI} s?I s?s}", "host", &host, "process", &process, "time", &time, "lanes",
             &lanes, "failure", "kind", &failure_name, "rank", &failed_rank, "silent", &silent_rank, "reason",
             &reason));

  uint32_t failure;
  TRY(parse_choice("a failure", failure_name, failure_names, COUNT_OF(failure_names), &failure));
  TRY(check_optional_rank(failed_rank, ranks));
  if (failure != FAILURE_NONE) TRY(check_rank(failed_rank, ranks));
  TRY(check_optional_rank(silent_rank, ranks));

  TRY(keep_string(memory, &host));
  *dump = (rank_dump){.host = host,
                      .process = (uint64_t)process,
                      .time = (uint64_t)time,
                      .is_stalled = strcmp(reason, "stall") == 0,
                      .failure = failure,
                      .failed_rank = (uint32_t)failed_rank,
                      .silent_rank = (uint32_t)silent_rank};

  TRY(read_lanes(memory, lanes, ranks, dump));
  return read_calls(memory, root, ranks, dump);
}

/* `*result` is valid only until the next communicator is added. */
static status find_or_add_comm(dump_set *set, const char *identity, const char *name, uint32_t ranks,
                               comm_dumps **result) {
  VECTOR_EACH (known, set->comms) {
    if (strcmp(known->identity, identity) != 0) continue;
    if (known->ranks != ranks)
      return FAIL(ERROR_FILE, "it has %u ranks, but another dump of its communicator has %u", ranks, known->ranks);
    *result = known;
    return OK;
  }

  comm_dumps added = {.identity = identity, .name = name, .ranks = ranks};
  TRY(keep_string(&set->memory, &added.identity));
  TRY(keep_string(&set->memory, &added.name));
  TRY(ARENA_NEW(&set->memory, added.by_rank, ranks));

  TRY(VECTOR_PUSH(&set->memory, set->comms, added));
  *result = &set->comms.at[set->comms.count - 1];
  return OK;
}

static status check_version(json_t *root) {
  json_int_t version;
  TRY(unpack(root, "{sI}", "version", &version));
  if (version != DUMP_VERSION)
    return FAIL(ERROR_FILE, "it is of version %lld, and this release reads version %d", version, DUMP_VERSION);
  return OK;
}

static status add_dump(dump_set *set, json_t *root) {
  TRY(check_version(root));

  const char *identity, *name;
  json_int_t rank, ranks;
  TRY(unpack(root, "{ss ss sI sI}", "communicator", &identity, "name", &name, "rank", &rank, "ranks", &ranks));
  if (ranks < 1 || ranks > MAX_RANKS) return FAIL(ERROR_FILE, "a communicator cannot have %lld ranks", ranks);
  TRY(check_rank(rank, (uint32_t)ranks));

  rank_dump *dump;
  TRY(ARENA_NEW(&set->memory, dump, 1));
  TRY(read_rank(&set->memory, root, (uint32_t)ranks, dump));

  /* Of several dumps of one rank, the latest counts. */
  comm_dumps *comm;
  TRY(find_or_add_comm(set, identity, name, (uint32_t)ranks, &comm));
  if (!comm->by_rank[rank] || comm->by_rank[rank]->time <= dump->time) comm->by_rank[rank] = dump;
  comm->time = max_u64(comm->time, dump->time);
  return OK;
}

status dumps_add(dump_set *set, bytes text, bool *is_dump) {
  json_t *root;
  status result = json_parse_text(text, &root);
  if (result != OK) return FAIL(result, "line %s", error_message());

  const char *format = json_string_value(json_object_get(root, "format"));
  *is_dump = format && strcmp(format, DUMP_FORMAT) == 0;
  if (*is_dump) result = add_dump(set, root);

  json_decref(root);
  return result;
}

/* A folder of dumps. */

static status read_file(dump_set *set, arena *scratch, const char *folder, const char *name) {
  const char *path = arena_print(scratch, "%s/%s", folder, name);
  if (!path) return ERROR_MEMORY;

  bytes text;
  bool is_dump;
  TRY(file_read(scratch, path, MAX_DUMP_BYTES, &text));
  return dumps_add(set, text, &is_dump);
}

static status add_file(dump_set *set, const char *folder, const char *name) {
  arena scratch = {0};
  status result = read_file(set, &scratch, folder, name);
  arena_free(&scratch);
  if (result == OK) return OK;

  /* parse_choice takes an unknown name for a wrong argument, but here it is a fault of the file. */
  if (result == ERROR_ARGUMENT) result = ERROR_FILE;
  return FAIL(result, "%s/%s: %s", folder, name, error_message());
}

static bool is_visible_json_file(const char *name) {
  const char *extension = strrchr(name, '.');
  return name[0] != '.' && extension && same_name(extension, ".json");
}

static status add_files(dump_set *set, const char *folder, DIR *listing) {
  for (;;) {
    const struct dirent *entry = readdir(listing);
    if (!entry) return OK;
    if (is_visible_json_file(entry->d_name)) TRY(add_file(set, folder, entry->d_name));
  }
}

static int compare_comms(const void *first_comm, const void *second_comm) {
  const comm_dumps *first = first_comm, *second = second_comm;
  if (first->time != second->time) return compare_u64(first->time, second->time);
  return strcmp(first->identity, second->identity);
}

status dumps_read(dump_set *set, const char *folder) {
  DIR *listing = opendir(folder);
  if (!listing) return FAIL(ERROR_FILE, "cannot open %s: %s", folder, strerror(errno));

  status result = add_files(set, folder, listing);
  closedir(listing);

  VECTOR_SORT(set->comms, compare_comms);
  return result;
}
