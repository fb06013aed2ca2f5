#include "runtime/bootstrap/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <string.h>

#include "support/parse.h"
#include "support/settings.h"

socket_address socket_address_of(endpoint address) {
  if (address.is_ipv6)
    return (socket_address){.ipv6 = {.sin6_family = AF_INET6, .sin6_port = address.port, .sin6_addr = address.ipv6}};
  return (socket_address){.ipv4 = {.sin_family = AF_INET, .sin_port = address.port, .sin_addr = address.ipv4}};
}

endpoint endpoint_of(const struct sockaddr *address) {
  const struct sockaddr_in *ipv4 = (const struct sockaddr_in *)address;
  const struct sockaddr_in6 *ipv6 = (const struct sockaddr_in6 *)address;
  if (address->sa_family == AF_INET) return (endpoint){.ipv4 = ipv4->sin_addr, .port = ipv4->sin_port};
  return (endpoint){.ipv6 = ipv6->sin6_addr, .port = ipv6->sin6_port, .is_ipv6 = true};
}

phrase endpoint_text(endpoint address) {
  char host[INET6_ADDRSTRLEN];
  if (address.is_ipv6)
    return phrase_of("[%s]:%d", inet_ntop(AF_INET6, &address.ipv6, host, sizeof host), ntohs(address.port));
  return phrase_of("%s:%d", inet_ntop(AF_INET, &address.ipv4, host, sizeof host), ntohs(address.port));
}

/* Gives AF_UNSPEC where either will do. */
static status wanted_family(int *family) {
  static const char *const names[] = {"auto", "AF_INET", "AF_INET6"};
  static const int families[] = {AF_UNSPEC, AF_INET, AF_INET6};
  uint32_t index;
  TRY(parse_choice(setting_name(SETTING_FAMILY), setting_value(SETTING_FAMILY), names, COUNT_OF(names), &index));
  *family = families[index];
  return OK;
}

status endpoint_parse(const char *what, const char *text, endpoint *address) {
  const char *colon = strrchr(text, ':');
  if (!colon) return FAIL(ERROR_ARGUMENT, "%s is \"%s\"; use HOST:PORT, IPV4:PORT or [IPV6]:PORT", what, text);
  uint64_t port;
  TRY(parse_number(phrase_of("the port of %s", what).text, colon + 1, 1, UINT16_MAX, &port));

  int length = (int)(colon - text);
  bool has_brackets = text[0] == '[' && colon[-1] == ']';
  phrase host = has_brackets ? phrase_of("%.*s", length - 2, text + 1) : phrase_of("%.*s", length, text);

  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
  TRY(wanted_family(&hints.ai_family));
  int error = getaddrinfo(host.text, NULL, &hints, &found);
  if (error) return FAIL(ERROR_ARGUMENT, "%s is \"%s\": %s", what, text, gai_strerror(error));

  *address = endpoint_of(found->ai_addr);
  address->port = htons((uint16_t)port);
  freeaddrinfo(found);
  return OK;
}

/* ---- Choosing an interface. */

static const uint64_t UNUSABLE = UINT64_MAX;

/* A link-local address means nothing without the number of an interface, which differs from host to host. */
static bool has_usable_address(const struct ifaddrs *interface, int family) {
  const struct sockaddr *address = interface->ifa_addr;
  if (!address || (family != AF_UNSPEC && address->sa_family != family)) return false;
  if (address->sa_family != AF_INET6) return address->sa_family == AF_INET;
  return !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* Lower is better. Interfaces are ordered as the setting's patterns are. Within a pattern the loopback comes last, and
 * otherwise IPv4 comes before IPv6. An interface that is up but has no carrier is not running. */
static uint64_t preference_for(const struct ifaddrs *interface, int family) {
  if (!has_usable_address(interface, family) || !(interface->ifa_flags & IFF_RUNNING)) return UNUSABLE;
  uint32_t pattern = setting_preference(SETTING_INTERFACE, interface->ifa_name, interface->ifa_name);
  if (pattern == NONE) return UNUSABLE;

  bool is_loopback = interface->ifa_flags & IFF_LOOPBACK;
  bool is_ipv6 = interface->ifa_addr->sa_family == AF_INET6;
  return pair_key(pattern, 2U * is_loopback + is_ipv6);
}

status endpoint_of_interface(endpoint *address) {
  static const char *const family_names[] = {[AF_UNSPEC] = "an", [AF_INET] = "an IPv4", [AF_INET6] = "an IPv6"};
  int family;
  TRY(wanted_family(&family));
  if (family != AF_INET6 && strcmp(setting_value(SETTING_INTERFACE), "lo") == 0) {
    *address = (endpoint){.ipv4.s_addr = htonl(INADDR_LOOPBACK)};
    return OK;
  }

  struct ifaddrs *interfaces;
  if (getifaddrs(&interfaces) != 0)
    return FAIL(ERROR_SYSTEM, "cannot list the network interfaces: %s", strerror(errno));

  uint64_t best = UNUSABLE;
  for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
    uint64_t preference = preference_for(interface, family);
    if (preference >= best) continue;
    best = preference;
    *address = endpoint_of(interface->ifa_addr);
  }
  freeifaddrs(interfaces);

  if (best != UNUSABLE) return OK;
  return FAIL(ERROR_ARGUMENT, "%s is \"%s\", which is no running interface with %s address",
              setting_name(SETTING_INTERFACE), setting_value(SETTING_INTERFACE), family_names[family]);
}
