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

static void read_selection(plan *p, const node *root) {
  const char *const placements[] = {placement_names[OUT_OF_PLACE], placement_names[IN_PLACE], "both"};
  uint32_t where = choice_or(root, "placement", placements, COUNT_OF(placements), OUT_OF_PLACE);
  p->serves[OUT_OF_PLACE] = where != IN_PLACE;
  p->serves[IN_PLACE] = where != OUT_OF_PLACE;
  p->combiner = choice_or(root, "op", weft_combiner_names, COUNT_OF(weft_combiner_names), COMBINE_AS_CALLED);

  node least = node_optional(root, "min_bytes"), most = node_optional(root, "max_bytes");
  int64_t from = node_integer(&least, 0), to = node_integer(&most, INT64_MAX);
  if (from < 0 || to < from)
    node_error(most.value ? &most : &least, FAULT_SYNTAX, "\"min_bytes\" must be from 0 to \"max_bytes\"");
  p->min_bytes = (uint64_t)from;
  p->max_bytes = to == INT64_MAX ? UINT64_MAX : (uint64_t)to;
}

static void read_rules(plan *p, const node *root) {
  static const char *const protocols[] = {"bulk", "packets"};
  node changes = node_optional(root, "changes_input");
  uint32_t calls = choice_or(root, "calls", weft_call_names, COUNT_OF(weft_call_names), 0);
  p->calls = calls ? CALLS_IN_TURN : CALLS_PRIVATE;
  p->scratch_copies = max_u32(calls, 1);
  p->may_change_input = node_bool(&changes);
  p->messages_as_packets = choice_or(root, "protocol", protocols, COUNT_OF(protocols), 0);

  refuse_unless(!p->dialect->is_sequential, root, "calls", "a plan of lanes");
  refuse_unless(!p->dialect->is_sequential, root, "protocol", "a plan of lanes");
  refuse_unless(!p->dialect->is_sequential, root, "counters", "a plan of lanes");
}

/* The file gives where each cell starts as a share of its chunk. */
static status read_cells(plan *p, const node *root) {
  node list = node_optional(root, "cells");
  size_t count = node_length(&list);
  if (count > MAX_CHUNK_CELLS)
    return FAIL(ERROR_LIMIT, "\"cells\" passes the limit of %d parts of a chunk", MAX_CHUNK_CELLS);
  if (!count) return OK;

  p->chunk_cells = (uint32_t)count;
  TRY(ARENA_NEW(&p->memory, p->cell_starts, count));
  for (size_t k = 0; k < count; k++) {
    node start = node_element(&list, k);
    double share = node_real(&start, 0);
    bool fits = k == 0 ? share == 0 : share < 1 && share * WHOLE_CHUNK >= p->cell_starts[k - 1];
    if (!fits) node_error(&start, FAULT_SYNTAX, "\"cells\" must begin with 0, never fall, and stay below 1");
    p->cell_starts[k] = fits ? (uint32_t)(share * WHOLE_CHUNK) : 0;
  }
  return OK;
}

/* A buffer's size follows from the collective. A custom plan may give it: one number, or one for each rank. */
static status read_sizes(plan *p, const node *root, buffer_kind buffer, const char *key) {
  const collective_shape *shape = &collectives[p->collective];
  bool wide = buffer == BUFFER_INPUT ? shape->wide_input : shape->wide_output;
  node list = node_optional(root, key);
  refuse_unless(p->collective == COLLECTIVE_CUSTOM, root, key, "a custom plan");
  if (json_is_array(list.value) && node_length(&list) != p->ranks)
    node_error(&list, FAULT_BOUNDS, "\"%s\" needs a number for each of the %u ranks", key, p->ranks);

  uint32_t usual_segments = wide ? p->ranks : p->count_segments;
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    node stated = node_item(&list, rank);
    uint64_t chunks = (uint64_t)node_count(&stated, usual_segments, 0, limit_of(LIMIT_CELLS)) * p->segment_chunks;
    if (chunks * p->chunk_cells > limit_of(LIMIT_CELLS))
      return FAIL(ERROR_LIMIT, "a buffer passes the limit of %u chunks", limit_of(LIMIT_CELLS));
    p->buffers[rank].chunks[buffer] = (uint32_t)chunks;
  }
  return OK;
}

static void read_shape(plan *p, const node *root) {
  const char *names[COLLECTIVE_COUNT];
  for (collective each = 0; each < COLLECTIVE_COUNT; each++) names[each] = collectives[each].name;
  node ranks = node_member(root, "ranks"), chunks = node_optional(root, "chunks");
  p->place.line = node_member(root, "collective").place.line;
  p->collective = choice_or(root, "collective", names, COLLECTIVE_COUNT, COLLECTIVE_CUSTOM);
  p->ranks = node_count(&ranks, 1, 1, limit_of(LIMIT_RANKS));

  /* A custom plan has no segment for each rank, so each of its chunks is a segment. */
  uint32_t chunk_count = node_count(&chunks, 1, 1, limit_of(LIMIT_CELLS));
  if (p->collective == COLLECTIVE_CUSTOM)
    p->count_segments = chunk_count;
  else
    p->segment_chunks = chunk_count;
}

static status read_header(plan *p, const node *root) {
  static const char *const keys[] = {"weft",      "name",   "collective", "ranks",         "chunks",
                                     "placement", "op",     "min_bytes",  "max_bytes",     "inputs",
                                     "outputs",   "result", "moves",      "lanes",         "counters",
                                     "protocol",  "cells",  "calls",      "changes_input", "$schema"};
  node version = node_member(root, "weft"), name = node_optional(root, "name");
  if (node_integer(&version, WEFT_FORMAT_VERSION) != WEFT_FORMAT_VERSION) {
    node_error(&version, FAULT_SYNTAX, "this release reads version %d of weft's format", WEFT_FORMAT_VERSION);
    return OK;
  }
  node_refuse_other_keys(root, keys, COUNT_OF(keys));

  read_shape(p, root);
  p->name = arena_print(&p->memory, "%s", node_string(&name));
  if (!p->name) return ERROR_MEMORY;
  read_selection(p, root);
  read_rules(p, root);
  refuse_unless(p->collective == COLLECTIVE_CUSTOM, root, "result", "a custom plan");

  TRY(read_cells(p, root));
  TRY(ARENA_NEW(&p->memory, p->buffers, p->ranks));
  TRY(read_sizes(p, root, BUFFER_INPUT, "inputs"));
  return read_sizes(p, root, BUFFER_OUTPUT, "outputs");
}

static int compare_promises(const void *left, const void *right) {
  const promised_term *a = left, *b = right;
  int order = compare_u64(pair_key(a->rank, a->chunk), pair_key(b->rank, b->chunk));
  return order ? order : compare_u64(pair_key(a->place.step, a->from_rank), pair_key(b->place.step, b->from_rank));
}

/* An entry is written like a move: each output in "to" ends up as the sum of the inputs in "from". */
static status read_promise(weft_reader *r, node entry) {
  static const char *const keys[] = {"from", "to", "count"};
  plan *p = r->plan;
  operand operands[LIMIT_OPERANDS];
  step s = {0};
  entry = node_object(entry);
  entry.place.step = (uint32_t)entry.index;
  node_refuse_other_keys(&entry, keys, COUNT_OF(keys));
  TRY(weft_read_operands(r, &entry, NONE, &s, operands));

  for (uint32_t i = 0; i < step_operand_count(&s) && !has_errors(r->out); i++)
    if (operands[i].buffer != (i < s.sources ? BUFFER_INPUT : BUFFER_OUTPUT))
      node_error(&entry, FAULT_SYNTAX, "a result goes from inputs to outputs");
  if ((uint64_t)s.sources * s.destinations * s.cells + p->promises.count > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "the result passes the limit of %u terms", limit_of(LIMIT_CELLS));

  for (const operand *to = operands + s.sources; to < operands + step_operand_count(&s); to++)
    for (const operand *from = operands; from < operands + s.sources; from++)
      for (uint32_t k = 0; k < s.cells; k++)
        TRY(VECTOR_PUSH(&p->memory, p->promises,
                        (promised_term){.rank = to->rank,
                                        .chunk = to->cell + k,
                                        .from_rank = from->rank,
                                        .from_chunk = from->cell + k,
                                        .place = entry.place}));
  return OK;
}

/* Each output chunk may be stated by only one entry. The terms must be sorted. */
static void refuse_restated_outputs(const plan *p, diagnostics *out) {
  for (uint32_t i = 1; i < p->promises.count && !has_errors(out); i++) {
    const promised_term *own = &p->promises.at[i], *previous = &p->promises.at[i - 1];
    if (own->rank == previous->rank && own->chunk == previous->chunk && own->place.step != previous->place.step)
      report_error(out, FAULT_SYNTAX, own->place, "the result of \"%u:o[%u]\" is already stated on line %u", own->rank,
                   own->chunk, previous->place.line);
  }
}

static status read_result(weft_reader *r, const node *root) {
  plan *p = r->plan;
  node list = node_optional(root, "result");

  /* A result speaks of whole chunks, so its operands are read as if those had one cell each. */
  uint32_t cells = p->chunk_cells;
  p->chunk_cells = 1;
  status result = OK;
  for (size_t i = 0, count = node_length(&list); i < count && result == OK; i++)
    result = read_promise(r, node_element(&list, i));
  p->chunk_cells = cells;

  VECTOR_SORT(p->promises, compare_promises);
  refuse_restated_outputs(p, r->out);
  return result;
}

static status read_plan(weft_reader *r, const node *root, node_stream *body) {
  TRY(read_header(r->plan, root));
  if (has_errors(r->out)) return OK;

  bool has_moves = node_optional(root, "moves").value != NULL;
  bool has_lanes = node_optional(root, "lanes").value != NULL;
  if (has_moves == has_lanes) {
    node_error(root, FAULT_SYNTAX, "a plan has either \"moves\" or \"lanes\"");
    return OK;
  }
  node_length(&body->array); /* reports a body that is no array */
  TRY(read_result(r, root));
  return r->plan->dialect->is_sequential ? weft_read_moves(r, body) : weft_read_lanes(r, root, body);
}

/* Tells from the text, before it is parsed, which array to stream. The first search is much the faster. */
static bool seems_to_have_lanes(bytes text) {
  static const char quoted[] = "\"lanes\"";
  json_cursor cursor = cursor_at_start(text);
  return memmem(text.at, text.size, quoted, strlen(quoted)) && cursor_find_member(&cursor, "lanes");
}

static status parse_and_read(weft_reader *r, bytes text, document *parsed, node_stream *body) {
  bool has_lanes = seems_to_have_lanes(text);
  node root;
  TRY(plan_start(r->plan, has_lanes ? &weft_lane_words : &weft_move_words));
  TRY(node_parse_around(text, has_lanes ? "lanes" : "moves", r->out, parsed, &root, body));
  if (!root.value) return OK;

  /* The guess is wrong where the key is null, or is spelt with escapes. The other array has then been parsed whole. */
  node other = node_optional(&root, has_lanes ? "moves" : "lanes");
  if (!body->array.value && other.value) {
    r->plan->dialect = has_lanes ? &weft_move_words : &weft_lane_words;
    *body = (node_stream){.array = other};
  }
  return read_plan(r, &root, body);
}

status weft_json_read(plan_text source, reading *result, diagnostics *out) {
  weft_reader r = {.plan = &result->plan, .out = out};
  document parsed = {0};
  node_stream body = {0};
  status outcome = parse_and_read(&r, source.text, &parsed, &body);
  document_free(&body.element);
  document_free(&parsed);
  arena_free(&r.memory);
  return outcome;
}
