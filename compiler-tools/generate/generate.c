#include "compiler-tools/generate/builder.h"

const char *const algorithm_names[ALGORITHM_COUNT] = {
    [ALGORITHM_ONE_SHOT] = "one-shot",
    [ALGORITHM_TWO_SHOT] = "two-shot",
    [ALGORITHM_RING] = "ring",
    [ALGORITHM_TREE] = "tree",
    [ALGORITHM_HALVING_DOUBLING] = "halving-doubling",
    [ALGORITHM_PAIRWISE] = "pairwise",
    [ALGORITHM_TWO_LEVEL] = "two-level",
    [ALGORITHM_HIERARCHICAL] = "hierarchical",
};

static const dialect words = {.name = "built-in", .lane = "lane", .step = "step"};

static void (*const writers[COLLECTIVE_COUNT][ALGORITHM_COUNT])(builder *) = {
    [COLLECTIVE_ALLREDUCE] = {[ALGORITHM_ONE_SHOT] = one_shot_allreduce,
                              [ALGORITHM_TWO_SHOT] = two_shot_allreduce,
                              [ALGORITHM_RING] = ring_allreduce,
                              [ALGORITHM_TREE] = tree_allreduce,
                              [ALGORITHM_HALVING_DOUBLING] = halving_doubling_allreduce,
                              [ALGORITHM_TWO_LEVEL] = two_level_allreduce,
                              [ALGORITHM_HIERARCHICAL] = hierarchical_trees},
    [COLLECTIVE_ALLGATHER] = {[ALGORITHM_ONE_SHOT] = one_shot_allgather,
                              [ALGORITHM_RING] = ring_allgather,
                              [ALGORITHM_HIERARCHICAL] = hierarchical_trees},
    [COLLECTIVE_REDUCESCATTER] = {[ALGORITHM_ONE_SHOT] = one_shot_reducescatter,
                                  [ALGORITHM_RING] = ring_reducescatter,
                                  [ALGORITHM_HIERARCHICAL] = hierarchical_trees},
    [COLLECTIVE_ALLTOALL] =
        {[ALGORITHM_PAIRWISE] = pairwise_alltoall, [ALGORITHM_HIERARCHICAL] = hierarchical_alltoall},
    [COLLECTIVE_BROADCAST] = {[ALGORITHM_ONE_SHOT] = tree_broadcast,
                              [ALGORITHM_TWO_SHOT] = two_shot_broadcast,
                              [ALGORITHM_RING] = tree_broadcast,
                              [ALGORITHM_TREE] = tree_broadcast,
                              [ALGORITHM_HIERARCHICAL] = hierarchical_trees},
    [COLLECTIVE_REDUCE] = {[ALGORITHM_ONE_SHOT] = tree_reduce,
                           [ALGORITHM_TWO_SHOT] = two_shot_reduce,
                           [ALGORITHM_RING] = tree_reduce,
                           [ALGORITHM_TREE] = tree_reduce,
                           [ALGORITHM_HIERARCHICAL] = hierarchical_trees},
    [COLLECTIVE_GATHER] = {[ALGORITHM_ONE_SHOT] = one_shot_gather},
    [COLLECTIVE_SCATTER] = {[ALGORITHM_ONE_SHOT] = one_shot_scatter},
    [COLLECTIVE_SENDRECV] = {[ALGORITHM_PAIRWISE] = send_and_receive},
};

/* What rank 0 does in a pairwise alltoall is its plan in offsets already. */
static void (*const writers_in_offsets[COLLECTIVE_COUNT][ALGORITHM_COUNT])(builder *) = {
    [COLLECTIVE_ALLREDUCE] = {[ALGORITHM_HIERARCHICAL] = allreduce_in_offsets},
    [COLLECTIVE_ALLGATHER] = {[ALGORITHM_HIERARCHICAL] = allgather_in_offsets},
    [COLLECTIVE_REDUCESCATTER] = {[ALGORITHM_HIERARCHICAL] = reducescatter_in_offsets},
    [COLLECTIVE_ALLTOALL] = {[ALGORITHM_PAIRWISE] = pairwise_alltoall, [ALGORITHM_HIERARCHICAL] = alltoall_in_offsets},
};

static void (*const writers_in_switch[COLLECTIVE_COUNT][ALGORITHM_COUNT])(builder *) = {
    [COLLECTIVE_ALLREDUCE] = {[ALGORITHM_TWO_SHOT] = allreduce_in_switch},
    [COLLECTIVE_ALLGATHER] = {[ALGORITHM_ONE_SHOT] = allgather_in_switch},
    [COLLECTIVE_REDUCESCATTER] = {[ALGORITHM_ONE_SHOT] = reducescatter_in_switch},
};

algorithm algorithm_in_switch(collective kind) {
  algorithm found = 0;
  while (found < ALGORITHM_COUNT && !writers_in_switch[kind][found]) found++;
  return found;
}

bool algorithm_applies(collective kind, algorithm algorithm) { return writers[kind][algorithm] != NULL; }

bool algorithm_has_offsets(collective kind, algorithm algorithm) { return writers_in_offsets[kind][algorithm] != NULL; }

/* Into how many chunks each lane cuts its part of a segment. */
static uint32_t chunks_per_lane(const builder *builder) {
  const algorithm_spec *spec = builder->spec;
  if (spec->in_offsets) return has_share_for_each_rank(spec->collective) ? 1 : spec->ranks;
  if (spec->algorithm == ALGORITHM_HIERARCHICAL) return hierarchical_chunks(builder);
  if (spec->collective != COLLECTIVE_ALLREDUCE)
    return spec->algorithm == ALGORITHM_TWO_SHOT ? max_u32(spec->ranks - 1, 1) : 1;

  switch (spec->algorithm) {
  case ALGORITHM_TWO_SHOT:
  case ALGORITHM_RING: return spec->ranks;
  case ALGORITHM_HALVING_DOUBLING: return largest_power_of_two(spec->ranks);
  case ALGORITHM_TWO_LEVEL: return spec->host_ranks;
  default: return 1;
  }
}

static status validate(const algorithm_spec *spec) {
  if (!algorithm_applies(spec->collective, spec->algorithm))
    return FAIL(ERROR_ARGUMENT, "there is no %s %s", algorithm_names[spec->algorithm],
                collectives[spec->collective].name);
  if (spec->in_offsets && !algorithm_has_offsets(spec->collective, spec->algorithm))
    return FAIL(ERROR_ARGUMENT, "there is no %s %s in offsets", algorithm_names[spec->algorithm],
                collectives[spec->collective].name);
  if (spec->in_switch && (spec->algorithm != algorithm_in_switch(spec->collective) || spec->in_offsets))
    return FAIL(ERROR_ARGUMENT, "there is no such %s in the switch", collectives[spec->collective].name);
  if (spec->in_switch && 2 * spec->ranks > LIMIT_OPERANDS)
    return FAIL(ERROR_LIMIT, "a plan in the switch has at most %d ranks", LIMIT_OPERANDS / 2);
  if (spec->root >= spec->ranks)
    return FAIL(ERROR_ARGUMENT, "root %u is not among the %u ranks", spec->root, spec->ranks);
  if (spec->algorithm == ALGORITHM_TWO_LEVEL && (!spec->host_ranks || spec->ranks % spec->host_ranks))
    return FAIL(ERROR_ARGUMENT, "%u ranks do not divide into hosts of %u", spec->ranks, spec->host_ranks);
  if (spec->chains && !has_root(spec->collective))
    return FAIL(ERROR_ARGUMENT, "only a broadcast or reduce can go along chains");
  return OK;
}

static status write_header(plan *plan, const algorithm_spec *spec, const rank_writer *writer) {
  const collective_shape *shape = &collectives[spec->collective];
  bool is_send = spec->collective == COLLECTIVE_SENDRECV; /* see p2p_algorithm_spec */
  plan->collective = is_send ? COLLECTIVE_BROADCAST : spec->collective;
  plan->ranks = spec->ranks;
  plan->segment_chunks = writer->chunks * spec->lanes;
  plan->serves[IN_PLACE] = true;
  plan->serves[OUT_OF_PLACE] = !is_send;
  plan->mixes_placements = !is_send;
  plan->messages_as_packets = spec->packets;
  plan->name =
      arena_print(&plan->memory, "%s %s%s", writer->name, shape->name, spec->in_switch ? " in the switch" : "");
  if (!plan->name) return ERROR_MEMORY;

  TRY(ARENA_NEW(&plan->memory, plan->buffers, plan->ranks));
  plan_size_user_buffers(plan);
  return OK;
}

static status write_plan(builder *state, const rank_writer *writer) {
  plan *plan = state->plan;
  state->chunks = writer->chunks;
  state->context = writer->context;
  TRY(write_header(plan, state->spec, writer));

  for (state->rank = 0; state->rank < written_ranks(plan) && state->failure == OK; state->rank++) {
    for (uint32_t i = 0; i < state->spec->lanes; i++) TRY(VECTOR_PUSH(&plan->memory, plan->lanes, (lane){state->rank}));
    state->position = 0;
    writer->write_rank(state);
  }
  return state->failure;
}

static status write_built_in(builder *state) {
  const algorithm_spec *spec = state->spec;
  if (algorithm_follows_hosts(spec)) TRY(host_map_build(&state->memory, spec, &state->hosts));
  if (spec->in_offsets) state->plan->grid = grid_for_hosts(state->ranks, state->hosts.count, state->hosts.most_ranks);

  rank_writer writer = {.name = algorithm_names[spec->algorithm],
                        .chunks = chunks_per_lane(state),
                        .write_rank = writers[spec->collective][spec->algorithm]};
  if (spec->in_offsets) writer.write_rank = writers_in_offsets[spec->collective][spec->algorithm];
  if (spec->in_switch) writer.write_rank = writers_in_switch[spec->collective][spec->algorithm];
  return write_plan(state, &writer);
}

status generate(const algorithm_spec *wanted, plan *result) {
  TRY(plan_start(result, &words));
  TRY(validate(wanted));

  builder builder = {.spec = wanted, .plan = result, .ranks = wanted->ranks};
  status written = write_built_in(&builder);
  arena_free(&builder.memory);
  return written;
}

status generate_by(const algorithm_spec *spec, rank_writer writer, plan *result) {
  TRY(plan_start(result, &words));

  builder builder = {.spec = spec, .plan = result, .ranks = spec->ranks};
  status written = write_plan(&builder, &writer);
  arena_free(&builder.memory);
  return written;
}
