#include "compiler-tools/verify/match.h"

#include "support/map.h"

typedef struct {
  uint32_t step, operand;
} message_end;

typedef VECTOR(message_end) end_list;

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

static bool check_link(const plan *p, const link_ends *ends, const traffic *t, diagnostics *out) {
  if (t->sends.count != t->receives.count) return report_unequal_ends(p, ends, t, out), false;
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

static status place_messages(plan *p, uint32_t link, const traffic *t) {
  uint32_t receiver = p->links.at[link].receiver, *received = &p->buffers[receiver].chunks[BUFFER_MESSAGES];
  for (uint32_t k = 0; k < t->sends.count; k++) {
    uint32_t chunks = p->steps.at[t->sends.at[k].step].cells / p->chunk_cells;
    if (*received + chunks > limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "messages pass the limit of %u chunks", limit_of(LIMIT_CELLS));
    operand slot = {receiver, *received * p->chunk_cells, link + 1, BUFFER_MESSAGES};
    p->operands.at[t->sends.at[k].operand] = p->operands.at[t->receives.at[k].operand] = slot;
    *received += chunks;
    TRY(VECTOR_PUSH(&p->memory, p->edges, (edge){t->sends.at[k].step, t->receives.at[k].step, .message = true}));
  }
  return OK;
}

/* Where an end has no step at all, any lane of its rank may be the one that lacks it. */
static void halt_end(plan *p, const end_list *steps, uint32_t rank, bool *halted, bool *halted_ranks) {
  halted_ranks[rank] |= !steps->count;
  VECTOR_EACH (end, *steps) {
    halted[p->steps.at[end->step].lane] = true;
    p->steps.at[end->step].cells = 0;
  }
}

static status match_links(arena *work, plan *p, bool *halted, diagnostics *out) {
  traffic *links;
  bool *halted_ranks;
  TRY(ARENA_NEW(work, halted_ranks, p->ranks));
  TRY(ARENA_NEW(work, links, p->links.count));
  for (uint32_t index = 0; index < p->steps.count; index++) {
    const step *s = &p->steps.at[index];
    for (uint32_t i = 0; i < step_operand_count(s); i++) {
      const operand *o = step_operand(p, s, i);
      if (o->buffer != BUFFER_MESSAGES) continue;
      message_end end = {index, s->first_operand + i};
      TRY(i < s->sources ? VECTOR_PUSH(work, links[o->link].receives, end)
                         : VECTOR_PUSH(work, links[o->link].sends, end));
    }
  }
  for (uint32_t i = 0; i < p->links.count; i++)
    if (!(links[i].faulty = !check_link(p, &p->links.at[i], &links[i], out))) TRY(place_messages(p, i, &links[i]));
  for (uint32_t i = 0; i < p->links.count; i++) {
    if (!links[i].faulty) continue;
    halt_end(p, &links[i].sends, p->links.at[i].sender, halted, halted_ranks);
    halt_end(p, &links[i].receives, p->links.at[i].receiver, halted, halted_ranks);
  }
  for (uint32_t l = 0; l < p->lanes.count; l++) halted[l] |= halted_ranks[p->lanes.at[l].rank];
  return OK;
}

typedef struct {
  uint32_t signals, waits, last_signal, last_wait;
  uint32_t lanes, most_by_one_lane;
  bool faulty;
} tally;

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

static status match_counters(arena *work, const plan *p, bool *halted, diagnostics *out) {
  tally *tallies;
  map uses = {0};
  TRY(ARENA_NEW(work, tallies, p->counters.count));
  for (uint32_t index = 0; index < p->steps.count; index++) {
    const step *s = &p->steps.at[index];
    if (s->counter == NONE) continue;
    tally *t = &tallies[s->counter];
    ++*(s->kind == STEP_SIGNAL ? &t->signals : &t->waits);
    *(s->kind == STEP_SIGNAL ? &t->last_signal : &t->last_wait) = index;
    if (s->kind != STEP_SIGNAL || !p->counters.at[s->counter].parties) continue;
    uint32_t *by_lane;
    TRY(map_slot(work, &uses, s->counter, s->lane, &by_lane));
    *by_lane = *by_lane == NONE ? 1 : *by_lane + 1;
    t->lanes += *by_lane == 1;
    t->most_by_one_lane = max_u32(t->most_by_one_lane, *by_lane);
  }
  for (uint32_t i = 0; i < p->counters.count; i++)
    tallies[i].faulty = !check_counter(p, &p->counters.at[i], &tallies[i], out);
  VECTOR_EACH (s, p->steps) halted[s->lane] |= s->counter != NONE && tallies[s->counter].faulty;
  return OK;
}

status match(arena *work, plan *p, bool *halted, diagnostics *out) {
  p->stated_edges = p->edges.count;
  TRY(match_links(work, p, halted, out));
  p->first_counter_edge = p->edges.count;
  return match_counters(work, p, halted, out);
}
