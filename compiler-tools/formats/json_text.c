#include "compiler-tools/formats/json_text.h"

#include <string.h>

/* Steps over one character. A line may end in \n, \r\n or a lone \r. */
static void advance(json_cursor *cursor) {
  bool is_lone_return = *cursor->at == '\r' && (cursor->at + 1 == cursor->end || cursor->at[1] != '\n');
  if (*cursor->at == '\n' || is_lone_return) cursor->line++;
  cursor->at++;
}

static bool is_blank(char character) {
  return character == ' ' || character == '\n' || character == '\t' || character == '\r';
}
static bool is_opening(char character) { return character == '{' || character == '['; }
static bool is_closing(char character) { return character == '}' || character == ']'; }

void cursor_skip_blanks(json_cursor *cursor) {
  while (cursor->at < cursor->end && is_blank(*cursor->at)) advance(cursor);
}

/* Moves from an opening quote to just past the closing one. */
static void skip_string(json_cursor *cursor) {
  cursor->at++;
  while (cursor->at < cursor->end && *cursor->at != '"') {
    bool is_escape = *cursor->at == '\\' && cursor->at + 1 < cursor->end;
    cursor->at += is_escape ? 2 : 1;
  }
  if (cursor->at < cursor->end) cursor->at++;
}

/* Steps over a whole string, or else over one character. */
static void skip_token(json_cursor *cursor) {
  if (*cursor->at == '"')
    skip_string(cursor);
  else
    advance(cursor);
}

bool cursor_find_closing(json_cursor *cursor) {
  size_t depth = 0;
  while (cursor->at < cursor->end) {
    if (is_opening(*cursor->at)) depth++;
    if (is_closing(*cursor->at)) {
      depth--;
      if (depth == 0) return true;
    }
    skip_token(cursor);
  }
  return false;
}

static bool is_quoted_key(const char *token, const char *end, const char *key) {
  size_t length = strlen(key);
  return *token == '"' && (size_t)(end - token) == length + 2 && memcmp(token + 1, key, length) == 0;
}

bool cursor_find_member(json_cursor *cursor, const char *key) {
  cursor_skip_blanks(cursor);
  if (cursor->at < cursor->end) cursor->at++; /* past the object's own brace */

  while (cursor->at < cursor->end) {
    const char *token = cursor->at;
    if (is_opening(*token) && !cursor_find_closing(cursor)) return false;
    skip_token(cursor);
    if (!is_quoted_key(token, cursor->at, key)) continue;

    /* Without a colon after it, the string was a value. */
    cursor_skip_blanks(cursor);
    if (cursor->at == cursor->end || *cursor->at != ':') continue;
    cursor->at++;
    cursor_skip_blanks(cursor);
    return cursor->at < cursor->end;
  }
  return false;
}

static void skip_separators(json_cursor *cursor) {
  while (is_blank(*cursor->at) || *cursor->at == ',' || *cursor->at == ':') advance(cursor);
}

/* Walks a parsed value and its text side by side. The parser has bounded the depth of the recursion. */
static status note_value(json_cursor *cursor, json_t *value, uint32_t parent_line, arena *memory, map *lines) {
  skip_separators(cursor);
  uint32_t line = cursor->line;
  /* All of true, false and null share one address each, and so can have no line of their own. */
  if (line != parent_line && !json_is_boolean(value) && !json_is_null(value)) {
    uint32_t *noted;
    TRY(map_slot(memory, lines, (uintptr_t)value, 0, &noted));
    *noted = line;
  }

  if (json_is_string(value)) {
    skip_string(cursor);
    return OK;
  }
  if (!json_is_array(value) && !json_is_object(value)) {
    while (cursor->at < cursor->end && !is_blank(*cursor->at) && !strchr(",]}", *cursor->at)) cursor->at++;
    return OK;
  }

  cursor->at++; /* past the opening bracket */
  for (size_t i = 0; i < json_array_size(value); i++)
    TRY(note_value(cursor, json_array_get(value, i), line, memory, lines));
  for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member)) {
    skip_separators(cursor);
    skip_string(cursor);
    TRY(note_value(cursor, json_object_iter_value(member), line, memory, lines));
  }
  skip_separators(cursor);
  cursor->at++; /* past the closing one */
  return OK;
}

status cursor_note_lines(json_cursor *cursor, json_t *value, arena *memory, map *lines) {
  return note_value(cursor, value, cursor->line, memory, lines);
}
