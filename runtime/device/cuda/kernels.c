/* Loads the kernels of the kernel table, and launches them. */
#include <pthread.h>

#include "interpreter/cuda/probes.h"
#include "runtime/device/cuda/cuda_device.h"
#include "support/clock.h"

enum {
  EARLY_START_PTX_VERSION = 90, /* from which a kernel can wait for the one before it by itself */
  MAX_LAUNCH_ATTRIBUTES = 2,
  TIMER_SAMPLES = 8,
};

static CUlaunchConfig row_of_blocks(uint32_t blocks, uint32_t threads, void *stream) {
  return (CUlaunchConfig){.gridDimX = blocks,
                          .gridDimY = 1,
                          .gridDimZ = 1,
                          .blockDimX = threads,
                          .blockDimY = 1,
                          .blockDimZ = 1,
                          .hStream = stream};
}

static const CUlaunchAttribute EARLY_START = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                              .value.programmaticStreamSerializationAllowed = 1};

/* As for NCCL's kernels, this keeps the fences of the program's own from waiting for writes to other GPUs. Ranks order
 * their accesses with the scope of the system, which holds across domains. */
static const CUlaunchAttribute REMOTE_DOMAIN = {.id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                                .value.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE};

/* The caller has entered the stream's context. */
static status start(cuda_device *gpu, CUfunction kernel, CUlaunchConfig config, const void *parameter) {
  CUlaunchAttribute attributes[MAX_LAUNCH_ATTRIBUTES];
  config.attrs = attributes;
  if (gpu->starts_early) attributes[config.numAttrs++] = EARLY_START;
  if (gpu->uses_remote_domain) attributes[config.numAttrs++] = REMOTE_DOMAIN;

  void *arguments[] = {(void *)parameter};
  return CUDA(cuLaunchKernelEx, &config, kernel, arguments, NULL);
}

/* The grid has a row of blocks for each rank. They wait for each other, so all must be resident. */
static status start_chosen(cuda_device *gpu, const kernel_launch *chosen, uint32_t ranks, void *stream) {
  TRY(cuda_check_resident(gpu, stream, chosen->blocks * ranks));

  CUlaunchConfig config = row_of_blocks(chosen->blocks, chosen->threads_x, stream);
  config.gridDimY = ranks;
  config.blockDimY = chosen->threads_y;
  config.sharedMemBytes = chosen->shared_bytes;
  return start(gpu, gpu->entry_points[chosen->kernel][chosen->entry_point], config, chosen->parameter);
}

status cuda_launch(device *base, const kernel_launch *chosen, void *stream) {
  cuda_device *gpu = cuda_device_of(base);

  /* Most callers have the context current already, and then a launch takes one call into the driver less. */
  CUcontext current = NULL;
  driver.cuCtxGetCurrent(&current);
  if (current == gpu->context) return start_chosen(gpu, chosen, 1, stream);
  return ON_STREAM(base, stream, start_chosen(gpu, chosen, 1, stream));
}

/* The kernel runs on the first rank's stream, after the earlier work of all streams and before their later work.
 * A wait refers to the event's latest record, so one event serves all the streams. */
static status join_and_launch(cuda_device *gpu, const joint_launch *joint, CUevent event) {
  CUstream leader = joint->streams[0];
  for (uint32_t i = 1; i < joint->count; i++) {
    TRY(CUDA(cuEventRecord, event, joint->streams[i]));
    TRY(CUDA(cuStreamWaitEvent, leader, event, 0));
  }

  launch parameter = {.shared_launch = joint->device_copy};
  kernel_launch chosen = joint->kernel;
  chosen.parameter = &parameter;
  TRY(gpu->base.backend->copy(&gpu->base, joint->device_copy, joint->launches, joint->count * sizeof(launch), leader));
  TRY(start_chosen(gpu, &chosen, joint->count, leader));

  TRY(CUDA(cuEventRecord, event, leader));
  for (uint32_t i = 1; i < joint->count; i++) TRY(CUDA(cuStreamWaitEvent, joint->streams[i], event, 0));
  return OK;
}

status cuda_launch_jointly(device *base, const joint_launch *joint) {
  CUevent event = NULL;
  TRY(cuda_enter(base));
  status result = CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  if (result == OK) result = join_and_launch((cuda_device *)base, joint, event);
  if (event) driver.cuEventDestroy(event);
  return cuda_leave(result);
}

status cuda_sweep(device *base, const memory_sweep *sweep, void *stream) {
  cuda_device *gpu = (cuda_device *)base;
  uint64_t vectors = max_u64(sweep->input_bytes, sweep->output_bytes) / VECTOR_BYTES;
  uint32_t blocks = (uint32_t)min_u64(divide_up(vectors + 1, (uint64_t)SWEEP_THREADS * SWEEP_DEPTH), INT32_MAX);
  return ON_STREAM(base, stream, start(gpu, gpu->sweep, row_of_blocks(blocks, SWEEP_THREADS, stream), sweep));
}

/* The kernel reads the GPU's timer somewhere between two readings of the host's clock, so the middle of those is off by
 * at most half their distance. The sample in which they are closest wins. */
static status sample_timer(cuda_device *gpu, int64_t *offset_ns) {
  const timer_reading reading = {.time_ns = gpu->timer_word};
  uint64_t shortest = UINT64_MAX;

  for (int sample = 0; sample < TIMER_SAMPLES; sample++) {
    uint64_t before = wall_clock_ns();
    TRY(start(gpu, gpu->read_timer, row_of_blocks(1, WARP_THREADS, gpu->internal_stream), &reading));
    TRY(CUDA(cuStreamSynchronize, gpu->internal_stream));
    uint64_t duration = wall_clock_ns() - before;

    if (duration >= shortest) continue;
    shortest = duration;
    *offset_ns = (int64_t)(*gpu->timer_word - (before + duration / 2));
  }
  return OK;
}

/* The driver finishes loading a kernel at its first launch, and may then wait for running kernels, which may be waiting
 * for this rank. So each entry point is launched once here, with nothing to do. */
static status load_entry_point(cuda_device *gpu, CUmodule module, uint32_t kernel, uint32_t entry_point) {
  static const uint64_t zeroes[MAX_PARAMETER_BYTES / sizeof(uint64_t)];
  const char *name = kernel_entry_point(kernel, entry_point);
  if (!name) return OK;

  CUfunction *function = &gpu->entry_points[kernel][entry_point];
  int shared_bytes = (int)kernel_max_shared_bytes(kernel);
  TRY(CUDA(cuModuleGetFunction, function, module, name));
  if (shared_bytes)
    TRY(CUDA(cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes));
  return start(gpu, *function, row_of_blocks(1, WARP_THREADS, gpu->internal_stream), zeroes);
}

static status load_entry_points(cuda_device *gpu, CUmodule module, bool traced) {
  for (uint32_t kernel = 0; kernel < kernel_count; kernel++)
    for (uint32_t entry_point = 0; entry_point < MAX_ENTRY_POINTS; entry_point++)
      if (entry_point_is_traced(entry_point) == traced) TRY(load_entry_point(gpu, module, kernel, entry_point));
  return CUDA(cuStreamSynchronize, gpu->internal_stream);
}

status cuda_load_kernels(cuda_device *gpu) {
  TRY(CUDA(cuModuleLoadData, &gpu->module, interpreter_fatbin));
  TRY(CUDA(cuStreamCreate, &gpu->internal_stream, CU_STREAM_NON_BLOCKING));
  TRY(CUDA(cuModuleGetFunction, &gpu->sweep, gpu->module, "weft_sweep"));

  int ptx_version;
  TRY(CUDA(cuFuncGetAttribute, &ptx_version, CU_FUNC_ATTRIBUTE_PTX_VERSION, gpu->sweep));
  gpu->starts_early = ptx_version >= EARLY_START_PTX_VERSION;

  /* This comes last, so that the first launches start early like all others. Under MPS, small calls are measurably
   * slower for good if they do not. */
  return load_entry_points(gpu, gpu->module, false);
}

/* After a failure, another rank may try again, and then finds some of this done. */
static status load_traced_kernels(cuda_device *gpu) {
  if (!gpu->traced_module) TRY(CUDA(cuModuleLoadData, &gpu->traced_module, traced_fatbin));
  if (!gpu->timer_word) TRY(cuda_allocate_host(&gpu->base, sizeof *gpu->timer_word, (void **)&gpu->timer_word));
  TRY(CUDA(cuModuleGetFunction, &gpu->read_timer, gpu->traced_module, "weft_read_timer"));
  TRY(load_entry_points(gpu, gpu->traced_module, true));
  gpu->can_trace = true;
  return OK;
}

static status load_and_sample(cuda_device *gpu, int64_t *timer_offset_ns) {
  if (!gpu->can_trace) TRY(load_traced_kernels(gpu));
  return sample_timer(gpu, timer_offset_ns);
}

status cuda_prepare_tracing(device *base, int64_t *timer_offset_ns) {
  /* The ranks of a GPU share its traced module and its timer_word. */
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

  pthread_mutex_lock(&lock);
  status result = IN_RELAXED_CAPTURE(base, load_and_sample(cuda_device_of(base), timer_offset_ns));
  pthread_mutex_unlock(&lock);
  return result;
}

/* The kernel for puts, signals and waits. */
extern const unsigned char one_sided_fatbin[];

static status load_one_sided(cuda_device *gpu) {
  static const one_sided_launch nothing;
  CUfunction kernel;
  if (!gpu->one_sided_module) TRY(CUDA(cuModuleLoadData, &gpu->one_sided_module, one_sided_fatbin));
  TRY(CUDA(cuModuleGetFunction, &kernel, gpu->one_sided_module, "weft_one_sided"));
  TRY(start(gpu, kernel, row_of_blocks(1, WARP_THREADS, gpu->internal_stream), &nothing));
  TRY(CUDA(cuStreamSynchronize, gpu->internal_stream));

  gpu->one_sided = kernel;
  return OK;
}

status cuda_prepare_one_sided(device *base) {
  /* The ranks of a GPU share the module. */
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  cuda_device *gpu = cuda_device_of(base);

  pthread_mutex_lock(&lock);
  status result = gpu->one_sided ? OK : IN_RELAXED_CAPTURE(base, load_one_sided(gpu));
  pthread_mutex_unlock(&lock);
  return result;
}

/* It has no more threads than its longest put has vectors. */
status cuda_launch_one_sided(device *base, const one_sided_launch *work, uint32_t max_blocks, void *stream) {
  uint64_t longest = 1, direct_bytes = 1;
  for (const one_sided_op *op = work->ops; op < work->ops + work->op_count; op++) {
    if (op->way != ONE_SIDED_WAIT) longest = max_u64(longest, op->count);
    if (op->way == ONE_SIDED_DIRECT) direct_bytes += op->count;
  }

  cuda_device *gpu = cuda_device_of(base);
  uint32_t blocks = (uint32_t)min_u64(divide_up(direct_bytes, MIN_PUT_SHARE_BYTES), max_blocks);
  uint32_t threads = (uint32_t)min_u64(round_up(divide_up(longest, VECTOR_BYTES), WARP_THREADS), MAX_ONE_SIDED_THREADS);
  return ON_STREAM(base, stream, start(gpu, gpu->one_sided, row_of_blocks(blocks, threads, stream), work));
}

void cuda_unload_kernels(cuda_device *gpu) {
  if (gpu->internal_stream) driver.cuStreamDestroy(gpu->internal_stream);
  if (gpu->timer_word) driver.cuMemFreeHost(gpu->timer_word);
  if (gpu->one_sided_module) driver.cuModuleUnload(gpu->one_sided_module);
  if (gpu->traced_module) driver.cuModuleUnload(gpu->traced_module);
  if (gpu->module) driver.cuModuleUnload(gpu->module);
}
