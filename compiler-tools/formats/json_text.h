/* Where things stand in JSON text, which the parser does not tell. */
#ifndef WEFT_FORMATS_JSON_TEXT_H
#define WEFT_FORMATS_JSON_TEXT_H

#include <jansson.h>

#include "support/file.h"
#include "support/map.h"

typedef struct {
  const char *at, *end;
  uint32_t line;
} json_cursor;

static inline json_cursor cursor_at_start(bytes text) {
  return (json_cursor){.at = text.at, .end = text.at + text.size, .line = 1};
}

void cursor_skip_blanks(json_cursor *cursor);

/* Leaves the cursor on the value of a member of the outermost object, and returns whether there is one. */
bool cursor_find_member(json_cursor *cursor, const char *key);
/* Moves from an opening bracket to the one that closes it, and returns whether there is one. */
bool cursor_find_closing(json_cursor *cursor);

/* Walks the text that a value was parsed from. Notes, by address, the line of each value within it that is not on its
 * parent's. */
status cursor_note_lines(json_cursor *cursor, json_t *value, arena *memory, map *lines);

#endif
