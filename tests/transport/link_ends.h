/* Two ends of one link of the transport that WEFT_TRANSPORT names, without a proxy. */
#ifndef WEFT_TESTS_TRANSPORT_LINK_ENDS_H
#define WEFT_TESTS_TRANSPORT_LINK_ENDS_H

#include "runtime/transport/transports.h"
#include "tests/support/cases.h"

/* More than Soft-RoCE takes in one message. */
enum { ARENA_BYTES = 10 << 20, LARGE_BYTES = 9 << 20 };

typedef struct {
  char *arena; /* One more word follows it. */
  void *rank, *link;
  int socket;
  uint64_t posted, completed;
} link_end;

extern const weft_transport *tested_transport;
extern link_end ends[2];
/* The descriptor that both ends are given for their arenas, which starts as -1. */
extern int link_ends_dmabuf;

/* With `on_gpu`, host memory stands in for a GPU's, and end 1 asks to be flushed, as an older GPU does. */
void link_ends_open(bool on_gpu);
/* A case's tear-down. */
int link_ends_close(void **state);

/* Drives both ends, and returns the error of either. */
int link_ends_progress(void);
/* Waits for room. With a size of 0, it stores `from`. */
void link_end_post(link_end *end, uint64_t from, uint64_t to, uint64_t size);
void link_end_await(const link_end *end, uint64_t offset, uint64_t value);

#endif
