/* Diagnostics as a compiler prints them. */
#ifndef WEFT_IR_RENDER_H
#define WEFT_IR_RENDER_H

#include <stdio.h>

#include "compiler-tools/ir/diagnostics.h"
#include "support/file.h"

/* `words` is NULL for a file of no known format. `source` may be empty; otherwise its lines are quoted. */
void render_diagnostics(FILE *stream, const diagnostics *list, const dialect *words, const char *file, bytes source);

/* Makes them the thread's error, and gives ERROR_PLAN. */
status fail_with_diagnostics(const diagnostics *list, const dialect *words, const char *file, bytes source);

/* The JSON pointer of a diagnostic, or NULL in a format that has none. `storage` may be used to hold it. */
const char *diagnostic_pointer(const diagnostic *entry, const dialect *words, phrase *storage);

/* Prints users' text with control characters made harmless. */
void render_text(FILE *stream, const char *text, size_t size);
/* Does the same for a whole string. */
void render_string(FILE *stream, const char *text);

/* The length of the longest start of UTF-8 text that fits `max_size` bytes and cuts no character. */
size_t whole_characters(bytes text, size_t max_size);

#endif
