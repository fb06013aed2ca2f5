#include <math.h>

#include "compiler-tools/draw/draw.h"

static uint64_t place_key(place where) { return pair_key(where.step, where.inner); }

uint32_t scene_step_at(const scene *c, place where) {
  return where.step == NONE ? NONE : map_get(&c->steps_by_place, pair_key(where.rank, where.lane), place_key(where));
}

static void mark_place(scene *c, place where, uint32_t mark) {
  uint32_t index = scene_step_at(c, where);
  if (index != NONE) c->bars[index].marks |= mark;
}

static status mark_faults(scene *c) {
  const plan *p = &c->checked->plan;
  for (uint32_t i = 0; c->checked->diagnostics.list.count && i < p->steps.count; i++) {
    uint32_t *known;
    place where = p->steps.at[i].place;
    TRY(map_slot(&c->memory, &c->steps_by_place, pair_key(where.rank, where.lane), place_key(where), &known));
    *known = min_u32(*known, i);
  }
  VECTOR_EACH (entry, c->checked->diagnostics.list) {
    uint32_t mark = entry->severity == SEVERITY_ERROR ? MARK_FAULT : MARK_WARNING;
    mark_place(c, entry->place, mark);
    VECTOR_EACH (r, entry->remarks) mark_place(c, r->place, mark);
    VECTOR_EACH (twin, entry->twins) mark_place(c, *twin, mark);
  }
  return OK;
}

static status lay_out_bars(scene *c) {
  const plan *p = &c->checked->plan;
  const simulation *s = c->simulation;
  double *lane_ends, width = fmax(s->us / 20, 0.1);
  TRY(ARENA_NEW(&c->memory, c->bars, p->steps.count));
  TRY(ARENA_NEW(&c->memory, lane_ends, p->lanes.count));
  c->end = fmax(s->us, 1e-3);
  for (uint32_t i = 0; i < p->steps.count; i++) {
    double *lane_end = &lane_ends[p->steps.at[i].lane];
    c->bars[i] = s->times[i].end < 0 ? (bar){*lane_end + width / 8, *lane_end + width, MARK_STUCK}
                                     : (bar){s->times[i].start, s->times[i].end, 0};
    *lane_end = fmax(*lane_end, c->bars[i].end);
    c->end = fmax(c->end, *lane_end);
  }
  for (uint32_t i = c->checked->stuck ? NONE : s->last_step; i != NONE; i = s->times[i].cause)
    c->bars[i].marks |= MARK_CRITICAL, c->critical_steps++;
  return OK;
}

static status lay_out_rows(scene *c) {
  const plan *p = &c->checked->plan;
  uint32_t *next;
  TRY(ARENA_NEW(&c->memory, c->rows, p->lanes.count));
  TRY(ARENA_NEW(&c->memory, next, (size_t)p->ranks + 1));
  VECTOR_EACH (l, p->lanes) next[l->rank + 1]++;
  for (uint32_t rank = 0; rank < p->ranks; rank++) next[rank + 1] += next[rank];
  for (uint32_t l = 0; l < p->lanes.count; l++) c->rows[l] = next[p->lanes.at[l].rank]++;
  return OK;
}

static status add_up_traffic(scene *c) {
  const plan *p = &c->checked->plan;
  map pairs = {0};
  VECTOR_EACH (s, p->steps) {
    for (uint32_t i = 0; s->cells && i < step_operand_count(s); i++) {
      uint32_t own = step_rank(p, s), other = step_operand(p, s, i)->rank, *known;
      traffic added = {i < s->sources ? other : own, i < s->sources ? own : other, 0};
      if (own == other) continue;
      TRY(map_slot(&c->memory, &pairs, added.from, added.to, &known));
      if (*known == NONE) *known = c->traffic.count;
      if (*known == c->traffic.count) TRY(VECTOR_PUSH(&c->memory, c->traffic, added));
      c->traffic.at[*known].bytes += step_bytes(c->simulation, s);
    }
  }
  return OK;
}

status scene_build(const checked_plan *checked, const simulation *s, double size, scene *result) {
  *result = (scene){.checked = checked, .simulation = s, .size = size};
  TRY(lay_out_bars(result));
  TRY(lay_out_rows(result));
  TRY(mark_faults(result));
  return add_up_traffic(result);
}
