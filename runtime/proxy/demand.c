#include "runtime/proxy/demand.h"

/* A peer stays recent for so many launches, so that plans that take turns find their credits waiting. */
enum { RECENT_LAUNCHES = 16 };

static void add_shared(shared_rank_set *set, const rank_set *added) {
  for (uint32_t i = 0; i < RANK_SET_WORDS; i++)
    if (added->words[i] & ~set->words[i]) atomic_fetch_or(&set->words[i], added->words[i]);
}

/* The exchange pairs with the atomic_fetch_or in add_shared. */
static rank_set take_shared(shared_rank_set *set) {
  rank_set taken = {0};
  for (uint32_t i = 0; i < RANK_SET_WORDS; i++)
    if (set->words[i]) taken.words[i] = atomic_exchange(&set->words[i], 0);
  return taken;
}

void demand_announce(peer_demand *demand, const rank_set *peers, bool is_captured) {
  add_shared(&demand->ever_announced, peers);
  add_shared(is_captured ? &demand->announced_in_capture : &demand->announced, peers);
}

bool demand_was_ever_announced(const peer_demand *demand, uint32_t peer) {
  return demand->ever_announced.words[peer / RANKS_PER_WORD] & rank_set_bit(peer);
}

bool demand_take(peer_demand *demand, const atomic_uint_fast64_t *eager_launches) {
  rank_set taken = take_shared(&demand->announced);
  rank_set captured = take_shared(&demand->announced_in_capture);

  /* The count is read after the peers, so it includes every launch that has announced them. */
  uint64_t latest_launch = *eager_launches;
  RANK_SET_EACH (peer, &taken) demand->last_launch[peer] = latest_launch;

  rank_set_add_all(&demand->captured, &captured);
  rank_set_add_all(&taken, &captured);
  rank_set_add_all(&demand->recent, &taken);
  return rank_set_next(&taken, 0) != NONE;
}

bool demand_is_current(const peer_demand *demand, uint32_t peer, uint64_t begun, bool has_graphs) {
  return demand->last_launch[peer] >= begun || (has_graphs && rank_set_has(&demand->captured, peer));
}

void demand_forget_idle(peer_demand *demand, uint64_t begun, bool has_graphs) {
  if (!has_graphs) demand->captured = (rank_set){0};

  uint64_t oldest_recent_launch = minus_or_zero(begun, RECENT_LAUNCHES);
  RANK_SET_EACH (peer, &demand->recent)
    if (!demand_is_current(demand, peer, oldest_recent_launch, has_graphs)) rank_set_remove(&demand->recent, peer);
}
