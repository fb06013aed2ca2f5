/* Checks a collective call, and turns it into work items. */
#include <string.h>

#include "kernels/cpu/narrow_floats.h"
#include "runtime/comm/comm.h"

static const uint64_t MAX_BUFFER_BYTES = UINT64_C(1) << 56;
static const char *const buffer_names[] = {"input", "output"};

static status check_plan(const weft_comm *comm, const weft_plan *chosen, const weft_call *call) {
  const plan *p = &chosen->checked.plan;
  if (p->ranks != comm->launch.ranks)
    return FAIL(ERROR_ARGUMENT, "plan \"%s\" is for %u ranks, but the communicator has %u", p->name, p->ranks,
                comm->launch.ranks);
  return plan_check_op(chosen, call->op);
}

static status measure(uint32_t rank, call_shape *s) {
  const plan *p = &s->plan->checked.plan;
  bool overflows =
      __builtin_mul_overflow(plan_segment_count(s->plan, s->key.count), type_bytes(s->key.type), &s->segment_bytes);
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    overflows |= __builtin_mul_overflow(s->segment_bytes, plan_segments(s->plan, rank, buffer), &s->sizes[buffer]);
    if (overflows || max_u64(s->sizes[buffer], s->segment_bytes) > MAX_BUFFER_BYTES)
      return FAIL(ERROR_ARGUMENT, "a count of %zu is too large", (size_t)s->key.count);
    s->offsets_in_place[buffer] = plan_resolve(p, IN_PLACE, (operand){.rank = rank, .buffer = buffer}).cell /
                                  (p->segment_chunks * p->chunk_cells) * s->segment_bytes;
  }
  return OK;
}

/* A remembered shape holds a reference to its plan, so that no other plan can come to have that address. */
static status find_shape(weft_comm *comm, const weft_call *call, call_shape **result) {
  request wanted = {0};
  if (!call->plan) TRY(request_from_call(call, comm->launch.rank, comm->launch.ranks, &wanted));
  struct shape_key key = {call->plan,
                          call->count,
                          wanted.collective,
                          wanted.root,
                          call->type,
                          call->op,
                          wanted.fits[IN_PLACE] * 2U + wanted.fits[OUT_OF_PLACE]};
  uint64_t hash = scramble((uintptr_t)key.plan + key.count * 64 + key.collective + ((uint64_t)key.root << 48) +
                           ((key.type * 32 + key.op * 4 + key.fits) << 36));
  call_shape *s = *result = &comm->batch.shapes[hash % REMEMBERED_SHAPES];
  if (s->plan && memcmp(&s->key, &key, sizeof key) == 0) return OK;
  call_shape fresh = {.key = key, .plan = call->plan, .protocol = comm->selector->selection_context.protocol};
  if (!call->plan) TRY(selector_choose(comm->selector, &wanted, &fresh.plan, &fresh.protocol));
  TRY(check_plan(comm, fresh.plan, call));
  TRY(measure(comm->launch.rank, &fresh));
  const outcome *does = plan_outcome(fresh.plan);
  fresh.note = call_record_of((weft_collective)fresh.plan->checked.plan.collective, key.count, key.type,
                              does->reduces ? key.op : NO_OPERATOR, does->root, 0);
  plan_retain(fresh.plan);
  weft_plan_free((weft_plan *)s->plan);
  *s = fresh;
  return OK;
}

void batch_forget_shapes(batch *b) {
  for (uint32_t i = 0; b->shapes && i < REMEMBERED_SHAPES; i++) {
    weft_plan_free((weft_plan *)b->shapes[i].plan);
    b->shapes[i].plan = NULL;
  }
}

static status find_placement(const call_shape *s, uint32_t rank, char *const *buffers, placement *where) {
  const plan *p = &s->plan->checked.plan;
  uintptr_t input = (uintptr_t)buffers[BUFFER_INPUT], output = (uintptr_t)buffers[BUFFER_OUTPUT];
  if (!input || !output) {
    *where = p->serves[OUT_OF_PLACE] ? OUT_OF_PLACE : IN_PLACE;
    return OK;
  }
  bool overlaid = input - s->offsets_in_place[BUFFER_INPUT] == output - s->offsets_in_place[BUFFER_OUTPUT];
  /* Away from the root, a rooted collective may have a buffer that means nothing. */
  uint32_t root = plan_outcome(s->plan)->root;
  bool uses_both = !p->mixes_placements || root == NONE || root == rank;
  if (!overlaid && uses_both && input < output + s->sizes[BUFFER_OUTPUT] && output < input + s->sizes[BUFFER_INPUT])
    return FAIL(ERROR_ARGUMENT, "the input and output overlap, but not as those of an in-place %s do",
                collectives[p->collective].name);
  *where = overlaid ? IN_PLACE : OUT_OF_PLACE;
  if (p->serves[*where]) return OK;
  return FAIL(ERROR_ARGUMENT, "plan \"%s\" serves only %s calls, and this one is not", p->name,
              overlaid ? "out-of-place" : "in-place");
}

static uint64_t working_scalar(weft_type type, const void *element) {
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

static status defer_scalar(batch *b, const weft_call *call, uint64_t *scalar) {
  *scalar = !type_is_integer(call->type) && type_bytes(call->type) < sizeof(float) ? SCALAR_IS_ELEMENT : 0;
  return VECTOR_PUSH(&b->memory, b->scalars, (device_scalar){b->items.count - 1, type_bytes(call->type), call->scalar});
}

static status read_scalar(weft_comm *comm, const weft_call *call, uint64_t *scalar) {
  double share = 1.0 / comm->launch.ranks;
  if (call->op != WEFT_PREMUL_SUM) {
    *scalar = call->type == WEFT_F64 ? working_scalar(WEFT_F64, &share) : bits_of_float((float)share);
    return OK;
  }
  if (!call->scalar) return FAIL(ERROR_ARGUMENT, "a premultiplied sum needs a scalar");
  if (call->scalar_is_on_device && comm->device->backend->is_asynchronous)
    return defer_scalar(&comm->batch, call, scalar);
  *scalar = working_scalar(call->type, call->scalar);
  return OK;
}

static status add_item(weft_comm *comm, const weft_call *call, const call_shape *s, const variant *v,
                       work_item **added) {
  batch *b = &comm->batch;
  launch *l = &comm->launch;
  TRY(VECTOR_PUSH(&b->memory, b->items, v->item));
  work_item *item = *added = &b->items.at[b->items.count - 1];
  item->own.input = (char *)call->input;
  item->own.output = call->output;
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++)
    if (v->own->uses[buffer] && !(buffer == BUFFER_INPUT ? call->input : call->output))
      return FAIL(ERROR_ARGUMENT, "the %s is NULL, but plan \"%s\" uses it on this rank", buffer_names[buffer],
                  s->plan->checked.plan.name);
  b->blocks = max_u32(b->blocks, item->lanes * item->replicas);
  TRY(VECTOR_PUSH(&b->memory, b->facts,
                  (item_facts){v->own->code, v->own->properties, v->own->widest_move, v->passes}));
  l->passes += v->passes;
  l->requests += v->passes * item->replicas * v->own->requests;
  return item->epilogue.scales ? read_scalar(comm, call, &item->own.scalar) : OK;
}

/* A buffer that nobody touches need not be registered. */
static bool find_regions(weft_comm *comm, const call_shape *s, const variant *v, char *const *buffers,
                         const region **regions) {
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++)
    if (v->own->uses[buffer] && !registry_reaches(&comm->registry, buffers[buffer], s->sizes[buffer], &regions[buffer]))
      return false;
  return true;
}

static status add_direct(weft_comm *comm, const weft_call *call, call_shape *s, placement where,
                         const region *const *regions, bool has_fallback) {
  work_item *item;
  TRY(variant_make(comm, s, where, true));
  TRY(add_item(comm, call, s, &s->variants[where].direct, &item));
  item->entry_mode = where == IN_PLACE ? ENTRY_IN_PLACE : ENTRY_OUT_OF_PLACE;
  item->has_fallback = has_fallback;
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    if (!regions[buffer]) continue;
    item->shifts[buffer] = regions[buffer]->shifts;
    TRY(VECTOR_PUSH(&comm->batch.memory, comm->batch.graph_refs, regions[buffer]->graphs));
  }
  return OK;
}

/* Whether this rank offers its buffers is the one choice that the others need not share. See entry_mode. */
static status add_variants(weft_comm *comm, const weft_call *call, call_shape *s, placement where,
                           char *const *buffers) {
  const region *regions[2] = {NULL, NULL};
  const variant_pair *v = &s->variants[where];
  TRY(variant_choose(comm, s, where));
  bool exchanges_entries = v->exchanges_entries;
  bool stages = !exchanges_entries || comm->target.private_buffers || s->plan->checked.plan.mixes_placements;
  if (stages) TRY(variant_make(comm, s, where, false));
  bool offers =
      exchanges_entries && (!comm->target.private_buffers || find_regions(comm, s, &v->staged, buffers, regions));
  if (offers) TRY(add_direct(comm, call, s, where, regions, stages));
  if (!stages) return OK;
  work_item *item;
  TRY(add_item(comm, call, s, &v->staged, &item));
  item->entry_mode = exchanges_entries && !offers ? ENTRY_STAGED : ENTRY_NONE;
  return OK;
}

static status add_note(weft_comm *comm, const call_shape *s, uint32_t entry) {
  call_record note = s->note;
  note.entry = entry;
  return batch_add_note(&comm->batch, note);
}

status batch_add_collective(weft_comm *comm, const weft_call *call) {
  char *const buffers[] = {(char *)call->input, call->output};
  call_shape *s;
  placement where;
  TRY(find_shape(comm, call, &s));
  if (!call->count) return add_note(comm, s, NONE);
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++)
    if ((uintptr_t)buffers[buffer] & (type_bytes(call->type) - 1))
      return FAIL(ERROR_ARGUMENT, "the %s is not aligned to its %u-byte elements", buffer_names[buffer],
                  type_bytes(call->type));
  TRY(find_placement(s, comm->launch.rank, buffers, &where));
  TRY(add_variants(comm, call, s, where, buffers));
  return add_note(comm, s, comm->batch.items.at[comm->batch.items.count - 1].program);
}
