#include "cli/harness/sample.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
  const counted_term *at;
  uint32_t count;
} term_list;

static counted_term once(uint32_t rank, uint32_t segment) {
  return (counted_term){.term = {rank, segment}, .times = {.wrapped = 1, .rounded = 1}};
}

/* The input segments that make up an output segment. A stated collective is looked up here, not in the verifier. */
static term_list terms_of(const weft_plan *p, placement where, uint32_t rank, uint32_t segment, counted_term *room) {
  const outcome *derived = &p->checked.outcomes[where];
  collective stated = p->checked.plan.collective;
  uint32_t ranks = p->checked.plan.ranks;
  if ((stated == COLLECTIVE_REDUCE || stated == COLLECTIVE_GATHER) && rank != derived->root) return (term_list){0};
  switch (stated) {
  case COLLECTIVE_ALLREDUCE:
  case COLLECTIVE_REDUCE:
  case COLLECTIVE_REDUCESCATTER:
    for (uint32_t q = 0; room && q < ranks; q++) room[q] = once(q, stated == COLLECTIVE_REDUCESCATTER ? rank : 0);
    return (term_list){room, ranks};
  case COLLECTIVE_ALLGATHER:
  case COLLECTIVE_GATHER:
  case COLLECTIVE_ALLTOALL:
    if (room) *room = once(segment, stated == COLLECTIVE_ALLTOALL ? rank : 0);
    return (term_list){room, 1};
  case COLLECTIVE_BROADCAST:
  case COLLECTIVE_SCATTER:
    if (room) *room = once(derived->root, stated == COLLECTIVE_SCATTER ? rank : 0);
    return (term_list){room, 1};
  default: {
    const uint32_t *first = &derived->segment_first.at[derived->rank_first[rank] + segment];
    return first[1] == first[0] ? (term_list){0} : (term_list){derived->terms.at + first[0], first[1] - first[0]};
  }
  }
}

/* Counts a term as often as it is in the sum, and saturates. A list that was only counted has each term once. */
static uint32_t addends_of(term_list terms) {
  if (!terms.at) return terms.count;
  double addends = 0;
  for (uint32_t k = 0; k < terms.count; k++) addends += terms.at[k].times.rounded;
  return (uint32_t)fmin(addends, UINT32_MAX);
}

bool segment_is_defined(const weft_plan *p, placement where, uint32_t rank, uint32_t segment) {
  return terms_of(p, where, rank, segment, NULL).count > 0;
}

static void set_scalar(sample *s, uint32_t rank, uint32_t value) {
  weft_type type = s->options.type;
  union {
    uint64_t word;
    uint32_t half_word;
    uint16_t quarter_word;
    double real;
    float single;
  } element = {0};
  if (types[type].precision)
    store_real(type, &element, 0, value);
  else
    store_integer(type, &element, 0, value);
  memcpy(&s->by_rank[rank].scalar, &element, sizeof element);
}

status sample_start(const weft_plan *p, placement where, sample_options options, sample *s) {
  *s = (sample){.options = options, .ranks = p->checked.plan.ranks, .reduces = p->checked.outcomes[where].reduces};
  TRY(ARENA_NEW(&s->memory, s->by_rank, s->ranks));
  size_t size = types[options.type].size;
  for (uint32_t rank = 0; rank < s->ranks; rank++) {
    rank_sample *own = &s->by_rank[rank];
    size_t inputs, outputs;
    TRY((status)weft_plan_buffer_counts(p, (int)rank, options.count, &inputs, &outputs));
    if (max_u64(inputs, outputs) > SIZE_MAX / 64)
      return FAIL(ERROR_ARGUMENT, "a count of %zu is too large", options.count);
    *own = (rank_sample){.input_bytes = inputs * size, .output_bytes = outputs * size};
    TRY(ARENA_NEW(&s->memory, own->input, own->input_bytes));
    TRY(ARENA_NEW(&s->memory, own->expected, plan_segments(p, rank, BUFFER_OUTPUT)));
    set_scalar(s, rank, 1);
  }
  s->segment_bytes = plan_segment_count(p, options.count) * size;
  return OK;
}

/* At each position only `active` ranks hold anything but the operator's neutral value, and at most `largest`. */
typedef struct {
  uint32_t active, largest, scalars;
} value_budget;

static value_budget budget_for(sample *s, uint32_t terms) {
  const sample_options *o = &s->options;
  uint32_t exact = 1U << min_u32((uint32_t)types[o->type].precision, 24);
  value_budget b = {.scalars = o->op == WEFT_PREMUL_SUM ? max_u32(1, min_u32(s->ranks, exact / 2)) : 1};
  b.active = o->op == WEFT_PROD ? 3 : min_u32(terms, exact / b.scalars);
  b.largest = max_u32(1, exact / b.scalars / max_u32(b.active, 1));
  bool inexact_share = o->op == WEFT_AVG && s->ranks & (s->ranks - 1);
  if (types[o->type].precision && inexact_share)
    s->tolerance = ldexp((terms + 1.0) * exact / s->ranks, -types[o->type].precision);
  return b;
}

/* Special values go where the result does not depend on the order either: one to a position, or in a sum two. */
static double real_input(const sample *s, value_budget b, uint32_t rank, size_t position, uint64_t random) {
  static const double factors[] = {2, 0.5, -2, -0.5}, specials[] = {NAN, INFINITY, -INFINITY};
  const sample_options *o = &s->options;
  bool everyone = b.active >= s->ranks && !o->special_values;
  uint64_t shared = everyone ? 0 : scramble(hash_next(o->seed, position));
  uint32_t turn = everyone ? 0 : (uint32_t)((rank + shared % s->ranks) % s->ranks);
  bool special = o->special_values && shared >> 61 == 0;
  if (special && turn == 0) return specials[o->type == WEFT_E4M3 ? 0 : random % 3];
  if (special && turn == 1 && types[o->type].size > 1 && shared >> 60 & 1) return specials[random % 3];
  if (o->op == WEFT_PROD) return turn < b.active && !special ? factors[random % 4] : random & 1 ? 1 : -1;
  if (turn >= b.active && o->op != WEFT_MIN && o->op != WEFT_MAX) return 0;
  return (double)((random >> 32) * (2 * b.largest + 1) >> 32) - b.largest;
}

/* A long segment repeats itself after a prime number of elements, which makes it quick to fill and to sum. */
static size_t period_of(const sample *s) {
  enum { LONGEST_PERIOD = 100003 };
  return min_u64(s->segment_bytes / types[s->options.type].size, LONGEST_PERIOD);
}

static void repeat_period(const sample *s, char *segment) {
  size_t period = period_of(s) * types[s->options.type].size;
  for (size_t done = period; done < s->segment_bytes; done += period)
    memcpy(segment + done, segment, min_u64(period, s->segment_bytes - done));
}

static void fill_input(sample *s, value_budget b, uint32_t rank) {
  weft_type type = s->options.type;
  const rank_sample *own = &s->by_rank[rank];
  bool real = types[type].precision && s->reduces;
  uint64_t stream = scramble(hash_next(s->options.seed, rank));
  for (char *segment = own->input; segment < own->input + own->input_bytes; segment += s->segment_bytes) {
    for (size_t i = 0, period = period_of(s); i < period; i++) {
      uint64_t random = scramble(stream++);
      if (real)
        store_real(type, segment, i, real_input(s, b, rank, i, random));
      else /* odd factors keep a product from wrapping to zero */
        store_integer(type, segment, i, random | (s->reduces && s->options.op == WEFT_PROD));
    }
    repeat_period(s, segment);
  }
  set_scalar(s, rank, real ? 1 + rank % b.scalars : 3 + 2 * rank);
}

static const char *segment_at(const sample *s, term t) {
  return s->by_rank[t.rank].input + t.segment * s->segment_bytes;
}

/* These give what the operator makes of so many copies of one value. */
static double repeat_real(weft_op op, double x, multiplicity times) {
  if (op == WEFT_MIN || op == WEFT_MAX || x == 0) return x;
  if (op != WEFT_PROD) return x * times.rounded;
  return copysign(pow(fabs(x), times.rounded), times.wrapped % 2 ? x : 1);
}

static uint64_t repeat_integer(weft_op op, uint64_t x, multiplicity times) {
  if (op == WEFT_MIN || op == WEFT_MAX) return x;
  if (op != WEFT_PROD) return x * times.wrapped;

  /* A product's factors are odd, so a power depends only on the wrapped exponent. */
  uint64_t power = 1;
  for (uint64_t exponent = times.wrapped; exponent; exponent /= 2) {
    if (exponent % 2) power *= x;
    x *= x;
  }
  return power;
}

static double reduce_reals(const sample *s, term_list terms, size_t i) {
  weft_type type = s->options.type;
  weft_op op = s->options.op;
  double result = 0;
  for (uint32_t k = 0; k < terms.count; k++) {
    double x = repeat_real(op, load_real(type, segment_at(s, terms.at[k].term), i), terms.at[k].times);
    if (op == WEFT_PREMUL_SUM) x *= load_real(type, &s->by_rank[terms.at[k].term.rank].scalar, 0);
    result = k == 0            ? x
             : op == WEFT_PROD ? result * x
             : op == WEFT_MIN  ? fmin(result, x)
             : op == WEFT_MAX  ? fmax(result, x)
                               : result + x;
  }
  return op == WEFT_AVG ? result / s->ranks : result;
}

static uint64_t reduce_integers(const sample *s, term_list terms, size_t i, char *out) {
  weft_type type = s->options.type;
  weft_op op = s->options.op;
  uint64_t result = 0;
  for (uint32_t k = 0; k < terms.count; k++) {
    uint64_t x = repeat_integer(op, load_integer(type, segment_at(s, terms.at[k].term), i), terms.at[k].times);
    if (op == WEFT_PREMUL_SUM) x *= load_integer(type, &s->by_rank[terms.at[k].term.rank].scalar, 0);
    bool less = types[type].is_signed ? (int64_t)x < (int64_t)result : x < result;
    if (k == 0 || (op == WEFT_MIN && less) || (op == WEFT_MAX && !less))
      result = x;
    else if (op != WEFT_MIN && op != WEFT_MAX)
      result = op == WEFT_PROD ? result * x : result + x;
  }
  if (op != WEFT_AVG) return result;
  store_integer(type, out, i, result); /* the sum wraps before it is divided */
  result = load_integer(type, out, i);
  return types[type].is_signed ? (uint64_t)((int64_t)result / s->ranks) : result / s->ranks;
}

static status expect_segment(sample *s, term_list terms, const char **expected) {
  weft_type type = s->options.type;
  if (addends_of(terms) == 1 && (!s->reduces || s->options.op < WEFT_AVG)) *expected = segment_at(s, terms.at[0].term);
  if (*expected || !terms.count) return OK;
  char *out;
  TRY(ARENA_NEW(&s->memory, out, s->segment_bytes));
  for (size_t i = 0, period = period_of(s); i < period; i++) {
    if (types[type].precision)
      store_real(type, out, i, reduce_reals(s, terms, i));
    else
      store_integer(type, out, i, reduce_integers(s, terms, i, out));
  }
  repeat_period(s, out);
  *expected = out;
  return OK;
}

status sample_random(const weft_plan *p, placement where, sample_options options, sample *s) {
  counted_term *room;
  TRY(sample_start(p, where, options, s));
  TRY(ARENA_NEW(&s->memory, room, s->ranks));
  uint32_t most_terms = 1;
  for (uint32_t rank = 0; rank < s->ranks; rank++)
    for (uint32_t segment = 0; segment < plan_segments(p, rank, BUFFER_OUTPUT); segment++)
      most_terms = max_u32(most_terms, addends_of(terms_of(p, where, rank, segment, NULL)));
  value_budget budget = budget_for(s, most_terms);
  bool custom = p->checked.plan.collective == COLLECTIVE_CUSTOM;
  /* A custom plan may add several segments of one rank, so no rank can sit out. */
  if (custom && types[options.type].precision && budget.active < most_terms && options.op == WEFT_SUM)
    s->tolerance = ldexp((double)most_terms * most_terms, -types[options.type].precision);
  if (custom && options.op != WEFT_PROD) budget.active = s->ranks;
  for (uint32_t rank = 0; rank < s->ranks; rank++) fill_input(s, budget, rank);
  for (uint32_t rank = 0; rank < s->ranks; rank++) {
    if (rank && p->checked.plan.collective == COLLECTIVE_ALLREDUCE)
      s->by_rank[rank].expected[0] = s->by_rank[0].expected[0];
    for (uint32_t segment = 0; segment < plan_segments(p, rank, BUFFER_OUTPUT); segment++)
      TRY(expect_segment(s, terms_of(p, where, rank, segment, room), &s->by_rank[rank].expected[segment]));
  }
  return OK;
}

static bool element_fits(const sample *s, const char *got, const char *wanted, size_t i) {
  weft_type type = s->options.type;
  if (load_integer(type, got, i) == load_integer(type, wanted, i)) return true;
  if (!types[type].precision || !s->reduces) return false;
  double x = load_real(type, got, i), y = load_real(type, wanted, i);
  return (isnan(x) && isnan(y)) || fabs(x - y) <= s->tolerance;
}

static phrase element_text(weft_type type, const char *array, size_t i) {
  uint64_t bits = load_integer(type, array, i);
  if (types[type].precision) return phrase_of("%.17g", load_real(type, array, i));
  return types[type].is_signed ? phrase_of("%" PRId64, (int64_t)bits) : phrase_of("%" PRIu64, bits);
}

status sample_compare(const sample *s, uint32_t rank, const char *output) {
  const rank_sample *own = &s->by_rank[rank];
  weft_type type = s->options.type;
  size_t elements = s->segment_bytes / types[type].size;
  for (size_t segment = 0; segment * s->segment_bytes < own->output_bytes; segment++) {
    const char *got = output + segment * s->segment_bytes, *wanted = own->expected[segment];
    if (!wanted || memcmp(got, wanted, s->segment_bytes) == 0) continue;
    for (size_t i = 0; i < elements; i++)
      if (!element_fits(s, got, wanted, i))
        return FAIL(ERROR_INTERNAL, "wrong result: output element %zu of rank %u is %s, but should be %s",
                    segment * elements + i, rank, element_text(type, got, i).text, element_text(type, wanted, i).text);
  }
  return OK;
}
