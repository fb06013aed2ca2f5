/* A GPU's network arena. These cases need the simulated GPU, whose memory TCP can reach. */
#include <errno.h>
#include <stdlib.h>

#include "runtime/select/builtin.h"
#include "runtime/transport/transports.h"
#include "tests/support/suite.h"

enum { RANKS = 2, SCRATCH_BYTES = 256 << 10, SLICED_COUNT = 20011 };

static void run_allreduce(job *running, size_t count) {
  algorithm_spec example = builtin_example(RANKS, COLLECTIVE_ALLREDUCE, 0);
  weft_plan *shape;
  EXPECT_OK(plan_generate(&example, &shape));
  run_trial(running, (trial){.plan = shape, .where = OUT_OF_PLACE, .selects = true},
            (sample_options){.type = WEFT_I32, .count = count, .seed = count});
  weft_plan_free(shape);
}

static int open_gpu_memory_only_once(const weft_transport_memory *memory, void **rank, char *reason) {
  static atomic_bool is_taken;
  if (memory->on_gpu && atomic_exchange(&is_taken, true)) return ENODEV;
  return tcp_transport.open(memory->arena, memory->arena_size, rank, reason);
}

static void one_end_of_a_link_keeps_gpu_direct_where_the_other_lacks_it(void **state) {
  (void)state;
  const char *path;
  weft_transport *plugin = blank_transport_plugin(&path);
  *plugin = tcp_transport;
  plugin->open_near = open_gpu_memory_only_once;

  job *running = start_job(RANKS, (weft_comm_options){.transport = path, .scratch_bytes = SCRATCH_BYTES});
  const arena_map *first = &running->at[0].comm->arenas, *second = &running->at[1].comm->arenas;
  assert_true(arena_map_is_on_gpu(first) && arena_map_is_on_gpu(second));
  assert_int_not_equal(arena_map_uses_gpu_direct(first), arena_map_uses_gpu_direct(second));
  run_allreduce(running, SLICED_COUNT);
}

static uint64_t *last_flag_of_half(const arena_map *arenas, uint64_t half) {
  return (uint64_t *)(halves_of(arenas->network) + half * arenas->layout.half_bytes + arenas->layout.packet_bytes) - 1;
}

/* Makes an idle rank look as if it had run all passes before `pass`, and left a flag in each half. */
static void skip_to_pass(const arena_map *arenas, uint64_t pass) {
  for (uint32_t block = 0; block < MAX_BLOCKS; block++) control_of(arenas->own)->next_pass[block] = pass;
  for (uint32_t rank = 0; rank < RANKS; rank++) {
    control_of(arenas->own)->peers[rank].progress.opened = pass - 1;
    control_of(arenas->network)->peers[rank].progress.opened = pass - 1;
  }
  for (uint64_t half = 0; half < 2; half++) *last_flag_of_half(arenas, half) = flag_word_of(1);
}

static void its_flags_are_cleared_before_they_repeat(void **state) {
  (void)state;
  job *running = start_job(RANKS, (weft_comm_options){.transport = "tcp", .scratch_bytes = SCRATCH_BYTES});
  for (uint32_t rank = 0; rank < RANKS; rank++) skip_to_pass(&running->at[rank].comm->arenas, FLAG_PERIOD - 2);
  for (size_t call = 1; call <= 4; call++) run_allreduce(running, call);

  const arena_map *arenas = &running->at[0].comm->arenas;
  assert_ptr_not_equal(arenas->network, arenas->own);
  for (uint64_t half = 0; half < 2; half++) assert_int_equal(*last_flag_of_half(arenas, half), 0);
}

TEST_SUITE(network_arena) {
  const test_case cases[] = {
      TEST(one_end_of_a_link_keeps_gpu_direct_where_the_other_lacks_it),
      TEST(its_flags_are_cleared_before_they_repeat),
  };
  return RUN_CASES(cases);
}
