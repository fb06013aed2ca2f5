#include "interpreter/cuda/packet_group/prepare.h"

#include "interpreter/cuda/general/prepare.h"
#include "interpreter/cuda/packet/prepare.h"
#include "interpreter/isa/properties.h"

enum { BLOCK_WARPS = KERNEL_THREADS / WARP_THREADS };

_Static_assert(sizeof(packet_task) == VECTOR_BYTES, "the calls that follow the tasks are fetched as vectors");
_Static_assert(sizeof(packet_parameter) <= (size_t)UINT8_MAX * VECTOR_BYTES, "a task has a byte for its call's length");

/* Every other turn is a call that runs alone, or the end of a pass. */
static bool has_only_members(const launch *work) {
  const group_turn *turns = group_turns_of(work);
  for (const group_turn *turn = turns; turn < turns + work->turn_count; turn++)
    if (turn->item != TURN_END && (turn->item < lone_items(work) || turn->item == TURN_NEXT_PASS)) return false;
  return true;
}

/* How the tasks of one lane divide a chunk. */
typedef struct {
  uint32_t body_bytes; /* at its start, whose pieces the tasks take in turn; any rest is one more task's */
  uint32_t body_tasks;
} chunk_division;

/* A member has no more tasks than its blocks have warps. The words at the end of an odd or misaligned buffer take as
 * long as several rounds, so in a member of several rounds they get a warp to themselves. */
static chunk_division divide_chunk(const work_item *member) {
  const uint32_t warps = member->replicas * BLOCK_WARPS;
  const uint32_t pieces = (uint32_t)divide_up(member->chunk_bytes, PIECE_BYTES);
  const uint64_t padding = round_up(member->segment_bytes, member->chunk_bytes) - member->segment_bytes;
  if (pieces <= warps || has_aligned_segments(member) || padding > PIECE_BYTES)
    return (chunk_division){.body_bytes = (uint32_t)member->chunk_bytes, .body_tasks = min_u32(pieces, warps)};

  const uint32_t body_pieces = (uint32_t)(member->chunk_bytes - padding - VECTOR_BYTES) / PIECE_BYTES;
  return (chunk_division){.body_bytes = body_pieces * PIECE_BYTES, .body_tasks = min_u32(body_pieces, warps - 1)};
}

static const char *count_tasks(const launch_request *request, uint32_t *count) {
  const launch *work = request->launch;
  *count = 0;
  for (uint32_t index = lone_items(work); index < work->item_count; index++) {
    if (!(request->facts[index].properties & PROPERTY_PACKETS_ONLY))
      return "A member is not proved to need only moves of packets.";

    const work_item *member = &request->items[index];
    const chunk_division division = divide_chunk(member);
    *count += member->lanes * (division.body_tasks + (division.body_bytes < member->chunk_bytes));
  }
  return NULL;
}

/* Adds the tasks of all lanes. Returns the task after the last. */
static packet_task *write_lanes(const work_item *member, packet_task task, packet_task *next) {
  for (uint32_t lane = 0; lane < member->lanes; lane++) {
    task.lane = lane;
    *next++ = task;
  }
  return next;
}

/* The same for a whole member. `task` has its call. */
static packet_task *write_tasks(const work_item *member, packet_task task, packet_task *next) {
  const chunk_division division = divide_chunk(member);
  task.arithmetic = (uint8_t)packet_arithmetic_of(member);

  const uint32_t stride = division.body_tasks * PIECE_BYTES;
  packet_task body = task;
  body.stride_pieces = (uint16_t)division.body_tasks;
  body.end = division.body_bytes;
  body.has_several_pieces = stride < body.end;
  for (body.first_offset = 0; body.first_offset < stride; body.first_offset += PIECE_BYTES)
    next = write_lanes(member, body, next);

  packet_task rest = task;
  rest.first_offset = division.body_bytes;
  rest.stride_pieces = 1;
  rest.end = (uint32_t)member->chunk_bytes;
  return rest.first_offset < rest.end ? write_lanes(member, rest, next) : next;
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
