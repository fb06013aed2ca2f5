#include "runtime/device/device.h"

const backend *cuda_backend_if_usable(void) { return FAIL(NULL, "this build was made without the CUDA toolkit"); }

bool ranges_are_wanted(void) { return false; }
void range_begin(const char *name) { (void)name; }
void range_end(void) {}
