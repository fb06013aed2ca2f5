/* Linux answers a write past the limit on a file's size, `ulimit -f`, with SIGXFSZ, which ends the process. Between
 * these two calls such a write of the calling thread only fails, with EFBIG. Neither changes errno or any handler. */
#ifndef WEFT_SUPPORT_SIZE_SIGNAL_H
#define WEFT_SUPPORT_SIZE_SIGNAL_H

#include <stdbool.h>

typedef struct {
  bool was_blocked; /* The program blocks the signal itself, and so is left to deal with it. */
} size_signal_state;

size_signal_state size_signal_suppress(void);
void size_signal_restore(size_signal_state before);

#endif
