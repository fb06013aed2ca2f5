#include "runtime/transport/verbs_gid.h"

#include <arpa/inet.h>
#include <limits.h>
#include <string.h>

#include "support/parse.h"
#include "support/phrase.h"
#include "support/settings.h"

/* A RoCE GID is an IPv6 address. Those in ::ffff:0:0/96 stand for IPv4, and those in fe80::/10 are link-local. */
static const union ibv_gid IPV4_PREFIX = {.raw = {[10] = 0xff, [11] = 0xff}};
static const union ibv_gid LINK_LOCAL_PREFIX = {.raw = {0xfe, 0x80}};
enum { GID_BITS = 128, IPV4_PREFIX_BITS = 96, LINK_LOCAL_PREFIX_BITS = 10 };

static bool has_prefix(const union ibv_gid *gid, const union ibv_gid *prefix, uint32_t bits) {
  uint32_t whole_bytes = bits / CHAR_BIT, further_bits = bits % CHAR_BIT;
  if (memcmp(gid->raw, prefix->raw, whole_bytes) != 0) return false;
  return further_bits == 0 || (gid->raw[whole_bytes] ^ prefix->raw[whole_bytes]) >> (CHAR_BIT - further_bits) == 0;
}

/* Reading the settings. */

static status read_range(gid_wishes *wishes) {
  const char *name = setting_name(SETTING_IB_RANGE), *text = setting_value(SETTING_IB_RANGE);
  if (!*text) return OK;

  const char *slash = text + strcspn(text, "/");
  phrase address = phrase_of("%.*s", (int)(slash - text), text);
  wishes->range = IPV4_PREFIX;
  bool is_ipv4 = inet_pton(AF_INET, address.text, wishes->range.raw + IPV4_PREFIX_BITS / CHAR_BIT) == 1;
  if (!*slash || (!is_ipv4 && inet_pton(AF_INET6, address.text, wishes->range.raw) != 1))
    return FAIL(ERROR_ARGUMENT, "%s is \"%s\"; use ADDRESS/BITS, such as 10.1.0.0/16", name, text);

  uint32_t implied_bits = is_ipv4 ? IPV4_PREFIX_BITS : 0;
  uint64_t bits;
  TRY(parse_number(phrase_of("the prefix length of %s", name).text, slash + 1, 0, GID_BITS - implied_bits, &bits));
  wishes->range_bits = implied_bits + (uint32_t)bits;
  return OK;
}

status gid_wishes_read(gid_wishes *wishes) {
  enum { FAMILY_AUTO, FAMILY_IPV4, FAMILY_IPV6 };
  static const char *const families[] = {[FAMILY_AUTO] = "auto", [FAMILY_IPV4] = "AF_INET", [FAMILY_IPV6] = "AF_INET6"};

  uint64_t index = NONE, version = 2;
  uint32_t family;
  if (*setting_value(SETTING_IB_GID)) TRY(setting_number(SETTING_IB_GID, 0, MAX_GID_INDEX, &index));
  if (*setting_value(SETTING_IB_ROCE_VERSION)) TRY(setting_number(SETTING_IB_ROCE_VERSION, 1, 2, &version));
  TRY(parse_choice(setting_name(SETTING_IB_FAMILY), setting_value(SETTING_IB_FAMILY), families, COUNT_OF(families),
                   &family));

  *wishes = (gid_wishes){.index = (uint32_t)index,
                         .type = version == 1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2,
                         .prefers_ipv6 = family == FAMILY_IPV6};
  return read_range(wishes);
}

/* Judging an entry. */

uint32_t gid_required_index(const gid_wishes *wishes, uint8_t link_layer) {
  /* NCCL's index is only for RoCE, and job scripts set it whatever the fabric. */
  if (link_layer == IBV_LINK_LAYER_INFINIBAND && !setting_is_given(SETTING_IB_GID)) return NONE;
  return wishes->index;
}

static bool is_in_range(const gid_wishes *wishes, const struct ibv_gid_entry *entry) {
  return has_prefix(&entry->gid, &wishes->range, wishes->range_bits);
}

static bool is_of_family(const gid_wishes *wishes, const struct ibv_gid_entry *entry) {
  return has_prefix(&entry->gid, &IPV4_PREFIX, IPV4_PREFIX_BITS) != wishes->prefers_ipv6;
}

uint32_t gid_rating(const gid_wishes *wishes, const struct ibv_gid_entry *entry) {
  /* Each outweighs all those before it together. */
  enum { OF_FAMILY = 1 << 0, ROUTABLE = 1 << 1, OF_VERSION = 1 << 2, IN_RANGE = 1 << 3 };
  if (entry->gid_type == IBV_GID_TYPE_IB) return 0;

  uint32_t rating = 0;
  if (is_of_family(wishes, entry)) rating |= OF_FAMILY;
  if (!has_prefix(&entry->gid, &LINK_LOCAL_PREFIX, LINK_LOCAL_PREFIX_BITS)) rating |= ROUTABLE;
  if (entry->gid_type == wishes->type) rating |= OF_VERSION;
  if (is_in_range(wishes, entry)) rating |= IN_RANGE;
  return rating;
}

const char *gid_unmet_wish(const gid_wishes *wishes, const struct ibv_gid_entry *entry) {
  if (entry->gid_type == IBV_GID_TYPE_IB || wishes->index != NONE) return NULL;

  if (!is_in_range(wishes, entry)) return setting_name(SETTING_IB_RANGE);
  if (*setting_value(SETTING_IB_ROCE_VERSION) && entry->gid_type != wishes->type)
    return setting_name(SETTING_IB_ROCE_VERSION);
  if (!same_name(setting_value(SETTING_IB_FAMILY), "auto") && !is_of_family(wishes, entry))
    return setting_name(SETTING_IB_FAMILY);
  return NULL;
}
