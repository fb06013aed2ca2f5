#include "runtime/devices/device.h"

const backend *cuda_backend_if_usable(void) { return FAIL(NULL, "this build was made without the CUDA toolkit"); }
