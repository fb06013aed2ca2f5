#include "tests/compiler/expansion.h"

/* The arithmetic is this file's own, so that it shares no mistake with support/grid.h. */
typedef struct {
  const plan *relative;
  const uint32_t *rank_at;
  uint32_t *point_of;
  plan *expanded;
} expander;

enum { AHEAD = 1, BEHIND = -1 };

static uint32_t neighbour(const expander *self, uint32_t rank, int direction, uint32_t offset) {
  const int rows = (int)self->relative->grid.rows, columns = (int)self->relative->grid.columns;
  const int point = (int)self->point_of[rank];
  const int row = (point / columns + direction * ((int)offset / columns) + rows) % rows;
  const int column = (point % columns + direction * ((int)offset % columns) + columns) % columns;
  return self->rank_at[row * columns + column];
}

/* The copies of a link are numbered by their receivers. */
static operand expand_operand(const expander *self, uint32_t rank, operand named, bool is_source) {
  const plan *relative = self->relative;
  if (named.buffer == BUFFER_MESSAGES) {
    uint32_t receiver = is_source ? rank : neighbour(self, rank, BEHIND, relative->links.at[named.link].sender);
    named.link += receiver * relative->links.count;
  }

  bool has_shares = is_user_buffer(named.buffer) && relative->buffers[0].chunks[named.buffer] == relative->ranks;
  if (has_shares) named.cell = neighbour(self, rank, AHEAD, named.cell);
  named.rank = neighbour(self, rank, AHEAD, named.rank);
  return named;
}

static status expand_step(const expander *self, uint32_t rank, step copy) {
  operand operands[LIMIT_OPERANDS];
  for (uint32_t i = 0; i < step_operand_count(&copy); i++)
    operands[i] = expand_operand(self, rank, *step_operand(self->relative, &copy, i), i < copy.sources);

  copy.lane += rank * self->relative->lanes.count;
  if (copy.queue != NONE) copy.queue += rank * self->relative->queues;
  copy.place.rank = rank;
  return plan_add_step(self->expanded, copy, operands);
}

static status expand_rank(const expander *self, uint32_t rank) {
  const plan *relative = self->relative;
  plan *expanded = self->expanded;
  arena *memory = &expanded->memory;
  expanded->buffers[rank] = relative->buffers[0];

  for (uint32_t i = 0; i < relative->lanes.count; i++) TRY(VECTOR_PUSH(memory, expanded->lanes, (lane){rank}));
  VECTOR_EACH (each_step, relative->steps) TRY(expand_step(self, rank, *each_step));
  VECTOR_EACH (ends, relative->links)
    TRY(VECTOR_PUSH(memory, expanded->links,
                    (link_ends){neighbour(self, rank, AHEAD, ends->sender), rank, ends->channel}));
  VECTOR_EACH (credit, relative->credits)
    TRY(VECTOR_PUSH(memory, expanded->credits, (rank_pair){rank, neighbour(self, rank, AHEAD, credit->peer)}));
  return OK;
}

static status expand_edge(const expander *self, edge relative) {
  const uint32_t steps = self->relative->steps.count;
  for (uint32_t rank = 0; rank < self->relative->ranks; rank++) {
    edge copy = {.from = neighbour(self, rank, AHEAD, relative.offset) * steps + relative.from,
                 .to = rank * steps + relative.to,
                 .weakness = relative.weakness};
    TRY(VECTOR_PUSH(&self->expanded->memory, self->expanded->edges, copy));
  }
  return OK;
}

status expand_plan(const plan *relative, const uint32_t *rank_at, plan *expanded) {
  TRY(plan_copy_header(expanded, relative));
  expanded->grid = (rank_grid){0};
  expanded->queues = relative->queues * relative->ranks;

  expander self = {.relative = relative, .rank_at = rank_at, .expanded = expanded};
  TRY(ARENA_NEW(&expanded->memory, self.point_of, relative->ranks));
  for (uint32_t point = 0; point < relative->ranks; point++) self.point_of[rank_at[point]] = point;

  for (uint32_t rank = 0; rank < relative->ranks; rank++) TRY(expand_rank(&self, rank));
  VECTOR_EACH (each_edge, relative->edges) TRY(expand_edge(&self, *each_edge));
  return OK;
}
