/* Reads MSCCL++ JSON: the header and the chunk counts here, and the rest through the stages of mscclpp.h. */
#include <inttypes.h>

#include "compiler-tools/formats/format.h"
#include "compiler-tools/formats/mscclpp.h"
#include "compiler-tools/formats/mscclpp_limits.h"
#include "support/parse.h"

enum { DEFAULT_ALIGNMENT = 16 };
/* A ring of scratch is verified with so many windows beyond the head start that its semaphores give. */
enum { SPARE_RING_WINDOWS = 8 };

static phrase pointer_to(place where) {
  phrase path = {""};
  if (where.rank != NONE) path = phrase_of("/gpus/%u", where.rank);
  if (where.lane != NONE) path = phrase_of("%s/threadblocks/%u", path.text, where.lane);
  if (where.step != NONE) path = phrase_of("%s/ops/%u", path.text, where.step);
  if (where.inner != NONE) path = phrase_of("%s/ops/%u", path.text, where.inner);
  return path;
}

static phrase mend_race(place earlier, place later, bool waits) {
  (void)waits;
  phrase first = place_name(&mscclpp_words, earlier), second = place_name(&mscclpp_words, later);
  if (earlier.rank != later.rank)
    return phrase_of("put a nop and a signal to rank %u after %s, and the wait for it and a nop before %s", later.rank,
                     first.text, second.text);
  return phrase_of(earlier.lane == later.lane
                       ? "put a nop between %s and %s; if the first is a port request, flush it first"
                       : "put a nop and a sem_release after %s, and a sem_acquire and a nop before %s",
                   first.text, second.text);
}

const dialect mscclpp_words = {
    .name = "mscclpp-json",
    .lane = "tb",
    .step = "op",
    .mend_race = mend_race,
    .pointer = pointer_to,
};

/* The format has no collective with a root. Any name that it does not know makes the plan a fragment. */
static collective read_collective(const node *root) {
  node name = node_member(root, "collective");
  const char *text = node_string(&name);
  collective named = collective_named(text);
  if (named != COLLECTIVE_CUSTOM) return has_root(named) ? COLLECTIVE_CUSTOM : named;

  for (collective each = COLLECTIVE_ALLREDUCE; each < COLLECTIVE_COUNT; each++)
    if (!has_root(each) && nearest_name(text, &collectives[each].name, 1) != NONE)
      node_report(&name, SEVERITY_WARNING, ADVICE_SPELLING, "\"%s\" is no collective (did you mean %s?)", text,
                  collectives[each].name);
  return COLLECTIVE_CUSTOM;
}

static void read_limits(mscclpp_file *file, const node *root) {
  node threads = node_optional_among_any(root, "num_threads_per_block"),
       alignment = node_optional_among_any(root, "buffer_alignment");
  node least = node_optional_among_any(root, "min_message_size"),
       most = node_optional_among_any(root, "max_message_size");
  int64_t thread_count = node_integer(&threads, MSCCLPP_MAX_BLOCK_THREADS),
          unit = node_integer(&alignment, DEFAULT_ALIGNMENT);
  int64_t min_bytes = node_integer(&least, 0), max_bytes = node_integer(&most, INT64_MAX);

  if (thread_count < 1 || thread_count > MSCCLPP_MAX_BLOCK_THREADS)
    node_error(&threads, FAULT_SYNTAX, "num_threads_per_block must be from 1 to %d", MSCCLPP_MAX_BLOCK_THREADS);
  if (unit < 1) node_error(&alignment, FAULT_SYNTAX, "buffer_alignment must be at least 1");
  if (min_bytes < 0 || min_bytes > max_bytes)
    node_error(&least, FAULT_SYNTAX, "min_message_size must be from 0 to max_message_size");

  file->alignment = (uint64_t)unit;
  file->header.min_bytes = (uint64_t)min_bytes;
  file->header.max_bytes = max_bytes == INT64_MAX ? UINT64_MAX : (uint64_t)max_bytes;
}

static status read_header(mscclpp_file *file, const node *root) {
  enum { SIMPLE, LL };
  static const char *const protocols[] = {[SIMPLE] = "Simple", [LL] = "LL"};
  plan *plan = &file->header;
  node name = node_member(root, "name"), protocol = node_member(root, "protocol");
  node in_place = node_member(root, "inplace"), reuse = node_optional_among_any(root, "reuse_resources");
  node alternate = node_optional_among_any(root, "use_double_scratch_buffer");

  plan->name = arena_print(&plan->memory, "%s", node_string(&name));
  plan->place.line = node_optional(root, "collective").place.line;
  plan->collective = read_collective(root);
  plan->fragment = plan->collective == COLLECTIVE_CUSTOM;
  plan->may_change_input = true;
  plan->serves[node_bool(&in_place) ? IN_PLACE : OUT_OF_PLACE] = true;
  plan->calls = CALLS_IN_TURN;
  plan->scratch_copies = node_bool(&alternate) ? 2 : 1;
  file->is_ll = node_choice(&protocol, protocols, COUNT_OF(protocols)) == LL;
  file->scratch_is_ring = node_bool(&reuse);
  read_limits(file, root);
  return plan->name ? OK : ERROR_MEMORY;
}

static uint32_t read_count(const node *gpu, const char *key) {
  node at = node_member(gpu, key);
  int64_t count = node_integer(&at, 0);
  if (count < 0) node_error(&at, FAULT_SYNTAX, "%s is negative", key);
  if (count > limit_of(LIMIT_CELLS))
    node_error(&at, FAULT_LIMIT, "%s passes the limit of %u chunks", key, limit_of(LIMIT_CELLS));
  return count < 0 ? 0 : (uint32_t)min_u64((uint64_t)count, limit_of(LIMIT_CELLS) + 1);
}

/* Finds the chunks of a segment from a rank's counts, and checks that they fit the collective. */
static void derive_counts(plan *plan, const node *gpu, uint32_t *chunks) {
  const collective_shape *shape = &collectives[plan->collective];
  uint64_t input_segments = shape->wide_input ? plan->ranks : 1, output_segments = shape->wide_output ? plan->ranks : 1;
  uint64_t input = chunks[BUFFER_INPUT], output = chunks[BUFFER_OUTPUT];
  uint64_t segment = input ? input / input_segments : output / output_segments;

  /* An in-place plan may give 0 for the buffer that it does not name. */
  if (plan->serves[IN_PLACE] && (input == 0) != (output == 0)) {
    if (gpu->place.rank == 0)
      node_report(gpu, SEVERITY_WARNING, FAULT_SYNTAX, "%s_chunks is 0 and has been derived; MSCCL++ divides by it",
                  input ? "output" : "input");
    if (!input) input = segment * input_segments;
    if (!output) output = segment * output_segments;
  }

  if (plan->collective == COLLECTIVE_CUSTOM)
    plan->count_segments = (uint32_t)max_u64(segment, 1);
  else if (!segment || input != segment * input_segments || output != segment * output_segments)
    node_error(gpu, FAULT_SYNTAX, "%u input_chunks and %u output_chunks do not fit %s on %u ranks",
               chunks[BUFFER_INPUT], chunks[BUFFER_OUTPUT], shape->name, plan->ranks);
  else
    plan->segment_chunks = (uint32_t)segment;
  chunks[BUFFER_INPUT] = (uint32_t)min_u64(input, NONE);
  chunks[BUFFER_OUTPUT] = (uint32_t)min_u64(output, NONE);
}

static void check_id(const node *object, size_t position) {
  node id = node_member(object, "id");
  int64_t value = node_integer(&id, (int64_t)position);
  if (value != (int64_t)position)
    node_error(&id, FAULT_SYNTAX, "the id is %" PRId64 ", but the object stands at position %zu", value, position);
}

static void read_buffers(mscclpp_file *file, const node *gpu) {
  plan *plan = &file->header;
  uint32_t *chunks = plan->buffers[gpu->place.rank].chunks;
  const uint32_t *first = plan->buffers[0].chunks;
  chunks[BUFFER_INPUT] = read_count(gpu, "input_chunks");
  chunks[BUFFER_OUTPUT] = read_count(gpu, "output_chunks");
  chunks[BUFFER_SCRATCH] = read_count(gpu, "scratch_chunks");
  /* With their flags, packets take twice the room of their data. Only under LL do the counts allow for that. */
  chunks[BUFFER_PACKETS] = chunks[BUFFER_SCRATCH] / (file->is_ll ? 1 : 2);

  if (first_fault(file->out, SEVERITY_ERROR) != FAULT_LIMIT) derive_counts(plan, gpu, chunks);
  if (chunks[BUFFER_INPUT] != first[BUFFER_INPUT] || chunks[BUFFER_OUTPUT] != first[BUFFER_OUTPUT])
    node_error(gpu, FAULT_SYNTAX, "input_chunks and output_chunks differ from those of rank 0");
}

static status read_blocks(mscclpp_file *file, const node *gpu) {
  node blocks = node_member(gpu, "threadblocks");
  for (size_t i = 0, count = node_length(&blocks); i < count; i++) {
    blocks.place.lane = (uint32_t)i;
    node block = node_object(node_element(&blocks, i));
    check_id(&block, i);
    block_tables tables = {.rank = gpu->place.rank, .lane = file->header.lanes.count};
    TRY(VECTOR_PUSH(&file->header.memory, file->header.lanes, (lane){tables.rank}));
    TRY(mscclpp_read_block_tables(file, &block, &tables));
    TRY(mscclpp_read_ops(file, &tables, &block));
  }
  return OK;
}

static node gpu_at(const node *gpus, uint32_t rank) {
  node gpu = node_element(gpus, rank);
  gpu.place.rank = rank;
  return node_object(gpu);
}

static status read_ranks(mscclpp_file *file, const node *gpus) {
  size_t ranks = node_length(gpus);
  if (ranks > limit_of(LIMIT_RANKS))
    return FAIL(ERROR_LIMIT, "the plan passes the limit of %u ranks", limit_of(LIMIT_RANKS));
  if (!ranks && json_is_array(gpus->value)) node_error(gpus, FAULT_SYNTAX, "a plan needs at least one rank");
  file->header.ranks = (uint32_t)ranks;
  TRY(ARENA_NEW(&file->header.memory, file->header.buffers, ranks));
  TRY(ARENA_NEW(&file->memory, file->ranks, ranks));

  /* The tables of all ranks come first, since an op may refer to a peer's buffers. */
  for (uint32_t rank = 0; rank < ranks; rank++) {
    node gpu = gpu_at(gpus, rank);
    check_id(&gpu, rank);
    read_buffers(file, &gpu);
    TRY(mscclpp_read_rank_tables(file, &gpu));
  }
  if (first_fault(file->out, SEVERITY_ERROR) == FAULT_LIMIT) return OK;
  mscclpp_match_switches(file);

  for (uint32_t rank = 0; rank < ranks; rank++) {
    node gpu = gpu_at(gpus, rank);
    TRY(read_blocks(file, &gpu));
  }
  return OK;
}

static bool is_older_dialect(const node *root) {
  node gpus = node_optional(root, "gpus"), first = node_element(&gpus, 0);
  if (!node_optional(&first, "inputChunks").value) return false;
  node_error(&first, FAULT_SYNTAX,
             "\"inputChunks\" shows MSCCL++'s older dialect (0.5 to 0.7, as msccl-tools writes it), "
             "which weft does not read; generate the plan with MSCCL++ 0.8 or later");
  return true;
}

/* Notes that an op uses some scratch, and reports an earlier op that uses the same memory in the other way. `users`
 * holds the last op by rank and packet chunk, and by whether it used packets. */
static status note_scratch_use(mscclpp_file *file, map *users, uint32_t index, const sized_operand *used) {
  bool as_packets = used->start.buffer == BUFFER_PACKETS;
  uint32_t rank = used->start.rank;
  place where = file->ops.at[index].place;
  for (uint32_t chunk = used->start.cell; chunk < used->start.cell + used->chunks; chunk++) {
    uint32_t packet_chunk = as_packets ? chunk : chunk / 2;
    uint32_t other = map_get(users, pair_key(rank, packet_chunk), !as_packets);
    if (other != NONE)
      report_error(file->out, FAULT_RACE, where,
                   "on rank %u, packet s[%u] covers plain s[%u] and s[%u]: %s and %s use that memory in both ways",
                   rank, packet_chunk, 2 * packet_chunk, 2 * packet_chunk + 1,
                   place_name(&mscclpp_words, file->ops.at[other].place).text, place_name(&mscclpp_words, where).text);

    uint32_t *last_user;
    TRY(map_slot(&file->memory, users, pair_key(rank, packet_chunk), as_packets, &last_user));
    *last_user = index;
  }
  return OK;
}

/* The IR keeps packets in a buffer of their own. In MSCCL++ they take twice the room in the same scratch, so packet
 * chunk c covers the plain chunks 2c and 2c + 1. */
static status check_scratch_overlap(mscclpp_file *file) {
  map users = {0};
  uint64_t visits = 0;
  for (uint32_t index = 0; index < file->ops.count; index++) {
    const op *op = &file->ops.at[index];
    for (uint32_t i = 0; i < op->sources + op->destinations; i++) {
      const sized_operand *used = &file->operands.at[op->first_operand + i];
      if (is_user_buffer(used->start.buffer)) continue;
      visits += used->chunks;
      if (visits > limit_of(LIMIT_CELLS))
        return FAIL(ERROR_LIMIT, "the ops pass the limit of %u chunks of scratch in all", limit_of(LIMIT_CELLS));
      TRY(note_scratch_use(file, &users, index, used));
    }
  }
  return OK;
}

/* A variant too large to check is left out, since it could only give a warning. */
static status add_variant(const mscclpp_file *file, chunk_size size, const char *condition, reading *result) {
  plan_variant *variant = &result->variants[result->variant_count];
  status outcome = mscclpp_expand(file, size, &variant->plan);
  variant->condition = condition;
  variant->races_only = size.ring_bytes != 0;
  if (outcome == OK)
    result->variant_count++;
  else
    plan_free(&variant->plan);
  return outcome == ERROR_LIMIT ? OK : outcome;
}

/* With reuse_resources, MSCCL++ has a fixed scratch, and a pipeline's windows wrap around in a chunk that outgrows its
 * share of it. This gives a size at which they wrap, or zeros if the plan is for no such size. */
static chunk_size wrapping_size(const mscclpp_file *file, uint64_t window) {
  const plan *plan = &file->header;
  uint64_t scratch_chunks = 1, head_start = 0;
  for (uint32_t rank = 0; rank < plan->ranks; rank++) {
    uint64_t initial = 0;
    for (uint32_t i = 0; i < file->ranks[rank].semaphores; i++)
      initial += plan->counters.at[file->ranks[rank].first_semaphore + i].initial;
    head_start = max_u64(head_start, initial);
    scratch_chunks = max_u64(scratch_chunks, plan->buffers[rank].chunks[BUFFER_SCRATCH]);
  }

  uint64_t room = MSCCLPP_REUSED_SCRATCH_BYTES / plan->scratch_copies / scratch_chunks;
  buffer_kind measured = plan->collective == COLLECTIVE_ALLGATHER ? BUFFER_OUTPUT : BUFFER_INPUT;
  if (plan->max_bytes / max_u64(plan->buffers[0].chunks[measured], 1) <= room) return (chunk_size){0};

  /* An order that holds in a short ring holds in a longer one, so a short one is verified, with two windows past it. */
  uint64_t ring_windows = max_u64(1, min_u64(room / window, head_start + SPARE_RING_WINDOWS));
  return (chunk_size){.chunk_bytes = round_up((ring_windows + 2) * window, file->alignment),
                      .ring_bytes = ring_windows * window};
}

static status add_variants(const mscclpp_file *file, chunk_size even, reading *result) {
  uint64_t window = 0;
  bool grouped = false;
  VECTOR_EACH (op, file->ops) {
    window = max_u64(window, op->window_bytes);
    grouped |= op->slices > 1;
  }

  /* Two units more than a multiple of the even size leave a remainder in groups of three or more blocks. */
  if (grouped)
    TRY(add_variant(file, (chunk_size){.chunk_bytes = 3 * even.chunk_bytes + 2 * file->alignment},
                    "when the slices of a group have remainders", result));

  chunk_size wrapping = window && file->scratch_is_ring ? wrapping_size(file, window) : (chunk_size){0};
  return wrapping.ring_bytes ? add_variant(file, wrapping, MSCCLPP_WRAP_CONDITION, result) : OK;
}

static status read_document(mscclpp_file *file, const node *root, reading *result) {
  TRY(plan_start(&file->header, &mscclpp_words));
  result->plan.dialect = &mscclpp_words;
  result->plan.place = NOWHERE;
  if (!root->value || is_older_dialect(root)) return OK;

  TRY(read_header(file, root));
  node gpus = node_member(root, "gpus");
  TRY(read_ranks(file, &gpus));
  if (first_fault(file->out, SEVERITY_ERROR) <= FAULT_LIMIT) return OK;

  chunk_size even;
  TRY(mscclpp_even_size(file, &even));
  TRY(mscclpp_expand(file, even, &result->plan));
  TRY(check_scratch_overlap(file));
  return add_variants(file, even, result);
}

status mscclpp_json_read(plan_text source, reading *result, diagnostics *out) {
  node root;
  document parsed = {0};
  mscclpp_file file = {.out = out};
  status outcome = node_parse(source.text, out, &parsed, &root);
  if (outcome == OK) outcome = read_document(&file, &root, result);
  plan_free(&file.header);
  arena_free(&file.memory);
  document_free(&parsed);
  return outcome;
}
