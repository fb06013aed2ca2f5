/* What the host must know to launch the two kernels that run no call. See probes.cu. */
#ifndef WEFT_INTERPRETER_CUDA_PROBES_H
#define WEFT_INTERPRETER_CUDA_PROBES_H

#include "kernels/types.h"

/* Each thread of weft_sweep moves SWEEP_DEPTH vectors. Its parameter is a memory_sweep. */
enum { SWEEP_THREADS = 512, SWEEP_DEPTH = 2 };

/* The parameter of weft_read_timer, which takes one warp. */
typedef struct {
  uint64_t *time_ns; /* where it stores the GPU's time */
} timer_reading;

#endif
