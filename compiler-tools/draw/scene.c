#include <math.h>

#include "compiler-tools/draw/draw.h"

/* A step that never runs has no time, and is drawn in a slot that is a share of the timeline, after a gap. */
enum { STUCK_SLOTS_IN_TIMELINE = 20, GAPS_IN_SLOT = 8 };
static const double MIN_STUCK_SLOT_US = 0.1, MIN_TIMELINE_US = 1e-3;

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
  if (!c->checked->diagnostics.list.count) return OK;

  for (uint32_t i = 0; i < p->steps.count; i++) {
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
  double *lane_ends;
  TRY(ARENA_NEW(&c->memory, c->bars, p->steps.count));
  TRY(ARENA_NEW(&c->memory, lane_ends, p->lanes.count));

  double slot = fmax(s->us / STUCK_SLOTS_IN_TIMELINE, MIN_STUCK_SLOT_US);
  c->end = fmax(s->us, MIN_TIMELINE_US);
  for (uint32_t i = 0; i < p->steps.count; i++) {
    double *lane_end = &lane_ends[p->steps.at[i].lane];
    if (s->times[i].end < 0)
      c->bars[i] = (bar){.start = *lane_end + slot / GAPS_IN_SLOT, .end = *lane_end + slot, .marks = MARK_STUCK};
    else
      c->bars[i] = (bar){.start = s->times[i].start, .end = s->times[i].end};
    *lane_end = fmax(*lane_end, c->bars[i].end);
    c->end = fmax(c->end, *lane_end);
  }
  return OK;
}

/* A plan that gets stuck has no critical path. */
static void mark_critical_path(scene *c) {
  if (c->checked->stuck) return;
  for (uint32_t i = c->simulation->last_step; i != NONE; i = c->simulation->times[i].cause) {
    c->bars[i].marks |= MARK_CRITICAL;
    c->critical_steps++;
  }
}

/* Sorts the lanes by rank, by counting them. */
static status lay_out_rows(scene *c) {
  const plan *p = &c->checked->plan;
  uint32_t *next;
  TRY(ARENA_NEW(&c->memory, c->rows, p->lanes.count));
  TRY(ARENA_NEW(&c->memory, next, (size_t)p->ranks + 1));
  VECTOR_EACH (l, p->lanes) next[l->rank + 1]++;
  for (uint32_t rank = 0; rank < p->ranks; rank++) next[rank + 1] += next[rank];
  for (uint32_t i = 0; i < p->lanes.count; i++) c->rows[i] = next[p->lanes.at[i].rank]++;
  return OK;
}

static status add_traffic(scene *c, map *pairs, uint32_t from, uint32_t to, double size) {
  uint32_t *known;
  TRY(map_slot(&c->memory, pairs, from, to, &known));
  if (*known == NONE) {
    *known = c->traffic.count;
    TRY(VECTOR_PUSH(&c->memory, c->traffic, (traffic){.from = from, .to = to}));
  }
  c->traffic.at[*known].bytes += size;
  return OK;
}

static status add_up_traffic(scene *c) {
  const plan *p = &c->checked->plan;
  map pairs = {0};
  VECTOR_EACH (s, p->steps) {
    if (!s->cells) continue;
    for (uint32_t i = 0; i < step_operand_count(s); i++) {
      uint32_t own = step_rank(p, s), other = step_operand(p, s, i)->rank;
      bool reads = i < s->sources;
      if (own != other)
        TRY(add_traffic(c, &pairs, reads ? other : own, reads ? own : other, step_bytes(c->simulation, s)));
    }
  }
  return OK;
}

status scene_build(const checked_plan *checked, const simulation *s, double size, scene *result) {
  *result = (scene){.checked = checked, .simulation = s, .size = size};
  TRY(lay_out_bars(result));
  mark_critical_path(result);
  TRY(lay_out_rows(result));
  TRY(mark_faults(result));
  return add_up_traffic(result);
}
