#include "runtime/select/tuning.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/json_values.h"
#include "support/parse.h"

enum { VERSION = 1, MAX_BYTES = 16 << 20 };
static const char FORMAT[] = "weft tuning table";

const char *const protocol_names[PROTOCOLS + 1] = {"as-written", "packets", "bulk", "auto"};

/* An entry names either a built-in algorithm, or the fingerprint of one of the user's plans. */
static status read_choice(const char *algorithm_name, const char *fingerprint, tuning_entry *entry) {
  if (!algorithm_name == !fingerprint) return FAIL(ERROR_ARGUMENT, "it needs either \"algorithm\" or \"plan\"");

  if (fingerprint) {
    char *end;
    entry->algorithm = ALGORITHM_COUNT;
    entry->plan = strtoull(fingerprint, &end, 16);
    return *end || end == fingerprint ? FAIL(ERROR_ARGUMENT, "\"plan\" is not a hexadecimal number") : OK;
  }

  uint32_t index;
  TRY(parse_choice("the algorithm", algorithm_name, algorithm_names, ALGORITHM_COUNT, &index));
  entry->algorithm = index;
  if (algorithm_applies(entry->collective, entry->algorithm)) return OK;
  return FAIL(ERROR_ARGUMENT, "there is no %s %s", algorithm_names[index], collectives[entry->collective].name);
}

/* The measured time is left out, since it changes no choice. */
static void add_to_fingerprint(tuning_table *table, const tuning_entry *entry) {
  const uint64_t parts[] = {hash_bytes(entry->device, strlen(entry->device)),
                            entry->collective,
                            entry->ranks,
                            entry->min_bytes,
                            entry->max_bytes,
                            entry->algorithm,
                            entry->plan,
                            entry->protocol};
  for (size_t i = 0; i < COUNT_OF(parts); i++) table->fingerprint = hash_next(table->fingerprint, parts[i]);
}

static status read_entry(json_t *object, tuning_table *table) {
  const char *device_kind, *collective_name, *protocol_name, *algorithm_name = NULL, *fingerprint = NULL;
  json_int_t ranks, min_bytes, max_bytes;
  double microseconds = 0;
  json_error_t error;
  if (json_unpack_ex(object, &error, 0, "{ss ss sI sI sI ss s?s s?s s?F !}", "device", &device_kind, "collective",
                     &collective_name, "ranks", &ranks, "min_bytes", &min_bytes, "max_bytes", &max_bytes, "protocol",
                     &protocol_name, "algorithm", &algorithm_name, "plan", &fingerprint, "us", &microseconds) != 0)
    return FAIL(ERROR_ARGUMENT, "%s", error.text);

  collective kind = collective_named(collective_name);
  if (kind == COLLECTIVE_CUSTOM || kind > COLLECTIVE_SCATTER)
    return FAIL(ERROR_ARGUMENT, "its collective is not a known one");
  if (ranks < 1 || ranks > limit_of(LIMIT_RANKS) || min_bytes < 0 || max_bytes < min_bytes)
    return FAIL(ERROR_ARGUMENT, "its ranks or sizes cannot be");
  uint32_t protocol_index;
  TRY(parse_choice("the protocol", protocol_name, protocol_names, PROTOCOLS + 1, &protocol_index));

  tuning_entry entry = {.device = arena_print(&table->memory, "%s", device_kind),
                        .collective = kind,
                        .ranks = (uint32_t)ranks,
                        .min_bytes = (uint64_t)min_bytes,
                        .max_bytes = (uint64_t)max_bytes,
                        .protocol = protocol_index,
                        .microseconds = microseconds};
  if (!entry.device) return ERROR_MEMORY;
  TRY(read_choice(algorithm_name, fingerprint, &entry));

  add_to_fingerprint(table, &entry);
  return VECTOR_PUSH(&table->memory, table->entries, entry);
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

static json_t *entry_object(const tuning_entry *entry) {
  bool is_built_in = entry->algorithm < ALGORITHM_COUNT;
  phrase fingerprint = phrase_of("%016" PRIx64, entry->plan);
  const char *choice_key = is_built_in ? "algorithm" : "plan";
  const char *choice = is_built_in ? algorithm_names[entry->algorithm] : fingerprint.text;

  return json_pack("{ss ss sI sI sI ss ss sf}", "device", entry->device, "collective",
                   collectives[entry->collective].name, "ranks", (json_int_t)entry->ranks, "min_bytes",
                   (json_int_t)entry->min_bytes, "max_bytes", (json_int_t)entry->max_bytes, choice_key, choice,
                   "protocol", protocol_names[entry->protocol], "us", entry->microseconds);
}

status tuning_text(tuning_table *table, bytes *text) {
  TRY(jansson_open());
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

const tuning_entry *tuning_find(const tuning_table *table, const char *device_kind, collective kind, uint32_t ranks,
                                uint64_t size) {
  VECTOR_EACH (entry, table->entries) {
    bool covers_size = entry->min_bytes <= size && size <= entry->max_bytes;
    if (entry->collective == kind && entry->ranks == ranks && covers_size && strcmp(entry->device, device_kind) == 0)
      return entry;
  }
  return NULL;
}
