/* The sending side of a link over verbs. */
#include <arpa/inet.h>

#include "runtime/transport/verbs_link.h"

enum {
  MAX_PIECE_BYTES = 1 << 30, /* A longer write is cut up, as is one that exceeds the port's own limit. */
  PIECE_ALIGNMENT = 128,     /* The pieces of a split write are whole cache lines. */
};

/* Returns false if some send queue might lack the room. Otherwise `*number` is the new operation's. */
static bool begin_operation(verbs_link *link, uint64_t requests, uint64_t depth, uint64_t *number) {
  if (link->depth_in_use + depth > SEND_DEPTH) return false;

  *number = link->posted;
  link->operations[*number % SEND_DEPTH] =
      (sent_operation){.requests_left = (uint32_t)requests, .depth = (uint32_t)depth};
  link->depth_in_use += depth;
  link->posted++;
  return true;
}

void verbs_complete_send(verbs_link *link, uint64_t number) {
  link->operations[number % SEND_DEPTH].requests_left--;

  /* Queue pairs overtake each other, but operations are reported in order. */
  while (link->completed < link->posted) {
    const sent_operation *oldest = &link->operations[link->completed % SEND_DEPTH];
    if (oldest->requests_left > 0) return;

    link->depth_in_use -= oldest->depth;
    link->completed++;
  }
}

static uint32_t data_queue_pairs(const verbs_link *link) { return link->queue_pair_count - FIRST_DATA_QUEUE_PAIR; }

static uint64_t piece_bytes_for(const verbs_link *link, uint64_t size) {
  uint64_t most = min_u64(link->rank->port.max_message_bytes, MAX_PIECE_BYTES);
  if (!link->rank->splits_writes) return most;
  return min_u64(most, round_up(divide_up(size, data_queue_pairs(link)), PIECE_ALIGNMENT));
}

/* The data's queue pairs take turns. */
static int post_piece(verbs_link *link, uint64_t number, const verbs_source *source, uint64_t from, uint64_t to,
                      uint64_t size) {
  uint32_t pair = FIRST_DATA_QUEUE_PAIR + (uint32_t)(link->pieces_sent % data_queue_pairs(link));
  link->pieces_sent++;
  link->unsignalled_pairs |= UINT64_C(1) << pair;

  struct ibv_sge piece = {.addr = source->address + from, .length = (uint32_t)size, .lkey = source->region->lkey};
  struct ibv_send_wr request = {.wr_id = number,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .wr.rdma = {.remote_addr = link->peer.arena + to, .rkey = link->peer.remote_key}};
  return queue_pair_post(link->queue_pairs[pair], request, piece);
}

int verbs_write_from(void *handle, void *source, uint64_t from, uint64_t to, uint64_t size) {
  verbs_link *link = handle;
  if (size == 0) return EINVAL;

  uint64_t piece_bytes = piece_bytes_for(link, size);
  uint64_t pieces = divide_up(size, piece_bytes);
  uint64_t depth = divide_up(pieces, data_queue_pairs(link));
  uint64_t number;
  if (depth > SEND_DEPTH) return EMSGSIZE;
  if (!begin_operation(link, pieces, depth, &number)) return EAGAIN;

  for (uint64_t done = 0; done < size; done += piece_bytes) {
    int error = post_piece(link, number, source, from + done, to + done, min_u64(piece_bytes, size - done));
    if (error) return error;
  }
  return 0;
}

int verbs_write(void *handle, uint64_t from, uint64_t to, uint64_t size) {
  const verbs_rank *rank = ((verbs_link *)handle)->rank;
  verbs_source whole_arena = {.address = (uintptr_t)rank->memory.arena, .region = rank->arena_region};
  return verbs_write_from(handle, &whole_arena, from, to, size);
}

int verbs_store(void *handle, uint64_t to, uint64_t value) {
  verbs_link *link = handle;
  uint64_t pairs = link->unsignalled_pairs ? link->unsignalled_pairs : UINT64_C(1) << CREDIT_QUEUE_PAIR;
  uint32_t copies = (uint32_t)__builtin_popcountll(pairs);
  uint64_t number;
  if (!begin_operation(link, copies, 1, &number)) return EAGAIN;

  /* Inline data is copied when it is posted, so the message may lie on the stack and needs no key. A solicited message
   * wakes a receiver that has stopped polling. */
  store_message message = {.to = to, .value = value};
  struct ibv_sge source = {.addr = (uintptr_t)&message, .length = sizeof message};
  struct ibv_send_wr request = {.wr_id = number,
                                .opcode = IBV_WR_SEND_WITH_IMM,
                                .send_flags = IBV_SEND_INLINE | IBV_SEND_SOLICITED,
                                .imm_data = htonl(immediate_of(link->stores_sent, copies))};
  link->stores_sent++;
  link->unsignalled_pairs = 0;

  for (uint32_t pair = 0; pair < link->queue_pair_count; pair++) {
    int error = pairs >> pair & 1 ? queue_pair_post(link->queue_pairs[pair], request, source) : 0;
    if (error) return error;
  }
  return 0;
}
