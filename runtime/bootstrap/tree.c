#include "runtime/bootstrap/tree.h"

#include <string.h>
#include <sys/socket.h>

#include "interpreter/abi/control.h"
#include "support/clock.h"

_Static_assert(MAX_RANKS <= 1 << MAX_TREE_LINKS, "the root has a link for each of its children");

/* A rank waits this much longer than the rendezvous server, whose timeout can name the rank at fault. */
static const uint64_t GRACE_NS = 1000000000;

enum { PARENT_LINK = 0 };

static bool has_parent(const tree *tree) { return tree->rank != 0; }

static uint32_t first_child_link(const tree *tree) { return has_parent(tree) ? PARENT_LINK + 1 : 0; }

/* The number of ranks in the subtree under `root`, itself included. They are consecutive, and start with `root`. */
static uint32_t subtree_size(uint32_t root, uint32_t ranks) {
  if (root == 0) return ranks;

  uint32_t lowest_bit = root & -root;
  return min_u32(lowest_bit, ranks - root);
}

static void add_link(tree *tree, uint32_t neighbour) {
  tree->links[tree->link_count] = (tree_link){.rank = neighbour, .connections = {-1, -1}};
  tree->link_count++;
}

static void list_neighbours(tree *tree) {
  if (has_parent(tree)) add_link(tree, tree_parent(tree->rank));

  uint32_t size = subtree_size(tree->rank, tree->ranks);
  for (uint32_t distance = 1; distance < size; distance *= 2) add_link(tree, tree->rank + distance);
}

static status connect_to_parent(tree *tree, endpoint parent, hello_message hello, wait_limit limit) {
  for (uint32_t purpose = 0; purpose < PURPOSES; purpose++) {
    hello.purpose = purpose;
    TRY(connect_with_hello(parent, &hello, limit, &tree->links[PARENT_LINK].connections[purpose]));
  }
  return OK;
}

/* Returns where the connection with this hello belongs, or NULL if it is not one that the rank still waits for. */
static int *find_child_slot(tree *tree, const hello_message *hello) {
  if (hello->purpose >= PURPOSES) return NULL;

  for (uint32_t i = first_child_link(tree); i < tree->link_count; i++) {
    int *slot = &tree->links[i].connections[hello->purpose];
    if (tree->links[i].rank == hello->rank && *slot < 0) return slot;
  }
  return NULL;
}

static status accept_children(tree *tree, listener *listener, wait_limit limit) {
  uint32_t missing = PURPOSES * (tree->link_count - first_child_link(tree));

  while (missing > 0) {
    TRY(listener_wait(listener, limit));
    hello_message hello;
    int connection = listener_accept(listener, &hello);
    if (connection < 0) continue;

    int *slot = find_child_slot(tree, &hello);
    if (slot) {
      *slot = connection;
      missing--;
    } else {
      socket_close(&connection);
    }
  }
  return OK;
}

static status link_neighbours(tree *tree, listener *listener, endpoint parent, hello_message hello, wait_limit limit) {
  if (has_parent(tree)) TRY(connect_to_parent(tree, parent, hello, limit));
  return accept_children(tree, listener, limit);
}

/* The server at a fixed address starts only when rank 0 comes, and its host may not be up yet either. */
static status connect_to_fixed_server(endpoint address, const hello_message *hello, wait_limit limit, int *server) {
  enum { PAUSE_NS = 20000000 };
  for (;;) {
    status result = connect_with_hello(address, hello, limit, server);
    if (result == OK || result == ERROR_SYSTEM) return result;
    if (clock_ns() >= limit.deadline_ns)
      return FAIL(ERROR_TIMEOUT, "set-up timed out: rank 0 does not listen at %s (%s)", endpoint_text(address).text,
                  error_message());

    socket_close(server);
    TRY(cancellation_check(limit.cancel));
    sleep_ns(PAUSE_NS);
  }
}

static status connect_to_server(const rendezvous_address *point, const hello_message *hello, wait_limit limit,
                                int *server) {
  if (point->is_fixed) return connect_to_fixed_server(point->listener, hello, limit, server);

  status result = connect_with_hello(point->listener, hello, limit, server);
  if (result == OK || result == ERROR_SYSTEM) return result;
  TRY(cancellation_check(limit.cancel));
  return FAIL(result,
              "cannot reach the process that made the unique id, as a rule rank 0 (%s): it has died, is on another "
              "host and WEFT_SOCKET_IFNAME is not set, or the id has been used or has expired",
              error_message());
}

static status receive_from_server(int server, wait_limit limit, void *message, size_t size) {
  status received = socket_receive(server, message, size, limit);
  if (received == OK || received == ERROR_SYSTEM) return received;
  TRY(cancellation_check(limit.cancel));
  return FAIL(received, "the process that made the unique id, as a rule rank 0, %s during set-up",
              received == ERROR_TIMEOUT ? "stopped responding" : "died");
}

/* An error in the reply becomes this rank's own. */
static status receive_reply(int server, wait_limit limit, rendezvous_reply *reply) {
  TRY(receive_from_server(server, limit, reply, sizeof *reply));
  if (reply->status == OK) return OK;

  /* The reply comes from the network, so neither the range of its status nor the end of its text is trusted. */
  status failure = (status)min_u32(reply->status, ERROR_PEER);
  return FAIL(failure, "%.*s", (int)sizeof reply->message - 1, reply->message);
}

/* The rank's side of the exchange that rendezvous.h draws. The caller closes `server`, whatever the status. */
static status rendezvous(const rendezvous_address *point, setup_wait *wait, tree *tree, listener *listener,
                         int *server) {
  wait_limit limit = setup_wait_limit(wait, -1);
  if (limit.deadline_ns != NO_DEADLINE) limit.deadline_ns += GRACE_NS;
  hello_message hello = {.secret = point->secret,
                         .timeout_ns = wait->info->timeout_ns,
                         .version = PROTOCOL_VERSION,
                         .rank = tree->rank,
                         .ranks = tree->ranks,
                         .listener = listener->address,
                         .purpose = only_reports_lateness(wait->info) ? TO_JOIN_WITHOUT_DEADLINE : TO_JOIN};

  rendezvous_reply reply;
  rendezvous_placement placement;
  TRY(connect_to_server(point, &hello, limit, server));
  TRY(receive_reply(*server, limit, &reply));
  TRY(receive_from_server(*server, limit, &placement, sizeof placement));

  /* The listener has read no hello yet, so it is not too late to give it the secret. */
  tree->secret = placement.secret;
  listener->secret = placement.secret;
  hello.secret = placement.secret;

  /* A second reply that comes before this rank is linked can only be an error, so it ends the linking. */
  wait_limit until_reply = limit;
  until_reply.interrupt = *server;
  status linked = link_neighbours(tree, listener, placement.parent, hello, until_reply);
  if (linked == ERROR_SYSTEM) return linked;

  /* Any other failure to link is another rank's fault, and the server's reply says whose. */
  const char linked_byte = 0;
  if (linked == OK) socket_send(*server, &linked_byte, sizeof linked_byte, limit);
  return receive_reply(*server, limit, &reply);
}

status tree_join(const rendezvous_address *point, const rank_info *info, cancellation cancel, tree *tree) {
  *tree = (struct tree){.rank = info->rank, .ranks = info->ranks};
  list_neighbours(tree);

  if (point->is_fixed && info->rank == 0) TRY(rendezvous_start_fixed(info->timeout_ns, point));

  setup_wait wait = setup_wait_begin(info, cancel, "the other ranks to join");
  listener for_children;
  int server = -1;
  status result = listener_open(&for_children, point->secret);
  if (result == OK) result = rendezvous(point, &wait, tree, &for_children, &server);

  bool has_tried_to_connect = server >= 0;
  if (result == OK) socket_reset_on_close(server);
  socket_close(&server);
  listener_close(&for_children);

  if (!has_tried_to_connect) rendezvous_give_up(point, info->rank);
  return result;
}

void tree_close(tree *tree) {
  /* A child reads the last message of every all-gather. */
  if (has_parent(tree)) socket_reset_on_close(tree->links[PARENT_LINK].connections[FOR_DATA]);

  for (uint32_t i = 0; i < tree->link_count; i++)
    for (uint32_t purpose = 0; purpose < PURPOSES; purpose++) socket_close(&tree->links[i].connections[purpose]);
}

void tree_abandon_allgathers(tree *tree) {
  tree->is_abandoned = true;
  for (uint32_t i = 0; i < tree->link_count; i++) shutdown(tree->links[i].connections[FOR_DATA], SHUT_RDWR);
}

status tree_allgather(const tree *tree, const void *own, void *all, size_t size, wait_limit limit,
                      uint32_t *neighbour) {
  char *parts = all;
  char *own_part = parts + tree->rank * size;
  size_t all_bytes = tree->ranks * size;
  memmove(own_part, own, size);

  /* Each child sends the parts of its whole subtree, which lie side by side. */
  for (uint32_t i = first_child_link(tree); i < tree->link_count; i++) {
    const tree_link *child = &tree->links[i];
    size_t subtree_bytes = subtree_size(child->rank, tree->ranks) * size;
    *neighbour = child->rank;
    TRY(socket_receive(child->connections[FOR_DATA], parts + child->rank * size, subtree_bytes, limit));
  }

  /* This rank's subtree goes up to the parent, and the parts of all ranks come back. */
  if (has_parent(tree)) {
    const tree_link *parent = &tree->links[PARENT_LINK];
    size_t subtree_bytes = subtree_size(tree->rank, tree->ranks) * size;
    *neighbour = parent->rank;
    TRY(socket_send(parent->connections[FOR_DATA], own_part, subtree_bytes, limit));
    TRY(socket_receive(parent->connections[FOR_DATA], all, all_bytes, limit));
  }

  /* The last child is served first, since later children have deeper subtrees. */
  for (uint32_t i = tree->link_count; i > first_child_link(tree); i--) {
    const tree_link *child = &tree->links[i - 1];
    *neighbour = child->rank;
    TRY(socket_send(child->connections[FOR_DATA], all, all_bytes, limit));
  }
  return OK;
}
