workspace(name = "weft")

load("//tools:dependencies.bzl", "weft_dependencies")

weft_dependencies(offline = True)
