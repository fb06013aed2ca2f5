/* Only the arenas have multicast addresses. So a switch step whose operands lie elsewhere gets fresh scratch at one
 * place on all ranks, which the operands' owners fill and empty. complete_order gives those copies their edges.
 *
 * Right beside their step, the copies would make the ranks take turns: each would have to empty its scratch of one
 * rank's sum before it could fill it for the next. So they go to the start and the end of the plan where they can. */
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/ir/switch_steps.h"
#include "compiler-tools/lower/lower.h"

/* A copy waits at the end of the plan's steps until all have been made. */
typedef struct {
  uint32_t before; /* the step in front of which it belongs */
  uint32_t step;
} insertion;

typedef struct {
  lowering *lowering;
  plan *plan;
  uint32_t old_steps;
  map first_writes, last_accesses; /* by rank and buffer, and by cell: the step */
  VECTOR(insertion) insertions;
} stager;

static status note_access(stager *stager, uint32_t index, operand named, bool writes) {
  arena *memory = &stager->lowering->memory;
  const uint64_t buffer = pair_key(named.rank, named.buffer);
  for (uint32_t cell = named.cell; cell < named.cell + stager->plan->steps.at[index].cells; cell++) {
    uint32_t *known;
    TRY(map_slot(memory, &stager->last_accesses, buffer, cell, &known));
    *known = index;
    if (!writes) continue;

    TRY(map_slot(memory, &stager->first_writes, buffer, cell, &known));
    *known = min_u32(*known, index);
  }
  return OK;
}

static status note_accesses(stager *stager) {
  for (uint32_t index = 0; index < stager->old_steps; index++) {
    const step *step = &stager->plan->steps.at[index];
    for (uint32_t i = 0; i < step_operand_count(step); i++)
      TRY(note_access(stager, index, *step_operand(stager->plan, step, i), i >= step->sources));
  }
  return OK;
}

/* A source that no earlier step writes is copied right after the ENTER steps. */
static uint32_t place_for_filling(const stager *stager, uint32_t index, operand source) {
  for (uint32_t k = 0; k < stager->plan->steps.at[index].cells; k++)
    if (map_get(&stager->first_writes, pair_key(source.rank, source.buffer), source.cell + k) < index) return index;
  return stager->plan->ranks;
}

/* A destination that no later step touches is written right before the lanes' closing steps. */
static uint32_t place_for_emptying(const stager *stager, uint32_t index, operand destination) {
  const uint64_t buffer = pair_key(destination.rank, destination.buffer);
  for (uint32_t k = 0; k < stager->plan->steps.at[index].cells; k++)
    if (map_get(&stager->last_accesses, buffer, destination.cell + k) > index) return index + 1;
  return stager->old_steps - stager->plan->lanes.count;
}

/* Gives the first cell of new scratch that has the same place on all ranks. It starts at the same position within a
 * chunk as the step's operands. */
static uint32_t reserve_on_all_ranks(plan *plan, const step *step) {
  uint32_t first_chunk = 0;
  for (uint32_t rank = 0; rank < plan->ranks; rank++)
    first_chunk = max_u32(first_chunk, plan->buffers[rank].chunks[BUFFER_SCRATCH]);

  const uint32_t within = step_operand(plan, step, 0)->cell % plan->chunk_cells;
  const uint32_t chunks = (uint32_t)divide_up(within + step->cells, plan->chunk_cells);
  for (uint32_t rank = 0; rank < plan->ranks; rank++) plan->buffers[rank].chunks[BUFFER_SCRATCH] = first_chunk + chunks;
  return first_chunk * plan->chunk_cells + within;
}

/* Adds a copy that a rank makes within its own memory, on behalf of a step. */
static status add_copy(stager *stager, const step *served, operand from, operand to, uint32_t before) {
  plan *plan = stager->plan;
  const place where = from.rank == step_rank(plan, served) ? served->place : place_of_rank(from.rank);
  step copy = step_new(STEP_MOVE, partner_lane(stager->lowering, served, from.rank), where);
  copy.sources = copy.destinations = 1;
  copy.cells = served->cells;

  const insertion added = {.before = before, .step = plan->steps.count};
  TRY(VECTOR_PUSH(&stager->lowering->memory, stager->insertions, added));
  return plan_add_step(plan, copy, (operand[]){from, to});
}

/* Replaces one of a step's operands by scratch on the same rank. */
static status stage_operand(stager *stager, uint32_t index, uint32_t position, uint32_t cell) {
  const step served = stager->plan->steps.at[index];
  const operand named = *step_operand(stager->plan, &served, position);
  const operand staged = {.rank = named.rank, .cell = cell, .buffer = BUFFER_SCRATCH};
  *step_operand(stager->plan, &served, position) = staged;

  if (position < served.sources)
    return add_copy(stager, &served, named, staged, place_for_filling(stager, index, named));
  return add_copy(stager, &served, staged, named, place_for_emptying(stager, index, named));
}

/* Both sides share the new scratch, so a sum replaces its terms. */
static status stage_step(stager *stager, uint32_t index) {
  const step served = stager->plan->steps.at[index];
  const bool keeps_sources = is_one_access(stager->plan, &served, SWITCH_LOAD);
  const bool keeps_destinations = is_one_access(stager->plan, &served, SWITCH_STORE);
  if (keeps_sources && keeps_destinations) return OK;

  const uint32_t cell = reserve_on_all_ranks(stager->plan, &served);
  for (uint32_t i = 0; i < step_operand_count(&served); i++)
    if (i < served.sources ? !keeps_sources : !keeps_destinations) TRY(stage_operand(stager, index, i, cell));
  return OK;
}

static int compare_insertions(const void *left, const void *right) {
  const insertion *first = left, *second = right;
  return compare_u64(pair_key(first->before, first->step), pair_key(second->before, second->step));
}

static status insert_copies(stager *stager) {
  plan *plan = stager->plan;
  step *unsorted;
  uint32_t *new_index;
  TRY(ARENA_NEW(&stager->lowering->memory, unsorted, plan->steps.count));
  TRY(ARENA_NEW(&stager->lowering->memory, new_index, stager->old_steps));
  memcpy(unsorted, plan->steps.at, plan->steps.count * sizeof *unsorted);
  VECTOR_SORT(stager->insertions, compare_insertions);

  uint32_t inserted = 0;
  for (uint32_t index = 0; index < stager->old_steps; index++) {
    for (; inserted < stager->insertions.count && stager->insertions.at[inserted].before == index; inserted++)
      plan->steps.at[index + inserted] = unsorted[stager->insertions.at[inserted].step];
    new_index[index] = index + inserted;
    plan->steps.at[new_index[index]] = unsorted[index];
  }

  VECTOR_EACH (order, plan->edges) {
    order->from = new_index[order->from];
    order->to = new_index[order->to];
  }
  return OK;
}

status stage_switch(lowering *lowering) {
  stager stager = {.lowering = lowering, .plan = lowering->plan, .old_steps = lowering->plan->steps.count};
  TRY(note_accesses(&stager));

  for (uint32_t index = 0; index < stager.old_steps; index++)
    if (stager.plan->steps.at[index].in_switch) TRY(stage_step(&stager, index));
  return insert_copies(&stager);
}
