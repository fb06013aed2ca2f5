#include "compiler-tools/ir/plan.h"

#include <string.h>

const char *const placement_names[PLACEMENTS] = {[OUT_OF_PLACE] = "out-of-place", [IN_PLACE] = "in-place"};

status plan_start(plan *the_plan, const dialect *words) {
  *the_plan = (plan){.dialect = words,
                     .name = "",
                     .place = NOWHERE,
                     .segment_chunks = 1,
                     .count_segments = 1,
                     .max_bytes = UINT64_MAX,
                     .scratch_copies = 1,
                     .chunk_cells = 1};
  return ARENA_NEW(&the_plan->memory, the_plan->cell_starts, 1);
}

void plan_size_user_buffers(plan *plan) {
  const collective_shape *shape = &collectives[plan->collective];
  for (uint32_t rank = 0; rank < plan->ranks; rank++) {
    plan->buffers[rank].chunks[BUFFER_INPUT] = plan->segment_chunks * (shape->wide_input ? plan->ranks : 1);
    plan->buffers[rank].chunks[BUFFER_OUTPUT] = plan->segment_chunks * (shape->wide_output ? plan->ranks : 1);
  }
}

status plan_copy_header(plan *the_plan, const plan *from) {
  *the_plan = (plan){0};
  memcpy(the_plan, from, offsetof(plan, lanes));

  /* What the header points to is copied into an arena of the new plan's own. */
  the_plan->memory = (arena){0};
  TRY(ARENA_NEW(&the_plan->memory, the_plan->buffers, the_plan->ranks));
  TRY(ARENA_NEW(&the_plan->memory, the_plan->cell_starts, the_plan->chunk_cells));
  memcpy(the_plan->buffers, from->buffers, the_plan->ranks * sizeof *the_plan->buffers);
  memcpy(the_plan->cell_starts, from->cell_starts, the_plan->chunk_cells * sizeof *the_plan->cell_starts);
  the_plan->name = arena_print(&the_plan->memory, "%s", from->name);
  return the_plan->name ? OK : ERROR_MEMORY;
}

void plan_free(plan *the_plan) {
  arena_free(&the_plan->memory);
  *the_plan = (plan){0};
}

status plan_link(plan *plan, arena *memory, map *known, link_ends ends, uint32_t *index) {
  uint32_t *slot;
  TRY(map_slot(memory, known, pair_key(ends.sender, ends.receiver), ends.channel, &slot));
  if (*slot == NONE) {
    TRY(VECTOR_PUSH(&plan->memory, plan->links, ends));
    *slot = plan->links.count - 1;
  }
  *index = *slot;
  return OK;
}

status plan_add_step(plan *plan, step added, const operand *operands) {
  if (plan->steps.count >= limit_of(LIMIT_STEPS))
    return FAIL(ERROR_LIMIT, "the plan passes the limit of %u steps", limit_of(LIMIT_STEPS));

  added.first_operand = plan->operands.count;
  for (uint32_t i = 0; operands && i < step_operand_count(&added); i++)
    TRY(VECTOR_PUSH(&plan->memory, plan->operands, operands[i]));
  return VECTOR_PUSH(&plan->memory, plan->steps, added);
}

bool plan_reaches_buffers(const plan *plan) {
  VECTOR_EACH (step, plan->steps)
    for (uint32_t i = 0; i < step_operand_count(step); i++)
      if (is_user_buffer(step_operand(plan, step, i)->buffer) &&
          step_operand(plan, step, i)->rank != step_rank(plan, step))
        return true;
  return false;
}

operand plan_resolve(const plan *plan, placement where, operand named) {
  if (where == OUT_OF_PLACE || !is_user_buffer(named.buffer)) return named;

  /* The input holds the output, except in an allgather or gather. A buffer of one segment lies at its rank's share of a
   * buffer that has one for each rank. */
  const collective_shape *shape = &collectives[plan->collective];
  buffer_kind outer = shape->wide_output && !shape->wide_input ? BUFFER_OUTPUT : BUFFER_INPUT;
  if (named.buffer != outer && shape->wide_input != shape->wide_output)
    named.cell += named.rank * plan->segment_chunks * plan->chunk_cells;
  named.buffer = outer;
  return named;
}

/* A counting sort. Step s is counted in first[s + 2], so that after the sums first[s + 1] is where its edges start.
 * Placing them moves that on to where they end, which is where those of step s + 1 start. */
status plan_incoming_edges(arena *memory, const plan *plan, incoming_edges *incoming) {
  TRY(ARENA_NEW(memory, incoming->first, (size_t)plan->steps.count + 2));
  TRY(ARENA_NEW(memory, incoming->at, plan->edges.count));

  VECTOR_EACH (edge, plan->edges) incoming->first[edge->to + 2]++;
  for (uint32_t i = 0; i < plan->steps.count; i++) incoming->first[i + 2] += incoming->first[i + 1];
  VECTOR_EACH (edge, plan->edges) incoming->at[incoming->first[edge->to + 1]++] = *edge;
  return OK;
}

/* The same counting sort, of steps by their lane. */
status plan_lane_steps(arena *memory, const plan *plan, lane_steps *steps) {
  TRY(ARENA_NEW(memory, steps->first, (size_t)plan->lanes.count + 2));
  TRY(ARENA_NEW(memory, steps->at, plan->steps.count));

  VECTOR_EACH (step, plan->steps) steps->first[step->lane + 2]++;
  for (uint32_t i = 0; i < plan->lanes.count; i++) steps->first[i + 2] += steps->first[i + 1];
  VECTOR_EACH (step, plan->steps) steps->at[steps->first[step->lane + 1]++] = (uint32_t)(step - plan->steps.at);
  return OK;
}

static const char *placements_served(const plan *plan) {
  if (!plan->serves[OUT_OF_PLACE]) return "in place";
  return plan->serves[IN_PLACE] ? "in place or out of place" : "out of place";
}

phrase plan_summary(const plan *plan) {
  return phrase_of("%s on %u rank%s, %s", collectives[plan->collective].name, plan->ranks, plan->ranks == 1 ? "" : "s",
                   placements_served(plan));
}

phrase chunk_name(const plan *plan, buffer_kind buffer, uint32_t cell) {
  static const char *const names[BUFFER_KINDS] = {[BUFFER_INPUT] = "i",
                                                  [BUFFER_OUTPUT] = "o",
                                                  [BUFFER_SCRATCH] = "s",
                                                  [BUFFER_PACKETS] = "packet s",
                                                  [BUFFER_MESSAGES] = "message"};
  return phrase_of("%s[%u]", names[buffer], cell / plan->chunk_cells);
}
