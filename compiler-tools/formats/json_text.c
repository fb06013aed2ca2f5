#include "compiler-tools/formats/json_text.h"

#include <string.h>

static void advance(json_cursor *c) {
  c->line += *c->at == '\n' || (*c->at == '\r' && (c->at + 1 == c->end || c->at[1] != '\n'));
  c->at++;
}

static bool is_blank(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

void cursor_skip_blanks(json_cursor *c) {
  while (c->at < c->end && is_blank(*c->at)) advance(c);
}

static void skip_string(json_cursor *c) {
  for (c->at++; c->at < c->end && *c->at != '"';) c->at += *c->at == '\\' && c->at + 1 < c->end ? 2 : 1;
  c->at += c->at < c->end;
}

bool cursor_find_closing(json_cursor *c) {
  for (size_t depth = 0; c->at < c->end;) {
    depth += *c->at == '{' || *c->at == '[';
    if ((*c->at == '}' || *c->at == ']') && !--depth) return true;
    *c->at == '"' ? skip_string(c) : advance(c);
  }
  return false;
}

bool cursor_find_member(json_cursor *c, const char *key) {
  cursor_skip_blanks(c);
  for (c->at += c->at < c->end; c->at < c->end;) {
    const char *start = c->at;
    if ((*start == '{' || *start == '[') && !cursor_find_closing(c)) return false;
    *start == '"' ? skip_string(c) : advance(c);
    if (*start != '"' || (size_t)(c->at - start) != strlen(key) + 2 || memcmp(start + 1, key, strlen(key)) != 0)
      continue;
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

/* The parser bounds the depth. The constants have one address each, and so no line of their own. */
static status note_value(json_cursor *c, json_t *value, uint32_t parent_line, arena *memory, map *lines) {
  skip_separators(c);
  uint32_t line = c->line, *noted;
  if (line != parent_line && !json_is_boolean(value) && !json_is_null(value)) {
    TRY(map_slot(memory, lines, (uintptr_t)value, 0, &noted));
    *noted = line;
  }
  if (json_is_string(value)) return skip_string(c), OK;
  if (!json_is_array(value) && !json_is_object(value)) {
    while (c->at < c->end && !is_blank(*c->at) && !strchr(",]}", *c->at)) c->at++;
    return OK;
  }
  c->at++;
  for (size_t i = 0; i < json_array_size(value); i++) TRY(note_value(c, json_array_get(value, i), line, memory, lines));
  for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member)) {
    skip_separators(c);
    skip_string(c);
    TRY(note_value(c, json_object_iter_value(member), line, memory, lines));
  }
  skip_separators(c);
  c->at++;
  return OK;
}

status cursor_note_lines(json_cursor *c, json_t *value, arena *memory, map *lines) {
  return note_value(c, value, c->line, memory, lines);
}
