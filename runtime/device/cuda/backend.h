/* The CUDA back end. device.h says what its functions promise. This header needs no CUDA toolkit. */
#ifndef WEFT_RUNTIME_DEVICE_CUDA_BACKEND_H
#define WEFT_RUNTIME_DEVICE_CUDA_BACKEND_H

#include "runtime/device/device.h"

/* Opens the driver on first use. Returns NULL, with the reason as the thread's error, where there is no CUDA in this
 * build or no GPU on this machine. */
const backend *cuda_backend_if_usable(void);

/* Whether the back end is unusable although the program itself uses CUDA, so that its buffers are likely to be on a
 * GPU. If so, the thread's message says why. */
bool cuda_backend_is_missed(void);

/* Whether the program has made a context current on the calling thread. It does not open the driver. */
bool cuda_backend_has_current_context(void);

#endif
