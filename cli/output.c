#include "cli/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/ir/render.h"

void print_error(void) {
  const char *message = error_message();
  if (!*message) return;
  fflush(stdout);
  fputs("weft: ", stderr);
  render_text(stderr, message, strlen(message));
  fputc('\n', stderr);
}

void print_text(const char *text) { render_text(stdout, text, strlen(text)); }

static bool is_character(const char *at, size_t length) {
  json_t *probe = json_stringn(at, length);
  json_decref(probe);
  return probe != NULL;
}

json_t *json_text(const char *text) {
  json_t *string = json_string(text);
  char *mended = string ? NULL : strdup(text);
  for (char *at = mended; at && *at;) {
    size_t length = strnlen(at, (unsigned char)*at < 0xc0   ? 1
                                : (unsigned char)*at < 0xe0 ? 2
                                : (unsigned char)*at < 0xf0 ? 3
                                                            : 4);
    if (is_character(at, length))
      at += length;
    else
      *at++ = '?';
  }
  if (mended) string = json_string(mended);
  free(mended);
  return string;
}

status print_json(json_t *object) {
  if (!object) return FAIL(ERROR_MEMORY, "out of memory for JSON");
  json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
  json_decref(object);
  putchar('\n');
  return OK;
}

phrase size_text(uint64_t size) {
  static const char *const units[] = {"", "K", "M", "G"};
  size_t unit = 0;
  for (; size && size % 1024 == 0 && unit + 1 < COUNT_OF(units); unit++) size /= 1024;
  return phrase_of("%" PRIu64 "%s", size, units[unit]);
}
