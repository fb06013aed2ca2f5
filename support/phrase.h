#ifndef WEFT_SUPPORT_PHRASE_H
#define WEFT_SUPPORT_PHRASE_H

#include "support/status.h"

/* A few words, returned by value. */
typedef struct {
  char text[256];
} phrase;

phrase phrase_of(const char *format, ...) PRINTF_LIKE(1);

#endif
