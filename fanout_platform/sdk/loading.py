"""Importing the files and modules that declare capabilities."""

import ast
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from fanout_platform.errors import FanoutError
from fanout_platform.observability.masking import mask
from fanout_platform.sdk.capabilities import Capability, declared
from fanout_platform.sdk.sources import forget_parsed

OUR_PACKAGES = ("fanout_platform.", "fanout_apps.")


def load_capabilities(sources: Iterable[str]) -> dict[str, Capability]:
    """Import each file or module, and give every declared capability by name."""
    folders: list[Path] = []
    files: dict[str, Path] = {}
    _add_to_path(Path.cwd(), folders)
    for source in sources:
        with loading(source):
            if source.endswith(".py"):
                files[source] = Path(source).resolve(strict=True)
                _import_file(files[source], folders)
            else:
                importlib.import_module(source)
            for each in declared:
                each.input_schema, each.output_schema  # noqa: B018 (a bad annotation should stop the worker now)
    for source in list(files)[:-1]:  # a later file may have changed what their imports find
        with loading(source):
            _refuse_clashes(files[source], folders)
    forget_parsed()
    by_name: dict[str, Capability] = {}
    for each in declared:
        first, second = _declared_at(by_name.setdefault(each.name, each)), _declared_at(each)
        if first != second:
            detail = f"{each.name} is declared twice, by {first} and by {second}."
            raise FanoutError("invalid_capabilities", detail)
    return by_name


def modules_of_django_apps() -> list[str]:
    """The `capabilities` module of each installed app, in a process that has set up Django."""
    registry = getattr(sys.modules.get("django.apps"), "apps", None)
    configs = registry.get_app_configs() if registry and registry.ready else ()
    packages = [each.name for each in configs if hasattr(each.module, "__path__")]
    names = [f"{package}.capabilities" for package in packages]
    return [name for name in names if importlib.util.find_spec(name)]


@contextmanager
def loading(source: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        detail = f"Cannot load {source}: {_describe(error)}"
        raise FanoutError("invalid_capabilities", detail) from error


def with_traceback(refusal: FanoutError) -> str:
    """A refusal's detail, and where in the user's code its cause was raised."""
    if not refusal.__cause__:
        return refusal.detail
    trace = traceback.TracebackException.from_exception(refusal.__cause__)
    machinery = (str(Path(__file__).parents[1]), "<frozen ", importlib.__file__)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(machinery)]
    return mask("".join([refusal.detail, "\n", *trace.format()]).rstrip())


def _add_to_path(folder: Path, folders: list[Path]) -> None:
    """Append it to `sys.path`, so that a user's types.py or openai.py hides no installed module."""
    if folder not in folders:
        folders.append(folder)
        sys.path.append(str(folder))


def _import_file(path: Path, folders: list[Path]) -> None:
    """Import a file as part of its package, if it is in one."""
    top = _outermost_package(path)
    _add_to_path(top.parent, folders)
    _add_to_path(path.parent, folders)
    _refuse_clashes(path, folders)
    if any(getattr(module, "__file__", None) == str(path) for module in list(sys.modules.values())):
        return
    name, *below = path.with_suffix("").relative_to(top.parent).parts
    below = below[:-1] if below[-1:] == ["__init__"] else below
    if not _is_importable_as(name, below, path):
        name = _import_under_a_free_name(top)
    importlib.import_module(".".join([name, *below]))


def _outermost_package(path: Path) -> Path:
    """The outermost package that a file is in, or else the file itself."""
    # A package needs no __init__.py, and then only the file's relative imports show it.
    levels = max((level for level, _ in _imports(path)), default=0)
    top = path
    while top.parent.name and (levels > 0 or (top.parent / "__init__.py").exists()):
        top, levels = top.parent, levels - 1
    # A name with a dot, as in jobs.v2.py, cannot be part of a module's.
    below = path.with_suffix("").relative_to(top.parent).parts[1:]
    return path if "." in "".join(below) else top


def _is_importable_as(name: str, below: list[str], path: Path) -> bool:
    """Whether an ordinary import of that name gives this file, and not another's module."""
    loaded = sys.modules.get(name)
    spec = loaded.__spec__ if loaded else "." not in name and importlib.util.find_spec(name)
    if not spec:
        return False
    if not below:
        return spec.origin is not None and Path(spec.origin).resolve() == path
    # Folders of one name with no __init__.py merge into one package, and would share modules.
    places = {Path(each).resolve() for each in spec.submodule_search_locations or ()}
    return len(places) == 1 and _file_of(".".join(below), list(places)) == path


def _import_under_a_free_name(top: Path) -> str:
    """Import a file or package whose own name is taken, and give the name that it got."""
    name = f"{top.stem.replace('.', '_')}_{len(sys.modules)}"
    file = top / "__init__.py" if top.is_dir() else top
    if file.exists():
        spec = importlib.util.spec_from_file_location(name, file)
    else:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(top)]
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(module)
    return name


def _refuse_clashes(path: Path, folders: list[Path]) -> None:
    """Refuse a file if one of its imports would find another folder's module of the same name.

    The imports are read from its source, since one inside a function happens only during a run.
    """
    own = [_outermost_package(path).parent, path.parent]
    others = [folder for folder in folders if folder not in own]
    files = [path] if others else []
    for file in files:  # it grows by the user's modules that each one imports
        for level, name in _imports(file):
            meant = _file_of(name, [file.parents[level - 1]] if level else own)
            if not meant:
                continue
            found = meant if level else _file_of(name, [Path(each) for each in sys.path])
            if found != meant and found and found == _file_of(name, others):
                raise ImportError(
                    f"{file} imports {name}, and would get {found} in place of {meant}. Rename "
                    "one of them, or import its own relatively, as in: from . import helpers"
                )
            if found == meant and meant.suffix == ".py" and meant not in files:
                files.append(meant)


@cache
def _imports(file: Path) -> list[tuple[int, str]]:
    """Each module that a file may import, with the number of dots before its name."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # importing the file reports it, with its place
        return []
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            for alias in node.names:
                parts = (f"{module}.{alias.name}" if module else alias.name).split(".")
                found += [(level, ".".join(parts[: end + 1])) for end in range(len(parts))]
    return list(dict.fromkeys(found))


def _file_of(name: str, folders: Sequence[Path]) -> Path | None:
    """The file that a dotted name leads to from these folders, found without importing it."""
    places, spec = [str(folder) for folder in folders], None
    for part in name.split("."):
        if not (places and (spec := PathFinder.find_spec(part, places))):
            return None
        places = list(spec.submodule_search_locations or ())
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _declared_at(capability: Capability) -> str:
    """Names the file and not the module, since one file may be imported under two names."""
    function = capability.function
    file = getattr(sys.modules.get(function.__module__), "__file__", None)
    return f"{function.__qualname__} in {Path(file).resolve() if file else function.__module__}"


def _describe(error: BaseException) -> str:
    """The error, and the line of the user's module that led to it."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        is_ours = frame.f_globals.get("__name__", "").startswith(OUR_PACKAGES)
        if frame.f_code.co_name == "<module>" and not is_ours:
            place = f" ({frame.f_code.co_filename}, line {line})"
    cause = error.detail if isinstance(error, FanoutError) else f"{type(error).__name__}: {error}"
    return mask(cause + place)
