/* The state of a schedule, from which deadlocks are explained once nothing can run. */
#ifndef WEFT_VERIFY_SCHEDULER_H
#define WEFT_VERIFY_SCHEDULER_H

#include "compiler-tools/verify/cells.h"
#include "compiler-tools/verify/schedule.h"

typedef struct {
  uint32_t step;         /* the next to run, or NONE */
  uint32_t met;          /* so many of its conditions are known to hold */
  uint32_t awaited;      /* the event that it sleeps on */
  uint32_t next_sleeper; /* the next lane that sleeps on the same event */
  uint32_t last_signal;  /* the number of its latest signal among those of that counter */
} lane_state;

/* Lanes wait for events, which share one numbering: first one for each step being done, then one for each counter
 * growing, and then one for each cell getting a packet. */
typedef struct {
  arena memory;
  const plan *plan;
  const bool *halted;
  incoming_edges incoming;
  cell_map cells;
  uint32_t first_counter_event, first_packet_event;
  bool *happened;            /* by event */
  uint32_t *sleepers;        /* by event, the head of a list of lanes */
  uint32_t *following;       /* by step, the next of its lane */
  uint32_t *signals, *waits; /* by counter, how many have run */
  lane_state *lanes;
  uint32_t *ready; /* a ring of lanes */
  uint64_t ready_first, ready_end;
} scheduler;

/* Stands for the event of a wait that nothing ends. */
static const uint32_t NEVER = NONE - 1;

/* The event of a packet arriving in the cell at `offset` of an operand. */
static inline uint32_t packet_event(const scheduler *scheduler, const operand *operand, uint32_t offset) {
  return scheduler->first_packet_event + cell_of(&scheduler->cells, operand) + offset;
}

/* Reports each cycle of waits, and each wait that nothing ends. */
status report_deadlocks(scheduler *scheduler, diagnostics *out);

#endif
