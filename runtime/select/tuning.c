#include "runtime/select/tuning.h"

#include <inttypes.h>

#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/json_values.h"
#include "support/parse.h"

enum { VERSION = 1, MAX_BYTES = 16 << 20 };
static const char FORMAT[] = "weft tuning table";

const char *const protocol_names[PROTOCOLS + 1] = {"as-written", "packets", "bulk", "auto"};

static status read_plan(const char *algorithm_name, const char *fingerprint, tuning_entry *e) {
  uint32_t index = ALGORITHM_COUNT;
  char *end = NULL;
  if (!algorithm_name == !fingerprint) return FAIL(ERROR_ARGUMENT, "it needs either \"algorithm\" or \"plan\"");
  if (algorithm_name) TRY(parse_choice("the algorithm", algorithm_name, algorithm_names, ALGORITHM_COUNT, &index));
  if (algorithm_name && !algorithm_applies(e->collective, index))
    return FAIL(ERROR_ARGUMENT, "there is no %s %s", algorithm_names[index], collectives[e->collective].name);
  e->algorithm = index;
  e->plan = fingerprint ? strtoull(fingerprint, &end, 16) : 0;
  return fingerprint && (*end || end == fingerprint) ? FAIL(ERROR_ARGUMENT, "\"plan\" is not a hexadecimal number")
                                                     : OK;
}

static status read_entry(json_t *object, tuning_table *table) {
  const char *device, *collective_name, *protocol_name, *algorithm_name = NULL, *fingerprint = NULL;
  json_int_t ranks, least, most;
  json_error_t error;
  uint32_t how;
  tuning_entry e = {0};
  if (json_unpack_ex(object, &error, 0, "{ss ss sI sI sI ss s?s s?s s?F !}", "device", &device, "collective",
                     &collective_name, "ranks", &ranks, "min_bytes", &least, "max_bytes", &most, "protocol",
                     &protocol_name, "algorithm", &algorithm_name, "plan", &fingerprint, "us", &e.microseconds) != 0)
    return FAIL(ERROR_ARGUMENT, "%s", error.text);
  e.collective = collective_named(collective_name);
  if (e.collective == COLLECTIVE_CUSTOM || e.collective > COLLECTIVE_SCATTER)
    return FAIL(ERROR_ARGUMENT, "its collective is not a known one");
  if (ranks < 1 || ranks > limit_of(LIMIT_RANKS) || least < 0 || most < least)
    return FAIL(ERROR_ARGUMENT, "its ranks or sizes cannot be");
  TRY(parse_choice("the protocol", protocol_name, protocol_names, PROTOCOLS + 1, &how));
  TRY(read_plan(algorithm_name, fingerprint, &e));
  if (!(e.device = arena_print(&table->memory, "%s", device))) return ERROR_MEMORY;
  e.ranks = (uint32_t)ranks, e.min_bytes = (uint64_t)least, e.max_bytes = (uint64_t)most, e.protocol = how;
  const uint64_t parts[] = {
      hash_bytes(device, strlen(device)), e.collective, e.ranks, e.min_bytes, e.max_bytes, e.algorithm, e.plan, how};
  for (size_t i = 0; i < COUNT_OF(parts); i++) table->fingerprint = hash_next(table->fingerprint, parts[i]);
  return VECTOR_PUSH(&table->memory, table->entries, e);
}

static status read_document(json_t *root, tuning_table *table) {
  const char *format;
  json_int_t version;
  json_t *entries = json_object_get(root, "entries");
  if (json_unpack(root, "{ss sI}", "format", &format, "version", &version) != 0 || strcmp(format, FORMAT) != 0)
    return FAIL(ERROR_ARGUMENT, "it is not a %s", FORMAT);
  if (version != VERSION)
    return FAIL(ERROR_ARGUMENT, "it is of version %lld, and this release reads version %d", version, VERSION);
  if (!json_is_array(entries)) return FAIL(ERROR_ARGUMENT, "it has no list of \"entries\"");
  for (size_t i = 0; i < json_array_size(entries); i++) {
    status result = read_entry(json_array_get(entries, i), table);
    if (result != OK) return FAIL(result, "entry %zu: %s", i + 1, error_message());
  }
  return OK;
}

status tuning_read(const char *path, tuning_table *table) {
  bytes text;
  TRY(file_read(&table->memory, path, MAX_BYTES, &text));
  return tuning_parse(path, text, table);
}

status tuning_parse(const char *path, bytes text, tuning_table *table) {
  json_t *root;
  status parsed = json_parse_text(text, &root);
  if (parsed != OK) return FAIL(parsed, "%s:%s", path, error_message());
  status result = read_document(root, table);
  json_decref(root);
  return result == OK ? OK : FAIL(ERROR_FILE, "%s: %s", path, error_message());
}

static json_t *entry_object(const tuning_entry *e) {
  bool built_in = e->algorithm < ALGORITHM_COUNT;
  return json_pack("{ss ss sI sI sI ss ss sf}", "device", e->device, "collective", collectives[e->collective].name,
                   "ranks", (json_int_t)e->ranks, "min_bytes", (json_int_t)e->min_bytes, "max_bytes",
                   (json_int_t)e->max_bytes, built_in ? "algorithm" : "plan",
                   built_in ? algorithm_names[e->algorithm] : phrase_of("%016" PRIx64, e->plan).text, "protocol",
                   protocol_names[e->protocol], "us", e->microseconds);
}

status tuning_text(tuning_table *table, bytes *text) {
  json_t *entries = json_array();
  int error = 0;
  VECTOR_EACH (entry, table->entries) error |= json_array_append_new(entries, entry_object(entry));
  json_t *root = json_pack("{ss si so}", "format", FORMAT, "version", VERSION, "entries", entries);
  char *json = error ? NULL : json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
  json_decref(root);

  const char *lines = json ? arena_print(&table->memory, "%s\n", json) : NULL;
  free(json);
  if (!lines) return FAIL(ERROR_MEMORY, "out of memory for a tuning table");
  *text = (bytes){.at = lines, .size = strlen(lines)};
  return OK;
}

const tuning_entry *tuning_find(const tuning_table *table, const char *device, collective c, uint32_t ranks,
                                uint64_t size) {
  VECTOR_EACH (e, table->entries)
    if (e->collective == c && e->ranks == ranks && e->min_bytes <= size && size <= e->max_bytes &&
        strcmp(e->device, device) == 0)
      return e;
  return NULL;
}
