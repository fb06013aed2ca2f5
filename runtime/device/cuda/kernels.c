/* Loads and launches the kernels. */
#include "interpreter/cuda/kernel.h"
#include "runtime/device/cuda/cuda_device.h"
#include "support/phrase.h"

/* Most callers have the context current already, and then a launch is one call into the driver less. */
static status start(cuda_device *d, CUfunction kernel, CUlaunchConfig config, const void *parameter) {
  void *arguments[] = {(void *)parameter};
  CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                             .value.programmaticStreamSerializationAllowed = 1};
  CUcontext current = NULL;
  config.attrs = &early;
  config.numAttrs = d->starts_early;
  driver.cuCtxGetCurrent(&current);
  if (current == d->context) return CUDA(cuLaunchKernelEx, &config, kernel, arguments, NULL);
  return IN_CONTEXT(&d->base, CUDA(cuLaunchKernelEx, &config, kernel, arguments, NULL));
}

static status start_kernel(cuda_device *d, CUfunction kernel, const launch *l, uint32_t blocks, uint32_t rows,
                           void *stream) {
  uint32_t shared = kernel_shared_bytes(l->ranks, l->p2p_lists || l->shared_launch);
  return start(d, kernel, (CUlaunchConfig){blocks, rows, 1, kernel_threads(l, blocks), 1, 1, shared, stream, NULL, 0},
               l);
}

status cuda_launch(device *base, const launch *l, uint32_t blocks, void *stream) {
  cuda_device *d = (cuda_device *)base;
  CUfunction kernel = is_indexed(l)       ? d->indexed
                      : l->is_direct      ? d->direct
                      : l->is_single_pass ? d->single_pass
                                          : d->kernel;
  return start_kernel(d, kernel, l, blocks, 1, stream);
}

status cuda_launch_packet(device *d, const packet_parameter *e, void *stream) {
  const packet_header *h = &e->header;
  return start((cuda_device *)d, ((cuda_device *)d)->packet_call[arithmetic_of(h)][h->word_count > FEW_WORDS],
               (CUlaunchConfig){h->blocks, 1, 1, h->row_threads, h->lanes, 1, 0, stream, NULL, 0}, e);
}

status cuda_sweep(device *d, const memory_sweep *sweep, void *stream) {
  uint64_t vectors = max_u64(sweep->input_bytes, sweep->output_bytes) / VECTOR_BYTES;
  uint32_t blocks = (uint32_t)min_u64(divide_up(vectors + 1, (uint64_t)KERNEL_THREADS * SWEEP_DEPTH), INT32_MAX);
  return start((cuda_device *)d, ((cuda_device *)d)->sweep,
               (CUlaunchConfig){blocks, 1, 1, KERNEL_THREADS, 1, 1, 0, stream, NULL, 0}, sweep);
}

static status load_interpreter(cuda_device *d, const char *name, CUfunction *kernel) {
  TRY(CUDA(cuModuleGetFunction, kernel, d->module, name));
  TRY(CUDA(cuFuncSetAttribute, *kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
           (int)kernel_shared_bytes(MAX_RANKS, true)));
  return start(d, *kernel, (CUlaunchConfig){1, 1, 1, MIN_THREADS, 1, 1, 0, d->aside, NULL, 0}, &(launch){0});
}

/* An empty launch of each kernel that runs calls makes the driver finish whatever it does lazily. */
status cuda_load_kernels(cuda_device *d) {
  static const packet_parameter nothing;
  int architecture;
  TRY(CUDA(cuModuleLoadData, &d->module, interpreter_fatbin));
  TRY(CUDA(cuStreamCreate, &d->aside, CU_STREAM_NON_BLOCKING));
  TRY(CUDA(cuModuleGetFunction, &d->sweep, d->module, "weft_sweep"));
  TRY(load_interpreter(d, "weft_interpret", &d->kernel));
  TRY(load_interpreter(d, "weft_single_pass", &d->single_pass));
  TRY(load_interpreter(d, "weft_direct", &d->direct));
  TRY(load_interpreter(d, "weft_indexed", &d->indexed));
  TRY(CUDA(cuFuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, d->kernel));
  d->starts_early = architecture >= 90;
  for (int i = 0; i < 2 * PACKET_KERNEL_KINDS; i++) {
    CUfunction *kernel = &d->packet_call[i / 2][i % 2];
    TRY(CUDA(cuModuleGetFunction, kernel, d->module, phrase_of("weft_packet_%d_%d", i / 2, i % 2).text));
    TRY(start(d, *kernel, (CUlaunchConfig){1, 1, 1, WARP_THREADS, 1, 1, 0, d->aside, NULL, 0}, &nothing));
  }
  return CUDA(cuStreamSynchronize, d->aside);
}

/* A wait refers to the event's latest record, so one event serves all the streams. */
static status join_and_launch(cuda_device *d, const joint_launch *joint, uint32_t blocks, CUevent event) {
  CUstream leader = joint->streams[0];
  launch all = {.shared_launch = joint->device_copy, .ranks = joint->launches[0].ranks};
  for (uint32_t i = 1; i < joint->count; i++) {
    TRY(CUDA(cuEventRecord, event, joint->streams[i]));
    TRY(CUDA(cuStreamWaitEvent, leader, event, 0));
  }
  TRY(d->base.backend->copy(&d->base, joint->device_copy, joint->launches, joint->count * sizeof(launch), leader));
  bool indexed = false;
  for (uint32_t i = 0; i < joint->count; i++) indexed |= is_indexed(&joint->launches[i]);
  TRY(start_kernel(d, indexed ? d->indexed : d->kernel, &all, blocks, joint->count, leader));
  TRY(CUDA(cuEventRecord, event, leader));
  for (uint32_t i = 1; i < joint->count; i++) TRY(CUDA(cuStreamWaitEvent, joint->streams[i], event, 0));
  return OK;
}

status cuda_launch_jointly(device *d, const joint_launch *joint, uint32_t blocks) {
  CUevent event = NULL;
  TRY(cuda_enter(d));
  status result = CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  if (result == OK) result = join_and_launch((cuda_device *)d, joint, blocks, event);
  if (event) driver.cuEventDestroy(event);
  return cuda_leave(result);
}
