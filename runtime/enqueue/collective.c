#include "runtime/enqueue/collective.h"

#include <string.h>

#include "kernels/cpu/narrow_floats.h"
#include "runtime/enqueue/variant.h"
#include "runtime/enqueue/zero_copy.h"

static const char *const buffer_names[USER_BUFFERS] = {"input", "output"};

/* A call while it is being added. */
typedef struct {
  const enqueue_context *context;
  const weft_call *call;
  call_shape *shape;
  launch_builder *builder;
  char *buffers[USER_BUFFERS];
  placement where;
} pending_call;

static status check_alignment(const pending_call *pending) {
  uint32_t element_bytes = pending->shape->element_bytes;
  uintptr_t input = (uintptr_t)pending->buffers[BUFFER_INPUT];
  uintptr_t output = (uintptr_t)pending->buffers[BUFFER_OUTPUT];
  if (!((input | output) & (element_bytes - 1))) return OK;

  return FAIL(ERROR_ARGUMENT, "the %s is not aligned to its %u-byte elements",
              buffer_names[input % element_bytes ? BUFFER_INPUT : BUFFER_OUTPUT], element_bytes);
}

/* Away from the root, a built-in plan of a rooted collective ignores one buffer, which may then be anything. */
static bool uses_both_buffers(const pending_call *pending) {
  const weft_plan *chosen = pending->shape->plan;
  uint32_t root = plan_outcome(chosen)->root;
  return !chosen->checked.plan.mixes_placements || root == NONE || root == pending->context->info->rank;
}

/* A reducescatter, or the root of a scatter, may pass one pointer for both buffers. The call then runs in place, and
 * the rank's share is moved to the start afterwards, when no peer reads the input any more. */
static status redirect_shared_pointer(pending_call *pending) {
  char *start = pending->buffers[BUFFER_INPUT];
  const call_shape *shape = pending->shape;
  uint64_t share_offset = shape->offsets_in_place[BUFFER_OUTPUT];
  if (!share_offset || !start || start != pending->buffers[BUFFER_OUTPUT]) return OK;

  uint32_t root = plan_outcome(shape->plan)->root;
  bool has_input = root == NONE || root == pending->context->info->rank;
  if (!has_input) return OK;

  pending->buffers[BUFFER_OUTPUT] = start + share_offset;
  final_copy copy = {.to = start, .from = start + share_offset, .bytes = shape->buffer_bytes[BUFFER_OUTPUT]};
  return VECTOR_PUSH(&pending->builder->memory, pending->builder->final_copies, copy);
}

static status find_placement(pending_call *pending) {
  const call_shape *shape = pending->shape;
  const plan *source = &shape->plan->checked.plan;
  uintptr_t input = (uintptr_t)pending->buffers[BUFFER_INPUT];
  uintptr_t output = (uintptr_t)pending->buffers[BUFFER_OUTPUT];
  if (!input || !output) {
    pending->where = source->serves[OUT_OF_PLACE] ? OUT_OF_PLACE : IN_PLACE;
    return OK;
  }

  bool in_place = input - shape->offsets_in_place[BUFFER_INPUT] == output - shape->offsets_in_place[BUFFER_OUTPUT];
  bool overlap =
      input < output + shape->buffer_bytes[BUFFER_OUTPUT] && output < input + shape->buffer_bytes[BUFFER_INPUT];
  if (overlap && !in_place && uses_both_buffers(pending))
    return FAIL(ERROR_ARGUMENT, "the input and output overlap, but not as those of an in-place %s do",
                collectives[source->collective].name);

  pending->where = in_place ? IN_PLACE : OUT_OF_PLACE;
  if (source->serves[pending->where]) return OK;
  return FAIL(ERROR_ARGUMENT, "plan \"%s\" serves only %s calls, and this one is not", source->name,
              in_place ? "out-of-place" : "in-place");
}

/* Kernels multiply the floating-point types that are narrower than f32 in f32, so they take the scalar so too. */
static uint64_t widened_scalar(weft_type type, const void *element) {
  uint64_t bits = 0;
  memcpy(&bits, element, type_bytes(type));
  switch (type) {
  case WEFT_F16: return bits_of_float(widen(FORMAT_F16, (uint32_t)bits));
  case WEFT_BF16: return bits_of_float(widen_bf16((uint32_t)bits));
  case WEFT_E4M3: return bits_of_float(widen(FORMAT_E4M3, (uint32_t)bits));
  case WEFT_E5M2: return bits_of_float(widen(FORMAT_E5M2, (uint32_t)bits));
  default: return bits;
  }
}

static uint64_t scalar_of_average(weft_type type, uint32_t ranks) {
  double share = 1.0 / ranks;
  return type == WEFT_F64 ? widened_scalar(WEFT_F64, &share) : bits_of_float((float)share);
}

/* The host cannot read a scalar on the device, so a copy on the stream puts it into the last item's lowest bytes. A
 * mark in the other bytes tells the kernel that it has yet to be widened. */
static status defer_scalar(launch_builder *builder, const weft_call *call) {
  bool is_narrow_float = !type_is_integer(call->type) && type_bytes(call->type) < sizeof(float);
  launch_builder_last_item(builder)->own.scalar = is_narrow_float ? SCALAR_IS_ELEMENT : 0;

  device_scalar deferred = {.item = builder->items.count - 1, .bytes = type_bytes(call->type), .from = call->scalar};
  return VECTOR_PUSH(&builder->memory, builder->scalars, deferred);
}

static status set_scalar(const pending_call *pending, work_item *item) {
  const weft_call *call = pending->call;
  if (call->op == WEFT_AVG) {
    item->own.scalar = scalar_of_average(call->type, pending->context->info->ranks);
    return OK;
  }

  if (!call->scalar) return FAIL(ERROR_ARGUMENT, "a premultiplied sum needs a scalar");
  if (call->scalar_is_on_device && pending->context->device->backend->is_asynchronous)
    return defer_scalar(pending->builder, call);
  item->own.scalar = widened_scalar(call->type, call->scalar);
  return OK;
}

static status check_buffer_is_given(const pending_call *pending, const variant *added, buffer_kind buffer) {
  if (pending->buffers[buffer] || !added->uses[buffer]) return OK;
  return FAIL(ERROR_ARGUMENT, "the %s is NULL, but plan \"%s\" uses it on this rank", buffer_names[buffer],
              pending->shape->plan->checked.plan.name);
}

static status add_item(const pending_call *pending, const variant *added, entry_mode mode) {
  TRY(check_buffer_is_given(pending, added, BUFFER_INPUT));
  TRY(check_buffer_is_given(pending, added, BUFFER_OUTPUT));

  launch_builder *builder = pending->builder;
  work_item *item;
  TRY(launch_builder_add_item(builder, &added->item, &added->facts, added->requests, &item));
  if (pending->context->proxy) rank_set_add_all(&builder->remote_peers, &added->remote_peers);
  if (pending->shape->plan_may_be_freed)
    TRY(VECTOR_PUSH(&builder->memory, builder->freeable_programs, added->item.program));

  item->own.input = pending->buffers[BUFFER_INPUT];
  item->own.output = pending->buffers[BUFFER_OUTPUT];
  item->entry_mode = mode;
  if (added->requests) TRY(zero_copy_choose(pending->context, item->program, builder, item));
  return item->epilogue.scales ? set_scalar(pending, item) : OK;
}

static status make_variant(const pending_call *pending, variant_kind kind) {
  return variant_make(pending->context, pending->shape, pending->where, kind, pending->builder->stream);
}

/* The addresses of a captured call never change, so its buffers can be registered for as long as its graph lives. */
static bool registers_for_graph(const pending_call *pending, buffer_kind buffer, const region **holder) {
  void *const *stream = pending->builder->stream;
  return stream && registry_reaches_in_graph(pending->context->registry, *stream, pending->buffers[buffer],
                                             pending->shape->buffer_bytes[buffer], holder);
}

/* `*holder` becomes the buffer's registration, if it needs one. */
static bool peers_reach_buffer(const pending_call *pending, buffer_kind buffer, const region **holder) {
  if (peer_table_all_can(pending->context->peers, PAIR_MAPS_ANY_BUFFER)) return true;
  return registry_reaches(pending->context->registry, pending->buffers[buffer], pending->shape->buffer_bytes[buffer],
                          holder) ||
         registers_for_graph(pending, buffer, holder);
}

/* Whether all peers can reach this rank's buffers, if only by having the operating system copy. A buffer that nobody
 * touches need not be registered. */
static bool peers_reach_buffers(const pending_call *pending, const region **regions) {
  const variant_pair *pair = &pending->shape->variants[pending->where];
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    if (!pair->staged.uses[buffer] || peers_reach_buffer(pending, buffer, &regions[buffer])) continue;
    if (!pair->copies_plain_buffers) return false;
    regions[buffer] = &pending->context->registry->all_memory;
  }
  return true;
}

static status add_direct_item(const pending_call *pending, const region *const *regions, bool has_fallback) {
  entry_mode mode = pending->where == IN_PLACE ? ENTRY_IN_PLACE : ENTRY_OUT_OF_PLACE;
  const variant *direct = &pending->shape->variants[pending->where].direct;
  TRY(make_variant(pending, VARIANT_DIRECT));
  TRY(add_item(pending, direct, mode));

  launch_builder *builder = pending->builder;
  work_item *item = launch_builder_last_item(builder);
  item->has_fallback = has_fallback;
  if (has_fallback && pending->context->proxy) launch_builder_discount(builder, &direct->facts, direct->requests);
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    if (!regions[buffer]) continue;
    item->shifts[buffer] = regions[buffer]->shifts;
    if (regions[buffer]->graphs) TRY(VECTOR_PUSH(&builder->memory, builder->graph_refs, regions[buffer]->graphs));
  }
  return OK;
}

/* Whether no rank can decline the direct item, so that it needs no fallback. */
static bool is_always_direct(const pending_call *pending) {
  return pending->shape->variants[pending->where].exchanges_entries &&
         !pending->shape->plan->checked.plan.mixes_placements &&
         peer_table_all_can(pending->context->peers, PAIR_MAPS_ANY_BUFFER);
}

/* Whether this rank offers its buffers is the one choice that the other ranks need not share. They learn it from its
 * entry, on the device, and the ranks of a host run the staged item unless all offer theirs in the same placement. */
static status add_items_with_entries(const pending_call *pending) {
  const variant_pair *pair = &pending->shape->variants[pending->where];
  const region *regions[USER_BUFFERS] = {NULL, NULL};
  if (is_always_direct(pending)) return add_direct_item(pending, regions, false);

  TRY(make_variant(pending, VARIANT_STAGED));
  const bool is_reachable = peers_reach_buffers(pending, regions);
  if (is_reachable) TRY(make_variant(pending, VARIANT_DIRECT));

  const bool offers_buffers = is_reachable && !pair->direct.is_unfit;
  if (offers_buffers) TRY(add_direct_item(pending, regions, true));

  /* The direct item sends the entry, so its fallback sends none. */
  return add_item(pending, &pair->staged, offers_buffers ? ENTRY_NONE : ENTRY_STAGED);
}

static status add_items(const pending_call *pending) {
  const variant_pair *pair = &pending->shape->variants[pending->where];
  if (!pair->is_chosen) TRY(variant_choose(pending->context, pending->shape, pending->where));
  if (pair->exchanges_entries) return add_items_with_entries(pending);

  if (!pair->staged.is_made) TRY(make_variant(pending, VARIANT_STAGED));
  return add_item(pending, &pair->staged, ENTRY_NONE);
}

/* Keeps what finding overlaps and fusing need to know of a call, whose items begin with `first_item`. A plan of the
 * user's may write to its input. */
static status note_for_group(const pending_call *pending, uint32_t first_item) {
  launch_builder *builder = pending->builder;
  const call_shape *shape = pending->shape;
  const variant_pair *pair = &shape->variants[pending->where];
  const variant *made = pair->staged.is_made ? &pair->staged : &pair->direct;
  const bool is_optimised = pair->protocol != PROTOCOL_AS_WRITTEN;

  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    bool is_written = buffer == BUFFER_OUTPUT || pending->where == IN_PLACE || !is_optimised;
    if (!made->uses[buffer]) continue;
    TRY(launch_builder_add_range(builder, builder->collectives.count, pending->buffers[buffer],
                                 shape->buffer_bytes[buffer], is_written));
  }

  added_collective added = {.call = *pending->call,
                            .where = pending->where,
                            .bytes = shape->bytes,
                            .requests = made->requests,
                            .item = first_item,
                            .last_overlap = NONE,
                            .may_be_member = is_optimised,
                            .has_root = plan_outcome(shape->plan)->root != NONE,
                            .has_final_copy = pending->buffers[BUFFER_OUTPUT] != pending->call->output};
  added.call.output = pending->buffers[BUFFER_OUTPUT];
  return VECTOR_PUSH(&builder->memory, builder->collectives, added);
}

/* One thread has nothing to fuse, and keeps calls in order by itself. Only a final copy comes later than its call. */
static bool matters_to_group(const enqueue_context *context, const launch_builder *builder) {
  return builder->has_several_calls && (!runs_on_one_thread(context) || builder->final_copies.count);
}

static pending_call pending_of(const enqueue_context *context, const weft_call *call, call_shape *shape,
                               launch_builder *builder) {
  return (pending_call){.context = context,
                        .call = call,
                        .shape = shape,
                        .builder = builder,
                        .buffers = {[BUFFER_INPUT] = (char *)call->input, [BUFFER_OUTPUT] = call->output}};
}

/* Its steps become one function, so that the pending call can stay in registers. */
__attribute__((flatten)) status collective_add(const enqueue_context *context, const weft_call *call, call_shape *shape,
                                               launch_builder *builder) {
  if (!call->count) return launch_builder_add_record(builder, shape->record);

  const uint32_t first_item = builder->items.count;
  pending_call pending = pending_of(context, call, shape, builder);
  TRY(check_alignment(&pending));
  TRY(redirect_shared_pointer(&pending));
  TRY(find_placement(&pending));
  TRY(add_items(&pending));
  if (matters_to_group(context, builder)) TRY(note_for_group(&pending, first_item));

  uint32_t program = launch_builder_last_item(builder)->program;
  return launch_builder_add_record(builder, call_record_with_program(shape->record, program));
}

static status measure_variant(const pending_call *pending, variant_kind kind, member_needs *needs) {
  TRY(make_variant(pending, kind));

  const variant_pair *pair = &pending->shape->variants[pending->where];
  const variant *made = kind == VARIANT_DIRECT ? &pair->direct : &pair->staged;
  needs->is_one_pass &= made->facts.passes == 1;
  needs->arena.packet_bytes = max_u64(needs->arena.packet_bytes, made->arena.packet_bytes + needs->entry_bytes);
  needs->arena.scratch_bytes = max_u64(needs->arena.scratch_bytes, made->arena.scratch_bytes);
  return OK;
}

static pending_call pending_member(const enqueue_context *context, const added_collective *call, call_shape *shape,
                                   launch_builder *builder) {
  pending_call pending = pending_of(context, &call->call, shape, builder);
  pending.where = call->where;
  return pending;
}

bool collective_is_reachable(const enqueue_context *context, added_collective *call, call_shape *shape,
                             launch_builder *builder) {
  const pending_call pending = pending_member(context, call, shape, builder);
  return peers_reach_buffer(&pending, BUFFER_INPUT, &call->regions[BUFFER_INPUT]) &&
         peers_reach_buffer(&pending, BUFFER_OUTPUT, &call->regions[BUFFER_OUTPUT]);
}

static bool member_omits_fallback(const pending_call *pending, const added_collective *call) {
  return call->needs_no_fallback && pending->shape->variants[call->where].exchanges_entries;
}

status collective_measure_member(const enqueue_context *context, const added_collective *call, call_shape *shape,
                                 launch_builder *builder, member_needs *needs) {
  const pending_call pending = pending_member(context, call, shape, builder);
  const variant_pair *pair = &shape->variants[call->where];
  TRY(variant_choose(context, shape, call->where));

  *needs = (member_needs){.is_one_pass = pair->protocol != PROTOCOL_AS_WRITTEN};
  if (!needs->is_one_pass) return OK;
  if (pair->exchanges_entries) needs->entry_bytes = round_up((uint64_t)context->info->ranks * ENTRY_BYTES, LINE_BYTES);

  if (!is_always_direct(&pending) && !member_omits_fallback(&pending, call))
    TRY(measure_variant(&pending, VARIANT_STAGED, needs));
  return pair->exchanges_entries ? measure_variant(&pending, VARIANT_DIRECT, needs) : OK;
}

status collective_add_member(const enqueue_context *context, const added_collective *call, call_shape *shape,
                             launch_builder *builder) {
  const pending_call pending = pending_member(context, call, shape, builder);
  return member_omits_fallback(&pending, call) ? add_direct_item(&pending, call->regions, false) : add_items(&pending);
}

status collective_make_final_copies(const enqueue_context *context, const launch_builder *builder, void *stream) {
  device *owner = context->device;
  VECTOR_EACH (copy, builder->final_copies) TRY(owner->backend->copy(owner, copy->to, copy->from, copy->bytes, stream));
  return OK;
}
