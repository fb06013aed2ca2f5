/* Times a plan, after checking its result. A batch is 100 calls (10 from 16M up), on the GPU in one graph. A timing is
 * 3 batches on the slowest rank, and the figure is the median of 7 timings. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/launch_setup.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "support/clock.h"
#include "support/parse.h"

enum { SMALL_BATCH = 100, LARGE_BATCH = 10, LARGE_BYTES = 16 << 20, REPLAYS = 3, TIMINGS = 7, MOST_SIZES = 64 };

typedef struct {
  trial trial;
  uint32_t batch;
  double seconds[MOST_RANKS][TIMINGS];
} measurement;

static status run_calls(job_rank *self, const measurement *m, uint32_t count) {
  weft_call call = trial_call(&m->trial, self);
  for (uint32_t i = 0; i < count; i++) TRY((status)weft_run(self->comm, &call, self->stream));
  return OK;
}

static status capture_batch(job_rank *self, const measurement *m, void **graph) {
  const backend *b = self->device->backend;
  TRY(b->capture_begin(self->device, self->stream));
  status ran = run_calls(self, m, m->batch), captured = b->capture_end(self->device, self->stream, graph);
  return ran != OK ? ran : captured;
}

static status time_batches(job_rank *self, const measurement *m, void *graph, double *seconds) {
  TRY(job_meet(self));
  uint64_t start = clock_ns();
  TRY(graph ? self->device->backend->graph_replay(self->device, graph, self->stream, REPLAYS, seconds)
            : run_calls(self, m, m->batch * REPLAYS));
  TRY(job_finish_calls(self));
  if (!graph) *seconds = (double)(clock_ns() - start) / 1e9;
  return OK;
}

/* Ranks that share a launch cannot be captured, and are timed by the host's clock like those on the CPU. */
static status time_rank(job_rank *self, void *context) {
  measurement *m = context;
  void *graph = NULL;
  double warm_up;
  status result = self->device->backend->is_asynchronous && !self->comm->crowd ? capture_batch(self, m, &graph) : OK;
  if (result == OK) result = time_batches(self, m, graph, &warm_up);
  for (int i = 0; i < TIMINGS && result == OK; i++) result = time_batches(self, m, graph, &m->seconds[self->rank][i]);
  if (graph) self->device->backend->graph_destroy(self->device, graph);
  TRY(result);
  return self->job->local_ranks < self->job->ranks
             ? job_gather(self, m->seconds[self->rank], m->seconds, sizeof *m->seconds)
             : OK;
}

static int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static status measure(launch_setup *setup, const weft_plan *p, placement where, const sample *data,
                      double *microseconds) {
  measurement m = {.trial = {.plan = p, .sample = data, .where = where}};
  m.batch = size_for_count(setup, setup->call.count) < LARGE_BYTES ? SMALL_BATCH : LARGE_BATCH;
  TRY(trial_run(&m.trial, &setup->job));
  TRY(job_each(&setup->job, time_rank, &m));
  double slowest[TIMINGS] = {0};
  for (uint32_t rank = 0; rank < setup->job.ranks; rank++)
    for (int i = 0; i < TIMINGS; i++) slowest[i] = fmax(slowest[i], m.seconds[rank][i]);
  qsort(slowest, TIMINGS, sizeof *slowest, compare_times);
  *microseconds = slowest[TIMINGS / 2] * 1e6 / (m.batch * REPLAYS);
  return OK;
}

static status print_row(launch_setup *setup, weft_plan *timed, placement where, double microseconds, bool as_json) {
  const plan *p = &timed->checked.plan;
  if (!launcher_is_first()) return OK;
  uint64_t size = size_for_count(setup, setup->call.count);
  uint32_t blocks;
  TRY(blocks_in_use(setup, timed, where, &blocks));
  if (as_json)
    return print_json(json_pack("{ss ss si sI sf so si ss ss ss ss ss}", "library", "weft", "collective",
                                collectives[p->collective].name, "ranks", (int)p->ranks, "bytes", (json_int_t)size,
                                "us", microseconds, "plan", json_text(p->name), "blocks", (int)blocks, "device",
                                setup->job.at[0].device->name, "backend", setup->job.at[0].device->backend->name,
                                "dtype", type_names[setup->call.type], "op", operator_names[setup->call.op],
                                "placement", placement_names[where]));
  printf("%10s %12.2f %10.2f %7u  ", size_text(size).text, microseconds, (double)size / microseconds / 1e3, blocks);
  print_text(p->name);
  putchar('\n');
  return OK;
}

static status bench_sizes(launch_setup *setup, const uint64_t *sizes, size_t count, bool as_json) {
  placement where = setup->placements[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE;
  const plan *p = &setup->plan->checked.plan;
  for (size_t i = 0; i < count; i++) TRY(count_for_size(setup, sizes[i], &setup->call.count));
  if (!as_json && launcher_is_first()) {
    printf("%s on %u ranks, %s, %s, on %s\n%10s %12s %10s %7s  plan\n", collectives[p->collective].name, p->ranks,
           placement_names[where], type_names[setup->call.type], setup->job.at[0].device->name, "bytes", "us", "GB/s",
           "blocks");
  }
  for (size_t i = 0; i < count; i++) {
    sample data;
    double microseconds = 0;
    TRY(count_for_size(setup, sizes[i], &setup->call.count));
    weft_plan *timed;
    TRY(plan_for_call(setup, where, &timed));
    status result = sample_random(timed, where, setup->call, &data);
    if (result == OK) result = measure(setup, timed, where, &data, &microseconds);
    if (result == OK) result = print_row(setup, timed, where, microseconds, as_json);
    arena_free(&data.memory);
    weft_plan_free(timed);
    TRY(result);
    fflush(stdout);
  }
  return OK;
}

static status read_sizes(const char *list, uint64_t *sizes, size_t *count) {
  for (*count = 0; *count < MOST_SIZES; list++) {
    size_t length = strcspn(list, ",");
    TRY(parse_number("a size in --sizes", phrase_of("%.*s", (int)length, list).text, 1, INT64_MAX, &sizes[(*count)++]));
    list += length;
    if (!*list) return OK;
  }
  return FAIL(ERROR_ARGUMENT, "--sizes takes at most %d sizes", MOST_SIZES);
}

static status bench(const arguments *given) {
  uint64_t sizes[MOST_SIZES];
  size_t count;
  TRY(read_sizes(given->values[FLAG_SIZES] ? given->values[FLAG_SIZES] : "1K,8K,64K,1M,16M", sizes, &count));
  launch_setup setup;
  status result = launch_setup_start(given, &setup);
  if (result == OK) result = bench_sizes(&setup, sizes, count, given->values[FLAG_JSON] != NULL);
  launch_setup_end(&setup);
  return result;
}

const command bench_command = {"bench", "[PLAN]", "Time a plan at several sizes, after checking its result.",
                               LAUNCH_FLAGS | TAKES(FLAG_SIZES) | TAKES(FLAG_JSON), bench};
