#include "compiler-tools/advise/advise.h"
#include "compiler-tools/sum_order.h"

/* The step that made the sum which a cell holds. */
static place maker_of(const history *history, uint32_t index) {
  while (event_sources(history, &history->events.at[index]) == 1)
    index = event_source(history, &history->events.at[index], 0);
  return history->plan->steps.at[history->events.at[index].step].place;
}

static void report_difference(const history *history, uint32_t rank, uint32_t cell, diagnostics *out) {
  const plan *plan = history->plan;
  place own = maker_of(history, last_event(history, rank, BUFFER_OUTPUT, cell)),
        first = maker_of(history, last_event(history, 0, BUFFER_OUTPUT, cell));
  diagnostic *entry =
      report_warning(out, ADVICE_ROUNDING, own,
                     "ranks 0 and %u add up %s in different orders, so their floating-point sums will differ", rank,
                     chunk_name(plan, BUFFER_OUTPUT, cell).text);
  add_remark(out, entry, first, phrase_of("%s ends the sum of rank 0", place_name(plan->dialect, first).text).text);
  add_remark(out, entry, own, phrase_of("%s ends that of rank %u", place_name(plan->dialect, own).text, rank).text);
  add_help(out, entry, "add the terms in one order on all ranks, or add them on one rank and copy the sum");
}

/* Hashes the way in which each event's value is summed. */
static void hash_orders(const history *history, uint64_t *hashes) {
  for (uint32_t index = 0; index < history->events.count; index++) {
    const event *event = &history->events.at[index];
    uint64_t hash =
        event->step == NONE ? scramble(hash_next(event->rank, event->cell)) : hashes[event_source(history, event, 0)];
    for (uint32_t i = 1; i < event_sources(history, event); i++)
      hash = hash_of_sum(hash, hashes[event_source(history, event, i)]);
    hashes[index] = hash;
  }
}

status advise_on_rounding(arena *work, const history *history, diagnostics *out) {
  const plan *plan = history->plan;
  if (plan->collective != COLLECTIVE_ALLREDUCE || plan->combiner != COMBINE_AS_CALLED) return OK;

  uint64_t *hashes;
  TRY(ARENA_NEW(work, hashes, history->events.count));
  hash_orders(history, hashes);

  for (uint32_t rank = 1; rank < plan->ranks; rank++) {
    for (uint32_t cell = 0; cell < buffer_cells(plan, rank, BUFFER_OUTPUT); cell++) {
      if (hashes[last_event(history, rank, BUFFER_OUTPUT, cell)] == hashes[last_event(history, 0, BUFFER_OUTPUT, cell)])
        continue;
      report_difference(history, rank, cell, out);
      return OK;
    }
  }
  return OK;
}
