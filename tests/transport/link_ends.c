#include "tests/transport/link_ends.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "runtime/bootstrap/socket.h"
#include "support/settings.h"

const weft_transport *tested_transport;
link_end ends[2];
int link_ends_dmabuf = -1;

void link_ends_open(bool on_gpu) {
  int sockets[2];
  char addresses[2][TRANSPORT_ADDRESS_BYTES] = {{0}};
  EXPECT_OK(transport_find(setting_value(SETTING_TRANSPORT), &tested_transport));
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);

  for (int i = 0; i < 2; i++) {
    ends[i] = (link_end){.arena = calloc(1, ARENA_BYTES + sizeof(uint64_t)), .socket = sockets[i]};
    weft_transport_memory memory = {sizeof memory, ends[i].arena,    ARENA_BYTES,     "",
                                    on_gpu,        link_ends_dmabuf, on_gpu && i == 1};
    EXPECT_OK(transport_open(tested_transport, &memory, &ends[i].rank));
    assert_int_equal(tested_transport->offer(ends[i].rank, sockets[i], &ends[i].link, addresses[i]), 0);
  }
  for (int i = 0; i < 2; i++) assert_int_equal(tested_transport->accept(ends[i].link, addresses[!i]), 0);
}

int link_ends_close(void **state) {
  (void)state;
  for (int i = 0; i < 2; i++) {
    tested_transport->disconnect(ends[i].link);
    tested_transport->close(ends[i].rank);
    socket_close(&ends[i].socket);
    free(ends[i].arena);
  }
  return 0;
}

int link_ends_progress(void) {
  int first = tested_transport->progress(ends[0].link, &ends[0].completed);
  int second = tested_transport->progress(ends[1].link, &ends[1].completed);
  return first ? first : second;
}

void link_end_post(link_end *end, uint64_t from, uint64_t to, uint64_t size) {
  for (;;) {
    int error =
        size ? tested_transport->write(end->link, from, to, size) : tested_transport->store(end->link, to, from);
    if (error == 0) break;
    assert_int_equal(error, EAGAIN);
    assert_int_equal(link_ends_progress(), 0);
  }
  end->posted++;
}

void link_end_await(const link_end *end, uint64_t offset, uint64_t value) {
  while (__atomic_load_n((uint64_t *)(end->arena + offset), __ATOMIC_ACQUIRE) != value)
    assert_int_equal(link_ends_progress(), 0);
}
