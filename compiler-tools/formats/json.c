#include "compiler-tools/formats/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "compiler-tools/formats/json_values.h"
#include "support/parse.h"
#include "support/progress.h"

enum { ELEMENTS_PER_PROGRESS = 64, MAX_MESSAGE_BYTES = 512 };

static void report_malformed(diagnostics *out, uint32_t line, const char *cause) {
  report_error(out, FAULT_SYNTAX, place_of_line(line), "malformed JSON: %s", cause);
}

/* Parses one value, notes the lines of its parts, and moves the cursor past it. */
static status parse_at(json_cursor *cursor, size_t flags, diagnostics *out, document *parsed) {
  json_error_t error;
  /* Sizes reach 2^64 - 1, which jansson's integers cannot hold. */
  TRY(json_load((bytes){cursor->at, (size_t)(cursor->end - cursor->at)}, flags | JSON_DECODE_INT_AS_REAL,
                &parsed->value, &error));
  if (!parsed->value) {
    report_malformed(out, cursor->line + (error.line > 0 ? (uint32_t)error.line - 1 : 0), error.text);
    return OK;
  }

  /* An object on one line has no lines to note. jansson tells its length only where more text may follow. */
  size_t length = flags & JSON_DISABLE_EOF_CHECK ? (size_t)error.position : 0;
  if (json_is_object(parsed->value) && length && !memchr(cursor->at, '\n', length) &&
      !memchr(cursor->at, '\r', length)) {
    cursor->at += length;
    return OK;
  }
  return cursor_note_lines(cursor, parsed->value, &parsed->memory, &parsed->lines);
}

status node_parse(bytes text, diagnostics *out, document *parsed, node *root) {
  json_cursor cursor = cursor_at_start(text);
  cursor_skip_blanks(&cursor);
  *root = (node){.place = place_of_line(cursor.line), .out = out, .document = parsed};
  TRY(parse_at(&cursor, 0, out, parsed));
  root->value = parsed->value;
  return OK;
}

void document_free(document *parsed) {
  json_decref(parsed->value);
  arena_free(&parsed->memory);
  *parsed = (document){0};
}

/* Finds the text between the brackets of an array in the outermost object, and the line on which it ends. */
static bool find_elements(bytes text, const char *key, json_cursor *elements, uint32_t *last_line) {
  json_cursor opening = cursor_at_start(text);
  if (!cursor_find_member(&opening, key) || *opening.at != '[') return false;
  json_cursor closing = opening;
  if (!cursor_find_closing(&closing)) return false;

  *elements = (json_cursor){.at = opening.at + 1, .end = closing.at, .line = opening.line};
  *last_line = closing.line;
  return true;
}

/* Replaces `text` by a copy without the elements. Their line breaks stay, so that what follows keeps its lines. */
static status cut_out(arena *memory, bytes *text, json_cursor elements, uint32_t last_line) {
  size_t before = (size_t)(elements.at - text->at);
  size_t breaks = last_line - elements.line;
  size_t after = (size_t)(text->at + text->size - elements.end);

  char *rest;
  TRY(ARENA_NEW(memory, rest, before + breaks + after));
  memcpy(rest, text->at, before);
  memset(rest + before, '\n', breaks);
  memcpy(rest + before + breaks, elements.end, after);
  *text = (bytes){rest, before + breaks + after};
  return OK;
}

status node_parse_around(bytes text, const char *key, diagnostics *out, document *parsed, node *root,
                         node_stream *stream) {
  *stream = (node_stream){0};
  uint32_t last_line;
  if (find_elements(text, key, &stream->unread, &last_line)) {
    stream->size = (size_t)(stream->unread.end - stream->unread.at);
    TRY(cut_out(&parsed->memory, &text, stream->unread, last_line));
  }

  TRY(node_parse(text, out, parsed, root));
  stream->array = node_optional(root, key);
  return OK;
}

/* Moves to the start of the next element, and gives whether there is one. */
static bool seek_element(json_cursor *cursor, bool is_first, diagnostics *out) {
  cursor_skip_blanks(cursor);
  if (cursor->at == cursor->end) return false;
  if (is_first) return true;

  char separator = *cursor->at++;
  if (separator != ',') {
    report_malformed(out, cursor->line, "',' or ']' expected");
    return false;
  }
  cursor_skip_blanks(cursor);
  if (cursor->at == cursor->end) report_malformed(out, cursor->line, "a comma follows the last element");
  return cursor->at != cursor->end;
}

status node_stream_next(node_stream *stream, node *element) {
  json_cursor *cursor = &stream->unread;
  *element = node_element(&stream->array, stream->index);
  stream->index++;
  if (!cursor->at) return OK; /* the array was parsed with the rest */

  document_free(&stream->element);
  if (!seek_element(cursor, element->index == 0, element->out)) return OK;
  if (stream->index % ELEMENTS_PER_PROGRESS == 0)
    progress_tell("reading", stream->size - (size_t)(cursor->end - cursor->at), stream->size);

  element->place.line = cursor->line;
  element->document = &stream->element;
  TRY(parse_at(cursor, JSON_DISABLE_EOF_CHECK | JSON_DECODE_ANY, element->out, &stream->element));
  element->value = stream->element.value;
  return OK;
}

static phrase pointer_to(const node *at) {
  phrase path = {""};
  for (; at->parent; at = at->parent)
    path = at->key ? phrase_of("/%s%s", at->key, path.text) : phrase_of("/%zu%s", at->index, path.text);
  return path;
}

void node_report(const node *at, severity level, fault_kind kind, const char *format, ...) {
  char message[MAX_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  add_pointer(at->out, report(at->out, level, kind, at->place, "%s", message), pointer_to(at).text);
}

static phrase name_of(const node *at) {
  if (at->key) return phrase_of("\"%s\"", at->key);
  return at->parent ? phrase_of("element %zu of %s", at->index, name_of(at->parent).text) : phrase_of("the file");
}

/* Reports a value that is there and does not fit, and passes `fits` on. */
static bool expect(const node *at, bool fits, const char *wanted) {
  if (at->value && !fits) node_error(at, FAULT_SYNTAX, "%s must be %s", name_of(at).text, wanted);
  return fits;
}

static node child_of(const node *parent, json_t *value, const char *key, size_t index) {
  node child = {.value = value,
                .parent = parent,
                .key = key,
                .index = index,
                .place = parent->place,
                .out = parent->out,
                .document = parent->document};
  uint32_t line = value ? map_get(&parent->document->lines, (uintptr_t)value, 0) : NONE;
  if (line != NONE) child.place.line = line;
  return child;
}

/* A key of the object that is one slip away from the one that it lacks, or NULL. */
static const char *misspelling_of(const node *object, const char *key) {
  for (void *member = json_object_iter(object->value); member; member = json_object_iter_next(object->value, member))
    if (is_slip_for(json_object_iter_key(member), key)) return json_object_iter_key(member);
  return NULL;
}

node node_optional(const node *object, const char *key) {
  json_t *value = json_object_get(object->value, key);
  return child_of(object, json_is_null(value) ? NULL : value, key, 0);
}

node node_optional_among_any(const node *object, const char *key) {
  const char *slip = json_object_get(object->value, key) ? NULL : misspelling_of(object, key);
  if (slip) {
    node misspelt = node_optional(object, slip);
    node_report(&misspelt, SEVERITY_WARNING, ADVICE_SPELLING, "the key \"%s\" is ignored (did you mean \"%s\"?)", slip,
                key);
  }
  return node_optional(object, key);
}

node node_member(const node *object, const char *key) {
  node member = node_optional(object, key);
  if (!object->value || member.value) return member;

  const char *slip = misspelling_of(object, key);
  node_error(object, FAULT_SYNTAX, "the key \"%s\" is %s%s", key,
             json_object_get(object->value, key) ? "null" : "missing",
             slip ? phrase_of("; \"%s\" stands there (did you mean \"%s\"?)", slip, key).text : "");
  return member;
}

node node_element(const node *array, size_t index) {
  return child_of(array, json_array_get(array->value, index), NULL, index);
}

size_t node_item_count(const node *list) {
  if (json_is_array(list->value)) return json_array_size(list->value);
  return list->value ? 1 : 0;
}

node node_item(const node *list, size_t index) {
  return json_is_array(list->value) ? node_element(list, index) : *list;
}

void node_refuse_other_keys(const node *object, const char *const *keys, size_t count) {
  for (void *member = json_object_iter(object->value); member; member = json_object_iter_next(object->value, member)) {
    const char *key = json_object_iter_key(member);
    size_t known = 0;
    while (known < count && strcmp(key, keys[known]) != 0) known++;
    if (known < count) continue;

    node stray = node_optional(object, key);
    node_error(&stray, FAULT_SYNTAX, "there is no key \"%s\"%s", key, advise_names(key, keys, count).text);
  }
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
    node_error(at, FAULT_SYNTAX, "%s is \"%s\"%s", name_of(at).text, text, advise_names(text, choices, count).text);
  return index;
}

bool node_bool(const node *at) {
  return expect(at, json_is_boolean(at->value), "true or false") && json_is_true(at->value);
}

int64_t node_integer(const node *at, int64_t absent) {
  double number = json_number_value(at->value);
  if (!expect(at, json_is_number(at->value) && number == floor(number), "an integer")) return absent;
  if (number >= (double)INT64_MAX) return INT64_MAX;
  if (number <= (double)INT64_MIN) return -INT64_MAX;
  return (int64_t)number;
}

uint32_t node_count(const node *at, uint32_t absent, uint32_t least, uint32_t most) {
  int64_t value = node_integer(at, absent);
  if (!at->value || (value >= least && value <= most)) return (uint32_t)value;
  if (value < least)
    node_error(at, FAULT_BOUNDS, "%s is %" PRId64 ", but must be at least %u", name_of(at).text, value, least);
  else
    node_error(at, FAULT_LIMIT, "%s is %" PRId64 ", which passes the limit of %u", name_of(at).text, value, most);
  return absent;
}

double node_real(const node *at, double absent) {
  return expect(at, json_is_number(at->value), "a number") ? json_number_value(at->value) : absent;
}

uint32_t node_index(const node *at, size_t count, const char *table) {
  const int64_t absent = INT64_MIN; /* which node_integer gives for no number */
  int64_t index = node_integer(at, absent);
  if (index >= 0 && (uint64_t)index < count) return (uint32_t)index;
  if (index != absent)
    node_error(at, FAULT_BOUNDS, "%s is %" PRId64 ", which is not among the %zu %s", name_of(at).text, index, count,
               table);
  return NONE;
}
