/* The ranks of a GPU that holds more of them than can run side by side. They meet on the host and share each launch. */
#ifndef WEFT_RUNTIME_DEVICE_SHARED_LAUNCH_H
#define WEFT_RUNTIME_DEVICE_SHARED_LAUNCH_H

#include "runtime/device/device.h"

typedef struct shared_launch shared_launch;

status shared_launch_create(device *d, uint32_t members, shared_launch **result);
void shared_launch_destroy(shared_launch *c);
/* Gives a rank the next seat. */
uint32_t shared_launch_add_rank(shared_launch *c, uint32_t rank);

/* Returns once all members have come and the launch is on every member's stream. */
status shared_launch_join(shared_launch *c, uint32_t slot, const launch *l, uint32_t blocks, void *stream);

#endif
