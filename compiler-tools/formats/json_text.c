#include "compiler-tools/formats/json_text.h"

#include <string.h>

/* Steps over one character. A line may end in \n, \r\n or a lone \r. */
static void advance(json_cursor *c) {
  bool is_lone_return = *c->at == '\r' && (c->at + 1 == c->end || c->at[1] != '\n');
  if (*c->at == '\n' || is_lone_return) c->line++;
  c->at++;
}

static bool is_blank(char character) {
  return character == ' ' || character == '\n' || character == '\t' || character == '\r';
}
static bool is_opening(char character) { return character == '{' || character == '['; }
static bool is_closing(char character) { return character == '}' || character == ']'; }

void cursor_skip_blanks(json_cursor *c) {
  while (c->at < c->end && is_blank(*c->at)) advance(c);
}

/* Moves from an opening quote to just past the closing one. */
static void skip_string(json_cursor *c) {
  c->at++;
  while (c->at < c->end && *c->at != '"') {
    bool is_escape = *c->at == '\\' && c->at + 1 < c->end;
    c->at += is_escape ? 2 : 1;
  }
  if (c->at < c->end) c->at++;
}

/* Steps over a whole string, or else over one character. */
static void skip_token(json_cursor *c) {
  if (*c->at == '"')
    skip_string(c);
  else
    advance(c);
}

bool cursor_find_closing(json_cursor *c) {
  size_t depth = 0;
  while (c->at < c->end) {
    if (is_opening(*c->at)) depth++;
    if (is_closing(*c->at)) {
      depth--;
      if (depth == 0) return true;
    }
    skip_token(c);
  }
  return false;
}

static bool is_quoted_key(const char *token, const char *end, const char *key) {
  size_t length = strlen(key);
  return *token == '"' && (size_t)(end - token) == length + 2 && memcmp(token + 1, key, length) == 0;
}

bool cursor_find_member(json_cursor *c, const char *key) {
  cursor_skip_blanks(c);
  if (c->at < c->end) c->at++; /* past the object's own brace */

  while (c->at < c->end) {
    const char *token = c->at;
    if (is_opening(*token) && !cursor_find_closing(c)) return false;
    skip_token(c);
    if (!is_quoted_key(token, c->at, key)) continue;

    /* Without a colon after it, the string was a value. */
    cursor_skip_blanks(c);
    if (c->at == c->end || *c->at != ':') continue;
    c->at++;
    cursor_skip_blanks(c);
    return c->at < c->end;
  }
  return false;
}

static void skip_separators(json_cursor *c) {
  while (is_blank(*c->at) || *c->at == ',' || *c->at == ':') advance(c);
}

/* Walks a parsed value and its text side by side. The parser has bounded the depth of the recursion. */
static status note_value(json_cursor *c, json_t *value, uint32_t parent_line, arena *memory, map *lines) {
  skip_separators(c);
  uint32_t line = c->line;
  /* All of true, false and null share one address each, and so can have no line of their own. */
  if (line != parent_line && !json_is_boolean(value) && !json_is_null(value)) {
    uint32_t *noted;
    TRY(map_slot(memory, lines, (uintptr_t)value, 0, &noted));
    *noted = line;
  }

  if (json_is_string(value)) {
    skip_string(c);
    return OK;
  }
  if (!json_is_array(value) && !json_is_object(value)) {
    while (c->at < c->end && !is_blank(*c->at) && !strchr(",]}", *c->at)) c->at++;
    return OK;
  }

  c->at++; /* past the opening bracket */
  for (size_t i = 0; i < json_array_size(value); i++) TRY(note_value(c, json_array_get(value, i), line, memory, lines));
  for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member)) {
    skip_separators(c);
    skip_string(c);
    TRY(note_value(c, json_object_iter_value(member), line, memory, lines));
  }
  skip_separators(c);
  c->at++; /* past the closing one */
  return OK;
}

status cursor_note_lines(json_cursor *c, json_t *value, arena *memory, map *lines) {
  return note_value(c, value, c->line, memory, lines);
}
