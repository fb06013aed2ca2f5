#include "runtime/work_item.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/cpu/narrow_floats.h"

enum { LINE_BYTES = 128 };
static const uint64_t MOST_SLICE_BYTES = UINT64_C(1) << 35; /* so that cell_offset cannot overflow */
static const uint64_t MOST_BUFFER_BYTES = UINT64_C(1) << 56;

typedef struct {
  char *at;
  uint64_t size;
} buffer_span;

static status check_operator(const weft_call *call) {
  const plan *p = &call->plan->checked.plan;
  if (!plan_outcome(call->plan)->reduces) return OK;
  if ((unsigned)call->op > WEFT_PREMUL_SUM) return FAIL(ERROR_ARGUMENT, "%d is not a weft_op", (int)call->op);
  if (p->combiner != COMBINE_AS_CALLED && call->op != (p->combiner == COMBINE_MIN ? WEFT_MIN : WEFT_MAX))
    return FAIL(ERROR_ARGUMENT, "plan \"%s\" reduces by %s, and takes no other operator", p->name,
                p->combiner == COMBINE_MIN ? "min" : "max");
  if (call->op >= WEFT_AVG && p->collective == COLLECTIVE_CUSTOM)
    return FAIL(ERROR_ARGUMENT,
                "plan \"%s\" states no collective, so an average or premultiplied sum has no meaning in it", p->name);
  if (call->op == WEFT_PREMUL_SUM && !call->scalar) return FAIL(ERROR_ARGUMENT, "a premultiplied sum needs a scalar");
  return OK;
}

static uint64_t working_scalar(weft_type type, const void *element) {
  uint64_t bits = 0;
  memcpy(&bits, element, type_bytes(type));
  switch (type) {
  case WEFT_F16: return bits_of_float(widen(FORMAT_F16, (uint32_t)bits));
  case WEFT_BF16: return bits_of_float(widen_bf16((uint32_t)bits));
  case WEFT_E4M3: return bits_of_float(widen(FORMAT_E4M3, (uint32_t)bits));
  case WEFT_E5M2: return bits_of_float(widen(FORMAT_E5M2, (uint32_t)bits));
  default: return bits;
  }
}

/* A floating-point average scales first, so that a sum of narrow values does not overflow. */
static void set_operator(const weft_call *call, uint32_t ranks, work_item *item) {
  weft_op op = plan_outcome(call->plan)->reduces ? call->op : WEFT_SUM;
  item->type = (uint8_t)call->type;
  item->reduction = op < WEFT_AVG ? (uint8_t)op : REDUCE_SUM;
  item->divides = op == WEFT_AVG && type_is_integer(call->type);
  item->scales = op >= WEFT_AVG && !item->divides;
  double share = 1.0 / ranks;
  if (op == WEFT_PREMUL_SUM)
    item->own.scalar = working_scalar(call->type, call->scalar);
  else
    item->own.scalar = call->type == WEFT_F64 ? working_scalar(WEFT_F64, &share) : bits_of_float((float)share);
  item->own.signature = hash_next(hash_next(op, call->type), item->segment_bytes);
}

static status measure(const weft_call *call, uint32_t rank, work_item *item, buffer_span *spans) {
  uint32_t element = type_bytes(call->type);
  bool overflows = __builtin_mul_overflow(plan_segment_count(call->plan, call->count), element, &item->segment_bytes);
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    buffer_span *span = &spans[buffer];
    overflows |= __builtin_mul_overflow(item->segment_bytes, plan_segments(call->plan, rank, buffer), &span->size);
    if (overflows || max_u64(span->size, item->segment_bytes) > MOST_BUFFER_BYTES)
      return FAIL(ERROR_ARGUMENT, "a count of %zu is too large", call->count);
    span->at = buffer == BUFFER_INPUT ? (char *)call->input : call->output;
    if ((uintptr_t)span->at % element)
      return FAIL(ERROR_ARGUMENT, "the %s is not aligned to its %u-byte elements",
                  buffer == BUFFER_INPUT ? "input" : "output", element);
  }
  return OK;
}

/* Where a buffer starts inside the one that holds both in place. */
static uint64_t offset_in_place(const plan *p, uint32_t rank, buffer_kind buffer, uint64_t segment_bytes) {
  return plan_resolve(p, IN_PLACE, (operand){.rank = rank, .buffer = buffer}).cell /
         (p->segment_chunks * p->chunk_cells) * segment_bytes;
}

static status find_placement(const plan *p, uint32_t rank, uint64_t segment_bytes, const buffer_span *spans,
                             bool uses_both, placement *where) {
  uintptr_t input = (uintptr_t)spans[BUFFER_INPUT].at, output = (uintptr_t)spans[BUFFER_OUTPUT].at;
  if (!input || !output) {
    *where = p->serves[OUT_OF_PLACE] ? OUT_OF_PLACE : IN_PLACE;
    return OK;
  }
  bool overlaid = input - offset_in_place(p, rank, BUFFER_INPUT, segment_bytes) ==
                  output - offset_in_place(p, rank, BUFFER_OUTPUT, segment_bytes);
  /* Away from the root, a rooted collective may have a buffer that means nothing. */
  if (!overlaid && uses_both && input < output + spans[BUFFER_OUTPUT].size && output < input + spans[BUFFER_INPUT].size)
    return FAIL(ERROR_ARGUMENT, "the input and output overlap, but not as those of an in-place %s do",
                collectives[p->collective].name);
  *where = overlaid ? IN_PLACE : OUT_OF_PLACE;
  if (p->serves[*where]) return OK;
  return FAIL(ERROR_ARGUMENT, "plan \"%s\" serves only %s calls, and this one is not", p->name,
              overlaid ? "out-of-place" : "in-place");
}

static status set_buffers(const plan *p, const rank_program *own, const buffer_span *spans, work_item *item) {
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++)
    if (own->uses[buffer] && !spans[buffer].at)
      return FAIL(ERROR_ARGUMENT, "the %s is NULL, but plan \"%s\" uses it on this rank",
                  buffer == BUFFER_INPUT ? "input" : "output", p->name);
  item->own.input = spans[BUFFER_INPUT].at;
  item->own.output = spans[BUFFER_OUTPUT].at;
  return OK;
}

static uint64_t room_per_chunk(uint64_t room, uint64_t chunks) { return chunks ? room / chunks : MOST_SLICE_BYTES; }

/* Takes the fewest passes that the arena allows, and makes them equally long. */
static status set_slices(const weft_comm *comm, const plan *p, const program *code, work_item *item) {
  const launch *l = &comm->launch;
  uint64_t least = (uint64_t)code->chunk_cells * VECTOR_BYTES,
           flags = round_up((uint64_t)code->flag_slots * PACKET_BYTES, LINE_BYTES);
  uint64_t most = min_u64(room_per_chunk(l->half_bytes - l->packet_bytes, code->scratch_chunks),
                          room_per_chunk(minus_or_zero(l->packet_bytes, flags), UINT64_C(2) * code->packet_chunks));
  if (most < least || flags > l->packet_bytes)
    return FAIL(ERROR_LIMIT,
                "plan \"%s\" does not fit %" PRIu64
                " bytes of scratch, even a slice at a time; raise WEFT_SCRATCH_BYTES",
                p->name, 2 * l->half_bytes);
  bool staged = code->scratch_chunks || code->packet_chunks;
  most = min_u64(most, comm->options.slice_bytes ? comm->options.slice_bytes
                       : staged                  ? comm->device->preferred_slice
                                                 : most);
  uint64_t unit = most >= UINT64_C(8) * LINE_BYTES ? LINE_BYTES : VECTOR_BYTES;
  item->chunk_bytes = round_up(divide_up(item->segment_bytes, p->segment_chunks), VECTOR_BYTES);
  uint64_t passes =
      item->chunk_bytes <= most ? 1 : divide_up(item->chunk_bytes, max_u64(most / unit * unit, VECTOR_BYTES));
  item->slice_bytes =
      max_u64(least, passes == 1 ? item->chunk_bytes : round_up(divide_up(item->chunk_bytes, passes), unit));
  item->chunk_cells = code->chunk_cells;
  item->flag_bytes = (uint32_t)flags;
  return OK;
}

static void link_peers(weft_comm *comm, const rank_program *own) {
  const uint32_t *hosts = comm->code.target.hosts;
  for (const code_word *word = own->code; word < own->code + (size_t)own->lanes * own->lane_words; word++)
    if (word->operand.space >= SPACE_INPUT && hosts[word->operand.rank] != hosts[comm->launch.rank])
      proxy_need(comm->proxy, word->operand.rank);
}

status work_item_from_call(weft_comm *comm, const weft_call *call, void *const *stream, work_item *item) {
  const plan *p = &call->plan->checked.plan;
  uint32_t rank = comm->launch.rank, ranks = comm->launch.ranks;
  if (p->ranks != ranks)
    return FAIL(ERROR_ARGUMENT, "plan \"%s\" is for %u ranks, but the communicator has %u", p->name, p->ranks, ranks);
  if ((unsigned)call->type >= TYPE_COUNT) return FAIL(ERROR_ARGUMENT, "%d is not a weft_type", (int)call->type);
  TRY(check_operator(call));
  *item = (work_item){0};
  if (!call->count) return OK;

  buffer_span spans[2];
  placement where;
  TRY(measure(call, rank, item, spans));
  uint32_t root = plan_outcome(call->plan)->root;
  TRY(find_placement(p, rank, item->segment_bytes, spans, !p->mixes_placements || root == NONE || root == rank,
                     &where));
  uint32_t known_programs = comm->code.entries.count;
  TRY(code_store_get(&comm->code, call->plan, where, stream, &item->program));
  const stored_code *stored = &comm->code.entries.at[item->program];
  const rank_program *own = &stored->program->ranks[rank];
  if (comm->proxy && item->program == known_programs) link_peers(comm, own);
  TRY(set_buffers(p, own, spans, item));
  TRY(set_slices(comm, p, stored->program, item));
  set_operator(call, ranks, item);
  item->own.signature = scramble(hash_next(item->own.signature, stored->program->fingerprint));
  item->code = stored->code;
  item->lane_words = own->lane_words;
  item->widest_move = own->widest_move;
  item->lanes = own->lanes;
  return OK;
}
