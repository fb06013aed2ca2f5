#include "compiler-tools/verify/match.h"

#include "support/map.h"

typedef struct {
  uint32_t step, operand;
} message_end;

typedef VECTOR(message_end) end_list;

/* All that goes over one link, in order. */
typedef struct {
  end_list sends, receives;
  bool faulty;
} traffic;

static phrase link_name(const link_ends *ends) {
  return phrase_of("from rank %u to rank %u on channel %u", ends->sender, ends->receiver, ends->channel);
}

static void report_unequal_ends(const plan *p, const link_ends *ends, const traffic *t, diagnostics *out) {
  bool extra_send = t->sends.count > t->receives.count;
  uint32_t first_extra = extra_send ? t->sends.at[t->receives.count].step : t->receives.at[t->sends.count].step;
  report_error(out, FAULT_UNMATCHED, p->steps.at[first_extra].place,
               "this %s has no partner: %u sends and %u receives go %s", extra_send ? "send" : "receive",
               t->sends.count, t->receives.count, link_name(ends).text);
}

/* Gives whether a link's sends and receives pair up, in number and in length. */
static bool check_link(const plan *p, const link_ends *ends, const traffic *t, diagnostics *out) {
  if (t->sends.count != t->receives.count) {
    report_unequal_ends(p, ends, t, out);
    return false;
  }
  for (uint32_t k = 0; k < t->sends.count; k++) {
    const step *send = &p->steps.at[t->sends.at[k].step], *receive = &p->steps.at[t->receives.at[k].step];
    if (send->cells == receive->cells) continue;

    diagnostic *entry = report_error(out, FAULT_UNMATCHED, receive->place, "the ends of message %u %s differ in length",
                                     k, link_name(ends).text);
    add_remark(out, entry, send->place, phrase_of("this sends %u chunks", send->cells / p->chunk_cells).text);
    add_remark(out, entry, receive->place, phrase_of("this receives %u", receive->cells / p->chunk_cells).text);
    return false;
  }
  return true;
}

/* Gives each message of a link a place of its own at the receiver, and an edge from its send to its receive. */
static status place_messages(plan *p, uint32_t link, const traffic *t) {
  uint32_t receiver = p->links.at[link].receiver;
  uint32_t *received = &p->buffers[receiver].chunks[BUFFER_MESSAGES];
  for (uint32_t k = 0; k < t->sends.count; k++) {
    message_end send = t->sends.at[k], receive = t->receives.at[k];
    uint32_t chunks = p->steps.at[send.step].cells / p->chunk_cells;
    if (*received + chunks > limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "messages pass the limit of %u chunks", limit_of(LIMIT_CELLS));

    operand slot = {.rank = receiver, .cell = *received * p->chunk_cells, .link = link + 1, .buffer = BUFFER_MESSAGES};
    p->operands.at[send.operand] = slot;
    p->operands.at[receive.operand] = slot;
    *received += chunks;
    TRY(VECTOR_PUSH(&p->memory, p->edges, (edge){.from = send.step, .to = receive.step, .message = true}));
  }
  return OK;
}

/* Halts the lanes at one end of a faulty link. If that end has no step at all, any lane of its rank may be the one that
 * lacks it, so the whole rank is halted. */
static void halt_end(plan *p, const end_list *steps, uint32_t rank, bool *halted, bool *halted_ranks) {
  halted_ranks[rank] |= !steps->count;
  VECTOR_EACH (end, *steps) {
    halted[p->steps.at[end->step].lane] = true;
    p->steps.at[end->step].cells = 0;
  }
}

static status collect_traffic(arena *work, const plan *p, traffic *links) {
  for (uint32_t index = 0; index < p->steps.count; index++) {
    const step *s = &p->steps.at[index];
    for (uint32_t i = 0; i < step_operand_count(s); i++) {
      const operand *o = step_operand(p, s, i);
      if (o->buffer != BUFFER_MESSAGES) continue;
      end_list *ends = i < s->sources ? &links[o->link].receives : &links[o->link].sends;
      TRY(VECTOR_PUSH(work, *ends, (message_end){.step = index, .operand = s->first_operand + i}));
    }
  }
  return OK;
}

static status match_links(arena *work, plan *p, bool *halted, diagnostics *out) {
  traffic *links;
  bool *halted_ranks;
  TRY(ARENA_NEW(work, halted_ranks, p->ranks));
  TRY(ARENA_NEW(work, links, p->links.count));
  TRY(collect_traffic(work, p, links));

  for (uint32_t i = 0; i < p->links.count; i++) {
    links[i].faulty = !check_link(p, &p->links.at[i], &links[i], out);
    if (!links[i].faulty) TRY(place_messages(p, i, &links[i]));
  }

  /* Halting clears the lengths of steps, which may be on a second link too, so it waits until all are checked. */
  for (uint32_t i = 0; i < p->links.count; i++) {
    if (!links[i].faulty) continue;
    halt_end(p, &links[i].sends, p->links.at[i].sender, halted, halted_ranks);
    halt_end(p, &links[i].receives, p->links.at[i].receiver, halted, halted_ranks);
  }
  for (uint32_t i = 0; i < p->lanes.count; i++) halted[i] |= halted_ranks[p->lanes.at[i].rank];
  return OK;
}

/* How one call uses a counter. */
typedef struct {
  uint32_t signals, waits;
  uint32_t last_signal, last_wait;  /* steps */
  uint32_t lanes, most_by_one_lane; /* of a barrier: the lanes that reach it, and how often the busiest does */
  bool faulty;
} tally;

/* Gives whether a call leaves a counter as it found it, and all lanes of a barrier take part in every round. */
static bool check_counter(const plan *p, const counter *c, const tally *t, diagnostics *out) {
  if (!t->signals && !t->waits) return true;
  place where = p->steps.at[t->signals > t->waits ? t->last_signal : t->last_wait].place;
  if (t->signals != t->waits)
    report_error(out, FAULT_UNMATCHED, where, "in each call, %s gets %u signals but %u waits", c->name, t->signals,
                 t->waits);
  else if (c->parties && t->lanes != c->parties)
    report_error(out, FAULT_UNMATCHED, where, "%s is for %u %ss, but %u use it", c->name, c->parties, p->dialect->lane,
                 t->lanes);
  else if (c->parties && (uint64_t)t->most_by_one_lane * t->lanes != t->signals)
    report_error(out, FAULT_UNMATCHED, where, "the %ss of %s do not all reach it equally often", p->dialect->lane,
                 c->name);
  else
    return true;
  return false;
}

/* `arrivals` counts the signals of barriers by counter and lane. */
static status tally_step(arena *work, const plan *p, uint32_t index, map *arrivals, tally *t) {
  const step *s = &p->steps.at[index];
  if (s->kind != STEP_SIGNAL) {
    t->waits++;
    t->last_wait = index;
    return OK;
  }
  t->signals++;
  t->last_signal = index;
  if (!p->counters.at[s->counter].parties) return OK;

  uint32_t *by_lane;
  TRY(map_slot(work, arrivals, s->counter, s->lane, &by_lane));
  if (*by_lane == NONE) {
    *by_lane = 0;
    t->lanes++;
  }
  ++*by_lane;
  t->most_by_one_lane = max_u32(t->most_by_one_lane, *by_lane);
  return OK;
}

static status match_counters(arena *work, const plan *p, bool *halted, diagnostics *out) {
  tally *tallies;
  map arrivals = {0};
  TRY(ARENA_NEW(work, tallies, p->counters.count));
  for (uint32_t index = 0; index < p->steps.count; index++) {
    uint32_t used = p->steps.at[index].counter;
    if (used != NONE) TRY(tally_step(work, p, index, &arrivals, &tallies[used]));
  }

  for (uint32_t i = 0; i < p->counters.count; i++)
    tallies[i].faulty = !check_counter(p, &p->counters.at[i], &tallies[i], out);
  VECTOR_EACH (s, p->steps)
    if (s->counter != NONE && tallies[s->counter].faulty) halted[s->lane] = true;
  return OK;
}

status match(arena *work, plan *p, bool *halted, diagnostics *out) {
  p->stated_edges = p->edges.count;
  TRY(match_links(work, p, halted, out));
  p->first_counter_edge = p->edges.count;
  return match_counters(work, p, halted, out);
}
