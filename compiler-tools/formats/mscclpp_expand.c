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

static uint64_t common_divisor(uint64_t a, uint64_t b) {
  while (b) {
    uint64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

static status too_fine(void) {
  return FAIL(ERROR_LIMIT,
              "thread-block groups and pipelines cut a chunk into more than the limit of %d parts, or need "
              "chunks above 2^39 bytes",
              MAX_CHUNK_CELLS);
}

status mscclpp_even_size(const mscclpp_file *f, chunk_size *size) {
  uint64_t units = 1, window = 1, even;
  VECTOR_EACH (o, f->ops) {
    window = max_u64(window, o->window_bytes);
    if (__builtin_mul_overflow(units, o->slices / common_divisor(units, o->slices), &units)) return too_fine();
  }

  /* `units` is the least common multiple of the groups' sizes. The limit leaves room for the passes and for rounding.
   */
  if (__builtin_mul_overflow(units, f->alignment, &even) || max_u64(even, window) > MAX_CHUNK_BYTES / 8)
    return too_fine();
  *size = (chunk_size){.chunk_bytes = round_up(window * MIN_PASSES, even)};
  return OK;
}

/* The bytes that an op covers of an operand of so many chunks. */
static byte_range range_of(const expansion *x, const op *o, uint32_t chunks) {
  /* The blocks of a group share the aligned units, and the first ones take one more each where they do not divide. */
  uint64_t unit = x->file->alignment;
  uint64_t units = chunks * (x->size.chunk_bytes / unit);
  uint64_t share = units / o->slices, extra = units % o->slices;
  byte_range range = {.begin = unit * (o->slice * share + min_u64(o->slice, extra))};
  range.end = range.begin + unit * (o->slice < extra ? share + 1 : share);

  /* A pipeline narrows that to its window, except for the ops on packets. */
  if (!x->window_bytes || o->traits & TRAIT_PACKETS) return range;
  range.begin = min_u64(range.begin + x->window_start, range.end);
  range.end = min_u64(range.begin + x->window_bytes, range.end);
  if (x->size.ring_bytes) range.wrapped = x->window_start - x->window_start % x->size.ring_bytes;
  return range;
}

static const sized_operand *operand_of(const expansion *x, const op *o, uint32_t index) {
  return &x->file->operands.at[o->first_operand + index];
}

/* Adds a move, unless it covers no bytes. The caller has put its operands into x->operands. They count whole chunks
 * until count_in_cells has run. */
static status add_move(expansion *x, const op *o, step move, uint32_t chunks) {
  byte_range range = range_of(x, o, chunks);
  if (range.begin == range.end) return OK;
  TRY(VECTOR_PUSH(&x->memory, x->ranges, range));
  return plan_add_step(x->plan, move, x->operands);
}

static uint32_t layout_of(const op *o) {
  if (o->traits & TRAIT_PACKETS) return LAYOUT_PACKETS;
  return o->traits & TRAIT_SWITCH_LOAD ? LAYOUT_SWITCH : LAYOUT_PLAIN;
}

/* A move that all threads of the block share. */
static step spread_move(const op *o, uint32_t sources, uint32_t destinations) {
  step move = step_new(STEP_MOVE, o->lane, o->place);
  move.agent = BY_CELL;
  move.thread = layout_of(o);
  move.sources = (uint16_t)sources;
  move.destinations = (uint16_t)destinations;
  return move;
}

/* A step for one of an op's targets. MSCCL++ gives target k to thread k, but a barrier to the whole block. */
static step control_step(const expansion *x, const op *o, step_kind kind, uint32_t entry) {
  const op_target *target = &x->file->targets.at[o->first_target + entry];
  step control = step_new(kind, o->lane, o->place);
  control.agent = o->kind == OP_BARRIER ? BY_LANE : BY_ONE_THREAD;
  control.thread = entry;
  control.relaxed = o->traits & TRAIT_RELAXED;
  control.queue = target->queue;
  if (kind == STEP_SIGNAL || kind == STEP_WAIT) control.counter = target->counter;
  return control;
}

static status add_control(expansion *x, const op *o, step_kind kind, uint32_t entry) {
  return plan_add_step(x->plan, control_step(x, o, kind, entry), NULL);
}

static status add_nop(expansion *x, const op *o) {
  return plan_add_step(x->plan, step_new(STEP_EMPTY, o->lane, o->place), NULL);
}

/* Adds a copy for each destination, with the signal and the flush that the op has follow it. */
static status add_pairs(expansion *x, const op *o) {
  for (uint32_t k = 0; k < o->destinations; k++) {
    const sized_operand *source = operand_of(x, o, o->traits & TRAIT_PAIRWISE ? k : 0);
    x->operands[0] = source->start;
    x->operands[1] = operand_of(x, o, o->sources + k)->start;
    step move = o->traits & TRAIT_QUEUED ? control_step(x, o, STEP_MOVE, k) : spread_move(o, 1, 1);
    move.sources = move.destinations = 1;
    TRY(add_move(x, o, move, source->chunks));
    if (o->traits & TRAIT_SIGNALS) TRY(add_control(x, o, STEP_SIGNAL, k));
    if (o->traits & TRAIT_FLUSHES) TRY(add_control(x, o, STEP_FLUSH, k));
  }
  return OK;
}

static status add_data(expansion *x, const op *o) {
  if (o->traits & TRAIT_PAIRWISE) return add_pairs(x, o);

  /* To forward packets by port, the block polls them all, synchronises, and then queues the copies. */
  if (o->traits & TRAIT_QUEUED) {
    x->operands[0] = operand_of(x, o, 0)->start;
    TRY(add_move(x, o, spread_move(o, 1, 0), o->chunks));
    TRY(add_nop(x, o));
    return add_pairs(x, o);
  }

  /* A reduction of packets adds its first source, which is plain, last. */
  uint32_t rotation = o->traits & TRAIT_PACKETS ? 1 : 0;
  for (uint32_t i = 0; i < o->sources; i++) x->operands[i] = operand_of(x, o, (i + rotation) % o->sources)->start;
  for (uint32_t i = o->sources; i < o->sources + o->destinations; i++) x->operands[i] = operand_of(x, o, i)->start;
  return add_move(x, o, spread_move(o, o->sources, o->destinations), o->chunks);
}

static status add_for_each_target(expansion *x, const op *o, step_kind kind) {
  for (uint32_t k = 0; k < o->targets; k++) TRY(add_control(x, o, kind, k));
  return OK;
}

/* Adds the steps of any op but a pipeline. */
static status add_op(expansion *x, const op *o) {
  switch (o->kind) {
  case OP_DATA: return add_data(x, o);
  case OP_NOP: return add_nop(x, o);
  case OP_SIGNAL: return add_for_each_target(x, o, STEP_SIGNAL);
  case OP_FLUSH: return add_for_each_target(x, o, STEP_FLUSH);
  case OP_BARRIER: TRY(add_control(x, o, STEP_SIGNAL, 0)); return add_control(x, o, STEP_WAIT, 0);
  default: return add_for_each_target(x, o, STEP_WAIT);
  }
}

/* Adds the ops that follow a pipeline, once for each of its windows. */
static status add_pipeline(expansion *x, const op *pipeline) {
  uint64_t covered = min_u64(pipeline->chunks, limit_of(LIMIT_CELLS)) * x->size.chunk_bytes;
  if (pipeline->chunks >= limit_of(LIMIT_CELLS) ||
      divide_up(covered, pipeline->window_bytes) > limit_of(LIMIT_STEPS) / (pipeline->inner + 1))
    return FAIL(ERROR_LIMIT, "a pipeline's passes go beyond the limit of %u steps", limit_of(LIMIT_STEPS));
  if (!pipeline->inner) return OK;

  x->window_bytes = pipeline->window_bytes;
  for (x->window_start = 0; x->window_start < covered; x->window_start += x->window_bytes)
    for (uint32_t i = 1; i <= pipeline->inner; i++) TRY(add_op(x, pipeline + i));
  x->window_bytes = 0;
  return OK;
}

static int compare_cuts(const void *left, const void *right) {
  return compare_u64(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* Cuts the chunks into cells, at every offset within a chunk at which some move begins or ends. */
static status find_cuts(expansion *x) {
  map seen = {0};
  TRY(VECTOR_PUSH(&x->memory, x->cuts, 0));
  VECTOR_EACH (range, x->ranges) {
    const uint64_t ends[] = {range->begin, range->end, range->begin - range->wrapped, range->end - range->wrapped};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
      uint64_t cut = ends[i] % x->size.chunk_bytes;
      if (!cut) continue;
      uint32_t *slot;
      TRY(map_slot(&x->memory, &seen, cut, 0, &slot));
      if (*slot == NONE) TRY(VECTOR_PUSH(&x->memory, x->cuts, cut));
      *slot = 0;
    }
    if (x->cuts.count > MAX_CHUNK_CELLS) return too_fine();
  }
  VECTOR_SORT(x->cuts, compare_cuts);

  plan *p = x->plan;
  p->chunk_cells = x->cuts.count;
  TRY(ARENA_NEW(&p->memory, p->cell_starts, p->chunk_cells));
  for (uint32_t k = 0; k < p->chunk_cells; k++)
    p->cell_starts[k] = (uint32_t)(((__uint128_t)x->cuts.at[k] << 32) / x->size.chunk_bytes);
  return OK;
}

/* The cell that starts at a byte of an operand, which must be at a cut. */
static uint32_t cell_at(const expansion *x, uint64_t byte) {
  uint64_t cut = byte % x->size.chunk_bytes;
  const uint64_t *found = bsearch(&cut, x->cuts.at, x->cuts.count, sizeof cut, compare_cuts);
  return (uint32_t)(byte / x->size.chunk_bytes * x->cuts.count) + (uint32_t)(found - x->cuts.at);
}

/* Turns the operands of all moves from chunks and ranges of bytes into cells. */
static status count_in_cells(expansion *x) {
  plan *p = x->plan;
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++)
      if ((uint64_t)p->buffers[rank].chunks[buffer] * p->chunk_cells > limit_of(LIMIT_CELLS))
        return FAIL(ERROR_LIMIT, "a buffer passes the limit of %u chunks and parts of chunks", limit_of(LIMIT_CELLS));

  const byte_range *range = x->ranges.at;
  VECTOR_EACH (s, p->steps) {
    if (s->kind != STEP_MOVE || !range) continue;
    uint32_t first = cell_at(x, range->begin), wrapped_first = cell_at(x, range->begin - range->wrapped);
    s->cells = cell_at(x, range->end) - first;
    if (cell_at(x, range->end - range->wrapped) - wrapped_first != s->cells) return too_fine();
    for (uint32_t i = 0; i < step_operand_count(s); i++) {
      operand *o = step_operand(p, s, i);
      o->cell = o->cell * p->chunk_cells + (o->buffer == BUFFER_SCRATCH ? wrapped_first : first);
    }
    range++;
  }
  return OK;
}

static status expand(expansion *x) {
  TRY(plan_copy_header(x->plan, &x->file->header));
  VECTOR_EACH (l, x->file->header.lanes) TRY(VECTOR_PUSH(&x->plan->memory, x->plan->lanes, *l));
  VECTOR_EACH (c, x->file->header.counters) {
    counter copy = *c;
    copy.name = arena_print(&x->plan->memory, "%s", c->name);
    if (!copy.name) return ERROR_MEMORY;
    TRY(VECTOR_PUSH(&x->plan->memory, x->plan->counters, copy));
  }
  x->plan->queues = x->file->header.queues;

  for (uint32_t i = 0; i < x->file->ops.count; i += 1 + x->file->ops.at[i].inner) {
    const op *o = &x->file->ops.at[i];
    if (o->kind == OP_PIPELINE)
      TRY(add_pipeline(x, o));
    else
      TRY(add_op(x, o));
  }
  TRY(find_cuts(x));
  return count_in_cells(x);
}

status mscclpp_expand(const mscclpp_file *f, chunk_size size, plan *p) {
  if (size.chunk_bytes > MAX_CHUNK_BYTES) return too_fine();
  expansion x = {.file = f, .size = size, .plan = p};
  status result = expand(&x);
  arena_free(&x.memory);
  return result;
}
