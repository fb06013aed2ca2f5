#include "kernels/cpu/arithmetic.h"
#include "support/parse.h"
#include "support/settings.h"

enum { PATH_AUTO, PATH_PORTABLE, PATH_AVX2, PATH_AVX512, PATH_COUNT };

static const arithmetic *if_supported(uint32_t path) {
#ifdef __x86_64__
  if (path == PATH_AVX2 && __builtin_cpu_supports("avx2")) return &arithmetic_avx2;
  if (path == PATH_AVX512 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    return &arithmetic_avx512;
#endif
  return path == PATH_PORTABLE ? &arithmetic_portable : NULL;
}

status arithmetic_choose(const char *name, const arithmetic **path) {
  static const char *const names[PATH_COUNT] = {"auto", "portable", "avx2", "avx512"};
  uint32_t wanted;
  TRY(parse_choice(settings[SETTING_CPU_PATH].name, name, names, PATH_COUNT, &wanted));
  *path = if_supported(wanted);
  for (uint32_t best = PATH_AVX512; wanted == PATH_AUTO && !*path; best--) *path = if_supported(best);
  return *path ? OK : FAIL(ERROR_UNAVAILABLE, "this CPU has no %s", names[wanted]);
}
