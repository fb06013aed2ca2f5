#include "compiler-tools/formats/text.h"

#include <iconv.h>
#include <string.h>

static bool skip_prefix(bytes *text, const char *prefix) {
  size_t length = strlen(prefix);
  if (text->size < length || memcmp(text->at, prefix, length) != 0) return false;
  *text = (bytes){text->at + length, text->size - length};
  return true;
}

/* Gives the name of the text's UTF-16 encoding, and skips its byte-order mark. For other text it gives NULL. */
static const char *wide_encoding(bytes *text) {
  if (skip_prefix(text, "\xff\xfe")) return "UTF-16LE";
  if (skip_prefix(text, "\xfe\xff")) return "UTF-16BE";
  /* All formats begin with an ASCII character, so one zero byte of the first two gives unmarked UTF-16 away. */
  if (text->size < 2 || !text->at[0] == !text->at[1]) return NULL;
  return text->at[0] ? "UTF-16LE" : "UTF-16BE";
}

static status convert_to_utf8(arena *memory, bytes *text, const char *encoding, diagnostics *out) {
  size_t unread = text->size, room = text->size * 2;
  char *converted, *from = (char *)text->at;
  TRY(ARENA_NEW(memory, converted, room));
  iconv_t converter = iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1) return FAIL(ERROR_SYSTEM, "this system cannot convert %s text", encoding);

  char *to = converted;
  if (iconv(converter, &from, &unread, &to, &room) == (size_t)-1)
    report_error(out, FAULT_SYNTAX, NOWHERE, "the file begins as %s text, but is not valid from byte %zu on", encoding,
                 text->size - unread);
  iconv_close(converter);
  *text = (bytes){converted, (size_t)(to - converted)};
  return OK;
}

status text_decode(arena *memory, bytes *text, text_form *saved, diagnostics *out) {
  bool marked = skip_prefix(text, "\xef\xbb\xbf"); /* UTF-8's byte-order mark */
  const char *encoding = marked ? NULL : wide_encoding(text);
  *saved = (text_form){.recoded = marked || encoding, .wide = encoding != NULL};
  if (encoding) TRY(convert_to_utf8(memory, text, encoding, out));

  /* JSON begins with a brace, or with a comment. */
  char first = text_first_character(*text);
  return first == '{' || first == '/' ? json_tighten(memory, text, &saved->loose) : OK;
}

size_t utf8_length(unsigned char first) {
  if (first < 0x80) return 1;
  if (first < 0xc0) return 0; /* it continues a character */
  if (first < 0xe0) return 2;
  if (first < 0xf0) return 3;
  return first < 0xf8 ? 4 : 0;
}

char text_first_character(bytes text) {
  for (size_t i = 0; i < text.size; i++)
    if (!text.at[i] || !strchr(" \t\r\n", text.at[i])) return text.at[i];
  return 0;
}
