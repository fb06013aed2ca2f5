/* NVTX ranges. NVTX is all in its header: it loads the profiler that NVTX_INJECTION64_PATH names, and without one its
 * functions do nothing. */
#include "runtime/device/cuda/ranges.h"

#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>

bool ranges_are_wanted(void) { return getenv("NVTX_INJECTION64_PATH") != NULL; }

void range_begin(const char *name) { nvtxRangePushA(name); }

void range_end(void) { nvtxRangePop(); }
