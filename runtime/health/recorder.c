#include "runtime/health/recorder.h"

#include "support/settings.h"

enum { MAX_SLOTS = 1 << 16 };

status recorder_open(recorder *self, uint32_t ranks) {
  uint64_t wanted;
  TRY(setting_number(SETTING_RECORDER, 0, MAX_SLOTS, &wanted));
  if (!wanted) return OK;

  uint64_t slots = 2;
  while (slots < wanted) slots *= 2;
  self->mask = slots - 1;
  TRY(ARENA_NEW(&self->memory, self->totals, series_count(ranks)));
  return ARENA_NEW(&self->memory, self->ring, slots);
}

void recorder_close(recorder *self) { arena_free(&self->memory); }

/* Pairs with the releases in recorder_add. */
static uint64_t load_acquire(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

/* One slot may always be in the middle of being overwritten, so the ring holds one call fewer than its size. */
static uint64_t oldest_intact(const recorder *self, uint64_t written) { return minus_or_zero(written, self->mask); }

status recorder_read(const recorder *self, arena *memory, recorded_call **calls, size_t *count) {
  uint64_t end = load_acquire(&self->written);
  uint64_t begin = oldest_intact(self, end);
  recorded_call *copies;
  TRY(ARENA_NEW(memory, copies, end - begin));

  for (uint64_t i = begin; i < end; i++) {
    const recorded_call *slot = &self->ring[i & self->mask];
    recorded_call *copy = &copies[i - begin];
    copy->record.words[0] = load_acquire(&slot->record.words[0]);
    copy->record.words[1] = load_acquire(&slot->record.words[1]);
    copy->number = load_acquire(&slot->number);
  }

  /* The writer may have reached the oldest slots while they were being copied. */
  uint64_t first_intact = min_u64(oldest_intact(self, load_acquire(&self->written)), end);
  *calls = copies + (first_intact - begin);
  *count = end - first_intact;
  return OK;
}

uint64_t recorder_total(const recorder *self, uint32_t series) { return load_acquire(&self->totals[series]); }
