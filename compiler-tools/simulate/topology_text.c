/* Writes a topology's file again, with the parameters that calibration has given it. */
#include <math.h>

#include "compiler-tools/simulate/topology_blueprint.h"

static bool scale(json_t *link, const char *key, double factor) {
  const json_t *stated = json_object_get(link, key);
  return !json_is_number(stated) || json_object_set_new(link, key, json_real(json_number_value(stated) * factor)) == 0;
}

static bool scale_links(const topology *topology, json_t *links) {
  for (size_t i = 0; i < json_array_size(links); i++) {
    json_t *link = json_array_get(links, i);
    if (!scale(link, "us", topology->parameters[SCALE_LATENCY]) ||
        !scale(link, "gb_per_s", topology->parameters[SCALE_RATE]))
      return false;
  }
  return true;
}

/* The reader has made every number a real one. This gives a new reference to a value in which the whole ones are
 * integers again. */
static json_t *with_whole_numbers(json_t *value) {
  double number = json_real_value(value);
  if (json_is_real(value) && number == floor(number)) return json_integer((json_int_t)number);
  for (size_t i = 0; i < json_array_size(value); i++)
    json_array_set_new(value, i, with_whole_numbers(json_array_get(value, i)));
  for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member))
    json_object_iter_set_new(value, member, with_whole_numbers(json_object_iter_value(member)));
  return json_incref(value);
}

/* Writes the present parameters into a copy of the file, and gives whether memory sufficed. */
static bool store_parameters(const topology *topology, json_t *root) {
  static const char *const keys[] = {PARAMETER_KEYS};
  for (parameter each = 0; each < SCALE_LATENCY; each++) {
    if (!isfinite(topology->parameters[each])) continue;
    double stated = topology->parameters[each] / (each >= RATE_LANE ? BYTES_PER_US_IN_GB_PER_S : 1);
    if (json_object_set_new(root, keys[each], json_real(stated)) != 0) return false;
  }

  json_t *hosts = json_object_get(root, "hosts");
  for (size_t i = 0; i < json_array_size(hosts); i++)
    if (!scale_links(topology, json_object_get(json_array_get(hosts, i), "links"))) return false;
  return scale_links(topology, json_object_get(root, "links")) &&
         scale_links(topology, json_object_get(root, "overrides"));
}

/* Gives a file of version 2 the form of version 1, if it has one kind of host and nothing more. */
static bool prefer_version_1(json_t *root) {
  static const char *const newer_keys[] = {"racks", "links", "overrides", "parallel", "cache_mb", "take_turns"};
  json_t *hosts = json_object_get(root, "hosts"), *host = json_array_get(hosts, 0);
  if (json_array_size(hosts) != 1 || json_object_get(host, "count")) return true;
  for (size_t i = 0; i < COUNT_OF(newer_keys); i++)
    if (json_object_get(root, newer_keys[i])) return true;

  return json_object_update(root, host) == 0 && json_object_del(root, "hosts") == 0 &&
         json_object_set_new(root, "weft_topology", json_integer(1)) == 0;
}

status topology_text(const topology *topology, char **text) {
  json_t *root = json_deep_copy(topology->source.value);
  *text = NULL;
  if (root && store_parameters(topology, root) && prefer_version_1(root)) {
    json_decref(with_whole_numbers(root));
    *text = json_dumps(root, JSON_INDENT(1) | JSON_REAL_PRECISION(6));
  }
  json_decref(root);
  return *text ? OK : FAIL(ERROR_MEMORY, "out of memory for a topology's text");
}
