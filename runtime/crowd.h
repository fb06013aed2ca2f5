/* The ranks of a GPU that holds more of them than can run side by side. They meet on the host and share each launch. */
#ifndef WEFT_RUNTIME_CROWD_H
#define WEFT_RUNTIME_CROWD_H

#include "runtime/devices/device.h"

typedef struct crowd crowd;

status crowd_create(device *d, uint32_t members, crowd **result);
void crowd_destroy(crowd *c);
/* Gives a rank the next seat. */
uint32_t crowd_seat(crowd *c, uint32_t rank);

/* Returns once all members have come and the launch is on every member's stream. */
status crowd_launch(crowd *c, uint32_t seat, const launch *l, uint32_t blocks, void *stream);

#endif
