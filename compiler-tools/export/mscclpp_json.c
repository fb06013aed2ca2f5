/* Writes MSCCL++ JSON, with a thread block for each lane. A message is a put into the receiver's scratch. A block first
 * tells its senders that the last call has left its scratch; then in each level it waits, works and signals. */
#include <inttypes.h>
#include <stdlib.h>

#include "compiler-tools/export/writers.h"
#include "compiler-tools/formats/mscclpp_limits.h"
#include "compiler-tools/formats/weft_format.h"

/* A peer writes into a lane's scratch in some level. */
typedef struct {
  uint32_t lane, level, peer;
} arrival;

typedef struct {
  operand from, to;
} transfer;

typedef struct {
  arena memory;
  const plan *plan;
  const uint32_t *levels; /* by step */
  uint32_t copies;        /* the lanes of each rank */
  FILE *stream;
  lane_steps steps;
  VECTOR(arrival) arrivals; /* by lane and level, each once */
  uint32_t next_arrival;    /* the first for which no wait has been written */

  /* Of the rank at hand. */
  index_vector peers;
  uint32_t *channels;    /* by rank, its place in `peers` */
  index_vector chosen;   /* the peers of the next signal or wait, each once */
  uint32_t *marks, mark; /* by rank: it is chosen if its entry equals `mark` */
  uint32_t spare;        /* the next free chunk of scratch for sums */
  VECTOR(transfer) puts; /* those of the level at hand, which are written together */
  bool has_ops;          /* the block at hand has, so the next needs a comma */
} writer;

static int compare_arrivals(const void *left, const void *right) {
  const arrival *a = left, *b = right;
  int order = compare_u64(pair_key(a->lane, a->level), pair_key(b->lane, b->level));
  return order ? order : compare_u64(a->peer, b->peer);
}

static status list_arrivals(writer *w) {
  const plan *p = w->plan;
  VECTOR_EACH (s, p->steps) {
    for (uint32_t i = s->sources; i < step_operand_count(s); i++) {
      uint32_t receiver = step_operand(p, s, i)->rank;
      if (receiver == step_rank(p, s)) continue;
      arrival added = {.lane = receiver * w->copies + s->lane % w->copies,
                       .level = w->levels[s - p->steps.at],
                       .peer = step_rank(p, s)};
      TRY(VECTOR_PUSH(&w->memory, w->arrivals, added));
    }
  }

  VECTOR_SORT(w->arrivals, compare_arrivals);
  uint32_t kept = 0;
  VECTOR_EACH (each, w->arrivals)
    if (!kept || compare_arrivals(each, &w->arrivals.at[kept - 1]) != 0) w->arrivals.at[kept++] = *each;
  w->arrivals.count = kept;
  return OK;
}

static void begin_op(writer *w, const char *name) {
  fprintf(w->stream, "%s\n        {\"name\": \"%s\"", w->has_ops ? "," : "", name);
  w->has_ops = true;
}

/* A nop synchronises the threads of a block. */
static void write_nop(writer *w) {
  begin_op(w, "nop");
  fputc('}', w->stream);
}

static status choose(writer *w, uint32_t peer) {
  if (w->marks[peer] == w->mark) return OK;
  w->marks[peer] = w->mark;
  return VECTOR_PUSH(&w->memory, w->chosen, peer);
}

static void forget_chosen(writer *w) {
  w->chosen.count = 0;
  w->mark++;
}

/* Writes as many "signal" or "wait" ops as the chosen peers need, and forgets those. */
static void write_control(writer *w, const char *name) {
  for (uint32_t first = 0; first < w->chosen.count; first += MSCCLPP_MAX_OP_CHANNELS) {
    uint32_t end = min_u32(first + MSCCLPP_MAX_OP_CHANNELS, w->chosen.count);
    begin_op(w, name);
    fputs(", \"channel_type\": \"memory\", \"channel_ids\": [", w->stream);
    for (uint32_t i = first; i < end; i++)
      fprintf(w->stream, "%s%u", i > first ? ", " : "", w->channels[w->chosen.at[i]]);
    fputs("]}", w->stream);
  }
  forget_chosen(w);
}

/* Makes all threads of the block wait for the chosen peers. */
static void write_block_wait(writer *w) {
  write_control(w, "wait");
  write_nop(w);
}

static int letter_of(const operand *o) {
  if (o->buffer == BUFFER_INPUT) return 'i';
  return o->buffer == BUFFER_OUTPUT ? 'o' : 's';
}

static void write_local(const writer *w, const operand *o, const char *after) {
  fprintf(w->stream, "{\"type\": \"%c\", \"index\": %u, \"size\": 1}%s", letter_of(o), o->cell, after);
}

/* Writes a copy, or with further sources a sum. The first source is given apart, since it may be the sum so far. */
static void write_data(writer *w, const operand *first, const operand *rest, uint32_t rest_count, const operand *to) {
  begin_op(w, rest_count ? "re" : "copy");
  fputs(", \"src_buff\": [", w->stream);
  for (uint32_t i = 0; i <= rest_count; i++)
    write_local(w, i ? &rest[i - 1] : first, i < rest_count ? ", " : "], \"dst_buff\": [");
  write_local(w, to, "]");
  if (rest_count && w->plan->combiner != COMBINE_AS_CALLED)
    fprintf(w->stream, ", \"reduce_op\": \"%s\"", weft_combiner_names[w->plan->combiner]);
  fputc('}', w->stream);
}

/* Writes the level's puts in as few ops as it can. One op takes all its sources from one buffer. */
static void write_puts(writer *w) {
  for (uint32_t first = 0, end = 0; first < w->puts.count; first = end) {
    const transfer *all = w->puts.at;
    while (end < w->puts.count && end < first + MSCCLPP_MAX_OP_CHANNELS &&
           letter_of(&all[end].from) == letter_of(&all[first].from))
      end++;

    begin_op(w, "put");
    fputs(", \"channel_type\": \"memory\", \"src_buff\": [", w->stream);
    for (uint32_t i = first; i < end; i++) write_local(w, &all[i].from, i + 1 < end ? ", " : "], \"dst_buff\": [");
    for (uint32_t i = first; i < end; i++)
      fprintf(w->stream, "{\"buffer_id\": %u, \"index\": %u, \"size\": 1}%s", w->channels[all[i].to.rank],
              all[i].to.cell, i + 1 < end ? ", " : "]}");
  }
  w->puts.count = 0;
}

static const operand *local_destination(const plan *p, const step *s) {
  for (uint32_t i = s->sources; i < step_operand_count(s); i++)
    if (step_operand(p, s, i)->rank == step_rank(p, s)) return step_operand(p, s, i);
  return NULL;
}

/* A sum is made in spare scratch if it has no local destination, or takes several ops and so could overwrite a source.
 */
static bool needs_spare(const plan *p, const step *s) {
  return s->sources > MSCCLPP_MAX_OP_OPERANDS || (s->sources > 1 && !local_destination(p, s));
}

/* Writes the ops that make a step's sum, and gives where it then lies. */
static operand write_sum(writer *w, const step *s) {
  const plan *p = w->plan;
  const operand *sources = step_operand(p, s, 0);
  const operand *local = local_destination(p, s);
  operand sum = {.rank = step_rank(p, s), .cell = w->spare, .buffer = BUFFER_SCRATCH};
  if (needs_spare(p, s))
    w->spare++;
  else if (local)
    sum = *local;

  /* Each op after the first has the sum so far as one of its sources. */
  const uint32_t per_op = MSCCLPP_MAX_OP_OPERANDS - 1;
  for (uint32_t done = 1; done < s->sources; done += per_op)
    write_data(w, done == 1 ? sources : &sum, sources + done, min_u32(s->sources - done, per_op), &sum);
  return sum;
}

static bool same_memory(const plan *p, operand first, operand second) {
  first = plan_resolve(p, plan_tightest_placement(p), first);
  second = plan_resolve(p, plan_tightest_placement(p), second);
  return first.buffer == second.buffer && first.cell == second.cell;
}

/* Writes a step's local work, and notes its puts and their receivers for the end of the level. */
static status write_move(writer *w, const step *s) {
  const plan *p = w->plan;
  operand result = s->sources > 1 ? write_sum(w, s) : *step_operand(p, s, 0);
  for (uint32_t i = s->sources; i < step_operand_count(s); i++) {
    const operand *to = step_operand(p, s, i);
    if (to->rank != step_rank(p, s)) {
      TRY(VECTOR_PUSH(&w->memory, w->puts, (transfer){.from = result, .to = *to}));
      TRY(choose(w, to->rank));
    } else if (!same_memory(p, result, *to)) {
      write_data(w, &result, NULL, 0, to);
    }
  }
  return OK;
}

/* Waits for all that arrives before a level. A peer signals once in each level, so each level gets a wait of its own.
 */
static status write_waits(writer *w, uint32_t lane_index, uint32_t level) {
  const arrival *previous = NULL;
  for (; w->next_arrival < w->arrivals.count; w->next_arrival++) {
    const arrival *next = &w->arrivals.at[w->next_arrival];
    if (next->lane != lane_index || next->level >= level) break;
    if (previous && next->level != previous->level) write_block_wait(w);
    TRY(choose(w, next->peer));
    previous = next;
  }
  if (w->chosen.count) write_block_wait(w);
  return OK;
}

static status choose_senders(writer *w, uint32_t lane_index) {
  for (uint32_t i = w->next_arrival; i < w->arrivals.count && w->arrivals.at[i].lane == lane_index; i++)
    TRY(choose(w, w->arrivals.at[i].peer));
  return OK;
}

static status choose_receivers(writer *w, uint32_t lane_index) {
  for (uint32_t i = w->steps.first[lane_index]; i < w->steps.first[lane_index + 1]; i++) {
    const step *s = &w->plan->steps.at[w->steps.at[i]];
    for (uint32_t k = s->sources; k < step_operand_count(s); k++)
      if (step_operand(w->plan, s, k)->rank != step_rank(w->plan, s)) TRY(choose(w, step_operand(w->plan, s, k)->rank));
  }
  return OK;
}

static status write_ops(writer *w, uint32_t lane_index) {
  w->has_ops = false;

  /* The block tells its senders that its scratch is free, and waits until that of its receivers is. */
  TRY(choose_senders(w, lane_index));
  write_control(w, "signal");
  TRY(choose_receivers(w, lane_index));
  write_block_wait(w);

  uint32_t i = w->steps.first[lane_index], end = w->steps.first[lane_index + 1];
  while (i < end) {
    uint32_t level = w->levels[w->steps.at[i]];
    TRY(write_waits(w, lane_index, level));
    for (; i < end && w->levels[w->steps.at[i]] == level; i++) TRY(write_move(w, &w->plan->steps.at[w->steps.at[i]]));
    write_puts(w);

    /* All threads must be done before a signal, and before the next level. */
    if (w->chosen.count || i < end) write_nop(w);
    write_control(w, "signal");
  }
  return OK;
}

static void write_range(const writer *w, uint32_t first, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) fprintf(w->stream, "%s%u", i ? ", " : "", first + i);
}

/* All copies on a rank have the same peers. */
static status find_peers(writer *w, uint32_t rank) {
  TRY(choose_senders(w, rank * w->copies));
  TRY(choose_receivers(w, rank * w->copies));
  w->peers.count = 0;
  VECTOR_EACH (peer, w->chosen) {
    w->channels[*peer] = w->peers.count;
    TRY(VECTOR_PUSH(&w->memory, w->peers, *peer));
  }
  forget_chosen(w);
  return OK;
}

static void write_tables(const writer *w, uint32_t rank) {
  const plan *p = w->plan;
  uint32_t scratch = p->buffers[rank].chunks[BUFFER_MESSAGES];
  for (uint32_t i = w->steps.first[(size_t)rank * w->copies]; i < w->steps.first[(size_t)(rank + 1) * w->copies]; i++)
    if (needs_spare(p, &p->steps.at[w->steps.at[i]])) scratch++;
  fprintf(
      w->stream,
      "%s\n    {\"id\": %u, \"input_chunks\": %u, \"output_chunks\": %u, \"scratch_chunks\": %u, \"semaphores\": [],\n"
      "     \"channels\": [{\"channel_type\": \"memory\", \"connected_to\": [",
      rank ? "," : "", rank, p->buffers[rank].chunks[BUFFER_INPUT], p->buffers[rank].chunks[BUFFER_OUTPUT], scratch);
  for (uint32_t i = 0; i < w->copies * w->peers.count; i++)
    fprintf(w->stream, "%s%u", i ? ", " : "", w->peers.at[i % w->peers.count]);
  fputs("]}],\n     \"remote_buffers\": [", w->stream);
  VECTOR_EACH (peer, w->peers)
    fprintf(w->stream, "%s{\"rank\": %u, \"type\": \"s\", \"access_channel_types\": [\"memory\"]}",
            peer > w->peers.at ? ", " : "", *peer);
  fputs("],\n     \"threadblocks\": [", w->stream);
}

static status write_rank(writer *w, uint32_t rank) {
  TRY(find_peers(w, rank));
  write_tables(w, rank);
  w->spare = w->plan->buffers[rank].chunks[BUFFER_MESSAGES];

  /* Each block has channels of its own, and all share the remote buffers. */
  for (uint32_t k = 0; k < w->copies; k++) {
    fprintf(w->stream, "%s\n      {\"id\": %u, \"channels\": [{\"channel_type\": \"memory\", \"channel_ids\": [",
            k ? "," : "", k);
    write_range(w, k * w->peers.count, w->peers.count);
    fputs("]}],\n       \"remote_buffer_refs\": [{\"access_channel_type\": \"memory\", \"remote_buffer_ids\": [",
          w->stream);
    write_range(w, 0, w->peers.count);
    fputs("]}],\n       \"ops\": [", w->stream);
    TRY(write_ops(w, rank * w->copies + k));
    fputs("]}", w->stream);
  }
  fputs("]}", w->stream);
  return OK;
}

static status write_plan(writer *w) {
  const plan *p = w->plan;
  const collective_shape *shape = &collectives[p->collective];
  if (shape->from_root || shape->to_root) return FAIL(ERROR_UNAVAILABLE, "the format has no %s", shape->name);

  TRY(plan_lane_steps(&w->memory, p, &w->steps));
  TRY(ARENA_NEW(&w->memory, w->channels, p->ranks));
  TRY(ARENA_NEW(&w->memory, w->marks, p->ranks));
  TRY(list_arrivals(w));

  fputs("{\n  \"name\": ", w->stream);
  TRY(write_json_string(p->name, w->stream));
  fprintf(
      w->stream,
      ",\n  \"collective\": \"%s\",\n  \"protocol\": \"Simple\",\n  \"inplace\": %s,\n  \"min_message_size\": %" PRIu64
      ",\n  \"max_message_size\": %" PRIu64 ",\n  \"gpus\": [",
      shape->name, p->serves[IN_PLACE] ? "true" : "false", p->min_bytes, p->max_bytes);
  for (uint32_t rank = 0; rank < p->ranks; rank++) TRY(write_rank(w, rank));
  fputs("\n  ]\n}\n", w->stream);
  return OK;
}

status write_mscclpp_json(const optimised_plan *messages, FILE *stream) {
  const plan *p = &messages->plan;
  writer w = {
      .plan = p, .levels = messages->levels.at, .copies = p->lanes.count / p->ranks, .stream = stream, .mark = 1};
  status result = write_plan(&w);
  arena_free(&w.memory);
  return result;
}
