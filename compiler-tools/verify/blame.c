/* A value is sound if it holds only wanted terms, each once. An unsound sum is blamed on the first step that makes an
 * unsound value of sound ones; a sound one that lacks a term, on the step that should have added it. */
#include "compiler-tools/verify/blame.h"

#include <stdlib.h>
#include <string.h>

/* The budget of all searches together. Once it is spent, a fault is blamed on the step that wrote last. */
enum { MAX_VISITS = 1 << 26 };
/* Clearing so many flags costs about as much as visiting an event. */
enum { FLAGS_PER_VISIT = 16 };

/* What examining a value has found. */
typedef struct {
  bool sound;
  term offender; /* the term that makes it unsound */
  bool repeats;  /* that term is wanted, but only once */
} finding;

int compare_terms(const void *left, const void *right) {
  const term *a = left, *b = right;
  return compare_u64(pair_key(a->rank, a->segment), pair_key(b->rank, b->segment));
}

phrase input_name(const plan *p, term t) {
  return phrase_of("%s of rank %u", chunk_name(p, BUFFER_INPUT, t.segment).text, t.rank);
}

static const event *event_at(const blamer *b, uint32_t index) { return &b->history->events.at[index]; }
static bool is_input(const blamer *b, uint32_t index) { return event_at(b, index)->step == NONE; }
static bool is_copy(const blamer *b, uint32_t index) { return event_sources(b->history, event_at(b, index)) == 1; }
static uint32_t copied_event(const blamer *b, uint32_t copy) { return event_source(b->history, event_at(b, copy), 0); }

/* Finds whether the value of the event `top` is sound. Leaves the events that lead to it marked, and `seen` set for the
 * terms that it has. */
static status examine(blamer *b, uint32_t top, finding *found) {
  *found = (finding){.sound = true};
  memset(b->seen, 0, b->wanted_count * sizeof *b->seen);
  b->visits += b->wanted_count / FLAGS_PER_VISIT;
  b->mark++;

  b->stack.count = 0;
  TRY(VECTOR_PUSH(b->work, b->stack, top));
  while (b->stack.count && found->sound) {
    uint32_t index = b->stack.at[--b->stack.count];
    const event *e = event_at(b, index);
    b->visits++;
    b->marks[index] = b->mark;
    for (uint32_t i = event_sources(b->history, e); i--;)
      TRY(VECTOR_PUSH(b->work, b->stack, event_source(b->history, e, i)));
    if (!is_input(b, index)) continue;

    found->offender = (term){e->rank, e->cell};
    const term *wanted = bsearch(&found->offender, b->wanted, b->wanted_count, sizeof(term), compare_terms);
    found->repeats = wanted && b->seen[wanted - b->wanted];
    found->sound = wanted && !found->repeats;
    if (found->sound) b->seen[wanted - b->wanted] = true;
  }
  return OK;
}

/* Follows the copies that lead to `last` backwards. Gives the earliest that puts the term into an output where it does
 * not belong, or else `last`. */
static uint32_t first_misplacing(blamer *b, uint32_t last, term held) {
  const plan *p = b->history->plan;
  uint32_t blamed = last;
  for (uint32_t index = last; is_copy(b, index); index = copied_event(b, index)) {
    const event *e = event_at(b, index);
    const step *s = &p->steps.at[e->step];
    b->visits++;
    for (uint32_t i = s->sources; i < step_operand_count(s); i++) {
      const operand *to = step_operand(p, s, i);
      if (to->buffer == BUFFER_OUTPUT && !b->belongs(b->context, to->rank, to->cell + e->cell, held)) blamed = index;
    }
  }
  return blamed;
}

/* The input or sum of which an event is a copy, or else the event itself. */
static uint32_t origin_of(blamer *b, uint32_t index) {
  while (is_copy(b, index)) {
    index = copied_event(b, index);
    b->visits++;
  }
  return index;
}

/* Descends from the unsound sum `sum` through its first unsound source, for as long as that is a sum too. `blamed`
 * becomes the deepest sum on the way that also has a sound source, or NONE. `fault` follows the descent. */
static status find_spoiling_sum(blamer *b, uint32_t sum, finding *fault, uint32_t *blamed) {
  uint32_t deepest = NONE;
  *blamed = NONE;
  while (!is_input(b, sum) && b->visits < MAX_VISITS) {
    uint32_t unsound = NONE;
    finding source_fault = *fault;
    bool has_sound_source = false;
    for (uint32_t i = 0; i < event_sources(b->history, event_at(b, sum)); i++) {
      uint32_t source = event_source(b->history, event_at(b, sum), i);
      finding part;
      TRY(examine(b, source, &part));
      has_sound_source |= part.sound;
      if (!part.sound && unsound == NONE) {
        unsound = source;
        source_fault = part;
      }
    }

    bool descends = unsound != NONE && !is_input(b, origin_of(b, unsound));
    if (has_sound_source) deepest = sum;
    if (has_sound_source || descends) *fault = source_fault;
    if (!descends) {
      *blamed = deepest;
      break;
    }
    sum = origin_of(b, unsound);
  }
  return OK;
}

/* Data that is wrong as a whole was copied to the wrong place. */
static void blame_copy(blamer *b, uint32_t last, term offender, blame *result) {
  uint32_t index = first_misplacing(b, last, offender);
  const char *what = is_input(b, origin_of(b, last)) ? "" : "the sum with ";
  *result =
      (blame){.step = event_at(b, index)->step,
              .reason = phrase_of("puts %s%s in the wrong place", what, input_name(b->history->plan, offender).text)};

  while (is_copy(b, index) && result->carrier_count < MAX_CARRIERS) {
    index = copied_event(b, index);
    if (!is_input(b, index)) result->carriers[result->carrier_count++] = event_at(b, index)->step;
  }
}

/* Blames a value that holds a term which it should not. */
static status blame_surplus(blamer *b, uint32_t last, finding fault, blame *result) {
  uint32_t sum;
  TRY(find_spoiling_sum(b, origin_of(b, last), &fault, &sum));
  if (sum == NONE) {
    blame_copy(b, last, fault.offender, result);
    return OK;
  }

  const char *format = fault.repeats ? "adds %s a second time" : "adds in %s, which does not belong in this sum";
  *result = (blame){.step = event_at(b, sum)->step,
                    .reason = phrase_of(format, input_name(b->history->plan, fault.offender).text)};
  return OK;
}

/* Whether the event's step runs on a rank or names its memory. A message belongs to neither end. */
static bool touches_rank(const blamer *b, const event *e, uint32_t rank) {
  if (e->step == NONE) return false;
  const plan *p = b->history->plan;
  const step *s = &p->steps.at[e->step];
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    const operand *o = step_operand(p, s, i);
    if (e->rank == rank || (o->rank == rank && o->buffer != BUFFER_MESSAGES)) return true;
  }
  return false;
}

/* Follows a lost term forwards. `dead_end` becomes the last move that holds it, and `whole` the first event that holds
 * it among as many terms as are wanted. Either may be NONE. */
static void follow_term(blamer *b, term lost, uint32_t *dead_end, uint32_t *whole) {
  const history *h = b->history;
  uint32_t holder_mark = ++b->mark;
  *dead_end = *whole = NONE;
  b->visits += h->events.count;

  for (uint32_t index = 0; index < h->events.count; index++) {
    const event *e = event_at(b, index);
    bool holds_term = is_input(b, index) && e->rank == lost.rank && e->cell == lost.segment;
    uint64_t terms = is_input(b, index) ? 1 : 0;
    for (uint32_t i = 0; i < event_sources(h, e); i++) {
      uint32_t source = event_source(h, e, i);
      if (source == NONE) continue;
      holds_term |= b->marks[source] == holder_mark;
      terms += b->terms[source];
    }
    b->terms[index] = (uint32_t)min_u64(terms, NONE);
    if (!holds_term) continue;

    b->marks[index] = holder_mark;
    if (!is_input(b, index)) *dead_end = index;
    if (terms == b->wanted_count && *whole == NONE) *whole = index;
  }
}

/* The first of the events that `examine` has marked to touch a rank, or else `last`. */
static uint32_t first_on_rank(const blamer *b, uint32_t last, uint32_t rank) {
  for (uint32_t index = 0; index < last; index++)
    if (b->marks[index] == b->mark && touches_rank(b, event_at(b, index), rank)) return index;
  return last;
}

/* The earliest of the copies that lead straight to `last`, or else `last`. */
static uint32_t first_copy(const blamer *b, uint32_t last) {
  uint32_t first = last;
  for (uint32_t index = last; is_copy(b, index); index = copied_event(b, index)) first = index;
  return first;
}

/* Blames a sound value that lacks a term. It must have just been examined. */
static void blame_lack(blamer *b, uint32_t last, blame *result) {
  const plan *p = b->history->plan;
  uint32_t lacking = 0;
  while (lacking + 1 < b->wanted_count && b->seen[lacking]) lacking++;
  term lost = b->wanted[lacking];
  phrase name = input_name(p, lost);

  /* This comes first, since following the term overwrites the marks. */
  uint32_t passing = first_on_rank(b, last, lost.rank);
  uint32_t dead_end, whole;
  follow_term(b, lost, &dead_end, &whole);

  if (whole != NONE) {
    phrase maker = place_name(p->dialect, p->steps.at[event_at(b, whole)->step].place);
    *result = (blame){
        .step = event_at(b, first_copy(b, last))->step,
        .reason = phrase_of("leaves a partial sum, without %s; the whole one is made by %s", name.text, maker.text)};
  } else if (dead_end != NONE) {
    *result = (blame){.step = event_at(b, dead_end)->step,
                      .reason = phrase_of("is the last to hold %s, and its result never joins this sum", name.text)};
  } else {
    *result = (blame){.step = event_at(b, passing)->step,
                      .reason = phrase_of("passes the sum on without %s, which no step reads", name.text)};
  }
}

status find_blame(blamer *b, uint32_t last, const term *wanted, uint32_t count, blame *result) {
  *result = (blame){.step = last == NONE ? NONE : event_at(b, last)->step, .reason = {"writes it last"}};
  if (result->step == NONE || b->visits >= MAX_VISITS) return OK;

  if (!b->marks) TRY(ARENA_NEW(b->work, b->marks, b->history->events.count));
  if (!b->terms) TRY(ARENA_NEW(b->work, b->terms, b->history->events.count));
  if (count > b->seen_capacity) {
    TRY(ARENA_NEW(b->work, b->seen, count));
    b->seen_capacity = count;
  }
  b->wanted = wanted;
  b->wanted_count = count;

  finding found;
  TRY(examine(b, last, &found));
  if (!found.sound) return blame_surplus(b, last, found, result);
  blame_lack(b, last, result);
  return OK;
}
