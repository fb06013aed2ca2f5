/* Unmaps the memory of peers, on a thread of its own. On a GPU that waits for the process's running kernels, which may
 * be waiting for the memory's owner, and it holds up the process's launches meanwhile. */
#ifndef WEFT_RUNTIME_MEMORY_UNMAPPER_H
#define WEFT_RUNTIME_MEMORY_UNMAPPER_H

#include <pthread.h>

#include "runtime/device/device.h"

/* It starts zeroed but for its device, and gets its thread with its first work. */
typedef struct {
  device *device;
  bool running;
  int queue[2];
  pthread_t thread;
} unmapper;

/* Takes over the connection, and closes it once the memory is unmapped. */
void unmapper_add(unmapper *u, void *address, size_t size, int connection);
/* Waits until all is unmapped. */
void unmapper_close(unmapper *u);

/* Between these, no unmapping begins on the process's GPUs. They enclose launches of which the first may need the last.
 */
void unmappers_pause(void);
void unmappers_resume(void);

#endif
