"""Import packages that a GPU machine may lack. Only the tests that use a missing package are skipped."""

import importlib
import importlib.util
import os

import pytest


class MissingPackage:
    """A stub for a missing package and all its attributes. Calling it skips the current test."""

    def __init__(self, package):
        self._package = package

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *args, **kwargs):
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip(f"{self._package} is not installed")
        return self  # During collection, the result is a test parameter.


def skip_if_missing(parameter):
    """Skip the current test if `parameter`, or a value in that dict, comes from a missing package."""
    for value in parameter.values() if type(parameter) is dict else [parameter]:
        if isinstance(value, MissingPackage):
            value()
        elif type(value) is dict:
            skip_if_missing(value)


def import_optional(module_name):
    package = module_name.partition(".")[0]
    return importlib.import_module(module_name) if importlib.util.find_spec(package) else MissingPackage(package)
