/* The short path for direct calls. See flat.h. Thread r of warp 0 deals with rank r. */
#pragma once

#include "interpreter/cuda/passes.cuh"

enum flat_outcome { FLAT_GOES_ON, FLAT_DECLINED, FLAT_GAVE_UP };

static __shared__ char *flat_ends[FLAT_OPERANDS];
static __shared__ uint64_t flat_pass;

static __device__ __noinline__ uint64_t review_flat(const launch *l, uint64_t pass, uint32_t step, uint32_t peer, uint64_t since) {
  const work_item &item = l->flat.item;
  return review({l->arena, l->arenas, l->report, l->timeout_ns, item.own.signature, pass, l->rank, l->ranks, item.program, step}, since, peer);
}

template <class Condition> DEVICE bool await_flat(const launch &l, uint64_t pass, uint32_t step, uint32_t peer, Condition holds) {
  uint64_t since = 0;
#pragma unroll 1
  for (uint32_t polls = 1; !holds(); polls++)
    if (__builtin_expect(polls % POLLS_BETWEEN_REVIEWS == 0, 0) && !(since = review_flat(&l, pass, step, peer, since))) return false;
  return true;
}

static __device__ __noinline__ bool post_entry_late(const launch *l, uint32_t rank, uint64_t pass) {
  if (!await_flat(*l, pass, NONE, rank, [&] { return has_credit(control_of(l->arena), rank, pass); })) return false;
  post_entry(&control_of(l->arenas[rank])->peers[l->rank], entry_for(&l->flat.item, rank), pass);
  return true;
}

/* What a thread of warp 0 works out before the earlier kernel has ended. */
struct flat_greeter {
  uint32_t rank;
  peer_state *at_peer;
  entry_record own;
  flat_operand operands[FLAT_OPERANDS / 32];
  uint64_t offsets[FLAT_OPERANDS / 32];
};

DEVICE flat_greeter prepare_entry(const launch &l) {
  const work_item &item = l.flat.item;
  flat_greeter g = {min_u32(threadIdx.x, l.ranks - 1)};
  g.at_peer = &control_of(arena_of(l, g.rank))->peers[l.rank];
  g.own = entry_for(&item, g.rank);
#pragma unroll
  for (int i = 0; i < FLAT_OPERANDS / 32; i++) {
    const flat_operand o = g.operands[i] = l.flat.call.operands[min_u32(32 * i + threadIdx.x, l.flat.call.operand_count - 1)];
    g.offsets[i] = o.segment * item.segment_bytes + o.chunk * item.chunk_bytes;
  }
  return g;
}

/* An entry follows its credit by a dependence, so that needs no acquire. A peer's entry is its credit for the exit. */
DEVICE flat_outcome enter_flat(const launch &l, const flat_greeter &g) {
  const control_block *control = control_of(l.arena);
  const peer_state *peer = &control->peers[g.rank];
  const uint64_t pass = load_relaxed(&control->next_pass[blockIdx.x]), alarm = load_relaxed(&control->alarm);
  const uint64_t opened = load_relaxed(&peer->progress.opened);
  if (__builtin_expect(alarm || must_clear_on_opening(pass), 0)) return FLAT_DECLINED;
  const bool posts = blockIdx.x == 0 && threadIdx.x == g.rank, has_room = opened + 1 >= pass;
  if (posts && has_room) post_entry(g.at_peer, g.own, pass);
  if (posts) announce(&g.at_peer->progress, l.flat.item.own.signature, pass);
  flat_pass = pass;
  bool going = true;
  if (__builtin_expect(posts && !has_room, 0)) going = post_entry_late(&l, g.rank, pass);
  __syncwarp();
  entry_record entry = g.own;
  if (going && g.rank != l.rank && threadIdx.x == g.rank)
    going = await_flat(l, pass, NONE, g.rank, [&] { return load_entry(peer, pass, entry); });
  bool usual = entry.signature == g.own.signature;
#pragma unroll
  for (int i = 0; i < FLAT_OPERANDS / 32; i++) {
    const flat_operand o = g.operands[i];
    uint64_t input = __shfl_sync(~0U, (uint64_t)entry.input, o.rank), output = __shfl_sync(~0U, (uint64_t)entry.output, o.rank);
    uint64_t at = (o.is_output ? output : input) + g.offsets[i];
    flat_ends[32 * i + threadIdx.x] = (char *)at;
    usual &= at % VECTOR_BYTES == 0;
  }
  return (flat_outcome)__reduce_max_sync(~0U, !going ? FLAT_GAVE_UP : usual ? FLAT_GOES_ON : FLAT_DECLINED);
}

template <class Math, int FAN_IN> DEVICE void move_tiles(const flat_call &call, uint64_t chunk_bytes, uint32_t blocks) {
  constexpr int DEPTH = FLAT_LOADS / FAN_IN;
  const uint32_t row = blockDim.x * VECTOR_BYTES, tile = call.rows * row, moves = call.move_count;
  const uint32_t tiles_on = moves == 1 ? blocks : blocks / moves, moves_on = blocks - tiles_on * moves;
  const uint32_t first_tile = moves == 1 ? blockIdx.x : blockIdx.x / moves;
  uint32_t index = blockIdx.x - first_tile * moves;
uint64_t offset = (uint64_t)first_tile * tile + threadIdx.x * VECTOR_BYTES;
#pragma unroll 1
  do {
    const flat_move m = call.moves[index];
    const uint32_t left = (uint32_t)min_u64(minus_or_zero(m.bytes, offset), tile);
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
          loaded[0][d] = {Math::combine({}, loaded[0][d].x, loaded[b][d].x), Math::combine({}, loaded[0][d].y, loaded[b][d].y)};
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
    offset += (uint64_t)tiles_on * tile;
    if ((index += moves_on) >= moves) index -= moves, offset += tile;
 } while (offset < chunk_bytes);
}

template <class Math> DEVICE void sum_tiles(const flat_call &call, uint64_t chunk_bytes, uint32_t blocks) {
  if (call.fan_in == 2) return move_tiles<Math, 2>(call, chunk_bytes, blocks);
  call.fan_in == 4 ? move_tiles<Math, 4>(call, chunk_bytes, blocks) : move_tiles<Math, 8>(call, chunk_bytes, blocks);
}

DEVICE void move_any_tiles(const flat_call &call, const work_item &item) {
 const uint64_t bytes = item.chunk_bytes;
 if (call.fan_in == 1) return move_tiles<plain_sum<float>, 1>(call, bytes, item.replicas);
  if (item.type == TYPE_F32) return sum_tiles<plain_sum<float>>(call, bytes, item.replicas);
  if (item.type == TYPE_F16) return sum_tiles<plain_sum<__half2>>(call, bytes, item.replicas);
  sum_tiles<plain_sum<__nv_bfloat162>>(call, bytes, item.replicas);
}

/* The flags of a thread of the last warp, in half 0, or NULL. */
struct flat_leaver {
  char *posted, *awaited;
};

DEVICE flat_leaver prepare_exit(const launch &l) {
  const uint32_t rank = threadIdx.x % 32, posted = l.flat.call.post_slots[rank], awaited = l.flat.call.wait_slots[rank];
  const pass_position first = {0, 0, blockIdx.x};
  return {posted == NO_SLOT ? nullptr : slot_of(&l.flat.item, arena_of(l, rank) + CONTROL_BYTES, first, posted),
          awaited == NO_SLOT ? nullptr : slot_of(&l.flat.item, l.arena + CONTROL_BYTES, first, awaited)};
}

/* The block has met since its moves, so the release covers all its threads. It pairs with the acquire below. */
DEVICE void leave_flat(const launch &l, flat_leaver flags) {
  const uint64_t pass = flat_pass, half = pass % 2 * l.half_bytes;
  const uint32_t flag = pass_flag(l.flat.item.own.signature, pass);
  if (flags.posted) store_release((uint64_t *)(flags.posted + half), pair_key(flag, 0));
  __syncwarp();
  if (flags.awaited)
    await_flat(l, pass, l.flat.call.exit_step, threadIdx.x % 32, [&] { return load_acquire((uint64_t *)(flags.awaited + half)) >> 32 == flag; });
}

/* Returns false, in all blocks alike, where the bytecode must run after all. */
DEVICE bool run_flat(const launch &l) {
  __shared__ flat_outcome outcome;
  const work_item &item = l.flat.item;
  const bool idle = blockIdx.x >= item.replicas; /* the fallback may have asked for more blocks */
  const flat_leaver flags = in_last_warp() && !idle ? prepare_exit(l) : flat_leaver{};
  const flat_greeter greeter = threadIdx.x < 32 ? prepare_entry(l) : flat_greeter{};
  await_earlier_kernel();
  if (threadIdx.x < 32) outcome = enter_flat(l, greeter);
  __syncthreads();
  if (outcome != FLAT_GOES_ON) return outcome == FLAT_GAVE_UP;
#pragma unroll 1
  for (uint32_t copy = blockIdx.x + threadIdx.x * gridDim.x; threadIdx.x < 32 && copy < l.most_blocks; copy += 32 * gridDim.x)
    control_of(l.arena)->next_pass[copy] = flat_pass + 1;
  if (idle) return true;
  move_any_tiles(l.flat.call, item);
  __syncthreads();
  if (in_last_warp()) leave_flat(l, flags);
  return true;
}
