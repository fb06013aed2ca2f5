#include "interpreter/cuda/packet_group/prepare.h"

#include "interpreter/cuda/general/prepare.h"
#include "interpreter/cuda/packet/prepare.h"
#include "interpreter/isa/properties.h"

enum { BLOCK_WARPS = KERNEL_THREADS / WARP_THREADS };

_Static_assert(sizeof(packet_task) % VECTOR_BYTES == 0, "the calls that follow the tasks are fetched as vectors");
_Static_assert(sizeof(packet_parameter) <= (size_t)UINT8_MAX * VECTOR_BYTES, "a task has a byte for its call's length");

/* Every other turn is a call that runs alone, or the end of a pass. */
static bool has_only_members(const launch *work) {
  const group_turn *turns = group_turns_of(work);
  for (const group_turn *turn = turns; turn < turns + work->turn_count; turn++)
    if (turn->item != TURN_END && (turn->item < lone_items(work) || turn->item == TURN_NEXT_PASS)) return false;
  return true;
}

/* A member has no more tasks than its blocks have warps. */
static uint32_t pieces_of(const work_item *member) {
  return (uint32_t)min_u64(divide_up(member->chunk_bytes, PIECE_BYTES), (uint64_t)member->replicas * BLOCK_WARPS);
}

static const char *count_tasks(const launch_request *request, uint32_t *count) {
  const launch *work = request->launch;
  *count = 0;
  for (uint32_t index = lone_items(work); index < work->item_count; index++) {
    if (!(request->facts[index].properties & PROPERTY_PACKETS_ONLY))
      return "A member is not proved to need only moves of packets.";
    *count += request->items[index].lanes * pieces_of(&request->items[index]);
  }
  return NULL;
}

/* Returns the task after the member's last. */
static packet_task *write_tasks(const work_item *member, packet_task call, packet_task *next) {
  const uint32_t pieces = pieces_of(member);
  call.arithmetic = (uint8_t)packet_arithmetic_of(member);
  call.stride = pieces * PIECE_BYTES;
  call.has_several_pieces = call.stride < member->chunk_bytes;

  for (call.first_offset = 0; call.first_offset < call.stride; call.first_offset += PIECE_BYTES)
    for (call.lane = 0; call.lane < member->lanes; call.lane++) *next++ = call;
  return next;
}

/* `bytes` comes in as those of the tasks, and becomes those of all that has been decoded. */
static const char *decode_members(const launch_request *request, size_t *bytes) {
  launch *work = request->launch;
  packet_task *next = (packet_task *)request->room;
  work->task_call_vectors = 0;

  for (uint32_t index = lone_items(work); index < work->item_count; index++) {
    if (*bytes + sizeof(packet_parameter) > request->room_bytes) return "The decoded members are too long.";

    uint32_t word_count;
    const char *refusal = decode_packet_call(request, index, (packet_parameter *)(request->room + *bytes), &word_count);
    if (refusal) return refusal;

    const uint32_t vectors = (uint32_t)divide_up(sizeof(packet_header) + word_count * sizeof(uint64_t), VECTOR_BYTES);
    packet_task call = {.call_start = (uint32_t)*bytes, .call_vectors = (uint8_t)vectors};
    next = write_tasks(&request->items[index], call, next);
    work->task_call_vectors = (uint8_t)max_u32(work->task_call_vectors, vectors);
    *bytes += (size_t)vectors * VECTOR_BYTES;
  }
  return NULL;
}

const char *prepare_packet_group(const launch_request *request, void *cache, kernel_launch *chosen) {
  launch *work = request->launch;
  if (!has_fused_group(work) || !has_only_members(work)) return "The launch is not a fused group of one pass.";

  const char *refusal = count_tasks(request, &work->task_count);
  size_t bytes = work->task_count * sizeof(packet_task);
  if (!refusal) refusal = decode_members(request, &bytes);
  if (refusal) return refusal;

  /* The kernel may have to interpret the bytecode after all. The tasks get all blocks, and as few warps of each as they
   * need, since the warps of a block share a multiprocessor's loads. */
  refusal = prepare_general(request, cache, chosen);
  chosen->decoded_bytes = bytes;
  chosen->blocks = max_u32(chosen->blocks, min_u32(work->task_count, work->max_blocks));
  uint64_t warps = divide_up(work->task_count, max_u32(chosen->blocks, 1));
  chosen->threads_x = max_u32(chosen->threads_x, block_threads_for(warps * WARP_THREADS));
  chosen->shared_bytes += chosen->threads_x / WARP_THREADS * work->task_call_vectors * VECTOR_BYTES;
  return chosen->shared_bytes > MAX_GENERAL_SHARED_BYTES ? "The members do not fit shared memory." : refusal;
}
