#include "compiler-tools/advise/advise.h"

/* The step that made the sum which a cell holds. */
static place maker_of(const history *h, uint32_t index) {
  while (event_sources(h, &h->events.at[index]) == 1) index = event_source(h, &h->events.at[index], 0);
  return h->plan->steps.at[h->events.at[index].step].place;
}

static void report_difference(const history *h, uint32_t rank, uint32_t cell, diagnostics *out) {
  const plan *p = h->plan;
  place own = maker_of(h, last_event(h, rank, BUFFER_OUTPUT, cell)),
        first = maker_of(h, last_event(h, 0, BUFFER_OUTPUT, cell));
  diagnostic *entry =
      report_warning(out, ADVICE_ROUNDING, own,
                     "ranks 0 and %u add up %s in different orders, so their floating-point sums will differ", rank,
                     chunk_name(p, BUFFER_OUTPUT, cell).text);
  add_remark(out, entry, first, phrase_of("%s ends the sum of rank 0", place_name(p->dialect, first).text).text);
  add_remark(out, entry, own, phrase_of("%s ends that of rank %u", place_name(p->dialect, own).text, rank).text);
  add_help(out, entry, "add the terms in one order on all ranks, or add them on one rank and copy the sum");
}

/* Hashes the way in which each event's value is summed. Like a floating-point addition, one step of the hash commutes
 * and does not associate, so equal hashes mean equal bits. */
static void hash_orders(const history *h, uint64_t *hashes) {
  for (uint32_t index = 0; index < h->events.count; index++) {
    const event *e = &h->events.at[index];
    uint64_t hash = e->step == NONE ? scramble(hash_next(e->rank, e->cell)) : hashes[event_source(h, e, 0)];
    for (uint32_t i = 1; i < event_sources(h, e); i++) hash = scramble(hash + hashes[event_source(h, e, i)]);
    hashes[index] = hash;
  }
}

status advise_on_rounding(arena *work, const history *h, diagnostics *out) {
  const plan *p = h->plan;
  if (p->collective != COLLECTIVE_ALLREDUCE || p->combiner != COMBINE_AS_CALLED) return OK;

  uint64_t *hashes;
  TRY(ARENA_NEW(work, hashes, h->events.count));
  hash_orders(h, hashes);

  for (uint32_t rank = 1; rank < p->ranks; rank++) {
    for (uint32_t cell = 0; cell < buffer_cells(p, rank, BUFFER_OUTPUT); cell++) {
      if (hashes[last_event(h, rank, BUFFER_OUTPUT, cell)] == hashes[last_event(h, 0, BUFFER_OUTPUT, cell)]) continue;
      report_difference(h, rank, cell, out);
      return OK;
    }
  }
  return OK;
}
