#include "compiler-tools/synthesise/synthesise.h"

#include <math.h>
#include <stdlib.h>

#include "compiler-tools/export/export.h"
#include "compiler-tools/simulate/built_ins.h"
#include "support/progress.h"

/* A good number of chunks makes the rate of each busy wire a whole number of trees, so it is often no power of two. */
static const uint32_t chunk_counts[] = {1,  2,  3,  4,  5,  6,  7,  8,  10, 12, 14, 16,
                                        20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128};

enum {
  MAX_EDGES = 1 << 17,          /* of all trees and their copies, beyond which a plan takes long to compile */
  EFFORT_OF_FOREST = 40 << 20,  /* in looks at the price of a hop */
  FEW_TRIES = 10,               /* where that allows fewer, each try has twice the chunks of the last */
  EFFORT_OF_SEARCH = 200 << 20, /* for all numbers of chunks together */
};

/* Ways to weigh depth against load. In the first, depth only breaks ties, and in the last, load does. */
static const forest_weights ANY_DEPTH = {.depth_price = 0.02, .steepness = 80};
static const forest_weights MODERATE_DEPTH = {.depth_price = 0.3, .steepness = 80};
static const forest_weights LOW_DEPTH = {.depth_price = 2, .steepness = 80};
static const forest_weights LEAST_DEPTH = {.depth_price = 5, .steepness = 1};

/* More chunks make a larger plan with more moves, and must lessen the load by this factor. */
static const double WORTHWHILE_GAIN = 1.01;
/* A forest with few chunks is kept for smaller calls, if its load is within this factor of the bound. */
static const double FAIR_RATIO = 1.09;

static uint64_t edges_with(const synthesiser *self, uint32_t chunks) {
  const uint64_t ranks = self->table.ranks;
  if (has_share_for_each_rank(self->goal.collective)) return chunks * ranks * (ranks - 1);
  return chunks * (ranks / self->table.period) * (ranks - 1) * (self->goal.collective == COLLECTIVE_ALLREDUCE ? 2 : 1);
}

static status pack(const synthesiser *self, uint32_t chunks, forest_weights weights, forest *result) {
  const forest_spec spec = {.collective = self->goal.collective,
                            .root = self->goal.root,
                            .chunks = chunks,
                            .weights = weights,
                            .us_per_byte = self->bound.us_per_byte,
                            .effort = EFFORT_OF_FOREST};
  return forest_pack(&self->table, spec, result);
}

static bool is_near_bound(const synthesiser *self, const forest *packed) {
  return packed->us_per_byte <= self->bound.us_per_byte * WORTHWHILE_GAIN;
}

static forest *next_forest(synthesiser *self) { return &self->forests[self->forest_count++].forest; }

/* Tries more and more chunks, and leaves the best forest as the last candidate. `fair_chunks` gets the fewest with
 * which the load is fair. If one chunk is some factor from that, fewer chunks than the factor cannot reach it. */
static status search_chunks(synthesiser *self, uint32_t *fair_chunks) {
  forest *best = next_forest(self);
  best->us_per_byte = INFINITY;
  uint64_t effort = 0;
  double useful_chunks = 1;

  for (uint32_t i = 0; i < COUNT_OF(chunk_counts); i++) {
    const uint32_t chunks = chunk_counts[i];
    if (i > 0 && (is_near_bound(self, best) || effort > EFFORT_OF_SEARCH || edges_with(self, chunks) > MAX_EDGES))
      break;
    if (chunks < useful_chunks) continue;
    progress_tell("packing trees", i, COUNT_OF(chunk_counts));

    forest tried;
    status packed = pack(self, chunks, MODERATE_DEPTH, &tried);
    effort += tried.effort;
    if (i == 0) useful_chunks = tried.us_per_byte / self->bound.us_per_byte / FAIR_RATIO;
    if (tried.effort > EFFORT_OF_SEARCH / FEW_TRIES) useful_chunks = fmax(useful_chunks, 2 * chunks);
    if (tried.us_per_byte <= self->bound.us_per_byte * FAIR_RATIO) *fair_chunks = min_u32(*fair_chunks, chunks);

    bool is_better = packed == OK && tried.us_per_byte * WORTHWHILE_GAIN < best->us_per_byte;
    arena_free(is_better ? &best->memory : &tried.memory);
    if (is_better) *best = tried;
    TRY(packed);
  }
  return OK;
}

static status pack_forests(synthesiser *self) {
  uint32_t fair_chunks = NONE;
  TRY(search_chunks(self, &fair_chunks));
  const forest *best = &self->forests[0].forest;
  const uint32_t best_chunks = best->spec.chunks;

  if (!is_near_bound(self, best)) TRY(pack(self, best_chunks, ANY_DEPTH, next_forest(self)));
  TRY(pack(self, best_chunks, LOW_DEPTH, next_forest(self)));
  if (fair_chunks < best_chunks) {
    TRY(pack(self, fair_chunks, MODERATE_DEPTH, next_forest(self)));
    TRY(pack(self, fair_chunks, LOW_DEPTH, next_forest(self)));
  }

  if (min_u32(fair_chunks, best_chunks) > 1) TRY(pack(self, 1, MODERATE_DEPTH, next_forest(self)));
  return pack(self, 1, LEAST_DEPTH, next_forest(self));
}

static void list_built_ins(synthesiser *self) {
  const topology *topology = self->goal.topology;
  algorithm_spec wanted = {.collective = self->goal.collective,
                           .ranks = topology->ranks,
                           .root = self->goal.root,
                           .lanes = 1,
                           .host_ranks = square_host_ranks(topology->ranks)};

  for (wanted.algorithm = 0; wanted.algorithm < ALGORITHM_COUNT; wanted.algorithm++) {
    algorithm_spec placed = algorithm_on_hosts(wanted, topology->host_ranks);
    if (!is_worth_comparing(&placed)) continue;
    self->built_ins[self->built_in_count++].spec = placed;

    placed.chains = placed.algorithm == ALGORITHM_HIERARCHICAL && has_root(placed.collective);
    if (placed.chains) self->built_ins[self->built_in_count++].spec = placed;
  }
}

static status check_goal(synthesis_goal goal) {
  if (!can_synthesise(goal.collective))
    return FAIL(ERROR_ARGUMENT,
                "plans are synthesised for allreduce, allgather, reducescatter, alltoall, broadcast and reduce");
  if (goal.root >= goal.topology->ranks)
    return FAIL(ERROR_ARGUMENT, "root %u is not among the %u ranks", goal.root, goal.topology->ranks);
  return OK;
}

status synthesiser_open(synthesiser *self, synthesis_goal goal) {
  *self = (synthesiser){.goal = goal};
  TRY(check_goal(goal));
  list_built_ins(self);

  const bool is_rooted = has_root(goal.collective);
  TRY(hop_table_build(&self->memory, goal.topology, direction_of(goal.collective), !is_rooted, &self->table));
  TRY(bound_find(goal.topology, goal.collective, is_rooted ? goal.root : NONE, &self->bound));
  return goal.topology->ranks > 1 ? pack_forests(self) : OK;
}

static void free_candidates(candidate *candidates, uint32_t count) {
  for (candidate *each = candidates; each < candidates + count; each++) {
    prediction_free(&each->prediction);
    check_free(&each->checked);
    arena_free(&each->forest.memory);
  }
}

void synthesiser_close(synthesiser *self) {
  free_candidates(self->forests, self->forest_count);
  free_candidates(self->built_ins, self->built_in_count);
  arena_free(&self->memory);
}

static status write_as_moves(const forest *source, char **text, size_t *size) {
  checked_plan built = {0};
  status result = forest_write_plan(source, &built.plan);
  if (result == OK) result = check_built(&built);
  if (result == OK) result = require_runnable(&built);
  if (result == OK)
    result = export_plan(&built, (export_options){.as_moves = true, .where = NONE, .peer = NONE}, text, size);
  check_free(&built);
  return result;
}

/* A forest's plan is read from its text, as the user's will be, since the order of the moves decides their lanes. */
static status make_plan(candidate *made) {
  if (!made->forest.table) return check_algorithm(&made->spec, &made->checked);

  char *text = NULL;
  size_t size = 0;
  status result = write_as_moves(&made->forest, &text, &size);
  if (result == OK) result = check_text("<synthesised>", (bytes){text, size}, &made->checked);
  check_drop_source(&made->checked);
  free(text);
  return result;
}

/* Makes the candidate's plan, the first time. One that passes a limit takes forever. */
static status predict(const synthesiser *self, candidate *timed, double size, timed_plan *result) {
  *result = (timed_plan){.us = INFINITY, .busiest_wire = NONE};
  if (!timed->is_made) {
    status made = make_plan(timed);
    if (made == OK) made = require_runnable(&timed->checked);
    if (made != ERROR_LIMIT) TRY(made);
    timed->is_made = true;
    timed->is_too_large = made != OK;
    timed->prediction = prediction_of(&timed->checked, self->goal.topology, self->goal.setup);
  }
  if (timed->is_too_large) return OK;

  const simulation *simulated = &timed->prediction.simulation;
  TRY(prediction_run(&timed->prediction, size));
  *result = (timed_plan){.plan = &timed->checked, .us = simulated->us, .busiest_wire = busiest_wire(simulated)};
  if (result->busiest_wire != NONE) result->busy_us = simulated->wires[result->busiest_wire].busy;
  prediction_free(&timed->prediction);
  return OK;
}

static status choose_built_in(synthesiser *self, double size, timed_plan *fastest) {
  *fastest = (timed_plan){.us = INFINITY};
  for (uint32_t i = 0; i < self->built_in_count; i++) {
    timed_plan timed;
    progress_tell("timing the built-in plans", i, self->built_in_count);
    TRY(predict(self, &self->built_ins[i], size, &timed));
    if (timed.us < fastest->us) *fastest = timed;
  }
  return OK;
}

/* The load of a wire is certain, and the rest of a predicted time rests on estimates. So the load counts twice. */
static double score_of(double us, double busy_us) { return us + busy_us; }

status synthesiser_choose(synthesiser *self, double size, synthesis *result) {
  *result = (synthesis){.bound_us = bound_us(self->bound, size)};
  TRY(choose_built_in(self, size, &result->built_in));
  timed_plan *chosen = &result->chosen;
  *chosen = result->built_in;

  for (uint32_t i = 0; i < self->forest_count; i++) {
    /* A forest whose wires alone take too long is not even made into a plan. */
    const double least_us = self->forests[i].forest.us_per_byte * size;
    if (score_of(least_us, least_us) >= score_of(chosen->us, chosen->busy_us)) continue;

    timed_plan timed;
    progress_tell("timing the synthesised plans", i, self->forest_count);
    TRY(predict(self, &self->forests[i], size, &timed));
    bool is_better = score_of(timed.us, timed.busy_us) < score_of(chosen->us, chosen->busy_us);
    if (is_better && timed.us < result->built_in.us) *chosen = timed;
  }
  return chosen->plan ? OK : FAIL(ERROR_LIMIT, "no plan stays within the limits");
}
