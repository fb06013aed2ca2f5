/* Chooses the program for a call, and cuts it into passes. All of this follows from arguments that ranks have in
 * common. */
#include <inttypes.h>

#include "runtime/comm.h"

static const uint64_t MOST_SLICE_BYTES = UINT64_C(1) << 35; /* so that cell_offset cannot overflow */

bool variant_can_be_direct(const weft_comm *comm, const call_shape *shape) {
  return shape->plan->reaches_buffers && !comm->target.hosts;
}

/* A floating-point average scales first, so that a sum of narrow values does not overflow. */
static void set_operator(const call_shape *s, placement where, work_item *item) {
  const checked_plan *source = &s->plan->checked;
  weft_op op = plan_outcome(s->plan)->reduces ? s->key.op : WEFT_SUM;
  item->type = (uint8_t)s->key.type;
  item->reduction = op < WEFT_AVG ? (uint8_t)op : REDUCE_SUM;
  item->divisor = op == WEFT_AVG && type_is_integer(item->type) ? source->plan.ranks : 0;
  item->scales = op >= WEFT_AVG && !item->divisor;
  uint64_t of_plan = hash_next(source->fingerprint, source->plan.mixes_placements ? PLACEMENTS : where);
  item->own.signature = scramble(hash_next(hash_next(hash_next(of_plan, op), item->type), s->segment_bytes));
}

static uint64_t room_per_chunk(uint64_t room, uint64_t chunks) { return chunks ? room / chunks : MOST_SLICE_BYTES; }

static uint64_t flag_bytes(const program *code, uint32_t replicas) {
  return round_up((uint64_t)code->flag_slots * replicas * PACKET_BYTES, LINE_BYTES);
}

/* Takes the fewest passes that the arena allows, and makes them equally long. */
static status choose_slice(const weft_comm *comm, const plan *p, const program *code, uint64_t chunk_bytes,
                           uint64_t *slice) {
  const launch *l = &comm->launch;
  uint64_t least = (uint64_t)code->chunk_cells * VECTOR_BYTES, flags = flag_bytes(code, 1);
  uint64_t most = min_u64(room_per_chunk(l->half_bytes - l->packet_bytes, code->scratch_chunks),
                          room_per_chunk(minus_or_zero(l->packet_bytes, flags), UINT64_C(2) * code->packet_chunks));
  if (most < least || flags > l->packet_bytes)
    return FAIL(ERROR_LIMIT,
                "plan \"%s\" does not fit %" PRIu64
                " bytes of scratch, even a slice at a time; raise WEFT_SCRATCH_BYTES",
                p->name, 2 * l->half_bytes);
  bool staged = code->scratch_chunks || code->packet_chunks;
  if (comm->options.slice_bytes || staged)
    most = min_u64(most, comm->options.slice_bytes ? comm->options.slice_bytes : comm->device->preferred_slice);
  uint64_t unit = most >= UINT64_C(8) * LINE_BYTES ? LINE_BYTES : VECTOR_BYTES;
  uint64_t passes = chunk_bytes <= most ? 1 : divide_up(chunk_bytes, max_u64(most / unit * unit, VECTOR_BYTES));
  *slice = max_u64(least, passes == 1 ? chunk_bytes : round_up(divide_up(chunk_bytes, passes), unit));
  return OK;
}

static void link_peers(weft_comm *comm, const rank_program *own) {
  const uint32_t *hosts = comm->target.hosts;
  for (const code_word *word = own->code; word < own->code + (size_t)own->lanes * own->lane_words; word++)
    if (word->operand.space >= SPACE_INPUT && hosts[word->operand.rank] != hosts[comm->launch.rank])
      proxy_need(comm->proxy, word->operand.rank);
}

status variant_make(weft_comm *comm, const call_shape *s, placement where, bool direct, variant *result) {
  if (result->item.lanes) return OK;
  const launch *l = &comm->launch;
  const plan *p = &s->plan->checked.plan;
  compile_target target = comm->target;
  target.where = where;
  target.private_buffers = !direct;
  work_item item = {.segment_bytes = s->segment_bytes,
                    .half_bytes = l->half_bytes,
                    .packet_bytes = l->packet_bytes,
                    .replicas = 1,
                    .partner = NONE,
                    .rank = (uint16_t)l->rank};
  TRY(code_store_get(&comm->code, s->plan, target, l->rank, comm->batch.stream, &item.program));
  const stored_code stored = comm->code.entries.at[item.program];
  const program *code = stored.program;
  const rank_program *own = &code->ranks[l->rank];
  item.chunk_bytes = round_up(divide_up(s->segment_bytes, p->segment_chunks), VECTOR_BYTES);
  /* Cells are cut from each slice, and may differ in their order of reduction. So both variants take the same slices.
   */
  if (direct && code->chunk_cells > 1 && comm->target.private_buffers)
    item.slice_bytes = s->staged[where].item.slice_bytes;
  else
    TRY(choose_slice(comm, p, code, item.chunk_bytes, &item.slice_bytes));
  item.share_bytes = item.slice_bytes;
  item.chunk_cells = code->chunk_cells;
  item.flag_slots = code->flag_slots;
  item.flag_bytes = (uint32_t)flag_bytes(code, item.replicas);
  item.code = stored.code;
  item.lane_words = own->lane_words;
  item.lanes = own->lanes;
  set_operator(s, where, &item);
  if (comm->proxy) link_peers(comm, own);
  *result = (variant){item, own, divide_up(item.chunk_bytes, item.slice_bytes)};
  return OK;
}
