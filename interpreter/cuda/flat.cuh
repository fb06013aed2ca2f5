/* The short path for direct calls. See flat.h. Each kind of move has a copy of the whole path, which runs straight
 * through, and works out its addresses while the loads before them are under way. */
#pragma once

#include "interpreter/cuda/passes.cuh"

static __shared__ char *flat_ends[FLAT_OPERANDS];

static __device__ __noinline__ uint64_t review_flat(const launch *l, uint64_t pass, uint32_t step, uint32_t peer,
                                                    uint64_t since) {
  const work_item &item = l->flat.item;
  return review(
      {l->arena, l->arenas, l->report, l->timeout_ns, item.own.signature, pass, l->rank, l->ranks, item.program, step},
      since, peer);
}

template <class Condition>
DEVICE bool await_flat(const launch &l, uint64_t pass, uint32_t step, uint32_t peer, Condition holds) {
  uint64_t since = 0;
#pragma unroll 1
  for (uint32_t polls = 1; !holds(); polls++)
    if (__builtin_expect(polls % POLLS_BETWEEN_REVIEWS == 0, 0) && !(since = review_flat(&l, pass, step, peer, since)))
      return false;
  return true;
}

static __device__ __noinline__ bool await_flat_credit(const launch *l, uint32_t rank, uint64_t pass) {
  return await_flat(*l, pass, NONE, rank, [&] { return has_credit(control_of(l->arena), rank, pass); });
}

/* What every thread loads first. Thread r of a warp deals with rank r. */
struct flat_start {
  uint64_t pass, alarm, opened;
  char *peer_arena;
  uint32_t rank;
};

/* For warp 0 of block 0. An entry follows its credit by a dependence, so that needs no acquire. */
DEVICE void post_flat_entries(const launch &l, const flat_start &s) {
  const entry_record own = entry_for(&l.flat.item, s.rank);
  peer_state *at_peer = &control_of(s.peer_arena)->peers[l.rank];
  if (s.alarm || must_clear_on_opening(s.pass) || threadIdx.x != s.rank) return;
  announce(&at_peer->progress, l.flat.item.own.signature, s.pass);
  if (__builtin_expect(s.opened + 1 >= s.pass, 1) || await_flat_credit(&l, s.rank, s.pass))
    post_entry(at_peer, own, s.pass);
}

/* After warp 0, one warp has a thread for each rank, and two have one for each operand. Each waits for its own rank's
 * entry, which is also that rank's credit for the exit. Returns whether the thread has found nothing unusual. */
DEVICE bool bind_flat_operand(const launch &l, const flat_start &s) {
  const work_item &item = l.flat.item;
  const uint32_t index = threadIdx.x - 64;
  const bool has_operand = index < l.flat.call.operand_count;
  if (!has_operand && threadIdx.x - 32 >= l.ranks) return true;
  const flat_operand o = has_operand ? l.flat.call.operands[index] : flat_operand{s.rank};
  const uint64_t offset = o.segment * item.segment_bytes + o.chunk * item.chunk_bytes,
                 signature = item.own.signature + item.greeting;
  const peer_state *peer = &control_of(l.arena)->peers[o.rank];
  entry_record entry = {item.own.input, item.own.output, 0, signature};
  if (__builtin_expect(s.alarm || must_clear_on_opening(s.pass), 0)) return false;
  if (o.rank != l.rank && !await_flat(l, s.pass, NONE, o.rank, [&] { return load_entry(peer, s.pass, entry); }))
    return false;
  char *at = (o.is_output ? entry.output : entry.input) + offset;
  if (has_operand) flat_ends[index] = at;
  return entry.signature == signature && !(has_operand && (uintptr_t)at % VECTOR_BYTES);
}

template <class Math, int FAN_IN> DEVICE void move_tile(const flat_move &m, uint64_t offset, uint32_t tile) {
  constexpr int DEPTH = FLAT_LOADS / FAN_IN;
  const uint32_t row = blockDim.x * VECTOR_BYTES,
                 left = (uint32_t)min_u64(minus_or_zero(m.bytes / VECTOR_BYTES * VECTOR_BYTES, offset), tile);
  ulonglong2 loaded[FAN_IN][DEPTH] = {};
#pragma unroll
  for (int b = 0; b < FAN_IN; b++) {
    const char *from = flat_ends[m.first + min_u32(b, m.sources - 1)] + offset;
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
      char *to = flat_ends[m.first + min_u32(i + b, m.operands - 1)] + offset;
#pragma unroll
      for (int d = 0; d < DEPTH; d++)
        if (i + b < m.operands && d * row < left) store_vector(to + d * row, loaded[0][d]);
    }
  }
}

/* For one warp: the bytes past each move's last whole vector. Eight threads load the sources of one half of it. */
static __device__ __noinline__ void move_tails(const launch *l) {
  const uint32_t source = threadIdx.x % FLAT_LOADS, half = threadIdx.x / FLAT_LOADS % 4 * 8;
  for (const flat_move *m = l->flat.call.moves; m < l->flat.call.moves + l->flat.call.move_count; m++) {
    if (m->bytes % VECTOR_BYTES == 0) continue;
    const uint64_t offset = m->bytes / VECTOR_BYTES * VECTOR_BYTES + half;
    const uint32_t present = (uint32_t)minus_or_zero(m->bytes, offset);
    const uint64_t own = load_bytes(flat_ends[m->first + min_u32(source, m->sources - 1)] + offset, 0, present);
    uint64_t sum = __shfl_sync(~0U, own, 0, FLAT_LOADS);
    for (uint32_t i = 1; i < m->sources; i++)
      sum = combine_any(l->flat.item.type, REDUCE_SUM, sum, __shfl_sync(~0U, own, i, FLAT_LOADS));
    for (uint32_t i = m->sources + source; i < m->operands; i += FLAT_LOADS)
      store_bytes(flat_ends[m->first + i] + offset, 0, present, sum);
  }
}

/* The flags of a thread of warp 0, or NULL. */
struct flat_exit {
  uint64_t *posted, *awaited;
};

DEVICE flat_exit find_flat_exit(const launch &l, const flat_start &s) {
  const uint32_t posted = l.flat.call.post_slots[threadIdx.x], awaited = l.flat.call.wait_slots[threadIdx.x];
  const pass_position position = {s.pass, 0, blockIdx.x};
  return {posted == NO_SLOT ? nullptr
                            : (uint64_t *)slot_of(&l.flat.item, s.peer_arena + CONTROL_BYTES, position, posted),
          awaited == NO_SLOT ? nullptr : (uint64_t *)slot_of(&l.flat.item, l.arena + CONTROL_BYTES, position, awaited)};
}

/* The block has met since its moves, so the release covers all its threads. It pairs with the acquire below. */
DEVICE void leave_flat(const launch &l, const flat_start &s, flat_exit flags) {
  const uint32_t flag = pass_flag(l.flat.item.own.signature, s.pass);
  if (flags.posted) store_release(flags.posted, pair_key(flag, 0));
  __syncwarp();
  if (flags.awaited)
    await_flat(l, s.pass, l.flat.call.exit_step, s.rank, [&] { return load_acquire(flags.awaited) >> 32 == flag; });
}

template <class Math, int FAN_IN> DEVICE bool run_flat_as(const launch &l, const flat_start &s) {
  const flat_call &call = l.flat.call;
  const work_item &item = l.flat.item;
  const uint32_t tile = call.rows * blockDim.x * VECTOR_BYTES,
                 first_tile = __umulhi(2 * blockIdx.x, call.move_reciprocal);
  const bool idle = blockIdx.x >= item.replicas; /* the fallback may have asked for more blocks */
  uint32_t index = blockIdx.x - first_tile * call.move_count;
  flat_move m = call.moves[index];
  flat_exit flags = {};
  if (threadIdx.x < 32 && blockIdx.x == 0) post_flat_entries(l, s);
  if (threadIdx.x < 32 && !idle) flags = find_flat_exit(l, s);
  if (!all_succeed(bind_flat_operand(l, s))) return false;
#pragma unroll 1
  for (uint64_t offset = (uint64_t)first_tile * tile + threadIdx.x * VECTOR_BYTES; !idle && offset < item.chunk_bytes;
       m = call.moves[index]) {
    move_tile<Math, FAN_IN>(m, offset, tile);
    offset += (uint64_t)call.tiles_on * tile;
    if ((index += call.moves_on) >= call.move_count) index -= call.move_count, offset += tile;
  }
  if (__builtin_expect(call.has_tails, 0) && blockIdx.x == item.replicas - 1 && in_last_warp()) move_tails(&l);
  __syncthreads();
  if (threadIdx.x < 32) return leave_flat(l, s, flags), true;
#pragma unroll 1
  for (uint32_t copy = blockIdx.x + (threadIdx.x - 32) * gridDim.x; threadIdx.x < 64 && copy < l.most_blocks;
       copy += 32 * gridDim.x)
    control_of(l.arena)->next_pass[copy] = s.pass + 1;
  return true;
}

template <class Math> DEVICE bool run_flat_sum(const launch &l, const flat_start &s) {
  if (l.flat.call.fan_in == 2) return run_flat_as<Math, 2>(l, s);
  return l.flat.call.fan_in == 4 ? run_flat_as<Math, 4>(l, s) : run_flat_as<Math, 8>(l, s);
}

/* Returns false where the bytecode must run after all: in all blocks alike, unless there is an alarm. */
DEVICE bool run_flat(const launch &l) {
  const control_block *control = control_of(l.arena);
  flat_start s = {.rank = min_u32(threadIdx.x % 32, l.ranks - 1)};
  await_earlier_kernel();
  if (threadIdx.x < FEWEST_THREADS)
    s.pass = load_relaxed(&control->next_pass[blockIdx.x]), s.alarm = load_relaxed(&control->alarm);
  if (threadIdx.x < 32) {
    s.opened = load_relaxed(&control->peers[s.rank].progress.opened);
    s.peer_arena = (char *)load_plain_word((const char *)(l.arenas + s.rank));
  }
  if (l.flat.call.fan_in == 1) return run_flat_as<plain_sum<float>, 1>(l, s);
  if (l.flat.item.type == TYPE_F32) return run_flat_sum<plain_sum<float>>(l, s);
  return l.flat.item.type == TYPE_F16 ? run_flat_sum<plain_sum<__half2>>(l, s)
                                      : run_flat_sum<plain_sum<__nv_bfloat162>>(l, s);
}
