/* The receiving side of a link over a net plugin. */
#include <errno.h>
#include <string.h>

#include "runtime/transport/net_plugin_link.h"
#include "runtime/transport/transports.h"

/* Returns whether the receive has been posted. */
static bool post_receive(net_link *link, net_connection *connection, void *data, size_t size, int *error) {
  void **request = &connection->requests[connection->posted % MESSAGES_IN_FLIGHT];
  plugin_result result = net_receive(&link->rank->context, connection->handle, data, size, connection->region, request);
  *error = net_error(link, result);
  return result == 0 && *request;
}

static message_header *header_of(const net_link *link, uint64_t message) {
  return &link->incoming.headers[message % MESSAGES_IN_FLIGHT];
}

static int post_header_receives(net_link *link) {
  net_connection *headers = &link->incoming.connections[FOR_HEADERS];
  int error = 0;
  while (headers->posted < link->incoming.finished + MESSAGES_IN_FLIGHT &&
         post_receive(link, headers, header_of(link, headers->posted), sizeof(message_header), &error))
    headers->posted++;
  return error;
}

/* A header comes from the network, so it is checked before any byte lands. */
static int check_header(const net_link *link, uint64_t message) {
  const message_header *header = header_of(link, message);
  int received_bytes = link->incoming.connections[FOR_HEADERS].sizes[message % MESSAGES_IN_FLIGHT];
  if ((size_t)received_bytes != header_bytes(header) || header->size > link->rank->max_message_bytes) return EPROTO;
  return operation_fits(link->rank->arena_size, header->to, header->size) ? 0 : EFAULT;
}

/* Takes the headers that have arrived in their order, which is the order in which the peer sends the bulk data. */
static int take_headers(net_link *link) {
  net_connection *bulk = &link->incoming.connections[FOR_BULK];

  for (; net_has_moved(&link->incoming.connections[FOR_HEADERS], bulk->posted); bulk->posted++) {
    int error = check_header(link, bulk->posted);
    if (error) return error;

    const message_header *header = header_of(link, bulk->posted);
    if (is_bulk(header) && !post_receive(link, bulk, link->rank->arena + header->to, header->size, &error))
      return error;
  }
  return 0;
}

static void finish_message(net_link *link, const message_header *header) {
  char *target = link->rank->arena + header->to;

  /* The release pairs with the interpreter's acquire of this word, and publishes the writes received before it. */
  if (header->size == 0)
    __atomic_store_n((uint64_t *)target, header->value, __ATOMIC_RELEASE);
  else if (!is_bulk(header))
    memcpy(target, header->small_data, header->size);
}

int net_advance_receives(net_link *link) {
  net_direction *incoming = &link->incoming;
  int error = net_test_requests(link, incoming);
  if (!error) error = take_headers(link);

  for (; net_is_done(incoming, incoming->finished); incoming->finished++)
    finish_message(link, header_of(link, incoming->finished));
  return error ? error : post_header_receives(link);
}
