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
  const term *first = left, *second = right;
  return compare_u64(pair_key(first->rank, first->segment), pair_key(second->rank, second->segment));
}

phrase input_name(const plan *plan, term term) {
  return phrase_of("%s of rank %u", chunk_name(plan, BUFFER_INPUT, term.segment).text, term.rank);
}

static const event *event_at(const blamer *blamer, uint32_t index) { return &blamer->history->events.at[index]; }
static bool is_input(const blamer *blamer, uint32_t index) { return event_at(blamer, index)->step == NONE; }
static bool is_copy(const blamer *blamer, uint32_t index) {
  return event_sources(blamer->history, event_at(blamer, index)) == 1;
}
static uint32_t copied_event(const blamer *blamer, uint32_t copy) {
  return event_source(blamer->history, event_at(blamer, copy), 0);
}

/* Finds whether the value of the event `top` is sound. Leaves the events that lead to it marked, and `seen` set for the
 * terms that it has. */
static status examine(blamer *blamer, uint32_t top, finding *found) {
  *found = (finding){.sound = true};
  memset(blamer->seen, 0, blamer->wanted_count * sizeof *blamer->seen);
  blamer->visits += blamer->wanted_count / FLAGS_PER_VISIT;
  blamer->mark++;

  blamer->stack.count = 0;
  TRY(VECTOR_PUSH(blamer->work, blamer->stack, top));
  while (blamer->stack.count && found->sound) {
    uint32_t index = blamer->stack.at[--blamer->stack.count];
    const event *event = event_at(blamer, index);
    blamer->visits++;
    blamer->marks[index] = blamer->mark;
    for (uint32_t i = event_sources(blamer->history, event); i--;)
      TRY(VECTOR_PUSH(blamer->work, blamer->stack, event_source(blamer->history, event, i)));
    if (!is_input(blamer, index)) continue;

    found->offender = (term){event->rank, event->cell};
    const term *wanted = bsearch(&found->offender, blamer->wanted, blamer->wanted_count, sizeof(term), compare_terms);
    found->repeats = wanted && blamer->seen[wanted - blamer->wanted];
    found->sound = wanted && !found->repeats;
    if (found->sound) blamer->seen[wanted - blamer->wanted] = true;
  }
  return OK;
}

/* Follows the copies that lead to `last` backwards. Gives the earliest that puts the term into an output where it does
 * not belong, or else `last`. */
static uint32_t first_misplacing(blamer *blamer, uint32_t last, term held) {
  const plan *plan = blamer->history->plan;
  uint32_t blamed = last;
  for (uint32_t index = last; is_copy(blamer, index); index = copied_event(blamer, index)) {
    const event *event = event_at(blamer, index);
    const step *step = &plan->steps.at[event->step];
    blamer->visits++;
    for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
      const operand *to = step_operand(plan, step, i);
      if (to->buffer == BUFFER_OUTPUT && !blamer->belongs(blamer->context, to->rank, to->cell + event->cell, held))
        blamed = index;
    }
  }
  return blamed;
}

/* The input or sum of which an event is a copy, or else the event itself. */
static uint32_t origin_of(blamer *blamer, uint32_t index) {
  while (is_copy(blamer, index)) {
    index = copied_event(blamer, index);
    blamer->visits++;
  }
  return index;
}

/* Descends from the unsound sum `sum` through its first unsound source, for as long as that is a sum too. `blamed`
 * becomes the deepest sum on the way that also has a sound source, or NONE. `fault` follows the descent. */
static status find_spoiling_sum(blamer *blamer, uint32_t sum, finding *fault, uint32_t *blamed) {
  uint32_t deepest = NONE;
  *blamed = NONE;
  while (!is_input(blamer, sum) && blamer->visits < MAX_VISITS) {
    uint32_t unsound = NONE;
    finding source_fault = *fault;
    bool has_sound_source = false;
    for (uint32_t i = 0; i < event_sources(blamer->history, event_at(blamer, sum)); i++) {
      uint32_t source = event_source(blamer->history, event_at(blamer, sum), i);
      finding part;
      TRY(examine(blamer, source, &part));
      has_sound_source |= part.sound;
      if (!part.sound && unsound == NONE) {
        unsound = source;
        source_fault = part;
      }
    }

    bool descends = unsound != NONE && !is_input(blamer, origin_of(blamer, unsound));
    if (has_sound_source) deepest = sum;
    if (has_sound_source || descends) *fault = source_fault;
    if (!descends) {
      *blamed = deepest;
      break;
    }
    sum = origin_of(blamer, unsound);
  }
  return OK;
}

/* Data that is wrong as a whole was copied to the wrong place. */
static void blame_copy(blamer *blamer, uint32_t last, term offender, blame *result) {
  uint32_t index = first_misplacing(blamer, last, offender);
  const char *what = is_input(blamer, origin_of(blamer, last)) ? "" : "the sum with ";
  *result = (blame){
      .step = event_at(blamer, index)->step,
      .reason = phrase_of("puts %s%s in the wrong place", what, input_name(blamer->history->plan, offender).text)};

  while (is_copy(blamer, index) && result->carrier_count < MAX_CARRIERS) {
    index = copied_event(blamer, index);
    if (!is_input(blamer, index)) result->carriers[result->carrier_count++] = event_at(blamer, index)->step;
  }
}

/* Blames a value that holds a term which it should not. */
static status blame_surplus(blamer *blamer, uint32_t last, finding fault, blame *result) {
  uint32_t sum;
  TRY(find_spoiling_sum(blamer, origin_of(blamer, last), &fault, &sum));
  if (sum == NONE) {
    blame_copy(blamer, last, fault.offender, result);
    return OK;
  }

  const char *format = fault.repeats ? "adds %s a second time" : "adds in %s, which does not belong in this sum";
  *result = (blame){.step = event_at(blamer, sum)->step,
                    .reason = phrase_of(format, input_name(blamer->history->plan, fault.offender).text)};
  return OK;
}

/* Whether the event's step runs on a rank or names its memory. A message belongs to neither end. */
static bool touches_rank(const blamer *blamer, const event *event, uint32_t rank) {
  if (event->step == NONE) return false;
  const plan *plan = blamer->history->plan;
  const step *step = &plan->steps.at[event->step];
  for (uint32_t i = 0; i < step_operand_count(step); i++) {
    const operand *operand = step_operand(plan, step, i);
    if (event->rank == rank || (operand->rank == rank && operand->buffer != BUFFER_MESSAGES)) return true;
  }
  return false;
}

/* Follows a lost term forwards. `dead_end` becomes the last move that holds it, and `whole` the first event that holds
 * it among as many terms as are wanted. Either may be NONE. */
static void follow_term(blamer *blamer, term lost, uint32_t *dead_end, uint32_t *whole) {
  const history *history = blamer->history;
  uint32_t holder_mark = ++blamer->mark;
  *dead_end = *whole = NONE;
  blamer->visits += history->events.count;

  for (uint32_t index = 0; index < history->events.count; index++) {
    const event *event = event_at(blamer, index);
    bool holds_term = is_input(blamer, index) && event->rank == lost.rank && event->cell == lost.segment;
    uint64_t terms = is_input(blamer, index) ? 1 : 0;
    for (uint32_t i = 0; i < event_sources(history, event); i++) {
      uint32_t source = event_source(history, event, i);
      if (source == NONE) continue;
      holds_term |= blamer->marks[source] == holder_mark;
      terms += blamer->terms[source];
    }
    blamer->terms[index] = (uint32_t)min_u64(terms, NONE);
    if (!holds_term) continue;

    blamer->marks[index] = holder_mark;
    if (!is_input(blamer, index)) *dead_end = index;
    if (terms == blamer->wanted_count && *whole == NONE) *whole = index;
  }
}

/* The first of the events that `examine` has marked to touch a rank, or else `last`. */
static uint32_t first_on_rank(const blamer *blamer, uint32_t last, uint32_t rank) {
  for (uint32_t index = 0; index < last; index++)
    if (blamer->marks[index] == blamer->mark && touches_rank(blamer, event_at(blamer, index), rank)) return index;
  return last;
}

/* The earliest of the copies that lead straight to `last`, or else `last`. */
static uint32_t first_copy(const blamer *blamer, uint32_t last) {
  uint32_t first = last;
  for (uint32_t index = last; is_copy(blamer, index); index = copied_event(blamer, index)) first = index;
  return first;
}

/* Blames a sound value that lacks a term. It must have just been examined. */
static void blame_lack(blamer *blamer, uint32_t last, blame *result) {
  const plan *plan = blamer->history->plan;
  uint32_t lacking = 0;
  while (lacking + 1 < blamer->wanted_count && blamer->seen[lacking]) lacking++;
  term lost = blamer->wanted[lacking];
  phrase name = input_name(plan, lost);

  /* This comes first, since following the term overwrites the marks. */
  uint32_t passing = first_on_rank(blamer, last, lost.rank);
  uint32_t dead_end, whole;
  follow_term(blamer, lost, &dead_end, &whole);

  if (whole != NONE) {
    phrase maker = place_name(plan->dialect, plan->steps.at[event_at(blamer, whole)->step].place);
    *result = (blame){
        .step = event_at(blamer, first_copy(blamer, last))->step,
        .reason = phrase_of("leaves a partial sum, without %s; the whole one is made by %s", name.text, maker.text)};
  } else if (dead_end != NONE) {
    *result = (blame){.step = event_at(blamer, dead_end)->step,
                      .reason = phrase_of("is the last to hold %s, and its result never joins this sum", name.text)};
  } else {
    *result = (blame){.step = event_at(blamer, passing)->step,
                      .reason = phrase_of("passes the sum on without %s, which no step reads", name.text)};
  }
}

status find_blame(blamer *blamer, uint32_t last, const term *wanted, uint32_t count, blame *result) {
  *result = (blame){.step = last == NONE ? NONE : event_at(blamer, last)->step, .reason = {"writes it last"}};
  if (result->step == NONE || blamer->visits >= MAX_VISITS) return OK;

  if (!blamer->marks) TRY(ARENA_NEW(blamer->work, blamer->marks, blamer->history->events.count));
  if (!blamer->terms) TRY(ARENA_NEW(blamer->work, blamer->terms, blamer->history->events.count));
  if (count > blamer->seen_capacity) {
    TRY(ARENA_NEW(blamer->work, blamer->seen, count));
    blamer->seen_capacity = count;
  }
  blamer->wanted = wanted;
  blamer->wanted_count = count;

  finding found;
  TRY(examine(blamer, last, &found));
  if (!found.sound) return blame_surplus(blamer, last, found, result);
  blame_lack(blamer, last, result);
  return OK;
}
