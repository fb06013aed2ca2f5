/* JSON as people write it by hand or print it from Python. Text that needs no change is not copied, and what is
 * malformed is left for the parser to name. */
#include <string.h>
#include <strings.h>

#include "compiler-tools/formats/text.h"
#include "compiler-tools/ir/limits.h"

typedef struct {
  arena *memory;
  const char *end, *copied; /* up to where the text has been passed on */
  char *begin, *next;       /* of the new text; NULL until it differs */
} rewriter;

/* Passes on the text before `at`, and leaves out `dropped` bytes from there. */
static status catch_up(rewriter *r, const char *at, size_t dropped) {
  if (!r->begin) TRY(ARENA_NEW(r->memory, r->begin, 2 * (size_t)(r->end - r->copied)));
  r->next = mempcpy(r->next ? r->next : r->begin, r->copied, (size_t)(at - r->copied));
  r->copied = at + dropped;
  return OK;
}

/* Returns its closing quote, or the end of its line. */
static const char *end_of_string(const char *at, const char *end) {
  char quote = *at++;
  while (at < end && *at != quote && *at != '\n') at += *at == '\\' && at + 1 < end ? 2 : 1;
  return at;
}

static status requote(rewriter *r, const char *opening, const char *closing) {
  TRY(catch_up(r, opening, (size_t)(closing + 1 - opening)));
  *r->next++ = '"';
  for (const char *at = opening + 1; at < closing; at++) {
    bool escaped = *at == '\\';
    at += escaped;
    if (escaped ? *at != '\'' : *at == '"') *r->next++ = '\\';
    *r->next++ = *at;
  }
  *r->next++ = '"';
  return OK;
}

/* Returns 0 where none begins. One that is never closed is none, and neither is any later one. */
static size_t comment_length(const char *at, const char *end, bool *unclosed) {
  const char *past = at + 2;
  if (end - at < 2 || (at[1] != '/' && (at[1] != '*' || *unclosed))) return 0;
  while (at[1] == '/' && past < end && *past != '\n' && *past != '\r') past++;
  if (at[1] == '/') return (size_t)(past - at);
  past = memmem(past, (size_t)(end - past), "*/", 2);
  *unclosed = !past;
  return past ? (size_t)(past + 2 - at) : 0;
}

static status blank_out(rewriter *r, const char *at, size_t length) {
  TRY(catch_up(r, at, length));
  for (size_t i = 0; i < length; i++) *r->next++ = (char)(at[i] == '\n' || at[i] == '\r' ? at[i] : ' ');
  return OK;
}

static status lower_truth(rewriter *r, const char *at, size_t *length) {
  const char *word = *at == 'T' ? "true" : "false";
  if ((size_t)(r->end - at) < strlen(word) || strncasecmp(at, word, strlen(word)) != 0) return OK;
  TRY(catch_up(r, at, *length = strlen(word)));
  r->next = mempcpy(r->next, word, *length);
  return OK;
}

status json_tighten(arena *memory, bytes *text, bool *changed) {
  rewriter r = {memory, text->at + text->size, text->at, NULL, NULL};
  uint32_t depth = 0, deepest = limit_of(LIMIT_NESTING);
  bool unclosed = false;
  for (const char *at = text->at, *closing; at < r.end; at++) {
    size_t length = 0;
    switch (*at) {
    case '{':
    case '[':
      if (++depth > deepest) return FAIL(ERROR_LIMIT, "the text passes the limit of %u levels of nesting", deepest);
      break;
    case '}':
    case ']': depth -= depth > 0; break;
    case '"':
    case '\'':
      closing = end_of_string(at, r.end);
      if (*at == '\'' && closing < r.end && *closing == '\'') TRY(requote(&r, at, closing));
      length = (size_t)(closing - at) + (closing < r.end);
      break;
    case '/':
      if ((length = comment_length(at, r.end, &unclosed))) TRY(blank_out(&r, at, length));
      break;
    case 'T':
    case 'F': TRY(lower_truth(&r, at, &length)); break;
    default: break;
    }
    at += minus_or_zero(length, 1);
  }
  *changed = r.begin != NULL;
  if (*changed) catch_up(&r, r.end, 0), *text = (bytes){r.begin, (size_t)(r.next - r.begin)};
  return OK;
}
