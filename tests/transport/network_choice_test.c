/* Which network ranks on several hosts get, on a made-up NIC that stands in for the functions of libibverbs. */
#include <errno.h>
#include <stdlib.h>

#include "runtime/transport/transports.h"
#include "runtime/transport/verbs_port.h"
#include "support/settings.h"
#include "tests/support/cases.h"

/* It has one active port, whose only address is at index 0. */
static struct {
  bool is_present, has_reliable_queue_pairs;
  uint8_t link_layer;
} nic;

static struct ibv_device device = {.name = "mlx5_0"};
static struct ibv_context context = {.device = &device, .async_fd = -1};

static struct ibv_device **list_devices(int *count) {
  static struct ibv_device *devices[] = {&device, NULL};
  (void)count;
  return nic.is_present ? devices : devices + 1;
}

static struct ibv_context *open_device(struct ibv_device *opened) {
  (void)opened;
  return &context;
}

static int query_device(struct ibv_context *opened, struct ibv_device_attr *attributes) {
  (void)opened;
  attributes->phys_port_cnt = 1;
  return 0;
}

static int query_port(struct ibv_context *opened, uint8_t port, struct _compat_ibv_port_attr *attributes) {
  (void)opened, (void)port;
  *(struct ibv_port_attr *)attributes =
      (struct ibv_port_attr){.state = IBV_PORT_ACTIVE, .gid_tbl_len = 8, .link_layer = nic.link_layer};
  return 0;
}

static int query_gid(struct ibv_context *opened, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                     uint32_t flags, size_t size) {
  (void)opened, (void)port, (void)flags, (void)size;
  *entry = (struct ibv_gid_entry){0};
  return index == 0 ? 0 : ENODATA;
}

static struct ibv_pd *make_domain(struct ibv_context *opened) {
  static struct ibv_pd domain;
  (void)opened;
  return &domain;
}

static struct ibv_cq *make_completion_queue(struct ibv_context *opened, int depth, void *owner,
                                            struct ibv_comp_channel *channel, int vector) {
  static struct ibv_cq queue;
  (void)opened, (void)depth, (void)owner, (void)channel, (void)vector;
  return &queue;
}

static struct ibv_qp *make_queue_pair(struct ibv_pd *domain, struct ibv_qp_init_attr *attributes) {
  static struct ibv_qp pair;
  (void)domain, (void)attributes;
  errno = EOPNOTSUPP;
  return nic.has_reliable_queue_pairs ? &pair : NULL;
}

/* It stands for every function that only has to succeed, whatever its arguments. */
static int succeed(void) { return 0; }
#define SUCCEEDS(function) .function = (__typeof__(verbs.function))(void (*)(void))succeed

static int plug_in(void **state) {
  (void)state;
  static bool has_loaded;
  verbs_port port;
  if (!has_loaded && verbs_port_open("", &port) == OK) verbs.ibv_close_device(port.context);
  has_loaded = true;

  verbs = (verbs_library){.ibv_get_device_list = list_devices,
                          .ibv_open_device = open_device,
                          .ibv_query_device = query_device,
                          .ibv_query_port = query_port,
                          ._ibv_query_gid_ex = query_gid,
                          .ibv_alloc_pd = make_domain,
                          .ibv_create_cq = make_completion_queue,
                          .ibv_create_qp = make_queue_pair,
                          SUCCEEDS(ibv_free_device_list),
                          SUCCEEDS(ibv_close_device),
                          SUCCEEDS(ibv_dealloc_pd),
                          SUCCEEDS(ibv_destroy_cq),
                          SUCCEEDS(ibv_modify_qp),
                          SUCCEEDS(ibv_destroy_qp)};
  nic.is_present = nic.has_reliable_queue_pairs = true;
  nic.link_layer = IBV_LINK_LAYER_INFINIBAND;

  setting_adopt(SETTING_IB_GID, NULL, NULL);
  setting_adopt(SETTING_NETWORK, NULL, NULL);
  return 0;
}

/* The choice where the other ranks can use the set `of_others`. */
static status choose(uint64_t of_others, const weft_transport **chosen) {
  uint64_t own = transports_usable();
  return transport_choose(3, own & of_others, own | of_others, chosen);
}

static const weft_transport *chosen_with(uint64_t of_others) {
  const weft_transport *chosen;
  EXPECT_OK(choose(of_others, &chosen));
  return chosen;
}

static void verbs_is_taken_only_if_every_rank_has_it(void **state) {
  (void)state;
  assert_ptr_equal(chosen_with(UINT64_MAX), &verbs_transport);
  assert_ptr_equal(chosen_with(0), &tcp_transport);
  nic.is_present = false;
  EXPECT_ERROR(verbs_probe(), ERROR_UNAVAILABLE, "no active RDMA port");
  assert_ptr_equal(chosen_with(UINT64_MAX), &tcp_transport);
}

static void a_nic_without_reliable_queue_pairs_is_found_out_at_set_up(void **state) {
  (void)state;
  nic.has_reliable_queue_pairs = false;
  EXPECT_ERROR(verbs_probe(), ERROR_SYSTEM, "mlx5_0 cannot make a reliable queue pair: Operation not supported");
  assert_ptr_equal(chosen_with(UINT64_MAX), &tcp_transport);
}

static void the_gid_index_of_a_roce_script_does_nothing_on_infiniband(void **state) {
  (void)state;
  setting_adopt(SETTING_IB_GID, "NCCL_IB_GID_INDEX", "3");
  EXPECT_OK(verbs_probe());
  nic.link_layer = IBV_LINK_LAYER_ETHERNET;
  EXPECT_ERROR(verbs_probe(), ERROR_SYSTEM, "no active RDMA port with an address at NCCL_IB_GID_INDEX=3");
}

static void a_named_network_is_used_or_is_an_error(void **state) {
  (void)state;
  const weft_transport *chosen;
  setting_adopt(SETTING_NETWORK, "NCCL_NET", "tcp");
  assert_ptr_equal(chosen_with(UINT64_MAX), &tcp_transport);

  setting_adopt(SETTING_NETWORK, "NCCL_NET", "verbs");
  assert_ptr_equal(chosen_with(UINT64_MAX), &verbs_transport);
  EXPECT_ERROR(choose(0, &chosen), ERROR_UNAVAILABLE, "NCCL_NET asks for verbs, which another rank cannot use");
  nic.is_present = false;
  EXPECT_ERROR(choose(UINT64_MAX, &chosen), ERROR_UNAVAILABLE, "which rank 3 cannot use: there is no active RDMA port");
}

#define WITH_NIC(name) TEST(name, .set_up = plug_in)

TEST_SUITE(network_choice) {
  const test_case cases[] = {
      WITH_NIC(verbs_is_taken_only_if_every_rank_has_it),
      WITH_NIC(a_nic_without_reliable_queue_pairs_is_found_out_at_set_up),
      WITH_NIC(the_gid_index_of_a_roce_script_does_nothing_on_infiniband),
      WITH_NIC(a_named_network_is_used_or_is_an_error),
  };
  return RUN_CASES(cases);
}
