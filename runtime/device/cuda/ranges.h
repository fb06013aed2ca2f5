/* NVTX ranges, which show on a profiler's timeline. Any thread may mark them. A build without the CUDA toolkit marks
 * none. */
#ifndef WEFT_RUNTIME_DEVICE_CUDA_RANGES_H
#define WEFT_RUNTIME_DEVICE_CUDA_RANGES_H

#include <stdbool.h>

/* Whether a profiler has asked for ranges. They are worth marking only then. */
bool ranges_are_wanted(void);

/* These open and close a range of the calling thread. */
void range_begin(const char *name);
void range_end(void);

#endif
