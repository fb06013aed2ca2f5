/* Writes a plan whose lanes and steps already have MSCCL's shape. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/export/writers.h"
#include "support/progress.h"

/* The <step> that a step of the plan becomes. Nops and a send may stand before it. */
typedef struct {
  const char *type;
  const operand *from, *to; /* NULL where unused */
  bool sends_first;         /* it is a send, and then this copy */
  uint32_t number;          /* in its tb, of its last element */
  bool publishes;           /* another step waits for it */
} element;

/* The <tb> that a lane becomes. */
typedef struct {
  uint32_t id;                 /* in its rank */
  uint32_t next;               /* the rank's next lane, or NONE */
  uint32_t sending, receiving; /* one more than the index of a link, or 0 for none */
} block;

typedef struct {
  arena memory;
  const plan *plan;
  lane_steps steps;
  incoming_edges waits;
  element *elements;      /* by step */
  block *blocks;          /* by lane */
  uint32_t *first_blocks; /* by rank, its first lane */
  FILE *stream;
} writer;

/* The sources of a step, or its destinations. */
typedef struct {
  const operand *locals[2];
  uint32_t local_count;
  bool has_message;
} step_side;

/* Sorts an operand into its side, and gives whether MSCCL can express it. A tb has one link in each direction, a step
 * one message on it, and all other operands are plain chunks of the step's own rank. */
static bool add_to_side(step_side *side, const operand *o, uint32_t rank, uint32_t max_locals, uint32_t *block_link) {
  if (o->buffer == BUFFER_MESSAGES) {
    if (side->has_message || (*block_link && *block_link != o->link)) return false;
    side->has_message = true;
    *block_link = o->link;
    return true;
  }

  if (o->buffer == BUFFER_PACKETS || o->rank != rank || side->local_count == max_locals) return false;
  side->locals[side->local_count++] = o;
  return true;
}

static bool same_operand(const operand *first, const operand *second) {
  return memcmp(first, second, sizeof *first) == 0;
}

/* The only step with two local sources is `re`, which adds one of them to the other in place. */
static bool find_local_sum(const step_side *in, const step_side *out, element *e) {
  const operand *to = out->locals[0];
  if (!to || in->has_message || out->has_message) return false;
  bool adds_to_second = same_operand(in->locals[1], to);
  if (!adds_to_second && !same_operand(in->locals[0], to)) return false;

  *e = (element){.type = "re", .from = in->locals[adds_to_second ? 0 : 1], .to = to};
  return true;
}

/* The type of a step with at most one local source, or NULL. */
static const char *type_of(bool reads, bool receives, bool writes, bool sends) {
  if (reads && receives) {
    if (writes) return sends ? "rrcs" : "rrc";
    return sends ? "rrs" : NULL;
  }
  if (receives) {
    if (!writes) return NULL;
    return sends ? "rcs" : "r";
  }
  if (reads) return sends && !writes ? "s" : "cpy";
  return writes || sends ? NULL : "nop";
}

/* Gives whether a step is of one of MSCCL's types, and then fills in its element. */
static bool find_type(const plan *p, const step *s, block *b, element *e) {
  if (s->agent != BY_LANE || (s->kind != STEP_MOVE && s->kind != STEP_EMPTY)) return false;

  step_side in = {0}, out = {0};
  for (uint32_t i = 0; i < s->sources; i++)
    if (!add_to_side(&in, step_operand(p, s, i), step_rank(p, s), 2, &b->receiving)) return false;
  for (uint32_t i = s->sources; i < step_operand_count(s); i++)
    if (!add_to_side(&out, step_operand(p, s, i), step_rank(p, s), 1, &b->sending)) return false;
  if (in.local_count == 2) return find_local_sum(&in, &out, e);

  bool reads = in.local_count > 0, writes = out.local_count > 0;
  *e = (element){.type = type_of(reads, in.has_message, writes, out.has_message),
                 .from = in.locals[0],
                 .to = out.locals[0],
                 .sends_first = reads && !in.has_message && writes && out.has_message};
  if (reads && !s->destinations) e->to = e->from; /* a step that only reads is a copy onto itself */
  return e->type != NULL;
}

static uint32_t wait_count(const writer *w, uint32_t index) {
  return w->waits.first[index + 1] - w->waits.first[index];
}

static uint32_t channel_of(const plan *p, uint32_t link) { return link ? p->links.at[link - 1].channel : 0; }

/* Numbers the elements of a lane, and gives whether the lane can be a tb. */
static bool lay_out_block(writer *w, uint32_t lane_index) {
  const plan *p = w->plan;
  block *b = &w->blocks[lane_index];
  uint32_t count = 0;
  for (uint32_t i = w->steps.first[lane_index]; i < w->steps.first[lane_index + 1]; i++) {
    uint32_t index = w->steps.at[i];
    element *e = &w->elements[index];
    if (!find_type(p, &p->steps.at[index], b, e)) return false;
    count += max_u32(wait_count(w, index), 1);
    if (e->sends_first) count++;
    e->number = count - 1;
  }
  return !b->sending || !b->receiving || channel_of(p, b->sending) == channel_of(p, b->receiving);
}

/* Chains the lanes of each rank in their order, and numbers them from 0. */
static void number_blocks(writer *w) {
  const plan *p = w->plan;
  for (uint32_t i = p->lanes.count; i--;) {
    w->blocks[i].next = w->first_blocks[p->lanes.at[i].rank];
    w->first_blocks[p->lanes.at[i].rank] = i;
  }
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    uint32_t id = 0;
    for (uint32_t i = w->first_blocks[rank]; i != NONE; i = w->blocks[i].next) w->blocks[i].id = id++;
  }
}

static bool lay_out_elements(writer *w) {
  const plan *p = w->plan;
  if (p->chunk_cells != 1) return false;
  for (uint32_t i = 0; i < p->lanes.count; i++)
    if (!lay_out_block(w, i)) return false;

  /* A step can wait only for a move of its own rank. */
  for (uint32_t i = 0; i < p->stated_edges; i++) {
    const edge *wait = &p->edges.at[i];
    const step *from = &p->steps.at[wait->from];
    if (from->kind != STEP_MOVE || step_rank(p, from) != step_rank(p, &p->steps.at[wait->to])) return false;
    w->elements[wait->from].publishes = true;
  }
  return true;
}

static status lay_out(writer *w) {
  const plan *p = w->plan;
  plan stated = *p; /* without the edges that the verifier has added */
  stated.edges.count = p->stated_edges;
  TRY(plan_incoming_edges(&w->memory, &stated, &w->waits));
  TRY(plan_lane_steps(&w->memory, p, &w->steps));
  TRY(ARENA_NEW(&w->memory, w->elements, p->steps.count));
  TRY(ARENA_NEW(&w->memory, w->blocks, p->lanes.count));
  TRY(ARENA_INDICES(&w->memory, w->first_blocks, p->ranks));

  number_blocks(w);
  return lay_out_elements(w) ? OK : FAIL(ERROR_UNAVAILABLE, "its steps are not of MSCCL's kinds");
}

static void write_element(const writer *w, const element *e, uint32_t count, const edge *wait) {
  static const char letters[] = "ios";
  static const operand unused = {.cell = NONE}; /* is written as offset -1 */
  const operand *from = e->from ? e->from : &unused;
  const operand *to = e->to ? e->to : &unused;
  fprintf(w->stream,
          "      <step s=\"%u\" type=\"%s\" srcbuf=\"%c\" srcoff=\"%d\" dstbuf=\"%c\" dstoff=\"%d\" cnt=\"%u\" "
          "depid=\"%d\" deps=\"%d\" hasdep=\"%d\"/>\n",
          e->number, e->type, letters[from->buffer], (int)from->cell, letters[to->buffer], (int)to->cell, count,
          wait ? (int)w->blocks[w->plan->steps.at[wait->from].lane].id : -1,
          wait ? (int)w->elements[wait->from].number : -1, e->publishes);
}

static void write_step(const writer *w, uint32_t index) {
  const element *e = &w->elements[index];
  const edge *waits = &w->waits.at[w->waits.first[index]];
  uint32_t count = wait_count(w, index), cells = w->plan->steps.at[index].cells;

  /* An element can wait for only one other, so each wait but the last is a `nop` in front of it. */
  uint32_t nops = count ? count - 1 : 0;
  uint32_t first_working = e->sends_first ? e->number - 1 : e->number;
  for (uint32_t i = 0; i < nops; i++)
    write_element(w, &(element){.type = "nop", .number = first_working - nops + i}, 0, &waits[i]);

  const edge *last_wait = count ? &waits[nops] : NULL;
  if (e->sends_first) {
    write_element(w, &(element){.type = "s", .from = e->from, .number = first_working}, cells, last_wait);
    last_wait = NULL;
  }
  write_element(w, e, cells, last_wait);
}

/* A plan's range of sizes includes its end, and so does `maxBytes`, except that 0 stands for no limit. For the original
 * MSCCL alone, `maxBytes` is the first size past the range, and 0 is not special. */
static status find_max_bytes(const plan *p, uint32_t peer, uint64_t *max_bytes) {
  if (peer == PEER_MSCCL) {
    *max_bytes = min_u64(p->max_bytes, INT64_MAX - 1) + 1;
    return OK;
  }
  if (p->max_bytes == 0)
    return FAIL(ERROR_UNAVAILABLE, "its sizes end at 0 bytes, and there maxBytes=\"0\" would mean all sizes");
  *max_bytes = p->max_bytes < INT64_MAX ? p->max_bytes : 0;
  return OK;
}

static const char *collective_name(const plan *p, uint32_t peer) {
  if (p->collective == COLLECTIVE_SENDRECV) return "custom";
  if (p->collective == COLLECTIVE_REDUCESCATTER && peer == PEER_MSCCL) return "reduce_scatter";
  return collectives[p->collective].name;
}

static status write_header(const plan *p, uint32_t peer, FILE *stream) {
  uint64_t max_bytes;
  TRY(find_max_bytes(p, peer, &max_bytes));

  const collective_shape *shape = &collectives[p->collective];
  bool counts_all_ranks = (shape->wide_input || shape->wide_output) && !shape->from_root && !shape->to_root;
  uint32_t chunks_per_loop = p->segment_chunks * p->count_segments * (counts_all_ranks ? p->ranks : 1);
  uint32_t channels = 1;
  VECTOR_EACH (link, p->links) channels = max_u32(channels, link->channel + 1);

  /* The runtimes read no XML entities, so a character of the name that would need one is replaced. */
  fputs("<algo name=\"", stream);
  for (const unsigned char *at = (const unsigned char *)p->name; *at; at++)
    fputc(*at < ' ' || strchr("\"<>&", *at) ? '_' : *at, stream);
  fprintf(stream,
          "\" proto=\"%s\" nchannels=\"%u\" nchunksperloop=\"%u\" ngpus=\"%u\" coll=\"%s\" inplace=\"%d\" "
          "outofplace=\"%d\" minBytes=\"%" PRIu64 "\" maxBytes=\"%" PRIu64 "\">\n",
          p->messages_as_packets ? "LL" : "Simple", channels, chunks_per_loop, p->ranks, collective_name(p, peer),
          p->serves[IN_PLACE], p->serves[OUT_OF_PLACE], p->min_bytes, max_bytes);
  return OK;
}

static void write_rank(const writer *w, uint32_t rank) {
  const plan *p = w->plan;
  const uint32_t *chunks = p->buffers[rank].chunks;
  fprintf(w->stream, "  <gpu id=\"%u\" i_chunks=\"%u\" o_chunks=\"%u\" s_chunks=\"%u\">\n", rank, chunks[BUFFER_INPUT],
          chunks[BUFFER_OUTPUT], chunks[BUFFER_SCRATCH]);
  for (uint32_t index = w->first_blocks[rank]; index != NONE; index = w->blocks[index].next) {
    const block *b = &w->blocks[index];
    fprintf(w->stream, "    <tb id=\"%u\" send=\"%d\" recv=\"%d\" chan=\"%u\">\n", b->id,
            b->sending ? (int)p->links.at[b->sending - 1].receiver : -1,
            b->receiving ? (int)p->links.at[b->receiving - 1].sender : -1,
            channel_of(p, max_u32(b->sending, b->receiving)));
    for (uint32_t i = w->steps.first[index]; i < w->steps.first[index + 1]; i++) write_step(w, w->steps.at[i]);
    fputs("    </tb>\n", w->stream);
  }
  fputs("  </gpu>\n", w->stream);
}

status write_msccl_xml(const plan *p, uint32_t peer, FILE *stream) {
  writer w = {.plan = p, .stream = stream};
  if (p->combiner != COMBINE_AS_CALLED)
    return FAIL(ERROR_UNAVAILABLE, "it names its operator, which there always comes from the call");

  status result = lay_out(&w);
  if (result == OK) result = write_header(p, peer, stream);
  for (uint32_t rank = 0; result == OK && rank < p->ranks; rank++) {
    progress_tell("writing", rank, p->ranks);
    write_rank(&w, rank);
  }
  fputs("</algo>\n", stream);
  arena_free(&w.memory);
  return result;
}
