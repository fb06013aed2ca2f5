#include "runtime/diagnose/dumps.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/json_values.h"
#include "support/parse.h"

enum { MAX_DUMP_BYTES = 32 << 20 };

#define UNPACK(value, ...)                                                                                             \
  (json_unpack_ex(value, &error, 0, __VA_ARGS__) == 0 ? OK : FAIL(ERROR_FILE, "%s", error.text))

static status check_rank(json_int_t rank, uint32_t ranks, bool may_be_absent) {
  return (may_be_absent && rank == -1) || (uint64_t)rank < ranks
             ? OK
             : FAIL(ERROR_FILE, "rank %lld is not among its %u", rank, ranks);
}

static status read_call(json_t *object, uint32_t ranks, recorded_call *call) {
  const char *names[WEFT_ALLTOALLV], *name, *type_name, *op_name = NULL;
  json_int_t number, count, other = -1;
  json_error_t error;
  uint32_t kind, type, op = NO_OPERATOR;
  for (uint32_t i = 0; i < COUNT_OF(names); i++) names[i] = call_name(i);
  TRY(UNPACK(object, "{ss sI sI ss s?s s?I s?I}", "call", &name, "number", &number, "count", &count, "type", &type_name,
             "op", &op_name, "root", &other, "peer", &other));
  TRY(parse_choice("a call", name, names, COUNT_OF(names), &kind));
  TRY(parse_choice("a type", type_name, type_names, ELEMENT_TYPES, &type));
  if (op_name) TRY(parse_choice("an operator", op_name, operator_names, OPERATORS, &op));
  TRY(check_rank(other, ranks, kind < WEFT_SEND));
  *call = (recorded_call){call_record_of(kind, (uint64_t)count, type, op, (uint32_t)other, NONE), (uint64_t)number};
  return OK;
}

static int compare_calls(const void *a, const void *b) {
  const recorded_call *x = a, *y = b;
  int by_series = compare_u64(series_of(x->note.kind, x->note.other), series_of(y->note.kind, y->note.other));
  return by_series ? by_series : compare_u64(x->number, y->number);
}

const call_record *dump_find(const rank_dump *dump, uint32_t series, uint64_t number) {
  recorded_call key = {call_record_of(!series      ? WEFT_CUSTOM
                                      : series % 2 ? WEFT_SEND
                                                   : WEFT_RECEIVE,
                                      0, 0, 0, (series - 1) / 2, NONE),
                       number};
  const recorded_call *found =
      dump->calls.count ? bsearch(&key, dump->calls.at, dump->calls.count, sizeof key, compare_calls) : NULL;
  return found ? &found->note : NULL;
}

static status read_total(const json_t *value, uint64_t *total) {
  *total = (uint64_t)json_integer_value(value);
  return json_is_integer(value) && *total < INT64_MAX ? OK
                                                      : FAIL(ERROR_FILE, "a count of calls is missing or cannot be");
}

static status read_calls(arena *memory, json_t *root, uint32_t ranks, rank_dump *dump) {
  json_t *calls = json_object_get(root, "calls");
  if (!calls) return OK;
  TRY(ARENA_NEW(memory, dump->totals, series_of(WEFT_SEND, ranks)));
  TRY(read_total(json_object_get(root, "collectives"), dump->totals));
  for (uint32_t peer = 0; peer < ranks; peer++) {
    TRY(read_total(json_array_get(json_object_get(root, "sent"), peer), &dump->totals[series_of(WEFT_SEND, peer)]));
    TRY(read_total(json_array_get(json_object_get(root, "received"), peer),
                   &dump->totals[series_of(WEFT_RECEIVE, peer)]));
  }
  for (size_t i = 0; i < json_array_size(calls); i++) {
    recorded_call call;
    TRY(read_call(json_array_get(calls, i), ranks, &call));
    TRY(VECTOR_PUSH(memory, dump->calls, call));
  }
  VECTOR_SORT(dump->calls, compare_calls);
  return OK;
}

static status read_lanes(arena *memory, const json_t *lanes, uint32_t ranks, rank_dump *dump) {
  for (size_t i = 0; i < json_array_size(lanes); i++) {
    const char *text;
    json_int_t peer = -1;
    json_error_t error;
    TRY(UNPACK(json_array_get(lanes, i), "{ss s?I}", "text", &text, "peer", &peer));
    TRY(check_rank(peer, ranks, true));
    if (!(text = arena_print(memory, "%s", text))) return ERROR_MEMORY;
    TRY(VECTOR_PUSH(memory, dump->lanes, (dumped_lane){text, (uint32_t)peer}));
  }
  return OK;
}

static status read_rank(arena *memory, json_t *root, uint32_t ranks, rank_dump *dump) {
  const char *failure = failure_names[FAILURE_NONE], *reason = "";
  json_int_t process, time, origin = -1, silent = -1;
  json_t *lanes;
  json_error_t error;
  uint32_t kind;
  TRY(UNPACK(root, "{ss sI sI so s?{ss sI} s?I s?s}", "host", &dump->host, "process", &process, "time", &time, "lanes",
             &lanes, "failure", "kind", &failure, "rank", &origin, "silent", &silent, "reason", &reason));
  TRY(parse_choice("a failure", failure, failure_names, COUNT_OF(failure_names), &kind));
  TRY(check_rank(origin, ranks, kind == FAILURE_NONE));
  TRY(check_rank(silent, ranks, true));
  *dump = (rank_dump){arena_print(memory, "%s", dump->host),
                      (uint64_t)process,
                      (uint64_t)time,
                      strcmp(reason, "stall") == 0,
                      kind,
                      (uint32_t)origin,
                      .silent = (uint32_t)silent};
  if (!dump->host) return ERROR_MEMORY;
  TRY(read_lanes(memory, lanes, ranks, dump));
  return read_calls(memory, root, ranks, dump);
}

static status find_comm(dump_set *set, comm_dumps wanted, comm_dumps **found) {
  VECTOR_EACH (each, set->comms) {
    if (strcmp(each->identity, wanted.identity) != 0) continue;
    *found = each;
    return each->ranks == wanted.ranks
               ? OK
               : FAIL(ERROR_FILE, "it has %u ranks, but another dump of its communicator has %u", wanted.ranks,
                      each->ranks);
  }
  wanted.identity = arena_print(&set->memory, "%s", wanted.identity);
  wanted.name = arena_print(&set->memory, "%s", wanted.name);
  if (!wanted.identity || !wanted.name) return ERROR_MEMORY;
  TRY(ARENA_NEW(&set->memory, wanted.of, wanted.ranks));
  TRY(VECTOR_PUSH(&set->memory, set->comms, wanted));
  *found = &set->comms.at[set->comms.count - 1];
  return OK;
}

static status read_document(dump_set *set, json_t *root) {
  comm_dumps wanted = {0}, *comm;
  json_int_t version, rank, ranks;
  json_error_t error;
  rank_dump *dump;
  TRY(UNPACK(root, "{sI}", "version", &version));
  if (version != DUMP_VERSION)
    return FAIL(ERROR_FILE, "it is of version %lld, and this release reads version %d", version, DUMP_VERSION);
  TRY(UNPACK(root, "{ss ss sI sI}", "communicator", &wanted.identity, "name", &wanted.name, "rank", &rank, "ranks",
             &ranks));
  if (ranks < 1 || ranks > MAX_RANKS) return FAIL(ERROR_FILE, "a communicator cannot have %lld ranks", ranks);
  TRY(check_rank(rank, wanted.ranks = (uint32_t)ranks, false));
  TRY(ARENA_NEW(&set->memory, dump, 1));
  TRY(read_rank(&set->memory, root, wanted.ranks, dump));
  TRY(find_comm(set, wanted, &comm));
  if (!comm->of[rank] || comm->of[rank]->time <= dump->time) comm->of[rank] = dump;
  comm->time = max_u64(comm->time, dump->time);
  return OK;
}

status dumps_add(dump_set *set, bytes text, bool *is_dump) {
  json_t *root;
  status parsed = json_parse_text(text, &root);
  if (parsed != OK) return FAIL(parsed, "line %s", error_message());
  const char *format = json_string_value(json_object_get(root, "format"));
  *is_dump = format && strcmp(format, DUMP_FORMAT) == 0;
  status result = *is_dump ? read_document(set, root) : OK;
  json_decref(root);
  return result;
}

static status add_file(dump_set *set, const char *folder, const char *name) {
  arena memory = {0};
  bytes text;
  bool is_dump;
  const char *path = arena_print(&memory, "%s/%s", folder, name);
  status result = path ? file_read(&memory, path, MAX_DUMP_BYTES, &text) : ERROR_MEMORY;
  if (result == OK) result = dumps_add(set, text, &is_dump);
  arena_free(&memory);
  return result == OK
             ? OK
             : FAIL(result == ERROR_ARGUMENT ? ERROR_FILE : result, "%s/%s: %s", folder, name, error_message());
}

static int compare_comms(const void *a, const void *b) {
  const comm_dumps *x = a, *y = b;
  return x->time != y->time ? compare_u64(x->time, y->time) : strcmp(x->identity, y->identity);
}

status dumps_read(dump_set *set, const char *folder) {
  DIR *listing = opendir(folder);
  if (!listing) return FAIL(ERROR_FILE, "cannot open %s: %s", folder, strerror(errno));
  status result = OK;
  for (const struct dirent *entry; result == OK && (entry = readdir(listing));) {
    const char *ending = strrchr(entry->d_name, '.');
    if (*entry->d_name != '.' && ending && same_name(ending, ".json")) result = add_file(set, folder, entry->d_name);
  }
  closedir(listing);
  VECTOR_SORT(set->comms, compare_comms);
  return result;
}
