/* Turns MSCCL++ ops into steps at one size of chunk: pipelines are unrolled, and the slices of groups and the windows
 * of pipelines cut the chunks into cells. */
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/mscclpp.h"

enum { MIN_PASSES = 3 };
static const uint64_t MAX_CHUNK_BYTES = UINT64_C(1) << 39; /* so that an operand's bytes fit 63 bits */

/* Thread layouts: steps share one only if the same thread handles the same element in both. */
enum { LAYOUT_PLAIN, LAYOUT_PACKETS, LAYOUT_SWITCH };

/* Bytes from the start of each operand. In a ring, scratch operands lie `wrapped` bytes earlier. */
typedef struct {
  uint64_t begin, end, wrapped;
} byte_range;

typedef struct {
  arena memory;
  const mscclpp_file *file;
  chunk_size size;
  plan *plan;
  uint64_t window_start, window_bytes; /* 0 bytes outside a pipeline */
  VECTOR(byte_range) ranges;           /* of each move in turn */
  VECTOR(uint64_t) cuts;
  operand operands[LIMIT_OPERANDS];
} expansion;

static uint64_t common_divisor(uint64_t first, uint64_t second) {
  while (second) {
    uint64_t rest = first % second;
    first = second;
    second = rest;
  }
  return first;
}

static status too_fine(void) {
  return FAIL(ERROR_LIMIT,
              "thread-block groups and pipelines cut a chunk into more than the limit of %d parts, or need "
              "chunks above 2^39 bytes",
              MAX_CHUNK_CELLS);
}

status mscclpp_even_size(const mscclpp_file *file, chunk_size *size) {
  uint64_t units = 1, window = 1, even;
  VECTOR_EACH (op, file->ops) {
    window = max_u64(window, op->window_bytes);
    if (__builtin_mul_overflow(units, op->slices / common_divisor(units, op->slices), &units)) return too_fine();
  }

  /* `units` is the least common multiple of the groups' sizes. The limit leaves room for the passes and for
   * rounding. */
  if (__builtin_mul_overflow(units, file->alignment, &even) || max_u64(even, window) > MAX_CHUNK_BYTES / 8)
    return too_fine();
  *size = (chunk_size){.chunk_bytes = round_up(window * MIN_PASSES, even)};
  return OK;
}

/* The bytes that an op covers of an operand of so many chunks. */
static byte_range range_of(const expansion *expansion, const op *op, uint32_t chunks) {
  /* The blocks of a group share the aligned units, and the first ones take one more each where they do not divide. */
  uint64_t unit = expansion->file->alignment;
  uint64_t units = chunks * (expansion->size.chunk_bytes / unit);
  uint64_t share = units / op->slices, extra = units % op->slices;
  byte_range range = {.begin = unit * (op->slice * share + min_u64(op->slice, extra))};
  range.end = range.begin + unit * (op->slice < extra ? share + 1 : share);

  /* A pipeline narrows that to its window, except for the ops on packets. */
  if (!expansion->window_bytes || op->traits & TRAIT_PACKETS) return range;
  range.begin = min_u64(range.begin + expansion->window_start, range.end);
  range.end = min_u64(range.begin + expansion->window_bytes, range.end);
  if (expansion->size.ring_bytes)
    range.wrapped = expansion->window_start - expansion->window_start % expansion->size.ring_bytes;
  return range;
}

static const sized_operand *operand_of(const expansion *expansion, const op *op, uint32_t index) {
  return &expansion->file->operands.at[op->first_operand + index];
}

/* Adds a move, unless it covers no bytes. The caller has put its operands into expansion->operands. They count whole
 * chunks until count_in_cells has run. */
static status add_move(expansion *expansion, const op *op, step move, uint32_t chunks) {
  byte_range range = range_of(expansion, op, chunks);
  if (range.begin == range.end) return OK;
  TRY(VECTOR_PUSH(&expansion->memory, expansion->ranges, range));
  return plan_add_step(expansion->plan, move, expansion->operands);
}

static uint32_t layout_of(const op *op) {
  if (op->traits & TRAIT_PACKETS) return LAYOUT_PACKETS;
  return op->traits & TRAIT_SWITCH_LOAD ? LAYOUT_SWITCH : LAYOUT_PLAIN;
}

/* A move that all threads of the block share. */
static step spread_move(const op *op, uint32_t sources, uint32_t destinations) {
  step move = step_new(STEP_MOVE, op->lane, op->place);
  move.agent = BY_CELL;
  move.thread = layout_of(op);
  if (op->traits & TRAIT_SWITCH_LOAD) move.in_switch |= SWITCH_LOAD;
  if (op->traits & TRAIT_SWITCH_STORE) move.in_switch |= SWITCH_STORE;
  move.sources = (uint16_t)sources;
  move.destinations = (uint16_t)destinations;
  return move;
}

/* A step for one of an op's targets. MSCCL++ gives target k to thread k, but a barrier to the whole block. */
static step control_step(const expansion *expansion, const op *op, step_kind kind, uint32_t entry) {
  const op_target *target = &expansion->file->targets.at[op->first_target + entry];
  step control = step_new(kind, op->lane, op->place);
  control.agent = op->kind == OP_BARRIER ? BY_LANE : BY_ONE_THREAD;
  control.thread = entry;
  control.relaxed = op->traits & TRAIT_RELAXED;
  control.queue = target->queue;
  if (kind == STEP_SIGNAL || kind == STEP_WAIT) control.counter = target->counter;
  return control;
}

static status add_control(expansion *expansion, const op *op, step_kind kind, uint32_t entry) {
  return plan_add_step(expansion->plan, control_step(expansion, op, kind, entry), NULL);
}

static status add_nop(expansion *expansion, const op *op) {
  return plan_add_step(expansion->plan, step_new(STEP_EMPTY, op->lane, op->place), NULL);
}

/* Adds a copy for each destination, with the signal and the flush that the op has follow it. */
static status add_pairs(expansion *expansion, const op *op) {
  for (uint32_t k = 0; k < op->destinations; k++) {
    const sized_operand *source = operand_of(expansion, op, op->traits & TRAIT_PAIRWISE ? k : 0);
    expansion->operands[0] = source->start;
    expansion->operands[1] = operand_of(expansion, op, op->sources + k)->start;
    step move = op->traits & TRAIT_QUEUED ? control_step(expansion, op, STEP_MOVE, k) : spread_move(op, 1, 1);
    move.sources = move.destinations = 1;
    TRY(add_move(expansion, op, move, source->chunks));
    if (op->traits & TRAIT_SIGNALS) TRY(add_control(expansion, op, STEP_SIGNAL, k));
    if (op->traits & TRAIT_FLUSHES) TRY(add_control(expansion, op, STEP_FLUSH, k));
  }
  return OK;
}

static status add_data(expansion *expansion, const op *op) {
  if (op->traits & TRAIT_PAIRWISE) return add_pairs(expansion, op);

  /* To forward packets by port, the block polls them all, synchronises, and then queues the copies. */
  if (op->traits & TRAIT_QUEUED) {
    expansion->operands[0] = operand_of(expansion, op, 0)->start;
    TRY(add_move(expansion, op, spread_move(op, 1, 0), op->chunks));
    TRY(add_nop(expansion, op));
    return add_pairs(expansion, op);
  }

  /* A reduction of packets adds its first source, which is plain, last. */
  uint32_t rotation = op->traits & TRAIT_PACKETS ? 1 : 0;
  for (uint32_t i = 0; i < op->sources; i++)
    expansion->operands[i] = operand_of(expansion, op, (i + rotation) % op->sources)->start;
  for (uint32_t i = op->sources; i < op->sources + op->destinations; i++)
    expansion->operands[i] = operand_of(expansion, op, i)->start;
  return add_move(expansion, op, spread_move(op, op->sources, op->destinations), op->chunks);
}

static status add_for_each_target(expansion *expansion, const op *op, step_kind kind) {
  for (uint32_t k = 0; k < op->targets; k++) TRY(add_control(expansion, op, kind, k));
  return OK;
}

/* Adds the steps of any op but a pipeline. */
static status add_op(expansion *expansion, const op *op) {
  switch (op->kind) {
  case OP_DATA: return add_data(expansion, op);
  case OP_NOP: return add_nop(expansion, op);
  case OP_SIGNAL: return add_for_each_target(expansion, op, STEP_SIGNAL);
  case OP_FLUSH: return add_for_each_target(expansion, op, STEP_FLUSH);
  case OP_BARRIER: TRY(add_control(expansion, op, STEP_SIGNAL, 0)); return add_control(expansion, op, STEP_WAIT, 0);
  default: return add_for_each_target(expansion, op, STEP_WAIT);
  }
}

/* Adds the ops that follow a pipeline, once for each of its windows. */
static status add_pipeline(expansion *expansion, const op *pipeline) {
  uint64_t covered = min_u64(pipeline->chunks, limit_of(LIMIT_CELLS)) * expansion->size.chunk_bytes;
  if (pipeline->chunks >= limit_of(LIMIT_CELLS) ||
      divide_up(covered, pipeline->window_bytes) > limit_of(LIMIT_STEPS) / (pipeline->inner + 1))
    return FAIL(ERROR_LIMIT, "a pipeline's passes go beyond the limit of %u steps", limit_of(LIMIT_STEPS));
  if (!pipeline->inner) return OK;

  expansion->window_bytes = pipeline->window_bytes;
  for (expansion->window_start = 0; expansion->window_start < covered;
       expansion->window_start += expansion->window_bytes)
    for (uint32_t i = 1; i <= pipeline->inner; i++) TRY(add_op(expansion, pipeline + i));
  expansion->window_bytes = 0;
  return OK;
}

static int compare_cuts(const void *left, const void *right) {
  return compare_u64(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* Cuts the chunks into cells, at every offset within a chunk at which some move begins or ends. */
static status find_cuts(expansion *expansion) {
  map seen = {0};
  TRY(VECTOR_PUSH(&expansion->memory, expansion->cuts, 0));
  VECTOR_EACH (range, expansion->ranges) {
    const uint64_t ends[] = {range->begin, range->end, range->begin - range->wrapped, range->end - range->wrapped};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
      uint64_t cut = ends[i] % expansion->size.chunk_bytes;
      if (!cut) continue;
      uint32_t *slot;
      TRY(map_slot(&expansion->memory, &seen, cut, 0, &slot));
      if (*slot == NONE) TRY(VECTOR_PUSH(&expansion->memory, expansion->cuts, cut));
      *slot = 0;
    }
    if (expansion->cuts.count > MAX_CHUNK_CELLS) return too_fine();
  }
  VECTOR_SORT(expansion->cuts, compare_cuts);

  plan *plan = expansion->plan;
  plan->chunk_cells = expansion->cuts.count;
  TRY(ARENA_NEW(&plan->memory, plan->cell_starts, plan->chunk_cells));
  for (uint32_t k = 0; k < plan->chunk_cells; k++)
    plan->cell_starts[k] = (uint32_t)(((__uint128_t)expansion->cuts.at[k] << 32) / expansion->size.chunk_bytes);
  return OK;
}

/* The cell that starts at a byte of an operand, which must be at a cut. */
static uint32_t cell_at(const expansion *expansion, uint64_t byte) {
  uint64_t cut = byte % expansion->size.chunk_bytes;
  const uint64_t *found = bsearch(&cut, expansion->cuts.at, expansion->cuts.count, sizeof cut, compare_cuts);
  return (uint32_t)(byte / expansion->size.chunk_bytes * expansion->cuts.count) +
         (uint32_t)(found - expansion->cuts.at);
}

/* Turns the operands of all moves from chunks and ranges of bytes into cells. */
static status count_in_cells(expansion *expansion) {
  plan *plan = expansion->plan;
  for (uint32_t rank = 0; rank < plan->ranks; rank++)
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++)
      if ((uint64_t)plan->buffers[rank].chunks[buffer] * plan->chunk_cells > limit_of(LIMIT_CELLS))
        return FAIL(ERROR_LIMIT, "a buffer passes the limit of %u chunks and parts of chunks", limit_of(LIMIT_CELLS));

  const byte_range *range = expansion->ranges.at;
  VECTOR_EACH (step, plan->steps) {
    if (step->kind != STEP_MOVE || !range) continue;
    uint32_t first = cell_at(expansion, range->begin),
             wrapped_first = cell_at(expansion, range->begin - range->wrapped);
    step->cells = cell_at(expansion, range->end) - first;
    if (cell_at(expansion, range->end - range->wrapped) - wrapped_first != step->cells) return too_fine();
    for (uint32_t i = 0; i < step_operand_count(step); i++) {
      operand *operand = step_operand(plan, step, i);
      operand->cell = operand->cell * plan->chunk_cells + (operand->buffer == BUFFER_SCRATCH ? wrapped_first : first);
    }
    range++;
  }
  return OK;
}

static status expand(expansion *expansion) {
  TRY(plan_copy_header(expansion->plan, &expansion->file->header));
  VECTOR_EACH (lane, expansion->file->header.lanes)
    TRY(VECTOR_PUSH(&expansion->plan->memory, expansion->plan->lanes, *lane));
  VECTOR_EACH (each_counter, expansion->file->header.counters) {
    counter copy = *each_counter;
    copy.name = arena_print(&expansion->plan->memory, "%s", each_counter->name);
    if (!copy.name) return ERROR_MEMORY;
    TRY(VECTOR_PUSH(&expansion->plan->memory, expansion->plan->counters, copy));
  }
  expansion->plan->queues = expansion->file->header.queues;

  for (uint32_t i = 0; i < expansion->file->ops.count; i += 1 + expansion->file->ops.at[i].inner) {
    const op *op = &expansion->file->ops.at[i];
    if (op->kind == OP_PIPELINE)
      TRY(add_pipeline(expansion, op));
    else
      TRY(add_op(expansion, op));
  }
  TRY(find_cuts(expansion));
  return count_in_cells(expansion);
}

status mscclpp_expand(const mscclpp_file *file, chunk_size size, plan *plan) {
  if (size.chunk_bytes > MAX_CHUNK_BYTES) return too_fine();
  expansion expansion = {.file = file, .size = size, .plan = plan};
  status result = expand(&expansion);
  arena_free(&expansion.memory);
  return result;
}
