/* Which CUDA context is current in a thread. weft works in each GPU's primary context, which is the one that the CUDA
 * runtime uses, and puts the caller's context back after each call. */
#include "runtime/device/cuda/cuda_device.h"

/* The thread's own capture mode, between cuda_relax and cuda_unrelax. */
static _Thread_local CUstreamCaptureMode saved_capture_mode;

status cuda_enter(device *base) { return CUDA(cuCtxPushCurrent, cuda_device_of(base)->context); }

static bool is_default_stream(CUstream stream) {
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

static CUcontext context_for_stream(const cuda_device *gpu, CUstream stream) {
  if (!is_default_stream(stream)) return gpu->context;

  CUcontext current = NULL;
  driver.cuCtxGetCurrent(&current);
  if (!current || current == gpu->context) return gpu->context;

  bool is_green_on_this_gpu = cuda_current_multiprocessors() && cuda_current_device() == gpu->base.index;
  return is_green_on_this_gpu ? current : gpu->context;
}

status cuda_enter_stream(device *base, CUstream stream) {
  return CUDA(cuCtxPushCurrent, context_for_stream(cuda_device_of(base), stream));
}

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

/* That of a primary context includes its green contexts. */
status cuda_await_launches(device *base) {
  return IN_CONTEXT(base, driver_check(driver.cuCtxSynchronize(), "cuCtxSynchronize"));
}
