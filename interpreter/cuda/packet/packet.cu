/* The kernels for small calls. See express.h. Row y of a block runs lane y. */
#include "interpreter/cuda/failing.cuh"
#include "interpreter/cuda/packet/parameter.h"
#include "kernels/cuda/arithmetic.cuh"

template <int WORDS> struct sized_packet_parameter {
  packet_header header;
  uint64_t words[WORDS];
};

static __device__ __noinline__ uint64_t review_packet(const packet_header *h, uint64_t pass, uint32_t step,
                                                      uint32_t peer, uint64_t since) {
  return check_wait(
      {h->arena, h->arenas, h->report, h->timeout_ns, h->signature, pass, h->rank, h->ranks, h->program, step}, since,
      peer);
}

DEVICE uint64_t load_input(const packet_move &m, uint32_t offset) {
  if (offset + 8 <= m.input_bytes && (uintptr_t)m.input % 8 == 0) return load_plain_word(m.input + offset);
  return offset < m.input_bytes ? load_bytes(m.input + offset, 0, m.input_bytes - offset) : 0;
}

DEVICE void store_output(const packet_move &m, uint32_t offset, uint64_t value) {
  if (offset + 8 <= m.output_bytes && (uintptr_t)m.output % 8 == 0) return store_word(m.output + offset, value);
  if (offset < m.output_bytes) store_bytes(m.output + offset, 0, m.output_bytes - offset, value);
}

/* What warp 0 loads first. Its thread r deals with rank r. */
struct packet_start {
  uint64_t pass, failure_word, opened;
  char *peer_arena;
  uint32_t rank;
};

DEVICE packet_start load_start(const packet_header &h) {
  const control_block *control = control_of(h.arena);
  const uint32_t rank = min_u32(threadIdx.x, h.ranks - 1);
  return {load_relaxed(&control->next_pass[blockIdx.x]), load_relaxed(&control->failure_word),
          load_relaxed(&control->peers[rank].progress.opened), (char *)load_plain_word((const char *)(h.arenas + rank)),
          rank};
}

static __device__ __noinline__ bool begin_slowly(const packet_header *h, packet_start s) {
  if (s.failure_word) return review_packet(h, s.pass, NONE, NONE, 0);
  if (blockIdx.x == 0) {
    if (must_clear_on_opening(s.pass))
      clear_packets(h->arena + CONTROL_BYTES + (s.pass + 1) % 2 * h->half_bytes, h->packet_bytes);
    announce(&control_of(s.peer_arena)->peers[h->rank].progress, h->signature, s.pass);
  }
  uint64_t since = 0;
  for (uint32_t polls = 1; !has_credit(control_of(h->arena), s.rank, s.pass); polls++)
    if (polls % POLLS_BETWEEN_CHECKS == 0 && !(since = review_packet(h, s.pass, NONE, s.rank, since))) return false;
  return true;
}

/* The stores to peers depend on the credits through the block's meeting, so those need no acquire. */
DEVICE bool begin_packet(const packet_header &h, const packet_start &s) {
  if (__builtin_expect(__any_sync(~0U, s.failure_word || s.opened + 1 < s.pass || must_clear_on_opening(s.pass)), 0))
    return begin_slowly(&h, s);
  if (blockIdx.x == 0 && threadIdx.x == s.rank)
    announce(&control_of(s.peer_arena)->peers[h.rank].progress, h.signature, s.pass);
  return true;
}

/* Adds up to BATCH sources from `first` on, unless one is very late. What lies past the last loads that again, which
 * costs less than a branch. */
template <class Math, int BATCH, int WORDS>
DEVICE bool gather(const sized_packet_parameter<WORDS> &e, const packet_move &m, uint32_t list, uint32_t first,
                   const char *packets, uint32_t flag, uint64_t input, uint64_t &sum) {
  const move facts = {nullptr, 0, 0, 0, e.header.type, e.header.reduction};
  const char *from[BATCH];
  packet loaded[BATCH];
#pragma unroll
  for (int b = 0; b < BATCH; b++)
    from[b] = packets + (uint32_t)e.words[list + (BATCH > 2 ? min_u32(first + b, m.sources - 1) : b)];
#pragma unroll 1
  for (uint32_t polls = POLLS_BETWEEN_CHECKS;;) {
    bool arrived = true;
#pragma unroll
    for (int b = 0; b < BATCH; b++) loaded[b] = load_packet(from[b]);
#pragma unroll
    for (int b = 0; b < BATCH; b++) arrived &= loaded[b].has(flag);
    if (arrived) break;
    if (!--polls) return false;
  }
#pragma unroll
  for (int b = 0; b < BATCH; b++) {
    uint64_t x = BATCH > 1 && first + b == m.input_place ? input : loaded[b].data();
    sum = first + b == 0 ? x : BATCH <= 2 || first + b < m.sources ? Math::combine(facts, sum, x) : sum;
  }
  return true;
}

template <class Math, int WORDS>
DEVICE bool sum_sources(const sized_packet_parameter<WORDS> &e, const packet_move &m, uint32_t list,
                        const char *packets, uint32_t flag, uint64_t &value) {
  constexpr int WIDEST = std::is_same_v<Math, any_arithmetic> ? 4 : 8;
  const uint64_t input = value;
  if (m.sources == 0) return true;
  if (m.sources == 1) return gather<Math, 1>(e, m, list, 0, packets, flag, input, value);
  if (m.sources == 2) return gather<Math, 2>(e, m, list, 0, packets, flag, input, value);
  if (WIDEST > 4 && m.sources <= 4) return gather<Math, 4>(e, m, list, 0, packets, flag, input, value);
#pragma unroll 1
  for (uint32_t first = 0; first < m.sources; first += WIDEST)
    if (!gather<Math, WIDEST>(e, m, list, first, packets, flag, input, value)) return false;
  return true;
}

static __device__ __noinline__ uint32_t late_rank(const uint64_t *sources, uint32_t count, const char *packets,
                                                  uint32_t flag) {
  while (--count && load_packet(packets + (uint32_t)*sources).has(flag)) sources++;
  return (uint32_t)(*sources >> 32);
}

template <int WORDS> DEVICE packet_move move_at(const sized_packet_parameter<WORDS> &e, uint32_t at) {
  const uint64_t words[MOVE_WORDS] = {e.words[at], e.words[at + 1], e.words[at + 2], e.words[at + 3]};
  packet_move m;
  memcpy(&m, words, sizeof m);
  return m;
}

template <class Math, int WORDS> DEVICE void run_packet(const sized_packet_parameter<WORDS> &e) {
  constexpr bool ANY = std::is_same_v<Math, any_arithmetic>;
  __shared__ uint64_t shared_pass;
  const packet_header &h = e.header;
  const uint32_t start = (blockIdx.x * blockDim.x + threadIdx.x) * 8, stride = gridDim.x * blockDim.x * 8;
  const bool first_warp = threadIdx.y == 0 && threadIdx.x < 32;
  if (!h.arena) return;
  await_earlier_kernel();
  const packet_start s = first_warp ? load_start(h) : packet_start{};
  uint32_t at = h.lane_starts[threadIdx.y];
  packet_move m = move_at(e, at);
  uint64_t value = load_input(m, start);
  if (first_warp) shared_pass = s.pass;
  if (!__syncthreads_and(!first_warp || begin_packet(h, s))) return;
  const uint64_t pass = shared_pass, half = pass % 2 * h.half_bytes;
  const uint32_t flag = pass_flag(h.signature, pass);
  uint64_t since = 0;
  for (uint32_t offset = start; offset < h.chunk_bytes; value = load_input(m, offset)) {
    const uint32_t list = at + MOVE_WORDS;
    const char *packets = h.arena + CONTROL_BYTES + half + 2 * offset;
    if (ANY && m.flags & PACKET_MOVE_SCALES) value = scale_input(h.type, value, h.scalar);
    if (__builtin_expect(!sum_sources<Math>(e, m, list, packets, flag, value), 0)) {
      if (!(since = review_packet(&h, shared_pass, m.step, late_rank(e.words + list, m.sources, packets, flag), since)))
        return;
      m = move_at(e, at);
      continue;
    }
    since = 0;
    if (ANY && m.flags & PACKET_MOVE_DIVIDES) value = divide_sum(h.type, value, h.divisor);
    const packet sent = packet::of(value, flag);
#pragma unroll 1
    for (uint32_t i = 0; i < m.destinations; i += 4) {
#pragma unroll
      for (int k = 0; k < 4; k++)
        if (i + k < m.destinations) store_packet((char *)e.words[list + m.sources + i + k] + half + 2 * offset, sent);
    }
    store_output(m, offset, value);
    if ((offset += stride) >= h.chunk_bytes) {
      if (m.flags & PACKET_MOVE_IS_LAST) break;
      m = move_at(e, at = list + m.sources + m.destinations);
      offset = start;
    }
  }
  for (uint32_t copy = blockIdx.x + threadIdx.x * gridDim.x; threadIdx.y == 0 && copy < h.max_blocks;
       copy += blockDim.x * gridDim.x)
    control_of(h.arena)->next_pass[copy] = shared_pass + 1;
}

#define PACKET_ENTRY_POINTS(name, Math)                                                                                \
  ENTRY_POINT(name##_short, MAX_PACKET_THREADS, sized_packet_parameter<SHORT_PACKET_WORDS>, call) {                    \
    run_packet<Math>(call);                                                                                            \
  }                                                                                                                    \
  ENTRY_POINT(name##_long, MAX_PACKET_THREADS, sized_packet_parameter<MAX_PACKET_WORDS>, call) {                       \
    run_packet<Math>(call);                                                                                            \
  }

PACKET_ENTRY_POINTS(weft_packet_f32, plain_sum<float>)
PACKET_ENTRY_POINTS(weft_packet_f16, plain_sum<__half2>)
PACKET_ENTRY_POINTS(weft_packet_bf16, plain_sum<__nv_bfloat162>)
PACKET_ENTRY_POINTS(weft_packet_any, any_arithmetic)
