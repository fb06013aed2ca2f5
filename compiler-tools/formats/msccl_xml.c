/* Reads MSCCL XML: <algo> holds <gpu> holds <tb> holds <step>. In files of 2021, <algo> may lack some
 * attributes, and a <gpu> may also hold <copy> elements. */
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

/* A <copy>, which becomes a step once all tbs are known. */
typedef struct {
  operand from, to;
  place place;
} initial_copy;

typedef struct {
  arena memory;
  plan_text source;
  plan *plan;
  bool lacks_collective, lacks_rank_count;
  diagnostics *out;
  uint32_t open_depth; /* so many levels above the next element are known elements */
  int64_t channels;
  uint32_t rank;
  int64_t addressable[3]; /* chunks of each buffer that the current rank may name */
  uint32_t *rank_lines;   /* by rank, the line of its <gpu>, or 0 until that is read */
  uint32_t *rank_blocks;  /* by rank, how many tbs it has */
  VECTOR(block) blocks;   /* one for each lane but those of the copies */
  VECTOR(initial_copy) copies;
  VECTOR(dependency) dependencies;
  index_vector publisher; /* for each step, the first one at or after it that publishes progress */
  map block_ids;          /* by rank and id, the index in `blocks` */
  map links;
  map link_owners; /* by link and end, the id of the tb that has it */
} reader;

#define SYNTAX(element, ...) report_error((element)->out, FAULT_SYNTAX, (element)->place, __VA_ARGS__)
#define BOUNDS(element, ...) report_error((element)->out, FAULT_BOUNDS, (element)->place, __VA_ARGS__)

static void read_collective(plan *plan, const xml_element *element) {
  static const char *const names[] = {"allreduce", "allgather", "reducescatter", "reduce_scatter", "alltoall",
                                      "broadcast", "reduce",    "gather",        "scatter",        "custom",
                                      "send",      "recv",      "alltoallv"};
  uint32_t index = xml_choice(element, "coll", names, COUNT_OF(names));
  if (index == NONE) return;
  plan->collective =
      same_name(names[index], "reduce_scatter") ? COLLECTIVE_REDUCESCATTER : collective_named(names[index]);
}

/* Reads the attributes that say which calls the plan is for. */
static void read_selection(plan *plan, const xml_element *element) {
  plan->serves[IN_PLACE] = !xml_omits(element, "inplace") && xml_integer(element, "inplace") != 0;
  plan->serves[OUT_OF_PLACE] =
      xml_offers(element, "outofplace") ? xml_integer(element, "outofplace") != 0 : !plan->serves[IN_PLACE];
  if (!plan->serves[IN_PLACE] && !plan->serves[OUT_OF_PLACE])
    SYNTAX(element, "inplace and outofplace are both 0: no call fits");

  /* Both ends are inclusive, and a `maxBytes` of 0 stands for no limit. */
  int64_t least = xml_offers(element, "minBytes") ? xml_integer(element, "minBytes") : 0;
  int64_t most = xml_offers(element, "maxBytes") ? xml_integer(element, "maxBytes") : 0;
  if (least < 0 || most < 0 || (most && least > most))
    SYNTAX(element, "minBytes=\"%" PRId64 "\" and maxBytes=\"%" PRId64 "\" are not a range of sizes", least, most);
  plan->min_bytes = (uint64_t)least;
  plan->max_bytes = most ? (uint64_t)most : UINT64_MAX;

  int64_t threads = xml_offers(element, "nthreads") ? xml_integer(element, "nthreads") : 0;
  if (threads < 0 || threads % WARP_THREADS)
    SYNTAX(element, "nthreads=\"%" PRId64 "\" is not a multiple of %d", threads, WARP_THREADS);
}

/* In an allgather, a reducescatter and an alltoall, `nchunksperloop` counts the chunks of all ranks' segments
 * together. */
static status read_chunk_count(plan *plan, const xml_element *element) {
  int64_t chunks = xml_integer(element, "nchunksperloop");
  const collective_shape *shape = &collectives[plan->collective];
  bool per_rank = !shape->from_root && !shape->to_root && (shape->wide_input || shape->wide_output);
  if (chunks > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "nchunksperloop passes the limit of %u chunks", limit_of(LIMIT_CELLS));

  if (chunks < 1)
    BOUNDS(element, "nchunksperloop must be at least 1");
  else if (per_rank && chunks % plan->ranks)
    BOUNDS(element, "nchunksperloop=\"%" PRId64 "\" does not divide among the %u ranks of the %s", chunks, plan->ranks,
           shape->name);
  else if (plan->collective == COLLECTIVE_CUSTOM)
    plan->count_segments = (uint32_t)chunks;
  else
    plan->segment_chunks = (uint32_t)(per_rank ? chunks / plan->ranks : chunks);
  return OK;
}

static status count_gpu(void *count, xml_element *element) {
  if (element->depth == 1 && strcmp(element->name, "gpu") == 0) ++*(int64_t *)count;
  return OK;
}

/* Without `ngpus`, a pass of its own counts the <gpu> elements. It leaves the faults of the text to the main pass. */
static status read_rank_count(const reader *reader, const xml_element *element, int64_t *ranks) {
  if (!reader->lacks_rank_count) {
    *ranks = xml_integer(element, "ngpus");
    if (*ranks < 1 && xml_has(element, "ngpus")) SYNTAX(element, "ngpus must be at least 1");
    return OK;
  }

  diagnostics ignored = {.only_counts = true};
  bool well_formed;
  *ranks = 0;
  TRY(xml_read(reader->source, count_gpu, ranks, &ignored, &well_formed));
  if (!*ranks && well_formed) SYNTAX(element, "<algo> lacks the attribute ngpus, and has no <gpu> to count");
  if (!well_formed) *ranks = 0;
  return OK;
}

static status read_algo(reader *reader, xml_element *element) {
  static const char *const protocols[] = {"Simple", "LL", "LL128"};
  plan *plan = reader->plan;
  plan->place = element->place;
  if (xml_has(element, "name")) plan->name = arena_print(&plan->memory, "%s", xml_text(element, "name").text);
  if (!plan->name) return ERROR_MEMORY;
  reader->lacks_collective = xml_omits(element, "coll");
  if (!reader->lacks_collective) read_collective(plan, element);
  read_selection(plan, element);
  plan->messages_as_packets =
      !xml_omits(element, "proto") && xml_choice(element, "proto", protocols, COUNT_OF(protocols)) != 0;
  reader->channels = xml_integer(element, "nchannels");

  int64_t ranks;
  reader->lacks_rank_count = xml_omits(element, "ngpus");
  TRY(read_rank_count(reader, element, &ranks));
  if (ranks > limit_of(LIMIT_RANKS))
    return FAIL(ERROR_LIMIT, "ngpus passes the limit of %u ranks", limit_of(LIMIT_RANKS));
  if (ranks < 1) return OK;
  plan->ranks = (uint32_t)ranks;

  TRY(read_chunk_count(plan, element));
  TRY(ARENA_NEW(&plan->memory, plan->buffers, plan->ranks));
  TRY(ARENA_NEW(&reader->memory, reader->rank_lines, plan->ranks));
  TRY(ARENA_NEW(&reader->memory, reader->rank_blocks, plan->ranks));
  reader->open_depth++;
  return OK;
}

/* A user buffer's size follows from the collective; what <gpu> declares only limits the steps. */
static int64_t true_chunks(const plan *plan, buffer_kind buffer, int64_t declared) {
  if (buffer == BUFFER_SCRATCH || plan->collective == COLLECTIVE_CUSTOM) return declared;
  const collective_shape *shape = &collectives[plan->collective];
  bool wide = buffer == BUFFER_INPUT ? shape->wide_input : shape->wide_output;
  return (int64_t)plan->segment_chunks * (wide ? plan->ranks : 1);
}

static status read_gpu(reader *reader, xml_element *element) {
  plan *plan = reader->plan;
  int64_t id = xml_integer(element, "id");
  if (id < 0 || id >= plan->ranks) {
    SYNTAX(element, "<gpu id=\"%" PRId64 "\"> is not among the %u ranks that %s", id, plan->ranks,
           reader->lacks_rank_count ? "the plan has" : "ngpus declares");
    return OK;
  }
  element->place.rank = reader->rank = (uint32_t)id;
  if (reader->rank_lines[id]) {
    SYNTAX(element, "<gpu id=\"%u\"> already stands on line %u", reader->rank, reader->rank_lines[id]);
    return OK;
  }
  reader->rank_lines[id] = element->place.line;

  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_SCRATCH; buffer++) {
    int64_t declared = xml_integer(element, size_names[buffer]);
    int64_t chunks = true_chunks(plan, buffer, declared);
    if (declared < 0) BOUNDS(element, "%s is negative", size_names[buffer]);
    if (chunks > limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "buffer %s of rank %u passes the limit of %u chunks", buffer_names[buffer], reader->rank,
                  limit_of(LIMIT_CELLS));
    plan->buffers[id].chunks[buffer] = chunks > 0 ? (uint32_t)chunks : 0;
    reader->addressable[buffer] = declared < chunks ? declared : chunks;
  }
  reader->open_depth++;
  return OK;
}

/* Reads a tb's `send` or `recv` peer. Each end of a link may belong to only one tb. */
static status claim_link(reader *reader, const xml_element *element, bool sending, uint32_t channel,
                         uint32_t *link_index) {
  const char *name = sending ? "send" : "recv";
  int64_t peer = xml_integer(element, name);
  *link_index = NONE;
  if (peer == -1) return OK;
  if (peer < 0 || peer >= reader->plan->ranks || peer == reader->rank) {
    BOUNDS(element, "%s=\"%" PRId64 "\" must be -1 or another of the %u ranks", name, peer, reader->plan->ranks);
    return OK;
  }

  link_ends ends = {.sender = sending ? reader->rank : (uint32_t)peer,
                    .receiver = sending ? (uint32_t)peer : reader->rank,
                    .channel = channel};
  uint32_t *slot;
  TRY(plan_link(reader->plan, &reader->memory, &reader->links, ends, link_index));
  TRY(map_slot(&reader->memory, &reader->link_owners, *link_index, sending, &slot));
  if (*slot != NONE)
    report_error(reader->out, FAULT_UNMATCHED, element->place,
                 "tb %u of rank %u already has %s=\"%" PRId64 "\" on chan %u", *slot, reader->rank, name, peer,
                 channel);
  *slot = element->place.lane;
  return OK;
}

static status read_tb(reader *reader, xml_element *element) {
  element->place.rank = reader->rank;
  int64_t id = xml_integer(element, "id"), channel = xml_integer(element, "chan");
  if (id < 0 || id >= NONE) {
    SYNTAX(element, "<tb id=\"%" PRId64 "\"> is out of the numbering from 0", id);
    return OK;
  }
  element->place.lane = (uint32_t)id;

  uint32_t *slot;
  TRY(map_slot(&reader->memory, &reader->block_ids, reader->rank, (uint64_t)id, &slot));
  if (*slot != NONE) SYNTAX(element, "rank %u has two tbs with id=\"%" PRId64 "\"", reader->rank, id);
  *slot = reader->blocks.count;

  if (channel < 0 || channel >= reader->channels || channel >= NONE)
    BOUNDS(element, "chan=\"%" PRId64 "\" is not among the %" PRId64 " that nchannels declares", channel,
           reader->channels);
  block added = {.place = element->place, .first_step = reader->plan->steps.count};
  TRY(claim_link(reader, element, true, (uint32_t)channel, &added.send_link));
  TRY(claim_link(reader, element, false, (uint32_t)channel, &added.receive_link));

  TRY(VECTOR_PUSH(&reader->memory, reader->blocks, added));
  reader->rank_blocks[reader->rank]++;
  reader->open_depth++;
  return VECTOR_PUSH(&reader->plan->memory, reader->plan->lanes, (lane){reader->rank});
}

/* Reads a step's source or destination. Every step has both, but one that it does not use may hold any offset. */
static operand read_range(const reader *reader, const xml_element *element, bool source, bool used, int64_t count) {
  uint32_t buffer = xml_choice(element, source ? "srcbuf" : "dstbuf", buffer_names, COUNT_OF(buffer_names));
  const char *name = source ? "srcoff" : "dstoff";
  int64_t offset = xml_integer(element, name);
  if (buffer == NONE) return (operand){0};

  int64_t size = reader->addressable[buffer];
  if (used && count > 0 && (offset < 0 || offset > size || count > size - offset))
    BOUNDS(element,
           "%s=\"%" PRId64 "\" with cnt=\"%" PRId64 "\" leaves buffer %s, where rank %u may use %" PRId64 " chunks",
           name, offset, count, buffer_names[buffer], reader->rank, size);
  return (operand){.rank = reader->rank, .cell = (uint32_t)offset, .buffer = buffer};
}

static operand message_on(const reader *reader, const xml_element *element, uint32_t link_index, const char *peer) {
  if (link_index == NONE)
    report_error(reader->out, FAULT_UNMATCHED, element->place, "this step needs a peer, but its tb has %s=\"-1\"",
                 peer);
  return (operand){.link = link_index, .buffer = BUFFER_MESSAGES};
}

/* Reads what a step waits for, and whether it publishes its progress. A wait for a step ends only when that step, or a
 * later one of its tb, publishes. */
static status read_order(reader *reader, const xml_element *element, const block *owner, bool may_publish) {
  uint32_t index = reader->plan->steps.count;
  dependency wait = {.step = index};
  wait.block = xml_integer(element, "depid");
  wait.index = xml_integer(element, "deps");
  if (wait.block >= 0) TRY(VECTOR_PUSH(&reader->memory, reader->dependencies, wait));

  int64_t publishes = xml_integer(element, "hasdep");
  if (publishes != 0 && publishes != 1) SYNTAX(element, "hasdep must be 0 or 1");
  TRY(VECTOR_PUSH(&reader->memory, reader->publisher, NONE));
  if (!publishes || !may_publish) return OK;

  for (uint32_t end = index + 1; end > owner->first_step && reader->publisher.at[end - 1] == NONE; end--)
    reader->publisher.at[end - 1] = index;
  return OK;
}

static status read_step(reader *reader, xml_element *element) {
  block *owner = &reader->blocks.at[reader->blocks.count - 1];
  element->place.rank = reader->rank;
  element->place.lane = owner->place.lane;
  element->place.step = owner->steps++;
  int64_t number = xml_integer(element, "s"), count = xml_integer(element, "cnt");
  if (number != element->place.step)
    SYNTAX(element, "s=\"%" PRId64 "\" stands at position %u of its tb; steps are numbered from 0", number,
           element->place.step);
  uint32_t type = xml_choice(element, "type", type_names, COUNT_OF(type_names));
  unsigned effects = type == NONE ? 0 : type_effects[type];
  if (effects && count < 1) BOUNDS(element, "cnt must be at least 1");
  operand source = read_range(reader, element, true, effects & READS_SRC, count);
  operand target = read_range(reader, element, false, effects & WRITES_DST, count);
  TRY(read_order(reader, element, owner, effects != 0));

  bool copy_onto_itself = effects == (READS_SRC | WRITES_DST) && memcmp(&source, &target, sizeof source) == 0;
  bool writes = effects & WRITES_DST && !copy_onto_itself;
  if (writes && target.buffer == BUFFER_INPUT) reader->plan->may_change_input = true;

  step added = step_new(effects ? STEP_MOVE : STEP_EMPTY, reader->blocks.count - 1, element->place);
  operand operands[MAX_STEP_OPERANDS];
  operand *next = operands;
  if (effects & READS_DST) *next++ = target;
  if (effects & READS_SRC) *next++ = source;
  if (effects & RECEIVES) *next++ = message_on(reader, element, owner->receive_link, "recv");
  added.sources = (uint16_t)(next - operands);
  if (writes) *next++ = target;
  if (effects & SENDS) *next++ = message_on(reader, element, owner->send_link, "send");
  added.destinations = (uint16_t)(next - operands - added.sources);
  added.cells = effects ? (uint32_t)count : 0;
  return plan_add_step(reader->plan, added, operands);
}

static operand read_copied_chunk(const reader *reader, const xml_element *element, const char *name,
                                 buffer_kind buffer) {
  int64_t offset = xml_integer(element, name), size = reader->addressable[buffer];
  if (offset < 0 || offset >= size)
    BOUNDS(element, "%s=\"%" PRId64 "\" leaves buffer %s, where rank %u may use %" PRId64 " chunks", name, offset,
           buffer_names[buffer], reader->rank, size);
  return (operand){.rank = reader->rank, .cell = (uint32_t)offset, .buffer = buffer};
}

static status read_copy(reader *reader, xml_element *element) {
  element->place.rank = reader->rank;
  initial_copy added = {.place = element->place};
  added.from = read_copied_chunk(reader, element, "i_off", BUFFER_INPUT);
  added.to = read_copied_chunk(reader, element, "o_off", BUFFER_OUTPUT);
  return VECTOR_PUSH(&reader->memory, reader->copies, added);
}

/* Elements that are not known are ignored, with all that they hold. A level's reader lets its children in by raising
 * `open_depth`. */
static status visit(void *context, xml_element *element) {
  static const struct {
    uint32_t depth;
    const char *name;
    status (*read)(reader *state, xml_element *element);
  } elements[] = {
      {0, "algo", read_algo}, {1, "gpu", read_gpu}, {2, "tb", read_tb}, {2, "copy", read_copy}, {3, "step", read_step}};
  reader *state = context;
  if (element->depth > state->open_depth) return OK;
  state->open_depth = element->depth;

  const char *meant = NULL;
  for (size_t i = 0; i < COUNT_OF(elements); i++) {
    if (elements[i].depth != element->depth) continue;
    if (strcmp(element->name, elements[i].name) == 0) return elements[i].read(state, element);
    if (nearest_name(element->name, &elements[i].name, 1) != NONE) meant = elements[i].name;
  }

  if (element->depth == 0)
    SYNTAX(element, "the root element is <%s>, not <algo>", element->name);
  else if (meant)
    report_warning(state->out, ADVICE_SPELLING, element->place, "<%s> is ignored (did you mean <%s>?)", element->name,
                   meant);
  return OK;
}

static void check_numbering(const reader *reader) {
  for (uint32_t rank = 0; rank < reader->plan->ranks; rank++)
    if (!reader->rank_lines[rank])
      report_error(reader->out, FAULT_SYNTAX, reader->plan->place, "%s is %u, but there is no <gpu id=\"%u\">",
                   reader->lacks_rank_count ? "the count of ranks" : "ngpus", reader->plan->ranks, rank);
  VECTOR_EACH (block, reader->blocks)
    if (block->place.lane >= reader->rank_blocks[block->place.rank])
      report_error(reader->out, FAULT_SYNTAX, block->place,
                   "<tb id=\"%u\"> leaves a gap: rank %u has %u tbs, numbered from 0", block->place.lane,
                   block->place.rank, reader->rank_blocks[block->place.rank]);
}

static status resolve_dependency(reader *reader, const dependency *wait) {
  place where = reader->plan->steps.at[wait->step].place;
  uint32_t index = map_get(&reader->block_ids, where.rank, (uint64_t)wait->block);
  if (index == NONE) {
    report_error(reader->out, FAULT_BOUNDS, where, "depid=\"%" PRId64 "\" names no tb of rank %u", wait->block,
                 where.rank);
    return OK;
  }

  const block *awaited = &reader->blocks.at[index];
  if (wait->index < 0 || wait->index >= awaited->steps) {
    report_error(reader->out, FAULT_BOUNDS, where, "deps=\"%" PRId64 "\" names no step of tb %" PRId64 ", which has %u",
                 wait->index, wait->block, awaited->steps);
    return OK;
  }

  /* If no step publishes, `from` is NONE, which the verifier reports as a wait that nothing ends. */
  edge order = {.from = reader->publisher.at[awaited->first_step + wait->index], .to = wait->step};
  return VECTOR_PUSH(&reader->plan->memory, reader->plan->edges, order);
}

/* A rank's copies stand together, and get a lane of their own. Each tb of the rank starts after the last of them. */
static status add_copies(reader *reader) {
  plan *plan = reader->plan;
  uint32_t *last_copies; /* by rank */
  TRY(ARENA_INDICES(&reader->memory, last_copies, plan->ranks));

  VECTOR_EACH (copy, reader->copies) {
    uint32_t rank = copy->place.rank;
    if (last_copies[rank] == NONE) TRY(VECTOR_PUSH(&plan->memory, plan->lanes, (lane){rank}));
    last_copies[rank] = plan->steps.count;
    step added = step_new(STEP_MOVE, plan->lanes.count - 1, copy->place);
    added.sources = added.destinations = 1;
    added.cells = 1;
    TRY(plan_add_step(plan, added, (operand[]){copy->from, copy->to}));
  }

  VECTOR_EACH (block, reader->blocks) {
    edge order = {.from = last_copies[block->place.rank], .to = block->first_step};
    if (order.from != NONE && block->steps) TRY(VECTOR_PUSH(&plan->memory, plan->edges, order));
  }
  return OK;
}

static status read_document(reader *reader) {
  bool well_formed;
  TRY(plan_start(reader->plan, &msccl_xml_words));
  TRY(xml_read(reader->source, visit, reader, reader->out, &well_formed));
  if (!well_formed) return OK;
  check_numbering(reader);
  VECTOR_EACH (wait, reader->dependencies) TRY(resolve_dependency(reader, wait));
  return add_copies(reader);
}

status msccl_xml_read(plan_text source, reading *result, diagnostics *out) {
  reader reader = {.source = source, .plan = &result->plan, .out = out};
  status outcome = read_document(&reader);
  result->lacks_collective = reader.lacks_collective;
  arena_free(&reader.memory);
  return outcome;
}
