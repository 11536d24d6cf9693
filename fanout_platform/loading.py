"""Importing the files and modules that declare capabilities."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from fanout_platform.capabilities import Capability, declared
from fanout_platform.errors import FanoutError


def load_capabilities(sources: Iterable[str]) -> dict[str, Capability]:
    """Import each file or module, and give every declared capability by name."""
    sys.path.append(str(Path.cwd()))
    for source in sources:
        try:
            _import(source)
            for each in declared:
                each.input_schema  # noqa: B018 (a bad annotation should stop the worker now)
        except (Exception, SystemExit) as error:
            raise _refusal(f"Cannot load {source}: {_describe(error)}") from error
    by_name: dict[str, Capability] = {}
    for each in declared:
        first, second = _origin(by_name.setdefault(each.name, each)), _origin(each)
        if first != second:
            raise _refusal(f"{each.name} is declared twice, by {first} and by {second}.")
    return by_name


def _import(source: str) -> None:
    if not source.endswith(".py"):
        importlib.import_module(source)
        return
    path = Path(source).resolve(strict=True)
    if any(getattr(module, "__file__", None) == str(path) for module in list(sys.modules.values())):
        return
    sys.path.append(str(path.parent))
    # A file called types.py or email.py must not take the place of that module.
    taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    name = f"{path.stem}_{len(sys.modules)}" if taken else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _origin(capability: Capability) -> str:
    return f"{capability.function.__module__}.{capability.function.__qualname__}"


def _describe(error: BaseException) -> str:
    ours = str(Path(__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if f.name == "<module>" and not f.filename.startswith(ours)]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def _refusal(detail: str) -> FanoutError:
    return FanoutError("invalid_capabilities", detail)
