/* Reads MSCCL XML: <algo> holds <gpu> holds <tb> holds <step>. */
#include <inttypes.h>
#include <string.h>

#include "compiler-tools/formats/xml.h"
#include "support/map.h"
#include "support/parse.h"

static phrase mend_race(place earlier, place later, bool waits) {
  return phrase_of(waits ? "put a nop before line %u with depid=\"%u\" deps=\"%u\", and give line %u hasdep=\"1\""
                         : "give line %u depid=\"%u\" deps=\"%u\", and line %u hasdep=\"1\"",
                   later.line, earlier.lane, earlier.step, earlier.line);
}

const dialect msccl_xml_words = {
    .name = "msccl-xml",
    .lane = "tb",
    .step = "step",
    .mend_race = mend_race,
    .endless_wait_help = "give the step that deps names hasdep=\"1\"; a nop never publishes",
};

enum { WARP_THREADS = 32, MAX_STEP_OPERANDS = 4 };

/* What each type of step does. */
enum { READS_SRC = 1, READS_DST = 2, RECEIVES = 4, WRITES_DST = 8, SENDS = 16 };

static const char *const type_names[] = {"s", "r", "rcs", "rrs", "rrc", "rrcs", "cpy", "re", "nop"};
static const uint8_t type_effects[COUNT_OF(type_names)] = {
    READS_SRC | SENDS,                         /* s */
    RECEIVES | WRITES_DST,                     /* r */
    RECEIVES | WRITES_DST | SENDS,             /* rcs */
    READS_SRC | RECEIVES | SENDS,              /* rrs */
    READS_SRC | RECEIVES | WRITES_DST,         /* rrc */
    READS_SRC | RECEIVES | WRITES_DST | SENDS, /* rrcs */
    READS_SRC | WRITES_DST,                    /* cpy */
    READS_DST | READS_SRC | WRITES_DST,        /* re */
    0,                                         /* nop */
};

static const char *const buffer_names[] = {"i", "o", "s"};
static const char *const size_names[] = {"i_chunks", "o_chunks", "s_chunks"};

typedef struct {
  place place;
  uint32_t first_step, steps;
  uint32_t send_link, receive_link; /* or NONE */
} block;

/* A step's `depid` and `deps`, which are resolved once all tbs are known. */
typedef struct {
  uint32_t step;
  int64_t block, index;
} dependency;

typedef struct {
  arena memory;
  plan *plan;
  diagnostics *out;
  uint32_t open_depth; /* so many levels above the next element are known elements */
  int64_t channels;
  uint32_t rank;
  int64_t addressable[3]; /* chunks of each buffer that the current rank may name */
  uint32_t *rank_lines;   /* by rank, the line of its <gpu>, or 0 until that is read */
  uint32_t *rank_blocks;  /* by rank, how many tbs it has */
  VECTOR(block) blocks;   /* one for each lane */
  VECTOR(dependency) dependencies;
  index_vector publisher; /* for each step, the first one at or after it that publishes progress */
  map block_ids;          /* by rank and id, the index in `blocks` */
  map links;
  map link_owners; /* by link and end, the id of the tb that has it */
} reader;

#define SYNTAX(element, ...) report_error((element)->out, FAULT_SYNTAX, (element)->place, __VA_ARGS__)
#define BOUNDS(element, ...) report_error((element)->out, FAULT_BOUNDS, (element)->place, __VA_ARGS__)

static void read_collective(plan *p, const xml_element *e) {
  static const char *const names[] = {"allreduce", "allgather", "reducescatter", "reduce_scatter", "alltoall",
                                      "broadcast", "reduce",    "gather",        "scatter",        "custom",
                                      "send",      "recv",      "alltoallv"};
  uint32_t index = xml_choice(e, "coll", names, COUNT_OF(names));
  if (index == NONE) return;
  p->collective = same_name(names[index], "reduce_scatter") ? COLLECTIVE_REDUCESCATTER : collective_named(names[index]);
}

/* Reads the attributes that say which calls the plan is for. */
static void read_selection(plan *p, const xml_element *e) {
  p->serves[IN_PLACE] = xml_integer(e, "inplace") != 0;
  p->serves[OUT_OF_PLACE] = xml_offers(e, "outofplace") ? xml_integer(e, "outofplace") != 0 : !p->serves[IN_PLACE];
  if (!p->serves[IN_PLACE] && !p->serves[OUT_OF_PLACE]) SYNTAX(e, "inplace and outofplace are both 0: no call fits");

  /* Both ends are inclusive, and a `maxBytes` of 0 stands for no limit. */
  int64_t least = xml_offers(e, "minBytes") ? xml_integer(e, "minBytes") : 0;
  int64_t most = xml_offers(e, "maxBytes") ? xml_integer(e, "maxBytes") : 0;
  if (least < 0 || most < 0 || (most && least > most))
    SYNTAX(e, "minBytes=\"%" PRId64 "\" and maxBytes=\"%" PRId64 "\" are not a range of sizes", least, most);
  p->min_bytes = (uint64_t)least;
  p->max_bytes = most ? (uint64_t)most : UINT64_MAX;

  int64_t threads = xml_offers(e, "nthreads") ? xml_integer(e, "nthreads") : 0;
  if (threads < 0 || threads % WARP_THREADS)
    SYNTAX(e, "nthreads=\"%" PRId64 "\" is not a multiple of %d", threads, WARP_THREADS);
}

/* In an allgather, a reducescatter and an alltoall, `nchunksperloop` counts the chunks of all ranks' segments together.
 */
static status read_chunk_count(plan *p, const xml_element *e) {
  int64_t chunks = xml_integer(e, "nchunksperloop");
  const collective_shape *shape = &collectives[p->collective];
  bool per_rank = !shape->from_root && !shape->to_root && (shape->wide_input || shape->wide_output);
  if (chunks > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "nchunksperloop passes the limit of %u chunks", limit_of(LIMIT_CELLS));

  if (chunks < 1)
    BOUNDS(e, "nchunksperloop must be at least 1");
  else if (per_rank && chunks % p->ranks)
    BOUNDS(e, "nchunksperloop=\"%" PRId64 "\" does not divide among the %u ranks of the %s", chunks, p->ranks,
           shape->name);
  else if (p->collective == COLLECTIVE_CUSTOM)
    p->count_segments = (uint32_t)chunks;
  else
    p->segment_chunks = (uint32_t)(per_rank ? chunks / p->ranks : chunks);
  return OK;
}

static status read_algo(reader *r, xml_element *e) {
  static const char *const protocols[] = {"Simple", "LL", "LL128"};
  plan *p = r->plan;
  p->place = e->place;
  if (xml_has(e, "name")) p->name = arena_print(&p->memory, "%s", xml_text(e, "name").text);
  if (!p->name) return ERROR_MEMORY;
  read_collective(p, e);
  read_selection(p, e);
  p->messages_as_packets = xml_choice(e, "proto", protocols, COUNT_OF(protocols)) != 0;
  r->channels = xml_integer(e, "nchannels");

  int64_t ranks = xml_integer(e, "ngpus");
  if (ranks > limit_of(LIMIT_RANKS))
    return FAIL(ERROR_LIMIT, "ngpus passes the limit of %u ranks", limit_of(LIMIT_RANKS));
  if (ranks < 1) {
    if (xml_has(e, "ngpus")) SYNTAX(e, "ngpus must be at least 1");
    return OK;
  }
  p->ranks = (uint32_t)ranks;

  TRY(read_chunk_count(p, e));
  TRY(ARENA_NEW(&p->memory, p->buffers, p->ranks));
  TRY(ARENA_NEW(&r->memory, r->rank_lines, p->ranks));
  TRY(ARENA_NEW(&r->memory, r->rank_blocks, p->ranks));
  r->open_depth++;
  return OK;
}

/* A user buffer's size follows from the collective; what <gpu> declares only limits the steps. */
static int64_t true_chunks(const plan *p, buffer_kind buffer, int64_t declared) {
  if (buffer == BUFFER_SCRATCH || p->collective == COLLECTIVE_CUSTOM) return declared;
  const collective_shape *shape = &collectives[p->collective];
  bool wide = buffer == BUFFER_INPUT ? shape->wide_input : shape->wide_output;
  return (int64_t)p->segment_chunks * (wide ? p->ranks : 1);
}

static status read_gpu(reader *r, xml_element *e) {
  plan *p = r->plan;
  int64_t id = xml_integer(e, "id");
  if (id < 0 || id >= p->ranks) {
    SYNTAX(e, "<gpu id=\"%" PRId64 "\"> is not among the %u ranks that ngpus declares", id, p->ranks);
    return OK;
  }
  e->place.rank = r->rank = (uint32_t)id;
  if (r->rank_lines[id]) {
    SYNTAX(e, "<gpu id=\"%u\"> already stands on line %u", r->rank, r->rank_lines[id]);
    return OK;
  }
  r->rank_lines[id] = e->place.line;

  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_SCRATCH; buffer++) {
    int64_t declared = xml_integer(e, size_names[buffer]);
    int64_t chunks = true_chunks(p, buffer, declared);
    if (declared < 0) BOUNDS(e, "%s is negative", size_names[buffer]);
    if (chunks > limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "buffer %s of rank %u passes the limit of %u chunks", buffer_names[buffer], r->rank,
                  limit_of(LIMIT_CELLS));
    p->buffers[id].chunks[buffer] = chunks > 0 ? (uint32_t)chunks : 0;
    r->addressable[buffer] = declared < chunks ? declared : chunks;
  }
  r->open_depth++;
  return OK;
}

/* Reads a tb's `send` or `recv` peer. Each end of a link may belong to only one tb. */
static status claim_link(reader *r, const xml_element *e, bool sending, uint32_t channel, uint32_t *link_index) {
  const char *name = sending ? "send" : "recv";
  int64_t peer = xml_integer(e, name);
  *link_index = NONE;
  if (peer == -1) return OK;
  if (peer < 0 || peer >= r->plan->ranks || peer == r->rank) {
    BOUNDS(e, "%s=\"%" PRId64 "\" must be -1 or another of the %u ranks", name, peer, r->plan->ranks);
    return OK;
  }

  link_ends ends = {
      .sender = sending ? r->rank : (uint32_t)peer, .receiver = sending ? (uint32_t)peer : r->rank, .channel = channel};
  uint32_t *slot;
  TRY(plan_link(r->plan, &r->memory, &r->links, ends, link_index));
  TRY(map_slot(&r->memory, &r->link_owners, *link_index, sending, &slot));
  if (*slot != NONE)
    report_error(r->out, FAULT_UNMATCHED, e->place, "tb %u of rank %u already has %s=\"%" PRId64 "\" on chan %u", *slot,
                 r->rank, name, peer, channel);
  *slot = e->place.lane;
  return OK;
}

static status read_tb(reader *r, xml_element *e) {
  e->place.rank = r->rank;
  int64_t id = xml_integer(e, "id"), channel = xml_integer(e, "chan");
  if (id < 0 || id >= NONE) {
    SYNTAX(e, "<tb id=\"%" PRId64 "\"> is out of the numbering from 0", id);
    return OK;
  }
  e->place.lane = (uint32_t)id;

  uint32_t *slot;
  TRY(map_slot(&r->memory, &r->block_ids, r->rank, (uint64_t)id, &slot));
  if (*slot != NONE) SYNTAX(e, "rank %u has two tbs with id=\"%" PRId64 "\"", r->rank, id);
  *slot = r->blocks.count;

  if (channel < 0 || channel >= r->channels || channel >= NONE)
    BOUNDS(e, "chan=\"%" PRId64 "\" is not among the %" PRId64 " that nchannels declares", channel, r->channels);
  block added = {.place = e->place, .first_step = r->plan->steps.count};
  TRY(claim_link(r, e, true, (uint32_t)channel, &added.send_link));
  TRY(claim_link(r, e, false, (uint32_t)channel, &added.receive_link));

  TRY(VECTOR_PUSH(&r->memory, r->blocks, added));
  r->rank_blocks[r->rank]++;
  r->open_depth++;
  return VECTOR_PUSH(&r->plan->memory, r->plan->lanes, (lane){r->rank});
}

/* Reads a step's source or destination. Every step has both, but one that it does not use may hold any offset. */
static operand read_range(const reader *r, const xml_element *e, bool source, bool used, int64_t count) {
  uint32_t buffer = xml_choice(e, source ? "srcbuf" : "dstbuf", buffer_names, COUNT_OF(buffer_names));
  const char *name = source ? "srcoff" : "dstoff";
  int64_t offset = xml_integer(e, name);
  if (buffer == NONE) return (operand){0};

  int64_t size = r->addressable[buffer];
  if (used && count > 0 && (offset < 0 || offset > size || count > size - offset))
    BOUNDS(e, "%s=\"%" PRId64 "\" with cnt=\"%" PRId64 "\" leaves buffer %s, where rank %u may use %" PRId64 " chunks",
           name, offset, count, buffer_names[buffer], r->rank, size);
  return (operand){.rank = r->rank, .cell = (uint32_t)offset, .buffer = buffer};
}

static operand message_on(const reader *r, const xml_element *e, uint32_t link_index, const char *peer) {
  if (link_index == NONE)
    report_error(r->out, FAULT_UNMATCHED, e->place, "this step needs a peer, but its tb has %s=\"-1\"", peer);
  return (operand){.link = link_index, .buffer = BUFFER_MESSAGES};
}

/* Reads what a step waits for, and whether it publishes its progress. A wait for a step ends only when that step, or a
 * later one of its tb, publishes. */
static status read_order(reader *r, const xml_element *e, const block *owner, bool may_publish) {
  uint32_t index = r->plan->steps.count;
  dependency wait = {.step = index};
  wait.block = xml_integer(e, "depid");
  wait.index = xml_integer(e, "deps");
  if (wait.block >= 0) TRY(VECTOR_PUSH(&r->memory, r->dependencies, wait));

  int64_t publishes = xml_integer(e, "hasdep");
  if (publishes != 0 && publishes != 1) SYNTAX(e, "hasdep must be 0 or 1");
  TRY(VECTOR_PUSH(&r->memory, r->publisher, NONE));
  if (!publishes || !may_publish) return OK;

  for (uint32_t end = index + 1; end > owner->first_step && r->publisher.at[end - 1] == NONE; end--)
    r->publisher.at[end - 1] = index;
  return OK;
}

static status read_step(reader *r, xml_element *e) {
  block *owner = &r->blocks.at[r->blocks.count - 1];
  e->place.rank = r->rank;
  e->place.lane = owner->place.lane;
  e->place.step = owner->steps++;
  int64_t number = xml_integer(e, "s"), count = xml_integer(e, "cnt");
  if (number != e->place.step)
    SYNTAX(e, "s=\"%" PRId64 "\" stands at position %u of its tb; steps are numbered from 0", number, e->place.step);
  uint32_t type = xml_choice(e, "type", type_names, COUNT_OF(type_names));
  unsigned effects = type == NONE ? 0 : type_effects[type];
  if (effects && count < 1) BOUNDS(e, "cnt must be at least 1");
  operand source = read_range(r, e, true, effects & READS_SRC, count);
  operand target = read_range(r, e, false, effects & WRITES_DST, count);
  TRY(read_order(r, e, owner, effects != 0));

  bool copy_onto_itself = effects == (READS_SRC | WRITES_DST) && memcmp(&source, &target, sizeof source) == 0;
  step added = step_new(effects ? STEP_MOVE : STEP_EMPTY, r->blocks.count - 1, e->place);
  operand operands[MAX_STEP_OPERANDS];
  operand *next = operands;
  if (effects & READS_DST) *next++ = target;
  if (effects & READS_SRC) *next++ = source;
  if (effects & RECEIVES) *next++ = message_on(r, e, owner->receive_link, "recv");
  added.sources = (uint16_t)(next - operands);
  if (effects & WRITES_DST && !copy_onto_itself) *next++ = target;
  if (effects & SENDS) *next++ = message_on(r, e, owner->send_link, "send");
  added.destinations = (uint16_t)(next - operands - added.sources);
  added.cells = effects ? (uint32_t)count : 0;
  return plan_add_step(r->plan, added, operands);
}

/* Elements that are not known are ignored, with all that they hold. A level's reader lets its children in by raising
 * `open_depth`. */
static status visit(void *context, xml_element *e) {
  static const struct {
    const char *name;
    status (*read)(reader *r, xml_element *e);
  } levels[] = {{"algo", read_algo}, {"gpu", read_gpu}, {"tb", read_tb}, {"step", read_step}};
  reader *r = context;
  if (e->depth > r->open_depth) return OK;
  r->open_depth = e->depth;
  if (strcmp(e->name, levels[e->depth].name) == 0) return levels[e->depth].read(r, e);

  if (e->depth == 0)
    SYNTAX(e, "the root element is <%s>, not <algo>", e->name);
  else if (nearest_name(e->name, &levels[e->depth].name, 1) != NONE)
    report_warning(r->out, ADVICE_SPELLING, e->place, "<%s> is ignored (did you mean <%s>?)", e->name,
                   levels[e->depth].name);
  return OK;
}

static void check_numbering(const reader *r) {
  for (uint32_t rank = 0; rank < r->plan->ranks; rank++)
    if (!r->rank_lines[rank])
      report_error(r->out, FAULT_SYNTAX, r->plan->place, "ngpus is %u, but there is no <gpu id=\"%u\">", r->plan->ranks,
                   rank);
  VECTOR_EACH (b, r->blocks)
    if (b->place.lane >= r->rank_blocks[b->place.rank])
      report_error(r->out, FAULT_SYNTAX, b->place, "<tb id=\"%u\"> leaves a gap: rank %u has %u tbs, numbered from 0",
                   b->place.lane, b->place.rank, r->rank_blocks[b->place.rank]);
}

static status resolve_dependency(reader *r, const dependency *wait) {
  place where = r->plan->steps.at[wait->step].place;
  uint32_t index = map_get(&r->block_ids, where.rank, (uint64_t)wait->block);
  if (index == NONE) {
    report_error(r->out, FAULT_BOUNDS, where, "depid=\"%" PRId64 "\" names no tb of rank %u", wait->block, where.rank);
    return OK;
  }

  const block *awaited = &r->blocks.at[index];
  if (wait->index < 0 || wait->index >= awaited->steps) {
    report_error(r->out, FAULT_BOUNDS, where, "deps=\"%" PRId64 "\" names no step of tb %" PRId64 ", which has %u",
                 wait->index, wait->block, awaited->steps);
    return OK;
  }

  /* If no step publishes, `from` is NONE, which the verifier reports as a wait that nothing ends. */
  edge order = {.from = r->publisher.at[awaited->first_step + wait->index], .to = wait->step};
  return VECTOR_PUSH(&r->plan->memory, r->plan->edges, order);
}

static status read_document(reader *r, plan_text source) {
  bool well_formed;
  TRY(plan_start(r->plan, &msccl_xml_words));
  TRY(xml_read(source, visit, r, r->out, &well_formed));
  if (!well_formed) return OK;
  check_numbering(r);
  VECTOR_EACH (wait, r->dependencies) TRY(resolve_dependency(r, wait));
  return OK;
}

status msccl_xml_read(plan_text source, reading *result, diagnostics *out) {
  reader r = {.plan = &result->plan, .out = out};
  status outcome = read_document(&r, source);
  arena_free(&r.memory);
  return outcome;
}
