/* Runs all lanes in turn, a whole step at a time, to find an order in which every step can run, or a `deadlock`. */
#ifndef WEFT_VERIFY_SCHEDULE_H
#define WEFT_VERIFY_SCHEDULE_H

#include "compiler-tools/ir/diagnostics.h"
#include "compiler-tools/ir/plan.h"

/* Fills `order` with each step once: first the `runnable` ones, and then the rest. Lanes that are `halted` never start,
 * and to wait for them is no further fault; it may be NULL. */
status schedule(const plan *plan, const bool *halted, uint32_t *order, uint32_t *runnable, diagnostics *out);

/* A step waits for the first write to each packet that it reads, unless it is a queued copy. */
static inline bool polls(const step *step, const operand *source) {
  return source->buffer == BUFFER_PACKETS && step->queue == NONE;
}

#endif
