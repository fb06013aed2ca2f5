#include "runtime/enqueue/variant.h"

#include "compiler-tools/form.h"
#include "interpreter/cuda/direct/parameter.h"
#include "runtime/enqueue/slicing.h"

_Static_assert((int)MAX_DIRECT_MOVES == MAX_DIRECT_KERNEL_MOVES, "the cost model must know which calls fit");
_Static_assert((int)MAX_DIRECT_TERMS == MAX_DIRECT_SOURCES, "likewise");
_Static_assert((int)MIN_MESSAGE_BYTES == VECTOR_BYTES, "a message is at least one vector");

/* Whether the call is not one for a kernel's inlined loops, as far as all ranks can tell. They do not know each other's
 * pointers, but a segment of an odd length leaves the next one misaligned. */
static bool is_irregular(const call_shape *shape) {
  const bool is_common_sum = shape->key.op == WEFT_SUM && type_has_inlined_sum(shape->key.type);
  const bool has_odd_segments = shape->bytes > shape->segment_bytes && shape->segment_bytes % VECTOR_BYTES;
  return has_odd_segments || (plan_outcome(shape->plan)->reduces && !is_common_sum);
}

/* The machine as a call has it: whole or as a member's share, and with no more blocks than a tuner plugin wants. */
static selection_context machine_for(const enqueue_context *context, const call_shape *shape) {
  selection_context machine = selection_share(&context->selector->context, shape->key.role.block_share);
  if (is_irregular(shape)) selection_make_irregular(&machine);
  if (shape->advice.blocks != ALL_BLOCKS) machine.blocks = min_u32(machine.blocks, shape->advice.blocks);
  return machine;
}

static compile_target target_for(const enqueue_context *context, placement where, protocol how, variant_kind kind) {
  compile_target target = context->target;
  target.where = where;
  target.protocol = how;
  target.private_buffers = kind == VARIANT_STAGED;
  return target;
}

static weft_plan *plan_for(const call_shape *shape, compile_target target) {
  return target.private_buffers ? shape->plan : shape->direct_plans[target.where];
}

/* The estimate has no lanes if the plan cannot be optimised for that target. */
static status estimate_plan(const enqueue_context *context, const call_shape *shape, weft_plan *source,
                            compile_target target, estimate *result) {
  const plan_cost *cost;
  *result = (estimate){0};
  TRY(plan_cost_for(source, target, &cost));

  selection_context machine = machine_for(context, shape);
  machine.model.scratch_room = (double)arena_scratch_room(&context->arenas->layout);
  const double packet_room = (double)context->arenas->layout.packet_bytes;
  if (cost && form_fits_arena(cost, target.protocol, shape->protocol, shape->segment_bytes, packet_room))
    *result = estimate_call(&machine.model, cost, target.protocol, shape->segment_bytes, machine.blocks);

  /* The members of a group share one pass. */
  if (shape->key.role.block_share != ALL_BLOCKS) {
    result->passes = 1;
    result->share_unit = 0;
  }
  return OK;
}

static status estimate_for(const enqueue_context *context, const call_shape *shape, compile_target target,
                           estimate *result) {
  return estimate_plan(context, shape, plan_for(shape, target), target, result);
}

/* The time of the direct variant, cut into passes as its estimate says, where the operating system copies for it. */
static status cross_memory_time(const enqueue_context *context, const call_shape *shape, placement where,
                                estimate direct, double *ns) {
  const plan_cost *cost;
  TRY(plan_cost_for(shape->direct_plans[IN_PLACE], target_for(context, where, PROTOCOL_BULK, VARIANT_DIRECT), &cost));
  const selection_context machine = machine_for(context, shape);
  *ns = estimate_cross_memory(&machine.model, cost, shape->segment_bytes, machine.blocks, direct.passes);
  return OK;
}

/* Pulling spares the memory a copy of each value for each further reader. But a rank must then wait for its readers at
 * the end of every pass, so that pays only for messages that would not fit the cache. `staged` becomes the faster. */
static status consider_pulling(const enqueue_context *context, const call_shape *shape, placement where,
                               estimate *staged, bool *pulls) {
  compile_target target = target_for(context, where, PROTOCOL_BULK, VARIANT_STAGED);
  const plan_cost *pushing;
  TRY(plan_cost_for(shape->plan, target, &pushing));
  const double message_bytes = pushing->scratch_chunks * (double)shape->segment_bytes / pushing->segment_chunks;
  if (target.hosts || message_bytes <= machine_for(context, shape).model.cache_bytes) return OK;

  estimate pulling;
  target.pulls_messages = true;
  TRY(estimate_for(context, shape, target, &pulling));
  *pulls = pulling.lanes && pulling.ns < WORTHWHILE * staged->ns;
  if (*pulls) *staged = pulling;
  return OK;
}

/* On several hosts, a member's room in the half is only that of its staged variant. And entries would keep the ranks of
 * a host in step, where calls with a root are to overlap in a series. */
static bool may_be_direct(const enqueue_context *context, const call_shape *shape) {
  if (!context->target.hosts) return context->peers->ranks > 1;

  const bool is_member = shape->key.role.block_share != ALL_BLOCKS;
  const bool overlaps =
      comes_in_series(&context->selector->context.model.network, plan_outcome(shape->plan)->root != NONE);
  return context->peers->shares_hosts && !is_member && !overlaps;
}

/* Leaves the pair as it is if the optimiser cannot take the plan. */
static status choose_optimised(const enqueue_context *context, const call_shape *shape, placement where,
                               variant_pair *pair) {
  const peer_table *peers = context->peers;
  /* Where each rank may have its own placement, all must still estimate the same one, and the same plans. Only
   * a rank whose call is out of place may have chosen a direct plan for that. */
  if (shape->plan->checked.plan.mixes_placements) where = OUT_OF_PLACE;

  estimate staged, direct = {0}, packets = {0};
  TRY(estimate_for(context, shape, target_for(context, where, PROTOCOL_BULK, VARIANT_STAGED), &staged));
  if (!staged.lanes) return OK;
  TRY(consider_pulling(context, shape, where, &staged, &pair->pulls_messages));
  if (may_be_direct(context, shape))
    TRY(estimate_plan(context, shape, shape->direct_plans[IN_PLACE],
                      target_for(context, where, PROTOCOL_BULK, VARIANT_DIRECT), &direct));
  if (shape->protocol != PROTOCOL_BULK && peer_table_has_packets(peers))
    TRY(estimate_for(context, shape, target_for(context, where, PROTOCOL_PACKETS, VARIANT_STAGED), &packets));

  const estimate by_form[FORMS] = {[FORM_STAGED] = staged, [FORM_DIRECT] = direct, [FORM_PACKETS] = packets};
  const double direct_share = shape->key.role.is_reachable ? 1 : selection_direct_share(&context->selector->context);
  const plan_form form = form_choose(by_form, shape->protocol, direct_share);
  pair->protocol = form == FORM_PACKETS ? PROTOCOL_PACKETS : PROTOCOL_BULK;
  pair->exchanges_entries = form == FORM_DIRECT;
  if (!pair->exchanges_entries || !peer_table_all_can(peers, PAIR_COPIES_ANY_BUFFER)) return OK;

  double cross_memory_ns;
  TRY(cross_memory_time(context, shape, where, direct, &cross_memory_ns));
  pair->copies_plain_buffers = cross_memory_ns < staged.ns;
  return OK;
}

status variant_choose(const enqueue_context *context, call_shape *shape, placement where) {
  variant_pair *pair = &shape->variants[where];
  if (pair->is_chosen) return OK;

  pair->protocol = PROTOCOL_AS_WRITTEN;
  if (!shape->uses_switch) {
    pair->exchanges_entries = shape->plan->reaches_buffers && peer_table_all_can(context->peers, PAIR_MAPS_REGISTERED);
    if (shape->protocol != PROTOCOL_AS_WRITTEN) TRY(choose_optimised(context, shape, where, pair));
  }
  pair->is_chosen = true;
  return OK;
}

/* An average divides once, at the end, unless its partial sums are rounded to a floating-point type. Then it scales its
 * inputs instead, so that a sum of narrow values does not overflow. */
static reduction_epilogue epilogue_for(const call_shape *shape, weft_op op, uint32_t ranks) {
  bool rounds_once = shape->key.rounds_once && plan_outcome(shape->plan)->reduces && ranks > 1;
  bool divides = op == WEFT_AVG && (rounds_once || type_is_integer(shape->key.type));
  return (reduction_epilogue){.divisor = divides ? (uint16_t)ranks : 0,
                              .scales = (op == WEFT_AVG && !divides) || op == WEFT_PREMUL_SUM,
                              .rounds_once = rounds_once};
}

/* Ranks compare signatures to find out that they disagree on a call, so it covers what they must agree on. */
static uint64_t signature_of(const call_shape *shape, placement where, weft_op op) {
  const checked_plan *source = &shape->plan->checked;
  uint64_t hash = hash_next(source->fingerprint, source->plan.mixes_placements ? PLACEMENTS : where);
  hash = hash_next(hash, pair_key(shape->key.rounds_once && plan_outcome(shape->plan)->reduces, op));
  hash = hash_next(hash, shape->key.type);

  /* The ranks' tuner plugins may have read different files. */
  if (advises_anything(shape->advice)) hash = hash_next(hash, pair_key(shape->advice.protocol, shape->advice.blocks));
  return scramble(hash_next(hash, shape->segment_bytes));
}

/* An item that lacks its slices. */
static work_item start_item(const enqueue_context *context, const call_shape *shape, placement where, program_id id) {
  const stored_program *stored = program_store_at(context->programs, id);
  const rank_program *own = &stored->program->ranks[context->info->rank];
  weft_op op = plan_outcome(shape->plan)->reduces ? shape->key.op : WEFT_SUM;

  return (work_item){.code = stored->code.memory,
                     .lane_words = own->lane_words,
                     .lanes = own->lanes,
                     .own.signature = signature_of(shape, where, op),
                     .segment_bytes = shape->segment_bytes,
                     .half_bytes = context->arenas->layout.half_bytes,
                     .scratch_start = context->arenas->layout.packet_bytes,
                     .chunk_cells = stored->program->chunk_cells,
                     .flag_slots = stored->program->flag_slots,
                     .program = id,
                     .epilogue = epilogue_for(shape, op, context->info->ranks),
                     .partner = NONE,
                     .rank = (uint16_t)context->info->rank,
                     .type = (uint8_t)shape->key.type,
                     .reduction = op < WEFT_AVG ? (uint8_t)op : REDUCE_SUM};
}

/* The code names every rank that it sends to or waits for. */
static rank_set remote_peers_of(const enqueue_context *context, const rank_program *own) {
  rank_set peers = {0};
  size_t words = (size_t)own->lanes * own->lane_words;
  for (size_t i = 0; i < words; i++) {
    bytecode_operand word = own->code[i].operand;
    if (word.space < SPACE_INPUT) continue;

    /* An outbox of packets has no writer. */
    const uint32_t peer =
        word.space == SPACE_PACKETS && word.networked && word.writer != NONE ? word.writer : word.rank;
    if (peer_table_needs_proxy(context->peers, context->info->rank, peer)) rank_set_add(&peers, peer);
  }
  return peers;
}

static variant variant_of(const work_item *item, const program *code, const rank_program *own) {
  uint64_t passes = divide_up(item->chunk_bytes, item->slice_bytes);
  arena_use used = slice_arena_use(item, code);
  return (variant){.is_made = true,
                   .item = *item,
                   .facts = {.code = own->code,
                             .properties = own->properties,
                             .widest_move = own->widest_move,
                             .passes = passes,
                             .packet_bytes = used.packet_bytes,
                             .uses_switch = own->uses_switch},
                   .arena = used,
                   .requests = passes * item->replicas * own->requests,
                   .uses = {own->uses[BUFFER_INPUT], own->uses[BUFFER_OUTPUT]}};
}

/* All ranks must find this alike, though each may have its own placement. An optimised plan has the same flags in both.
 * A proxy counts on every pass being opened. */
static bool paces_itself(const enqueue_context *context, const variant *made) {
  return made->facts.properties & PROPERTY_IMPLIES_CREDITS && !context->proxy && made->facts.passes < FLAG_PERIOD;
}

static const program *code_of(const enqueue_context *context, const variant *made) {
  return program_store_at(context->programs, made->item.program)->program;
}

status variant_make(const enqueue_context *context, call_shape *shape, placement where, variant_kind kind,
                    void *const *stream) {
  variant_pair *pair = &shape->variants[where];
  variant *result = kind == VARIANT_DIRECT ? &pair->direct : &pair->staged;
  if (result->is_made) return OK;

  /* An optimised program has the lanes that the estimate finds best. The blocks left over run replicas of it. */
  compile_target target = target_for(context, where, pair->protocol, kind);
  target.multicast = shape->uses_switch;
  target.pulls_messages = pair->pulls_messages && pair->protocol == PROTOCOL_BULK && kind == VARIANT_STAGED;
  target.hosts_may_differ = target.hosts && pair->exchanges_entries;
  bool is_optimised = pair->protocol != PROTOCOL_AS_WRITTEN;
  bool follows_staged = target.hosts_may_differ && kind == VARIANT_DIRECT;
  estimate best = {0};
  if (is_optimised) {
    TRY(estimate_for(context, shape, target, &best));
    target.blocks = follows_staged ? code_of(context, &pair->staged)->max_lanes : max_u32(best.lanes, 1);
  } else if (shape->advice.blocks != ALL_BLOCKS) {
    target.blocks = shape->advice.blocks;
  }

  program_id id;
  TRY(program_store_get(context->programs, plan_for(shape, target), target, context->info->rank, stream, &id));
  const program *code = program_store_at(context->programs, id)->program;
  work_item item = start_item(context, shape, where, id);
  item.streams_data = is_optimised && kind == VARIANT_STAGED;

  slicing job = {.context = context,
                 .source = &plan_for(shape, target)->checked.plan,
                 .code = code,
                 .blocks = machine_for(context, shape).blocks,
                 .has_direct_variant = pair->exchanges_entries};
  bool is_unfit = false;
  if (follows_staged)
    is_unfit = !slice_like_staged(&job, code_of(context, &pair->staged), &pair->staged.item, &item);
  else if (is_optimised)
    TRY(slice_optimised(&job, best, &item));
  else
    TRY(slice_as_written(&job, pair->staged.is_made ? &pair->staged.item : NULL, &item));

  /* The model knows no switch, so the same plan's time without it stands in. */
  if (shape->uses_switch)
    TRY(estimate_for(context, shape, target_for(context, where, PROTOCOL_BULK, VARIANT_STAGED), &best));

  const rank_program *own = &code->ranks[context->info->rank];
  *result = variant_of(&item, code, own);
  result->is_unfit = is_unfit;
  result->facts.ns = best.ns;
  if (is_optimised && paces_itself(context, result)) result->item.self_paced_passes = (uint32_t)result->facts.passes;
  if (context->proxy) result->remote_peers = remote_peers_of(context, own);
  return OK;
}
