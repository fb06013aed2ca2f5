/* Streams, events and graphs of the CUDA back end. */
#include "runtime/device/cuda/cuda_device.h"

status cuda_stream_create(device *d, void **stream) {
  return IN_CONTEXT(d, CUDA(cuStreamCreate, (CUstream *)stream, CU_STREAM_NON_BLOCKING));
}

void cuda_stream_destroy(device *d, void *stream) {
  (void)d;
  if (stream) driver.cuStreamDestroy(stream);
}

bool cuda_is_capturing(device *d, void *stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return IN_CONTEXT(d, CUDA(cuStreamIsCapturing, stream, &capture)) == OK && capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

uint64_t cuda_capture_of(device *d, void *stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  status asked = IN_CONTEXT(d, CUDA(cuStreamGetCaptureInfo, stream, &capture, &id, NULL, NULL, NULL, NULL));
  return asked == OK && capture != CU_STREAM_CAPTURE_STATUS_NONE ? id + 1 : 0;
}

status cuda_event_create(device *d, void **event) {
  return IN_CONTEXT(d, CUDA(cuEventCreate, (CUevent *)event, CU_EVENT_DISABLE_TIMING));
}

void cuda_event_destroy(device *d, void *event) {
  if (event) IN_CONTEXT(d, (driver.cuEventDestroy(event), OK));
}

status cuda_event_record(device *d, void *event, void *stream) {
  return IN_CONTEXT(d, CUDA(cuEventRecord, event, stream));
}

status cuda_event_precede(device *d, void *event, void *stream) {
  return IN_CONTEXT(d, CUDA(cuStreamWaitEvent, stream, event, 0));
}

status cuda_event_wait(device *d, void *event) { return BESIDE_CAPTURE(d, CUDA(cuEventSynchronize, event)); }

bool cuda_event_is_done(device *d, void *event) { return BESIDE_CAPTURE(d, CUDA(cuEventQuery, event)) == OK; }

status cuda_capture_begin(device *d, void *stream) {
  return IN_CONTEXT(d, CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

status cuda_capture_end(device *d, void *stream, void **graph) {
  CUgraph captured = NULL;
  TRY(cuda_enter(d));
  status result = CUDA(cuStreamEndCapture, stream, &captured);
  if (result == OK) result = CUDA(cuGraphInstantiateWithFlags, (CUgraphExec *)graph, captured, 0);
  if (result == OK) result = CUDA(cuGraphUpload, *graph, stream);
  if (captured) driver.cuGraphDestroy(captured);
  return cuda_leave(result);
}

void cuda_graph_destroy(device *d, void *graph) {
  (void)d;
  if (graph) driver.cuGraphExecDestroy(graph);
}

status cuda_graph_launch(device *d, void *graph, void *stream) {
  return IN_CONTEXT(d, CUDA(cuGraphLaunch, graph, stream));
}

static status replay_between(void *graph, void *stream, uint32_t times, CUevent *events, double *seconds) {
  float milliseconds;
  for (int i = 0; i < 2; i++) TRY(CUDA(cuEventCreate, &events[i], CU_EVENT_DEFAULT));
  TRY(CUDA(cuGraphLaunch, graph, stream));
  TRY(CUDA(cuEventRecord, events[0], stream));
  for (uint32_t i = 0; i < times; i++) TRY(CUDA(cuGraphLaunch, graph, stream));
  TRY(CUDA(cuEventRecord, events[1], stream));
  TRY(CUDA(cuStreamSynchronize, stream));
  TRY(CUDA(cuEventElapsedTime, &milliseconds, events[0], events[1]));
  *seconds = milliseconds / 1e3;
  return OK;
}

status cuda_graph_replay(device *d, void *graph, void *stream, uint32_t times, double *seconds) {
  CUevent events[2] = {NULL, NULL};
  TRY(cuda_enter(d));
  status result = replay_between(graph, stream, times, events, seconds);
  for (int i = 0; i < 2; i++)
    if (events[i]) driver.cuEventDestroy(events[i]);
  return cuda_leave(result);
}

/* The driver drops the lease once the graph, its copies and their launches have all gone. */
static status attach(CUstream stream, graph_ref *held) {
  CUstreamCaptureStatus capture;
  CUgraph graph;
  CUuserObject object;
  TRY(CUDA(cuStreamGetCaptureInfo, stream, &capture, NULL, &graph, NULL, NULL, NULL));
  if (capture != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    return FAIL(ERROR_SYSTEM, "the stream's capture has been invalidated");
  TRY(CUDA(cuUserObjectCreate, &object, held, graph_ref_drop, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  held->holders++;
  status result = CUDA(cuGraphRetainUserObject, graph, object, 1, 0);
  driver.cuUserObjectRelease(object, 1);
  return result;
}

status cuda_hold(device *d, void *stream, graph_ref *held) { return IN_CONTEXT(d, attach(stream, held)); }
