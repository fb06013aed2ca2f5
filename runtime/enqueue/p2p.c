/* Checks sends, receives and uneven all-to-alls, and turns them into transfers. See interpreter/transfers.h. */
#include <inttypes.h>

#include "interpreter/protocol/p2p.h"
#include "runtime/comm/comm.h"

enum { STRIPE_BYTES = 64 << 10 };
static const uint64_t MAX_TRANSFER_BYTES = UINT64_C(1) << 56;

static status find_code(weft_comm *comm, transfer_kind kind, uint32_t part, const transfer_code **result) {
  static const uint32_t apart[] = {0, 1};
  transfer_code *known = &comm->batch.transfer_codes[kind][part];
  *result = known;
  if (known->code) return OK;
  const weft_plan *p;
  uint32_t entry;
  bool proxied = kind == TRANSFER_PROXIED;
  compile_target target = {
      .where = IN_PLACE, .blocks = 1, .private_buffers = true, .hosts = proxied ? apart : NULL, .topology = proxied};
  TRY(selector_generate(comm->selector, p2p_algorithm_spec(kind == TRANSFER_PACKETS), &p));
  TRY(program_store_get(&comm->code, p, target, part, comm->batch.stream, &entry));
  const program *code = comm->code.entries.at[entry].program;
  if (code->flag_slots + code->packet_chunks != 1 || code->scratch_chunks > 1)
    return FAIL(ERROR_INTERNAL, "the plan of a send does not fit a channel");
  *known = (transfer_code){comm->code.entries.at[entry].code, code->ranks[part].lane_words,
                           code->ranks[part].requests + (proxied && part == RECEIVING_RANK)};
  return OK;
}

static transfer_kind kind_of(const weft_comm *comm, uint32_t peer, uint64_t bytes, bool of_rows) {
  const uint32_t *hosts = comm->target.hosts;
  if (hosts && hosts[peer] != hosts[comm->launch.rank]) return TRANSFER_PROXIED;
  uint64_t most = min_u64(channel_packet_bytes(&comm->launch) / 2, comm->device->backend->packet_bytes);
  return bytes <= most && !of_rows ? TRANSFER_PACKETS : TRANSFER_BULK;
}

static void count_requests(weft_comm *comm, const p2p_op *t, const transfer_code *code) {
  proxy_need(comm->proxy, t->peer);
  for (uint32_t stripe = 0; stripe < t->stripes; stripe++) {
    work_item item = stripe_item(&comm->launch, t, stripe);
    comm->launch.requests += code->requests * divide_up(item.chunk_bytes, item.slice_bytes);
  }
}

/* `t` has its buffer, bytes, peer, direction and list. */
static status queue_transfer(weft_comm *comm, p2p_op t, weft_type type) {
  launch *l = &comm->launch;
  bool of_rows = l->rows.row_bytes;
  transfer_kind kind = kind_of(comm, t.peer, t.bytes, of_rows);
  const transfer_code *code;
  TRY(find_code(comm, kind, part_of(&t), &code));
  t.code = code->code;
  t.next = NONE;
  t.signature = (uint16_t)scramble(hash_next(type + of_rows * TYPE_COUNT, t.bytes));
  t.words = (uint8_t)code->words;
  t.stripes = (uint8_t)max_u64(1, min_u64(t.bytes / STRIPE_BYTES, l->pair_stripes));
  t.proxied = kind == TRANSFER_PROXIED;
  if (t.proxied) count_requests(comm, &t, code);
  l->stripes = max_u32(l->stripes, t.stripes);
  TRY(batch_add_note(&comm->batch, call_record_of(t.sends ? WEFT_SEND : WEFT_RECEIVE, t.bytes / type_bytes(type), type,
                                                  NO_OPERATOR, t.peer, NONE)));
  return VECTOR_PUSH(&comm->batch.memory, comm->batch.p2p_ops, t);
}

static status add_transfer(weft_comm *comm, const weft_call *call, bool sends, uint32_t peer, size_t offset,
                           size_t count) {
  char *buffer = sends ? (char *)call->input : call->output;
  const char *name = sends ? "input" : "output";
  uint32_t element = type_bytes(call->type);
  if (max_u64(count, offset) > MAX_TRANSFER_BYTES / element)
    return FAIL(ERROR_ARGUMENT, "a count or offset of %zu is too large", count > offset ? count : offset);
  if (count && !buffer) return FAIL(ERROR_ARGUMENT, "the %s is NULL", name);
  if ((uintptr_t)buffer % element)
    return FAIL(ERROR_ARGUMENT, "the %s is not aligned to its %u-byte elements", name, element);
  p2p_op t = {count ? buffer + offset * element : comm->launch.arena, count * element, .peer = (uint16_t)peer,
              .sends = sends, .list = NONE};
  return queue_transfer(comm, t, call->type);
}

status batch_add_rows(weft_comm *comm, bool sends, uint32_t peer, char *buffer, uint32_t list, uint64_t rows) {
  const row_move *common = &comm->launch.rows;
  p2p_op t = {buffer, rows * common->row_bytes, .peer = (uint16_t)peer, .sends = sends, .list = list};
  return queue_transfer(comm, t, common->type);
}

/* Each rank starts with its own part and goes on with its next neighbour, so that no rank gets all first messages. */
static status add_parts(weft_comm *comm, const weft_call *call, bool sends, const size_t *counts,
                        const size_t *offsets) {
  uint32_t rank = comm->launch.rank, ranks = comm->launch.ranks;
  size_t packed = 0;
  if (!counts) return FAIL(ERROR_ARGUMENT, "the %s_counts are NULL", sends ? "input" : "output");
  for (uint32_t peer = 0; peer < rank; peer++) packed += counts[peer];
  for (uint32_t k = 0; k < ranks; k++) {
    uint32_t peer = (rank + k) % ranks;
    if (peer == 0) packed = 0;
    TRY(add_transfer(comm, call, sends, peer, offsets ? offsets[peer] : packed, counts[peer]));
    packed += counts[peer];
  }
  return OK;
}

status batch_add_transfers(weft_comm *comm, const weft_call *call) {
  if (call->collective == WEFT_ALLTOALLV) {
    TRY(add_parts(comm, call, true, call->input_counts, call->input_offsets));
    return add_parts(comm, call, false, call->output_counts, call->output_offsets);
  }
  if ((uint32_t)call->peer >= comm->launch.ranks)
    return FAIL(ERROR_ARGUMENT, "peer %d is not among the %u ranks", call->peer, comm->launch.ranks);
  return add_transfer(comm, call, call->collective == WEFT_SEND, (uint32_t)call->peer, 0, call->count);
}

static uint32_t *last_of(const weft_comm *comm, const p2p_op *t) {
  return &comm->batch.last_transfers[2 * t->peer + t->sends];
}

/* The lists of sends get the first heads, since a block serves the first of its queues that is ready. */
static void sort_into_lists(weft_comm *comm, p2p_op *sorted) {
  batch *b = &comm->batch;
  uint32_t count = 0;
  for (int sends = 1; sends >= 0; sends--) {
    VECTOR_EACH (t, b->p2p_ops) {
      if (t->sends != sends || *last_of(comm, t) != NONE) continue;
      *last_of(comm, t) = count;
      sorted[count++] = *t;
      t->code = NULL;
    }
  }
  comm->launch.p2p_lists = count;
  VECTOR_EACH (t, b->p2p_ops) {
    if (!t->code) continue;
    uint32_t *last = last_of(comm, t);
    *last = sorted[*last].next = count;
    sorted[count++] = *t;
  }
  VECTOR_EACH (t, b->p2p_ops) *last_of(comm, t) = NONE;
}

static status check_own_transfers(const launch *l, const p2p_op *sorted) {
  uint32_t at[2] = {NONE, NONE};
  for (uint32_t i = 0; i < l->p2p_lists; i++)
    if (sorted[i].peer == l->rank) at[sorted[i].sends] = i;
  for (; at[0] != NONE && at[1] != NONE; at[0] = sorted[at[0]].next, at[1] = sorted[at[1]].next)
    if (sorted[at[0]].bytes != sorted[at[1]].bytes)
      return FAIL(ERROR_ARGUMENT, "rank %u sends itself %" PRIu64 " bytes, but receives %" PRIu64, l->rank,
                  sorted[at[1]].bytes, sorted[at[0]].bytes);
  if (at[0] == at[1]) return OK;
  return FAIL(ERROR_ARGUMENT, "a send from rank %u to itself and its receive must be in one group", l->rank);
}

status batch_finish_transfers(weft_comm *comm) {
  batch *b = &comm->batch;
  const launch *l = &comm->launch;
  TRY(VECTOR_RESERVE(&b->memory, b->items, divide_up(b->p2p_ops.count * sizeof(p2p_op), sizeof(work_item))));
  p2p_op *sorted = (p2p_op *)(b->items.at + b->items.count);
  sort_into_lists(comm, sorted);
  uint32_t queues = l->p2p_lists * l->stripes;
  b->blocks = max_u32(b->blocks, min_u32(queues, comm->target.blocks));
  if (queues > b->blocks * BLOCK_QUEUES)
    return FAIL(ERROR_LIMIT, "a block serves at most %d peers and directions in a group; raise WEFT_BLOCKS",
                BLOCK_QUEUES);
  return check_own_transfers(l, sorted);
}
