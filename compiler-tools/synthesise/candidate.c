#include "compiler-tools/synthesise/candidate.h"

#include <math.h>
#include <stdlib.h>

#include "compiler-tools/export/export.h"
#include "compiler-tools/simulate/built_ins.h"

/* Compiling a step takes about as long as simulating it so many times. */
enum { RUNS_FOR_COMPILING = 16 };

static status write_as_moves(const forest *source, char **text, size_t *size) {
  checked_plan built = {0};
  status result = forest_write_plan(source, &built.plan);
  if (result == OK) result = check_built(&built);
  if (result == OK) result = require_runnable(&built);
  if (result == OK)
    result = export_plan(&built, (export_options){.as_moves = true, .where = NONE, .peer = NONE}, text, size);
  check_free(&built);
  return result;
}

/* A forest's plan is read from its text, as the user's will be, since the order of the moves decides their lanes. */
static status make_plan(candidate *made) {
  if (!made->forest.table) return check_algorithm(&made->spec, &made->checked);

  char *text = NULL;
  size_t size = 0;
  status result = write_as_moves(&made->forest, &text, &size);
  if (result == OK) result = check_text("<synthesised>", (bytes){text, size}, &made->checked);
  check_drop_source(&made->checked);
  free(text);
  return result;
}

static status make_once(candidate *made, const synthesis_goal *goal) {
  if (made->is_made) return OK;
  status result = make_plan(made);
  if (result == OK) result = require_runnable(&made->checked);
  if (result != ERROR_LIMIT) TRY(result);

  made->is_made = true;
  made->is_too_large = result != OK;
  made->prediction = prediction_of(&made->checked, goal->topology, goal->setup);
  return OK;
}

static uint32_t level_moves_of(const prediction *predicted) {
  if (predicted->form == FORMS) return 0;

  const plan_cost *cost = &predicted->costs[predicted->form];
  uint32_t moves = 0;
  for (uint32_t level = 0; level < cost->count; level++) moves = max_u32(moves, cost->levels[level].moves);
  return moves;
}

status candidate_time(candidate *timed, const synthesis_goal *goal, double size, uint32_t preferred_lanes,
                      timed_plan *result) {
  *result = (timed_plan){.us = INFINITY, .busiest_wire = NONE};
  TRY(make_once(timed, goal));
  if (timed->is_too_large) return OK;

  timed->checked.plan.preferred_lanes = preferred_lanes;
  TRY(prediction_run(&timed->prediction, size));

  const simulation *simulated = &timed->prediction.simulation;
  const uint64_t runs_of_step = simulated->simulated.passes * simulated->simulated.replicas + RUNS_FOR_COMPILING;
  *result = (timed_plan){.plan = &timed->checked,
                         .preferred_lanes = preferred_lanes,
                         .us = simulated->us,
                         .busiest_wire = busiest_wire(simulated),
                         .lanes = timed->prediction.lanes,
                         .passes = simulated->pipeline.passes,
                         .level_moves = level_moves_of(&timed->prediction),
                         .effort = simulated->plan->steps.count * runs_of_step};
  if (result->busiest_wire != NONE) result->busy_us = simulated->wires[result->busiest_wire].busy;
  prediction_free(&timed->prediction);
  return OK;
}

status candidate_time_as_text(bytes text, const synthesis_goal *goal, double size, timed_plan *result) {
  candidate read = {.is_made = true};
  read.prediction = prediction_of(&read.checked, goal->topology, goal->setup);
  checked_plan *kept = result->plan;

  status timed = check_text("<synthesised>", text, &read.checked);
  if (timed == OK) timed = candidate_time(&read, goal, size, result->preferred_lanes, result);
  result->plan = kept;
  candidate_free(&read);
  return timed;
}

status candidate_least_us(candidate *timed, const synthesis_goal *goal, double size, double *us) {
  *us = INFINITY;
  TRY(make_once(timed, goal));
  if (timed->is_too_large) return OK;

  simulation as_written;
  status result = simulation_start(&timed->checked, goal->topology, &as_written);
  if (result == OK) result = simulation_run(&as_written, size);
  if (result == OK) {
    const uint32_t busiest = busiest_wire(&as_written);
    *us = busiest == NONE ? 0 : as_written.wires[busiest].busy;
  }
  arena_free(&as_written.memory);
  return result;
}

void candidate_free(candidate *freed) {
  prediction_free(&freed->prediction);
  check_free(&freed->checked);
  arena_free(&freed->forest.memory);
}
