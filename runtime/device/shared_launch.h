/* One launch for all the ranks of a GPU that holds more of them than can run side by side. Each rank's thread hands in
 * its own launch, and the last one to come starts the kernel for all. The ranks' local clique owns the object. */
#ifndef WEFT_RUNTIME_DEVICE_SHARED_LAUNCH_H
#define WEFT_RUNTIME_DEVICE_SHARED_LAUNCH_H

#include "runtime/device/device.h"

typedef struct shared_launch shared_launch;

/* Makes one for so many ranks. Destroy it whatever the status; destroying accepts NULL. */
status shared_launch_create(device *gpu, uint32_t members, shared_launch **result);
void shared_launch_destroy(shared_launch *shared);

/* Gives a rank the next slot. All ranks are added by one thread, before any joins. */
uint32_t shared_launch_add_rank(shared_launch *shared, uint32_t rank);

/* Hands in what the kernel table has chosen for a request with `is_shared`. Returns once all members have come and the
 * launch is on every member's stream, or on an abort or the launch's deadline. A failure sticks. */
status shared_launch_join(shared_launch *shared, uint32_t slot, const kernel_launch *chosen, void *stream);

#endif
