#include "compiler-tools/simulate/needs.h"

#include <stdlib.h>

#include "compiler-tools/verify/schedule.h"

/* The first write to a cell. */
typedef struct {
  uint32_t step;
  uint32_t operand; /* among all of the plan's, or 0 before any write, since operand 0 is a source */
} cell_write;

/* Adds a need for each write that a step's source waits for. Neighbouring cells of one write give one need. */
static status add_source_needs(arena *memory, const cell_write *writes, uint32_t cells, need wanted, needs *n) {
  for (uint32_t k = 0; k < cells; k++) {
    if (!writes[k].operand || (k > 0 && writes[k - 1].operand == writes[k].operand)) continue;
    wanted.from = writes[k].step;
    wanted.operand = writes[k].operand;
    TRY(VECTOR_PUSH(memory, n->list, wanted));
  }
  return OK;
}

/* A message or a packet is needed from the step that first writes it. A queued step polls nothing. */
static status add_data_needs(arena *memory, arena *work, const checked_plan *c, needs *n) {
  const plan *p = &c->plan;
  cell_map cells;
  cell_write *first_writes;
  TRY(cell_map_build(work, p, OUT_OF_PLACE, &cells));
  TRY(ARENA_NEW(work, first_writes, cells.count));

  for (uint32_t position = 0; position < p->steps.count - c->stuck; position++) {
    uint32_t index = c->order[position];
    const step *s = &p->steps.at[index];
    for (uint32_t i = 0; i < step_operand_count(s); i++) {
      const operand *o = step_operand(p, s, i);
      if (o->buffer != BUFFER_PACKETS && o->buffer != BUFFER_MESSAGES) continue;

      cell_write *writes = &first_writes[cell_of(&cells, o)];
      if (i >= s->sources) {
        for (uint32_t k = 0; k < s->cells; k++)
          if (!writes[k].operand) writes[k] = (cell_write){.step = index, .operand = s->first_operand + i};
      } else if (s->queue == NONE) {
        need wanted = {.to = index, .is_fenced = o->buffer == BUFFER_MESSAGES && !p->messages_as_packets};
        TRY(add_source_needs(memory, writes, s->cells, wanted, n));
      }
    }
  }
  return OK;
}

static int compare_needs(const void *left, const void *right) {
  const need *a = left, *b = right;
  return compare_u64(pair_key(a->from, a->to), pair_key(b->from, b->to));
}

/* The other edges of one call pass only a flag. */
static status add_flag_needs(arena *memory, const plan *p, needs *n) {
  VECTOR_EACH (e, p->edges) {
    if (e->from == NONE || e->calls_back || e->message) continue;
    need flag = {.from = e->from, .to = e->to, .operand = NONE, .is_fenced = !(e->weakness & WEAK_UNFENCED)};
    TRY(VECTOR_PUSH(memory, n->list, flag));
  }
  return OK;
}

static status index_needs(arena *memory, const plan *p, needs *n) {
  VECTOR_SORT(n->list, compare_needs);
  TRY(ARENA_NEW(memory, n->first, (size_t)p->steps.count + 1));
  TRY(ARENA_NEW(memory, n->counts, p->steps.count));
  VECTOR_EACH (each, n->list) {
    n->first[each->from + 1]++;
    n->counts[each->to]++;
  }
  for (uint32_t i = 0; i < p->steps.count; i++) n->first[i + 1] += n->first[i];
  return OK;
}

static status chain_lanes(arena *memory, arena *work, const plan *p, needs *n) {
  uint32_t *last_steps;
  TRY(ARENA_INDICES(memory, n->following, p->steps.count));
  TRY(ARENA_INDICES(work, last_steps, p->lanes.count));
  for (uint32_t index = 0; index < p->steps.count; index++) {
    uint32_t *last = &last_steps[p->steps.at[index].lane];
    if (*last != NONE) {
      n->following[*last] = index;
      n->counts[index]++;
    }
    *last = index;
  }
  return OK;
}

static status find(arena *memory, arena *work, const checked_plan *c, needs *n) {
  const plan *p = &c->plan;
  TRY(add_data_needs(memory, work, c, n));
  TRY(add_flag_needs(memory, p, n));
  TRY(index_needs(memory, p, n));
  TRY(chain_lanes(memory, work, p, n));
  for (uint32_t i = p->steps.count - c->stuck; i < p->steps.count; i++) n->counts[c->order[i]] = NONE;
  return OK;
}

status needs_find(arena *memory, const checked_plan *checked, needs *n) {
  arena work = {0};
  *n = (needs){0};
  status result = find(memory, &work, checked, n);
  arena_free(&work);
  return result;
}
