load("//tools:c.bzl", "c_library")

package(default_visibility = ["//:__subpackages__"])

exports_files(glob(["*.h"]) + ["libweft.lds"])

# The public interface.
c_library(
    name = "include",
    hdrs = glob(["*.h"]),
    strip_include_prefix = ".",
    visibility = ["//visibility:public"],
)
