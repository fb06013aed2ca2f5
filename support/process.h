/* Tells apart the processes of one machine, also across containers. Any thread may call these functions. */
#ifndef WEFT_SUPPORT_PROCESS_H
#define WEFT_SUPPORT_PROCESS_H

#include "support/common.h"

/* Identifies the caller's namespace of a kind, such as "pid" or "net". It is 0 where Linux does not say. */
uint32_t process_namespace(const char *kind);

/* It is never 0. A process id alone would not do, since the first process of every container has the same one. */
uint64_t process_identity(void);

#endif
