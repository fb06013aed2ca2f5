/* Algorithms in which an NVSwitch makes the sums and the copies. Scratch has a chunk for each rank's share, at the same
 * place on all ranks. Each rank has the switch work on its own share. */
#include "compiler-tools/generate/builder.h"

static location share(uint32_t rank) { return (location){.buffer = BUFFER_SCRATCH, .index = rank}; }

static location share_on_all_ranks(uint32_t rank) {
  return (location){.buffer = BUFFER_SCRATCH, .index = rank, .is_on_all_ranks = true};
}

static void fill_shares(builder *builder) {
  for (uint32_t rank = 0; rank < builder->ranks; rank++) copy(builder, input(rank), share(rank), 1);
}

static void empty_shares(builder *builder) {
  for (uint32_t rank = 0; rank < builder->ranks; rank++) copy(builder, share(rank), output(rank), 1);
}

/* All ranks have as many steps as the present one, which has written all of its own. */
static uint32_t step_at(const builder *builder, uint32_t rank, uint32_t position, uint32_t lane_number) {
  return (rank * builder->position + position) * builder->spec->lanes + lane_number;
}

/* Has the present rank's step at `position` wait for the step before that on every other rank. */
static void await_all_ranks(builder *builder, uint32_t position) {
  plan *plan = builder->plan;
  for (uint32_t lane_number = 0; lane_number < builder->spec->lanes; lane_number++) {
    for (uint32_t peer = 0; peer < builder->ranks && builder->failure == OK; peer++) {
      const edge order = {.from = step_at(builder, peer, position - 1, lane_number),
                          .to = step_at(builder, builder->rank, position, lane_number)};
      if (peer != builder->rank) builder->failure = VECTOR_PUSH(&plan->memory, plan->edges, order);
    }
  }
}

void allreduce_in_switch(builder *builder) {
  fill_shares(builder);
  const uint32_t sum = builder->position;
  copy(builder, share_on_all_ranks(builder->rank), share_on_all_ranks(builder->rank), 1);
  empty_shares(builder);

  await_all_ranks(builder, sum);
  await_all_ranks(builder, sum + 1);
}

void allgather_in_switch(builder *builder) {
  copy(builder, input(0), share(builder->rank), 1);
  const uint32_t store = builder->position;
  copy(builder, share(builder->rank), share_on_all_ranks(builder->rank), 1);
  empty_shares(builder);

  await_all_ranks(builder, store + 1);
}

void reducescatter_in_switch(builder *builder) {
  fill_shares(builder);
  const uint32_t sum = builder->position;
  copy(builder, share_on_all_ranks(builder->rank), share(builder->rank), 1);
  copy(builder, share(builder->rank), output(0), 1);

  await_all_ranks(builder, sum);
}
