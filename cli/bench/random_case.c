#include "cli/bench/random_case.h"

#include <math.h>

#include "runtime/select/request.h"

const char *const alignment_names[ALIGNMENTS] = {
    [ALIGNED] = "aligned", [OFF_BY_ONE] = "off by one", [UNALIKE] = "unalike"};

/* How often each value is drawn, against the others of its table. */
static const uint8_t collective_weights[COLLECTIVE_COUNT] = {
    [COLLECTIVE_ALLREDUCE] = 3, [COLLECTIVE_ALLGATHER] = 2, [COLLECTIVE_REDUCESCATTER] = 2,
    [COLLECTIVE_ALLTOALL] = 1,  [COLLECTIVE_BROADCAST] = 1, [COLLECTIVE_REDUCE] = 1,
    [COLLECTIVE_GATHER] = 1,    [COLLECTIVE_SCATTER] = 1,   [COLLECTIVE_SENDRECV] = 1};
static const uint8_t type_weights[ELEMENT_TYPES] = {
    [WEFT_BF16] = 8, [WEFT_F32] = 6, [WEFT_F16] = 2, [WEFT_F64] = 2, [WEFT_I32] = 2,  [WEFT_I64] = 2,
    [WEFT_U8] = 1,   [WEFT_I8] = 1,  [WEFT_U32] = 1, [WEFT_U64] = 1, [WEFT_E4M3] = 1, [WEFT_E5M2] = 1};
static const uint8_t op_weights[OPERATORS] = {
    [WEFT_SUM] = 6, [WEFT_AVG] = 4, [WEFT_MAX] = 2, [WEFT_MIN] = 1, [WEFT_PROD] = 1, [WEFT_PREMUL_SUM] = 1};
static const uint8_t alignment_weights[ALIGNMENTS] = {[ALIGNED] = 8, [OFF_BY_ONE] = 1, [UNALIKE] = 1};
static const uint8_t placement_weights[PLACEMENTS] = {[IN_PLACE] = 1, [OUT_OF_PLACE] = 1};

static const double GROUP_SHARE = 0.25, ROUND_COUNT_SHARE = 0.7;
enum { ROUND_COUNT = 128, MAX_DRAWS = 10000 };

/* A number from 0 up to, but not including, 1. */
static double draw_fraction(uint64_t *state) {
  enum { DOUBLE_BITS = 53 };
  *state = hash_next(*state, 0);
  return ldexp((double)(*state >> (64 - DOUBLE_BITS)), -DOUBLE_BITS);
}

/* Each doubling of the range is as likely as any other. */
static double draw_between(uint64_t *state, double least, double most) {
  return least * pow(most / least, draw_fraction(state));
}

static uint32_t draw_weighted(uint64_t *state, const uint8_t *weights, uint32_t count) {
  uint32_t total = 0;
  for (uint32_t i = 0; i < count; i++) total += weights[i];

  uint32_t rest = (uint32_t)(draw_fraction(state) * total);
  for (uint32_t i = 0; i + 1 < count; i++) {
    if (rest < weights[i]) return i;
    rest -= weights[i];
  }
  return count - 1;
}

#define FIXED_OR_DRAWN(fixed, state, weights)                                                                          \
  ((fixed) != NONE ? (fixed) : draw_weighted(state, weights, COUNT_OF(weights)))

static uint64_t bytes_per_count(const sweep_case *drawn, uint32_t ranks) {
  const collective_shape *shape = &collectives[drawn->collective];
  return (uint64_t)type_bytes(drawn->type) * (shape->wide_input || shape->wide_output ? ranks : 1);
}

/* The calls of a group share the size unevenly, as the tensors of a model do. */
static void draw_counts(const case_limits *limits, uint64_t *state, sweep_case *drawn) {
  double size = draw_between(state, (double)limits->min_size, (double)limits->max_size);
  bool is_round = draw_fraction(state) < ROUND_COUNT_SHARE;

  double shares[MAX_GROUP_TRIALS], total = 0;
  for (uint32_t i = 0; i < drawn->calls; i++) {
    shares[i] = draw_between(state, 1, 4);
    total += shares[i];
  }

  for (uint32_t i = 0; i < drawn->calls; i++) {
    size_t count = (size_t)(size * (shares[i] / total)) / bytes_per_count(drawn, limits->ranks);
    if (is_round && count > ROUND_COUNT) count -= count % ROUND_COUNT;
    drawn->counts[i] = max_u64(count, 1);
  }
}

static sweep_case draw_any(const case_limits *limits, uint64_t *state) {
  sweep_case drawn = {.calls = 1, .op = WEFT_SUM};
  drawn.collective = FIXED_OR_DRAWN(limits->collective, state, collective_weights);
  drawn.type = FIXED_OR_DRAWN(limits->type, state, type_weights);
  drawn.where = FIXED_OR_DRAWN(limits->where, state, placement_weights);
  drawn.alignment = draw_weighted(state, alignment_weights, ALIGNMENTS);

  if (collectives[drawn.collective].reduces) drawn.op = FIXED_OR_DRAWN(limits->op, state, op_weights);
  if (has_root(drawn.collective))
    drawn.root = limits->root != NONE ? limits->root : (uint32_t)(draw_fraction(state) * limits->ranks);
  if (draw_fraction(state) < GROUP_SHARE) drawn.calls = (uint32_t)draw_between(state, 2, MAX_GROUP_TRIALS + 1);

  draw_counts(limits, state, &drawn);
  return drawn;
}

static bool can_run(const case_limits *limits, const sweep_case *drawn) {
  if (drawn->collective == COLLECTIVE_SENDRECV && drawn->where == IN_PLACE) return false;
  if (!limits->baseline) return true;
  return limits->baseline->computes_alike(drawn->collective, drawn->type, drawn->op) &&
         baseline_has_placement(limits->baseline, drawn->collective, drawn->where);
}

status case_draw(const case_limits *limits, uint64_t seed, sweep_case *drawn) {
  for (uint32_t draws = 0; draws < MAX_DRAWS; draws++) {
    *drawn = draw_any(limits, &seed);
    if (can_run(limits, drawn)) return OK;
  }
  return FAIL(ERROR_ARGUMENT,
              "the library of --against has no call with this collective, type, operator and placement");
}

static size_t total_count(const sweep_case *drawn) {
  size_t total = 0;
  for (uint32_t i = 0; i < drawn->calls; i++) total += drawn->counts[i];
  return total;
}

uint64_t case_size(const sweep_case *drawn, uint32_t ranks) {
  return total_count(drawn) * bytes_per_count(drawn, ranks);
}

sweep_case case_simplified(const sweep_case *drawn) {
  uint64_t segment_bytes = round_up(total_count(drawn) * type_bytes(drawn->type), VECTOR_BYTES);
  return (sweep_case){.collective = drawn->collective,
                      .root = drawn->root,
                      .type = WEFT_F32,
                      .op = WEFT_SUM,
                      .where = drawn->where,
                      .alignment = ALIGNED,
                      .calls = 1,
                      .counts = {segment_bytes / sizeof(float)}};
}

phrase case_text(const sweep_case *drawn) {
  const collective_shape *shape = &collectives[drawn->collective];
  phrase calls = {""}, op = {""}, root = {""}, aligned = {""};
  if (drawn->calls > 1) calls = phrase_of("%u x ", drawn->calls);
  if (shape->reduces) op = phrase_of(", %s", operator_names[drawn->op]);
  if (has_root(drawn->collective)) root = phrase_of(", root %u", drawn->root);
  if (drawn->alignment != ALIGNED) aligned = phrase_of(", %s", alignment_names[drawn->alignment]);

  return phrase_of("%s%s of %s%zu %s%s%s, %s%s", calls.text, shape->name, drawn->calls > 1 ? "about " : "",
                   total_count(drawn) / drawn->calls, type_names[drawn->type], op.text, root.text,
                   placement_names[drawn->where], aligned.text);
}
