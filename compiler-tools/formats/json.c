#include "compiler-tools/formats/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

#include "support/parse.h"

status node_parse(bytes text, diagnostics *out, node *root) {
  json_error_t error;
  /* Sizes reach 2^64 - 1, which jansson's integers cannot hold. */
  json_t *value = json_loadb(text.at, text.size, JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, &error);
  *root = (node){.value = value, .place = NOWHERE, .out = out};
  if (value) return OK;
  if (json_error_code(&error) == json_error_out_of_memory) return FAIL(ERROR_MEMORY, "out of memory reading JSON");
  place where = NOWHERE;
  where.line = error.line > 0 ? (uint32_t)error.line : 1;
  report_error(out, FAULT_SYNTAX, where, "malformed JSON: %s", error.text);
  return OK;
}

static phrase pointer_to(const node *at) {
  phrase path = {""};
  for (; at->parent; at = at->parent)
    path = at->key ? phrase_of("/%s%s", at->key, path.text) : phrase_of("/%zu%s", at->index, path.text);
  return path;
}

void node_report(const node *at, severity level, fault_kind kind, const char *format, ...) {
  char message[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  add_pointer(at->out, report(at->out, level, kind, at->place, "%s", message), pointer_to(at).text);
}

static phrase name_of(const node *at) {
  if (at->key) return phrase_of("\"%s\"", at->key);
  return phrase_of("element %zu of \"%s\"", at->index, at->parent && at->parent->key ? at->parent->key : "");
}

static bool expect(const node *at, bool fits, const char *wanted) {
  if (at->value && !fits) node_error(at, FAULT_SYNTAX, "%s must be %s", name_of(at).text, wanted);
  return fits;
}

node node_optional(const node *object, const char *key) {
  json_t *value = json_object_get(object->value, key);
  return (node){json_is_null(value) ? NULL : value, object, key, 0, object->place, object->out};
}

node node_member(const node *object, const char *key) {
  node member = node_optional(object, key);
  if (object->value && !member.value)
    node_error(object, FAULT_SYNTAX, "the key \"%s\" is %s", key,
               json_object_get(object->value, key) ? "null" : "missing");
  return member;
}

node node_element(const node *array, size_t index) {
  return (node){json_array_get(array->value, index), array, NULL, index, array->place, array->out};
}

node node_object(node at) {
  if (!expect(&at, json_is_object(at.value), "an object")) at.value = NULL;
  return at;
}

size_t node_length(const node *array) {
  return expect(array, json_is_array(array->value), "an array") ? json_array_size(array->value) : 0;
}

const char *node_string(const node *at) {
  return expect(at, json_is_string(at->value), "a string") ? json_string_value(at->value) : "";
}

uint32_t node_choice(const node *at, const char *const *choices, size_t count) {
  if (!expect(at, json_is_string(at->value), "a string")) return NONE;
  const char *text = json_string_value(at->value);
  uint32_t index = find_name(text, choices, count);
  if (index == NONE)
    node_error(at, FAULT_SYNTAX, "%s is \"%s\"; use %s", name_of(at).text, text, list_names(choices, count).text);
  return index;
}

bool node_bool(const node *at) {
  return expect(at, json_is_boolean(at->value), "true or false") && json_is_true(at->value);
}

int64_t node_integer(const node *at, int64_t absent) {
  double number = json_number_value(at->value);
  if (!expect(at, json_is_number(at->value) && number == floor(number), "an integer")) return absent;
  return number >= 0x1p63 ? INT64_MAX : number <= -0x1p63 ? -INT64_MAX : (int64_t)number;
}

uint32_t node_index(const node *at, size_t count, const char *table) {
  int64_t index = node_integer(at, INT64_MIN);
  if (index >= 0 && (uint64_t)index < count) return (uint32_t)index;
  if (index != INT64_MIN)
    node_error(at, FAULT_BOUNDS, "%s is %" PRId64 ", which is not among the %zu %s", name_of(at).text, index, count,
               table);
  return NONE;
}
