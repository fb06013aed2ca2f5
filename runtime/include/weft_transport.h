/* A transport carries one rank's writes into the arenas of ranks that it cannot map. TCP and verbs are built in, and a
 * shared object can supply another by defining
 *
 *     const weft_transport weft_transport_plugin = {sizeof(weft_transport), "name", ...};
 *
 * One thread at a time calls a rank's functions, and none of them may wait, except as is said of sources below. They
 * return 0 or an errno value. */
#ifndef WEFT_TRANSPORT_H
#define WEFT_TRANSPORT_H

#include <stddef.h>
#include <stdint.h>

#define WEFT_TRANSPORT_ADDRESS_BYTES 64
#define WEFT_TRANSPORT_REASON_BYTES 200

/* An arena, and the GPU that uses it. */
typedef struct {
  size_t size;
  void *arena;
  size_t arena_size;
  const char *gpu; /* its PCI address, as in /sys/bus/pci/devices; empty on the CPU */
  int on_gpu;      /* the arena is GPU memory */
  int dmabuf;      /* a descriptor for that memory, or -1. weft closes it */
  int needs_flush; /* a running kernel may see a store before an earlier write, unless the write is read back first */
} weft_transport_memory;

/* A buffer that the user has registered. It is GPU memory if the arena is. */
typedef struct {
  size_t size;
  void *address;
  size_t bytes;
  int dmabuf; /* a descriptor for the whole pages of the host's size that hold it, or -1. weft closes it */
  /* The user may free it and get other memory at its address, and weft would not notice. A transport that would go on
   * reading the old pages must refuse it. */
  int may_be_replaced;
} weft_transport_source;

typedef struct {
  size_t size;
  const char *name;

  /* The arena is host memory, of the same size on all ranks. On failure, `reason` may say more than the errno value. */
  int (*open)(void *arena, size_t arena_size, void **rank, char *reason);
  void (*close)(void *rank);

  /* Both ends of a link offer an address, and then accept the other's. `socket` is a non-blocking TCP connection to the
   * other end, which has shown the job's secret. Once the link is in use the transport may use it too, and progress is
   * called when it is readable. weft closes it. */
  int (*offer)(void *rank, int socket, void **link, void *address);
  int (*accept)(void *link, const void *address);
  void (*disconnect)(void *link);

  /* Offsets are into the arenas. A store is of 8 aligned bytes, and lands at once and after all the link's earlier
   * operations. Writes may land in any order. An operation outside the arena must break the link. EAGAIN means that
   * there is no room for now. */
  int (*write)(void *link, uint64_t from, uint64_t to, uint64_t size);
  int (*store)(void *link, uint64_t to, uint64_t value);
  /* Moves things along in both directions, and counts the link's operations so far whose source may be reused. */
  int (*progress)(void *link, uint64_t *completed);

  /* Unless NULL, it is called in place of `open`, and first with GPU memory. A rank that refuses that is opened again
   * with host memory, so the two ends of a link may have different kinds. */
  int (*open_near)(const weft_transport_memory *memory, void **rank, char *reason);

  /* It is NULL unless incoming operations need `progress`, and come by another way than the socket. weft then polls a
   * link while that is busy, and calls this before it stops or closes the link. EAGAIN keeps it polling. Otherwise the
   * next operation must make the socket readable, or else a descriptor of the link's own that this gives in place of
   * -1. weft does not read that. */
  int (*arm)(void *link, int *descriptor);

  /* These three are NULL unless the transport can send from memory other than the arena. Where they are, and for a
   * source that it refuses, weft copies the data into the arena first. Any thread may call the first two, also during
   * another call of the rank, and they may wait. A source is removed once no link reads it, and before `close`. */
  int (*add_source)(void *rank, const weft_transport_source *memory, void **source, char *reason);
  void (*remove_source)(void *rank, void *source);
  /* A `write` whose `from` is an offset into a source. If a failed call's memory has been freed, it must not crash. */
  int (*write_from)(void *link, void *source, uint64_t from, uint64_t to, uint64_t size);
} weft_transport;

#endif
