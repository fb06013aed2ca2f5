#include "compiler-tools/ir/plan.h"

#include <string.h>

const char *const placement_names[PLACEMENTS] = {[OUT_OF_PLACE] = "out-of-place", [IN_PLACE] = "in-place"};

status plan_start(plan *p, const dialect *words) {
  *p = (plan){.dialect = words,
              .name = "",
              .place = NOWHERE,
              .segment_chunks = 1,
              .count_segments = 1,
              .max_bytes = UINT64_MAX,
              .scratch_copies = 1,
              .chunk_cells = 1};
  return ARENA_NEW(&p->memory, p->cell_starts, 1);
}

status plan_copy_header(plan *p, const plan *from) {
  *p = (plan){0};
  memcpy(p, from, offsetof(plan, lanes));

  /* What the header points to is copied into an arena of the new plan's own. */
  p->memory = (arena){0};
  TRY(ARENA_NEW(&p->memory, p->buffers, p->ranks));
  TRY(ARENA_NEW(&p->memory, p->cell_starts, p->chunk_cells));
  memcpy(p->buffers, from->buffers, p->ranks * sizeof *p->buffers);
  memcpy(p->cell_starts, from->cell_starts, p->chunk_cells * sizeof *p->cell_starts);
  p->name = arena_print(&p->memory, "%s", from->name);
  return p->name ? OK : ERROR_MEMORY;
}

void plan_free(plan *p) {
  arena_free(&p->memory);
  *p = (plan){0};
}

status plan_link(plan *p, arena *memory, map *known, link_ends ends, uint32_t *index) {
  uint32_t *slot;
  TRY(map_slot(memory, known, pair_key(ends.sender, ends.receiver), ends.channel, &slot));
  if (*slot == NONE) {
    TRY(VECTOR_PUSH(&p->memory, p->links, ends));
    *slot = p->links.count - 1;
  }
  *index = *slot;
  return OK;
}

status plan_add_step(plan *p, step added, const operand *operands) {
  if (p->steps.count >= limit_of(LIMIT_STEPS))
    return FAIL(ERROR_LIMIT, "the plan passes the limit of %u steps", limit_of(LIMIT_STEPS));

  added.first_operand = p->operands.count;
  for (uint32_t i = 0; operands && i < step_operand_count(&added); i++)
    TRY(VECTOR_PUSH(&p->memory, p->operands, operands[i]));
  return VECTOR_PUSH(&p->memory, p->steps, added);
}

bool plan_reaches_buffers(const plan *p) {
  VECTOR_EACH (s, p->steps)
    for (uint32_t i = 0; i < step_operand_count(s); i++)
      if (is_user_buffer(step_operand(p, s, i)->buffer) && step_operand(p, s, i)->rank != step_rank(p, s)) return true;
  return false;
}

operand plan_resolve(const plan *p, placement where, operand named) {
  if (where == OUT_OF_PLACE || !is_user_buffer(named.buffer)) return named;

  /* The input holds the output, except in an allgather or gather. A buffer of one segment lies at its rank's share of a
   * buffer that has one for each rank. */
  const collective_shape *shape = &collectives[p->collective];
  buffer_kind outer = shape->wide_output && !shape->wide_input ? BUFFER_OUTPUT : BUFFER_INPUT;
  if (named.buffer != outer && shape->wide_input != shape->wide_output)
    named.cell += named.rank * p->segment_chunks * p->chunk_cells;
  named.buffer = outer;
  return named;
}

/* A counting sort. Step s is counted in first[s + 2], so that after the sums first[s + 1] is where its edges start.
 * Placing them moves that on to where they end, which is where those of step s + 1 start. */
status plan_incoming_edges(arena *memory, const plan *p, incoming_edges *incoming) {
  TRY(ARENA_NEW(memory, incoming->first, (size_t)p->steps.count + 2));
  TRY(ARENA_NEW(memory, incoming->at, p->edges.count));

  VECTOR_EACH (e, p->edges) incoming->first[e->to + 2]++;
  for (uint32_t i = 0; i < p->steps.count; i++) incoming->first[i + 2] += incoming->first[i + 1];
  VECTOR_EACH (e, p->edges) incoming->at[incoming->first[e->to + 1]++] = *e;
  return OK;
}

/* The same counting sort, of steps by their lane. */
status plan_lane_steps(arena *memory, const plan *p, lane_steps *steps) {
  TRY(ARENA_NEW(memory, steps->first, (size_t)p->lanes.count + 2));
  TRY(ARENA_NEW(memory, steps->at, p->steps.count));

  VECTOR_EACH (s, p->steps) steps->first[s->lane + 2]++;
  for (uint32_t i = 0; i < p->lanes.count; i++) steps->first[i + 2] += steps->first[i + 1];
  VECTOR_EACH (s, p->steps) steps->at[steps->first[s->lane + 1]++] = (uint32_t)(s - p->steps.at);
  return OK;
}

static const char *placements_served(const plan *p) {
  if (!p->serves[OUT_OF_PLACE]) return "in place";
  return p->serves[IN_PLACE] ? "in place or out of place" : "out of place";
}

phrase plan_summary(const plan *p) {
  return phrase_of("%s on %u rank%s, %s", collectives[p->collective].name, p->ranks, p->ranks == 1 ? "" : "s",
                   placements_served(p));
}

phrase chunk_name(const plan *p, buffer_kind buffer, uint32_t cell) {
  static const char *const names[BUFFER_KINDS] = {[BUFFER_INPUT] = "i",
                                                  [BUFFER_OUTPUT] = "o",
                                                  [BUFFER_SCRATCH] = "s",
                                                  [BUFFER_PACKETS] = "packet s",
                                                  [BUFFER_MESSAGES] = "message"};
  return phrase_of("%s[%u]", names[buffer], cell / p->chunk_cells);
}
