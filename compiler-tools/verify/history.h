/* Where each piece of data comes from, in one order of the steps. An event is a cell of input, or what a move makes of
 * one cell of its operands. An event's sources come before it. */
#ifndef WEFT_VERIFY_HISTORY_H
#define WEFT_VERIFY_HISTORY_H

#include "compiler-tools/verify/cells.h"

typedef struct {
  uint32_t step; /* NONE for an input */
  uint32_t rank;
  uint32_t cell; /* of the input, or counted from the start of the move's operands */
  uint32_t first_source;
} event;

typedef struct {
  const plan *plan;
  placement where;
  cell_map cells;
  VECTOR(event) events;
  index_vector sources; /* NONE for a cell that nothing has written */
  uint32_t *last;       /* by cell, the event that it ends up holding, or NONE */
} history;

/* Runs one call in `order`. The history lives in `work`. */
status history_build(arena *work, const plan *plan, const uint32_t *order, placement where, history *history);

/* How many sources an event has: none for an input, one for a copy, and more for a sum. */
static inline uint32_t event_sources(const history *history, const event *event) {
  return event->step == NONE ? 0 : history->plan->steps.at[event->step].sources;
}
static inline uint32_t event_source(const history *history, const event *event, uint32_t index) {
  return history->sources.at[event->first_source + index];
}
/* The event that a cell ends up holding, or NONE. */
static inline uint32_t last_event(const history *history, uint32_t rank, buffer_kind buffer, uint32_t cell) {
  return history->last[cell_of(&history->cells, &(operand){.rank = rank, .cell = cell, .buffer = buffer})];
}

#endif
