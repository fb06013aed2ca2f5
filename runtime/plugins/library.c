#include "runtime/plugins/library.h"

#include <fnmatch.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "support/arena.h"
#include "support/library.h"
#include "support/log.h"
#include "support/parse.h"
#include "support/phrase.h"

enum { MAX_LINE_BYTES = 1024 };

static bool is_file_name(const char *value) { return strchr(value, '/') || fnmatch("lib*.so*", value, 0) == 0; }

static phrase default_file(const char *kind) { return phrase_of("libnccl-%s.so", kind); }

/* A value that is no file's name, such as "ofi", may also stand for "libnccl-net-ofi.so". */
static status open_library(const char *kind, const char *value, void **library) {
  if (!*value) return library_load(default_file(kind).text, library);
  if (same_name(value, "STATIC_PLUGIN")) return library_load(NULL, library);

  status result = library_load(value, library);
  if (result == OK || is_file_name(value)) return result;
  return library_load(phrase_of("libnccl-%s-%s.so", kind, value).text, library);
}

/* Gives the newest table among the versions from `oldest` on, or NULL. */
static const void *find_table(const plugin_kind *kind, void *library, int oldest, int *version) {
  for (*version = kind->newest_version; *version >= oldest; (*version)--) {
    const void *table = library_symbol(library, phrase_of("%s_v%d", kind->symbol, *version).text);
    if (table) return table;
  }
  return NULL;
}

static status lack_of_table(const plugin_kind *kind, const char *file) {
  return FAIL(ERROR_SYSTEM, "%s has no %s of versions %d to %d", file, kind->symbol, kind->oldest_version,
              kind->newest_version);
}

status plugin_find(const plugin_kind *kind, const char *value, const void **table, int *version) {
  void *library;
  TRY(open_library(kind->kind, value, &library));

  *table = find_table(kind, library, kind->oldest_version, version);
  return *table ? OK : lack_of_table(kind, *value ? value : "the default plugin");
}

/* The first file of NCCL_NET_PLUGIN that opens, or NULL. */
static void *open_net_library(void) {
  const char *list = setting_value(SETTING_NET_PLUGIN);
  if (same_name(list, "none")) return NULL;

  void *library = NULL;
  if (!*list) open_library("net", "", &library);

  phrase value;
  while (!library && plugin_take_value(&list, &value)) open_library("net", value.text, &library);
  return library;
}

/* Most net plugins have no other table, so only one that is too old is worth a line. */
static const void *find_in_net_plugin(const plugin_kind *kind, int *version) {
  enum { FIRST_VERSION = 1 };
  void *library = open_net_library();
  const void *table = library ? find_table(kind, library, FIRST_VERSION, version) : NULL;
  if (!table || *version >= kind->oldest_version) return table;

  lack_of_table(kind, "the net plugin");
  plugin_pass_over(kind);
  return NULL;
}

/* The loader's message begins with the name that was asked for only if it has found no such file. Otherwise it names
 * the file's whole path, or a library that the file needs. */
static bool is_default_file_absent(const plugin_kind *kind) {
  phrase file = default_file(kind->kind);
  return strncmp(error_message(), file.text, strlen(file.text)) == 0;
}

static const void *search(const plugin_kind *kind, const char *value, int *version) {
  const void *table;
  status result = plugin_find(kind, value, &table, version);
  if (result == OK) return table;

  bool has_opened = result != ERROR_UNAVAILABLE;
  if (has_opened || *value || !is_default_file_absent(kind)) plugin_pass_over(kind);
  return !has_opened && kind->may_be_in_net_plugin ? find_in_net_plugin(kind, version) : NULL;
}

const void *plugin_search(const plugin_kind *kind, int *version) {
  const char *value = setting_value(kind->setting);
  if (same_name(value, "none")) return NULL;

  /* Going without a plugin is no failure of the caller's, so the thread keeps the message of its last one. */
  saved_error earlier = error_save();
  const void *table = search(kind, value, version);
  error_set("%s", earlier.text);
  return table;
}

bool plugin_take_value(const char **list, phrase *value) {
  *list += strspn(*list, ",");
  int length = (int)strcspn(*list, ",");
  *value = phrase_of("%.*s", length, *list);
  *list += length;
  return length > 0;
}

status plugin_failure_to_start(const char *name, plugin_result result) {
  return FAIL(ERROR_SYSTEM, "the plugin %s fails to start, with %s; WEFT_LOG=transport shows its own messages", name,
              plugin_result_text(result));
}

bool plugin_has_started(const plugin_kind *kind, const char *name, int version, plugin_result result) {
  if (result == 0) {
    log_line(LOG_TRANSPORT, "the %s plugin %s, of version %d, has started", kind->kind, name, version);
    return true;
  }

  plugin_failure_to_start(name, result);
  plugin_pass_over(kind);
  return false;
}

void plugin_pass_over(const plugin_kind *kind) {
  static atomic_uint_fast64_t last_reasons[SETTING_COUNT]; /* they only pick who logs, and publish nothing */
  const saved_error reason = error_save();
  const uint64_t hash = hash_bytes(reason.text, strlen(reason.text));
  if (atomic_exchange(&last_reasons[kind->setting], hash) == hash) return;

  log_line(log_warning_topic(LOG_TRANSPORT), "the %s plugin is passed over: %s", kind->kind, reason.text);
}

/* The caller holds the lock of plugin_lasting_copy. */
static const char *find_or_copy(const char *text) {
  static arena memory;
  static VECTOR(const char *) copies;

  VECTOR_EACH (each, copies)
    if (strcmp(*each, text) == 0) return *each;
  const char *copy = arena_print(&memory, "%s", text);
  return copy && VECTOR_PUSH(&memory, copies, copy) == OK ? copy : NULL;
}

const char *plugin_lasting_copy(const char *text) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

  pthread_mutex_lock(&lock);
  const char *copy = find_or_copy(text);
  pthread_mutex_unlock(&lock);
  return copy;
}

void plugin_log(int level, unsigned long subsystems, const char *file, int line, const char *format, ...) {
  enum { LEVEL_TRACE = 5 };
  (void)subsystems;
  (void)file;
  (void)line;

  /* A line is not even formatted unless it is wanted, since some plugins have lines whose arguments are wrong. */
  bool is_wanted = false;
  log_is_on(LOG_TRANSPORT, &is_wanted);
  if (!is_wanted || level == LEVEL_TRACE) return;

  char text[MAX_LINE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  log_line(LOG_TRANSPORT, "%s", text);
}

const char *plugin_result_text(plugin_result result) {
  static const char *const texts[] = {"success",          "an error of CUDA", "a system error", "an internal error",
                                      "a wrong argument", "wrong usage",      "a remote error"};
  return result >= 0 && (size_t)result < COUNT_OF(texts) ? texts[result] : "an unknown error";
}
