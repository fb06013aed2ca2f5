/* The buffers and the result of a solver's plan. A rank's input and output hold the addresses of its entries in
 * "input_map" and "output_map", in rising order. A chunk starts on the rank in its "pre", and must reach those in its
 * "post". */
#include <stdlib.h>

#include "compiler-tools/formats/solver.h"

status solver_holding(solver_reader *reader, uint32_t rank, uint32_t address, holding **found) {
  uint32_t *index;
  TRY(map_slot(&reader->memory, &reader->holding_indices, rank, address, &index));
  if (*index == NONE) {
    if (reader->holdings.count >= limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "the buffers pass the limit of %u chunks in all", limit_of(LIMIT_CELLS));
    holding nothing = {.rank = rank, .input = NONE, .output = NONE, .scratch = NONE, .own_term = NONE, .terms = NONE};
    *index = reader->holdings.count;
    TRY(VECTOR_PUSH(&reader->memory, reader->holdings, nothing));
  }
  *found = &reader->holdings.at[*index];
  return OK;
}

static uint32_t read_address(const node *at) { return node_count(at, 0, 0, limit_of(LIMIT_CELLS)); }

static int compare_addresses(const void *left, const void *right) {
  return compare_u64(*(const uint32_t *)left, *(const uint32_t *)right);
}

/* Gives each address of a list its chunk of a rank's buffer. */
static status read_buffer(solver_reader *reader, const node *list, uint32_t rank, buffer_kind buffer) {
  index_vector addresses = {0};
  for (size_t i = 0, count = node_length(list); i < count; i++) {
    node address = node_element(list, i);
    TRY(VECTOR_PUSH(&reader->memory, addresses, read_address(&address)));
  }
  if (has_errors(reader->out)) return OK;
  VECTOR_SORT(addresses, compare_addresses);

  uint32_t *chunks = &reader->plan->buffers[rank].chunks[buffer];
  VECTOR_EACH (address, addresses) {
    holding *held;
    TRY(solver_holding(reader, rank, *address, &held));
    uint32_t *chunk = buffer == BUFFER_INPUT ? &held->input : &held->output;
    if (*chunk != NONE) node_error(list, FAULT_SYNTAX, "rank %u lists address %u twice", rank, *address);
    *chunk = (*chunks)++;
    reader->addresses = max_u32(reader->addresses, *address + 1);
  }
  reader->plan->count_segments = max_u32(reader->plan->count_segments, *chunks);
  return OK;
}

/* A rank that a map leaves out has no such buffer. */
static status read_map(solver_reader *reader, const node *root, const char *key, buffer_kind buffer) {
  node lists = node_object(node_member(root, key));
  size_t listed = 0;
  for (uint32_t rank = 0; rank < reader->plan->ranks; rank++) {
    phrase number = phrase_of("%u", rank);
    node list = node_optional(&lists, number.text);
    if (list.value) listed++;
    TRY(read_buffer(reader, &list, rank, buffer));
  }
  if (listed != json_object_size(lists.value))
    node_error(&lists, FAULT_BOUNDS, "\"%s\" has an entry that is not a list for one of the %u ranks", key,
               reader->plan->ranks);
  return OK;
}

/* The number of addresses that the collective's own chunks have. */
static uint32_t count_addresses(const node *chunks) {
  uint32_t addresses = 0;
  for (size_t i = 0, count = node_length(chunks); i < count; i++) {
    node chunk = node_object(node_element(chunks, i));
    node address = node_member(&chunk, "addr");
    addresses = max_u32(addresses, read_address(&address) + 1);
  }
  return addresses;
}

/* Into how many parts each chunk is cut. Part k of address a has the address a * parts + k. msccl-tools saves the
 * collective before that cut, and TACCL after it, which shows in the addresses that the maps have. */
static uint32_t find_parts(const solver_reader *reader, const node *root, const node *chunks) {
  node instance = node_object(node_member(root, "instance"));
  node stated = node_member(&instance, "chunks");
  uint32_t parts = node_count(&stated, 1, 1, limit_of(LIMIT_CELLS));
  uint32_t whole = count_addresses(chunks);
  if (whole == reader->addresses) return 1;

  if ((uint64_t)whole * parts != reader->addresses && !has_errors(reader->out))
    node_error(&stated, FAULT_BOUNDS, "the collective has %u addresses, each in %u parts, but the maps have %u", whole,
               parts, reader->addresses);
  return parts;
}

/* States that a rank's input at an address is a term of the output at that address, on each rank of "post". */
static status promise_to_all(solver_reader *reader, const node *post, uint32_t address, promised_term promise) {
  plan *plan = reader->plan;
  for (size_t i = 0, count = node_length(post); i < count; i++) {
    node receiver = node_element(post, i);
    promise.rank = node_index(&receiver, plan->ranks, "ranks");
    if (promise.rank == NONE) return OK;

    holding *held;
    TRY(solver_holding(reader, promise.rank, address, &held));
    promise.chunk = held->output;
    if (promise.chunk == NONE)
      node_error(&receiver, FAULT_BOUNDS, "\"output_map\" does not give rank %u the address %u", promise.rank, address);
    if (plan->promises.count >= limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "the result passes the limit of %u terms", limit_of(LIMIT_CELLS));
    TRY(VECTOR_PUSH(&plan->memory, plan->promises, promise));
  }
  return OK;
}

/* Reads the part of a chunk that has an address. `term_counts` has the chunks at each address so far. */
static status read_part(solver_reader *reader, const node *chunk, uint32_t address, uint32_t *term_counts) {
  node pre = node_member(chunk, "pre"), post = node_member(chunk, "post");
  node first = node_element(&pre, 0);
  if (node_length(&pre) != 1 && !has_errors(reader->out))
    node_error(&pre, FAULT_SYNTAX, "\"pre\" must name one rank, since weft takes no two ranks' inputs to be equal");
  uint32_t owner = node_index(&first, reader->plan->ranks, "ranks");
  if (has_errors(reader->out)) return OK;

  holding *held;
  TRY(solver_holding(reader, owner, address, &held));
  if (held->input == NONE)
    node_error(&first, FAULT_BOUNDS, "\"input_map\" does not give rank %u the address %u", owner, address);
  if (held->own_term != NONE)
    node_error(chunk, FAULT_SYNTAX, "rank %u starts with two chunks at address %u", owner, address);
  held->own_term = term_counts[address]++;
  reader->most_terms = max_u32(reader->most_terms, term_counts[address]);

  promised_term promise = {.from_rank = owner, .from_chunk = held->input, .place = chunk->place};
  return promise_to_all(reader, &post, address, promise);
}

static int compare_outputs(const void *left, const void *right) {
  const promised_term *first = left, *second = right;
  int order = compare_u64(pair_key(first->rank, first->chunk), pair_key(second->rank, second->chunk));
  return order ? order : compare_u64(first->from_rank, second->from_rank);
}

static status read_chunks(solver_reader *reader, const node *chunks, uint32_t parts) {
  uint32_t *term_counts;
  TRY(ARENA_NEW(&reader->memory, term_counts, reader->addresses));
  for (size_t i = 0, count = node_length(chunks); i < count; i++) {
    node chunk = node_element(chunks, i);
    node address = node_member(&chunk, "addr");
    for (uint32_t k = 0; k < parts && !has_errors(reader->out); k++)
      TRY(read_part(reader, &chunk, read_address(&address) * parts + k, term_counts));
  }
  VECTOR_SORT(reader->plan->promises, compare_outputs);
  return OK;
}

status solver_read_collective(solver_reader *reader, const node *root) {
  plan *plan = reader->plan;
  node stated = node_object(node_member(root, "collective"));
  node ranks = node_member(&stated, "nodes"), chunks = node_member(&stated, "chunks");
  plan->place.line = stated.place.line;
  plan->ranks = node_count(&ranks, 1, 1, limit_of(LIMIT_RANKS));
  if (!node_length(&chunks) && !has_errors(reader->out)) node_error(&chunks, FAULT_SYNTAX, "\"chunks\" is empty");
  if (has_errors(reader->out)) return OK;

  TRY(ARENA_NEW(&plan->memory, plan->buffers, plan->ranks));
  TRY(read_map(reader, root, "input_map", BUFFER_INPUT));
  TRY(read_map(reader, root, "output_map", BUFFER_OUTPUT));

  uint32_t parts = find_parts(reader, root, &chunks);
  return has_errors(reader->out) ? OK : read_chunks(reader, &chunks, parts);
}
