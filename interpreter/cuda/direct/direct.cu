/* The short path for direct calls. See flat.h. Each kind of move has a copy of the whole path, which runs straight
 * through, and works out its addresses while the loads before them are under way. */
#include "interpreter/cuda/direct/parameter.h"
#include "interpreter/cuda/general/interpreter.cuh"

static __shared__ char *direct_ends[MAX_DIRECT_OPERANDS];

static __device__ __noinline__ uint64_t review_direct(const direct_parameter *l, uint64_t pass, uint32_t step,
                                                      uint32_t peer, uint64_t since) {
  const work_item &item = l->item;
  return check_wait({l->work.arena, l->work.arenas, l->work.report, l->work.timeout_ns, item.own.signature, pass,
                     l->work.rank, l->work.ranks, item.program, step},
                    since, peer);
}

template <class Condition>
DEVICE bool await_direct(const direct_parameter &l, uint64_t pass, uint32_t step, uint32_t peer, Condition holds) {
  uint64_t since = 0;
#pragma unroll 1
  for (uint32_t polls = 1; !holds(); polls++)
    if (__builtin_expect(polls % POLLS_BETWEEN_CHECKS == 0, 0) && !(since = review_direct(&l, pass, step, peer, since)))
      return false;
  return true;
}

static __device__ __noinline__ bool await_direct_credit(const direct_parameter *l, uint32_t rank, uint64_t pass) {
  return await_direct(*l, pass, NONE, rank, [&] { return has_credit(control_of(l->work.arena), rank, pass); });
}

/* What every thread loads first. Thread r of a warp deals with rank r. */
struct direct_start {
  uint64_t pass, failure_word, opened;
  char *peer_arena;
  uint32_t rank;
};

/* For warp 0 of block 0. An entry follows its credit by a dependence, so that needs no acquire. */
DEVICE void post_direct_entries(const direct_parameter &l, const direct_start &s) {
  const entry_record own = entry_for(&l.item, s.rank);
  peer_state *at_peer = &control_of(s.peer_arena)->peers[l.work.rank];
  if (s.failure_word || must_clear_on_opening(s.pass) || threadIdx.x != s.rank) return;
  announce(&at_peer->progress, l.item.own.signature, s.pass);
  if (__builtin_expect(s.opened + 1 >= s.pass, 1) || await_direct_credit(&l, s.rank, s.pass))
    post_entry(at_peer, own, s.pass);
}

/* After warp 0, one warp has a thread for each rank, and two have one for each operand. Each waits for its own rank's
 * entry, which is also that rank's credit for the exit. Returns whether the thread has found nothing unusual. */
DEVICE bool bind_direct_operand(const direct_parameter &l, const direct_start &s) {
  const work_item &item = l.item;
  const uint32_t index = threadIdx.x - 64;
  const bool has_operand = index < l.call.operand_count;
  if (!has_operand && threadIdx.x - 32 >= l.work.ranks) return true;
  const direct_operand o = has_operand ? l.call.operands[index] : direct_operand{s.rank};
  const uint64_t offset = o.segment * item.segment_bytes + o.chunk * item.chunk_bytes,
                 signature = item.own.signature + item.entry_mode;
  const peer_state *peer = &control_of(l.work.arena)->peers[o.rank];
  entry_record entry = {item.own.input, item.own.output, 0, signature};
  if (__builtin_expect(s.failure_word || must_clear_on_opening(s.pass), 0)) return false;
  if (o.rank != l.work.rank && !await_direct(l, s.pass, NONE, o.rank, [&] { return load_entry(peer, s.pass, entry); }))
    return false;
  char *at = (o.is_output ? entry.output : entry.input) + offset;
  if (has_operand) direct_ends[index] = at;
  return entry.signature == signature && !(has_operand && (uintptr_t)at % VECTOR_BYTES);
}

template <class Math, int FAN_IN> DEVICE void move_tile(const direct_move &m, uint64_t offset, uint32_t tile) {
  constexpr int DEPTH = MAX_DIRECT_SOURCES / FAN_IN;
  const uint32_t row = blockDim.x * VECTOR_BYTES,
                 left = (uint32_t)min_u64(minus_or_zero(m.bytes / VECTOR_BYTES * VECTOR_BYTES, offset), tile);
  ulonglong2 loaded[FAN_IN][DEPTH] = {};
#pragma unroll
  for (int b = 0; b < FAN_IN; b++) {
    const char *from = direct_ends[m.first + min_u32(b, m.sources - 1)] + offset;
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      if (b < m.sources && d * row < left) loaded[b][d] = load_vector(from + d * row);
  }
#pragma unroll
  for (int b = 1; b < FAN_IN; b++)
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      if (b < m.sources)
        loaded[0][d] = {Math::combine({}, loaded[0][d].x, loaded[b][d].x),
                        Math::combine({}, loaded[0][d].y, loaded[b][d].y)};
#pragma unroll 1
  for (uint32_t i = m.sources; i < m.operands; i += FAN_IN) {
#pragma unroll
    for (int b = 0; b < FAN_IN; b++) {
      char *to = direct_ends[m.first + min_u32(i + b, m.operands - 1)] + offset;
#pragma unroll
      for (int d = 0; d < DEPTH; d++)
        if (i + b < m.operands && d * row < left) store_vector(to + d * row, loaded[0][d]);
    }
  }
}

/* For one warp: the bytes past each move's last whole vector. Eight threads load the sources of one half of it. */
static __device__ __noinline__ void move_tails(const direct_parameter *l) {
  const uint32_t source = threadIdx.x % MAX_DIRECT_SOURCES, half = threadIdx.x / MAX_DIRECT_SOURCES % 4 * 8;
  for (const direct_move *m = l->call.moves; m < l->call.moves + l->call.move_count; m++) {
    if (m->bytes % VECTOR_BYTES == 0) continue;
    const uint64_t offset = m->bytes / VECTOR_BYTES * VECTOR_BYTES + half;
    const uint32_t present = (uint32_t)minus_or_zero(m->bytes, offset);
    const uint64_t own = load_bytes(direct_ends[m->first + min_u32(source, m->sources - 1)] + offset, 0, present);
    uint64_t sum = __shfl_sync(~0U, own, 0, MAX_DIRECT_SOURCES);
    for (uint32_t i = 1; i < m->sources; i++)
      sum = combine_any(l->item.type, REDUCE_SUM, sum, __shfl_sync(~0U, own, i, MAX_DIRECT_SOURCES));
    for (uint32_t i = m->sources + source; i < m->operands; i += MAX_DIRECT_SOURCES)
      store_bytes(direct_ends[m->first + i] + offset, 0, present, sum);
  }
}

/* The flags of a thread of warp 0, or NULL. */
struct direct_exit {
  uint64_t *posted, *awaited;
};

DEVICE direct_exit find_direct_exit(const direct_parameter &l, const direct_start &s) {
  const uint32_t posted = l.call.post_slots[threadIdx.x], awaited = l.call.wait_slots[threadIdx.x];
  const pass_position position = {s.pass, 0, blockIdx.x};
  return {posted == NO_SLOT ? nullptr : (uint64_t *)slot_of(&l.item, s.peer_arena + CONTROL_BYTES, position, posted),
          awaited == NO_SLOT ? nullptr : (uint64_t *)slot_of(&l.item, l.work.arena + CONTROL_BYTES, position, awaited)};
}

/* The block has met since its moves, so the release covers all its threads. It pairs with the acquire below. */
DEVICE void leave_direct(const direct_parameter &l, const direct_start &s, direct_exit flags) {
  const uint32_t flag = pass_flag(l.item.own.signature, s.pass);
  if (flags.posted) store_release(flags.posted, pair_key(flag, 0));
  __syncwarp();
  if (flags.awaited)
    await_direct(l, s.pass, l.call.exit_step, s.rank, [&] { return load_acquire(flags.awaited) >> 32 == flag; });
}

template <class Math, int FAN_IN> DEVICE bool run_direct_as(const direct_parameter &l, const direct_start &s) {
  const direct_call &call = l.call;
  const work_item &item = l.item;
  const uint32_t tile = call.rows * blockDim.x * VECTOR_BYTES,
                 first_tile = __umulhi(2 * blockIdx.x, call.move_reciprocal);
  const bool idle = blockIdx.x >= item.replicas; /* the fallback may have asked for more blocks */
  uint32_t index = blockIdx.x - first_tile * call.move_count;
  direct_move m = call.moves[index];
  direct_exit flags = {};
  if (threadIdx.x < 32 && blockIdx.x == 0) post_direct_entries(l, s);
  if (threadIdx.x < 32 && !idle) flags = find_direct_exit(l, s);
  if (!all_succeed(bind_direct_operand(l, s))) return false;
#pragma unroll 1
  for (uint64_t offset = (uint64_t)first_tile * tile + threadIdx.x * VECTOR_BYTES; !idle && offset < item.chunk_bytes;
       m = call.moves[index]) {
    move_tile<Math, FAN_IN>(m, offset, tile);
    offset += (uint64_t)call.tiles_on * tile;
    if ((index += call.moves_on) >= call.move_count) index -= call.move_count, offset += tile;
  }
  if (__builtin_expect(call.has_tails, 0) && blockIdx.x == item.replicas - 1 && in_last_warp()) move_tails(&l);
  __syncthreads();
  if (threadIdx.x < 32) return leave_direct(l, s, flags), true;
#pragma unroll 1
  for (uint32_t copy = blockIdx.x + (threadIdx.x - 32) * gridDim.x; threadIdx.x < 64 && copy < l.work.max_blocks;
       copy += 32 * gridDim.x)
    control_of(l.work.arena)->next_pass[copy] = s.pass + 1;
  return true;
}

template <class Math> DEVICE bool run_direct_sum(const direct_parameter &l, const direct_start &s) {
  if (l.call.fan_in == 2) return run_direct_as<Math, 2>(l, s);
  return l.call.fan_in == 4 ? run_direct_as<Math, 4>(l, s) : run_direct_as<Math, 8>(l, s);
}

/* Returns false where the bytecode must run after all: in all blocks alike, unless there is an alarm. */
DEVICE bool run_direct(const direct_parameter &l) {
  const control_block *control = control_of(l.work.arena);
  direct_start s = {.rank = min_u32(threadIdx.x % 32, l.work.ranks - 1)};
  await_earlier_kernel();
  if (threadIdx.x < MIN_THREADS)
    s.pass = load_relaxed(&control->next_pass[blockIdx.x]), s.failure_word = load_relaxed(&control->failure_word);
  if (threadIdx.x < 32) {
    s.opened = load_relaxed(&control->peers[s.rank].progress.opened);
    s.peer_arena = (char *)load_plain_word((const char *)(l.work.arenas + s.rank));
  }
  if (l.call.fan_in == 1) return run_direct_as<plain_sum<float>, 1>(l, s);
  if (l.item.type == TYPE_F32) return run_direct_sum<plain_sum<float>>(l, s);
  return l.item.type == TYPE_F16 ? run_direct_sum<plain_sum<__half2>>(l, s)
                                 : run_direct_sum<plain_sum<__nv_bfloat162>>(l, s);
}

/* It has a copy of the interpreter, so that neither path costs the other registers or a jump. */
ENTRY_POINT(weft_direct, KERNEL_THREADS, direct_parameter, given) {
  if (given.work.arena && __builtin_expect(!run_direct(given), 0)) interpret<KERNEL_GENERAL>(given.work);
}
