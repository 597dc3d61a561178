"""Every public name has a complete docstring, and its example passes as a doctest."""

import doctest
import importlib
import inspect
import pkgutil
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch

import xpmetrics as xpm

ADAPTERS = [f"integrations.{module.name}" for module in pkgutil.iter_modules(xpm.integrations.__path__)]
MODULES = [xpm, *(importlib.import_module(f"xpmetrics.{name}") for name in ("plot", "distributed", *ADAPTERS))]
OPERATORS = ("__add__", "__getitem__")


def is_xpmetrics_class(cls):
    return cls.__module__.startswith("xpmetrics")


def iter_public_members(cls):
    """Yield the methods and properties of `cls` that xpmetrics defines, except for framework hooks."""
    for base in filter(is_xpmetrics_class, cls.__mro__):
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if inspect.isfunction(function) and (not name.startswith("_") or name in OPERATORS):
                is_hook = any(hasattr(other, name) for other in cls.__mro__ if not is_xpmetrics_class(other))
                if not is_hook or ">>>" in (function.__doc__ or ""):
                    yield function


def collect_public_objects():
    exported = [member for module in MODULES for member in get_exports(module).values()]
    members = [member for cls in filter(inspect.isclass, exported) for member in iter_public_members(cls)]
    return {f"{member.__module__}.{member.__qualname__}": member for member in (*exported, *members)}


def get_section(docstring, title):
    match = re.search(rf"^{title}:\n((?: +.*\n|\n)*)", docstring + "\n", re.MULTILINE)
    return match[1] if match else ""


def find_missing_entries(public_object):
    """Return the parameters and sections that the docstring of `public_object` does not document."""
    docstring, is_class = inspect.cleandoc(public_object.__doc__ or ""), inspect.isclass(public_object)
    is_exception = is_class and issubclass(public_object, Exception)
    has_metaclass_call = inspect.isfunction(type(public_object).__call__)  # Flax's hides the signature of `__init__`.
    function = public_object.__init__ if has_metaclass_call else public_object
    signature = inspect.Signature() if is_exception else inspect.signature(function)
    entries = get_section(docstring, "Args") + get_section(docstring, "Attributes")
    documented = {"self", "cls", *re.findall(r"^    \**(\w+):\s+\S", entries, re.MULTILINE)}
    missing = [name for name in signature.parameters if name not in documented]
    has_result = not is_class and signature.return_annotation not in (None, "None")
    if has_result and not (get_section(docstring, "Returns") + get_section(docstring, "Yields")).strip():
        missing.append("Returns")
    if ">>>" not in get_section(docstring, "Example"):
        missing.append("Example")
    return missing


def get_exports(module):
    return {name: getattr(module, name) for name in getattr(module, "__all__", ())}


def collect_examples():
    """Return the examples of the public objects, and all others in the public modules, such as adapter results."""
    module_docstrings = {
        test.name: (test.docstring, module) for module in MODULES for test in doctest.DocTestFinder().find(module)
    }
    public_docstrings = {
        name: (member.__doc__ or "", inspect.getmodule(member)) for name, member in PUBLIC_OBJECTS.items()
    }
    return {name: source for name, source in module_docstrings.items() if ">>>" in source[0]} | public_docstrings


PUBLIC_OBJECTS = collect_public_objects()
EXAMPLES = collect_examples()


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_the_docstring_is_complete(name):
    assert find_missing_entries(PUBLIC_OBJECTS[name]) == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_passes_as_a_doctest(name):
    docstring, module = EXAMPLES[name]
    names = {"xpm": xpm, "np": np, "torch": torch, **get_exports(module)}
    example = doctest.DocTestParser().get_doctest(docstring, names, name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    plt.close("all")
    assert result.attempted > 0
    assert result.failed == 0


def test_missing_entries_are_detected():
    def add_numbers(first, second) -> int:
        """Mentions second: but has no entry for it.

        Args:
            first: This one is documented.
        """

    assert find_missing_entries(add_numbers) == ["second", "Returns", "Example"]


def test_inherited_methods_properties_and_class_methods_are_covered():
    member_names = {member.__name__ for member in iter_public_members(xpm.ConfusionMatrix)}
    assert member_names >= {"f1", "update", "labels", "from_predictions", "__getitem__"}
