/* Which network, port and address ranks get, on made-up NICs that stand in for the functions of libibverbs. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/transport/transports.h"
#include "runtime/transport/verbs_port.h"
#include "support/settings.h"
#include "tests/support/cases.h"

enum { MAX_NICS = 3, GID_TABLE_LENGTH = 8, WIDTH_4X = 2, SPEED_EDR = 32, SPEED_HDR = 64 };

/* An entry without an address is a hole in the table. */
typedef struct {
  const char *address;
  enum ibv_gid_type type;
} made_up_gid;

/* All its ports are active, and alike. */
typedef struct {
  struct ibv_device device; /* first, so that a pointer to it also points to this */
  struct ibv_context context;
  bool is_present, has_reliable_queue_pairs;
  uint8_t link_layer, ports, speed;
  made_up_gid gids[GID_TABLE_LENGTH];
} made_up_nic;

/* They are mlx5_0 to mlx5_2, of which two_sockets.xml lacks the last. Only the first is present to begin with. */
static made_up_nic nics[MAX_NICS];
static int open_devices;

static struct ibv_device **list_devices(int *count) {
  static struct ibv_device *devices[MAX_NICS + 1];
  (void)count;
  size_t listed = 0;
  for (size_t i = 0; i < MAX_NICS; i++)
    if (nics[i].is_present) devices[listed++] = &nics[i].device;
  devices[listed] = NULL;
  return devices;
}

static const made_up_nic *nic_of(const struct ibv_context *opened) { return (const made_up_nic *)opened->device; }

static struct ibv_context *open_device(struct ibv_device *device) {
  made_up_nic *nic = (made_up_nic *)device;
  nic->context = (struct ibv_context){.device = device, .async_fd = -1};
  open_devices++;
  return &nic->context;
}

static int close_device(struct ibv_context *opened) {
  (void)opened;
  open_devices--;
  return 0;
}

static int query_device(struct ibv_context *opened, struct ibv_device_attr *attributes) {
  attributes->phys_port_cnt = nic_of(opened)->ports;
  return 0;
}

static int query_port(struct ibv_context *opened, uint8_t port, struct _compat_ibv_port_attr *attributes) {
  (void)port;
  *(struct ibv_port_attr *)attributes = (struct ibv_port_attr){.state = IBV_PORT_ACTIVE,
                                                               .gid_tbl_len = GID_TABLE_LENGTH,
                                                               .active_width = WIDTH_4X,
                                                               .active_speed = nic_of(opened)->speed,
                                                               .link_layer = nic_of(opened)->link_layer};
  return 0;
}

static int query_gid(struct ibv_context *opened, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                     uint32_t flags, size_t size) {
  (void)port, (void)flags, (void)size;
  const made_up_gid *gid = &nic_of(opened)->gids[index];
  *entry = (struct ibv_gid_entry){.gid_type = gid->type};
  return gid->address && inet_pton(AF_INET6, gid->address, entry->gid.raw) == 1 ? 0 : ENODATA;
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
  return nics[0].has_reliable_queue_pairs ? &pair : NULL;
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
                          .ibv_close_device = close_device,
                          SUCCEEDS(ibv_dealloc_pd),
                          SUCCEEDS(ibv_destroy_cq),
                          SUCCEEDS(ibv_modify_qp),
                          SUCCEEDS(ibv_destroy_qp)};
  for (int i = 0; i < MAX_NICS; i++) {
    nics[i] = (made_up_nic){.is_present = i == 0,
                            .has_reliable_queue_pairs = true,
                            .link_layer = IBV_LINK_LAYER_INFINIBAND,
                            .ports = 1,
                            .speed = SPEED_HDR,
                            .gids = {{.address = "fe80::1", .type = IBV_GID_TYPE_IB}}};
    snprintf(nics[i].device.name, sizeof nics[i].device.name, "mlx5_%d", i);
  }

  for (setting_id id = 0; id < SETTING_COUNT; id++) setting_adopt(id, NULL, NULL);
  setting_adopt(SETTING_TOPOLOGY_FILE, NULL, "tests/topology/two_sockets.xml");
  setenv("LOCAL_RANK", "0", 1);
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
  nics[0].is_present = false;
  EXPECT_ERROR(verbs_probe(), ERROR_UNAVAILABLE, "no active RDMA port");
  assert_ptr_equal(chosen_with(UINT64_MAX), &tcp_transport);
}

static void a_nic_without_reliable_queue_pairs_is_found_out_at_set_up(void **state) {
  (void)state;
  nics[0].has_reliable_queue_pairs = false;
  EXPECT_ERROR(verbs_probe(), ERROR_SYSTEM, "mlx5_0 cannot make a reliable queue pair: Operation not supported");
  assert_ptr_equal(chosen_with(UINT64_MAX), &tcp_transport);
}

static void the_gid_index_of_a_roce_script_does_nothing_on_infiniband(void **state) {
  (void)state;
  setting_adopt(SETTING_IB_GID, "NCCL_IB_GID_INDEX", "3");
  EXPECT_OK(verbs_probe());
  nics[0].link_layer = IBV_LINK_LAYER_ETHERNET;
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
  nics[0].is_present = false;
  EXPECT_ERROR(choose(UINT64_MAX, &chosen), ERROR_UNAVAILABLE, "which rank 3 cannot use: there is no active RDMA port");
}

/* The GPUs of two_sockets.xml, by their paths to their nearest NICs. */
#define GPU_PIX "0000:11:00.0"
#define GPU_PXB "0000:15:00.0"
#define GPU_PHB "0000:20:00.0"
#define GPU_P2C "0000:80:00.0"

static void plug_in_all(void) {
  for (size_t i = 0; i < MAX_NICS; i++) nics[i].is_present = true;
}

/* The port's context has been closed, which leaves a made-up one readable. */
static verbs_port port_for(const char *gpu) {
  verbs_port port;
  EXPECT_OK(verbs_port_open(gpu, &port));
  verbs.ibv_close_device(port.context);
  assert_int_equal(open_devices, 0);
  return port;
}

static void expect_port(const char *gpu, const char *expected) {
  verbs_port port = port_for(gpu);
  phrase name = phrase_of("%s:%d", port.context->device->name, port.number);
  assert_string_equal(name.text, expected);
}

static void a_gpu_takes_the_nearest_port_that_is_allowed_and_an_unknown_one_if_it_must(void **state) {
  (void)state;
  plug_in_all();
  expect_port(GPU_PIX, "mlx5_1:1");
  expect_port(GPU_P2C, "mlx5_0:1");

  nics[1].ports = 2;
  setting_adopt(SETTING_IB_HCA, NULL, "mlx5_0,mlx5_1:2");
  expect_port(GPU_PIX, "mlx5_1:2");
  setting_adopt(SETTING_IB_HCA, NULL, "mlx5_2");
  expect_port(GPU_PIX, "mlx5_2:1");
}

static void a_nic_is_found_by_its_address_in_sysfs_before_its_name(void **state) {
  (void)state;
  char folder[] = "/tmp/weft-sysfs-XXXXXX";
  assert_non_null(mkdtemp(folder));
  phrase function = phrase_of("%s/0000:12:00.0", folder), link = phrase_of("%s/device", folder);
  assert_true(mkdir(function.text, S_IRWXU) == 0 && symlink(function.text, link.text) == 0);
  snprintf(nics[0].device.ibdev_path, sizeof nics[0].device.ibdev_path, "%s", folder);

  path_kind path = port_for(GPU_PIX).path;
  assert_true(unlink(link.text) == 0 && rmdir(function.text) == 0 && rmdir(folder) == 0);
  assert_int_equal(path, PATH_PIX);
}

static void cpu_ranks_take_turns_on_the_fastest_ports_of_one_fabric(void **state) {
  (void)state;
  plug_in_all();
  setenv("LOCAL_RANK", "4", 1);
  expect_port("", "mlx5_1:1");

  nics[0].speed = SPEED_EDR;
  setenv("LOCAL_RANK", "3", 1);
  expect_port("", "mlx5_2:1");
  nics[2].link_layer = IBV_LINK_LAYER_ETHERNET;
  expect_port("", "mlx5_1:1");
}

static void gpu_direct_reaches_as_far_as_its_level(void **state) {
  (void)state;
  static const struct {
    const char *level, *allowed, *refused;
  } cases[] = {{"auto", GPU_P2C, GPU_PHB}, {"PIX", GPU_PIX, GPU_PXB}, {"pxb", GPU_PXB, GPU_P2C}, {"PHB", GPU_PHB, ""}};
  plug_in_all();

  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    setting_adopt(SETTING_GPU_DIRECT, "NCCL_NET_GDR_LEVEL", cases[i].level);
    verbs_port allowed = port_for(cases[i].allowed), refused = port_for(cases[i].refused);
    EXPECT_OK(verbs_port_check_gpu_direct(&allowed));
    EXPECT_ERROR(verbs_port_check_gpu_direct(&refused), ERROR_UNAVAILABLE, "NCCL_NET_GDR_LEVEL stops at");
  }
}

static void a_roce_address_is_chosen_by_range_then_version_then_family(void **state) {
  (void)state;
  static const struct {
    const char *family, *range, *version;
    uint8_t index;
  } cases[] = {{.index = 4},
               {.version = "1", .index = 3},
               {.family = "AF_INET6", .index = 2},
               {.family = "AF_INET6", .version = "1", .index = 3},
               {.range = "10.1.128.0/17", .index = 6},
               {.range = "10.1.0.0/17", .index = 4},
               {.range = "10.1.200.7/32", .version = "1", .index = 6},
               {.range = "fd00:1::/32", .index = 7},
               {.range = "192.0.2.0/24", .index = 4}};
  nics[0] = (made_up_nic){.is_present = true,
                          .link_layer = IBV_LINK_LAYER_ETHERNET,
                          .ports = 1,
                          .gids = {{"fe80::1", IBV_GID_TYPE_ROCE_V1},
                                   {"fe80::1", IBV_GID_TYPE_ROCE_V2},
                                   {"fd00::1", IBV_GID_TYPE_ROCE_V2},
                                   {"::ffff:10.1.0.7", IBV_GID_TYPE_ROCE_V1},
                                   {"::ffff:10.1.0.7", IBV_GID_TYPE_ROCE_V2},
                                   [6] = {"::ffff:10.1.200.7", IBV_GID_TYPE_ROCE_V2},
                                   {"fd00:1::1", IBV_GID_TYPE_ROCE_V2}}};

  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    setting_adopt(SETTING_IB_FAMILY, NULL, cases[i].family);
    setting_adopt(SETTING_IB_RANGE, NULL, cases[i].range);
    setting_adopt(SETTING_IB_ROCE_VERSION, NULL, cases[i].version);
    assert_int_equal(port_for("").gid_index, cases[i].index);
  }
  setting_adopt(SETTING_IB_GID, NULL, "1");
  assert_int_equal(port_for("").gid_index, 1);
}

static void wishes_for_a_roce_address_do_nothing_on_infiniband_but_must_be_readable(void **state) {
  (void)state;
  nics[0].gids[1] = (made_up_gid){.address = "fd00::1", .type = IBV_GID_TYPE_IB};
  setting_adopt(SETTING_IB_RANGE, NULL, "fd00::/8");
  assert_int_equal(port_for("").gid_index, 0);

  setting_adopt(SETTING_IB_RANGE, NULL, "10.1.0.0");
  EXPECT_ERROR(verbs_probe(), ERROR_ARGUMENT, "WEFT_IB_ADDR_RANGE is \"10.1.0.0\"; use ADDRESS/BITS");
  setting_adopt(SETTING_IB_RANGE, NULL, "10.1.0.0/33");
  EXPECT_ERROR(verbs_probe(), ERROR_ARGUMENT, "the prefix length of WEFT_IB_ADDR_RANGE");
}

#define WITH_NIC(name) TEST(name, .set_up = plug_in)

TEST_SUITE(network_choice) {
  const test_case cases[] = {
      WITH_NIC(verbs_is_taken_only_if_every_rank_has_it),
      WITH_NIC(a_nic_without_reliable_queue_pairs_is_found_out_at_set_up),
      WITH_NIC(the_gid_index_of_a_roce_script_does_nothing_on_infiniband),
      WITH_NIC(a_named_network_is_used_or_is_an_error),
      WITH_NIC(a_gpu_takes_the_nearest_port_that_is_allowed_and_an_unknown_one_if_it_must),
      WITH_NIC(a_nic_is_found_by_its_address_in_sysfs_before_its_name),
      WITH_NIC(cpu_ranks_take_turns_on_the_fastest_ports_of_one_fabric),
      WITH_NIC(gpu_direct_reaches_as_far_as_its_level),
      WITH_NIC(a_roce_address_is_chosen_by_range_then_version_then_family),
      WITH_NIC(wishes_for_a_roce_address_do_nothing_on_infiniband_but_must_be_readable),
  };
  return RUN_CASES(cases);
}
