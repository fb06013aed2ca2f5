#include "support/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *skip_blanks(const char *text) { return text + strspn(text, " \t\r\n"); }

bool same_name(const char *text, const char *name) {
  text = skip_blanks(text);
  size_t length = strlen(name);
  return strncasecmp(text, name, length) == 0 && !*skip_blanks(text + length);
}

uint32_t find_name(const char *text, const char *const *names, size_t count) {
  for (uint32_t i = 0; i < count; i++)
    if (same_name(text, names[i])) return i;
  return NONE;
}

name_list list_names(const char *const *names, size_t count) {
  name_list list = {""};
  for (size_t i = 0; i < count; i++) {
    size_t used = strlen(list.text);
    snprintf(list.text + used, sizeof list.text - used, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " or ", names[i]);
  }
  return list;
}

status parse_choice(const char *what, const char *text, const char *const *names, size_t count, uint32_t *index) {
  *index = find_name(text, names, count);
  if (*index == NONE) return FAIL(ERROR_ARGUMENT, "%s is \"%s\"; use %s", what, text, list_names(names, count).text);
  return OK;
}

status parse_number(const char *what, const char *text, uint64_t least, uint64_t most, uint64_t *number) {
  static const char *const units[] = {"", "b", "b", "k", "kb", "kib", "m", "mb", "mib", "g", "gb", "gib"};
  const char *digits = skip_blanks(text);
  char *end;
  errno = 0;
  uint64_t value = strtoull(digits, &end, 10);
  bool overflow = errno == ERANGE;
  uint32_t unit = find_name(end, units, COUNT_OF(units));
  if (*digits < '0' || *digits > '9' || unit == NONE)
    return FAIL(ERROR_ARGUMENT, "%s is \"%s\"; use a whole number, such as 4096 or 4K", what, text);
  if (overflow || __builtin_mul_overflow(value, UINT64_C(1) << unit / 3 * 10, number) || *number < least ||
      *number > most)
    return FAIL(ERROR_ARGUMENT, "%s is %s; it must be from %" PRIu64 " to %" PRIu64, what, text, least, most);
  return OK;
}

status parse_seconds(const char *what, const char *text, double *seconds) {
  char *end;
  *seconds = strtod(text, &end);
  if (end == text || *skip_blanks(end) || !(*seconds > 0 && *seconds <= 1e9))
    return FAIL(ERROR_ARGUMENT, "%s is \"%s\"; use a number of seconds above 0, up to 1e9", what, text);
  return OK;
}
