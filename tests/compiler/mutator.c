#include "tests/compiler/mutator.h"

uint32_t draw(uint64_t *seed, uint32_t limit) {
  *seed = hash_next(*seed, 0);
  return (uint32_t)(*seed % limit);
}

static bool is_lowered(const plan *changed) { return changed->calls == CALLS_BY_CREDITS; }
static step *any_step(plan *changed, uint64_t *seed) { return &changed->steps.at[draw(seed, changed->steps.count)]; }

static operand *any_operand(plan *changed, uint64_t *seed) {
  return &changed->operands.at[draw(seed, changed->operands.count)];
}

static edge *any_edge(plan *changed, uint64_t *seed) {
  return changed->edges.count ? &changed->edges.at[draw(seed, changed->edges.count)] : NULL;
}

/* Each mutation returns false if what it has drawn gives it nothing to change. */

static bool change_chunk(plan *changed, uint64_t *seed) {
  operand *named = any_operand(changed, seed);
  if (named->buffer == BUFFER_MESSAGES) return false;
  const uint32_t before = named->cell;
  named->cell = draw(seed, buffer_cells(changed, 0, named->buffer));
  return named->cell != before;
}

static bool change_buffer(plan *changed, uint64_t *seed) {
  operand *named = any_operand(changed, seed);
  const buffer_kind buffer = draw(seed, BUFFER_SCRATCH + 1);
  if (buffer == named->buffer || !buffer_cells(changed, 0, buffer)) return false;
  *named = (operand){.cell = draw(seed, buffer_cells(changed, 0, buffer)), .buffer = buffer};
  return true;
}

static bool change_peer(plan *changed, uint64_t *seed) {
  operand *named = any_operand(changed, seed);
  const operand before = *named;
  if (named->buffer == BUFFER_MESSAGES) named->link = draw(seed, changed->links.count);
  if (named->buffer == BUFFER_SCRATCH && is_lowered(changed)) named->rank = draw(seed, changed->ranks);
  return named->link != before.link || named->rank != before.rank;
}

/* Both ends of the link follow, so it stays matched. */
static bool change_link(plan *changed, uint64_t *seed) {
  if (!changed->links.count) return false;
  link_ends *ends = &changed->links.at[draw(seed, changed->links.count)];
  const uint32_t before = ends->sender;
  ends->sender = draw(seed, changed->ranks);
  return ends->sender != before;
}

static bool drop_operand(plan *changed, uint64_t *seed) {
  step *move = any_step(changed, seed);
  if (move->sources > 1 && draw(seed, 2)) {
    move->first_operand++;
    move->sources--;
    return true;
  }
  if (!move->destinations) return false;
  move->destinations--;
  return true;
}

static bool repeat_source(plan *changed, uint64_t *seed) {
  const step *move = any_step(changed, seed);
  if (move->sources < 2) return false;
  *step_operand(changed, move, 0) = *step_operand(changed, move, 1 + draw(seed, move->sources - 1U));
  return true;
}

static uint32_t after_swap(uint32_t index, uint32_t first, uint32_t second) {
  if (index == first) return second;
  return index == second ? first : index;
}

/* The steps keep their edges. */
static bool swap_steps(plan *changed, uint64_t *seed) {
  enum { MAX_DISTANCE = 6 };
  const uint32_t first = draw(seed, changed->steps.count);
  const uint32_t second = first + 1 + draw(seed, MAX_DISTANCE);
  if (second >= changed->steps.count) return false;

  const step held = changed->steps.at[first];
  changed->steps.at[first] = changed->steps.at[second];
  changed->steps.at[second] = held;
  VECTOR_EACH (order, changed->edges) {
    order->from = after_swap(order->from, first, second);
    order->to = after_swap(order->to, first, second);
  }
  return true;
}

static bool change_lane(plan *changed, uint64_t *seed) {
  step *moved = any_step(changed, seed);
  const uint32_t before = moved->lane;
  moved->lane = draw(seed, changed->lanes.count);
  return moved->lane != before;
}

static bool drop_edge(plan *changed, uint64_t *seed) {
  edge *order = any_edge(changed, seed);
  if (order) VECTOR_REMOVE(changed->edges, order);
  return order != NULL;
}

static bool change_edge_offset(plan *changed, uint64_t *seed) {
  edge *order = any_edge(changed, seed);
  if (order) order->offset = (uint16_t)((order->offset + 1 + draw(seed, changed->ranks - 1)) % changed->ranks);
  return order != NULL;
}

static bool change_edge_end(plan *changed, uint64_t *seed) {
  edge *order = any_edge(changed, seed);
  if (!order) return false;
  uint32_t *end = draw(seed, 2) ? &order->from : &order->to;
  const uint32_t before = *end;
  *end = draw(seed, changed->steps.count);
  return *end != before;
}

static bool drop_fence(plan *changed, uint64_t *seed) {
  edge *order = any_edge(changed, seed);
  if (order) order->weakness = WEAK_UNFENCED;
  return order != NULL;
}

static bool change_credit(plan *changed, uint64_t *seed) {
  if (!changed->credits.count) return false;
  rank_pair *credit = &changed->credits.at[draw(seed, changed->credits.count)];
  const uint32_t before = credit->peer;
  credit->peer = draw(seed, changed->ranks);
  return credit->peer != before;
}

void mutate(plan *changed, uint64_t *seed) {
  static bool (*const mutations[])(plan *, uint64_t *) = {
      change_chunk, change_buffer, change_peer,        change_link,     drop_operand, repeat_source, swap_steps,
      change_lane,  drop_edge,     change_edge_offset, change_edge_end, drop_fence,   change_credit};
  bool has_changed = false;
  while (!has_changed) has_changed = mutations[draw(seed, COUNT_OF(mutations))](changed, seed);
}
