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

static void report_unequal_ends(const plan *plan, const link_ends *ends, const traffic *traffic, diagnostics *out) {
  bool extra_send = traffic->sends.count > traffic->receives.count;
  uint32_t first_extra =
      extra_send ? traffic->sends.at[traffic->receives.count].step : traffic->receives.at[traffic->sends.count].step;
  report_error(out, FAULT_UNMATCHED, plan->steps.at[first_extra].place,
               "this %s has no partner: %u sends and %u receives go %s", extra_send ? "send" : "receive",
               traffic->sends.count, traffic->receives.count, link_name(ends).text);
}

/* Gives whether a link's sends and receives pair up, in number and in length. */
static bool check_link(const plan *plan, const link_ends *ends, const traffic *traffic, diagnostics *out) {
  if (traffic->sends.count != traffic->receives.count) {
    report_unequal_ends(plan, ends, traffic, out);
    return false;
  }
  for (uint32_t k = 0; k < traffic->sends.count; k++) {
    const step *send = &plan->steps.at[traffic->sends.at[k].step],
               *receive = &plan->steps.at[traffic->receives.at[k].step];
    if (send->cells == receive->cells) continue;

    diagnostic *entry = report_error(out, FAULT_UNMATCHED, receive->place, "the ends of message %u %s differ in length",
                                     k, link_name(ends).text);
    add_remark(out, entry, send->place, phrase_of("this sends %u chunks", send->cells / plan->chunk_cells).text);
    add_remark(out, entry, receive->place, phrase_of("this receives %u", receive->cells / plan->chunk_cells).text);
    return false;
  }
  return true;
}

/* Gives each message of a link a place of its own at the receiver, and an edge from its send to its receive. */
static status place_messages(plan *plan, uint32_t link, const traffic *traffic) {
  uint32_t receiver = plan->links.at[link].receiver;
  uint16_t sender_offset = is_in_offsets(plan) ? (uint16_t)plan->links.at[link].sender : 0;
  uint32_t *received = &plan->buffers[receiver].chunks[BUFFER_MESSAGES];
  for (uint32_t k = 0; k < traffic->sends.count; k++) {
    message_end send = traffic->sends.at[k], receive = traffic->receives.at[k];
    uint32_t chunks = plan->steps.at[send.step].cells / plan->chunk_cells;
    if (*received + chunks > limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "messages pass the limit of %u chunks", limit_of(LIMIT_CELLS));

    operand slot = {
        .rank = receiver, .cell = *received * plan->chunk_cells, .link = link + 1, .buffer = BUFFER_MESSAGES};
    edge delivery = {.from = send.step, .to = receive.step, .message = true, .offset = sender_offset};
    plan->operands.at[receive.operand] = slot;
    slot.rank = waiting_rank(plan, &delivery);
    plan->operands.at[send.operand] = slot;
    *received += chunks;
    TRY(VECTOR_PUSH(&plan->memory, plan->edges, delivery));
  }
  return OK;
}

/* Halts the lanes at one end of a faulty link. If that end has no step at all, any lane of its rank may be the one that
 * lacks it, so the whole rank is halted. */
static void halt_end(plan *plan, const end_list *steps, uint32_t rank, bool *halted, bool *halted_ranks) {
  halted_ranks[rank] |= !steps->count;
  VECTOR_EACH (end, *steps) {
    halted[plan->steps.at[end->step].lane] = true;
    plan->steps.at[end->step].cells = 0;
  }
}

static status collect_traffic(arena *work, const plan *plan, traffic *links) {
  for (uint32_t index = 0; index < plan->steps.count; index++) {
    const step *step = &plan->steps.at[index];
    for (uint32_t i = 0; i < step_operand_count(step); i++) {
      const operand *operand = step_operand(plan, step, i);
      if (operand->buffer != BUFFER_MESSAGES) continue;
      end_list *ends = i < step->sources ? &links[operand->link].receives : &links[operand->link].sends;
      TRY(VECTOR_PUSH(work, *ends, (message_end){.step = index, .operand = step->first_operand + i}));
    }
  }
  return OK;
}

static status match_links(arena *work, plan *plan, bool *halted, diagnostics *out) {
  traffic *links;
  bool *halted_ranks;
  TRY(ARENA_NEW(work, halted_ranks, plan->ranks));
  TRY(ARENA_NEW(work, links, plan->links.count));
  TRY(collect_traffic(work, plan, links));

  for (uint32_t i = 0; i < plan->links.count; i++) {
    links[i].faulty = !check_link(plan, &plan->links.at[i], &links[i], out);
    if (!links[i].faulty) TRY(place_messages(plan, i, &links[i]));
  }

  /* Halting clears the lengths of steps, which may be on a second link too, so it waits until all are checked. */
  for (uint32_t i = 0; i < plan->links.count; i++) {
    if (!links[i].faulty) continue;
    halt_end(plan, &links[i].sends, plan->links.at[i].sender, halted, halted_ranks);
    halt_end(plan, &links[i].receives, plan->links.at[i].receiver, halted, halted_ranks);
  }
  for (uint32_t i = 0; i < plan->lanes.count; i++) halted[i] |= halted_ranks[plan->lanes.at[i].rank];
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
static bool check_counter(const plan *plan, const counter *counter, const tally *tally, diagnostics *out) {
  if (!tally->signals && !tally->waits) return true;
  place where = plan->steps.at[tally->signals > tally->waits ? tally->last_signal : tally->last_wait].place;
  if (tally->signals != tally->waits)
    report_error(out, FAULT_UNMATCHED, where, "in each call, %s gets %u signals but %u waits", counter->name,
                 tally->signals, tally->waits);
  else if (counter->parties && tally->lanes != counter->parties)
    report_error(out, FAULT_UNMATCHED, where, "%s is for %u %ss, but %u use it", counter->name, counter->parties,
                 plan->dialect->lane, tally->lanes);
  else if (counter->parties && (uint64_t)tally->most_by_one_lane * tally->lanes != tally->signals)
    report_error(out, FAULT_UNMATCHED, where, "the %ss of %s do not all reach it equally often", plan->dialect->lane,
                 counter->name);
  else
    return true;
  return false;
}

/* `arrivals` counts the signals of barriers by counter and lane. */
static status tally_step(arena *work, const plan *plan, uint32_t index, map *arrivals, tally *tally) {
  const step *step = &plan->steps.at[index];
  if (step->kind != STEP_SIGNAL) {
    tally->waits++;
    tally->last_wait = index;
    return OK;
  }
  tally->signals++;
  tally->last_signal = index;
  if (!plan->counters.at[step->counter].parties) return OK;

  uint32_t *by_lane;
  TRY(map_slot(work, arrivals, step->counter, step->lane, &by_lane));
  if (*by_lane == NONE) {
    *by_lane = 0;
    tally->lanes++;
  }
  ++*by_lane;
  tally->most_by_one_lane = max_u32(tally->most_by_one_lane, *by_lane);
  return OK;
}

static status match_counters(arena *work, const plan *plan, bool *halted, diagnostics *out) {
  tally *tallies;
  map arrivals = {0};
  TRY(ARENA_NEW(work, tallies, plan->counters.count));
  for (uint32_t index = 0; index < plan->steps.count; index++) {
    uint32_t used = plan->steps.at[index].counter;
    if (used != NONE) TRY(tally_step(work, plan, index, &arrivals, &tallies[used]));
  }

  for (uint32_t i = 0; i < plan->counters.count; i++)
    tallies[i].faulty = !check_counter(plan, &plan->counters.at[i], &tallies[i], out);
  VECTOR_EACH (step, plan->steps)
    if (step->counter != NONE && tallies[step->counter].faulty) halted[step->lane] = true;
  return OK;
}

status match(arena *work, plan *plan, bool *halted, diagnostics *out) {
  plan->stated_edges = plan->edges.count;
  TRY(match_links(work, plan, halted, out));
  plan->first_counter_edge = plan->edges.count;
  return match_counters(work, plan, halted, out);
}
