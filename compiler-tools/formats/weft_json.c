/* Reads weft's own format: the header and a stated result here, and the rest as moves or as lanes. */
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/weft_format.h"

const char *const weft_combiner_names[3] = {[COMBINE_AS_CALLED] = "any", [COMBINE_MIN] = "min", [COMBINE_MAX] = "max"};
/* The index of a name, unless it is 0, is the number of copies of scratch among which calls take turns. */
const char *const weft_call_names[3] = {"private", "in-turn", "alternating"};

static uint32_t choice_or(const node *root, const char *key, const char *const *names, size_t count, uint32_t absent) {
  node at = node_optional(root, key);
  uint32_t index = node_choice(&at, names, count);
  return index == NONE ? absent : index;
}

/* Reports a key that only `owner`, some other kind of plan, may have. */
static void refuse_unless(bool fits, const node *root, const char *key, const char *owner) {
  node at = node_optional(root, key);
  if (at.value && !fits) node_error(&at, FAULT_SYNTAX, "only %s has \"%s\"", owner, key);
}

static void read_selection(plan *plan, const node *root) {
  const char *const placements[] = {placement_names[OUT_OF_PLACE], placement_names[IN_PLACE], "both"};
  uint32_t where = choice_or(root, "placement", placements, COUNT_OF(placements), OUT_OF_PLACE);
  plan->serves[OUT_OF_PLACE] = where != IN_PLACE;
  plan->serves[IN_PLACE] = where != OUT_OF_PLACE;
  plan->combiner = choice_or(root, "op", weft_combiner_names, COUNT_OF(weft_combiner_names), COMBINE_AS_CALLED);

  node least = node_optional(root, "min_bytes"), most = node_optional(root, "max_bytes");
  int64_t from = node_integer(&least, 0), to = node_integer(&most, INT64_MAX);
  if (from < 0 || to < from)
    node_error(most.value ? &most : &least, FAULT_SYNTAX, "\"min_bytes\" must be from 0 to \"max_bytes\"");
  plan->min_bytes = (uint64_t)from;
  plan->max_bytes = to == INT64_MAX ? UINT64_MAX : (uint64_t)to;
}

static void read_preferred_lanes(plan *plan, const node *root) {
  node stated = node_optional(root, "preferred_lanes");
  int64_t lanes = node_integer(&stated, 0);
  if (stated.value && lanes < 1) node_error(&stated, FAULT_SYNTAX, "\"preferred_lanes\" must be at least 1");
  plan->preferred_lanes = (uint32_t)min_u64((uint64_t)lanes, UINT32_MAX);
}

static void read_rules(plan *plan, const node *root) {
  static const char *const protocols[] = {"bulk", "packets"};
  node changes = node_optional(root, "changes_input");
  uint32_t calls = choice_or(root, "calls", weft_call_names, COUNT_OF(weft_call_names), 0);
  plan->calls = calls ? CALLS_IN_TURN : CALLS_PRIVATE;
  plan->scratch_copies = max_u32(calls, 1);
  plan->may_change_input = node_bool(&changes);
  plan->messages_as_packets = choice_or(root, "protocol", protocols, COUNT_OF(protocols), 0);

  refuse_unless(!plan->dialect->is_sequential, root, "calls", "a plan of lanes");
  refuse_unless(!plan->dialect->is_sequential, root, "protocol", "a plan of lanes");
  refuse_unless(!plan->dialect->is_sequential, root, "counters", "a plan of lanes");
}

/* The file gives where each cell starts as a share of its chunk. */
static status read_cells(plan *plan, const node *root) {
  node list = node_optional(root, "cells");
  size_t count = node_length(&list);
  if (count > MAX_CHUNK_CELLS)
    return FAIL(ERROR_LIMIT, "\"cells\" passes the limit of %d parts of a chunk", MAX_CHUNK_CELLS);
  if (!count) return OK;

  plan->chunk_cells = (uint32_t)count;
  TRY(ARENA_NEW(&plan->memory, plan->cell_starts, count));
  for (size_t k = 0; k < count; k++) {
    node start = node_element(&list, k);
    double share = node_real(&start, 0);
    bool fits = k == 0 ? share == 0 : share < 1 && share * WHOLE_CHUNK >= plan->cell_starts[k - 1];
    if (!fits) node_error(&start, FAULT_SYNTAX, "\"cells\" must begin with 0, never fall, and stay below 1");
    plan->cell_starts[k] = fits ? (uint32_t)(share * WHOLE_CHUNK) : 0;
  }
  return OK;
}

/* A buffer's size follows from the collective. A custom plan may give it: one number, or one for each rank. */
static status read_sizes(plan *plan, const node *root, buffer_kind buffer, const char *key) {
  const collective_shape *shape = &collectives[plan->collective];
  bool wide = buffer == BUFFER_INPUT ? shape->wide_input : shape->wide_output;
  node list = node_optional(root, key);
  refuse_unless(plan->collective == COLLECTIVE_CUSTOM, root, key, "a custom plan");
  if (json_is_array(list.value) && node_length(&list) != plan->ranks)
    node_error(&list, FAULT_BOUNDS, "\"%s\" needs a number for each of the %u ranks", key, plan->ranks);

  uint32_t usual_segments = wide ? plan->ranks : plan->count_segments;
  for (uint32_t rank = 0; rank < plan->ranks; rank++) {
    node stated = node_item(&list, rank);
    uint64_t chunks = (uint64_t)node_count(&stated, usual_segments, 0, limit_of(LIMIT_CELLS)) * plan->segment_chunks;
    if (chunks * plan->chunk_cells > limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "a buffer passes the limit of %u chunks", limit_of(LIMIT_CELLS));
    plan->buffers[rank].chunks[buffer] = (uint32_t)chunks;
  }
  return OK;
}

static void read_shape(plan *plan, const node *root) {
  const char *names[COLLECTIVE_COUNT];
  for (collective each = 0; each < COLLECTIVE_COUNT; each++) names[each] = collectives[each].name;
  node ranks = node_member(root, "ranks"), chunks = node_optional(root, "chunks");
  plan->place.line = node_member(root, "collective").place.line;
  plan->collective = choice_or(root, "collective", names, COLLECTIVE_COUNT, COLLECTIVE_CUSTOM);
  plan->ranks = node_count(&ranks, 1, 1, limit_of(LIMIT_RANKS));

  /* A custom plan has no segment for each rank, so each of its chunks is a segment. */
  uint32_t chunk_count = node_count(&chunks, 1, 1, limit_of(LIMIT_CELLS));
  if (plan->collective == COLLECTIVE_CUSTOM)
    plan->count_segments = chunk_count;
  else
    plan->segment_chunks = chunk_count;
}

static status read_header(plan *plan, const node *root) {
  static const char *const keys[] = {
      "weft",      "name",      "collective", "ranks",   "chunks",        "placement",       "op",
      "min_bytes", "max_bytes", "inputs",     "outputs", "result",        "moves",           "lanes",
      "counters",  "protocol",  "cells",      "calls",   "changes_input", "preferred_lanes", "$schema"};
  node version = node_member(root, "weft"), name = node_optional(root, "name");
  if (node_integer(&version, WEFT_FORMAT_VERSION) != WEFT_FORMAT_VERSION) {
    node_error(&version, FAULT_SYNTAX, "this release reads version %d of weft's format", WEFT_FORMAT_VERSION);
    return OK;
  }
  node_refuse_other_keys(root, keys, COUNT_OF(keys));

  read_shape(plan, root);
  plan->name = arena_print(&plan->memory, "%s", node_string(&name));
  if (!plan->name) return ERROR_MEMORY;
  read_selection(plan, root);
  read_preferred_lanes(plan, root);
  read_rules(plan, root);
  refuse_unless(plan->collective == COLLECTIVE_CUSTOM, root, "result", "a custom plan");

  TRY(read_cells(plan, root));
  TRY(ARENA_NEW(&plan->memory, plan->buffers, plan->ranks));
  TRY(read_sizes(plan, root, BUFFER_INPUT, "inputs"));
  return read_sizes(plan, root, BUFFER_OUTPUT, "outputs");
}

static int compare_promises(const void *left, const void *right) {
  const promised_term *first = left, *second = right;
  int order = compare_u64(pair_key(first->rank, first->chunk), pair_key(second->rank, second->chunk));
  return order ? order
               : compare_u64(pair_key(first->place.step, first->from_rank),
                             pair_key(second->place.step, second->from_rank));
}

/* An entry is written like a move: each output in "to" ends up as the sum of the inputs in "from". */
static status read_promise(weft_reader *reader, node entry) {
  static const char *const keys[] = {"from", "to", "count"};
  plan *plan = reader->plan;
  operand operands[LIMIT_OPERANDS];
  step step = {0};
  entry = node_object(entry);
  entry.place.step = (uint32_t)entry.index;
  node_refuse_other_keys(&entry, keys, COUNT_OF(keys));
  TRY(weft_read_operands(reader, &entry, NONE, &step, operands));

  for (uint32_t i = 0; i < step_operand_count(&step) && !has_errors(reader->out); i++)
    if (operands[i].buffer != (i < step.sources ? BUFFER_INPUT : BUFFER_OUTPUT))
      node_error(&entry, FAULT_SYNTAX, "a result goes from inputs to outputs");
  if ((uint64_t)step.sources * step.destinations * step.cells + plan->promises.count > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "the result passes the limit of %u terms", limit_of(LIMIT_CELLS));

  for (const operand *to = operands + step.sources; to < operands + step_operand_count(&step); to++)
    for (const operand *from = operands; from < operands + step.sources; from++)
      for (uint32_t k = 0; k < step.cells; k++)
        TRY(VECTOR_PUSH(&plan->memory, plan->promises,
                        (promised_term){.rank = to->rank,
                                        .chunk = to->cell + k,
                                        .from_rank = from->rank,
                                        .from_chunk = from->cell + k,
                                        .place = entry.place}));
  return OK;
}

/* Each output chunk may be stated by only one entry. The terms must be sorted. */
static void refuse_restated_outputs(const plan *plan, diagnostics *out) {
  for (uint32_t i = 1; i < plan->promises.count && !has_errors(out); i++) {
    const promised_term *own = &plan->promises.at[i], *previous = &plan->promises.at[i - 1];
    if (own->rank == previous->rank && own->chunk == previous->chunk && own->place.step != previous->place.step)
      report_error(out, FAULT_SYNTAX, own->place, "the result of \"%u:o[%u]\" is already stated on line %u", own->rank,
                   own->chunk, previous->place.line);
  }
}

static status read_result(weft_reader *reader, const node *root) {
  plan *plan = reader->plan;
  node list = node_optional(root, "result");

  /* A result speaks of whole chunks, so its operands are read as if those had one cell each. */
  uint32_t cells = plan->chunk_cells;
  plan->chunk_cells = 1;
  status result = OK;
  for (size_t i = 0, count = node_length(&list); i < count && result == OK; i++)
    result = read_promise(reader, node_element(&list, i));
  plan->chunk_cells = cells;

  VECTOR_SORT(plan->promises, compare_promises);
  refuse_restated_outputs(plan, reader->out);
  return result;
}

static status read_plan(weft_reader *reader, const node *root, node_stream *body) {
  TRY(read_header(reader->plan, root));
  if (has_errors(reader->out)) return OK;

  bool has_moves = node_optional(root, "moves").value != NULL;
  bool has_lanes = node_optional(root, "lanes").value != NULL;
  if (has_moves == has_lanes) {
    node_error(root, FAULT_SYNTAX, "a plan has either \"moves\" or \"lanes\"");
    return OK;
  }
  node_length(&body->array); /* reports a body that is no array */
  TRY(read_result(reader, root));
  return reader->plan->dialect->is_sequential ? weft_read_moves(reader, body) : weft_read_lanes(reader, root, body);
}

/* Tells from the text, before it is parsed, which array to stream. The first search is much the faster. */
static bool seems_to_have_lanes(bytes text) {
  static const char quoted[] = "\"lanes\"";
  json_cursor cursor = cursor_at_start(text);
  return memmem(text.at, text.size, quoted, strlen(quoted)) && cursor_find_member(&cursor, "lanes");
}

static status parse_and_read(weft_reader *reader, bytes text, document *parsed, node_stream *body) {
  bool has_lanes = seems_to_have_lanes(text);
  node root;
  TRY(plan_start(reader->plan, has_lanes ? &weft_lane_words : &weft_move_words));
  TRY(node_parse_around(text, has_lanes ? "lanes" : "moves", reader->out, parsed, &root, body));
  if (!root.value) return OK;

  /* The guess is wrong where the key is null, or is spelt with escapes. The other array has then been parsed whole. */
  node other = node_optional(&root, has_lanes ? "moves" : "lanes");
  if (!body->array.value && other.value) {
    reader->plan->dialect = has_lanes ? &weft_move_words : &weft_lane_words;
    *body = (node_stream){.array = other};
  }
  return read_plan(reader, &root, body);
}

status weft_json_read(plan_text source, reading *result, diagnostics *out) {
  weft_reader reader = {.plan = &result->plan, .out = out};
  document parsed = {0};
  node_stream body = {0};
  status outcome = parse_and_read(&reader, source.text, &parsed, &body);
  document_free(&body.element);
  document_free(&parsed);
  arena_free(&reader.memory);
  return outcome;
}
