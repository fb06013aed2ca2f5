/* Paths and the choice of NICs, as pure functions of made-up hosts and of the corpus's. */
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/topology/detect.h"
#include "runtime/topology/host.h"
#include "runtime/topology/host_rates.h"
#include "runtime/topology/machine_topology.h"
#include "runtime/topology/nic_choice.h"
#include "runtime/topology/this_machine.h"
#include "runtime/topology/topology_file.h"
#include "support/settings.h"
#include "tests/support/cases.h"

enum { MAX_DEVICES = 32 };

static machine host;

static int forget_host(void **state) {
  (void)state;
  machine_free(&host);
  return 0;
}

static status parse(const char *text) {
  machine_free(&host);
  return topology_file_parse("t.xml", (bytes){.at = text, .size = strlen(text)}, &host);
}

static uint32_t part_at(const char *address) { return machine_find(&host, pci_address_parse(address)); }

static const char *path_between(const char *gpu, const char *other) {
  return path_names[machine_path(&host, part_at(gpu), part_at(other))];
}

static uint32_t list_parts(part_kind kind, uint32_t parts[MAX_DEVICES]) {
  uint32_t count = 0;
  for (uint32_t part = 0; part < host.parts.count; part++)
    if (host.parts.at[part].kind == kind) parts[count++] = part;
  return count;
}

/* Offers all NICs alike. `expected` has a word for each GPU: the NIC's place among the NICs, and the path to it. */
static void expect_choices(const char *expected) {
  uint32_t gpus[MAX_DEVICES], nics[MAX_DEVICES];
  uint32_t gpu_count = list_parts(PART_GPU, gpus), nic_count = list_parts(PART_NIC, nics);
  nic_offer offers[MAX_DEVICES] = {0};
  for (uint32_t i = 0; i < nic_count; i++) offers[i].part = nics[i];

  phrase choices = {""};
  for (uint32_t i = 0; i < gpu_count; i++) {
    uint32_t chosen = nic_choose(&host, gpus[i], 0, offers, nic_count);
    choices = phrase_of("%s%s%u:%s", choices.text, i ? " " : "", chosen,
                        path_names[machine_path(&host, gpus[i], offers[chosen].part)]);
  }
  assert_string_equal(choices.text, expected);
}

/* "G" is a GPU, "N" a NIC, brackets are a switch, and "|" begins the next NUMA node. */
static void build(const char *sketch) {
  machine_free(&host);
  uint32_t parent, added;
  EXPECT_OK(machine_add_cpu(&host, 0, &parent));

  for (uint8_t i = 0; sketch[i]; i++) {
    pci_address address = pci_address_of(0, i, 0, 0);
    if (sketch[i] == '|')
      EXPECT_OK(machine_add_cpu(&host, i, &parent));
    else if (sketch[i] == '(')
      EXPECT_OK(machine_add_device(&host, parent, PART_OTHER, address, &parent));
    else if (sketch[i] == ')')
      parent = host.parts.at[parent].parent;
    else
      EXPECT_OK(machine_add_device(&host, parent, sketch[i] == 'G' ? PART_GPU : PART_NIC, address, &added));
  }
}

static void each_kind_of_path_is_found(void **state) {
  (void)state;
  EXPECT_OK(topology_file_read("tests/topology/two_sockets.xml", &host));
  static const char *const cases[][3] = {
      {"0000:11:00.0", "0000:11:00.0", "LOC"}, {"0000:11:00.0", "0000:15:00.0", "NVL"},
      {"0000:15:00.0", "0000:11:00.0", "NVL"}, {"0000:11:00.0", "0000:12:00.0", "PIX"},
      {"0000:15:00.0", "0000:12:00.0", "PXB"}, {"0000:20:00.0", "0000:12:00.0", "PHB"},
      {"0000:80:00.0", "0000:90:00.0", "P2C"}, {"0000:80:00.0", "0000:12:00.0", "SYS"},
      {"0000:11:00.0", "0000:77:00.0", "SYS"}, {"", "0000:12:00.0", "SYS"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) assert_string_equal(path_between(cases[i][0], cases[i][1]), cases[i][2]);

  const cpu_set_t *cores = &machine_cpu_of(&host, part_at("0000:80:00.0"))->cores;
  assert_true(CPU_COUNT(cores) == 2 && CPU_ISSET(32, cores) && CPU_ISSET(33, cores));
}

static void a_nic_behind_the_same_switch_is_nearer_than_one_on_the_same_socket(void **state) {
  (void)state;
  build("N|N(GN)");
  expect_choices("2:PIX");
}

static void a_gpu_takes_its_nearest_nic(void **state) {
  (void)state;
  build("N(N((G)N))(GN)G|G");
  expect_choices("2:PXB 3:PIX 0:PHB 1:SYS");
}

static void ties_are_spread(void **state) {
  (void)state;
  build("GGGGGGGGNNNNNNNN");
  expect_choices("0:PHB 1:PHB 2:PHB 3:PHB 4:PHB 5:PHB 6:PHB 7:PHB");
  build("GGGGNN|GGGNNN");
  expect_choices("0:PHB 1:PHB 0:PHB 1:PHB 2:PHB 3:PHB 4:PHB");
}

static void a_gpu_with_a_choice_leaves_another_its_only_near_nic(void **state) {
  (void)state;
  build("G(GN)N");
  expect_choices("1:PHB 0:PIX");
}

static void merit_decides_only_between_equally_near_nics(void **state) {
  (void)state;
  build("(GN)GN");
  nic_offer offers[] = {{.part = part_at("0000:02:00.0"), .merit = 1}, {.part = part_at("0000:05:00.0"), .merit = 2}};
  assert_int_equal(nic_choose(&host, part_at("0000:01:00.0"), 0, offers, 2), 0);

  offers[0].merit = 3;
  assert_int_equal(nic_choose(&host, part_at("0000:04:00.0"), 0, offers, 2), 0);
}

static void unknown_nics_are_spread_over_gpus_and_over_the_local_ranks_of_others(void **state) {
  (void)state;
  build("GGG");
  const nic_offer offers[] = {{.part = NONE}, {.part = NONE}};
  for (uint32_t i = 0; i < 3; i++) {
    assert_int_equal(nic_choose(&host, machine_find(&host, pci_address_of(0, (uint8_t)i, 0, 0)), 0, offers, 2), i % 2);
    assert_int_equal(nic_choose(&host, NONE, i, offers, 2), i % 2);
  }
}

static void a_skeleton_and_unknown_elements_are_taken(void **state) {
  (void)state;
  EXPECT_OK(parse("<system><cpu numaid='-1'><pci busid='ffff:ff:01.0'><pci busid='0000:10:1C.0'/>"
                  "<pci busid='00000000:10:1b.0'><pcilink><cpu/></pcilink></pci></pci>"
                  "<nic><net name='a'/><net name='b'/></nic></cpu></system>"));
  assert_string_equal(path_between("0000:10:1c.0", "0000:10:1b.0"), "PIX");
  assert_int_equal(machine_path(&host, part_at("0000:10:1c.0"), machine_find_nic(&host, NO_PCI_ADDRESS, "b")),
                   PATH_PHB);
  EXPECT_OK(parse(" \n"));
}

static void a_faulty_file_is_refused_with_its_line_and_cause(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"<pci busid='10:00.0'/>", "busid=\"10:00.0\" is no PCI address"},
      {"<pci busid='0:1:0.0x'/>", "is no PCI address"},
      {"<pci busId='0:1:0.0'/>", "did you mean busid?"},
      {"<pci busid='0:1:0.0'><pci busid='0:1:0.0'/></pci>", "has the address 0000:01:00.0 too"},
      {"<pci busid='0:1:0.0' class='gpu'/>", "class=\"gpu\" is no PCI class"},
      {"<pci busid='0:1:0.0'><gpu><nvlink target='0:2:0.0' count='-1'/></gpu></pci>", "cannot have -1 NVLinks"},
      {"<gpu/>", "<gpu> cannot stand in <cpu>"},
      {"</cpu><cpu numaid='1' affinity='0-15'>", "is no mask of cores"},
      {"<pci busid='0:1:0.0'>", "malformed XML"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    EXPECT_ERROR(parse(phrase_of("<system><cpu numaid='0'>\n%s</cpu></system>", cases[i][0]).text), ERROR_ARGUMENT,
                 cases[i][1]);
    assert_non_null(strstr(error_message(), "t.xml:2"));
  }
  EXPECT_ERROR(parse("<algo/>"), ERROR_ARGUMENT, "begins with <system>, and not <algo>");
}

static void a_topology_can_be_of_some_gpus_in_any_order(void **state) {
  (void)state;
  machine_free(&host);
  EXPECT_OK(topology_file_read("tests/topology/two_sockets.xml", &host));
  pci_address gpus[] = {pci_address_parse("0000:80:00.0"), pci_address_parse("0000:11:00.0")};
  const machine_hints hints = {.gpus = gpus, .ranks = COUNT_OF(gpus)};

  host_topology completed;
  EXPECT_OK(machine_topology(&host, &hints, &completed));
  assert_string_equal(completed.name, "2 mixed GPUs and 2 NICs");
  assert_non_null(strstr(completed.text.at, "{\"from\": 0, \"to\": \"cpu1\", \"us\": 0.5, \"gb_per_s\": 447.12}"));
  assert_non_null(strstr(completed.text.at, "{\"from\": 1, \"to\": \"pcie0\", \"us\": 0.5, \"gb_per_s\": 32}"));
  arena_free(&completed.memory);

  gpus[1] = pci_address_parse("0000:99:00.0");
  assert_int_equal(machine_topology(&host, &hints, &completed), ERROR_ARGUMENT);
  assert_non_null(strstr(error_message(), "no GPU at 0000:99:00.0"));
  arena_free(&completed.memory);
}

static host_rates rates_on(const char *gpu, const char *other) {
  const pci_address gpus[] = {pci_address_parse(gpu), pci_address_parse(other)};
  return host_rates_of(&host, gpus, COUNT_OF(gpus));
}

static void the_rates_of_a_rank_follow_its_links_and_its_share_of_a_nic(void **state) {
  (void)state;
  EXPECT_OK(topology_file_read("tests/topology/two_sockets.xml", &host));
  const host_rates without_model = rates_on("0000:11:00.0", "0000:15:00.0");
  assert_true(without_model.to_peers == 0 && without_model.to_network == 0);

  host.parts.at[part_at("0000:15:00.0")].model = host.parts.at[part_at("0000:11:00.0")].model;
  const host_rates by_nvlink = rates_on("0000:11:00.0", "0000:15:00.0");
  assert_true(by_nvlink.to_peers == 100 && by_nvlink.to_network == 12.5);

  const host_rates by_pcie = rates_on("0000:11:00.0", "0000:80:00.0");
  assert_true(by_pcie.to_peers == 32 && by_pcie.to_network == 25);
}

/* The corpus. SOURCES.tsv there says what each host has. */

static phrase corpus_path(const char *name) {
  const char *corpus = getenv("WEFT_CORPUS");
  phrase path = phrase_of("%s/machines/%s", corpus ? corpus : "absent", name);
  if (access(path.text, R_OK) != 0) skip();
  return path;
}

static void read_corpus_file(const char *name) {
  phrase path = corpus_path(name);
  machine_free(&host);
  EXPECT_OK(topology_file_read(path.text, &host));
}

static void the_files_of_real_hosts_give_each_gpu_its_nic(void **state) {
  (void)state;
  read_corpus_file("azure-ndv4.xml");
  expect_choices("0:PIX 1:PIX 2:PIX 3:PIX 4:PIX 5:PIX 6:PIX 7:PIX");

  read_corpus_file("azure-ncv4.xml");
  expect_choices("0:PHB 0:SYS 0:SYS 0:SYS");
  assert_int_equal(machine_nvlink_count(&host, part_at("0001:00:00.0")), 0);

  read_corpus_file("rccl-mi300x.xml");
  expect_choices("0:PXB 1:PXB 2:PXB 3:PXB 4:PXB 5:PXB 6:PXB 7:PXB");

  read_corpus_file("hgx-h100-4nic.xml");
  expect_choices("0:PIX 0:PHB 1:PIX 1:PHB 2:PIX 2:PHB 3:PIX 3:PHB");
  assert_int_equal(machine_nvlink_count(&host, part_at("0000:18:00.0")), 18);
  assert_string_equal(path_between("0000:18:00.0", "0000:c8:00.0"), "NVL");
}

/* A row of `nvidia-smi topo -m` puts its device on the socket of the first that is not SYS from it, and behind the
 * switch of the first NIC that is PIX from it. NVLinks hide the rest, so only the columns of the NICs count. */
static void add_matrix_row(char *row, uint8_t index, uint8_t gpus) {
  char *rest;
  strtok_r(row, "\t", &rest);
  uint8_t socket = 0, near_nic = index;
  for (uint8_t column = 0; *rest; column++) {
    const char *path = strtok_r(NULL, "\t ", &rest);
    if (!path || column < gpus) continue;
    bool is_near = strcmp(path, "PIX") == 0 || strcmp(path, "X") == 0;
    if (is_near && (near_nic == index || column < near_nic)) near_nic = column;
    if (!socket && strcmp(path, "SYS") != 0) socket = column;
  }

  uint32_t part;
  EXPECT_OK(machine_add_cpu(&host, socket, &part));
  EXPECT_OK(machine_add_device(&host, part, PART_OTHER, pci_address_of(1, near_nic, 0, 0), &part));
  EXPECT_OK(machine_add_device(&host, part, index < gpus ? PART_GPU : PART_NIC, pci_address_of(0, index, 0, 0), &part));
}

static void read_corpus_matrix(const char *name, uint8_t gpus, uint8_t nics) {
  phrase path = corpus_path(name);
  bytes text;
  machine_free(&host);
  EXPECT_OK(file_read(&host.memory, path.text, SIZE_MAX / 2, &text));

  char *rest;
  strtok_r(arena_print(&host.memory, "%.*s", (int)text.size, text.at), "\n", &rest);
  for (int row = 0; row < gpus + nics; row++) add_matrix_row(strtok_r(NULL, "\n", &rest), (uint8_t)row, gpus);
}

static void the_matrices_of_real_hosts_give_each_gpu_its_nic(void **state) {
  (void)state;
  read_corpus_matrix("dgx1-v100.smi.txt", 8, 4);
  expect_choices("0:PIX 0:PIX 1:PIX 1:PIX 2:PIX 2:PIX 3:PIX 3:PIX");
  read_corpus_matrix("hgx-h100.smi.txt", 8, 12);
  expect_choices("0:PIX 3:PIX 4:PIX 5:PIX 6:PIX 9:PIX 10:PIX 11:PIX");
}

/* Hosts, and this one. */

/* Each word is a rank: a letter each for its machine, its PID namespace and its /dev/shm. `expected` has the lowest
 * rank of each one's host. */
static void expect_hosts(const char *ranks, const char *expected) {
  enum { WORD_LENGTH = 4 };
  host_marks marks[MAX_DEVICES] = {0};
  uint64_t hosts[MAX_DEVICES];
  uint32_t count = (uint32_t)strlen(expected);
  for (uint32_t rank = 0; rank < count; rank++, ranks += WORD_LENGTH)
    marks[rank] = (host_marks){.machine = ranks[0], .pid_namespace = ranks[1], .shared_memory = ranks[2]};
  EXPECT_OK(host_identify(&host.memory, marks, count, hosts));

  char found[MAX_DEVICES] = "";
  for (uint32_t rank = 0; rank < count; rank++) {
    uint32_t lowest = 0;
    while (hosts[lowest] != hosts[rank]) lowest++;
    found[rank] = (char)('0' + lowest);
  }
  assert_string_equal(found, expected);
}

static void a_host_shares_its_processes_or_its_shared_memory(void **state) {
  (void)state;
  expect_hosts("aps aqs bps art", "0023");
  expect_hosts("aps apt aqs aqu", "0000");
}

static void a_thread_is_kept_on_the_cores_of_its_gpu(void **state) {
  (void)state;
  cpu_set_t before, after;
  assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
  if (!CPU_ISSET(0, &before) || !CPU_ISSET(1, &before)) skip();

  char path[] = "/tmp/weft-topology-XXXXXX";
  const char text[] = "<system><cpu numaid='0' affinity='2'><pci busid='ffff:01:00.0'/></cpu></system>";
  close(mkstemp(path));
  EXPECT_OK(file_write(path, &(bytes){.at = text, .size = strlen(text)}, 1));
  setenv(settings[SETTING_TOPOLOGY_FILE].name, path, 1);

  this_machine_keep_near(pthread_self(), "ffff:02:00.0");
  unlink(path);
  sched_getaffinity(0, sizeof after, &after);
  assert_true(CPU_EQUAL(&before, &after));

  this_machine_keep_near(pthread_self(), "ffff:01:00.0");
  sched_getaffinity(0, sizeof after, &after);
  sched_setaffinity(0, sizeof before, &before);
  assert_true(CPU_COUNT(&after) == 1 && CPU_ISSET(1, &after));
}

/* Makes the folders on the way. */
static void write_under(const char *root, const char *name, const char *text) {
  phrase path = phrase_of("%s/%s", root, name);
  for (char *slash = strchr(path.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path.text, S_IRWXU);
    *slash = '/';
  }
  EXPECT_OK(file_write(path.text, &(bytes){.at = text, .size = strlen(text)}, 1));
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
  (void)facts;
  (void)kind;
  (void)walk;
  return remove(path);
}

static void the_core_of_a_gpus_first_interrupt_is_found_if_it_is_only_one(void **state) {
  (void)state;
  char root[] = "/tmp/weft-interrupts-XXXXXX";
  const pci_address gpu = pci_address_parse("0000:1A:00.0");
  assert_non_null(mkdtemp(root));
  assert_int_equal(detect_interrupt_core(root, gpu), NONE);

  write_under(root, "sys/bus/pci/devices/0000:1a:00.0/msi_irqs/100", "msix\n");
  write_under(root, "sys/bus/pci/devices/0000:1a:00.0/msi_irqs/99", "msix\n");
  write_under(root, "proc/irq/100/effective_affinity_list", "15\n");
  write_under(root, "proc/irq/99/effective_affinity_list", "14\n");
  assert_int_equal(detect_interrupt_core(root, gpu), 14);

  write_under(root, "proc/irq/99/effective_affinity_list", "0-7\n");
  assert_int_equal(detect_interrupt_core(root, gpu), NONE);
  assert_int_equal(nftw(root, remove_entry, 1, FTW_DEPTH), 0);
}

#define ON_HOST(name) TEST(name, .tear_down = forget_host)

TEST_SUITE(machine) {
  const test_case cases[] = {
      ON_HOST(each_kind_of_path_is_found),
      ON_HOST(a_nic_behind_the_same_switch_is_nearer_than_one_on_the_same_socket),
      ON_HOST(a_gpu_takes_its_nearest_nic),
      ON_HOST(ties_are_spread),
      ON_HOST(a_gpu_with_a_choice_leaves_another_its_only_near_nic),
      ON_HOST(merit_decides_only_between_equally_near_nics),
      ON_HOST(unknown_nics_are_spread_over_gpus_and_over_the_local_ranks_of_others),
      ON_HOST(a_skeleton_and_unknown_elements_are_taken),
      ON_HOST(a_faulty_file_is_refused_with_its_line_and_cause),
      ON_HOST(a_topology_can_be_of_some_gpus_in_any_order),
      ON_HOST(the_rates_of_a_rank_follow_its_links_and_its_share_of_a_nic),
      ON_HOST(the_files_of_real_hosts_give_each_gpu_its_nic),
      ON_HOST(the_matrices_of_real_hosts_give_each_gpu_its_nic),
      ON_HOST(a_host_shares_its_processes_or_its_shared_memory),
      TEST(a_thread_is_kept_on_the_cores_of_its_gpu),
      TEST(the_core_of_a_gpus_first_interrupt_is_found_if_it_is_only_one),
  };
  return RUN_CASES(cases);
}
