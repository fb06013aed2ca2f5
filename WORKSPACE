workspace(name = "weft")

load("//tools:dependencies.bzl", "corpus_repository", "weft_dependencies")

weft_dependencies(offline = True)

corpus_repository(name = "weft_corpus")
