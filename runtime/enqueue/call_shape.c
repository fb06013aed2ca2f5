#include "runtime/enqueue/call_shape.h"

#include <stdlib.h>
#include <string.h>

/* Sums of offsets within such a buffer cannot overflow. */
static const uint64_t MAX_BUFFER_BYTES = UINT64_C(1) << 56;

static status check_plan(const weft_plan *chosen, const weft_call *call, uint32_t ranks) {
  const plan *source = &chosen->checked.plan;
  if (source->ranks != ranks)
    return FAIL(ERROR_ARGUMENT, "plan \"%s\" is for %u ranks, but the communicator has %u", source->name, source->ranks,
                ranks);
  return plan_check_op(chosen, call->op);
}

static status multiply_size(const call_shape *shape, uint64_t a, uint64_t b, uint64_t *product) {
  if (__builtin_mul_overflow(a, b, product) || *product > MAX_BUFFER_BYTES)
    return FAIL(ERROR_ARGUMENT, "a count of %zu is too large", (size_t)shape->key.count);
  return OK;
}

static status measure_buffers(call_shape *shape, uint32_t rank) {
  const plan *source = &shape->plan->checked.plan;
  uint64_t segment_count = plan_segment_count(shape->plan, shape->key.count);
  TRY(multiply_size(shape, segment_count, shape->element_bytes, &shape->segment_bytes));

  uint32_t segment_cells = source->segment_chunks * source->chunk_cells;
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    uint32_t segments = plan_segments(shape->plan, rank, buffer);
    TRY(multiply_size(shape, shape->segment_bytes, segments, &shape->buffer_bytes[buffer]));

    uint32_t first_cell = plan_resolve(source, IN_PLACE, (operand){.rank = rank, .buffer = buffer}).cell;
    shape->offsets_in_place[buffer] = first_cell / segment_cells * shape->segment_bytes;
    shape->bytes = max_u64(shape->bytes, shape->segment_bytes * plan_segments(shape->plan, 0, buffer));
  }
  return OK;
}

static call_record record_of(const call_shape *shape) {
  const outcome *result = plan_outcome(shape->plan);
  weft_collective kind = (weft_collective)shape->plan->checked.plan.collective;
  uint32_t op = result->reduces ? shape->key.op : NO_OPERATOR;
  return call_record_of(kind, shape->key.count, shape->key.type, op, result->root, NONE);
}

static status request_for(const enqueue_context *context, const weft_call *call, call_role role,
                          selection_request *request) {
  *request = (selection_request){.type = call->type, .op = call->op};
  if (!call->plan) TRY(request_from_call(call, context->info->rank, context->info->ranks, request));

  selector_add_sum_rules(context->selector, call, request);
  request->sums_by_rank |= role.sums_by_rank;
  request->ends_in_norm = role.ends_in_norm;
  request->block_share = role.block_share;
  return OK;
}

static status make_shape(const enqueue_context *context, const weft_call *call, const shape_key *key,
                         call_shape *made) {
  selection_request request;
  TRY(request_for(context, call, key->role, &request));

  selection chosen;
  TRY(call->plan ? selector_accept_named(context->selector, call->plan, &request, &chosen)
                 : selector_choose(context->selector, &request, &chosen));
  TRY(check_plan(chosen.plan, call, context->info->ranks));
  if (key->role.sums_by_rank) TRY(plan_check_sums_by_rank(chosen.plan));
  if (key->rounds_once) TRY(plan_check_rounds_once(chosen.plan));

  *made = (call_shape){.key = *key,
                       .plan = (weft_plan *)chosen.plan,
                       .direct_plans = {(weft_plan *)chosen.direct_plans[0], (weft_plan *)chosen.direct_plans[1]},
                       .protocol = chosen.protocol,
                       .uses_switch = chosen.uses_switch,
                       .element_bytes = type_bytes(call->type),
                       .advice = chosen.advice};
  TRY(measure_buffers(made, context->info->rank));
  made->record = record_of(made);
  made->plan_may_be_freed = call->plan && !selector_owns(context->selector, call->plan);
  return OK;
}

/* ---- The cache. */

status shape_cache_open(shape_cache *cache) {
  cache->shapes = malloc(REMEMBERED_SHAPES * sizeof *cache->shapes);
  return cache->shapes ? OK : FAIL(ERROR_MEMORY, "out of memory for a communicator");
}

void shape_cache_close(shape_cache *cache) {
  shape_cache_clear(cache);
  free(cache->shapes);
}

static uint16_t placements_of(const weft_call *call, uint32_t rank) {
  if (!call->input || !call->output) return 1 << IN_PLACE | 1 << OUT_OF_PLACE;
  return call_is_in_place(call, rank) ? 1 << IN_PLACE : 1 << OUT_OF_PLACE;
}

/* The call need not have been checked. Making a shape does that, so no shape has the key of a wrong call. */
static inline shape_key key_of(const enqueue_context *context, const weft_call *call, call_role role) {
  shape_key key = {0};
  if (!call->plan && (uint32_t)call->collective < COLLECTIVE_COUNT) {
    key.placements = placements_of(call, context->info->rank);
    key.collective = call->collective;
    key.root = has_root(key.collective) ? (uint32_t)call->root : 0;
  }

  selection_request rules;
  selector_add_sum_rules(context->selector, call, &rules);
  key.plan = call->plan;
  key.count = call->count;
  key.type = call->type;
  key.op = call->op;
  key.role = role;
  key.rounds_once = rules.rounds_once;
  return key;
}

/* The small fields are spread over different bits, and one multiplication mixes them all into the top ones. */
static uint64_t first_slot_of(const shape_key *key) {
  static const uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15U;
  enum { COUNT_SHIFT = 6, PLACEMENTS_SHIFT = 36, OP_SHIFT = 38, TYPE_SHIFT = 41, ROOT_SHIFT = 45, SHARE_SHIFT = 55 };
  uint64_t sum = (uintptr_t)key->plan + key->collective + (key->count << COUNT_SHIFT) +
                 ((uint64_t)key->placements << PLACEMENTS_SHIFT) + ((uint64_t)key->op << OP_SHIFT) +
                 ((uint64_t)key->type << TYPE_SHIFT) + ((uint64_t)key->root << ROOT_SHIFT) +
                 ((uint64_t)key->role.block_share << SHARE_SHIFT);
  return sum * GOLDEN_RATIO >> (64 - SHAPE_SLOT_BITS);
}

/* The key has just been written field by field, and reading it in wider pieces would stall the processor. */
static inline bool is_same_key(const shape_key *a, const shape_key *b) {
  return a->count == b->count && a->plan == b->plan && a->collective == b->collective && a->root == b->root &&
         a->type == b->type && a->op == b->op && memcmp(&a->role, &b->role, sizeof a->role) == 0 &&
         a->placements == b->placements && a->rounds_once == b->rounds_once;
}

/* The slot that holds the key, or else the empty one where it belongs. */
static inline uint16_t *find_slot(shape_cache *cache, const shape_key *key) {
  for (uint64_t at = first_slot_of(key);; at++) {
    uint16_t *slot = &cache->slots[at % SHAPE_SLOTS];
    if (!*slot || is_same_key(&cache->shapes[*slot - 1].key, key)) return slot;
  }
}

static void pin_freeable_plan(shape_cache *cache, weft_plan *named) {
  cache->has_new_freeable_plan = true;
  for (uint32_t i = 0; i < cache->freeable_count; i++)
    if (cache->freeable_plans[i] == named) return;
  cache->freeable_plans[cache->freeable_count++] = plan_pin(named);
}

static call_shape *remember(shape_cache *cache, const call_shape *made) {
  if (cache->count == REMEMBERED_SHAPES || cache->freeable_count == REMEMBERED_FREEABLE_PLANS) shape_cache_clear(cache);
  if (made->plan_may_be_freed) pin_freeable_plan(cache, made->plan);

  call_shape *kept = &cache->shapes[cache->count++];
  *kept = *made;
  *find_slot(cache, &made->key) = (uint16_t)cache->count;
  return kept;
}

/* It is out of line, so that finding a shape does not set up its frame. */
static __attribute__((noinline)) status add_shape(shape_cache *cache, const enqueue_context *context,
                                                  const weft_call *call, call_role role, call_shape **shape) {
  const shape_key key = key_of(context, call, role);
  call_shape made;
  TRY(make_shape(context, call, &key, &made));
  *shape = remember(cache, &made);
  return OK;
}

status shape_cache_find(shape_cache *cache, const enqueue_context *context, const weft_call *call, call_role role,
                        call_shape **shape) {
  const shape_key key = key_of(context, call, role);
  uint16_t slot = *find_slot(cache, &key);
  if (!slot) return add_shape(cache, context, call, role, shape);

  *shape = &cache->shapes[slot - 1];
  return OK;
}

void shape_cache_drop_abandoned(shape_cache *cache) {
  for (uint32_t i = 0; i < cache->freeable_count; i++)
    if (plan_is_abandoned(cache->freeable_plans[i])) shape_cache_clear(cache);
}

void shape_cache_clear(shape_cache *cache) {
  for (uint32_t i = 0; i < cache->freeable_count; i++) plan_unpin(cache->freeable_plans[i]);
  cache->freeable_count = 0;
  cache->count = 0;
  memset(cache->slots, 0, sizeof cache->slots);
}
