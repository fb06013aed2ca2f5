#include "tests/support/suite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static weft_plan *shipped[SHIPPED_PLANS];
static job current;

const weft_plan *shipped_plan(uint32_t index) {
  static const char *const files[SHIPPED_PLANS] = {
      [RING] = "allreduce_ring.4.xml",       [REDUCESCATTER] = "reducescatter_direct.4.xml",
      [DIRECT] = "allreduce_direct.4.json",  [PACKETS] = "allreduce_packets.4.json",
      [SWITCH] = "allreduce_switch.4.json",  [ALLTOALL] = "alltoall_direct.4.xml",
      [BROADCAST] = "broadcast_chain.4.xml", [ALLGATHER] = "allgather_port.4.json"};
  if (!shipped[index]) EXPECT_OK(weft_plan_load(phrase_of("plans/%s", files[index]).text, &shipped[index]));
  return shipped[index];
}

placement some_placement(const weft_plan *p) { return p->checked.plan.serves[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE; }

job *start_job(uint32_t ranks, weft_comm_options options) {
  job_end(&current);
  options.size = sizeof options;
  if (options.timeout_seconds == 0) options.timeout_seconds = (double)test_setting("TIMEOUT", 60);
  if (process_count() && process_count() != ranks) skip();
  EXPECT_OK(process_count() ? processes_join(&current, &options) : job_start(&current, ranks, &options));
  return &current;
}

int end_job(void **state) {
  (void)state;
  job_end(&current);
  return 0;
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
             j->at[0].comm->target.blocks, error_message());
}

static void compare_protocols(job *j, const trial *t, arena *memory) {
  char **first = arena_allocate(memory, j->local_ranks, sizeof *first);
  for (protocol how = 0; how < PROTOCOLS; how++) {
    job_use_protocol(j, how);
    EXPECT_OK(trial_run(t, j));
    for (uint32_t i = 0; i < j->local_ranks; i++) {
      uint32_t rank = j->at[i].rank;
      size_t bytes = t->sample->by_rank[rank].output_bytes, segment = t->sample->segment_bytes;
      const char *output = trial_output(t, &j->at[i]);
      if (!first[i]) first[i] = memcpy(arena_allocate(memory, bytes, 1), output, bytes);
      for (uint32_t k = 0; k * segment < bytes; k++)
        if (segment_is_defined(t->plan, t->where, rank, k) &&
            memcmp(first[i] + k * segment, output + k * segment, segment) != 0)
          fail_msg("plan %016" PRIx64 ", %s: segment %u of rank %u differs", t->plan->checked.fingerprint,
                   protocol_names[how], k, rank);
    }
  }
  job_use_protocol(j, PROTOCOLS);
}

void expect_same_bits(job *j, const weft_plan *p, weft_type type, size_t count) {
  for (placement where = 0; where < PLACEMENTS; where++) {
    sample s;
    if (!p->checked.plan.serves[where]) continue;
    weft_op op = plan_takes_op(p, WEFT_SUM) ? WEFT_SUM : (weft_op)plan_required_op(p);
    EXPECT_OK(sample_start(p, where, (sample_options){.type = type, .op = op, .count = count}, &s));
    for (uint32_t rank = 0; rank < s.ranks; rank++)
      for (size_t i = 0; i < s.by_rank[rank].input_bytes / types[type].size; i++)
        store_real(type, s.by_rank[rank].input, i, 1.0 / (double)(1 + scramble(hash_next(rank, i)) % 997));
    compare_protocols(j, &(trial){.plan = p, .sample = &s, .where = where, .input_shift = count % 2}, &s.memory);
    arena_free(&s.memory);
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
  const backend *b;
  return backend_choose(WEFT_BACKEND_AUTO, &b) == OK && b->id == WEFT_BACKEND_CUDA;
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
  for (size_t i = 0; i < SHIPPED_PLANS; i++) weft_plan_free(shipped[i]);
  return failed;
}

__attribute__((constructor)) static void install_fixture(void) {
  static const test_fixture with_jobs = {.around_suite = run_with_device, .after_case = end_job, .on_gpu = on_gpu};
  use_fixture(&with_jobs);
}
