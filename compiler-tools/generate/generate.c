#include "compiler-tools/generate/builder.h"

const char *const algorithm_names[ALGORITHM_COUNT] = {
    [ALGORITHM_ONE_SHOT] = "one-shot",
    [ALGORITHM_TWO_SHOT] = "two-shot",
    [ALGORITHM_RING] = "ring",
    [ALGORITHM_TREE] = "tree",
    [ALGORITHM_HALVING_DOUBLING] = "halving-doubling",
    [ALGORITHM_PAIRWISE] = "pairwise",
    [ALGORITHM_TWO_LEVEL] = "two-level",
};

static const dialect words = {.name = "built-in", .lane = "lane", .step = "step"};

static void (*const writers[COLLECTIVE_COUNT][ALGORITHM_COUNT])(builder *) = {
    [COLLECTIVE_ALLREDUCE] = {[ALGORITHM_ONE_SHOT] = one_shot_allreduce,
                              [ALGORITHM_TWO_SHOT] = two_shot_allreduce,
                              [ALGORITHM_RING] = ring_allreduce,
                              [ALGORITHM_TREE] = tree_allreduce,
                              [ALGORITHM_HALVING_DOUBLING] = halving_doubling_allreduce,
                              [ALGORITHM_TWO_LEVEL] = two_level_allreduce},
    [COLLECTIVE_ALLGATHER] = {[ALGORITHM_ONE_SHOT] = one_shot_allgather, [ALGORITHM_RING] = ring_allgather},
    [COLLECTIVE_REDUCESCATTER] = {[ALGORITHM_ONE_SHOT] = one_shot_reducescatter, [ALGORITHM_RING] = ring_reducescatter},
    [COLLECTIVE_ALLTOALL] = {[ALGORITHM_PAIRWISE] = pairwise_alltoall},
    [COLLECTIVE_BROADCAST] =
        {[ALGORITHM_ONE_SHOT] = tree_broadcast, [ALGORITHM_RING] = tree_broadcast, [ALGORITHM_TREE] = tree_broadcast},
    [COLLECTIVE_REDUCE] =
        {[ALGORITHM_ONE_SHOT] = tree_reduce, [ALGORITHM_RING] = tree_reduce, [ALGORITHM_TREE] = tree_reduce},
    [COLLECTIVE_GATHER] = {[ALGORITHM_ONE_SHOT] = one_shot_gather},
    [COLLECTIVE_SCATTER] = {[ALGORITHM_ONE_SHOT] = one_shot_scatter},
    [COLLECTIVE_SENDRECV] = {[ALGORITHM_PAIRWISE] = send_and_receive},
};

bool algorithm_applies(collective c, algorithm a) { return writers[c][a] != NULL; }

/* Into how many chunks each lane cuts its part of a segment. */
static uint32_t chunks_per_lane(const algorithm_spec *r) {
  if (r->collective != COLLECTIVE_ALLREDUCE) return 1;
  switch (r->algorithm) {
  case ALGORITHM_TWO_SHOT:
  case ALGORITHM_RING: return r->ranks;
  case ALGORITHM_HALVING_DOUBLING: return largest_power_of_two(r->ranks);
  case ALGORITHM_TWO_LEVEL: return r->host_ranks;
  default: return 1;
  }
}

static status validate(const algorithm_spec *r) {
  if (!algorithm_applies(r->collective, r->algorithm))
    return FAIL(ERROR_ARGUMENT, "there is no %s %s", algorithm_names[r->algorithm], collectives[r->collective].name);
  if (r->root >= r->ranks) return FAIL(ERROR_ARGUMENT, "root %u is not among the %u ranks", r->root, r->ranks);
  if (r->algorithm == ALGORITHM_TWO_LEVEL && (!r->host_ranks || r->ranks % r->host_ranks))
    return FAIL(ERROR_ARGUMENT, "%u ranks do not divide into hosts of %u", r->ranks, r->host_ranks);
  return OK;
}

static status write_header(plan *p, const algorithm_spec *spec, uint32_t lane_chunks) {
  const collective_shape *shape = &collectives[spec->collective];
  bool is_send = spec->collective == COLLECTIVE_SENDRECV; /* see p2p_algorithm_spec */
  p->collective = is_send ? COLLECTIVE_BROADCAST : spec->collective;
  p->ranks = spec->ranks;
  p->segment_chunks = lane_chunks * spec->lanes;
  p->serves[IN_PLACE] = true;
  p->serves[OUT_OF_PLACE] = !is_send;
  p->mixes_placements = !is_send;
  p->messages_as_packets = spec->packets;
  p->name = arena_print(&p->memory, "%s %s", algorithm_names[spec->algorithm], shape->name);
  if (!p->name) return ERROR_MEMORY;

  TRY(ARENA_NEW(&p->memory, p->buffers, p->ranks));
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    p->buffers[rank].chunks[BUFFER_INPUT] = p->segment_chunks * (shape->wide_input ? p->ranks : 1);
    p->buffers[rank].chunks[BUFFER_OUTPUT] = p->segment_chunks * (shape->wide_output ? p->ranks : 1);
  }
  return OK;
}

static status write_plan(builder *b, void (*write_rank)(builder *)) {
  plan *p = b->plan;
  TRY(write_header(p, b->spec, b->chunks));
  for (b->rank = 0; b->rank < p->ranks && b->failure == OK; b->rank++) {
    for (uint32_t i = 0; i < b->spec->lanes; i++) TRY(VECTOR_PUSH(&p->memory, p->lanes, (lane){b->rank}));
    b->position = 0;
    write_rank(b);
  }
  return b->failure;
}

status generate(const algorithm_spec *wanted, plan *result) {
  TRY(plan_start(result, &words));
  TRY(validate(wanted));

  builder b = {.spec = wanted, .plan = result, .ranks = wanted->ranks, .chunks = chunks_per_lane(wanted)};
  status written = write_plan(&b, writers[wanted->collective][wanted->algorithm]);
  arena_free(&b.memory);
  return written;
}
