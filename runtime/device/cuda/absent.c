/* Takes the place of the rest of this folder in a build without the CUDA toolkit. */
#include "runtime/device/cuda/backend.h"
#include "runtime/device/cuda/ranges.h"

const backend *cuda_backend_if_usable(void) { return FAIL(NULL, "this build was made without the CUDA toolkit"); }

bool ranges_are_wanted(void) { return false; }

void range_begin(const char *name) { (void)name; }

void range_end(void) {}

bool cuda_backend_is_missed(void) { return false; }

bool cuda_backend_has_current_context(void) { return false; }
