/* Each rank has one move in each tree that it is part of, or in an allreduce one on the way up and one on the way down.
 * All ranks take their moves level by level, and within a level in the order of the trees. So the messages of each link
 * are received in the order in which they are sent. */
#include <stdlib.h>

#include "compiler-tools/generate/builder.h"
#include "compiler-tools/synthesise/forest.h"

/* A rank's move in one copy of a tree. */
typedef struct {
  uint32_t level;
  uint32_t tree, shift; /* the copy has each rank so much further on */
  bool goes_up;
} visit;

typedef struct {
  builder *builder;
  const forest *forest;
  const tree *tree;
  uint32_t shift;
  uint32_t own; /* the present rank, as the tree that was copied numbers it */
} tree_copy;

static uint32_t real_rank_in(const tree_copy *in, uint32_t rank) { return (rank + in->shift) % in->builder->ranks; }
static bool is_root(const tree_copy *in) { return in->own == in->tree->root; }
static location parent_in(const tree_copy *in) { return message(real_rank_in(in, in->tree->parents[in->own])); }

static void each_child(const tree_copy *in, operand_adder *add) {
  for (uint32_t rank = 0; rank < in->builder->ranks; rank++)
    if (in->tree->parents[rank] == in->own) add(in->builder, message(real_rank_in(in, rank)));
}

/* The tree's chunk in a buffer. If that has a segment for each rank, it lies in the one of `owner`. */
static uint32_t chunk_in(const tree_copy *in, bool is_wide, uint32_t owner) {
  const forest_spec *spec = &in->forest->spec;
  uint32_t segment = is_wide ? real_rank_in(in, owner) : 0;
  if (spec->collective == COLLECTIVE_ALLREDUCE) segment = in->shift / in->forest->table->period;
  return segment * spec->chunks + in->tree->chunk;
}

static location input_in(const tree_copy *in) {
  const uint32_t owner = in->tree->leaf == NONE ? in->tree->root : in->tree->leaf;
  return input(chunk_in(in, collectives[in->forest->spec.collective].wide_input, owner));
}

static location output_in(const tree_copy *in) {
  return output(chunk_in(in, collectives[in->forest->spec.collective].wide_output, in->tree->root));
}

/* The root of an allreduce hands its sum down in the same move. */
static void sum_upward(const tree_copy *in) {
  from(in->builder, input_in(in));
  each_child(in, from);
  to(in->builder, is_root(in) ? output_in(in) : parent_in(in));
  if (is_root(in) && in->forest->spec.collective == COLLECTIVE_ALLREDUCE) each_child(in, to);
  emit(in->builder, 1);
}

static void hand_downward(const tree_copy *in) {
  from(in->builder, is_root(in) ? input_in(in) : parent_in(in));
  if (in->tree->leaf == NONE || in->tree->leaf == in->own) to(in->builder, output_in(in));
  each_child(in, to);
  emit(in->builder, 1);
}

static tree_copy copy_of(builder *state, uint32_t index, uint32_t shift) {
  const forest *source = state->context;
  return (tree_copy){.builder = state,
                     .forest = source,
                     .tree = &source->trees.at[index],
                     .shift = shift,
                     .own = (state->rank + state->ranks - shift) % state->ranks};
}

static uint32_t hops_from_root(const tree *in, uint32_t rank) {
  uint32_t hops = 0;
  for (; in->parents[rank] != NO_PARENT; rank = in->parents[rank]) hops++;
  return hops;
}

typedef VECTOR(visit) visit_list;

/* The roots are at level `ranks`, which is more than any depth. */
static status add_visits(builder *state, arena *work, uint32_t index, uint32_t shift, visit_list *visits) {
  const tree_copy in = copy_of(state, index, shift);
  if (!is_root(&in) && in.tree->parents[in.own] == NO_PARENT) return OK;

  const flow_direction direction = direction_of(in.forest->spec.collective);
  const uint32_t depth = hops_from_root(in.tree, in.own);
  if (direction != FLOW_DOWN)
    TRY(VECTOR_PUSH(work, *visits,
                    (visit){.level = state->ranks - depth, .tree = index, .shift = shift, .goes_up = true}));
  if (direction == FLOW_UP || (direction == FLOW_BOTH && is_root(&in))) return OK;
  return VECTOR_PUSH(work, *visits, (visit){.level = state->ranks + depth, .tree = index, .shift = shift});
}

static int compare_visits(const void *left, const void *right) {
  const visit *first = left, *second = right;
  if (first->level != second->level) return compare_u64(first->level, second->level);
  return compare_u64(pair_key(first->tree, first->shift), pair_key(second->tree, second->shift));
}

static status write_visits(builder *state, arena *work) {
  const forest *source = state->context;
  visit_list visits = {0};
  for (uint32_t index = 0; index < source->trees.count; index++)
    for (uint32_t shift = 0; shift < state->ranks; shift += source->table->period)
      TRY(add_visits(state, work, index, shift, &visits));
  VECTOR_SORT(visits, compare_visits);

  VECTOR_EACH (each, visits) {
    const tree_copy in = copy_of(state, each->tree, each->shift);
    (each->goes_up ? sum_upward : hand_downward)(&in);
  }
  return state->failure;
}

static void write_rank(builder *state) {
  const uint32_t own_segment = state->rank * state->chunks;
  if (state->spec->collective == COLLECTIVE_ALLTOALL)
    copy(state, input(own_segment), output(own_segment), state->chunks);

  arena work = {0};
  state->failure = write_visits(state, &work);
  arena_free(&work);
}

status forest_write_plan(const forest *source, plan *result) {
  const forest_spec *spec = &source->spec;
  const uint32_t copies = source->table->ranks / source->table->period;
  const algorithm_spec header = {.collective = spec->collective, .ranks = source->table->ranks, .lanes = 1};
  const rank_writer writer = {.name = "synthesised",
                              .chunks = spec->collective == COLLECTIVE_ALLREDUCE ? spec->chunks * copies : spec->chunks,
                              .write_rank = write_rank,
                              .context = source};
  return generate_by(&header, writer, result);
}
