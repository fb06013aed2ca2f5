/* The CPU back end. A thread does the work of a GPU's block: the calling thread runs block 0, and each further block
 * has a worker thread, which sleeps between launches. Every function is complete when it returns. */
#include "runtime/device/cpu/backend.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "interpreter/cpu/interpreter.h"
#include "runtime/device/cpu/sharing.h"
#include "support/settings.h"
#include "support/thread.h"

enum { PREFERRED_SLICE_BYTES = 64 << 10, MAX_PACKET_SEND_BYTES = 64 };

/* What runs one block. That of block 0 has no thread of its own. */
typedef struct {
  struct cpu_device *cpu;
  bool has_thread;
  pthread_t thread;
  cpu_workspace workspace;
} block_worker;

typedef struct cpu_device {
  device base;

  pthread_mutex_t lock;   /* guards the fields down to `is_closing` */
  pthread_cond_t changed; /* is signalled when a launch begins, when its last worker is done, and on closing */
  uint64_t launch_count;  /* of the launches that needed workers; a change wakes them */
  const launch *parameter;
  uint32_t blocks;       /* of the present launch */
  uint32_t busy_workers; /* that have yet to finish it */
  bool is_closing;

  uint32_t worker_count;
  block_worker workers[]; /* by block */
} cpu_device;

/* ---- Launches. */

/* Waits for a launch that has the given block. Returns false if the device closes instead. The caller holds the
 * lock. */
static bool await_launch(cpu_device *cpu, uint32_t block, uint64_t *launches_seen) {
  for (;;) {
    while (cpu->launch_count == *launches_seen && !cpu->is_closing) pthread_cond_wait(&cpu->changed, &cpu->lock);
    if (cpu->is_closing) return false;

    *launches_seen = cpu->launch_count;
    if (block < cpu->blocks) return true;
  }
}

static void *run_worker(void *argument) {
  block_worker *worker = argument;
  cpu_device *cpu = worker->cpu;
  uint32_t block = (uint32_t)(worker - cpu->workers);
  uint64_t launches_seen = 0;

  pthread_mutex_lock(&cpu->lock);
  while (await_launch(cpu, block, &launches_seen)) {
    /* The launch's fields do not change while a worker is busy, so they can be read without the lock. */
    pthread_mutex_unlock(&cpu->lock);
    cpu_interpret(cpu->parameter, block, cpu->blocks, &worker->workspace);
    pthread_mutex_lock(&cpu->lock);

    cpu->busy_workers--;
    if (!cpu->busy_workers) pthread_cond_broadcast(&cpu->changed);
  }
  pthread_mutex_unlock(&cpu->lock);
  return NULL;
}

static void wake_workers(cpu_device *cpu, const launch *parameter, uint32_t blocks) {
  pthread_mutex_lock(&cpu->lock);
  cpu->parameter = parameter;
  cpu->blocks = blocks;
  cpu->busy_workers = blocks - 1;
  cpu->launch_count++;
  pthread_cond_broadcast(&cpu->changed);
  pthread_mutex_unlock(&cpu->lock);
}

static void await_workers(cpu_device *cpu) {
  pthread_mutex_lock(&cpu->lock);
  while (cpu->busy_workers) pthread_cond_wait(&cpu->changed, &cpu->lock);
  pthread_mutex_unlock(&cpu->lock);
}

static inline status check_copies(const cpu_device *cpu, uint32_t blocks) {
  for (uint32_t block = 0; block < blocks; block++) {
    failed_copy failed = cpu->workers[block].workspace.failed_copy;
    if (failed.error)
      return FAIL(ERROR_SYSTEM, "cannot copy from or to the buffer of rank %u: %s; %s=0 has such buffers staged",
                  failed.peer, strerror(failed.error), settings[SETTING_CROSS_MEMORY].name);
  }
  return OK;
}

static __attribute__((noinline)) status launch_with_workers(cpu_device *cpu, const launch *parameter, uint32_t blocks) {
  wake_workers(cpu, parameter, blocks);
  cpu_interpret(parameter, 0, blocks, &cpu->workers[0].workspace);
  await_workers(cpu);
  return check_copies(cpu, blocks);
}

static status cpu_launch_one_sided(device *base, const one_sided_launch *work, uint32_t max_blocks, void *stream) {
  (void)max_blocks;
  (void)stream;
  cpu_run_one_sided(work, &((cpu_device *)base)->workers[0].workspace);
  return OK;
}

static status cpu_launch(device *base, const kernel_launch *chosen, void *stream) {
  (void)stream;
  cpu_device *cpu = (cpu_device *)base;
  if (chosen->blocks > 1) return launch_with_workers(cpu, chosen->parameter, chosen->blocks);

  cpu_interpret(chosen->parameter, 0, 1, &cpu->workers[0].workspace);
  return check_copies(cpu, 1);
}

/* Goes once through the longer buffer, and as often as that takes through the shorter. It adds rather than copies, to
 * use the loads and stores of a reduction. */
static status cpu_sweep(device *base, const memory_sweep *sweep, void *stream) {
  (void)stream;
  const arithmetic *math = ((cpu_device *)base)->workers[0].workspace.math;
  uint64_t shorter_bytes = min_u64(sweep->input_bytes, sweep->output_bytes);
  uint64_t longer_bytes = max_u64(sweep->input_bytes, sweep->output_bytes);

  for (uint64_t offset = 0; offset < longer_bytes; offset += shorter_bytes) {
    const char *from = sweep->input + offset % sweep->input_bytes;
    char *to = sweep->output + offset % sweep->output_bytes;
    math->combine[TYPE_U32](REDUCE_SUM, to, from, from, shorter_bytes / sizeof(uint32_t));
  }
  return OK;
}

/* ---- Devices. */

static status cpu_count_devices(int *count) {
  *count = 1;
  return OK;
}

static int cpu_current_device(void) { return -1; }

static uint32_t core_count(const device *base) { return (uint32_t)CPU_COUNT(&base->capacity.cores); }

static void describe_cpu(device *base, const arithmetic *math) {
  /* The operating system schedules any number of threads, so neither blocks nor ranks are limited. */
  *base = (device){.backend = &cpu_backend,
                   .index = -1,
                   .capacity = {.identity = 0, .resident_blocks = NONE, .preferred_blocks = 1},
                   .concurrent_ranks = NONE,
                   .preferred_slice = PREFERRED_SLICE_BYTES};
  sched_getaffinity(0, sizeof base->capacity.cores, &base->capacity.cores);

  snprintf(base->name, sizeof base->name, "CPU (%u cores, %s)", core_count(base), math->name);
  snprintf(base->kind, sizeof base->kind, "CPU");
}

static status start_workers(cpu_device *cpu, const arithmetic *math) {
  for (uint32_t block = 0; block < cpu->worker_count; block++) {
    block_worker *worker = &cpu->workers[block];
    worker->cpu = cpu;
    worker->workspace.math = math;
    if (block > 0) TRY(thread_start(&worker->thread, &worker->has_thread, run_worker, worker));
  }
  return OK;
}

static void cpu_close(device *base) {
  cpu_device *cpu = (cpu_device *)base;

  pthread_mutex_lock(&cpu->lock);
  cpu->is_closing = true;
  pthread_cond_broadcast(&cpu->changed);
  pthread_mutex_unlock(&cpu->lock);

  for (block_worker *worker = cpu->workers; worker < cpu->workers + cpu->worker_count; worker++) {
    if (worker->has_thread) pthread_join(worker->thread, NULL);
    free(worker->workspace.bounce);
  }

  pthread_cond_destroy(&cpu->changed);
  pthread_mutex_destroy(&cpu->lock);
  free(cpu);
}

static status cpu_open(int index, uint32_t blocks, device **result) {
  (void)index;
  const arithmetic *math;
  TRY(arithmetic_choose(setting_value(SETTING_CPU_PATH), &math));

  uint32_t worker_count = max_u32(blocks, 1);
  cpu_device *cpu = calloc(1, sizeof *cpu + worker_count * sizeof(block_worker));
  if (!cpu) return FAIL(ERROR_MEMORY, "out of memory for %u CPU threads", worker_count);

  describe_cpu(&cpu->base, math);
  pthread_mutex_init(&cpu->lock, NULL);
  pthread_cond_init(&cpu->changed, NULL);
  cpu->worker_count = worker_count;

  status started = start_workers(cpu, math);
  if (started != OK) {
    cpu_close(&cpu->base);
    return started;
  }
  *result = &cpu->base;
  return OK;
}

/* Waking takes some microseconds of a core, so very many ranks that poll would leave no time to those that work. */
static uint64_t min_sleep_for(uint32_t ranks_per_core) {
  enum { MAX_UNCROWDED_RANKS = 32, SLEEP_PER_RANK_NS = 50000 };
  return ranks_per_core > MAX_UNCROWDED_RANKS ? (uint64_t)ranks_per_core * SLEEP_PER_RANK_NS : 0;
}

/* With more threads than cores, one that spins may be keeping the thread that it waits for off a core. */
static void cpu_share_cores(device *base, uint32_t ranks) {
  cpu_device *cpu = (cpu_device *)base;
  bool is_oversubscribed = ranks * cpu->worker_count > core_count(base);
  base->min_sleep_ns = min_sleep_for(ranks / max_u32(core_count(base), 1));

  for (uint32_t block = 0; block < cpu->worker_count; block++) {
    cpu->workers[block].workspace.oversubscribed = is_oversubscribed;
    cpu->workers[block].workspace.min_sleep_ns = base->min_sleep_ns;
  }
}

/* The threads of a process already reach each other's memory. */
static status cpu_enable_peer_access(device *base, device *peer) {
  (void)base;
  (void)peer;
  return OK;
}

static status cpu_attach_processes(device *base, const pid_t *processes) {
  cpu_device *cpu = (cpu_device *)base;
  for (block_worker *worker = cpu->workers; worker < cpu->workers + cpu->worker_count; worker++) {
    worker->workspace.processes = processes;
    worker->workspace.bounce = aligned_alloc(LINE_BYTES, BOUNCE_BYTES);
    if (!worker->workspace.bounce) return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  }
  return OK;
}

/* ---- Memory. Device memory and host memory are the same here. */

/* Mapped pages are zero, and cost nothing until they are touched, which lets 64 ranks keep their arenas. */
static status cpu_allocate(device *base, size_t size, void **memory) {
  (void)base;
  void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return FAIL(ERROR_MEMORY, "cannot allocate %zu bytes: %s", size, strerror(errno));

  *memory = mapped;
  return OK;
}

/* The first advice is for shared memory, and fails on any other. */
static void cpu_discard(void *memory, size_t size) {
  if (madvise(memory, size, MADV_REMOVE) != 0) madvise(memory, size, MADV_DONTNEED);
}

static void cpu_release(device *base, void *memory, size_t size) {
  (void)base;
  if (memory) munmap(memory, size);
}

static status cpu_copy_blocking(device *base, void *to, const void *from, size_t size) {
  (void)base;
  if (size) memcpy(to, from, size);
  return OK;
}

static status cpu_copy(device *base, void *to, const void *from, size_t size, void *stream) {
  (void)stream;
  return cpu_copy_blocking(base, to, from, size);
}

/* ---- Streams. No work is ever queued, so a stream is NULL and there is nothing to wait for. */

static status cpu_stream_create(device *base, void **stream) {
  (void)base;
  *stream = NULL;
  return OK;
}

static void cpu_stream_destroy(device *base, void *stream) {
  (void)base;
  (void)stream;
}

static status cpu_stream_synchronize(device *base, void *stream) {
  (void)base;
  (void)stream;
  return OK;
}

static bool cpu_is_capturing(device *base, void *stream) {
  (void)base;
  (void)stream;
  return false;
}

const backend cpu_backend = {
    .name = "cpu",
    .id = WEFT_BACKEND_CPU,
    .packet_bytes = MAX_PACKET_SEND_BYTES,

    .count_devices = cpu_count_devices,
    .current_device = cpu_current_device,
    .open = cpu_open,
    .share_cores = cpu_share_cores,
    .close = cpu_close,
    .enable_peer_access = cpu_enable_peer_access,

    .allocate = cpu_allocate,
    .allocate_uninitialized = cpu_allocate,
    .release = cpu_release,
    .allocate_host = cpu_allocate,
    .release_host = cpu_release,
    .copy = cpu_copy,
    .copy_blocking = cpu_copy_blocking,

    .allocate_shared = cpu_allocate_shared,
    .map_shared = cpu_map_shared,
    .unmap_shared = cpu_release,
    .stop_sharing = cpu_stop_sharing,
    .export_allocation = cpu_export_allocation,
    .allocation_id = cpu_allocation_id,
    .discard = cpu_discard,
    .attach_processes = cpu_attach_processes,

    .launch = cpu_launch,
    .launch_one_sided = cpu_launch_one_sided,
    .sweep = cpu_sweep,

    .stream_create = cpu_stream_create,
    .stream_destroy = cpu_stream_destroy,
    .stream_synchronize = cpu_stream_synchronize,
    .is_capturing = cpu_is_capturing,
};
