#include "runtime/plugins/library.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "support/log.h"
#include "support/parse.h"
#include "support/phrase.h"

enum { OPEN_FLAGS = RTLD_NOW | RTLD_LOCAL, MAX_LINE_BYTES = 1024 };

static bool is_file_name(const char *value) { return strchr(value, '/') || fnmatch("lib*.so*", value, 0) == 0; }

/* A value that is no file's name, such as "ofi", may also stand for "libnccl-net-ofi.so". Returns NULL on failure. */
static void *open_library(const plugin_kind *kind, const char *value) {
  if (!*value) return dlopen(phrase_of("libnccl-%s.so", kind->kind).text, OPEN_FLAGS);
  if (same_name(value, "STATIC_PLUGIN")) return dlopen(NULL, OPEN_FLAGS);

  void *library = dlopen(value, OPEN_FLAGS);
  if (library || is_file_name(value)) return library;
  return dlopen(phrase_of("libnccl-%s-%s.so", kind->kind, value).text, OPEN_FLAGS);
}

status plugin_find(const plugin_kind *kind, const char *value, const void **table, int *version) {
  void *library = open_library(kind, value);
  if (!library) return FAIL(ERROR_UNAVAILABLE, "%s", dlerror());

  for (*version = kind->newest_version; *version >= kind->oldest_version; (*version)--) {
    *table = dlsym(library, phrase_of("%s_v%d", kind->symbol, *version).text);
    if (*table) return OK;
  }
  return FAIL(ERROR_SYSTEM, "%s has no %s of versions %d to %d", *value ? value : "the default plugin", kind->symbol,
              kind->oldest_version, kind->newest_version);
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
