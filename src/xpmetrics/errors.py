"""Public exceptions and warnings, and helpers that raise them."""

import importlib
import os
import sys
import warnings
from types import ModuleType

_PACKAGE_DIRECTORY = os.path.dirname(__file__) + os.sep


class UndefinedMetricWarning(UserWarning):
    """A metric has no defined value for this data, so a substitute such as 0 or NaN was returned.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=xpm.UndefinedMetricWarning):
        ...     print(xpm.precision_score([0, 1], [0, 0]))
        0.0
    """


class UndefinedMetricError(ValueError):
    """A metric has no defined value for this data, and `zero_division` is "raise".

    Example:
        >>> xpm.precision_score([0, 1], [0, 0], zero_division="raise")
        Traceback (most recent call last):
        xpmetrics.errors.UndefinedMetricError: precision is undefined for classes [1]: there are no predicted positives.
    """


class MissingArgumentError(TypeError, ValueError):
    """The data requires an optional argument. scikit-learn raises TypeError or ValueError here, so this is both."""


def emit_warning(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning that is attributed to the first stack frame outside this package."""
    # `disable_torch_compile` inserts a frame of this torch module between the caller and this package.
    wrapper_path = getattr(sys.modules.get("torch._dynamo.eval_frame"), "__file__", _PACKAGE_DIRECTORY)
    prefixes = _PACKAGE_DIRECTORY, wrapper_path.removesuffix(".py")
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=prefixes)


def import_optional_module(module_name: str, package_name: str) -> ModuleType:
    """Import `module_name`, or raise an ImportError that names the `package_name` to install."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        if not (
            isinstance(error, ModuleNotFoundError)
            and error.name in (package_name, module_name.partition(".")[0], module_name)
        ):
            raise ImportError(f"This feature requires {package_name}, which failed to import: {error}") from error
        raise ImportError(f"This feature requires {module_name}: run `pip install {package_name}`.") from error


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Raise a ValueError if the `value` of the parameter `name` is not in `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def format_truncated_list(values: list[object], max_item_count: int = 10) -> str:
    """Format `values` for a message, truncated to `max_item_count` items."""
    formatted_items = ", ".join(map(repr, values[:max_item_count]))
    return (
        f"[{formatted_items}]"
        if len(values) <= max_item_count
        else f"[{formatted_items}, and {len(values) - max_item_count} more]"
    )
