workspace(name = "weft")

load("//tools:dependencies.bzl", "weft_dependencies")

weft_dependencies()

# Bazel's built-in files ask for these rule sets even for plain C. Local stand-ins keep the build offline.
[
    local_repository(
        name = name,
        path = "tools/stubs/" + name,
    )
    for name in [
        "remote_coverage_tools",
        "rules_cc",
        "rules_java",
    ]
]
