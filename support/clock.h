/* Time: monotonic, but for wall_clock_ns. */
#ifndef WEFT_SUPPORT_CLOCK_H
#define WEFT_SUPPORT_CLOCK_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

static inline uint64_t clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static inline uint64_t wall_clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static inline struct timespec timespec_of(uint64_t ns) {
  return (struct timespec){(time_t)(ns / 1000000000U), (long)(ns % 1000000000U)};
}

static inline void sleep_ns(uint64_t duration) {
  struct timespec time = timespec_of(duration);
  nanosleep(&time, NULL);
}

/* The deadline is by clock_ns. */
static inline void wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline) {
  struct timespec time = timespec_of(deadline);
  pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &time);
}

#endif
