/* The operands of weft's format: "2:i[3]", "s[0].1", "rank 3" and "rank 3 channel 1". */
#include "compiler-tools/formats/weft_format.h"

static const char *skip_blanks(const char *text) {
  while (*text == ' ' || *text == '\t') text++;
  return text;
}

/* `word` is in lower case. */
static bool take_word(const char **text, const char *word) {
  const char *at = skip_blanks(*text);
  for (; *word; word++, at++)
    if ((*at >= 'A' && *at <= 'Z' ? *at | 0x20 : *at) != *word) return false;
  *text = at;
  return true;
}

static bool take_number(const char **text, uint32_t *value) {
  const char *start = *text = skip_blanks(*text);
  for (*value = 0; **text >= '0' && **text <= '9'; ++*text)
    *value = (uint32_t)min_u64(*value * UINT64_C(10) + (uint64_t)(**text - '0'), INT32_MAX);
  return *text > start;
}

static bool is_spent(const char *text) { return !*skip_blanks(text); }

typedef struct {
  uint32_t rank, chunk, cell;
  buffer_kind buffer;
} chunk_text;

static bool parse_chunk(const char *text, uint32_t own_rank, chunk_text *c) {
  static const char *const letters[] = {"i", "o", "s", "p"};
  *c = (chunk_text){0};
  if (!take_number(&text, &c->rank))
    c->rank = own_rank;
  else if (!take_word(&text, ":"))
    return false;
  while (c->buffer < COUNT_OF(letters) && !take_word(&text, letters[c->buffer])) c->buffer++;
  return c->rank != NONE && c->buffer < (own_rank == NONE ? BUFFER_PACKETS : BUFFER_MESSAGES) &&
         take_word(&text, "[") && take_number(&text, &c->chunk) && take_word(&text, "]") &&
         (!take_word(&text, ".") || take_number(&text, &c->cell)) && is_spent(text);
}

static bool parse_message(const char *text, uint32_t *peer, uint32_t *channel) {
  *channel = 0;
  return take_word(&text, "rank") && take_number(&text, peer) &&
         (!take_word(&text, "channel") || take_number(&text, channel)) && is_spent(text);
}

static void place_chunk(weft_reader *r, const node *at, chunk_text c, uint32_t cells, operand *o) {
  plan *p = r->plan;
  const char *text = node_string(at);
  uint64_t first = (uint64_t)c.chunk * p->chunk_cells + c.cell, end = divide_up(first + cells, p->chunk_cells);
  uint32_t *chunks = c.rank < p->ranks ? &p->buffers[c.rank].chunks[c.buffer] : NULL;
  if (!chunks)
    node_error(at, FAULT_BOUNDS, "\"%s\" is not on one of the %u ranks", text, p->ranks);
  else if (c.cell >= p->chunk_cells)
    node_error(at, FAULT_BOUNDS, "\"%s\" is not one of the %u cells of its chunk", text, p->chunk_cells);
  else if (is_user_buffer(c.buffer) && end > *chunks)
    node_error(at, FAULT_BOUNDS, "\"%s\"%s is past the %u chunks of that buffer", text,
               cells > 1 ? " with its count" : "", *chunks);
  else if (first + cells > limit_of(LIMIT_CELLS))
    node_error(at, FAULT_LIMIT, "\"%s\" passes the limit of %u chunks", text, limit_of(LIMIT_CELLS));
  else
    *chunks = max_u32(*chunks, (uint32_t)end),
    *o = (operand){.rank = c.rank, .cell = (uint32_t)first, .buffer = c.buffer};
}

static status read_operand(weft_reader *r, const node *at, uint32_t rank, bool is_source, uint32_t cells, operand *o) {
  const char *text = node_string(at);
  uint32_t peer, channel;
  chunk_text c;
  *o = (operand){0};
  if (parse_chunk(text, rank, &c)) {
    place_chunk(r, at, c, cells, o);
    if (is_source && c.buffer == BUFFER_PACKETS && c.rank != rank)
      node_error(at, FAULT_SYNTAX, "a rank reads only its own packets");
  } else if (rank != NONE && parse_message(text, &peer, &channel)) {
    if (peer >= r->plan->ranks || peer == rank)
      return node_error(at, FAULT_BOUNDS, "\"%s\" is not another of the %u ranks", text, r->plan->ranks), OK;
    if (cells % r->plan->chunk_cells) node_error(at, FAULT_BOUNDS, "a message holds whole chunks");
    o->buffer = BUFFER_MESSAGES;
    return plan_link(r->plan, &r->memory, &r->links,
                     (link_ends){is_source ? peer : rank, is_source ? rank : peer, channel}, &o->link);
  } else if (json_is_string(at->value)) {
    node_error(at, FAULT_SYNTAX, "\"%s\" is not a chunk; write the rank, i, o or s, and the index, as in \"2:i[3]\"%s",
               text, rank == NONE ? "" : ", or for a message \"rank 2\"");
  }
  return OK;
}

static status read_list(weft_reader *r, const node *list, uint32_t rank, bool is_source, step *s, operand *operands) {
  size_t length = json_is_array(list->value) ? node_length(list) : list->value != NULL;
  if (list->value && !length && (is_source || rank == NONE))
    node_error(list, FAULT_SYNTAX, "\"%s\" is empty", list->key);
  if (s->sources + length > LIMIT_OPERANDS)
    return node_error(list, FAULT_LIMIT, "the move passes the limit of %d operands", LIMIT_OPERANDS), OK;
  for (size_t i = 0; i < length; i++) {
    node each = json_is_array(list->value) ? node_element(list, i) : *list;
    TRY(read_operand(r, &each, rank, is_source, s->cells, &operands[step_operand_count(s)]));
    ++*(is_source ? &s->sources : &s->destinations);
  }
  return OK;
}

status weft_read_operands(weft_reader *r, const node *move, uint32_t rank, step *s, operand *operands) {
  node from = node_member(move, "from"), to = node_member(move, "to"), count = node_optional(move, "count");
  uint32_t cells = r->plan->chunk_cells;
  s->cells = node_count(&count, 1, 1, limit_of(LIMIT_CELLS));
  TRY(read_list(r, &from, rank, true, s, operands));
  TRY(read_list(r, &to, rank, false, s, operands));
  for (uint32_t i = 1; cells > 1 && i < step_operand_count(s) && !has_errors(r->out); i++)
    if (operands[i].cell % cells != operands[0].cell % cells)
      node_error(move, FAULT_BOUNDS,
                 "the operands start at different cells of their chunks; data keeps its place in a chunk");
  return OK;
}
