/* NCCL's variables, from where NCCL takes them: the environment, then the user's file, then the site's. The first value
 * of a name counts. All but variable_latest are for one thread, before any other uses the module. */
#ifndef WEFT_RUNTIME_NCCL_VARIABLES_H
#define WEFT_RUNTIME_NCCL_VARIABLES_H

#include "support/status.h"

/* Copies the variables, once in a process. A file that fails leaves the others in force. */
status variables_load(void);
/* Returns NULL for a variable that is unset or empty. The string lasts. */
const char *variable_value(const char *name);
/* Logs the variables that are set, but that variable_value has not been asked for. */
void variables_log_unread(void);

/* As variable_value, but it sees later changes to the environment, and any thread may call it. */
const char *variable_latest(const char *name);

#endif
