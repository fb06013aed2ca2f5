#include "runtime/enqueue/call_shape.h"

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
  TRY(multiply_size(shape, segment_count, type_bytes(shape->key.type), &shape->segment_bytes));

  uint32_t segment_cells = source->segment_chunks * source->chunk_cells;
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    uint32_t segments = plan_segments(shape->plan, rank, buffer);
    TRY(multiply_size(shape, shape->segment_bytes, segments, &shape->buffer_bytes[buffer]));

    uint32_t first_cell = plan_resolve(source, IN_PLACE, (operand){.rank = rank, .buffer = buffer}).cell;
    shape->offsets_in_place[buffer] = first_cell / segment_cells * shape->segment_bytes;
  }
  return OK;
}

static call_record record_of(const call_shape *shape) {
  const outcome *result = plan_outcome(shape->plan);
  weft_collective kind = (weft_collective)shape->plan->checked.plan.collective;
  uint32_t op = result->reduces ? shape->key.op : NO_OPERATOR;
  return call_record_of(kind, shape->key.count, shape->key.type, op, result->root, NONE);
}

/* The slot keeps its old shape if the call is refused. */
static status replace_shape(call_shape *slot, const enqueue_context *context, const weft_call *call,
                            const selection_request *request, const shape_key *key) {
  const weft_plan *chosen = call->plan;
  protocol how = context->selector->context.protocol;
  TRY(chosen ? selector_check_named(context->selector, chosen)
             : selector_choose(context->selector, request, &chosen, &how));
  TRY(check_plan(chosen, call, context->info->ranks));

  call_shape made = {.key = *key, .plan = (weft_plan *)chosen, .protocol = how};
  TRY(measure_buffers(&made, context->info->rank));
  made.record = record_of(&made);
  made.plan_may_be_freed = call->plan && !selector_owns(context->selector, call->plan);

  plan_pin(made.plan);
  plan_unpin(slot->plan);
  *slot = made;
  return OK;
}

/* The small fields are spread over different bits, so that one round of mixing is enough. */
static uint32_t slot_of_key(const shape_key *key) {
  enum { COUNT_SHIFT = 6, PLACEMENTS_SHIFT = 36, OP_SHIFT = 38, TYPE_SHIFT = 41, ROOT_SHIFT = 48 };
  uint64_t sum = (uintptr_t)key->plan + key->collective + (key->count << COUNT_SHIFT) +
                 (key->placements << PLACEMENTS_SHIFT) + ((uint64_t)key->op << OP_SHIFT) +
                 ((uint64_t)key->type << TYPE_SHIFT) + ((uint64_t)key->root << ROOT_SHIFT);
  return scramble(sum) % REMEMBERED_SHAPES;
}

status shape_cache_find(shape_cache *cache, const enqueue_context *context, const weft_call *call, call_shape **shape) {
  selection_request request = {0};
  if (!call->plan) TRY(request_from_call(call, context->info->rank, context->info->ranks, &request));
  shape_key key = {.plan = call->plan,
                   .count = call->count,
                   .collective = request.collective,
                   .root = request.root,
                   .type = call->type,
                   .op = call->op,
                   .placements = request.fits[IN_PLACE] << IN_PLACE | request.fits[OUT_OF_PLACE] << OUT_OF_PLACE};

  call_shape *slot = &cache->slots[slot_of_key(&key)];
  *shape = slot;
  if (slot->plan && memcmp(&slot->key, &key, sizeof key) == 0) return OK;

  TRY(replace_shape(slot, context, call, &request, &key));
  if (slot->plan_may_be_freed) cache->has_new_freeable_plan = true;
  return OK;
}

static void empty_slot(call_shape *slot) {
  plan_unpin(slot->plan);
  slot->plan = NULL;
}

void shape_cache_drop_abandoned(shape_cache *cache) {
  for (call_shape *slot = cache->slots; slot < cache->slots + REMEMBERED_SHAPES; slot++)
    if (slot->plan && plan_is_abandoned(slot->plan)) empty_slot(slot);
}

void shape_cache_clear(shape_cache *cache) {
  for (call_shape *slot = cache->slots; slot < cache->slots + REMEMBERED_SHAPES; slot++) empty_slot(slot);
}
