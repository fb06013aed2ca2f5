#include "compiler-tools/formats/json_values.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/text.h"

/* jansson reports some of its own failures to allocate as faults of the text, and others not at all, so errno
 * decides. */
status json_load(bytes text, size_t flags, json_t **value, json_error_t *error) {
  *value = NULL;
  TRY(jansson_open());

  errno = 0;
  *value = json_loadb(text.at, text.size, flags | JSON_REJECT_DUPLICATES, error);
  if (errno != ENOMEM && (*value || *error->text)) return OK;
  json_decref(*value);
  *value = NULL;
  return FAIL(ERROR_MEMORY, "out of memory reading JSON");
}

status json_parse_text(bytes text, json_t **root) {
  if (jansson_open() != OK) return FAIL(ERROR_UNAVAILABLE, "1: %s", error_message());

  arena memory = {0};
  diagnostics faults = {0};
  json_error_t error;
  text_form saved;
  status result = text_decode(&memory, &text, &saved, &faults);
  if (result == ERROR_LIMIT) result = FAIL(ERROR_FILE, "1: %s", error_message());
  if (has_errors(&faults)) result = FAIL(ERROR_FILE, "1: %s", faults.list.at[0].message);

  if (result == OK) result = json_load(text, 0, root, &error);
  if (result == OK && !*root) result = FAIL(ERROR_FILE, "%d: %s", error.line, error.text);
  diagnostics_free(&faults);
  arena_free(&memory);
  return result;
}

/* Whether the bytes are valid UTF-8, as jansson judges it. */
static bool is_character(const char *at, size_t length) {
  json_t *probe = json_stringn(at, length);
  json_decref(probe);
  return probe != NULL;
}

json_t *json_text(const char *text) {
  json_t *string = json_string(text);
  if (string) return string;

  char *mended = strdup(text);
  if (!mended) return NULL;
  for (char *at = mended; *at;) {
    size_t length = strnlen(at, utf8_length((unsigned char)*at));
    if (length && is_character(at, length))
      at += length;
    else
      *at++ = '?';
  }
  string = json_string(mended);
  free(mended);
  return string;
}

void json_set_place(json_t *object, place where) {
  const struct {
    const char *key;
    uint32_t value;
  } parts[] = {{"line", where.line},
               {"rank", where.rank},
               {"lane", where.lane},
               {"step", where.step},
               {"inner_step", where.inner}};
  for (size_t i = 0; i < COUNT_OF(parts); i++)
    if (parts[i].value != NONE) json_object_set_new(object, parts[i].key, json_integer(parts[i].value));
}
