/* What the writer of dumps and their readers agree on. docs/debugging.md has the format. */
#ifndef WEFT_RUNTIME_HEALTH_DUMP_FORMAT_H
#define WEFT_RUNTIME_HEALTH_DUMP_FORMAT_H

#include "interpreter/abi/control.h"
#include "runtime/health/call_record.h"

#define DUMP_FORMAT "weft dump"
enum { DUMP_VERSION = 1 };

/* Running ranks dump whenever the time of this file in their folder changes. */
#define DUMP_REQUEST_FILE "request"

extern const char *const failure_names[FAILURE_DIED + 1];

/* The folder that is used in NCCL's place unless the user names another. */
const char *dump_usual_folder(void);
/* Makes a folder for dumps, unless it is there. */
status dump_make_folder(const char *folder);

#endif
