#include "cli/command.h"
#include "cli/info_machine.h"
#include "cli/output.h"
#include "runtime/device/backends/choose.h"
#include "runtime/device/cpu/backend.h"
#include "runtime/device/cuda/backend.h"
#include "runtime/device/device.h"
#include "runtime/topology/this_machine.h"
#include "support/settings.h"

static json_t *describe_devices(const backend *backend) {
  json_t *list = json_array();
  int count = 0;
  if (backend->count_devices(&count) != OK) count = 0;
  for (int index = 0; index < count; index++) {
    device *device = NULL;
    bool usable = backend->open(index, 0, &device) == OK;
    json_array_append_new(list, json_pack("{si sb so}", "index", index, "usable", usable, usable ? "name" : "error",
                                          json_text(usable ? device->name : error_message())));
    if (usable) backend->close(device);
  }
  return json_pack("{sb so}", "available", true, "devices", list);
}

static json_t *gather_facts(const char *chosen) {
  const backend *cuda = cuda_backend_if_usable();
  json_t *gpus =
      cuda ? describe_devices(cuda) : json_pack("{sb so}", "available", false, "error", json_text(error_message()));
  json_t *values = json_object();
  for (setting_id id = 0; id < SETTING_COUNT; id++)
    json_object_set_new(values, settings[id].name, json_text(setting_value(id)));
  return json_pack("{ss ss s{so so} so so}", "version", weft_version(), "backend", chosen, "backends", "cpu",
                   describe_devices(&cpu_backend), "cuda", gpus, "machine", describe_machine(), "settings", values);
}

static const char *name_or_error(const json_t *object) {
  const json_t *name = json_object_get(object, "name");
  return json_string_value(name ? name : json_object_get(object, "error"));
}

static void print_for_people(json_t *facts, const char *chosen) {
  printf("weft %s\ndefault back end: %s\n\n", weft_version(), chosen);
  for (weft_backend id = WEFT_BACKEND_CPU; id <= WEFT_BACKEND_CUDA; id++) {
    const json_t *entry = json_object_get(json_object_get(facts, "backends"), backend_names[id]);
    const json_t *devices = json_object_get(entry, "devices");
    if (!devices) printf("%-7s unavailable: %s\n", backend_names[id], name_or_error(entry));
    for (size_t i = 0; i < json_array_size(devices); i++)
      printf("%-7s %s\n", id == WEFT_BACKEND_CPU ? "cpu" : phrase_of("cuda:%zu", i).text,
             name_or_error(json_array_get(devices, i)));
  }
  putchar('\n');
  print_machine(json_object_get(facts, "machine"));
  putchar('\n');
  for (setting_id id = 0; id < SETTING_COUNT; id++) {
    print_text(phrase_of("%-21s %-6s", settings[id].name, setting_value(id)).text);
    printf(" %s\n", settings[id].meaning);
  }
}

static status info(const arguments *given) {
  if (given->operand_count) return FAIL(ERROR_ARGUMENT, "weft info takes no operand");

  /* The facts are printed even if no back end can be chosen. Gathering them overwrites the thread's error. */
  const backend *chosen;
  char choice_error[ERROR_MESSAGE_BYTES];
  status choice = backend_choose(WEFT_BACKEND_AUTO, &chosen);
  snprintf(choice_error, sizeof choice_error, "%s", error_message());
  const char *name = choice == OK ? chosen->name : "none";

  json_t *facts = gather_facts(name);
  if (given->values[FLAG_JSON] || !facts) {
    TRY(print_json(facts));
  } else {
    print_for_people(facts, name);
    json_decref(facts);
  }
  if (choice != OK) return FAIL(choice, "%s", choice_error);

  const machine_survey *known;
  return this_machine(&known);
}

const command info_command = {
    .name = "info",
    .operands = "",
    .summary = "List the back ends, the devices with the paths between them, and the settings.",
    .flags = TAKES(FLAG_JSON),
    .run = info,
};
