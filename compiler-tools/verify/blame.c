/* A value is sound if it holds only wanted terms, each once. An unsound sum is blamed on the first step that makes an
 * unsound value of sound ones; a sound one that lacks a term, on the step that should have added it. */
#include "compiler-tools/verify/blame.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_VISITS = 1 << 26 };

typedef struct {
  bool sound, repeats;
  term offender;
  uint32_t terms;
} finding;

int compare_terms(const void *left, const void *right) {
  const term *a = left, *b = right;
  return compare_u64(pair_key(a->rank, a->segment), pair_key(b->rank, b->segment));
}

phrase input_name(const plan *p, term t) {
  return phrase_of("%s of rank %u", chunk_name(p, BUFFER_INPUT, t.segment).text, t.rank);
}

static const event *event_at(const blamer *b, uint32_t index) { return &b->history->events.at[index]; }

/* Leaves the events that lead to `top` marked, and `seen` set for the terms that it has. */
static status examine(blamer *b, uint32_t top, finding *f) {
  *f = (finding){.sound = true};
  memset(b->seen, 0, b->wanted_count * sizeof *b->seen);
  b->visits += b->wanted_count / 16;
  b->mark++;
  b->stack.count = 0;
  TRY(VECTOR_PUSH(b->work, b->stack, top));
  for (; b->stack.count && f->sound; b->visits++) {
    uint32_t index = b->stack.at[--b->stack.count];
    const event *e = event_at(b, index);
    b->marks[index] = b->mark;
    for (uint32_t i = event_sources(b->history, e); i--;)
      TRY(VECTOR_PUSH(b->work, b->stack, event_source(b->history, e, i)));
    if (e->step != NONE) continue;
    f->offender = (term){e->rank, e->cell};
    const term *found = bsearch(&f->offender, b->wanted, b->wanted_count, sizeof(term), compare_terms);
    f->repeats = found && b->seen[found - b->wanted];
    f->sound = found && !f->repeats;
    if (f->sound) b->seen[found - b->wanted] = true, f->terms++;
  }
  return OK;
}

/* The first event on the way to `last` that puts the term where it does not belong; at the latest, `last`. */
static uint32_t first_misplacing(blamer *b, uint32_t last, term held) {
  const plan *p = b->history->plan;
  uint32_t blamed = last;
  for (uint32_t index = last; event_sources(b->history, event_at(b, index)) == 1; b->visits++) {
    const event *e = event_at(b, index);
    const step *s = &p->steps.at[e->step];
    for (uint32_t i = 1; i < step_operand_count(s); i++) {
      const operand *o = step_operand(p, s, i);
      if (o->buffer == BUFFER_OUTPUT && !b->belongs(b->context, o->rank, o->cell + e->cell, held)) blamed = index;
    }
    index = event_source(b->history, e, 0);
  }
  return blamed;
}

static uint32_t origin_of(blamer *b, uint32_t index) {
  for (; event_sources(b->history, event_at(b, index)) == 1; b->visits++)
    index = event_source(b->history, event_at(b, index), 0);
  return index;
}

static status blame_surplus(blamer *b, uint32_t last, finding whole, blame *result) {
  const history *h = b->history;
  uint32_t sum = origin_of(b, last), sound_sources = 0;
  for (uint32_t blamed = NONE; event_at(b, sum)->step != NONE && b->visits < MAX_VISITS;) {
    uint32_t unsound = NONE;
    finding part, worst = whole;
    sound_sources = 0;
    for (uint32_t i = 0; i < event_sources(h, event_at(b, sum)); i++) {
      TRY(examine(b, event_source(h, event_at(b, sum), i), &part));
      sound_sources += part.sound;
      if (!part.sound && unsound == NONE) unsound = event_source(h, event_at(b, sum), i), worst = part;
    }
    if (sound_sources) blamed = sum, whole = worst;
    if (unsound != NONE && event_at(b, origin_of(b, unsound))->step != NONE) {
      sum = origin_of(b, unsound), whole = worst;
      continue;
    }
    if (blamed == NONE) break;
    *result = (blame){
        .step = event_at(b, blamed)->step,
        .reason = phrase_of(whole.repeats ? "adds %s a second time" : "adds in %s, which does not belong in this sum",
                            input_name(h->plan, whole.offender).text)};
    return OK;
  }
  uint32_t index = first_misplacing(b, last, whole.offender);
  *result = (blame){event_at(b, index)->step,
                    .reason = phrase_of("puts %s%s in the wrong place",
                                        event_at(b, origin_of(b, last))->step == NONE ? "" : "the sum with ",
                                        input_name(h->plan, whole.offender).text)};
  while (event_sources(h, event_at(b, index)) == 1 && result->carrier_count < MAX_CARRIERS) {
    index = event_source(h, event_at(b, index), 0);
    if (event_at(b, index)->step != NONE) result->carriers[result->carrier_count++] = event_at(b, index)->step;
  }
  return OK;
}

static bool touches_rank(const blamer *b, const event *e, uint32_t rank) {
  const plan *p = b->history->plan;
  for (uint32_t i = 0; e->step != NONE && i < step_operand_count(&p->steps.at[e->step]); i++) {
    const operand *o = step_operand(p, &p->steps.at[e->step], i);
    if (e->rank == rank || (o->rank == rank && o->buffer != BUFFER_MESSAGES)) return true;
  }
  return false;
}

/* The last event that has the term, among those that lead to neither `last` nor a whole sum, and the first such sum. */
static void follow_term(blamer *b, term lost, uint32_t *dead_end, uint32_t *whole) {
  const history *h = b->history;
  uint32_t holds = ++b->mark;
  *dead_end = *whole = NONE;
  b->visits += h->events.count;
  for (uint32_t index = 0; index < h->events.count; index++) {
    const event *e = event_at(b, index);
    bool has = e->step == NONE && e->rank == lost.rank && e->cell == lost.segment;
    uint64_t terms = e->step == NONE;
    for (uint32_t i = 0; i < event_sources(h, e); i++) {
      uint32_t source = event_source(h, e, i);
      if (source != NONE) has |= b->marks[source] == holds, terms += b->terms[source];
    }
    b->terms[index] = (uint32_t)min_u64(terms, NONE);
    if (!has) continue;
    b->marks[index] = holds;
    if (e->step != NONE) *dead_end = index;
    if (terms == b->wanted_count && *whole == NONE) *whole = index;
  }
}

static status blame_lack(blamer *b, uint32_t last, blame *result) {
  const history *h = b->history;
  uint32_t lacking = 0, dead_end, whole, passing = NONE, taker = last;
  while (lacking + 1 < b->wanted_count && b->seen[lacking]) lacking++;
  phrase name = input_name(h->plan, b->wanted[lacking]);
  for (uint32_t index = 0; index <= last && passing == NONE; index++)
    if (b->marks[index] == b->mark && touches_rank(b, event_at(b, index), b->wanted[lacking].rank)) passing = index;
  follow_term(b, b->wanted[lacking], &dead_end, &whole);
  for (uint32_t index = last; event_sources(h, event_at(b, index)) == 1; index = event_source(h, event_at(b, index), 0))
    taker = index;
  if (whole != NONE)
    *result = (blame){
        .step = event_at(b, taker)->step,
        .reason = phrase_of("leaves a partial sum, without %s; the whole one is made by %s", name.text,
                            place_name(h->plan->dialect, h->plan->steps.at[event_at(b, whole)->step].place).text)};
  else if (dead_end != NONE)
    *result = (blame){.step = event_at(b, dead_end)->step,
                      .reason = phrase_of("is the last to hold %s, and its result never joins this sum", name.text)};
  else
    *result = (blame){.step = event_at(b, passing == NONE ? last : passing)->step,
                      .reason = phrase_of("passes the sum on without %s, which no step reads", name.text)};
  return OK;
}

status find_blame(blamer *b, uint32_t last, const term *wanted, uint32_t count, blame *result) {
  finding whole;
  *result = (blame){last == NONE ? NONE : event_at(b, last)->step, .reason = {"writes it last"}};
  if (result->step == NONE || b->visits >= MAX_VISITS) return OK;
  if (!b->marks) TRY(ARENA_NEW(b->work, b->marks, b->history->events.count));
  if (!b->terms) TRY(ARENA_NEW(b->work, b->terms, b->history->events.count));
  if (count > b->room) TRY(ARENA_NEW(b->work, b->seen, b->room = count));
  b->wanted = wanted;
  b->wanted_count = count;
  TRY(examine(b, last, &whole));
  return whole.sound ? blame_lack(b, last, result) : blame_surplus(b, last, whole, result);
}
