/* Printing that the subcommands share. */
#ifndef WEFT_CLI_OUTPUT_H
#define WEFT_CLI_OUTPUT_H

#include "cli/arguments.h"
#include "compiler-tools/formats/json_values.h"

/* Prints the thread's error, unless it is empty. */
void print_error(void);
/* Prints users' text to standard output, without its control characters. */
void print_text(const char *text);

/* Prints an object as one line, and releases it. */
status print_json(json_t *object);

/* The file that -o names. Without the flag, and for `-o -`, it is a path to standard output. */
const char *output_path(const arguments *given);
/* Whether the command's result goes to standard output, by whatever name. Nothing else may then be printed there. */
bool output_is_standard(const arguments *given);
/* Writes the command's result to where -o says. A file is replaced whole or not at all. */
status print_or_write(const arguments *given, bytes text);
/* The same for a picture, which `draw` writes to a stream. */
status print_or_write_drawing(const arguments *given, status (*draw)(const void *subject, FILE *stream),
                              const void *subject);

/* "64K", where that is exact. */
phrase size_text(uint64_t size);

#endif
