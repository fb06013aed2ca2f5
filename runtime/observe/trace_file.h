/* A trace in Chrome's format that all ranks of a job add to, from any process. It is whole JSON after each addition. */
#ifndef WEFT_RUNTIME_OBSERVE_TRACE_FILE_H
#define WEFT_RUNTIME_OBSERVE_TRACE_FILE_H

#include "support/file.h"

typedef struct {
  int descriptor;
  const char *path;
  uint64_t base_ns; /* events count from this time */
} trace_file;

/* Starts the file anew unless a rank has it open, or it is the last that this process opened. The path must last. Close
 * it in any case. */
status trace_file_open(const char *path, trace_file *file);
/* Each event begins with a comma. */
status trace_file_add(const trace_file *file, bytes events);
void trace_file_close(trace_file *file);

#endif
