#include "tests/support/suite.h"

#include <dirent.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/backends/choose.h"

enum { DEFAULT_TIMEOUT_SECONDS = 60 };

static job current;

job *start_job(uint32_t ranks, weft_comm_options options) {
  job_end(&current);

  options.size = sizeof options;
  if (options.timeout_seconds == 0) options.timeout_seconds = (double)test_setting("TIMEOUT", DEFAULT_TIMEOUT_SECONDS);

  /* A case that needs another number of ranks than there are processes cannot run. */
  if (process_count() && process_count() != ranks) skip();
  EXPECT_OK(process_count() ? processes_join(&current, &options) : job_start(&current, ranks, &options));
  return &current;
}

int end_job(void **state) {
  (void)state;
  job_end(&current);
  return 0;
}

weft_plan *built_in_plan_with_root(collective kind, algorithm method, uint32_t ranks, uint32_t root) {
  const algorithm_spec spec = {.collective = kind, .algorithm = method, .ranks = ranks, .root = root, .lanes = 1};
  weft_plan *made;
  EXPECT_OK(plan_generate(&spec, &made));
  return made;
}

weft_plan *built_in_plan(collective kind, algorithm method, uint32_t ranks) {
  return built_in_plan_with_root(kind, method, ranks, 0);
}

weft_transport *blank_transport_plugin(const char **path) {
  *path = getenv("WEFT_TEST_BLANK_PLUGIN");
  return dlsym(dlopen(*path, RTLD_NOW), "weft_transport_plugin");
}

void run_trial(job *j, trial t, sample_options options) {
  sample data;
  t.sample = &data;
  status result = sample_random(t.plan, t.where, options, &data);
  if (result == OK) result = trial_run(&t, j);
  arena_free(&data.memory);
  if (result != OK)
    fail_msg("%s, %s place, %zu x %s %s, %u blocks: %s", t.plan->checked.plan.name,
             t.where == IN_PLACE ? "in" : "out of", options.count, type_names[options.type], operator_names[options.op],
             j->at[0].comm->blocks, error_message());
}

/* Segments that the plan leaves undefined may differ. */
static void expect_same_segments(const trial *call, uint32_t rank, const char *first, const char *output,
                                 protocol how) {
  size_t output_bytes = call->sample->by_rank[rank].output_bytes;
  size_t segment_bytes = call->sample->segment_bytes;
  for (uint32_t segment = 0; segment * segment_bytes < output_bytes; segment++) {
    if (!segment_is_defined(call->plan, call->where, rank, segment)) continue;
    size_t offset = segment * segment_bytes;
    if (memcmp(first + offset, output + offset, segment_bytes) != 0)
      fail_msg("plan %016" PRIx64 ", %s: segment %u of rank %u differs", call->plan->checked.fingerprint,
               protocol_names[how], segment, rank);
  }
}

static void compare_protocols(job *running, const trial *call, arena *memory) {
  char **first_outputs = arena_allocate(memory, running->local_ranks, sizeof *first_outputs);
  for (protocol how = 0; how < PROTOCOLS; how++) {
    job_use_protocol(running, how);
    EXPECT_OK(trial_run(call, running));

    for (uint32_t i = 0; i < running->local_ranks; i++) {
      uint32_t rank = running->at[i].rank;
      const char *output = trial_output(call, &running->at[i]);
      if (!first_outputs[i]) {
        size_t output_bytes = call->sample->by_rank[rank].output_bytes;
        first_outputs[i] = arena_allocate(memory, output_bytes, 1);
        memcpy(first_outputs[i], output, output_bytes);
      }
      expect_same_segments(call, rank, first_outputs[i], output, how);
    }
  }

  /* Leaves the choice to the cost model again. */
  job_use_protocol(running, PROTOCOLS);
}

/* Sums of such numbers round, so a change in the order of the additions shows in the bits. */
static void fill_with_reciprocals(sample *data, weft_type type) {
  enum { MAX_DENOMINATOR = 997 };
  for (uint32_t rank = 0; rank < data->ranks; rank++) {
    size_t elements = data->by_rank[rank].input_bytes / types[type].size;
    for (size_t i = 0; i < elements; i++) {
      uint64_t denominator = 1 + scramble(hash_next(rank, i)) % MAX_DENOMINATOR;
      store_real(type, data->by_rank[rank].input, i, 1.0 / (double)denominator);
    }
  }
}

void expect_same_bits(job *running, const weft_plan *tested, weft_type type, size_t count) {
  weft_op op = plan_takes_op(tested, WEFT_SUM) ? WEFT_SUM : (weft_op)plan_required_op(tested);
  for (placement where = 0; where < PLACEMENTS; where++) {
    if (!tested->checked.plan.serves[where]) continue;

    sample data;
    EXPECT_OK(sample_start(tested, where, (sample_options){.type = type, .op = op, .count = count}, &data));
    fill_with_reciprocals(&data, type);

    trial call = {.plan = tested, .sample = &data, .where = where, .input_shift = count % 2};
    compare_protocols(running, &call, &data.memory);
    arena_free(&data.memory);
  }
}

/* It first waits for the calls, since a copy that waits for one holds up the other ranks of the process. */
status copy_and_wait(job_rank *self, void *to, const void *from, size_t size) {
  TRY(job_finish_calls(self));
  TRY(self->device->backend->copy(self->device, to, from, size, self->stream));
  return job_finish_calls(self);
}

status capture_calls(job_rank *self, const weft_call *calls, size_t count, void **graph) {
  TRY(self->device->backend->capture_begin(self->device, self->stream));
  TRY((status)weft_run_group(self->comm, calls, count, self->stream));
  return self->device->backend->capture_end(self->device, self->stream, graph);
}

bool on_gpu(void) {
  const backend *chosen;
  return backend_choose(WEFT_BACKEND_AUTO, &chosen) == OK && chosen->id == WEFT_BACKEND_CUDA;
}

/* Starts the ranks' processes, if there are to be any, and holds the device open, which spares each job the making of a
 * CUDA context. */
static int run_with_device(suite_function run) {
  uint32_t processes = (uint32_t)test_setting("PROCESSES", 0);
  if (processes)
    processes_start(processes);
  else
    job_prepare_process();

  const backend *chosen;
  device *held;
  if (backend_choose(WEFT_BACKEND_AUTO, &chosen) != OK || chosen->open(0, 0, &held) != OK) {
    puts(error_message());
    return 1;
  }

  int failed = run();

  chosen->close(held);
  free_shipped_plans();
  return failed;
}

__attribute__((constructor)) static void install_fixture(void) {
  static const test_fixture with_jobs = {.around_suite = run_with_device, .after_case = end_job, .on_gpu = on_gpu};
  use_fixture(&with_jobs);
}

size_t entries_in(const char *folder) {
  size_t count = 0;
  DIR *listing = opendir(folder);
  assert_non_null(listing);
  while (listing && readdir(listing)) count++;
  if (listing) closedir(listing);
  return count;
}

size_t arena_mappings(void) {
  char line[512];
  size_t count = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  assert_non_null(maps);
  while (maps && fgets(line, sizeof line, maps)) count += strstr(line, "weft-arena") != NULL;
  if (maps) fclose(maps);
  return count;
}
