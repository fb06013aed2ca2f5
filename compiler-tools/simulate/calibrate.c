/* Searches the logarithms of the parameters for the least squared error in the logarithms of the times. A rate that
 * limits nothing has no slope, so the search starts from several points, and also tries moves in seeded directions. */
#include "compiler-tools/simulate/calibrate.h"

#include <math.h>
#include <string.h>

#include "support/progress.h"

/* Each start gets as many trials as the budget of simulated steps allows, within these bounds. */
enum { STARTS = 8, MIN_TRIALS = 100, MAX_TRIALS = 1500, MAX_STEPS_SIMULATED = 1 << 28 };

/* How far a start lies from the given parameters at most, and how far the first trial moves, as logarithms. */
static const double START_SPREAD = 2.5, FIRST_REACH = 2;
/* The reach shrinks steadily, to this share of the first. */
static const double LAST_REACH_SHARE = 0.005;
/* Each trial moves one parameter, and any other whose draw is above this: about one in five. */
static const double JOINS_ABOVE = 0.6;

/* The weight that pulls the parameters which the measurements leave open toward the given ones. */
static const double PULL = 1e-4;

typedef struct {
  double at[PARAMETERS]; /* logarithms */
  double error;
} point;

typedef struct {
  topology *topology;
  measurement *list;
  uint32_t count;
  point given;
  uint64_t seed;
} fit;

/* Gives the topology a point's parameters, and finds the point's error. */
static status evaluate(const fit *fit, point *point) {
  point->error = 0;
  for (parameter each = 0; each < PARAMETERS; each++) {
    fit->topology->parameters[each] = exp(point->at[each]);
    point->error += PULL * pow(point->at[each] - fit->given.at[each], 2);
  }
  for (measurement *measured = fit->list; measured < fit->list + fit->count; measured++) {
    memcpy(measured->prediction.topology->parameters, fit->topology->parameters, sizeof fit->topology->parameters);
    TRY(prediction_run(&measured->prediction, measured->size));
    point->error += pow(log(measured->prediction.simulation.us / measured->us), 2) / fit->count;
  }
  return OK;
}

/* The next of a fixed sequence of numbers that are spread evenly from -1 to 1. */
static double draw(fit *fit) {
  enum { DOUBLE_BITS = 53 };
  fit->seed++;
  uint64_t bits = scramble(fit->seed) >> (64 - DOUBLE_BITS);
  return ldexp((double)bits, 1 - DOUBLE_BITS) - 1;
}

static status descend(fit *fit, point *best, uint32_t trials) {
  TRY(evaluate(fit, best));
  for (uint32_t trial = 0; trial < trials; trial++) {
    point moved = *best;
    double reach = FIRST_REACH * pow(LAST_REACH_SHARE, (double)trial / trials);
    for (parameter each = 0; each < PARAMETERS; each++)
      if (each == trial % PARAMETERS || draw(fit) > JOINS_ABOVE) moved.at[each] += reach * draw(fit);
    TRY(evaluate(fit, &moved));
    if (moved.error < best->error) *best = moved;
  }
  return OK;
}

/* A parameter that is 0 or infinite has no logarithm, and starts from a usual value instead. */
static point given_point(const topology *topology) {
  static const double usual[PARAMETERS] = {[COST_START] = 1,  [COST_STEP] = 0.1,        [COST_FENCE] = 0.1,
                                           [RATE_LANE] = 1e5, [RATE_PACKET_LANE] = 1e5, [RATE_MEMORY] = 1e6};
  point given = {0};
  for (parameter each = 0; each < PARAMETERS; each++) {
    double stated = topology->parameters[each];
    given.at[each] = log(stated > 0 && isfinite(stated) ? stated : usual[each]);
  }
  return given;
}

static uint32_t trials_for(const measurement *list, uint32_t count) {
  uint64_t trial_cost = 1;
  for (uint32_t i = 0; i < count; i++) {
    const simulation *last = &list[i].prediction.simulation;
    trial_cost +=
        (last->plan->operands.count + last->plan->steps.count) * last->simulated.passes * last->simulated.replicas;
  }
  return (uint32_t)min_u64(MAX_TRIALS, max_u64(MAX_STEPS_SIMULATED / STARTS / trial_cost, MIN_TRIALS));
}

status calibrate(topology *topology, measurement *list, uint32_t count) {
  fit fit = {.topology = topology, .list = list, .count = count, .given = given_point(topology)};
  point best = fit.given;
  TRY(evaluate(&fit, &best));
  const uint32_t trials = trials_for(list, count);

  for (uint32_t start = 0; start < STARTS; start++) {
    progress_tell("calibrating", start, STARTS);
    point found = fit.given;
    if (start > 0)
      for (parameter each = 0; each < PARAMETERS; each++) found.at[each] += START_SPREAD * draw(&fit);
    TRY(descend(&fit, &found, trials));
    if (found.error < best.error) best = found;
  }

  /* This leaves the topology with the best parameters. */
  return evaluate(&fit, &best);
}
