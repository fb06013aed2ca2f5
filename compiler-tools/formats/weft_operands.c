/* The operands of weft's format: "2:i[3]", "s[0].1", "rank 3" and "rank 3 channel 1". */
#include "compiler-tools/formats/weft_format.h"

static const char *skip_blanks(const char *text) {
  while (*text == ' ' || *text == '\t') text++;
  return text;
}

/* Moves `text` past a word in any letter case, if that comes next. `word` is in lower case. */
static bool take_word(const char **text, const char *word) {
  const char *at = skip_blanks(*text);
  for (; *word; word++) {
    int letter = *at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at;
    if (letter != *word) return false;
    at++;
  }
  *text = at;
  return true;
}

/* Moves `text` past a decimal number, if one comes next. A large one is clamped. */
static bool take_number(const char **text, uint32_t *value) {
  const char *start = skip_blanks(*text), *at = start;
  uint64_t number = 0;
  for (; *at >= '0' && *at <= '9'; at++) number = min_u64(number * 10 + (uint64_t)(*at - '0'), INT32_MAX);
  *value = (uint32_t)number;
  *text = at;
  return at > start;
}

static bool is_at_end(const char *text) { return !*skip_blanks(text); }

typedef struct {
  uint32_t rank, chunk, cell;
  buffer_kind buffer;
} chunk_text;

/* `own_rank` stands in for a missing rank. It is NONE outside lanes, where the rank is needed and there are no
 * packets. */
static bool parse_chunk(const char *text, uint32_t own_rank, chunk_text *parsed) {
  static const char *const letters[] = {
      [BUFFER_INPUT] = "i", [BUFFER_OUTPUT] = "o", [BUFFER_SCRATCH] = "s", [BUFFER_PACKETS] = "p"};
  *parsed = (chunk_text){0};
  if (!take_number(&text, &parsed->rank))
    parsed->rank = own_rank;
  else if (!take_word(&text, ":"))
    return false;
  if (parsed->rank == NONE) return false;

  buffer_kind last_allowed = own_rank == NONE ? BUFFER_SCRATCH : BUFFER_PACKETS;
  while (parsed->buffer <= last_allowed && !take_word(&text, letters[parsed->buffer])) parsed->buffer++;
  if (parsed->buffer > last_allowed) return false;

  if (!take_word(&text, "[") || !take_number(&text, &parsed->chunk) || !take_word(&text, "]")) return false;
  if (take_word(&text, ".") && !take_number(&text, &parsed->cell)) return false;
  return is_at_end(text);
}

static bool parse_message(const char *text, uint32_t *peer, uint32_t *channel) {
  *channel = 0;
  if (!take_word(&text, "rank") || !take_number(&text, peer)) return false;
  if (take_word(&text, "channel") && !take_number(&text, channel)) return false;
  return is_at_end(text);
}

/* Checks that so many cells from a chunk on are in bounds, and makes them an operand. Scratch grows to hold them. */
static void place_chunk(weft_reader *reader, const node *at, chunk_text named, uint32_t cells, operand *result) {
  plan *plan = reader->plan;
  const char *text = node_string(at);
  if (named.rank >= plan->ranks) {
    node_error(at, FAULT_BOUNDS, "\"%s\" is not on one of the %u ranks", text, plan->ranks);
    return;
  }

  uint64_t first_cell = (uint64_t)named.chunk * plan->chunk_cells + named.cell;
  uint64_t end_chunk = divide_up(first_cell + cells, plan->chunk_cells);
  uint32_t *chunks = &plan->buffers[named.rank].chunks[named.buffer];
  if (named.cell >= plan->chunk_cells) {
    node_error(at, FAULT_BOUNDS, "\"%s\" is not one of the %u cells of its chunk", text, plan->chunk_cells);
  } else if (is_user_buffer(named.buffer) && end_chunk > *chunks) {
    node_error(at, FAULT_BOUNDS, "\"%s\"%s is past the %u chunks of that buffer", text,
               cells > 1 ? " with its count" : "", *chunks);
  } else if (first_cell + cells > limit_of(LIMIT_CELLS)) {
    node_error(at, FAULT_LIMIT, "\"%s\" passes the limit of %u chunks", text, limit_of(LIMIT_CELLS));
  } else {
    *chunks = max_u32(*chunks, (uint32_t)end_chunk);
    *result = (operand){.rank = named.rank, .cell = (uint32_t)first_cell, .buffer = named.buffer};
  }
}

static status read_operand(weft_reader *reader, const node *at, uint32_t rank, bool is_source, uint32_t cells,
                           operand *result) {
  const char *text = node_string(at);
  *result = (operand){0};

  chunk_text named;
  if (parse_chunk(text, rank, &named)) {
    place_chunk(reader, at, named, cells, result);
    if (is_source && named.buffer == BUFFER_PACKETS && named.rank != rank)
      node_error(at, FAULT_SYNTAX, "a rank reads only its own packets");
    return OK;
  }

  uint32_t peer, channel;
  if (rank == NONE || !parse_message(text, &peer, &channel)) {
    if (json_is_string(at->value))
      node_error(at, FAULT_SYNTAX,
                 "\"%s\" is not a chunk; write the rank, i, o or s, and the index, as in \"2:i[3]\"%s", text,
                 rank == NONE ? "" : ", or for a message \"rank 2\"");
    return OK;
  }
  if (peer >= reader->plan->ranks || peer == rank) {
    node_error(at, FAULT_BOUNDS, "\"%s\" is not another of the %u ranks", text, reader->plan->ranks);
    return OK;
  }
  if (cells % reader->plan->chunk_cells) node_error(at, FAULT_BOUNDS, "a message holds whole chunks");

  result->buffer = BUFFER_MESSAGES;
  link_ends ends = {.sender = is_source ? peer : rank, .receiver = is_source ? rank : peer, .channel = channel};
  return plan_link(reader->plan, &reader->memory, &reader->links, ends, &result->link);
}

/* Reads "from" or "to", which is one operand or a list. Only a step of a lane may have no destination. */
static status read_list(weft_reader *reader, const node *list, uint32_t rank, bool is_source, step *step,
                        operand *operands) {
  size_t length = node_item_count(list);
  if (list->value && !length && (is_source || rank == NONE))
    node_error(list, FAULT_SYNTAX, "\"%s\" is empty", list->key);
  if (step->sources + length > LIMIT_OPERANDS) {
    node_error(list, FAULT_LIMIT, "the move passes the limit of %d operands", LIMIT_OPERANDS);
    return OK;
  }

  uint16_t *count = is_source ? &step->sources : &step->destinations;
  for (size_t i = 0; i < length; i++) {
    node each = node_item(list, i);
    TRY(read_operand(reader, &each, rank, is_source, step->cells, &operands[step_operand_count(step)]));
    ++*count;
  }
  return OK;
}

status weft_read_operands(weft_reader *reader, const node *move, uint32_t rank, step *step, operand *operands) {
  node from = node_member(move, "from"), to = node_member(move, "to"), count = node_optional(move, "count");
  uint32_t cells = reader->plan->chunk_cells;
  step->cells = node_count(&count, 1, 1, limit_of(LIMIT_CELLS));
  TRY(read_list(reader, &from, rank, true, step, operands));
  TRY(read_list(reader, &to, rank, false, step, operands));

  for (uint32_t i = 1; cells > 1 && i < step_operand_count(step) && !has_errors(reader->out); i++)
    if (operands[i].cell % cells != operands[0].cell % cells)
      node_error(move, FAULT_BOUNDS,
                 "the operands start at different cells of their chunks; data keeps its place in a chunk");
  return OK;
}
