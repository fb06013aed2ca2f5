/* A plan's text, however it was saved. */
#ifndef WEFT_FORMATS_TEXT_H
#define WEFT_FORMATS_TEXT_H

#include "compiler-tools/ir/diagnostics.h"
#include "support/file.h"

/* Drops a byte-order mark and turns UTF-16 into UTF-8. `recoded` says that any declared encoding no longer holds. */
status text_decode(arena *memory, bytes *text, bool *recoded, diagnostics *out);

/* The first character that is not blank, or 0. */
char text_first_character(bytes text);

#endif
