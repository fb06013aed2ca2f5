/* Writes a rank's state into a file for `weft diagnose`: its recorded calls, and where its blocks wait. Any thread may
 * use these. */
#ifndef WEFT_RUNTIME_HEALTH_DUMP_H
#define WEFT_RUNTIME_HEALTH_DUMP_H

#include "runtime/health/health.h"

/* `reason` is "failure", "stall" or "request". */
status dump_write(health *rank, const char *folder, const char *reason);
/* With a folder, dumps this rank alone. Without one, has all ranks dump into their WEFT_DUMP_DIR. */
status dump_on_request(health *rank, const char *folder);

#endif
