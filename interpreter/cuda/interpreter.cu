/* The CUDA interpreter. A block runs a lane. Its threads meet after each move and each wait, and leave together if
 * one of them gave up. */
#include "interpreter/addressing.h"
#include "interpreter/cuda/waiting.cuh"
#include "kernels/cuda/move.cuh"

/* The start of a lane's code is copied next to the block; a longer lane reads the rest where it lies. */
constexpr uint32_t CACHED_WORDS = KERNEL_THREADS;
static __shared__ __align__(16) code_word cached_code[CACHED_WORDS];

extern __shared__ __align__(16) char dynamic_shared[];

DEVICE peer_view *peers() { return (peer_view *)dynamic_shared; }
/* A recent value of each peer's `opened`, which mostly spares the credit a trip to memory. */
DEVICE uint64_t *seen_opened() { return (uint64_t *)(peers() + state.own.ranks); }
DEVICE move_end *ends() { return (move_end *)(seen_opened() + state.own.ranks); }

DEVICE bool all_succeed(bool succeeded) { return __syncthreads_and(succeeded); }

/* The acquire pairs with the fence in finish_pass, or with the end of the peer's last launch. */
DEVICE bool await_credit(uint32_t rank, uint64_t pass) {
  uint64_t opened = seen_opened()[rank];
  for (patience wait; opened + 1 < pass; opened = load_acquire(&own_control()->peers[rank].opened))
    if (!wait.keep_waiting(rank)) return false;
  return true;
}

DEVICE void post(const work_item &item, uint64_t pass, instruction op, bytecode_operand o) {
  char *slot = slot_of(&state.own, peers()[o.rank].arena, pass, o.chunk);
  uint32_t flag = pass_flag(&item, pass);
  if (o.space == SPACE_ENTRY) {
#pragma unroll
    for (int i = 0; i < ENTRY_SLOTS; i++)
      store_packet(slot + i * PACKET_BYTES, packet::of(((const uint64_t *)&item.own)[i], flag));
    return;
  }
  /* The block has met since its last move, so this fence covers all its threads. It pairs with await_flag. */
  if (op.flags & POST_RELEASE) op.flags &POST_REMOTE ? fence_system() : fence_device();
  store_relaxed((uint64_t *)slot, pair_key(flag, 0));
}

DEVICE bool await_entry(const work_item &item, const char *slot, uint32_t flag, uint32_t rank) {
  packet words[ENTRY_SLOTS];
  for (patience wait;;) {
    bool arrived = true;
#pragma unroll
    for (int i = 0; i < ENTRY_SLOTS; i++) words[i] = load_packet(slot + i * PACKET_BYTES);
#pragma unroll
    for (int i = 0; i < ENTRY_SLOTS; i++) arrived &= words[i].has(flag);
    if (arrived) break;
    if (!wait.keep_waiting(rank)) return false;
  }
  peer_view &peer = peers()[rank];
  peer.input = (char *)words[0].data();
  peer.output = (char *)words[1].data();
  peer.scalar = words[2].data();
  return words[3].data() == item.own.signature || give_up(FAILURE_MISMATCH, rank);
}

DEVICE bool await_flag(const work_item &item, uint64_t pass, bytecode_operand o) {
  const char *slot = slot_of(&state.own, state.own.arena, pass, o.chunk);
  uint32_t flag = pass_flag(&item, pass);
  if (o.space == SPACE_ENTRY) return await_entry(item, slot, flag, o.rank);
  for (patience wait; load_acquire((const uint64_t *)slot) >> 32 != flag;)
    if (!wait.keep_waiting(o.rank)) return false;
  return true;
}

DEVICE bool run_move(const work_item &item, pass_position pass, const code_word *at) {
  instruction op = at->op;
  move_shape shape = shape_of(&item, pass, at);
  for (uint32_t row = 0; row < shape.rows; row++) {
    bool ordinary = true;
    for (uint32_t i = threadIdx.x; i < op.operands; i += KERNEL_THREADS) {
      move_end end = resolve_operand(&state.own, &item, pass, peers(), first_operand(at)[i].operand, shape, row);
      ordinary &= is_ordinary(end, shape.bytes);
      ends()[i] = end;
    }
    ordinary = __syncthreads_and(ordinary);
    move described = move_of(&state.own, &item, pass, op, shape, ends());
    if (!all_succeed(cuda_move<KERNEL_THREADS, patience>(described, op.flags & MOVE_PACKETS, ordinary))) return false;
  }
  return true;
}

/* Operands go to different warps first, so that unlike waits do not take turns. */
DEVICE uint32_t spread_thread() { return threadIdx.x % 32 * (KERNEL_THREADS / 32) + threadIdx.x / 32; }

DEVICE bool run_instruction(const work_item &item, pass_position pass, const code_word *at) {
  instruction op = at->op;
  if (threadIdx.x == 0) position.step = op.step;
  if (op.opcode == OPCODE_MOVE) return run_move(item, pass, at);
  if (op.opcode == OPCODE_POST) {
    for (uint32_t i = threadIdx.x; i < op.operands; i += KERNEL_THREADS) post(item, pass.number, op, at[1 + i].operand);
    return true;
  }
  bool succeeded = true;
  for (uint32_t i = spread_thread(); i < op.operands && succeeded; i += KERNEL_THREADS) {
    bytecode_operand o = at[1 + i].operand;
    succeeded = op.opcode == OPCODE_WAIT ? await_flag(item, pass.number, o) : await_credit(o.rank, pass.number);
  }
  return all_succeed(succeeded);
}

DEVICE const code_word *lane_code(const work_item &item) { return item.code + (size_t)blockIdx.x * item.lane_words; }

DEVICE void cache_code(const work_item &item) {
  if (blockIdx.x < item.lanes && threadIdx.x < item.lane_words)
    ((uint4 *)cached_code)[threadIdx.x] = __ldg((const uint4 *)lane_code(item) + threadIdx.x);
}

DEVICE bool run_pass(const work_item &item, pass_position pass) {
  /* A block without a lane must still not run two passes ahead of the count of arrivals. */
  if (blockIdx.x >= item.lanes) return all_succeed(threadIdx.x || await_credit(state.own.rank, pass.number));
  for (uint32_t word = 0;;) {
    bool cached = word < CACHED_WORDS && next_instruction(cached_code + word) <= cached_code + CACHED_WORDS;
    const code_word *at = (cached ? cached_code : lane_code(item)) + word;
    if (at->op.opcode == OPCODE_END) return true;
    if (!run_instruction(item, pass, at)) return false;
    word += (uint32_t)(next_instruction(at) - at);
  }
}

static __device__ __noinline__ void clear_packets(uint64_t pass) {
  uint4 *packets = (uint4 *)half_of(&state.own, state.own.arena, pass);
  for (uint64_t i = threadIdx.x; i < state.own.packet_bytes / sizeof(uint4); i += KERNEL_THREADS) packets[i] = uint4{};
  __syncthreads();
  fence_system();
}

DEVICE peer_state *state_at(uint32_t rank) { return &control_of(peers()[rank].arena)->peers[state.own.rank]; }

/* The block's last threads tell the peers, since its first have the most to do. */
DEVICE uint32_t reversed_thread() { return KERNEL_THREADS - 1 - threadIdx.x; }

DEVICE void open_pass(uint64_t pass, bool after_work) {
  if (must_clear_on_opening(pass)) clear_packets(pass + 1);
  for (uint32_t rank = reversed_thread(); rank < state.own.ranks; rank += KERNEL_THREADS) {
    if (after_work) fence_system();
    store_relaxed(&state_at(rank)->opened, pass);
  }
}

/* The last block to finish a pass opens the next. The fences chain the other blocks' work to it. */
DEVICE void finish_pass(uint64_t pass) {
  bool last = false;
  __syncthreads();
  if (threadIdx.x == 0) {
    fence_device();
    last = atomicInc(&own_control()->arrivals[pass % 2], gridDim.x - 1) == gridDim.x - 1;
    fence_device();
  }
  if (__syncthreads_or(last)) open_pass(pass + 1, true);
}

DEVICE void enter_item(uint32_t index, uint64_t pass) {
  const work_item &item = state.own.items[index];
  if (index) cache_code(item);
  if (threadIdx.x == 0) {
    peers()[state.own.rank] = {state.own.arena, item.own.input, item.own.output, item.own.scalar};
    position.item_pass = pass;
    position.item = index;
    position.step = NONE;
  }
  for (uint32_t rank = reversed_thread(); blockIdx.x == 0 && rank < state.own.ranks; rank += KERNEL_THREADS)
    store_relaxed(&state_at(rank)->calls[pass % CALL_HISTORY], call_stamp(&item, pass));
  __syncthreads();
}

DEVICE void copy_launch(const launch &from) {
  uint32_t words = (uint32_t)(offsetof(launch, items) + from.item_count * sizeof(work_item)) / sizeof(uint64_t);
  if (spread_thread() < words) ((uint64_t *)&state.own)[spread_thread()] = ((const uint64_t *)&from)[spread_thread()];
}

/* Everything that the first instruction needs is loaded at once, by different warps. Returns false after an alarm. */
DEVICE bool start(const launch &own) {
  const control_block *control = control_of(own.arena);
  bool healthy = true;
  if (threadIdx.x == KERNEL_THREADS - 33) state.launch_pass = load_relaxed(&control->next_pass[blockIdx.x]);
  if (threadIdx.x == KERNEL_THREADS - 65) healthy = !load_relaxed(&control->alarm);
  for (uint32_t rank = reversed_thread(); rank < own.ranks; rank += KERNEL_THREADS)
    peers()[rank].arena = own.arenas[rank];
  for (uint32_t rank = threadIdx.x ^ KERNEL_THREADS / 2; rank < own.ranks; rank += KERNEL_THREADS)
    ((uint64_t *)(peers() + own.ranks))[rank] = load_acquire(&control->peers[rank].opened);
  cache_code(own.items[0]);
  copy_launch(own);
  return all_succeed(healthy);
}

static_assert(sizeof(launch) <= KERNEL_THREADS * sizeof(uint64_t), "each thread copies one word of the launch");

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 1)
    weft_interpret(const __grid_constant__ launch own, const launch *crowd) {
  if (!crowd && !own.item_count) return;
  if (!(crowd ? start(crowd[blockIdx.y]) : start(own))) {
    if (threadIdx.x) return;
    position.item_pass = state.launch_pass;
    position.item = 0;
    position.step = NONE;
    give_up(FAILURE_NONE, NONE);
    return;
  }
  pass_position pass = {state.launch_pass, 0};
  if (blockIdx.x == 0) open_pass(pass.number, false);
  for (uint32_t index = 0; index < state.own.item_count; index++) {
    const work_item &item = state.own.items[index];
    enter_item(index, pass.number);
    for (pass.start = 0; pass.start < item.chunk_bytes; pass.start += item.slice_bytes, pass.number++) {
      if (!run_pass(item, pass)) return;
      if (index + 1 < state.own.item_count || pass.start + item.slice_bytes < item.chunk_bytes)
        finish_pass(pass.number);
    }
  }
  for (uint32_t copy = blockIdx.x + threadIdx.x * gridDim.x; copy < MOST_BLOCKS; copy += KERNEL_THREADS * gridDim.x)
    own_control()->next_pass[copy] = pass.number;
}
