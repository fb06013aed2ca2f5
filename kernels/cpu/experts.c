/* The stages of an exchange with experts on the CPU. */
#include "kernels/cpu/float_rows.h"
#include "kernels/cpu/row_operators.h"

enum { TILE_COLUMNS = 1024 };

static void quantise_row(const arithmetic *math, const expert_operands *op, char *message, const char *row) {
  float *scales = (float *)(message + scales_offset(op));
  float values[SCALE_COLUMNS];

  for (size_t column = 0; column < op->hidden; column += SCALE_COLUMNS) {
    const size_t count = min_u64(op->hidden - column, SCALE_COLUMNS);
    load_floats(math, op->type, values, row + column * type_bytes(op->type), count);

    const fp8_scaling scaling = scaling_of_group(op, largest_magnitude(0, values, count));
    math->round_floats[TYPE_E4M3](message + column, values, scaling.factor, count);
    scales[column / SCALE_COLUMNS] = scaling.scale;
  }
}

/* So far, the tally has counted the choices before this one. */
static void pack_choice(const arithmetic *math, const expert_operands *op, uint32_t choice) {
  const uint32_t expert = expert_of(op, choice), rank = expert / local_experts(op);
  uint32_t *to_expert = &choices_by_expert(op, op->rank)[expert];
  uint32_t *to_rank = &choices_by_rank(op, op->rank)[rank];
  uint32_t *messages = &messages_by_rank(op, op->rank)[rank];

  char *message =
      address_choice(op, choice, (choice_counts){.to_expert = *to_expert, .to_rank = *to_rank, .messages = *messages});
  ++*to_expert;
  ++*to_rank;
  if (!message) return;

  ++*messages;
  const char *row = op->tokens + choice / op->top_k * token_bytes(op);
  if (op->as_fp8)
    quantise_row(math, op, message, row);
  else
    memcpy(message, row, token_bytes(op));
}

void cpu_pack_tokens(const arithmetic *math, const expert_operands *op) {
  memset(tally_of(op, op->rank), 0, tally_words(op) * sizeof(uint32_t));

  uint32_t first_bad = NONE;
  for (uint32_t token = 0; token < op->max_tokens; token++)
    for (uint32_t position = 0; position < op->top_k; position++) {
      const uint32_t choice = token * op->top_k + position;
      returning_rows(op)[choice] = NONE;
      if (token >= sent_tokens(op)) continue;

      if (is_bad_choice(op, choice)) first_bad = min_u32(first_bad, choice);
      if (expert_of(op, choice) != NONE) pack_choice(math, op, choice);
    }
  tally_own_fault(op, first_bad);
}

static void unpack_message(const expert_operands *op, uint32_t source, const char *message) {
  for (uint32_t position = 0; position < op->top_k; position++) {
    const uint32_t row = receive_choice(op, source, message, position);
    if (row == NONE) continue;

    memcpy(op->rows + row * dispatched_bytes(op), message, dispatched_bytes(op));
    for (uint32_t group = 0; op->as_fp8 && group < scale_groups(op); group++) receive_scale(op, message, row, group);
  }
}

void cpu_unpack_tokens(const expert_operands *op, uint32_t source) {
  for (uint32_t local = source; local < local_experts(op); local += op->ranks)
    op->counts[local] = count_of_local_expert(op, local);

  for (uint32_t index = 0; index < messages_by_rank(op, source)[op->rank]; index++)
    unpack_message(op, source, message_at(op, source, index));
}

void cpu_pack_results(const expert_operands *op, uint32_t source) {
  const uint32_t first = source * max_results(op);
  for (uint32_t result = first; result < first + results_for(op, source); result++)
    memcpy(result_at(op, result), row_to_return(op, result), token_bytes(op));
}

static void sum_tile(const arithmetic *math, const expert_operands *op, uint32_t token, size_t column, size_t count) {
  const size_t offset = column * type_bytes(op->type);
  float sums[TILE_COLUMNS] = {0};
  float terms[TILE_COLUMNS];

  for (uint32_t choice = token * op->top_k; choice < (token + 1) * op->top_k; choice++) {
    const char *row = returned_row(op, choice);
    if (!row) continue;

    const float weight = op->weights[choice];
    load_floats(math, op->type, terms, row + offset, count);
    for (size_t i = 0; i < count; i++) sums[i] += weight * terms[i];
  }
  store_floats(math, op->type, op->tokens + token * token_bytes(op) + offset, sums, count);
}

void cpu_sum_results(const arithmetic *math, const expert_operands *op, uint32_t token) {
  for (size_t column = 0; column < op->hidden; column += TILE_COLUMNS)
    sum_tile(math, op, token, column, min_u64(op->hidden - column, TILE_COLUMNS));
}
