/* Predicts when each step of a plan, as written, runs on a topology. docs/simulate.md gives the model. */
#ifndef WEFT_SIMULATE_SIMULATE_H
#define WEFT_SIMULATE_SIMULATE_H

#include "compiler-tools/simulate/needs.h"
#include "compiler-tools/simulate/topology.h"
#include "support/heap.h"

typedef struct {
  double start, end; /* both below 0 for a step that can never run */
  uint32_t cause;    /* the step that it last waited for, or NONE */
  uint32_t unmet;    /* its needs that are still open, or NONE if it can never run */
} step_time;

/* How a wire or a memory has been used. */

typedef struct {
  double free_at, busy;
  double bytes;
  uint64_t transfers;
} usage;

typedef struct {
  arena memory;
  const plan *plan;
  topology *topology;
  needs needs;
  heap ready;       /* the steps whose needs are met, by their start */
  double *landings; /* by operand, when its data has arrived */
  double *queues;   /* by queue, when it is free */
  usage *memories;  /* by rank, or by host where ranks share one */

  /* Of the last run. */
  double chunk_bytes, us;
  step_time *times;   /* by step */
  usage *wires;       /* by wire of the topology */
  uint32_t last_step; /* ends the critical path, which `cause` leads back along; or NONE */
} simulation;

/* The plan must have an order, and both must outlive the simulation. Free its arena whatever the status. */
status simulation_start(const checked_plan *checked, topology *topology, simulation *simulation);
/* Simulates one call. `size` is the bytes of a rank's larger buffer. */
status simulation_run(simulation *simulation, double size);

/* The wire that was in use for longest, or NONE. */
uint32_t busiest_wire(const simulation *simulation);
/* The bytes of each operand of a step, in the last run. */
double step_bytes(const simulation *simulation, const step *move);

/* A time that no plan for the collective can beat, unless switches do sums or copies. 0 for a custom plan. */
status lower_bound(topology *topology, const plan *plan, uint32_t root, double size, double *us);

typedef struct {
  simulation *simulation;
  double size, us;
} measurement;

/* Changes the topology's parameters to those that explain the measurements best. */
status calibrate(topology *topology, const measurement *list, uint32_t count);

#endif
