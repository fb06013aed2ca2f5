/* The CUDA interpreter. A block runs a lane. Its threads meet after each move and each wait, and leave together if
 * one of them gave up. */
#include "interpreter/cuda/passes.cuh"
#include "interpreter/cuda/requests.cuh"

DEVICE bool all_succeed(bool succeeded) { return __syncthreads_and(succeeded); }

/* The acquire pairs with the fence in finish_pass, or with the end of the peer's last launch. */
DEVICE bool has_credit(const control_block *control, uint32_t rank, uint64_t pass) {
  return load_acquire(&control->peers[rank].opened) + 1 >= pass;
}

DEVICE bool await_credit(uint32_t rank, uint64_t pass) {
  for (patience wait; !has_credit(own_control(), rank, pass);)
    if (!wait.keep_waiting(&rank)) return false;
  return true;
}

/* Here and in await_flag, `packets` marks an entry. */
DEVICE void post(const work_item &item, uint32_t flag, uint8_t flags, const move_end &slot) {
  char *at = slot.at;
  if (slot.packets) {
#pragma unroll
    for (int i = 0; i < ENTRY_SLOTS; i++)
      store_packet(at + i * PACKET_BYTES, packet::of(((const uint64_t *)&item.own)[i], flag));
    return;
  }
  /* The block has met since its last move, so this fence covers all its threads. It pairs with await_flag. */
  if (flags & POST_RELEASE) flags &POST_REMOTE ? fence_system() : fence_device();
  store_relaxed((uint64_t *)at, pair_key(flag, 0));
}

DEVICE bool await_entry(const work_item &item, uint32_t flag, const move_end &slot) {
  packet words[ENTRY_SLOTS];
  for (patience wait;;) {
    bool arrived = true;
#pragma unroll
    for (int i = 0; i < ENTRY_SLOTS; i++) words[i] = load_packet(slot.at + i * PACKET_BYTES);
#pragma unroll
    for (int i = 0; i < ENTRY_SLOTS; i++) arrived &= words[i].has(flag);
    if (arrived) break;
    if (!wait.keep_waiting(&slot.peer)) return false;
  }
  peers[slot.peer] = {nullptr, (char *)words[0].data(), (char *)words[1].data(), words[2].data()};
  return words[3].data() == item.own.signature || give_up(FAILURE_MISMATCH, slot.peer);
}

DEVICE bool await_flag(const work_item &item, uint32_t flag, const move_end &slot) {
  if (slot.packets) return await_entry(item, flag, slot);
  const uint64_t *at = (const uint64_t *)slot.at;
  for (patience wait; load_acquire(at) >> 32 != flag;)
    if (!wait.keep_waiting(&slot.peer)) return false;
  return true;
}

/* Operands go to different warps first, so that unlike ones do not take turns. */
DEVICE uint32_t spread_thread() { return threadIdx.x % 32 * (blockDim.x / 32) + threadIdx.x / 32; }

enum stop_reason { PASS_ENDED, NEEDS_DECODING, GAVE_UP };

/* Runs a decoded window from `where.word` on. Credits have been seen to. */
DEVICE stop_reason run_window(const work_item &item, uint64_t pass, decoding &where, const decoded_word &own) {
  const uint32_t flag = pass_flag(&item, pass), type = item.type, reduction = item.reduction, spread = spread_thread();
  while (where.word < WINDOW_WORDS) {
    const decoded_instruction op = instructions[where.word];
    const instruction_extras extra = extras[where.word];
    const move_end *operands = ends + where.word + op.first;
    if (threadIdx.x == 0) position.step = extra.step;
    if (op.opcode == OPCODE_MOVE) {
      const move described = {operands,      op.sources, uint32_t(op.operands - op.sources), op.bytes, type, reduction,
                              extra.divisor, flag};
      if (!all_succeed(cuda_move<KERNEL_THREADS, patience>(described, op.route, extra.irregular != where.stamp)))
        return GAVE_UP;
      if (++where.row < extra.rows) return NEEDS_DECODING;
      where.row = 0;
    } else if (op.opcode == OPCODE_END) {
      return PASS_ENDED;
    } else if (op.opcode == OPCODE_POST) {
      /* One warp takes one fence for all its flags. */
      uint32_t index = op.flags & POST_RELEASE ? threadIdx.x : spread;
      if (index < op.operands) post(item, flag, op.flags, operands[index]);
    } else if (op.opcode == OPCODE_WAIT) {
      if (!all_succeed(spread >= op.operands || await_flag(item, flag, operands[spread]))) return GAVE_UP;
      if (op.flags & WAIT_ENTRY) bind_buffers(own, where.stamp), __syncthreads();
    } else if (op.opcode == OPCODE_SKIP) {
      break;
    } else if (op.opcode != OPCODE_CREDIT && !all_succeed(threadIdx.x || run_request(where.word, flag))) {
      return GAVE_UP;
    }
    where.word += op.first + op.operands;
  }
  where.window += WINDOW_WORDS;
  where.word = 0;
  __syncthreads();
  return NEEDS_DECODING;
}

/* The general way to a decoded window. A block without a lane still waits for its own rank's credit, so that it does
 * not run two passes ahead of the count of arrivals. */
DEVICE bool decode_and_await_credits(const work_item &item, pass_position pass, decoding &where, decoded_word &own) {
  where.stamp++;
  own = decode(state.own, item, pass, where, fetch_own_word(item, where.window));
  bind_buffers(own, where.stamp);
  if (threadIdx.x == 0) position.step = NONE;
  bool listed = own.operand.space == SPACE_CREDIT, idle = blockIdx.x >= item.lanes && threadIdx.x == 0;
  return all_succeed(where.row || !(listed || idle) ||
                     await_credit(listed ? own.operand.rank : state.own.rank, pass.number));
}

/* For one warp: what later instructions and errors need to know of the launch. */
DEVICE void copy_launch(const launch &own) {
  uint32_t words = (uint32_t)(offsetof(launch, items) + own.item_count * sizeof(work_item)) / sizeof(uint64_t);
#pragma unroll 1
  for (uint32_t word = threadIdx.x % 32; word < words; word += 32)
    ((uint64_t *)&state.own)[word] = ((const uint64_t *)&own)[word];
#pragma unroll 1
  for (uint32_t rank = threadIdx.x % 32; rank < own.ranks; rank += 32) peers[rank].input = peers[rank].output = nullptr;
}

/* The last three warps do the launch's chores. Returns false where a wait or an alarm may stand in the way. */
DEVICE bool do_chores(const launch &own, uint64_t pass) {
  const control_block *control = control_of(own.arena);
  uint32_t from_last = blockDim.x / 32 - 1 - threadIdx.x / 32;
  bool clear = true;
  if (from_last == 0) {
    uint64_t alarm = load_relaxed(&control->alarm);
#pragma unroll 1
    for (uint32_t rank = threadIdx.x % 32; rank < own.ranks; rank += 32) clear &= has_credit(control, rank, pass);
    clear &= !alarm;
  } else if (from_last == 1) {
    copy_launch(own);
    position.item = 0;
    position.step = NONE;
    position.item_pass = pass;
  } else if (from_last == 2 && blockIdx.x == 0) {
    open_pass(own, pass);
    announce_item(own, own.items[0], pass);
  }
  return clear;
}

DEVICE uint64_t first_pass(const launch &own) { return load_relaxed(&control_of(own.arena)->next_pass[blockIdx.x]); }

/* For one warp. Each block keeps its own count of passes, and those of the blocks that this launch lacks. */
DEVICE void count_passes(uint64_t next) {
#pragma unroll 1
  for (uint32_t copy = blockIdx.x + threadIdx.x % 32 * gridDim.x; copy < MOST_BLOCKS; copy += 32 * gridDim.x)
    own_control()->next_pass[copy] = next;
}

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 1) weft_interpret(const __grid_constant__ launch own) {
  pass_position pass = {0, 0};
  decoded_word word;
  bool ready = false;
  uint32_t after_credits = 0;
  /* The usual start has one trip to memory and one meeting: the first window is decoded straight from the parameter. */
  if (own.item_count) {
    code_word first = fetch_own_word(own.items[0], 0);
    asm volatile("prefetch.global.L1 [%0];" ::"l"(own.arenas));
    await_earlier_kernel();
    pass.number = first_pass(own);
    bool clear = do_chores(own, pass.number);
    word = decode(own, own.items[0], pass, {0, 0, 0, (uint32_t)pass.number << 8}, first);
    ready = all_succeed(clear);
    if (instructions[0].opcode == OPCODE_CREDIT) after_credits = 1 + instructions[0].operands;
  } else {
    await_earlier_kernel();
    if (!own.crowd) return;
    pass.number = first_pass(own.crowd[blockIdx.y]);
    do_chores(own.crowd[blockIdx.y], pass.number);
    __syncthreads();
  }
  if (!ready && !all_succeed(threadIdx.x || !load_relaxed(&own_control()->alarm) || give_up(FAILURE_NONE, NONE)))
    return;

  const uint64_t last_pass = pass.number + state.own.passes - 1;
  if (threadIdx.x + 32 >= blockDim.x) count_passes(last_pass + 1);
  decoding where = {0, ready ? after_credits : 0, 0, (uint32_t)pass.number << 8};
  for (uint32_t index = 0;; ready = false) {
    const work_item &item = state.own.items[index];
    if (!ready && !decode_and_await_credits(item, pass, where, word)) return;
    stop_reason reason = run_window(item, pass.number, where, word);
    if (reason == GAVE_UP) return;
    if (reason == NEEDS_DECODING) continue;
    if (pass.number == last_pass) return;
    finish_pass(pass.number++);
    where.window = where.word = 0;
    if ((pass.start += item.slice_bytes) < item.chunk_bytes) continue;
    pass.start = 0;
    position.item = ++index;
    position.item_pass = pass.number;
    if (blockIdx.x == 0 && threadIdx.x < 32) announce_item(state.own, state.own.items[index], pass.number);
  }
}
