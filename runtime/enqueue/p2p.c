#include "runtime/enqueue/p2p.h"

#include "interpreter/protocol/p2p.h"
#include "runtime/enqueue/zero_copy.h"

enum { STRIPE_BYTES = 64 << 10 }; /* an op takes another channel for each so many bytes */
_Static_assert((UINT8_MAX + 1) * LINE_BYTES <= STRIPE_BYTES, "rounding the stripes to lines leaves none empty");
static const uint64_t MAX_P2P_BYTES = (UINT64_C(1) << P2P_BYTES_BITS) - 1;

typedef struct {
  const enqueue_context *context;
  p2p_programs *programs;
  launch_builder *builder;
  weft_type type;
} op_maker;

static status upload_program(const op_maker *maker, p2p_protocol how, uint32_t part, p2p_program *result) {
  static const uint32_t two_hosts[] = {0, 1};
  compile_target target = {.where = IN_PLACE, .blocks = 1, .private_buffers = true};
  if (how == P2P_PROXIED) {
    target.hosts = two_hosts;
    target.topology = 1;
  }

  const enqueue_context *context = maker->context;
  const weft_plan *pair_plan;
  program_id id;
  TRY(selector_generate(context->selector, p2p_algorithm_spec(how == P2P_PACKETS), &pair_plan));
  TRY(program_store_get(context->programs, pair_plan, target, part, maker->builder->stream, &id));

  /* A pass of a channel has room for one chunk, as packets or with one flag. The channel kernel relies on that too. */
  const stored_program *stored = program_store_at(context->programs, id);
  if (stored->program->flag_slots + stored->program->packet_chunks != 1 || stored->program->scratch_chunks > 1)
    return FAIL(ERROR_INTERNAL, "the plan of a send does not fit a channel");

  const rank_program *own = &stored->program->ranks[part];
  *result = (p2p_program){.code = stored->code.memory, .id = id, .words = own->lane_words, .requests = own->requests};
  /* The proxy also carries a sender's header for each pass, and a receiver's credit. */
  if (how == P2P_PROXIED) result->requests++;
  return OK;
}

static p2p_protocol protocol_of(const op_maker *maker, const p2p_op *op) {
  const enqueue_context *context = maker->context;
  if (peer_table_needs_proxy(context->peers, context->info->rank, op->peer)) return P2P_PROXIED;

  bool is_small = is_short_op(&maker->builder->launch, op) && op->bytes <= context->device->backend->packet_bytes;
  return is_small && !moves_rows(&maker->builder->launch) ? P2P_PACKETS : P2P_BULK;
}

/* The two ends compare this and their sizes, to find out that they disagree. */
static uint8_t content_of(const op_maker *maker) {
  return (uint8_t)(1 + maker->type + (moves_rows(&maker->builder->launch) ? TYPE_COUNT : 0));
}

static uint64_t passes_of(const launch *next, const p2p_op *op) {
  uint64_t passes = 0;
  for (uint32_t stripe = 0; stripe < op->stripes; stripe++) {
    work_item item = stripe_item(next, op, &(p2p_queue){.stripe = (uint16_t)stripe});
    passes += passes_for_bytes(next, op, item.chunk_bytes);
  }
  return passes;
}

/* Every stripe is whole if the op is, since none of them is empty. */
static status choose_zero_copy(const op_maker *maker, program_id id, p2p_op *op) {
  p2p_op uncut = *op;
  uncut.stripes = 1;
  work_item whole = stripe_item(&maker->builder->launch, &uncut, &(p2p_queue){0});
  TRY(zero_copy_choose(maker->context, id, maker->builder, &whole));
  op->code = whole.code;
  return OK;
}

/* `op` has its buffer, bytes, peer, direction and list. */
static status add_op(const op_maker *maker, p2p_op op) {
  p2p_protocol how = protocol_of(maker, &op);
  p2p_program *code = &maker->programs->by_part[how][part_of(&op)];
  if (!code->code) TRY(upload_program(maker, how, part_of(&op), code));

  launch_builder *builder = maker->builder;
  op.code = code->code;
  op.words = (uint8_t)code->words;
  op.next = NONE;
  op.content = content_of(maker);
  op.stripes = (uint8_t)max_u64(1, min_u64(op.bytes / STRIPE_BYTES, builder->launch.pair_stripes));
  op.proxied = how == P2P_PROXIED;
  op.as_packets = how == P2P_PACKETS;

  uint64_t requests = 0;
  if (op.proxied) {
    rank_set_add(&builder->remote_peers, op.peer);
    requests = code->requests * passes_of(&builder->launch, &op);
    if (op.sends && op.list == NONE) TRY(choose_zero_copy(maker, code->id, &op));
  }
  TRY(launch_builder_add_p2p_op(builder, &op, requests));

  weft_collective kind = op.sends ? WEFT_SEND : WEFT_RECEIVE;
  uint64_t count = op.bytes / type_bytes(maker->type);
  return launch_builder_add_record(builder, call_record_of(kind, count, maker->type, NO_OPERATOR, op.peer, NONE));
}

/* Adds a send from the call's input, or a receive into its output. `offset` and `count` are in elements. */
static status add_message(const op_maker *maker, const weft_call *call, bool sends, uint32_t peer, size_t offset,
                          size_t count) {
  char *buffer = sends ? (char *)call->input : call->output;
  const char *name = sends ? "input" : "output";
  uint32_t element_bytes = type_bytes(call->type);
  size_t largest = max_u64(count, offset);
  if (largest > MAX_P2P_BYTES / element_bytes)
    return FAIL(ERROR_ARGUMENT, "a count or offset of %zu is too large", largest);
  if (count && !buffer) return FAIL(ERROR_ARGUMENT, "the %s is NULL", name);
  if ((uintptr_t)buffer % element_bytes)
    return FAIL(ERROR_ARGUMENT, "the %s is not aligned to its %u-byte elements", name, element_bytes);

  /* An empty message touches no memory, but the interpreter still computes addresses from its buffer. */
  char *start = count ? buffer + offset * element_bytes : maker->builder->launch.arena;
  p2p_op op = {.buffer = start, .bytes = count * element_bytes, .peer = (uint16_t)peer, .sends = sends, .list = NONE};
  return add_op(maker, op);
}

/* Adds all sends, or all receives, of an uneven all-to-all. Without offsets, the peers' parts follow each other. */
static status add_all_peers(const op_maker *maker, const weft_call *call, bool sends) {
  const size_t *counts = sends ? call->input_counts : call->output_counts;
  const size_t *offsets = sends ? call->input_offsets : call->output_offsets;
  if (!counts) return FAIL(ERROR_ARGUMENT, "the %s_counts are NULL", sends ? "input" : "output");

  /* Each rank starts with itself and goes round, so that no rank gets all the first messages. */
  const rank_info *info = maker->context->info;
  size_t packed_offset = 0;
  for (uint32_t peer = 0; peer < info->rank; peer++) packed_offset += counts[peer];
  for (uint32_t distance = 0; distance < info->ranks; distance++) {
    uint32_t peer = (info->rank + distance) % info->ranks;
    if (peer == 0) packed_offset = 0;
    TRY(add_message(maker, call, sends, peer, offsets ? offsets[peer] : packed_offset, counts[peer]));
    packed_offset += counts[peer];
  }
  return OK;
}

status p2p_add_call(const enqueue_context *context, p2p_programs *programs, const weft_call *call,
                    launch_builder *builder) {
  op_maker maker = {.context = context, .programs = programs, .builder = builder, .type = call->type};
  if (call->collective == WEFT_ALLTOALLV) {
    TRY(add_all_peers(&maker, call, true));
    return add_all_peers(&maker, call, false);
  }

  if ((uint32_t)call->peer >= context->info->ranks)
    return FAIL(ERROR_ARGUMENT, "peer %d is not among the %u ranks", call->peer, context->info->ranks);
  return add_message(&maker, call, call->collective == WEFT_SEND, (uint32_t)call->peer, 0, call->count);
}

status p2p_add_rows(const enqueue_context *context, p2p_programs *programs, const row_transfer *transfer,
                    launch_builder *builder) {
  const row_move *rows = &builder->launch.rows;
  op_maker maker = {.context = context, .programs = programs, .builder = builder, .type = rows->type};
  p2p_op op = {.buffer = transfer->buffer,
               .bytes = transfer->rows * rows->row_bytes,
               .peer = (uint16_t)transfer->peer,
               .sends = transfer->sends,
               .list = transfer->list};
  return add_op(&maker, op);
}
