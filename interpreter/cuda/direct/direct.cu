/* The direct kernel. See parameter.h. Each inlined sum and fan-in has a copy of the whole path, which runs straight
 * through, and works out its addresses while the loads before them are under way.
 *
 *     warp 0         posts the entries (in block 0), and does the exit handshake
 *     warp 1         awaits each rank's entry, and commits the pass
 *     warps 2 and 3  find each operand's address
 *     all warps      move */
#include "interpreter/cuda/direct/parameter.h"
#include "interpreter/cuda/entry_point.cuh"
#include "interpreter/cuda/general/interpreter.cuh"

constexpr uint32_t FIRST_RANK_THREAD = WARP_THREADS;
constexpr uint32_t FIRST_OPERAND_THREAD = 2 * WARP_THREADS;
static_assert(FIRST_OPERAND_THREAD + MAX_DIRECT_OPERANDS <= MIN_THREADS, "the smallest block has all these threads");

/* The address of each operand's chunk. */
static __shared__ char *direct_addresses[MAX_DIRECT_OPERANDS];

static __device__ __noinline__ uint64_t check_direct_wait(const direct_parameter *given, uint64_t pass, uint32_t step,
                                                          uint32_t peer, uint64_t since) {
  const launch &work = given->work;
  const wait_site site = {.arena = work.arena,
                          .arenas = work.arenas,
                          .report = work.report,
                          .timeout_ns = work.timeout_ns,
                          .signature = given->item.own.signature,
                          .first_pass = pass,
                          .rank = work.rank,
                          .ranks = work.ranks,
                          .program = given->item.program,
                          .step = step,
                          .record = own_wait_record()};
  return check_wait_since(site, since, peer);
}

/* This kernel fills in no block_state, so a wait carries what a report needs. */
struct direct_checker {
  static constexpr bool IS_MARKED_RARE = true;
  const direct_parameter *given;
  uint64_t pass;
  uint32_t step;

  __device__ __forceinline__ uint64_t check(uint64_t since, uint32_t peer) const {
    return check_direct_wait(given, pass, step, peer, since);
  }
};

using direct_wait = checked_wait<direct_checker>;

DEVICE direct_wait direct_wait_at(const direct_parameter &given, uint64_t pass, uint32_t step) {
  return {.checker = {.given = &given, .pass = pass, .step = step}};
}

static __device__ __noinline__ bool await_direct_credit(const direct_parameter *given, uint32_t rank, uint64_t pass) {
  direct_wait wait = direct_wait_at(*given, pass, NONE);
  return await_credit(control_of(given->work.arena), rank, pass, &wait);
}

/* For warp 0 of block 0. The credit was loaded relaxed, and the entry follows it only through the branch on its value.
 * PTX does not promise this order: see docs/protocol.md. */
DEVICE void post_direct_entries(const direct_parameter &given, const launch_start &start) {
  const entry_record entry = entry_for(&given.item, start.rank);
  peer_state *at_peer = state_in(start.arena, given.work.rank);

  /* Reporting a failure and clearing packets are left to the interpreter. */
  if (start.failure_word || must_clear_on_opening(start.pass) || threadIdx.x != start.rank) return;

  post_first_pass(&at_peer->progress, given.item.own.signature, start.pass);
  if (__builtin_expect(grants_credit(start.opened, start.pass), 1) ||
      await_direct_credit(&given, start.rank, start.pass))
    post_entry(lone_entry_place(start.arena, given.work.rank, start.pass), entry);
}

/* Each thread with a rank or an operand waits for that rank's entry, which is also its credit for the exit's flag.
 * Returns whether the thread has found nothing that needs a slower path. An inlined loop gets only the operand's
 * address, which must be aligned, and the others get all that describes it.
 *
 * The moves follow an entry only through their addresses. PTX does not promise this order: see docs/protocol.md. */
template <bool IS_FOR_INLINED>
DEVICE bool bind_direct_operand(const direct_parameter &given, const launch_start &start) {
  const work_item &item = given.item;
  const uint32_t index = threadIdx.x - FIRST_OPERAND_THREAD; /* in an earlier thread, this wraps and is too large */
  const bool has_operand = index < given.call.operand_count;
  if (!has_operand && threadIdx.x - FIRST_RANK_THREAD >= given.work.ranks) return true;

  const direct_operand operand = has_operand ? given.call.operands[index] : direct_operand{.rank = start.rank};
  const uint64_t offset = operand.segment * item.segment_bytes + operand.chunk * item.chunk_bytes;
  const uint64_t signature = entry_signature(&item);
  entry_record entry = {
      .input = item.own.input, .output = item.own.output, .scalar = item.own.scalar, .signature = signature};
  if (__builtin_expect(start.failure_word || must_clear_on_opening(start.pass), 0)) return false;

  direct_wait wait = direct_wait_at(given, start.pass, NONE);
  if (operand.rank != given.work.rank &&
      !await_entry(lone_entry_place(given.work.arena, operand.rank, start.pass), operand.rank, &entry, &wait))
    return false;

  char *address = (operand.is_output ? entry.output : entry.input) + offset;
  if (IS_FOR_INLINED) {
    if (has_operand) direct_addresses[index] = address;
    return entry.signature == signature && !(has_operand && misalignment_of(address));
  }

  if (has_operand)
    ends[index] = {.at = address,
                   .scaled = item.epilogue.scales && given.call.raw_operands >> index & 1,
                   .valid = bytes_of_chunk(&item, operand.chunk),
                   .scalar = entry.scalar};
  return entry.signature == signature;
}

/* Moves the calling thread's vectors of one tile, of which the first is at `offset`. All loads are under way before the
 * first sum. An index past the last source or destination repeats that one, so that no address needs a branch. */
template <class Math, int FAN_IN> DEVICE void move_tile(const direct_move &move, uint64_t offset, uint32_t tile_bytes) {
  constexpr int ROWS = MAX_DIRECT_SOURCES / FAN_IN;
  const uint32_t row_bytes = blockDim.x * VECTOR_BYTES;
  const uint64_t whole_vectors_end = move.bytes / VECTOR_BYTES * VECTOR_BYTES;
  const uint32_t left = (uint32_t)min_u64(minus_or_zero(whole_vectors_end, offset), tile_bytes);

  ulonglong2 loaded[FAN_IN][ROWS] = {};
#pragma unroll
  for (int source = 0; source < FAN_IN; source++) {
    const char *from = direct_addresses[move.first + min_u32(source, move.sources - 1)] + offset;
#pragma unroll
    for (int row = 0; row < ROWS; row++)
      if (source < move.sources && row * row_bytes < left) loaded[source][row] = load_vector(from + row * row_bytes);
  }

  ulonglong2 *sum = loaded[0];
#pragma unroll
  for (int source = 1; source < FAN_IN; source++)
#pragma unroll
    for (int row = 0; row < ROWS; row++)
      if (source < move.sources)
        sum[row] = {Math::combine({}, sum[row].x, loaded[source][row].x),
                    Math::combine({}, sum[row].y, loaded[source][row].y)};

#pragma unroll 1
  for (uint32_t first = move.sources; first < move.operands; first += FAN_IN) {
#pragma unroll
    for (int i = 0; i < FAN_IN; i++) {
      char *to = direct_addresses[move.first + min_u32(first + i, move.operands - 1)] + offset;
#pragma unroll
      for (int row = 0; row < ROWS; row++)
        if (first + i < move.operands && row * row_bytes < left) store_vector(to + row * row_bytes, sum[row]);
    }
  }
}

/* For one warp: moves the bytes past each move's last whole vector. Each 8 bytes of those go to a group of threads, one
 * for each source. The groups past the second find no bytes, but take part in the shuffles. */
static __device__ __noinline__ void move_tails(const direct_parameter *given) {
  constexpr uint32_t GROUPS = WARP_THREADS / MAX_DIRECT_SOURCES;
  const direct_call &call = given->call;
  const uint32_t source = threadIdx.x % MAX_DIRECT_SOURCES;
  const uint32_t into_tail = threadIdx.x / MAX_DIRECT_SOURCES % GROUPS * (uint32_t)sizeof(uint64_t);

  for (const direct_move *move = call.moves; move < call.moves + call.move_count; move++) {
    if (move->bytes % VECTOR_BYTES == 0) continue;
    const uint64_t offset = move->bytes / VECTOR_BYTES * VECTOR_BYTES + into_tail;
    const uint32_t present = (uint32_t)minus_or_zero(move->bytes, offset);
    const char *from = direct_addresses[move->first + min_u32(source, move->sources - 1)] + offset;
    const uint64_t own = load_bytes(from, 0, present);

    uint64_t sum = __shfl_sync(ALL_LANES, own, 0, MAX_DIRECT_SOURCES);
    for (uint32_t i = 1; i < move->sources; i++)
      sum = combine_any(given->item.type, REDUCE_SUM, sum, __shfl_sync(ALL_LANES, own, i, MAX_DIRECT_SOURCES));

    for (uint32_t i = move->sources + source; i < move->operands; i += MAX_DIRECT_SOURCES)
      store_bytes(direct_addresses[move->first + i] + offset, 0, present, sum);
  }
}

/* The fallback may need more blocks than the call does. */
DEVICE bool is_idle_block(const direct_parameter &given) { return blockIdx.x >= given.item.replicas; }

/* The slots of the exit's flags to and from one thread's rank. Either may be NULL. */
struct direct_exit {
  char *posted, *awaited;
};

/* For warp 0. A block is a replica, with flags of its own. */
DEVICE direct_exit find_direct_exit(const direct_parameter &given, const launch_start &start) {
  const uint32_t posted = given.call.post_slots[threadIdx.x];
  const uint32_t awaited = given.call.wait_slots[threadIdx.x];
  const pass_position pass = {.number = start.pass, .start = 0, .replica = blockIdx.x};
  return {.posted = posted == NO_SLOT ? nullptr : slot_of(&given.item, halves_of(start.arena), pass, posted),
          .awaited = awaited == NO_SLOT ? nullptr : slot_of(&given.item, halves_of(given.work.arena), pass, awaited)};
}

/* For warp 0. A barrier has followed the moves, so the release covers all threads of the block. It pairs with the
 * peer's acquire in await_flag. */
DEVICE void run_direct_exit(const direct_parameter &given, const launch_start &start, direct_exit slots) {
  const uint32_t flag = pass_flag(given.item.own.signature, start.pass);
  if (slots.posted) post_flag(slots.posted, flag, ORDER_RELEASE);
  __syncwarp();

  direct_wait wait = direct_wait_at(given, start.pass, given.call.exit_step);
  if (slots.awaited) await_flag(slots.awaited, flag, &start.rank, &wait);
}

/* The start of a call, up to the barrier after which all operands are known. Returns what bind_direct_operand does. */
template <bool IS_FOR_INLINED>
DEVICE bool enter_direct(const direct_parameter &given, const launch_start &start, direct_exit &slots) {
  if (threadIdx.x < WARP_THREADS && blockIdx.x == 0) post_direct_entries(given, start);
  if (threadIdx.x < WARP_THREADS && !is_idle_block(given)) slots = find_direct_exit(given, start);
  return all_succeed(bind_direct_operand<IS_FOR_INLINED>(given, start));
}

template <bool TRACED>
DEVICE void leave_direct(const direct_parameter &given, const launch_start &start, direct_exit slots) {
  if (TRACED) trace_moved();
  __syncthreads();

  if (threadIdx.x < WARP_THREADS) {
    run_direct_exit(given, start, slots);
  } else if (threadIdx.x < FIRST_OPERAND_THREAD) {
    const thread_share copies = pass_copies(threadIdx.x - FIRST_RANK_THREAD, WARP_THREADS);
    commit_passes(control_of(given.work.arena), pass_after_call(start.pass, given.item.own.signature),
                  given.work.max_blocks, copies);
  }
}

template <bool TRACED, class Math, int FAN_IN>
DEVICE bool run_direct_as(const direct_parameter &given, const launch_start &start) {
  const direct_call &call = given.call;
  const work_item &item = given.item;
  const uint32_t tile_bytes = call.rows * blockDim.x * VECTOR_BYTES;
  const uint32_t first_tile = __umulhi(2 * blockIdx.x, call.move_reciprocal); /* the block divided by the moves */
  uint32_t index = blockIdx.x - first_tile * call.move_count;
  direct_move move = call.moves[index];

  direct_exit slots = {};
  if (!enter_direct<true>(given, start, slots)) return false;
  if (TRACED) trace_entered(item.program, start.pass);

  uint64_t offset = (uint64_t)first_tile * tile_bytes + threadIdx.x * VECTOR_BYTES;
#pragma unroll 1
  while (!is_idle_block(given) && offset < item.chunk_bytes) {
    move_tile<Math, FAN_IN>(move, offset, tile_bytes);

    offset += (uint64_t)call.tiles_on * tile_bytes;
    index += call.moves_on;
    if (index >= call.move_count) {
      index -= call.move_count;
      offset += tile_bytes;
    }
    move = call.moves[index];
  }
  if (__builtin_expect(call.has_tails, 0) && blockIdx.x == item.replicas - 1 && in_last_warp()) move_tails(&given);
  leave_direct<TRACED>(given, start, slots);
  return true;
}

template <bool TRACED, class Math>
DEVICE bool run_direct_sum(const direct_parameter &given, const launch_start &start) {
  if (given.call.fan_in == 2) return run_direct_as<TRACED, Math, 2>(given, start);
  if (given.call.fan_in == 4) return run_direct_as<TRACED, Math, 4>(given, start);
  return run_direct_as<TRACED, Math, 8>(given, start);
}

template <bool TRACED> DEVICE bool run_direct_inlined(const direct_parameter &given, const launch_start &start) {
  /* Copies add nothing, so any arithmetic serves them. */
  if (given.call.fan_in == 1) return run_direct_as<TRACED, plain_sum<float>, 1>(given, start);
  if (__builtin_expect(given.call.fan_in == NOT_INLINED, 0)) return false;
  if (given.item.type == TYPE_F32) return run_direct_sum<TRACED, plain_sum<float>>(given, start);
  if (given.item.type == TYPE_F16) return run_direct_sum<TRACED, plain_sum<__half2>>(given, start);
  return run_direct_sum<TRACED, plain_sum<__nv_bfloat162>>(given, start);
}

/* Moves the block's stretch of the moves, which are laid end to end. No operand is packets, so nothing waits. */
DEVICE void move_stretch(const direct_parameter &given) {
  const work_item &item = given.item;
  uint64_t begin = blockIdx.x * given.call.stretch_bytes;
  uint64_t end = begin + given.call.stretch_bytes;

#pragma unroll 1
  for (const direct_move *at = given.call.moves; at < given.call.moves + given.call.move_count && end > 0; at++) {
    const uint64_t bytes = round_up(at->bytes, VECTOR_BYTES);
    const move described = {.ends = ends + at->first,
                            .sources = at->sources,
                            .destinations = uint32_t(at->operands - at->sources),
                            .bytes = min_u64(bytes, end),
                            .type = item.type,
                            .reduction = item.reduction,
                            .epilogue = epilogue_of_move(item.epilogue, at->completes_sum)};
    if (begin < bytes) move_anything<block_wait, true>(described, begin);

    begin = minus_or_zero(begin, bytes);
    end = minus_or_zero(end, bytes);
  }
}

template <bool TRACED> DEVICE bool run_direct_any(const direct_parameter &given, const launch_start &start) {
  direct_exit slots = {};
  if (!enter_direct<false>(given, start, slots)) return false;
  if (TRACED) trace_entered(given.item.program, start.pass);

  move_stretch(given);
  leave_direct<TRACED>(given, start, slots);
  return true;
}

/* Returns false where the interpreter must run after all. All blocks find that alike, unless some rank has failed. A
 * path that gives up has only posted the entries, and the next may post them again. */
template <bool TRACED> DEVICE bool run_direct(const direct_parameter &given) {
  const control_block *control = control_of(given.work.arena);
  launch_start start = {.rank = min_u32(index_in_warp(), given.work.ranks - 1)};
  await_earlier_kernel();

  /* Only the warps that have a job besides moving load what it needs. */
  if (threadIdx.x < MIN_THREADS) {
    start.pass = load_first_pass(control, blockIdx.x);
    start.failure_word = load_failure_word(control);
  }
  if (threadIdx.x < WARP_THREADS) {
    start.opened = load_opened(control, start.rank, ORDER_RELAXED);
    start.arena = load_arena(given.work.arenas, start.rank);
  }

  if (__builtin_expect(run_direct_inlined<TRACED>(given, start), 1)) return true;
  return run_direct_any<TRACED>(given, start);
}

/* The kernel has its own copy of the interpreter, so that neither path costs the other registers or a jump. */
template <bool TRACED> DEVICE void run_direct_or_interpret(const direct_parameter &given) {
  if (!given.work.arena) return; /* the loader's empty launch */
  if (__builtin_expect(!run_direct<TRACED>(given), 0)) interpret<KERNEL_GENERAL, TRACED>(given.work);
}

ENTRY_POINT(weft_direct, KERNEL_THREADS, direct_parameter, given) { run_direct_or_interpret<false>(given); }

TRACED_ENTRY_POINT(weft_direct_traced, KERNEL_THREADS, direct_parameter, given) {
  begin_trace(given.work);
  run_direct_or_interpret<true>(given);
  end_trace();
}
