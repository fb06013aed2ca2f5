/* Streams and events of the CUDA back end. */
#include "runtime/device/cuda/cuda_device.h"

status cuda_stream_create(device *base, void **stream) {
  return IN_CONTEXT(base, CUDA(cuStreamCreate, (CUstream *)stream, CU_STREAM_NON_BLOCKING));
}

void cuda_stream_destroy(device *base, void *stream) {
  (void)base;
  if (stream) driver.cuStreamDestroy(stream);
}

status cuda_stream_synchronize(device *base, void *stream) {
  return ON_STREAM(base, stream, CUDA(cuStreamSynchronize, stream));
}

status cuda_stream_call_host(device *base, void *stream, void (*function)(void *), void *argument) {
  return ON_STREAM(base, stream, CUDA(cuLaunchHostFunc, stream, function, argument));
}

status cuda_event_create(device *base, void **event) {
  return IN_CONTEXT(base, CUDA(cuEventCreate, (CUevent *)event, CU_EVENT_DISABLE_TIMING));
}

void cuda_event_destroy(device *base, void *event) {
  if (!event || cuda_enter(base) != OK) return;
  driver.cuEventDestroy(event);
  cuda_leave(OK);
}

status cuda_event_record(device *base, void *event, void *stream) {
  return ON_STREAM(base, stream, CUDA(cuEventRecord, event, stream));
}

status cuda_stream_wait_event(device *base, void *event, void *stream) {
  return ON_STREAM(base, stream, CUDA(cuStreamWaitEvent, stream, event, 0));
}

status cuda_event_synchronize(device *base, void *event) {
  return IN_RELAXED_CAPTURE(base, CUDA(cuEventSynchronize, event));
}

bool cuda_event_is_done(device *base, void *event) { return IN_RELAXED_CAPTURE(base, CUDA(cuEventQuery, event)) == OK; }
