/* NVTX is all in its header. It loads the profiler that this variable names, and otherwise does nothing. */
#include <nvtx3/nvToolsExt.h>

#include "runtime/device/device.h"

bool ranges_are_wanted(void) { return getenv("NVTX_INJECTION64_PATH") != NULL; }

void range_begin(const char *name) { nvtxRangePushA(name); }

void range_end(void) { nvtxRangePop(); }
