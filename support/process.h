/* Tells apart the processes of one machine, also across containers. Any thread may call these functions. */
#ifndef WEFT_SUPPORT_PROCESS_H
#define WEFT_SUPPORT_PROCESS_H

#include <sys/types.h>

#include "support/common.h"

/* Identifies the caller's namespace of a kind, such as "pid" or "net". It is 0 where Linux does not say. */
uint32_t process_namespace(const char *kind);

/* It is never 0. A process id alone would not do, since the first process of every container has the same one. */
uint64_t process_identity(void);

/* The id that a process has in its own namespace. */
static inline pid_t process_id_of(uint64_t identity) { return (pid_t)(uint32_t)identity; }

#endif
