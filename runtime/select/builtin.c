#include "runtime/select/builtin.h"

#include "compiler-tools/form.h"
#include "compiler-tools/sum_order.h"
#include "runtime/select/request.h"

enum {
  MAX_ALL_PAIRS_RANKS = 32, /* a rank that talks to all others needs a link to each, and a step with as many operands */
  LANE_BYTES = 32 << 10,    /* without the optimiser, a call gets a lane for so many bytes */
  MAX_MESSAGES = 1 << 14,   /* in such a plan, which bounds the time to verify it */
  MIN_RAIL_CHUNK_BYTES = 4 << 10,    /* for which a hierarchical plan is worth compiling */
  MAX_QUICKLY_COMPILED_RANKS = 16,   /* for which it is worth that at any size */
  MAX_EXPANDED_RANKS = 256,          /* on several hosts, for which a plan with a chunk for each rank is written out */
  MAX_EXPANDED_RANKS_IF_SMALL = 128, /* the same where those chunks are too small to repay seconds of compiling */
};

static bool machine_has(const selection_context *context, protocol how) {
  return how != PROTOCOL_PACKETS || peer_table_has_packets(context->peers);
}

/* The other members take the rest of the rank's memory and links. No member runs in the direct kernel. */
selection_context selection_share(const selection_context *context, uint32_t block_share) {
  selection_context share = *context;
  if (block_share == ALL_BLOCKS) return share;

  const double part = (double)block_share / context->blocks;
  share.blocks = block_share;
  for (protocol how = 0; how < PROTOCOLS; how++) share.model.rank_rate[how] *= part;
  share.model.link_rate *= part;
  share.model.network.rate *= part;
  share.model.cache_bytes *= part;
  share.model.start += share.model.member_start;
  share.model.direct_start = 0;
  return share;
}

void selection_make_irregular(selection_context *context) {
  machine_model *model = &context->model;
  model->move[PROTOCOL_BULK] += model->irregular_move;
  for (protocol how = PROTOCOL_PACKETS; how < PROTOCOLS; how++)
    if (model->irregular_slowdown[how] > 0) model->block_rate[how] /= model->irregular_slowdown[how];
}

double selection_direct_share(const selection_context *context) {
  return peer_table_all_can(context->peers, PAIR_MAPS_ANY_BUFFER) ? 1 : context->model.registered_share;
}

bool selection_allows(const selection_context *context, protocol how) {
  if (context->protocol == PROTOCOLS) return how != PROTOCOL_AS_WRITTEN && machine_has(context, how);
  return how == (machine_has(context, context->protocol) ? context->protocol : PROTOCOL_BULK);
}

static bool has_hierarchy(const selection_context *context, collective kind) {
  if (kind == COLLECTIVE_ALLTOALL && context->forbids_forwarding) return false;
  return context->model.hosts.count > 1 && context->ranks > 2 && algorithm_applies(kind, ALGORITHM_HIERARCHICAL);
}

bool builtin_is_candidate(const selection_context *context, collective kind, algorithm candidate) {
  if (!algorithm_applies(kind, candidate)) return false;
  /* The ranks other than the root share its work, so there must be several. */
  if (candidate == ALGORITHM_TWO_SHOT && has_root(kind) && context->ranks < 3) return false;
  if (context->is_batch_invariant && collectives[kind].reduces) return algorithm_sums_by_rank(candidate);
  if (candidate == ALGORITHM_TWO_LEVEL) return peer_table_group_size(context->peers) != 0;
  if (candidate == ALGORITHM_HIERARCHICAL) return has_hierarchy(context, kind);
  if (context->keeps_to_rails && context->peers->shares_hosts && has_hierarchy(context, kind)) return false;

  /* With many ranks, an algorithm of all pairs is left only for a collective that has no other. */
  bool joins_all_pairs = candidate == ALGORITHM_ONE_SHOT || candidate == ALGORITHM_TWO_SHOT;
  return !joins_all_pairs || context->ranks <= MAX_ALL_PAIRS_RANKS || !algorithm_applies(kind, ALGORITHM_RING);
}

static bool is_large_job(const selection_context *context) {
  return context->model.hosts.count > 1 && context->ranks > MAX_EXPANDED_RANKS;
}

static bool is_too_small_to_expand(const selection_context *context, collective kind, uint64_t size) {
  return context->model.hosts.count > 1 && context->ranks > MAX_EXPANDED_RANKS_IF_SMALL &&
         size_counts_all_ranks(kind) && size / context->ranks < MIN_RAIL_CHUNK_BYTES;
}

/* On uneven hosts a plan in offsets has no rails, and every NIC carries all the data. The hierarchical allreduce that
 * is written out keeps its rails, and grows only with the ranks, so it stays while it compiles in seconds. */
static bool goes_in_offsets(const selection_context *context, const algorithm_spec *spec, uint64_t size) {
  enum { MAX_UNEVEN_ALLREDUCE_RANKS = 1024 };
  if (!algorithm_has_offsets(spec->collective, spec->algorithm)) return false;
  if (!is_large_job(context)) return is_too_small_to_expand(context, spec->collective, size);

  const bool is_uneven = context->model.hosts.least_ranks != context->model.hosts.most_ranks;
  return !is_uneven || spec->collective != COLLECTIVE_ALLREDUCE || context->ranks > MAX_UNEVEN_ALLREDUCE_RANKS;
}

/* These have no form in offsets. Written out, a ring or halving grows with the square of the ranks, and two levels with
 * the ranks times the size of a level. */
static bool is_slow_to_compile(const selection_context *context, const algorithm_spec *spec) {
  enum { MAX_TWO_LEVEL_RANKS = 512 };
  if (spec->algorithm == ALGORITHM_TWO_LEVEL) return context->ranks > MAX_TWO_LEVEL_RANKS;

  const bool is_ring_or_halving = spec->algorithm == ALGORITHM_RING || spec->algorithm == ALGORITHM_HALVING_DOUBLING;
  return is_large_job(context) && is_ring_or_halving && !has_root(spec->collective);
}

static uint64_t segment_bytes_of(const selection_context *context, collective kind, uint64_t size) {
  return size_counts_all_ranks(kind) ? size / context->ranks : size;
}

static double predicted_ns(const selection_context *context, const algorithm_spec *spec, protocol how, uint64_t size) {
  if (spec->in_offsets) how = PROTOCOL_BULK; /* such a plan has no packets */
  uint64_t segment_bytes = segment_bytes_of(context, spec->collective, size);
  plan_cost cost;
  if (comes_in_series(&context->model.network, has_root(spec->collective)))
    cost_in_series(spec, context->model.hosts, how, &cost);
  else
    cost_of_algorithm(spec, context->model.hosts, how, &cost);
  double staged_ns = estimate_call(&context->model, &cost, how, segment_bytes, context->blocks).ns;

  bool may_be_direct = how == PROTOCOL_BULK && context->protocol != PROTOCOL_AS_WRITTEN &&
                       peer_table_all_can(context->peers, PAIR_MAPS_REGISTERED);
  if (!may_be_direct || !algorithm_gains_by_direct(spec)) return staged_ns;

  direct_cost_of_algorithm(spec, &cost);
  double direct_ns = estimate_call(&context->model, &cost, how, segment_bytes, context->blocks).ns;

  return form_expected_ns(staged_ns, direct_ns, selection_direct_share(context));
}

/* A plan that is to run as written can be generated with packets or with bulk moves. */
static bool is_worth_trying(const selection_context *context, protocol how) {
  return context->protocol == PROTOCOL_AS_WRITTEN ? machine_has(context, how) : selection_allows(context, how);
}

/* The model gives a root only its share of a GPU, though the other ranks then leave it all. So at the sizes of packets
 * it would spread the root's work, at the price of a hop that costs more than that saves. */
static bool is_overrated(const algorithm_spec *spec) {
  return spec->packets && spec->algorithm == ALGORITHM_TWO_SHOT && has_root(spec->collective);
}

/* A hierarchical plan cuts an allreduce, broadcast or reduce into chunks for every rail and tree, and so takes longer
 * to compile than a tree or two levels do. A call whose chunks would be tiny gains too little for that, unless
 * compiling is quick or the call has no other plan. Calls in a series would only make more messages of it. */
static bool is_cut_too_finely(const selection_context *context, const algorithm_spec *spec, uint64_t size) {
  if (spec->algorithm != ALGORITHM_HIERARCHICAL || size_counts_all_ranks(spec->collective)) return false;
  const bool is_quick = context->ranks <= MAX_QUICKLY_COMPILED_RANKS &&
                        !comes_in_series(&context->model.network, has_root(spec->collective));
  if (context->peers->shares_hosts && (is_quick || context->keeps_to_rails)) return false;

  const host_sizes hosts = context->model.hosts;
  return size / hosts.most_ranks / host_forest_of(spec, hosts.count).trees < MIN_RAIL_CHUNK_BYTES;
}

static bool is_passed_over(const selection_context *context, const algorithm_spec *spec, uint64_t size) {
  return is_overrated(spec) || is_cut_too_finely(context, spec, size) || is_slow_to_compile(context, spec);
}

/* A hierarchical broadcast or reduce goes along trees or along chains. This takes the faster, and gives its time. */
static double time_of_best_shape(const selection_context *context, algorithm_spec *spec, protocol how, uint64_t size) {
  const double ns = predicted_ns(context, spec, how, size);
  if (spec->algorithm != ALGORITHM_HIERARCHICAL || !has_root(spec->collective)) return ns;

  algorithm_spec chained = *spec;
  chained.chains = true;
  const double chained_ns = predicted_ns(context, &chained, how, size);
  spec->chains = chained_ns < WORTHWHILE * ns;
  return spec->chains ? chained_ns : ns;
}

static algorithm_spec with_choice(const selection_context *context, algorithm_spec spec, algorithm chosen, protocol how,
                                  uint64_t size) {
  spec.algorithm = chosen;
  spec.in_offsets = goes_in_offsets(context, &spec, size);
  spec.packets = how == PROTOCOL_PACKETS && !spec.in_offsets;
  return spec;
}

/* Tries the protocols, and the algorithms too unless `wanted` names one. */
static algorithm_spec fastest(const selection_context *context, algorithm_spec wanted, uint64_t size) {
  bool chooses_algorithm = wanted.algorithm == ALGORITHM_COUNT;
  algorithm_spec best = wanted;
  double best_ns = 0;
  for (algorithm each = 0; each < ALGORITHM_COUNT; each++) {
    bool is_candidate =
        chooses_algorithm ? builtin_is_candidate(context, wanted.collective, each) : each == wanted.algorithm;
    for (protocol how = PROTOCOL_PACKETS; is_candidate && how < PROTOCOLS; how++) {
      algorithm_spec tried = with_choice(context, wanted, each, how, size);
      if (!is_worth_trying(context, how)) continue;
      if (chooses_algorithm && is_passed_over(context, &tried, size)) continue;

      double ns = time_of_best_shape(context, &tried, how, size);
      if (best_ns == 0 || ns < WORTHWHILE * best_ns) {
        best = tried;
        best_ns = ns;
      }
    }
  }
  return best;
}

/* Lanes come in powers of two, so that few sizes need a plan of their own. */
static uint32_t lanes_as_written(const selection_context *context, uint64_t size) {
  uint64_t pairs = (uint64_t)context->ranks * context->ranks;
  uint64_t max_lanes = min_u64(min_u64(context->blocks, size / LANE_BYTES), MAX_MESSAGES / pairs);
  return largest_power_of_two((uint32_t)max_u64(max_lanes, 1));
}

static algorithm_spec start_spec(const selection_context *context, collective kind, algorithm wanted, uint32_t root) {
  return (algorithm_spec){.collective = kind,
                          .algorithm = wanted,
                          .ranks = context->ranks,
                          .root = root,
                          .lanes = 1,
                          .host_ranks = peer_table_group_size(context->peers),
                          .hosts = context->peers->hosts};
}

double builtin_time(const selection_context *context, collective kind, algorithm wanted, protocol how, uint64_t size) {
  if (!builtin_is_candidate(context, kind, wanted) || !is_worth_trying(context, how)) return 0;

  algorithm_spec spec = with_choice(context, start_spec(context, kind, wanted, 0), wanted, how, size);
  return is_passed_over(context, &spec, size) ? 0 : time_of_best_shape(context, &spec, how, size);
}

algorithm_spec builtin_spec(const selection_context *context, collective kind, algorithm wanted, uint32_t root,
                            uint64_t size) {
  algorithm_spec spec = fastest(context, start_spec(context, kind, wanted, root), size);

  /* The optimiser chooses lanes and protocol by itself, so one plan serves all of them. */
  if (context->protocol == PROTOCOL_AS_WRITTEN)
    spec.lanes = lanes_as_written(context, size);
  else
    spec.packets = false;
  return spec;
}

/* The time of an algorithm on the buffers of peers, or 0 if it cannot run so in one level. A one-shot allreduce can
 * only out of place. It moves more than two shots do, but only reads from peers, so it needs no fence, and its sums can
 * go straight into a norm. After two shots the blocks of a norm meet, and then load again what has been stored. */
static double predicted_direct_ns(const selection_context *context, const algorithm_spec *spec,
                                  direct_request request) {
  const machine_model *model = &context->model;
  const bool is_one_shot_allreduce = spec->collective == COLLECTIVE_ALLREDUCE && spec->algorithm == ALGORITHM_ONE_SHOT;
  if (!is_one_shot_allreduce && !algorithm_gains_by_direct(spec)) return 0;

  plan_cost cost;
  direct_cost_of_algorithm(spec, &cost);
  const uint64_t segment_bytes = segment_bytes_of(context, spec->collective, request.size);
  const estimate direct = estimate_call(model, &cost, PROTOCOL_BULK, segment_bytes, context->blocks);
  if (is_one_shot_allreduce)
    return request.where == OUT_OF_PLACE && direct.is_direct && context->ranks <= MAX_DIRECT_TERMS ? direct.ns : 0;

  const double meeting_ns = model->start + 2 * (double)request.size / model->rank_rate[PROTOCOL_BULK];
  return direct.ns + (request.ends_in_norm ? meeting_ns : 0);
}

algorithm_spec builtin_direct_spec(const selection_context *context, algorithm_spec staged, direct_request request) {
  algorithm_spec best = staged, tried = staged;
  double best_ns = 0;
  for (tried.algorithm = 0; tried.algorithm < ALGORITHM_COUNT; tried.algorithm++) {
    if (!builtin_is_candidate(context, tried.collective, tried.algorithm)) continue;

    const double ns = predicted_direct_ns(context, &tried, request);
    if (ns > 0 && (best_ns == 0 || ns < best_ns)) {
      best = tried;
      best_ns = ns;
    }
  }
  return best;
}

bool builtin_suits_switch(const selection_context *context, collective kind, uint64_t size) {
  if (algorithm_in_switch(kind) == ALGORITHM_COUNT || context->ranks > MAX_ALL_PAIRS_RANKS) return false;
  return !fastest(context, start_spec(context, kind, ALGORITHM_COUNT, 0), size).packets;
}

algorithm_spec builtin_in_switch(const selection_context *context, collective kind, uint64_t size) {
  algorithm_spec spec = start_spec(context, kind, algorithm_in_switch(kind), 0);
  spec.in_switch = true;
  spec.lanes = lanes_as_written(context, size);
  return spec;
}

static algorithm plainest_algorithm(collective kind) {
  if (algorithm_applies(kind, ALGORITHM_TREE)) return ALGORITHM_TREE;
  if (algorithm_applies(kind, ALGORITHM_RING)) return ALGORITHM_RING;

  algorithm first = 0;
  while (!algorithm_applies(kind, first)) first++;
  return first;
}

algorithm_spec builtin_example(uint32_t ranks, collective kind, uint32_t root) {
  return (algorithm_spec){
      .collective = kind, .algorithm = plainest_algorithm(kind), .ranks = ranks, .root = root, .lanes = 1};
}
