/* Which CUDA context is current in a thread. weft works in each GPU's primary context, which is the one that the CUDA
 * runtime uses, and puts the caller's context back after each call. */
#include "runtime/device/cuda/cuda_device.h"

/* The thread's own capture mode, between cuda_relax and cuda_unrelax. */
static _Thread_local CUstreamCaptureMode saved_capture_mode;

status cuda_enter(device *base) { return CUDA(cuCtxPushCurrent, cuda_device_of(base)->context); }

status cuda_leave(status result) {
  CUcontext popped;
  driver.cuCtxPopCurrent(&popped);
  return result;
}

status cuda_relax(device *base) {
  TRY(cuda_enter(base));

  saved_capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver.cuThreadExchangeStreamCaptureMode(&saved_capture_mode);
  return OK;
}

status cuda_unrelax(status result) {
  driver.cuThreadExchangeStreamCaptureMode(&saved_capture_mode);
  return cuda_leave(result);
}

status cuda_make_current(device *base) { return CUDA(cuCtxSetCurrent, cuda_device_of(base)->context); }

int cuda_current_device(void) {
  CUdevice current;
  return driver.cuCtxGetDevice(&current) == CUDA_SUCCESS ? current : -1;
}
