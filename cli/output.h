/* Printing that the subcommands share. */
#ifndef WEFT_CLI_OUTPUT_H
#define WEFT_CLI_OUTPUT_H

#include <jansson.h>

#include "compiler-tools/ir/place.h"

/* Prints the thread's error, unless it is empty. */
void print_error(void);
/* Prints users' text to standard output, without its control characters. */
void print_text(const char *text);

/* A JSON string of any bytes: what is not UTF-8 becomes '?'. */
json_t *json_text(const char *text);
/* Prints an object as one line, and releases it. */
status print_json(json_t *object);

/* "64K", where that is exact. */
phrase size_text(uint64_t size);

#endif
