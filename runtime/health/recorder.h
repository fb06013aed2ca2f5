/* The flight recorder: a ring of a rank's last calls. The thread that makes the calls writes it, without a lock, and
 * any other thread may read it. */
#ifndef WEFT_RUNTIME_HEALTH_RECORDER_H
#define WEFT_RUNTIME_HEALTH_RECORDER_H

#include "runtime/health/call_record.h"
#include "support/arena.h"

/* A zeroed recorder is off. */
typedef struct {
  arena memory;
  recorded_call *ring;
  uint64_t mask;    /* the ring's size, a power of two, less one */
  uint64_t written; /* calls so far */
  uint64_t *totals; /* the same by series */
} recorder;

/* It stays off if the setting says so. Close it whatever the status. */
status recorder_open(recorder *self, uint32_t ranks);
void recorder_close(recorder *self);

static inline bool recorder_is_on(const recorder *self) { return self->ring != NULL; }

/* Each store is a release that pairs with an acquire in recorder_read or recorder_total. So a reader that sees any part
 * of a slot overwritten also sees, in `written`, that the writer has reached it. */
static inline void recorder_add(recorder *self, const call_record *record) {
  recorded_call *slot = &self->ring[self->written & self->mask];
  uint64_t *total = &self->totals[series_of(record->kind, record->other)];
  uint64_t number = *total + 1;

  __atomic_store_n(&slot->record.words[0], record->words[0], __ATOMIC_RELEASE);
  __atomic_store_n(&slot->record.words[1], record->words[1], __ATOMIC_RELEASE);
  __atomic_store_n(&slot->number, number, __ATOMIC_RELEASE);
  __atomic_store_n(total, number, __ATOMIC_RELEASE);
  __atomic_store_n(&self->written, self->written + 1, __ATOMIC_RELEASE);

  /* A store here that missed the cache would hold up the stores of the call itself. */
  enum { SLOTS_AHEAD = 2, FOR_WRITING = 1 };
  __builtin_prefetch(&self->ring[(self->written + SLOTS_AHEAD) & self->mask], FOR_WRITING);
}

/* Copies the calls that it holds into `memory`, oldest first. */
status recorder_read(const recorder *self, arena *memory, recorded_call **calls, size_t *count);
uint64_t recorder_total(const recorder *self, uint32_t series);

#endif
