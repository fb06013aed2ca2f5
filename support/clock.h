/* Monotonic time. */
#ifndef WEFT_SUPPORT_CLOCK_H
#define WEFT_SUPPORT_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline uint64_t clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static inline void sleep_ns(uint64_t duration) {
  nanosleep(&(struct timespec){(time_t)(duration / 1000000000U), (long)(duration % 1000000000U)}, NULL);
}

#endif
