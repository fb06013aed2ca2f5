#include "cli/harness/timing.h"

#include <math.h>
#include <stdlib.h>

#include "support/clock.h"

enum { SMALL_BATCH = 100, LARGE_BATCH = 10, LARGE_BYTES = 16 << 20, REPLAYS = 3, TIMINGS = 7 };

typedef struct {
  double call[TIMINGS], enqueue[TIMINGS];
  uint32_t blocks;
} rank_times;

typedef struct {
  trial_group group;
  bool is_floor;
  uint32_t batch;
  rank_times ranks[MAX_RANKS];
} measurement;

static uint32_t sharers(const job_rank *self) { return comm_peers(self->comm)->max_gpu_ranks; }

static status run_calls(job_rank *self, const measurement *m, const memory_sweep *sweep, uint32_t count) {
  group_calls calls;
  group_list_calls(m->group, self, &calls);
  for (uint32_t i = 0; i < count; i++)
    TRY(m->is_floor ? self->device->backend->sweep(self->device, sweep, self->stream)
                    : group_start(m->group, self, &calls));
  return OK;
}

static status capture_batch(job_rank *self, const measurement *m, const memory_sweep *sweep, void **graph) {
  const backend *b = self->device->backend;
  TRY(b->capture_begin(self->device, self->stream));
  status ran = run_calls(self, m, sweep, m->batch);
  status captured = b->capture_end(self->device, self->stream, graph);
  return ran != OK ? ran : captured;
}

/* A batch, or without a graph a call, goes ahead of each timing, so that the ranks start it together. */
static status time_batches(job_rank *self, const measurement *m, const memory_sweep *sweep, void *graph, double *us) {
  if (!m->is_floor) TRY(job_meet(self));
  if (!graph) TRY(run_calls(self, m, sweep, 1));

  uint64_t start = clock_ns();
  double seconds = 0;
  TRY(graph ? self->device->backend->graph_replay(self->device, graph, self->stream, REPLAYS, &seconds)
            : run_calls(self, m, sweep, m->batch * REPLAYS));
  TRY(job_finish_calls(self));

  *us = (graph ? seconds * 1e6 : (double)(clock_ns() - start) / 1e3) / (m->batch * REPLAYS);
  return OK;
}

static status time_enqueue(job_rank *self, const measurement *m, double *us) {
  TRY(job_meet(self));
  uint64_t start = clock_ns();
  TRY(run_calls(self, m, NULL, m->batch));
  *us = (double)(clock_ns() - start) / 1e3 / m->batch;
  return job_finish_calls(self);
}

/* Ranks that share a launch cannot be captured, and are timed by the host's clock like those on the CPU. */
static status take_timings(job_rank *self, measurement *m, const memory_sweep *sweep) {
  rank_times *own = &m->ranks[self->rank];
  void *graph = NULL;
  double warm_up;

  bool captures = self->device->backend->is_asynchronous && (m->is_floor || !comm_shares_launch(self->comm));
  status result = captures ? capture_batch(self, m, sweep, &graph) : OK;
  if (result == OK) result = time_batches(self, m, sweep, graph, &warm_up);
  for (int i = 0; i < TIMINGS && result == OK; i++) result = time_batches(self, m, sweep, graph, &own->call[i]);
  if (graph) self->device->backend->graph_destroy(self->device, graph);

  bool enqueues = captures && !m->is_floor && m->batch == SMALL_BATCH;
  for (int i = 0; enqueues && i < TIMINGS && result == OK; i++) result = time_enqueue(self, m, &own->enqueue[i]);

  own->blocks = comm_last_launch_blocks(self->comm);
  return result;
}

static status take_floor(job_rank *self, measurement *m) {
  const backend *b = self->device->backend;
  const rank_sample *own = &m->group.at->sample->by_rank[self->rank];
  memory_sweep sweep = {NULL, NULL, round_up(own->input_bytes, VECTOR_BYTES) * sharers(self),
                        round_up(own->output_bytes, VECTOR_BYTES) * sharers(self)};
  if (self->rank % sharers(self) || !sweep.input_bytes || !sweep.output_bytes) return OK;

  uint64_t size = 2 * (sweep.input_bytes + sweep.output_bytes);
  char *memory;
  TRY(b->allocate(self->device, size, (void **)&memory));
  sweep.input = memory;
  sweep.output = m->group.at->where == IN_PLACE ? memory : memory + size / 2;

  status result = take_timings(self, m, &sweep);
  b->release(self->device, memory, size);
  return result;
}

static status time_rank(job_rank *self, void *context) {
  measurement *m = context;
  TRY(m->is_floor ? take_floor(self, m) : take_timings(self, m, NULL));
  return self->job->local_ranks < self->job->ranks ? job_gather(self, &m->ranks[self->rank], m->ranks, sizeof *m->ranks)
                                                   : OK;
}

static int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

uint32_t usual_batch(uint64_t size) { return size < LARGE_BYTES ? SMALL_BATCH : LARGE_BATCH; }

static status measure(trial_group group, job *j, uint32_t batch, bool is_floor, timing *result) {
  measurement m = {.group = group, .is_floor = is_floor, .batch = batch};
  rank_times slowest = {0};
  TRY(job_each(j, time_rank, &m));

  for (const rank_times *r = m.ranks; r < m.ranks + j->ranks; r++) {
    slowest.blocks = max_u32(slowest.blocks, r->blocks);
    for (int i = 0; i < TIMINGS; i++) {
      slowest.call[i] = fmax(slowest.call[i], r->call[i]);
      slowest.enqueue[i] = fmax(slowest.enqueue[i], r->enqueue[i]);
    }
  }

  qsort(slowest.call, TIMINGS, sizeof(double), compare_times);
  qsort(slowest.enqueue, TIMINGS, sizeof(double), compare_times);
  *result = (timing){slowest.call[TIMINGS / 2], slowest.enqueue[TIMINGS / 2], slowest.blocks};
  return OK;
}

status time_group(trial_group group, job *j, timing_method method, timing *result) {
  TRY(group_run(group, j));
  TRY(measure(group, j, method.batch, false, result));

  for (uint32_t run = 1; run < method.runs; run++) {
    timing again;
    TRY(measure(group, j, method.batch, false, &again));
    *result = (timing){fmin(result->us, again.us), fmin(result->enqueue_us, again.enqueue_us), again.blocks};
  }
  return OK;
}

status time_trial(const trial *t, job *j, uint64_t size, uint32_t runs, timing *result) {
  timing_method method = {.batch = usual_batch(size), .runs = runs};
  return time_group((trial_group){.at = t, .count = 1}, j, method, result);
}

status time_floor(const trial *t, job *j, uint64_t size, double *us) {
  timing floor;
  TRY(measure((trial_group){.at = t, .count = 1}, j, usual_batch(size), true, &floor));
  *us = floor.us;
  return OK;
}
