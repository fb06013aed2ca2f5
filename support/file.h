/* Whole files in and out. */
#ifndef WEFT_SUPPORT_FILE_H
#define WEFT_SUPPORT_FILE_H

#include "support/arena.h"

typedef struct {
  const char *at;
  size_t size;
} bytes;

/* Reads a file, or standard input for "-". One that holds more than `limit` bytes gives ERROR_LIMIT. */
status file_read(arena *memory, const char *path, size_t limit, bytes *content);

bool file_is_standard_output(const char *path);

/* Writes the pieces one after another. A regular file is replaced whole, or left as it was, unless it is where standard
 * output goes. */
status file_write(const char *path, const bytes *pieces, size_t count);

/* For a caller that would write only after long work. */
status file_check_writable(const char *path);

#endif
