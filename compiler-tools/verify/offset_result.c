#include "compiler-tools/verify/offset_result.h"

typedef struct {
  const graph *graph;
  const plan *plan;
  const offset_values *values;
  diagnostics *out;
} checker;

static value_copy final_value(const checker *self, buffer_kind buffer, uint32_t cell) {
  return self->values->held[cell_of(&self->graph->cells, &(operand){.cell = cell, .buffer = buffer})];
}

static bool has_terms_of_share(const checker *self, value_copy held, uint32_t terms, uint32_t share) {
  if (held.index == NONE) return false;
  return self->values->values.at[held.index].terms == terms && share_of(self->plan->grid, self->values, held) == share;
}

static void report_wrong(const checker *self, buffer_kind buffer, uint32_t cell, const char *should) {
  report_error(self->out, FAULT_POSTCONDITION, self->plan->place, "in offsets, %s does not end up holding %s",
               chunk_name(self->plan, buffer, cell).text, should);
}

/* Whether no rank has two terms in a sum. */
static status has_distinct_ranks(arena *work, const checker *self, value_copy sum, bool *are_distinct) {
  const rank_grid grid = self->plan->grid;
  VECTOR(value_copy) stack = {0};
  bool *has_term;
  TRY(ARENA_NEW(work, has_term, self->plan->ranks));
  TRY(VECTOR_PUSH(work, stack, sum));

  *are_distinct = true;
  while (stack.count && *are_distinct) {
    stack.count--;
    const value_copy part = stack.at[stack.count];
    const relative_value *made = &self->values->values.at[part.index];
    if (made->terms == 1) {
      *are_distinct = !has_term[part.maker];
      has_term[part.maker] = true;
    } else {
      TRY(VECTOR_PUSH(work, stack, (value_copy){made->left.index, grid_add(grid, part.maker, made->left.maker)}));
      TRY(VECTOR_PUSH(work, stack, (value_copy){made->right.index, grid_add(grid, part.maker, made->right.maker)}));
    }
  }
  return OK;
}

/* Chunk k holds the sum of share k. A reducescatter has only chunk 0, which is the rank's own share. */
static status check_sums(arena *work, const checker *self) {
  const value_copy own_sum = final_value(self, BUFFER_OUTPUT, 0);
  for (uint32_t cell = 0; cell < buffer_cells(self->plan, 0, BUFFER_OUTPUT); cell++) {
    const value_copy held = final_value(self, BUFFER_OUTPUT, cell);
    if (held.index == own_sum.index && has_terms_of_share(self, held, self->plan->ranks, cell)) continue;
    report_wrong(self, BUFFER_OUTPUT, cell, "a copy of the one sum of its share over all ranks");
    return OK;
  }

  bool are_distinct;
  TRY(has_distinct_ranks(work, self, own_sum, &are_distinct));
  if (!are_distinct) report_wrong(self, BUFFER_OUTPUT, 0, "one term of each rank");
  return OK;
}

/* Chunk k comes from the rank at offset k. It is that rank's own share, or in an alltoall the receiver's. */
static void check_copies(const checker *self) {
  const bool is_alltoall = collectives[self->plan->collective].wide_input;
  for (uint32_t cell = 0; cell < buffer_cells(self->plan, 0, BUFFER_OUTPUT); cell++) {
    const value_copy held = final_value(self, BUFFER_OUTPUT, cell);
    if (held.maker == cell && has_terms_of_share(self, held, 1, is_alltoall ? 0 : cell)) continue;
    report_wrong(self, BUFFER_OUTPUT, cell, "what the rank at that offset has for it");
    return;
  }
}

static void check_input_intact(const checker *self) {
  for (uint32_t cell = 0; cell < buffer_cells(self->plan, 0, BUFFER_INPUT); cell++) {
    const value_copy held = final_value(self, BUFFER_INPUT, cell);
    if (held.maker == 0 && has_terms_of_share(self, held, 1, cell)) continue;
    report_wrong(self, BUFFER_INPUT, cell, "what it held at the start");
    return;
  }
}

status check_offset_result(arena *work, const graph *graph, const offset_values *values, placement where,
                           diagnostics *out) {
  const checker self = {.graph = graph, .plan = graph->plan, .values = values, .out = out};
  if (where == OUT_OF_PLACE) check_input_intact(&self);
  if (collectives[self.plan->collective].reduces) return check_sums(work, &self);
  check_copies(&self);
  return OK;
}
