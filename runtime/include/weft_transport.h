/* A transport carries one rank's writes into the arenas of ranks that it cannot map. TCP and verbs are built in, and a
 * shared object can supply another by defining
 *
 *     const weft_transport weft_transport_plugin = {sizeof(weft_transport), "name", ...};
 *
 * One thread at a time calls a rank's functions, and none of them may wait. They return 0 or an errno value. */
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
} weft_transport;

#endif
