/* A plan's text, however it was saved. */
#ifndef WEFT_FORMATS_TEXT_H
#define WEFT_FORMATS_TEXT_H

#include "compiler-tools/ir/diagnostics.h"
#include "support/file.h"

typedef struct {
  bool recoded; /* it had a byte-order mark or was UTF-16, so any declared encoding no longer holds */
  bool wide;    /* it was UTF-16 */
  bool loose;   /* it was JSON with comments, single quotes, True or False */
} text_form;

/* Gives UTF-8 without a mark, and strict JSON on the same lines. JSON that is nested too deeply gives ERROR_LIMIT. */
status text_decode(arena *memory, bytes *text, text_form *saved, diagnostics *out);

/* Turns JSON with comments, single quotes, True or False into strict JSON on the same lines. See loose_json.c. */
status json_tighten(arena *memory, bytes *text, bool *changed);

/* The first character that is not blank, or 0. */
char text_first_character(bytes text);

/* The bytes of the UTF-8 character that begins with this one, or 0 if none can. */
size_t utf8_length(unsigned char first);

#endif
