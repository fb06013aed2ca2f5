#include <math.h>

#include "compiler-tools/draw/draw.h"

/* A step that never runs has no time, and is drawn in a slot that is a share of the timeline, after a gap. */
enum { STUCK_SLOTS_IN_TIMELINE = 20, GAPS_IN_SLOT = 8 };
static const double MIN_STUCK_SLOT_US = 0.1, MIN_TIMELINE_US = 1e-3;

static uint64_t place_key(place where) { return pair_key(where.step, where.inner); }

uint32_t scene_step_at(const scene *scene, place where) {
  return where.step == NONE ? NONE
                            : map_get(&scene->steps_by_place, pair_key(where.rank, where.lane), place_key(where));
}

static void mark_place(scene *scene, place where, uint32_t mark) {
  uint32_t index = scene_step_at(scene, where);
  if (index != NONE) scene->bars[index].marks |= mark;
}

static status mark_faults(scene *scene) {
  const plan *plan = &scene->checked->plan;
  if (!scene->checked->diagnostics.list.count) return OK;

  for (uint32_t i = 0; i < plan->steps.count; i++) {
    uint32_t *known;
    place where = plan->steps.at[i].place;
    TRY(map_slot(&scene->memory, &scene->steps_by_place, pair_key(where.rank, where.lane), place_key(where), &known));
    *known = min_u32(*known, i);
  }

  VECTOR_EACH (entry, scene->checked->diagnostics.list) {
    uint32_t mark = entry->severity == SEVERITY_ERROR ? MARK_FAULT : MARK_WARNING;
    mark_place(scene, entry->place, mark);
    VECTOR_EACH (remark, entry->remarks) mark_place(scene, remark->place, mark);
    VECTOR_EACH (twin, entry->twins) mark_place(scene, *twin, mark);
  }
  return OK;
}

static status lay_out_bars(scene *scene) {
  const plan *plan = &scene->checked->plan;
  const simulation *simulation = scene->simulation;
  double *lane_ends;
  TRY(ARENA_NEW(&scene->memory, scene->bars, plan->steps.count));
  TRY(ARENA_NEW(&scene->memory, lane_ends, plan->lanes.count));

  double slot = fmax(simulation->us / STUCK_SLOTS_IN_TIMELINE, MIN_STUCK_SLOT_US);
  scene->end = fmax(simulation->us, MIN_TIMELINE_US);
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    double *lane_end = &lane_ends[plan->steps.at[i].lane];
    if (simulation->times[i].end < 0)
      scene->bars[i] = (bar){.start = *lane_end + slot / GAPS_IN_SLOT, .end = *lane_end + slot, .marks = MARK_STUCK};
    else
      scene->bars[i] = (bar){.start = simulation->times[i].start, .end = simulation->times[i].end};
    *lane_end = fmax(*lane_end, scene->bars[i].end);
    scene->end = fmax(scene->end, *lane_end);
  }
  return OK;
}

/* A plan that gets stuck has no critical path. */
static void mark_critical_path(scene *scene) {
  if (scene->checked->stuck) return;
  for (uint32_t i = scene->simulation->last_step; i != NONE; i = scene->simulation->times[i].cause) {
    scene->bars[i].marks |= MARK_CRITICAL;
    scene->critical_steps++;
  }
}

/* Sorts the lanes by rank, by counting them. */
static status lay_out_rows(scene *scene) {
  const plan *plan = &scene->checked->plan;
  uint32_t *next;
  TRY(ARENA_NEW(&scene->memory, scene->rows, plan->lanes.count));
  TRY(ARENA_NEW(&scene->memory, next, (size_t)plan->ranks + 1));
  VECTOR_EACH (lane, plan->lanes) next[lane->rank + 1]++;
  for (uint32_t rank = 0; rank < plan->ranks; rank++) next[rank + 1] += next[rank];
  for (uint32_t i = 0; i < plan->lanes.count; i++) scene->rows[i] = next[plan->lanes.at[i].rank]++;
  return OK;
}

static status add_traffic(scene *scene, map *pairs, uint32_t from, uint32_t to, double size) {
  uint32_t *known;
  TRY(map_slot(&scene->memory, pairs, from, to, &known));
  if (*known == NONE) {
    *known = scene->traffic.count;
    TRY(VECTOR_PUSH(&scene->memory, scene->traffic, (traffic){.from = from, .to = to}));
  }
  scene->traffic.at[*known].bytes += size;
  return OK;
}

static status add_up_traffic(scene *scene) {
  const plan *plan = &scene->checked->plan;
  map pairs = {0};
  VECTOR_EACH (step, plan->steps) {
    if (!step->cells) continue;
    for (uint32_t i = 0; i < step_operand_count(step); i++) {
      uint32_t own = step_rank(plan, step), other = step_operand(plan, step, i)->rank;
      bool reads = i < step->sources;
      if (own != other)
        TRY(add_traffic(scene, &pairs, reads ? other : own, reads ? own : other, step_bytes(scene->simulation, step)));
    }
  }
  return OK;
}

status scene_build(const checked_plan *checked, const simulation *simulation, double size, scene *result) {
  *result = (scene){.checked = checked, .simulation = simulation, .size = size};
  TRY(lay_out_bars(result));
  mark_critical_path(result);
  TRY(lay_out_rows(result));
  TRY(mark_faults(result));
  return add_up_traffic(result);
}
