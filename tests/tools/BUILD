load("//tests:rules.bzl", "test_folder")

test_folder()
