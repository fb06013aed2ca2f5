#include "runtime/enqueue/slicing.h"

#include <inttypes.h>

/* With longer slices, the offset of a cell could overflow. */
static const uint64_t MAX_SLICE_BYTES = UINT64_C(1) << 35;

enum {
  LINE_ALIGNED_SLICE_BYTES = 8 * LINE_BYTES, /* from this size on, rounding to cache lines wastes little */
  SHARES_OF_NAMED_SLICE = 4,                 /* a slice that the user has made small is still split so far */
};

/* Merged chunks keep the bounds that the plan's chunks have, and so each element keeps its order of reduction. */
static uint64_t chunk_bytes_of(const slicing *job, uint64_t segment_bytes) {
  uint32_t segment_chunks = job->source->segment_chunks;
  if (job->code->merged_chunks == segment_chunks) return round_up(segment_bytes, VECTOR_BYTES);
  return round_up(divide_up(segment_bytes, segment_chunks), VECTOR_BYTES) * job->code->merged_chunks;
}

static uint64_t flag_bytes_of(const work_item *item, uint32_t replicas) {
  return round_up((uint64_t)item->flag_slots * replicas * PACKET_BYTES, LINE_BYTES);
}

static uint64_t room_per_chunk(uint64_t room, uint64_t chunks) { return chunks ? room / chunks : MAX_SLICE_BYTES; }

/* The longest slice for which a half of the arena has room. A chunk of packets takes twice its data. */
static uint64_t longest_slice(const arena_layout *layout, const program *code, uint64_t flag_bytes) {
  uint64_t packet_room = minus_or_zero(layout->packet_bytes, flag_bytes);
  return min_u64(room_per_chunk(arena_scratch_room(layout), code->scratch_chunks),
                 room_per_chunk(packet_room, UINT64_C(2) * code->packet_chunks));
}

/* Cuts a chunk into the fewest slices of at most `max_bytes`, and makes them equally long. */
static uint64_t even_slice(uint64_t chunk_bytes, uint64_t max_bytes) {
  if (chunk_bytes <= max_bytes) return chunk_bytes;

  uint64_t unit = max_bytes >= LINE_ALIGNED_SLICE_BYTES ? LINE_BYTES : VECTOR_BYTES;
  uint64_t passes = divide_up(chunk_bytes, max_u64(max_bytes / unit * unit, VECTOR_BYTES));
  return passes == 1 ? chunk_bytes : round_up(divide_up(chunk_bytes, passes), unit);
}

/* The item has its chunk and its replicas. The user's size of slice, if there is one, replaces `preferred_bytes`. */
static status choose_slice(const slicing *job, uint64_t preferred_bytes, work_item *item) {
  const arena_layout *layout = &job->context->arenas->layout;
  uint64_t flag_bytes = flag_bytes_of(item, item->replicas);
  uint64_t min_bytes = (uint64_t)job->code->chunk_cells * VECTOR_BYTES;
  uint64_t max_bytes = longest_slice(layout, job->code, flag_bytes);
  if (max_bytes < min_bytes || flag_bytes > layout->packet_bytes)
    return FAIL(ERROR_LIMIT,
                "plan \"%s\" does not fit %" PRIu64
                " bytes of scratch, even a slice at a time; raise WEFT_SCRATCH_BYTES",
                job->source->name, 2 * layout->half_bytes);

  if (job->context->slice_bytes) preferred_bytes = job->context->slice_bytes;
  item->slice_bytes = max_u64(min_bytes, even_slice(item->chunk_bytes, min_u64(max_bytes, preferred_bytes)));
  return OK;
}

arena_use slice_arena_use(const work_item *item, const program *code) {
  uint64_t packet_bytes = item->packets_start + PACKET_EXPANSION * item->slice_bytes * code->packet_chunks;
  return (arena_use){.packet_bytes = round_up(packet_bytes, LINE_BYTES),
                     .scratch_bytes = round_up(item->slice_bytes * code->scratch_chunks, LINE_BYTES)};
}

/* A slot needs credits that do not go through a proxy, and a rank of one block, since the blocks of a rank count
 * themselves by halves. */
static bool has_call_slots(const enqueue_context *context) { return runs_on_one_thread(context) && !context->proxy; }

/* The item has its slices. It moves from a half into a slot if it is one pass that fits there. */
static void use_call_slot_if_short(const slicing *job, work_item *item) {
  arena_use use = slice_arena_use(item, job->code);
  bool fits = use.packet_bytes <= CALL_SLOT_PACKET_BYTES && use.scratch_bytes <= CALL_SLOT_SCRATCH_BYTES;
  if (!has_call_slots(job->context) || !fits || item->chunk_bytes > item->slice_bytes) return;

  const rank_program *own = &job->code->ranks[item->rank];
  item->code_hash = (uint32_t)hash_bytes((const char *)own->code, sizeof *own->code * own->lanes * own->lane_words);
  item->uses_call_slot = true;
  item->half_bytes = 0;
  item->scratch_start = offsetof(call_slot, scratch);
}

status slice_as_written(const slicing *job, const work_item *staged, work_item *item) {
  item->chunk_bytes = chunk_bytes_of(job, item->segment_bytes);
  item->replicas = 1;
  item->packets_start = (uint32_t)flag_bytes_of(item, item->replicas);

  bool uses_arena = job->code->scratch_chunks || job->code->packet_chunks;
  TRY(choose_slice(job, uses_arena ? job->context->device->preferred_slice : UINT64_MAX, item));

  /* Cells are cut from each slice, and may differ in their order of reduction. So for the same bits, both variants
   * must take the same slices. */
  if (staged && job->code->chunk_cells > 1) item->slice_bytes = staged->slice_bytes;
  item->share_bytes = item->slice_bytes;
  use_call_slot_if_short(job, item);
  return OK;
}

/* As many replicas as the blocks allow, while their flags leave at least half the room for packets. */
static uint32_t max_replicas(const slicing *job, const work_item *item) {
  uint64_t flag_room = job->context->arenas->layout.packet_bytes / 2;
  uint32_t replicas = job->blocks / job->code->max_lanes;
  while (replicas > 1 && flag_bytes_of(item, replicas) > flag_room) replicas /= 2;
  return replicas;
}

/* Divides the slice among the replicas, and drops those whose share would be too small to be worth their start. */
static void choose_share(const slicing *job, estimate best, work_item *item) {
  uint64_t min_share = max_u64(best.min_share, VECTOR_BYTES);
  if (job->context->slice_bytes) min_share = min_u64(min_share, job->context->slice_bytes / SHARES_OF_NAMED_SLICE);

  uint64_t share = max_u64(divide_up(item->slice_bytes, item->replicas), min_share);
  uint64_t unit = share > LINE_BYTES ? LINE_BYTES : VECTOR_BYTES;
  item->share_bytes = min_u64(round_up(share, unit), item->slice_bytes);
  item->replicas = (uint32_t)divide_up(item->slice_bytes, item->share_bytes);
}

/* A GPU's reads of one line of host memory take turns, so between hosts each replica polls lines of its own. The direct
 * variant needs the same distance between replicas. It has other flags within a host, and one more for the exit of each
 * lane there. */
static uint32_t flag_slots_between_hosts(const slicing *job) {
  const uint32_t needed = job->code->flag_slots;
  const uint32_t exits = job->code->max_lanes * job->context->peers->host_sizes.most_ranks;
  const uint64_t wanted = round_up(job->has_direct_variant ? 2 * needed + exits : needed, LINE_BYTES / PACKET_BYTES);
  const uint64_t room = job->context->arenas->layout.packet_bytes / 2 / PACKET_BYTES;
  return wanted <= room ? (uint32_t)wanted : needed;
}

status slice_optimised(const slicing *job, estimate best, work_item *item) {
  item->chunk_bytes = chunk_bytes_of(job, item->segment_bytes);
  if (job->context->target.hosts) item->flag_slots = flag_slots_between_hosts(job);
  item->replicas = max_replicas(job, item);
  if (best.max_replicas) item->replicas = min_u32(item->replicas, best.max_replicas);

  uint64_t preferred_bytes = round_up(divide_up(item->chunk_bytes, max_u64(best.passes, 1)), LINE_BYTES);
  TRY(choose_slice(job, preferred_bytes, item));

  /* The last slice is then shorter than the others. */
  const uint64_t slice_unit = best.share_unit * item->replicas;
  if (slice_unit && item->slice_bytes > slice_unit && !job->context->slice_bytes)
    item->slice_bytes -= item->slice_bytes % slice_unit;

  choose_share(job, best, item);
  item->packets_start = (uint32_t)flag_bytes_of(item, item->replicas);
  use_call_slot_if_short(job, item);
  return OK;
}

bool slice_like_staged(const slicing *job, const program *staged_code, const work_item *staged, work_item *item) {
  item->chunk_bytes = staged->chunk_bytes;
  item->slice_bytes = staged->slice_bytes;
  item->share_bytes = staged->share_bytes;
  item->replicas = staged->replicas;
  item->flag_slots = staged->flag_slots;
  item->packets_start = staged->packets_start;

  return job->code->network_hash == staged_code->network_hash && job->code->flag_slots <= item->flag_slots &&
         item->slice_bytes <= longest_slice(&job->context->arenas->layout, job->code, item->packets_start);
}
