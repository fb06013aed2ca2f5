/* JSON as people write it by hand or print it from Python. Text that needs no change is not copied, and what is
 * malformed is left for the parser to name. */
#include <string.h>
#include <strings.h>

#include "compiler-tools/formats/text.h"
#include "compiler-tools/ir/limits.h"

typedef struct {
  arena *memory;
  const char *end, *copied;  /* up to where the text has been passed on */
  char *begin, *next;        /* of the new text; NULL until it differs */
  bool has_unclosed_comment; /* then no later comment of that kind can be closed either */
} rewriter;

/* Passes on the text before `at`, and leaves out `dropped` bytes from there. */
static status catch_up(rewriter *rewriter, const char *at, size_t dropped) {
  if (!rewriter->begin) {
    /* At worst, every character gains a backslash. */
    TRY(ARENA_NEW(rewriter->memory, rewriter->begin, 2 * (size_t)(rewriter->end - rewriter->copied)));
    rewriter->next = rewriter->begin;
  }
  rewriter->next = mempcpy(rewriter->next, rewriter->copied, (size_t)(at - rewriter->copied));
  rewriter->copied = at + dropped;
  return OK;
}

/* Finds the closing quote of the string that opens at `at`, or else the end of its line. */
static const char *end_of_string(const char *at, const char *end) {
  char quote = *at++;
  while (at < end && *at != quote && *at != '\n') at += *at == '\\' && at + 1 < end ? 2 : 1;
  return at;
}

/* Rewrites a string in single quotes with double ones. A double quote within it gains a backslash, and a single one
 * loses it. */
static status requote(rewriter *rewriter, const char *opening, const char *closing) {
  TRY(catch_up(rewriter, opening, (size_t)(closing + 1 - opening)));
  *rewriter->next++ = '"';
  for (const char *at = opening + 1; at < closing; at++) {
    bool was_escaped = *at == '\\';
    if (was_escaped) at++;
    bool needs_escape = was_escaped ? *at != '\'' : *at == '"';
    if (needs_escape) *rewriter->next++ = '\\';
    *rewriter->next++ = *at;
  }
  *rewriter->next++ = '"';
  return OK;
}

static status pass_string(rewriter *rewriter, const char *at, size_t *length) {
  const char *closing = end_of_string(at, rewriter->end);
  bool has_last = closing < rewriter->end;
  *length = (size_t)(closing - at) + (has_last ? 1 : 0);
  return *at == '\'' && has_last && *closing == '\'' ? requote(rewriter, at, closing) : OK;
}

/* The length of the comment that begins at a slash, or 0 if none does. */
static size_t comment_length(rewriter *rewriter, const char *at) {
  if (rewriter->end - at < 2) return 0;
  const char *past = at + 2;
  if (at[1] == '/') {
    while (past < rewriter->end && *past != '\n' && *past != '\r') past++;
    return (size_t)(past - at);
  }

  if (at[1] != '*' || rewriter->has_unclosed_comment) return 0;
  const char *closing = memmem(past, (size_t)(rewriter->end - past), "*/", 2);
  rewriter->has_unclosed_comment = !closing;
  return closing ? (size_t)(closing + 2 - at) : 0;
}

/* Replaces a comment by blanks, and keeps its line breaks. */
static status blank_out(rewriter *rewriter, const char *at, size_t length) {
  TRY(catch_up(rewriter, at, length));
  for (size_t i = 0; i < length; i++) *rewriter->next++ = (char)(at[i] == '\n' || at[i] == '\r' ? at[i] : ' ');
  return OK;
}

/* Rewrites Python's True or False, if one begins at `at`, and gives its length. */
static status lower_truth(rewriter *rewriter, const char *at, size_t *length) {
  const char *word = *at == 'T' ? "true" : "false";
  if ((size_t)(rewriter->end - at) < strlen(word) || strncasecmp(at, word, strlen(word)) != 0) return OK;
  *length = strlen(word);
  TRY(catch_up(rewriter, at, *length));
  rewriter->next = mempcpy(rewriter->next, word, *length);
  return OK;
}

status json_tighten(arena *memory, bytes *text, bool *changed) {
  rewriter rewriter = {.memory = memory, .end = text->at + text->size, .copied = text->at};
  uint32_t depth = 0, max_depth = limit_of(LIMIT_NESTING);

  for (const char *at = text->at; at < rewriter.end;) {
    size_t length = 0; /* of what is dealt with as a whole */
    switch (*at) {
    case '{':
    case '[':
      depth++;
      if (depth > max_depth) return FAIL(ERROR_LIMIT, "the text passes the limit of %u levels of nesting", max_depth);
      break;
    case '}':
    case ']':
      if (depth) depth--;
      break;
    case '"':
    case '\'': TRY(pass_string(&rewriter, at, &length)); break;
    case '/':
      length = comment_length(&rewriter, at);
      if (length) TRY(blank_out(&rewriter, at, length));
      break;
    case 'T':
    case 'F': TRY(lower_truth(&rewriter, at, &length)); break;
    default: break;
    }
    at += max_u64(length, 1);
  }

  *changed = rewriter.begin != NULL;
  if (!*changed) return OK;
  TRY(catch_up(&rewriter, rewriter.end, 0));
  *text = (bytes){rewriter.begin, (size_t)(rewriter.next - rewriter.begin)};
  return OK;
}
