/* The libraries that parse XML and JSON are opened when they are first needed, so that a program which preloads weft
 * gains no library but libc. Any thread may open one, and it stays open. */
#ifndef WEFT_FORMATS_PARSERS_H
#define WEFT_FORMATS_PARSERS_H

#include <stdatomic.h>

#include "support/library.h"

typedef struct {
  const char *language, *file;
  const library_function *functions;
  size_t function_count;
  void (*initialize)(void); /* unless NULL, it runs once, when the functions have been found */
  atomic_bool is_open;
} parser_library;

/* A library that is missing gives ERROR_UNAVAILABLE, with a message that names it. */
status parser_library_open(parser_library *library);

/* Opens jansson. Without it, jansson's functions fail as they do for want of memory, so a job that makes JSON calls
 * this first, to name the cause. */
status jansson_open(void);

#endif
