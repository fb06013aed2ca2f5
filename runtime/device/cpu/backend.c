/* The CPU back end. The calling thread plays block 0, and helper threads play any others. */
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

typedef struct {
  struct cpu_device *owner;
  pthread_t thread;
  cpu_workspace space;
} player;

typedef struct cpu_device {
  device base;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  const launch *work;
  uint64_t round;
  uint32_t blocks, unfinished;
  bool closing;
  uint32_t started; /* players, the caller among them */
  player players[];
} cpu_device;

static void *help(void *argument) {
  player *self = argument;
  cpu_device *d = self->owner;
  uint32_t block = (uint32_t)(self - d->players);
  pthread_mutex_lock(&d->lock);
  for (uint64_t seen = 0;; seen = d->round) {
    while (d->round == seen && !d->closing) pthread_cond_wait(&d->changed, &d->lock);
    if (d->closing) break;
    if (block >= d->blocks) continue;
    pthread_mutex_unlock(&d->lock);
    cpu_interpret(d->work, block, d->blocks, &self->space);
    pthread_mutex_lock(&d->lock);
    if (--d->unfinished == 0) pthread_cond_broadcast(&d->changed);
  }
  pthread_mutex_unlock(&d->lock);
  return NULL;
}

static status cpu_launch(device *base, const kernel_launch *chosen, void *stream) {
  (void)stream;
  const launch *l = chosen->parameter;
  uint32_t blocks = chosen->blocks;
  cpu_device *d = (cpu_device *)base;
  if (blocks > 1) {
    pthread_mutex_lock(&d->lock);
    d->work = l;
    d->blocks = blocks;
    d->unfinished = blocks - 1;
    d->round++;
    pthread_cond_broadcast(&d->changed);
    pthread_mutex_unlock(&d->lock);
  }
  cpu_interpret(l, 0, blocks, &d->players[0].space);
  if (blocks == 1) return OK;
  pthread_mutex_lock(&d->lock);
  while (d->unfinished) pthread_cond_wait(&d->changed, &d->lock);
  pthread_mutex_unlock(&d->lock);
  return OK;
}

static void cpu_close(device *base) {
  cpu_device *d = (cpu_device *)base;
  pthread_mutex_lock(&d->lock);
  d->closing = true;
  pthread_cond_broadcast(&d->changed);
  pthread_mutex_unlock(&d->lock);
  for (uint32_t i = 1; i < d->started; i++) pthread_join(d->players[i].thread, NULL);
  pthread_cond_destroy(&d->changed);
  pthread_mutex_destroy(&d->lock);
  free(d);
}

static void cpu_share_cores(device *base, uint32_t ranks) {
  cpu_device *d = (cpu_device *)base;
  for (uint32_t i = 0; i < d->started; i++)
    d->players[i].space.oversubscribed = ranks * d->started > (uint32_t)CPU_COUNT(&base->capacity.cores);
}

static status cpu_open(int index, uint32_t blocks, device **result) {
  (void)index;
  const arithmetic *math;
  TRY(arithmetic_choose(setting_value(SETTING_CPU_PATH), &math));
  blocks = max_u32(blocks, 1);
  cpu_device *d = calloc(1, sizeof *d + blocks * sizeof(player));
  if (!d) return FAIL(ERROR_MEMORY, "out of memory for %u CPU threads", blocks);
  d->base = (device){.backend = &cpu_backend,
                     .index = -1,
                     .capacity = {0, NONE, .preferred_blocks = 1},
                     .concurrent_ranks = NONE,
                     .preferred_slice = 64 << 10};
  sched_getaffinity(0, sizeof(cpu_set_t), &d->base.capacity.cores);
  uint32_t cores = (uint32_t)CPU_COUNT(&d->base.capacity.cores);
  snprintf(d->base.name, sizeof d->base.name, "CPU (%u cores, %s)", cores, math->name);
  snprintf(d->base.kind, sizeof d->base.kind, "CPU");
  pthread_mutex_init(&d->lock, NULL);
  pthread_cond_init(&d->changed, NULL);
  for (; d->started < blocks; d->started++) {
    player *p = &d->players[d->started];
    p->owner = d;
    p->space.math = math;

    int error = d->started ? pthread_create(&p->thread, NULL, help, p) : 0;
    if (!error) continue;
    cpu_close(&d->base);
    return FAIL(ERROR_SYSTEM, "cannot start a thread: %s", strerror(error));
  }
  *result = &d->base;
  return OK;
}

static status cpu_count_devices(int *count) {
  *count = 1;
  return OK;
}

static status cpu_connect(device *d, device *peer) {
  (void)d, (void)peer;
  return OK;
}

/* Pages that are never touched cost nothing, which lets 64 ranks keep their arenas. */
static status cpu_allocate(device *d, size_t size, void **memory) {
  (void)d;
  void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return FAIL(ERROR_MEMORY, "cannot allocate %zu bytes: %s", size, strerror(errno));
  *memory = mapped;
  return OK;
}

static void cpu_release(device *d, void *memory, size_t size) {
  (void)d;
  if (memory) munmap(memory, size);
}

static int cpu_current_device(void) { return -1; }

static status cpu_copy_aside(device *d, void *to, const void *from, size_t size) {
  (void)d;
  if (size) memcpy(to, from, size);
  return OK;
}

static status cpu_copy(device *d, void *to, const void *from, size_t size, void *stream) {
  (void)stream;
  return cpu_copy_aside(d, to, from, size);
}

static status cpu_sweep(device *d, const memory_sweep *sweep, void *stream) {
  (void)stream;
  const arithmetic *math = ((cpu_device *)d)->players[0].space.math;
  for (uint64_t done = 0, part; done < max_u64(sweep->input_bytes, sweep->output_bytes); done += part) {
    part = min_u64(sweep->input_bytes, sweep->output_bytes);
    const char *from = sweep->input + done % sweep->input_bytes;
    math->combine[TYPE_U32](REDUCE_SUM, sweep->output + done % sweep->output_bytes, from, from,
                            part / sizeof(uint32_t));
  }
  return OK;
}

/* Everything is done when its call returns, so a stream is nothing. */
static status cpu_stream_create(device *d, void **stream) {
  (void)d;
  *stream = NULL;
  return OK;
}

static void cpu_stream_destroy(device *d, void *stream) { (void)d, (void)stream; }

static status cpu_stream_wait(device *d, void *stream) {
  (void)d, (void)stream;
  return OK;
}

static bool cpu_is_capturing(device *d, void *stream) {
  (void)d, (void)stream;
  return false;
}

const backend cpu_backend = {
    .name = "cpu",
    .id = WEFT_BACKEND_CPU,
    .packet_bytes = 64,
    .count_devices = cpu_count_devices,
    .open = cpu_open,
    .share_cores = cpu_share_cores,
    .close = cpu_close,
    .connect = cpu_connect,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .allocate_raw = cpu_allocate,
    .current_device = cpu_current_device,
    .allocate_shared = cpu_allocate_shared,
    .map_shared = cpu_map_shared,
    .unmap_shared = cpu_release,
    .stop_sharing = cpu_stop_sharing,
    .describe = cpu_describe,
    .identify = cpu_identify,
    .allocate_host = cpu_allocate,
    .release_host = cpu_release,
    .copy = cpu_copy,
    .copy_aside = cpu_copy_aside,
    .launch = cpu_launch,
    .sweep = cpu_sweep,
    .stream_create = cpu_stream_create,
    .stream_destroy = cpu_stream_destroy,
    .stream_wait = cpu_stream_wait,
    .is_capturing = cpu_is_capturing,
};
