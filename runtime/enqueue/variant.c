/* Chooses the program for a call, and cuts it into passes. All of this follows from arguments that ranks have in
 * common. */
#include <inttypes.h>
#include <string.h>

#include "interpreter/cuda/direct/parameter.h"
#include "runtime/comm/comm.h"

_Static_assert((int)MAX_DIRECT_MOVES == MAX_DIRECT_KERNEL_MOVES, "the cost model must know which calls fit");

static const uint64_t MAX_SLICE_BYTES = UINT64_C(1) << 35; /* so that cell_offset cannot overflow */

static compile_target target_for(const weft_comm *comm, placement where, protocol how, bool direct) {
  compile_target target = comm->target;
  target.where = where;
  target.protocol = how;
  target.private_buffers = !direct;
  return target;
}

/* Each message needs a vector and perhaps a flag. Packets are worth their while only in one pass, unless asked for. */
static bool fits_arena(const launch *l, const call_shape *s, const plan_cost *load, protocol how) {
  double bytes = how == PROTOCOL_PACKETS && s->protocol != how ? (double)s->segment_bytes / load->segment_chunks : 0;
  return 2 * load->scratch_chunks * (bytes + VECTOR_BYTES) <= (double)l->packet_bytes;
}

/* A plan that cannot be optimised so gets no lanes. */
static status estimate_for(const weft_comm *comm, const call_shape *s, compile_target target, estimate *result) {
  const machine_model *model = &comm->selector->selection_context.model;
  const plan_cost *load;
  TRY(plan_cost_for((weft_plan *)s->plan, target, &load));
  *result = load && fits_arena(&comm->launch, s, load, target.protocol)
                ? estimate_call(model, load, target.protocol, s->segment_bytes, target.blocks)
                : (estimate){0};

  return OK;
}

/* Between processes nobody knows yet whether all buffers are registered, so packets compete with staging. */
static status choose_optimised(const weft_comm *comm, const call_shape *s, placement where, variant_pair *v) {
  estimate packets = {0}, staged, direct = {0};
  bool may_be_direct = !comm->target.hosts && comm->launch.ranks > 1;
  if (s->plan->checked.plan.mixes_placements) where = OUT_OF_PLACE;
  TRY(estimate_for(comm, s, target_for(comm, where, PROTOCOL_BULK, false), &staged));
  if (!staged.lanes) return OK;
  if (may_be_direct) TRY(estimate_for(comm, s, target_for(comm, where, PROTOCOL_BULK, true), &direct));
  if (!comm->target.hosts && s->protocol != PROTOCOL_BULK)
    TRY(estimate_for(comm, s, target_for(comm, where, PROTOCOL_PACKETS, false), &packets));
  v->exchanges_entries = direct.lanes && direct.ns < staged.ns;
  double bulk_ns = v->exchanges_entries && !comm->target.private_buffers ? direct.ns : staged.ns;
  v->protocol =
      packets.lanes && (s->protocol == PROTOCOL_PACKETS || packets.ns < bulk_ns) ? PROTOCOL_PACKETS : PROTOCOL_BULK;
  v->exchanges_entries &= v->protocol == PROTOCOL_BULK;
  return OK;
}

status variant_choose(weft_comm *comm, call_shape *s, placement where) {
  variant_pair *v = &s->variants[where];
  if (v->is_chosen) return OK;
  v->protocol = PROTOCOL_AS_WRITTEN;
  v->exchanges_entries = s->plan->reaches_buffers && !comm->target.hosts;
  if (s->protocol != PROTOCOL_AS_WRITTEN) TRY(choose_optimised(comm, s, where, v));
  v->is_chosen = true;
  return OK;
}

/* A floating-point average scales first, so that a sum of narrow values does not overflow. */
static void set_operator(const call_shape *s, placement where, work_item *item) {
  const checked_plan *source = &s->plan->checked;
  weft_op op = plan_outcome(s->plan)->reduces ? s->key.op : WEFT_SUM;
  item->type = (uint8_t)s->key.type;
  item->reduction = op < WEFT_AVG ? (uint8_t)op : REDUCE_SUM;
  item->epilogue.divisor = op == WEFT_AVG && type_is_integer(item->type) ? (uint16_t)source->plan.ranks : 0;
  item->epilogue.scales = op >= WEFT_AVG && !item->epilogue.divisor;
  uint64_t of_plan = hash_next(source->fingerprint, source->plan.mixes_placements ? PLACEMENTS : where);
  item->own.signature = scramble(hash_next(hash_next(hash_next(of_plan, op), item->type), s->segment_bytes));
}

static uint64_t room_per_chunk(uint64_t room, uint64_t chunks) { return chunks ? room / chunks : MAX_SLICE_BYTES; }

static uint64_t flag_bytes(const program *code, uint32_t replicas) {
  return round_up((uint64_t)code->flag_slots * replicas * PACKET_BYTES, LINE_BYTES);
}

/* Takes the fewest passes that the arena and `wanted` allow, and makes them equally long. */
static status choose_slice(const weft_comm *comm, const plan *p, const program *code, uint64_t wanted,
                           work_item *item) {
  const launch *l = &comm->launch;
  uint64_t least = (uint64_t)code->chunk_cells * VECTOR_BYTES, flags = flag_bytes(code, item->replicas);
  uint64_t most = min_u64(room_per_chunk(l->half_bytes - l->packet_bytes, code->scratch_chunks),
                          room_per_chunk(minus_or_zero(l->packet_bytes, flags), UINT64_C(2) * code->packet_chunks));
  if (most < least || flags > l->packet_bytes)
    return FAIL(ERROR_LIMIT,
                "plan \"%s\" does not fit %" PRIu64
                " bytes of scratch, even a slice at a time; raise WEFT_SCRATCH_BYTES",
                p->name, 2 * l->half_bytes);
  most = min_u64(most, comm->options.slice_bytes ? comm->options.slice_bytes : wanted);
  uint64_t unit = most >= UINT64_C(8) * LINE_BYTES ? LINE_BYTES : VECTOR_BYTES, chunk = item->chunk_bytes;
  uint64_t passes = chunk <= most ? 1 : divide_up(chunk, max_u64(most / unit * unit, VECTOR_BYTES));
  item->slice_bytes = max_u64(least, passes == 1 ? chunk : round_up(divide_up(chunk, passes), unit));
  return OK;
}

static status cut_as_written(const weft_comm *comm, const plan *p, const program *code, const variant *staged,
                             work_item *item) {
  bool has_scratch = code->scratch_chunks || code->packet_chunks;
  item->replicas = 1;
  TRY(choose_slice(comm, p, code, has_scratch ? comm->device->preferred_slice : UINT64_MAX, item));
  /* Cells are cut from each slice, and may differ in their order of reduction. So both variants take the same slices.
   */
  if (code->chunk_cells > 1 && staged->item.lanes) item->slice_bytes = staged->item.slice_bytes;
  item->share_bytes = item->slice_bytes;
  return OK;
}

static status cut_optimised(const weft_comm *comm, const plan *p, const program *code, estimate best, work_item *item) {
  uint64_t min_share = max_u64(best.min_share, VECTOR_BYTES), passes = max_u64(best.passes, 1);
  item->replicas = comm->target.blocks / code->max_lanes;
  while (item->replicas > 1 && flag_bytes(code, item->replicas) > comm->launch.packet_bytes / 2) item->replicas /= 2;
  TRY(choose_slice(comm, p, code, round_up(divide_up(item->chunk_bytes, passes), LINE_BYTES), item));
  /* A slice that the user has made small is still split. */
  if (comm->options.slice_bytes) min_share = min_u64(min_share, comm->options.slice_bytes / 4);
  uint64_t share = max_u64(divide_up(item->slice_bytes, item->replicas), min_share);
  item->share_bytes = min_u64(round_up(share, share > LINE_BYTES ? LINE_BYTES : VECTOR_BYTES), item->slice_bytes);
  item->replicas = (uint32_t)divide_up(item->slice_bytes, item->share_bytes);
  return OK;
}

static void link_peers(weft_comm *comm, const rank_program *own) {
  const uint32_t *hosts = comm->target.hosts;
  for (const code_word *word = own->code; word < own->code + (size_t)own->lanes * own->lane_words; word++)
    if (word->operand.space >= SPACE_INPUT && hosts[word->operand.rank] != hosts[comm->launch.rank])
      proxy_need(comm->proxy, word->operand.rank);
}

status variant_make(weft_comm *comm, call_shape *s, placement where, bool direct) {
  variant_pair *pair = &s->variants[where];
  variant *result = direct ? &pair->direct : &pair->staged;
  if (result->item.lanes) return OK;
  const launch *l = &comm->launch;
  const plan *p = &s->plan->checked.plan;
  compile_target target = target_for(comm, where, pair->protocol, direct);
  estimate best = {0};
  if (pair->protocol != PROTOCOL_AS_WRITTEN) TRY(estimate_for(comm, s, target, &best));
  if (pair->protocol != PROTOCOL_AS_WRITTEN) target.blocks = best.lanes = max_u32(best.lanes, 1);
  work_item item = {.segment_bytes = s->segment_bytes,
                    .half_bytes = l->half_bytes,
                    .packet_bytes = l->packet_bytes,
                    .partner = NONE,
                    .rank = (uint16_t)l->rank};
  TRY(program_store_get(&comm->code, s->plan, target, l->rank, comm->batch.stream, &item.program));
  const stored_code stored = comm->code.entries.at[item.program];
  const program *code = stored.program;
  const rank_program *own = &code->ranks[l->rank];
  /* Merged chunks keep their bounds, and so each element its order of reduction. */
  item.chunk_bytes = round_up(divide_up(s->segment_bytes, p->segment_chunks), VECTOR_BYTES) * code->merged_chunks;
  if (code->merged_chunks == p->segment_chunks) item.chunk_bytes = round_up(s->segment_bytes, VECTOR_BYTES);
  TRY(best.lanes ? cut_optimised(comm, p, code, best, &item) : cut_as_written(comm, p, code, &pair->staged, &item));
  item.chunk_cells = code->chunk_cells;
  item.flag_slots = code->flag_slots;
  item.flag_bytes = (uint32_t)flag_bytes(code, item.replicas);
  item.code = stored.code;
  item.lane_words = own->lane_words;
  item.lanes = own->lanes;
  set_operator(s, where, &item);
  if (comm->proxy) link_peers(comm, own);
  uint64_t passes = divide_up(item.chunk_bytes, item.slice_bytes);
  *result = (variant){item, own, passes};
  return OK;
}
