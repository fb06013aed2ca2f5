/* Searches the logarithms of the parameters for the least squared error in the logarithms of the times. A rate that
 * limits nothing has no slope, so the search starts from several points, and also tries moves in seeded directions. */
#include <math.h>

#include "compiler-tools/simulate/simulate.h"
#include "support/progress.h"

enum { STARTS = 8, MAX_TRIALS = 1500, STEPS_SIMULATED = 1 << 28 };

/* Draws the parameters that the measurements leave open toward the given ones. */
static const double PULL = 1e-4;

typedef struct {
  double at[PARAMETERS], error;
} point;

typedef struct {
  topology *topology;
  const measurement *list;
  uint32_t count;
  point given;
  uint64_t seed;
} fit;

static status evaluate(const fit *f, point *p) {
  p->error = 0;
  for (parameter each = 0; each < PARAMETERS; each++) {
    f->topology->parameters[each] = exp(p->at[each]);
    p->error += PULL * pow(p->at[each] - f->given.at[each], 2);
  }
  for (const measurement *m = f->list; m < f->list + f->count; m++) {
    TRY(simulation_run(m->simulation, m->size));
    p->error += pow(log(m->simulation->us / m->us), 2) / f->count;
  }
  return OK;
}

/* From -1 to 1. */
static double draw(fit *f) { return (double)(scramble(++f->seed) >> 11) / 0x1p52 - 1; }

static status descend(fit *f, point *best, uint32_t trials) {
  TRY(evaluate(f, best));
  for (uint32_t trial = 0; trial < trials; trial++) {
    point moved = *best;
    double reach = 2 * pow(0.005, (double)trial / trials);
    for (parameter each = 0; each < PARAMETERS; each++)
      if (each == trial % PARAMETERS || draw(f) > 0.6) moved.at[each] += reach * draw(f);
    TRY(evaluate(f, &moved));
    if (moved.error < best->error) *best = moved;
  }
  return OK;
}

status calibrate(topology *t, const measurement *list, uint32_t count) {
  static const double where_absent[PARAMETERS] = {1, 0.1, 0.1, 1e5, 1e5, 1e6};
  fit f = {t, list, count, .seed = 0};
  uint64_t steps = 1;
  for (uint32_t i = 0; i < count; i++)
    steps += list[i].simulation->plan->operands.count + list[i].simulation->plan->steps.count;
  for (parameter each = 0; each < PARAMETERS; each++)
    f.given.at[each] =
        log(t->parameters[each] > 0 && isfinite(t->parameters[each]) ? t->parameters[each] : where_absent[each]);
  point best = {.error = INFINITY};
  for (uint32_t start = 0; start < STARTS; start++) {
    point p = f.given;
    progress_tell("calibrating", start, STARTS);
    for (parameter each = 0; start && each < PARAMETERS; each++) p.at[each] += 2.5 * draw(&f);
    TRY(descend(&f, &p, (uint32_t)min_u64(MAX_TRIALS, max_u64(STEPS_SIMULATED / STARTS / steps, 100))));
    if (p.error < best.error) best = p;
  }
  return evaluate(&f, &best);
}
