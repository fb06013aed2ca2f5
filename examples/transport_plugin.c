/* The smallest useful transport: one operation at a time over the socket that weft provides.
 *
 *   cc -shared -fPIC examples/transport_plugin.c -Iout/include -o simple.so
 *   out/bin/weft run plans/allreduce_ring.4.xml --transport ./simple.so
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <weft_transport.h>

/* An operation on its way in or out: three words, and then `size` bytes of the arena. */
typedef struct {
  uint64_t to, size, value;
  uint64_t from, done;
} transfer;

enum { HEAD_BYTES = 3 * sizeof(uint64_t) };

typedef struct {
  char *arena;
  size_t arena_size;
  int socket, sending;
  transfer out, in;
  uint64_t completed;
} channel;

static int open_rank(void *arena, size_t size, void **rank, char *reason) {
  (void)reason;
  channel *c = *rank = calloc(1, sizeof *c);
  if (c) *c = (channel){.arena = arena, .arena_size = size};
  return c ? 0 : ENOMEM;
}

static int offer(void *rank, int socket, void **link, void *address) {
  (void)address;
  channel *c = *link = malloc(sizeof *c);
  if (!c) return ENOMEM;
  *c = *(channel *)rank;
  c->socket = socket;
  return 0;
}

static int take_address(void *link, const void *address) { return link && address ? 0 : EINVAL; }

static int begin(channel *c, transfer t) {
  if (c->sending) return EAGAIN;
  c->out = t;
  c->sending = 1;
  return 0;
}

static int write_bytes(void *link, uint64_t from, uint64_t to, uint64_t size) {
  return begin(link, (transfer){.to = to, .size = size, .from = from});
}

static int store_word(void *link, uint64_t to, uint64_t value) {
  return begin(link, (transfer){.to = to, .value = value});
}

static char *next_byte(transfer *t, char *data) {
  return t->done < HEAD_BYTES ? (char *)t + t->done : data + (t->done - HEAD_BYTES);
}

static size_t bytes_left(const transfer *t) { return HEAD_BYTES + (t->done < HEAD_BYTES ? 0 : t->size) - t->done; }

static int progress(void *link, uint64_t *completed) {
  channel *c = link;
  transfer *in = &c->in, *out = &c->out;
  ssize_t moved;
  while (c->sending &&
         (moved = send(c->socket, next_byte(out, c->arena + out->from), bytes_left(out), MSG_NOSIGNAL)) > 0) {
    out->done += (uint64_t)moved;
    c->sending = bytes_left(out) > 0;
    c->completed += !c->sending;
  }
  *completed = c->completed;
  if (c->sending && errno != EAGAIN) return errno;
  while ((moved = recv(c->socket, next_byte(in, c->arena + in->to), bytes_left(in), 0)) > 0) {
    if ((in->done += (uint64_t)moved) < HEAD_BYTES) continue;
    if (in->to > c->arena_size || (in->size ? in->size : sizeof in->value) > c->arena_size - in->to) return EFAULT;
    if (!in->size) __atomic_store_n((uint64_t *)(c->arena + in->to), in->value, __ATOMIC_RELEASE);
    if (!bytes_left(in)) in->done = 0;
  }
  return moved < 0 && errno != EAGAIN ? errno : 0;
}

const weft_transport weft_transport_plugin = {.size = sizeof(weft_transport),
                                              .name = "simple",
                                              .open = open_rank,
                                              .close = free,
                                              .offer = offer,
                                              .accept = take_address,
                                              .disconnect = free,
                                              .write = write_bytes,
                                              .store = store_word,
                                              .progress = progress};
