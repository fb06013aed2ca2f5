/* The sends of a solver's plan. A send gives its receiver the chunks that the sender had at an address when the step
 * began. So in each step a rank's lane first sends all its messages, and then receives. The file does not say whether a
 * receiver adds or replaces; that follows from the sets of chunks that both have. */
#include "compiler-tools/formats/solver.h"

enum { WORD_BITS = 64 };

/* TACCL appends further fields, of which none changes what arrives. */
enum { SEND_ADDRESS, SEND_FROM, SEND_TO, SEND_FIELDS };

typedef struct {
  uint32_t address, receiver, link;
  uint32_t terms; /* the set that it carries */
  place place;
} message;

typedef struct {
  solver_reader *reader;
  map links;
  uint32_t set_words;
  VECTOR(uint64_t) words;    /* a set of chunks is the index of its first word, and never changes */
  VECTOR(message) in_flight; /* those of the step at hand */
} translator;

static status add_set(translator *self, uint32_t *set) {
  if ((uint64_t)self->words.count + self->set_words > limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the sums pass the limit of %u chunks in all", limit_of(LIMIT_VISITS));
  TRY(VECTOR_RESERVE(&self->reader->memory, self->words, self->set_words));
  *set = self->words.count;
  for (uint32_t i = 0; i < self->set_words; i++) self->words.at[self->words.count++] = 0;
  return OK;
}

static uint64_t word_of(const translator *self, uint32_t set, uint32_t index) {
  return set == NONE ? 0 : self->words.at[set + index];
}

static bool includes(const translator *self, uint32_t whole, uint32_t part) {
  for (uint32_t i = 0; i < self->set_words; i++)
    if (word_of(self, part, i) & ~word_of(self, whole, i)) return false;
  return true;
}

static status unite(translator *self, uint32_t first, uint32_t second, uint32_t *both) {
  TRY(add_set(self, both));
  for (uint32_t i = 0; i < self->set_words; i++)
    self->words.at[*both + i] = word_of(self, first, i) | word_of(self, second, i);
  return OK;
}

static status start_sets(translator *self) {
  self->set_words = (uint32_t)divide_up(self->reader->most_terms, WORD_BITS);
  VECTOR_EACH (held, self->reader->holdings) {
    if (held->own_term == NONE) continue;
    TRY(add_set(self, &held->terms));
    self->words.at[held->terms + held->own_term / WORD_BITS] = (uint64_t)1 << held->own_term % WORD_BITS;
  }
  return OK;
}

/* Where a rank keeps what it receives at an address. It is never the input, which the plan so leaves as it is. */
static operand target_of(plan *plan, holding *held) {
  if (held->output != NONE) return (operand){.rank = held->rank, .cell = held->output, .buffer = BUFFER_OUTPUT};
  if (held->scratch == NONE) held->scratch = plan->buffers[held->rank].chunks[BUFFER_SCRATCH]++;
  return (operand){.rank = held->rank, .cell = held->scratch, .buffer = BUFFER_SCRATCH};
}

static bool is_in_input(const holding *held) { return held->input != NONE && !held->has_received; }

/* Where a rank's data at an address is now. If it has none, the verifier finds this chunk unwritten. */
static operand source_of(plan *plan, holding *held) {
  if (is_in_input(held)) return (operand){.rank = held->rank, .cell = held->input, .buffer = BUFFER_INPUT};
  return target_of(plan, held);
}

/* Adds a move of one chunk to the lane of the rank that its place names. */
static status add_move(plan *plan, place where, uint16_t sources, uint16_t destinations, const operand *operands) {
  step added = step_new(STEP_MOVE, where.rank, where);
  added.sources = sources;
  added.destinations = destinations;
  added.cells = 1;
  return plan_add_step(plan, added, operands);
}

static status add_send(translator *self, uint32_t address, link_ends ends, place where) {
  solver_reader *reader = self->reader;
  message sent = {.address = address, .receiver = ends.receiver, .place = where};
  holding *held;
  TRY(plan_link(reader->plan, &reader->memory, &self->links, ends, &sent.link));
  TRY(solver_holding(reader, ends.sender, address, &held));
  sent.terms = held->terms;
  sent.place.rank = ends.receiver;
  TRY(VECTOR_PUSH(&reader->memory, self->in_flight, sent));

  operand operands[] = {source_of(reader->plan, held), {.link = sent.link, .buffer = BUFFER_MESSAGES}};
  where.rank = ends.sender;
  return add_move(reader->plan, where, 1, 1, operands);
}

/* A message replaces data that it includes, is dropped if the data includes it, and is otherwise added. If that adds a
 * chunk twice, the verifier says so. */
static status add_receive(translator *self, const message *arrived) {
  plan *plan = self->reader->plan;
  operand incoming = {.link = arrived->link, .buffer = BUFFER_MESSAGES};
  holding *held;
  TRY(solver_holding(self->reader, arrived->receiver, arrived->address, &held));
  bool replaces = includes(self, arrived->terms, held->terms);
  if (!replaces && includes(self, held->terms, arrived->terms)) return add_move(plan, arrived->place, 1, 0, &incoming);

  operand own = source_of(plan, held), target = target_of(plan, held);
  held->has_received = true;
  if (replaces) {
    held->terms = arrived->terms;
    return add_move(plan, arrived->place, 1, 1, (operand[]){incoming, target});
  }
  TRY(unite(self, held->terms, arrived->terms, &held->terms));
  return add_move(plan, arrived->place, 2, 1, (operand[]){own, incoming, target});
}

static status read_send(translator *self, const node *send) {
  const solver_reader *reader = self->reader;
  if (!json_is_array(send->value) || node_length(send) < SEND_FIELDS) {
    node_error(send, FAULT_SYNTAX, "a send must be [address, from, to]");
    return OK;
  }

  node named = node_element(send, SEND_ADDRESS);
  node from = node_element(send, SEND_FROM), to = node_element(send, SEND_TO);
  uint32_t address = node_index(&named, reader->addresses, "addresses");
  uint32_t sender = node_index(&from, reader->plan->ranks, "ranks");
  uint32_t receiver = node_index(&to, reader->plan->ranks, "ranks");
  if (sender != NONE && sender == receiver) node_error(send, FAULT_BOUNDS, "rank %u sends to itself", sender);
  if (has_errors(reader->out)) return OK;
  return add_send(self, address, (link_ends){.sender = sender, .receiver = receiver}, send->place);
}

static status read_step(translator *self, node entry) {
  entry = node_object(entry);
  node sends = node_member(&entry, "sends");
  self->in_flight.count = 0;
  for (size_t i = 0, count = node_length(&sends); i < count; i++) {
    node send = node_element(&sends, i);
    send.place.step = (uint32_t)entry.index;
    send.place.inner = (uint32_t)i;
    TRY(read_send(self, &send));
  }

  VECTOR_EACH (arrived, self->in_flight) TRY(add_receive(self, arrived));
  return OK;
}

/* An output at which a rank has received nothing gets the rank's own input. */
static status copy_own_chunks(solver_reader *reader) {
  plan *plan = reader->plan;
  VECTOR_EACH (held, reader->holdings) {
    if (held->output == NONE || !is_in_input(held)) continue;
    place where = place_of_rank(held->rank);
    where.line = plan->place.line;
    TRY(add_move(plan, where, 1, 1, (operand[]){source_of(plan, held), target_of(plan, held)}));
  }
  return OK;
}

status solver_read_steps(solver_reader *reader, const node *root) {
  plan *plan = reader->plan;
  translator self = {.reader = reader};
  for (uint32_t rank = 0; rank < plan->ranks; rank++) TRY(VECTOR_PUSH(&plan->memory, plan->lanes, (lane){rank}));
  TRY(start_sets(&self));

  node steps = node_member(root, "steps");
  for (size_t i = 0, count = node_length(&steps); i < count; i++) TRY(read_step(&self, node_element(&steps, i)));
  return copy_own_chunks(reader);
}
