"""The user's own code that a function refers to: helpers, classes, constants and objects.

It is read from the files, and never from live values. So it is the same in every process, whatever
a module has counted, connected to or read from its host. It also sees what is defined further
down, and what is imported only inside a function.
"""

import ast
import importlib.util
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import NamedTuple

Dotted = tuple[str, ...]
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

FANOUT = ("fanout_platform", "fanout_apps")
STANDARD_LIBRARY = sysconfig.get_path("stdlib")
STATE = "ctx.state"  # the name that a `@lifespan` gives a value


class Import(NamedTuple):
    level: int
    module: Dotted
    member: Dotted


class Module:
    """What gives each name at the top of a file its value."""

    def __init__(self, source: bytes) -> None:
        self.statements: defaultdict[str, list[ast.stmt]] = defaultdict(list)
        self.changes: defaultdict[str, list[ast.stmt]] = defaultdict(list)
        self.imports: defaultdict[str, list[Import]] = defaultdict(list)
        self.functions: defaultdict[int, list[Function]] = defaultdict(list)  # by first line
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, Function):
                first = (getattr(node, "decorator_list", None) or [node])[0]
                self.functions[first.lineno].append(node)
            if isinstance(node, Definition):
                node.decorator_list = list(_without_options(node.decorator_list))
        for each in tree.body:
            if not (isinstance(each, ast.If) and "'__main__'" in _text_of(each.test)):
                self._add(each)

    def _add(self, statement: ast.stmt) -> None:
        own_scope = list(_in_scope([statement]))
        for name, origin in _imports(own_scope):
            self.imports[name].append(origin)
        names = {*_bound(own_scope), *_declared_global(ast.walk(statement))}
        if any(map(_is_lifespan, getattr(statement, "decorator_list", ()))):
            names.add(STATE)
        for name in names:
            self.statements[name].append(statement)
        for name in set(_changed(own_scope)):
            self.changes[name].append(statement)


class Sources:
    """Gathers all that some functions and classes lead to, in an order that their code fixes."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._home = ""  # the package of the first function, which may be an installed one
        self._modules: dict[Path, Module] = {}
        self._seen: set[object] = set()
        self._queue: deque[tuple[Path, Dotted]] = deque()

    def add(self, code: FunctionType | type) -> None:
        package = (code.__module__ or "").partition(".")[0]
        if isinstance(code, type):
            file = getattr(sys.modules.get(code.__module__), "__file__", None)
            if file and self._is_own(package, Path(file)):
                self._queue.append((Path(file), tuple(code.__qualname__.split(".")[:1])))
        else:
            self._home = self._home or package
            if self._is_own(package, path := Path(code.__code__.co_filename)):
                for node in self._read(path).functions.get(code.__code__.co_firstlineno, ()):
                    self._follow_uses(path, node)
        while self._queue:
            if self._is_new(wanted := self._queue.popleft()):
                self._follow(*wanted)

    def _follow(self, path: Path, dotted: Dotted) -> None:
        module = self._read(path)
        if not dotted:  # the module itself is passed on, as to getattr
            self._queue += [
                (path, (name,)) for name in sorted({*module.statements, *module.imports})
            ]
            return
        name, rest = dotted[0], dotted[1:]
        if path.stem == "__init__" and (submodule := _below(path.parent, (name,))):
            self._queue.append((submodule, rest))
        statements, origins = module.statements.get(name, []), module.imports.get(name, [])
        is_own_object = [self._follow_import(path, each, rest) for each in origins]
        for origin in module.imports.get("*", ()):
            if found := self._find(path, origin):
                self._queue.append((found, dotted))
        if statements or any(is_own_object):  # @functools.cache changes nothing in functools
            statements = statements + module.changes.get(name, [])
        for statement in statements:
            if self._is_new((path, statement)):
                self.texts.append(_text_of(statement))
                self._follow_uses(path, statement)

    def _follow_uses(self, path: Path, node: ast.AST) -> None:
        uses, inner_imports = _needs(node)
        for dotted in uses:
            self._queue.append((path, dotted))
            for name, origin in inner_imports:
                if name == dotted[0]:
                    self._follow_import(path, origin, dotted[1:])

    def _follow_import(self, path: Path, origin: Import, rest: Dotted) -> bool:
        """Gives whether it names something inside one of the user's own modules."""
        self.texts.append(".".join(origin.module + origin.member))
        if not (found := self._find(path, origin)):
            return False
        self._queue.append((found, origin.member + rest))
        return bool(origin.member)

    def _find(self, path: Path, origin: Import) -> Path | None:
        """The file of a module of the user's own. Nothing is imported."""
        if origin.level:  # links stay unresolved, or one file would count under two names
            return _below(path.parents[min(origin.level, len(path.parents)) - 1], origin.module)
        package, *below = origin.module
        try:
            spec = importlib.util.find_spec(package)
        except ValueError:  # it was made by hand
            return None
        if spec and spec.submodule_search_locations:
            files = [_below(Path(each), below) for each in spec.submodule_search_locations]
        else:
            files = [Path(spec.origin)] if spec and spec.origin else []
        return next((each for each in files if each and self._is_own(package, each)), None)

    def _is_own(self, package: str, file: Path) -> bool:
        is_installed = {"site-packages", "dist-packages"} & set(file.parts)
        is_library = is_installed or file.is_relative_to(STANDARD_LIBRARY)
        is_own = package not in FANOUT and (package == self._home or not is_library)
        return is_own and file.suffix == ".py"

    def _read(self, path: Path) -> Module:
        if path not in self._modules:
            try:
                self._modules[path] = _parsed(path.read_bytes())
            except (OSError, SyntaxError):  # importing it reports that, if it matters
                self._modules[path] = _parsed(b"")
        return self._modules[path]

    def _is_new(self, thing: object) -> bool:
        is_new = thing not in self._seen
        self._seen.add(thing)
        return is_new


# The capabilities of one project mostly lead to the same code.
_parsed = cache(Module)


@cache
def _text_of(root: ast.AST) -> str:
    """Unlike `ast.unparse`, it takes any code that Python does, however deep."""
    parts: list[object] = []
    for node in ast.walk(root):
        parts.append(type(node).__name__)
        for name, value in ast.iter_fields(node):
            if value not in (None, []):  # a later Python adds such fields
                values = value if isinstance(value, list) else [value]
                parts.append([name, *(() if isinstance(v, ast.AST) else v for v in values)])
    return ascii(parts)


@cache
def _needs(node: ast.AST) -> tuple[list[Dotted], list[tuple[str, Import]]]:
    """The names that it uses, and the imports inside it."""
    return list(dict.fromkeys(_uses(node, frozenset()))), list(_imports(ast.walk(node)))


def forget_parsed() -> None:
    """Free the memory, once all capabilities are declared."""
    for each in (_parsed, _text_of, _needs):
        each.cache_clear()


def is_declaration(decorator: ast.expr) -> bool:
    return isinstance(decorator, ast.Call) and _dotted(decorator.func)[-1:] == ("capability",)


def _is_lifespan(decorator: ast.expr) -> bool:
    return _dotted(decorator)[-1:] == ("lifespan",)


def _without_options(decorators: list[ast.expr]) -> Iterator[ast.expr]:
    """Of the options of `@capability`, only `version` bears on what a function gives."""
    for each in decorators:
        if isinstance(each, ast.Call) and is_declaration(each):
            yield from (option.value for option in each.keywords if option.arg == "version")
        else:
            yield each


def _below(folder: Path, names: Iterable[str]) -> Path | None:
    """A package's file is its __init__.py, even if it has none."""
    place = folder.joinpath(*names)
    package, file = place / "__init__.py", Path(f"{place}.py")
    if place != folder and file.is_file() and not package.is_file():
        return file
    return package if place.is_dir() else None


def _dotted(node: ast.AST) -> Dotted:
    """The parts of `a.b.c`, and nothing for any other expression."""
    if isinstance(node, ast.Attribute):
        return (*above, node.attr) if (above := _dotted(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _uses(root: ast.AST, outer: frozenset[str]) -> Iterator[Dotted]:
    """The dotted names that code takes from its module."""
    nodes = [root]
    for node in nodes:
        if dotted := _dotted(node):
            if dotted[:2] == ("ctx", "state"):
                yield (STATE,)
            elif dotted[0] not in outer:
                yield dotted
        elif isinstance(node, Function):
            body = node.body if isinstance(node.body, list) else [node.body]
            scope = list(_in_scope([node.args, *body]))
            local = (outer | set(_bound(scope))) - set(_declared_global(scope))
            nodes += [each for each in ast.iter_child_nodes(node) if each not in body]
            for each in body:
                yield from _uses(each, local)
        else:
            nodes += ast.iter_child_nodes(node)


def _in_scope(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and those below them, without entering a scope of its own."""
    nodes = list(roots)
    for node in nodes:
        yield node
        if not isinstance(node, Definition | ast.Lambda | Comprehension):
            nodes += ast.iter_child_nodes(node)


def _bound(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, Definition):
            yield node.name


def _declared_global(nodes: Iterable[ast.AST]) -> Iterator[str]:
    return (name for node in nodes if isinstance(node, ast.Global) for name in node.names)


def _changed(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The `x` of `x[key] = …`, `x.field = …`, `x.update(…)` and `@x.tool`."""
    for node in nodes:
        parts: list[ast.expr] = []
        if isinstance(node, Definition):
            parts = node.decorator_list
        elif isinstance(node, ast.Expr):
            parts = [node.value]
        elif isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", None), ast.Store):
            parts = [node]
        for part in parts:
            is_member = False
            while isinstance(part, ast.Call | ast.Attribute | ast.Subscript):
                is_member = not isinstance(part, ast.Call)
                part = part.func if isinstance(part, ast.Call) else part.value
            if is_member and isinstance(part, ast.Name):
                yield part.id


def _imports(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, Import]]:
    """Each name that an import binds, and where it is from."""
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                parts = tuple(alias.name.split("."))
                yield alias.asname or parts[0], Import(0, parts if alias.asname else parts[:1], ())
        elif isinstance(node, ast.ImportFrom):
            module = tuple(node.module.split(".")) if node.module else ()
            for alias in node.names:
                yield alias.asname or alias.name, Import(node.level, module, (alias.name,))
