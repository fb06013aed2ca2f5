/* The flight recorder: a ring of a rank's last calls. The thread that makes them writes it, and any other may read. */
#ifndef WEFT_RUNTIME_HEALTH_RECORDER_H
#define WEFT_RUNTIME_HEALTH_RECORDER_H

#include "runtime/base/api.h"
#include "runtime/base/names.h"
#include "support/arena.h"

enum { NO_OPERATOR = 15, NO_RANK = UINT16_MAX };

typedef union {
  struct {
    uint64_t count;
    uint32_t entry; /* of the code store, or NONE */
    uint16_t other; /* the root or the peer, or NO_RANK */
    uint8_t kind;   /* a weft_collective */
    uint8_t type : 4, op : 4;
  };
  uint64_t words[2];
} call_record;

static inline call_record call_record_of(weft_collective kind, uint64_t count, uint32_t type, uint32_t op,
                                         uint32_t other, uint32_t entry) {
  return (call_record){.words = {count, pair_key((uint16_t)other | kind << 16 | type << 24 | op << 28, entry)}};
}

/* Calls are numbered from 1 in their series: the collectives, or the sends to or the receives from one peer. */
typedef struct {
  call_record note;
  uint64_t number;
} recorded_call;

typedef struct {
  recorded_call *ring; /* NULL where it is off */
  uint64_t mask, written;
  uint64_t *totals; /* by series */
} recorder;

static inline uint32_t series_of(weft_collective kind, uint32_t peer) {
  return kind < WEFT_SEND ? 0 : 1 + 2 * peer + (kind == WEFT_RECEIVE);
}

/* Each store is a release, so a reader that sees part of an entry also sees that the one before it is complete. */
static inline void recorder_add(recorder *r, const call_record *notes, uint32_t count) {
  for (const call_record *note = notes; r->ring && count; note++, count--) {
    recorded_call *slot = &r->ring[r->written & r->mask];
    uint64_t *total = &r->totals[series_of(note->kind, note->other)], number = *total + 1;
    __atomic_store_n(&slot->note.words[0], note->words[0], __ATOMIC_RELEASE);
    __atomic_store_n(&slot->note.words[1], note->words[1], __ATOMIC_RELEASE);
    __atomic_store_n(&slot->number, number, __ATOMIC_RELEASE);
    __atomic_store_n(total, number, __ATOMIC_RELEASE);
    __atomic_store_n(&r->written, r->written + 1, __ATOMIC_RELEASE);
    __builtin_prefetch(&r->ring[(r->written + 2) & r->mask], 1); /* a store that missed would hold up the call's own */
  }
}

status recorder_open(recorder *r, arena *memory, uint32_t ranks);
/* Gives the calls that it holds, oldest first. */
status recorder_read(const recorder *r, arena *memory, recorded_call **calls, size_t *count);

#endif
