"""How ``accelerate`` takes over a framework's work, and gives it back.

Only an object's ``__class__`` changes, to a subclass of the framework's. Parameters, attributes and
hooks stay where they are, so state dicts, copies and later changes of settings need no care.

The subclass lists its parts. A part is one job, and names the stock code that it stands in for.
Each overriding method asks ``self.takes(part)`` on every call, and calls ``super()`` if that code
has been customised since. So whatever a user has changed still runs.
"""

import copyreg
import functools
import sys
import warnings
import weakref
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, TypeAlias, TypeVar

import torch
from torch.nn.modules import module as torch_modules

# Gives None if a part can be taken over from this object, or else the reason why not.
Need: TypeAlias = Callable[[Any], str | None]

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A reason that ends so needs no warning: nothing is customised, or another object has given it.
UNWARNED = " keeps its own code"

_FRAMEWORKS = ("fastanchors", "torchvision", "detectron2", "mmdet", "mmcv", "ultralytics")
_DECORATORS = (*_FRAMEWORKS, "torch", "mmengine", "fvcore")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple([f"_global{name}" for name in _HOOKS])

_warned: dict[int, set[str]] = {}  # by the id of a living host


def _at_compile_time(function: _Function) -> _Function:
    """``torch.compiler.assume_constant_result``, without the second that its import takes.

    torch.compile traces all other checks, so a compiled model is guarded against later changes.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


class AccelerationWarning(UserWarning):
    """A part of an accelerated model keeps its own code. The message says which, and why."""


class Part(NamedTuple):
    """One job that can be taken over, such as "matching", and what that needs."""

    name: str
    needs: tuple[Need, ...]

    def obstacle(self, host: Any) -> str | None:
        for name in getattr(type(host), "_own_methods", ()):
            if name in host.__dict__:
                return _clashes(host, name)
        for need in self.needs:
            if reason := need(host):
                return reason
        return None


def _outliving_restore(method: Callable[..., Any]) -> Callable[..., Any]:
    """A user who wraps a bound method still holds it after ``restore``. It is then stock code."""
    name = method.__name__

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        chosen = method if isinstance(self, Accelerated) else getattr(type(self), name, method)
        return chosen(self, *args, **kwargs)

    return wrapper


class Accelerated:
    """The first base of each class that stands in for one of a framework's.

    Attributes:
        stock: the framework's class. Its subclasses are taken over too.
        parts: the jobs.
        saved_as_stock: whether pickles and copies get the original class, for a framework that
            pickles whole models by itself.
    """

    stock: ClassVar[type]
    parts: ClassVar[tuple[Part, ...]]
    saved_as_stock: ClassVar[bool] = False
    _joined: ClassVar["tuple[type, type[Accelerated]] | None"] = None

    _own_names: ClassVar[tuple[str, ...]] = ()
    _own_methods: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls._joined:
            return
        for name, value in list(vars(cls).items()):
            if isinstance(value, FunctionType) and not name.startswith("__"):
                setattr(cls, name, _outliving_restore(value))
        ours = {
            name for base in cls.__mro__ if issubclass(base, Accelerated) for name in vars(base)
        }
        added = sorted(ours - set(dir(getattr(cls, "stock", object))))
        cls._own_names = tuple([name for name in added if not name.startswith("__")])
        cls._own_methods = tuple([name for name in cls._own_names if callable(getattr(cls, name))])

    if TYPE_CHECKING:  # the attributes come from the framework's class, which has no type stubs

        def __getattr__(self, name: str) -> Any: ...

    def takes(self, part: Part) -> bool:
        """Whether to do the part's job now. If not, the reason is given once, as a warning."""
        if torch.jit.is_tracing():  # a trace records the framework's code, which is written for it
            return False
        reason = part.obstacle(self)
        if reason:
            warn_once(self, reason)
        return not reason

    def __reduce_ex__(self, protocol: Any) -> Any:
        reduced = super().__reduce_ex__(2)
        if self.saved_as_stock:
            return copyreg._reconstructor, (original_class(self), object, None), *reduced[2:]  # type: ignore[attr-defined]
        return (_new, self._joined, *reduced[2:]) if self._joined else reduced

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(
            f"{type(self).__name__} cannot be scripted; call fastanchors.restore(model) first"
        )


def name_clash(host: Any, accelerated: type[Accelerated]) -> str | None:
    """An object that has a use of its own for one of the subclass's names keeps its class."""
    names = () if isinstance(host, Accelerated) else accelerated._own_names
    return next((_clashes(host, name) for name in names if hasattr(host, name)), None)


def _clashes(host: Any, name: str) -> str:
    return f"{original_class(host).__name__}.{name} has a name that the accelerated class needs"


def take_over(host: Any, accelerated: Any) -> None:
    if not isinstance(host, Accelerated):
        host.__class__ = subclass(host.__class__, accelerated)


def give_back(host: Any) -> None:
    host.__class__ = original_class(host)


def original_class(host: Any) -> type:
    if not isinstance(host, Accelerated):
        return type(host)
    return host._joined[0] if host._joined else host.stock


def warn_once(host: Any, reason: str) -> None:
    if not torch.compiler.is_dynamo_compiling() and id(host) not in _warned:
        _warned[id(host)] = set()
        weakref.finalize(host, _warned.pop, id(host))
    _warn_once(id(host), reason)


@_at_compile_time
def _warn_once(host: int, reason: str) -> None:
    """By id, since torch 2.10 cannot pass a module to a function that runs at compile time."""
    given = _warned.get(host, set())
    if reason not in given and not reason.endswith(UNWARNED):
        given.add(reason)
        warnings.warn(
            f"{reason}, so the work that involves it keeps its own code. "
            "fastanchors.acceleration_report(model) lists what is taken over",
            AccelerationWarning,
            stacklevel=5,
        )


def own(stock: type, *methods: str) -> Need:
    """The host's methods that are overridden or no longer called must be those of ``stock``."""

    def need(host: Any) -> str | None:
        kind = original_class(host)
        for method in methods:
            if kind is not stock and _is_redefined(kind, stock, method):
                return f"{kind.__name__}.{method} overrides that of {stock.__name__}"
        return _replaced_method(host, kind, methods, kind.__name__)

    return need


def member(path: str, types: tuple[type, ...], *methods: str) -> Need:
    """An object at a dotted ``path`` in the host, which is no longer called.

    It must be of exactly one of ``types``, without hooks, and with its own ``methods``.
    """

    def need(host: Any) -> str | None:
        found, name = _find(host, path), f"{original_class(host).__name__}.{path}"
        kind = original_class(found)
        if kind not in types:
            return f"{name} is a {kind.__module__}.{kind.__qualname__}"
        if isinstance(found, torch.nn.Module):
            if any([len(getattr(found, hooks)) for hooks in _HOOKS]):
                return f"{name} has hooks"
            if any([len(getattr(torch_modules, hooks)) for hooks in _GLOBAL_HOOKS]):
                return "Every module has a global hook"
            if found._compiled_call_impl is not None:
                return f"{name} is compiled"
            if type(found).__call__ is not torch.nn.Module.__call__:
                return f"{name}.__call__ has been replaced in its class"
        return _replaced_method(found, kind, methods, name)

    return need


def functions(namespace: ModuleType, *names: str) -> Need:
    """Functions that the stock code in ``namespace`` calls by these dotted names."""
    home = namespace.__name__
    package = home.partition(".")[0]

    def need(_: Any) -> str | None:
        for path in names:
            # Looking at the function gives torch.compile a guard on it. In torch 2.10, it cannot
            # ask whether one that TorchScript has wrapped is callable.
            if _find(namespace, path) is None or not _is_original_at(home, path):
                return f"{path.rpartition('.')[2]} has been patched in {package}"
        return None

    return need


def within(path: str, part: Part) -> Need:
    """A part of another accelerated object, at a dotted ``path`` in the host."""

    def need(host: Any) -> str | None:
        found, name = _find(host, path), f"{original_class(host).__name__}.{path}"
        if isinstance(host, Accelerated) and not isinstance(found, Accelerated):
            return f"{name} is not accelerated"
        return part.obstacle(found) and name + UNWARNED

    return need


def setting(holds: Callable[[Any], object], otherwise: str) -> Need:
    """Any other condition on the host. ``otherwise`` starts with an attribute's name."""
    return lambda host: None if holds(host) else f"{original_class(host).__name__}.{otherwise}"


@_at_compile_time
def is_original(function: Any, name: str) -> bool:
    """Whether a framework itself defined ``function``, under this name."""
    function = getattr(function, "__func__", function)
    # Unlike __module__ and __name__, these two are not copied by functools.wraps.
    while code := getattr(function, "__code__", None):
        package = function.__globals__.get("__name__", "").partition(".")[0]
        if code.co_name == name and package in _FRAMEWORKS:
            return True
        function = getattr(function, "__wrapped__", None) if package in _DECORATORS else None
    return False


@_at_compile_time
def _is_original_at(module: str, path: str) -> bool:
    """By name, since torch.compile cannot pass on a function that TorchScript has wrapped."""
    return is_original(_find(sys.modules[module], path), path.rpartition(".")[2])


def _find(owner: Any, path: str) -> Any:
    for name in path.split("."):
        owner = getattr(owner, name)
    return owner


def _is_redefined(kind: type, stock: type, method: str) -> bool:
    """A class method is a new object for each class, though they share it."""
    ours, theirs = getattr(kind, method), getattr(stock, method)
    return getattr(ours, "__func__", ours) is not getattr(theirs, "__func__", theirs)


def _replaced_method(found: Any, kind: type, methods: tuple[str, ...], name: str) -> str | None:
    for method in methods:
        # Looking at the method gives torch.compile a guard on it.
        if not callable(getattr(found, method)) or method in found.__dict__:
            return f"{name}.{method} has been replaced"
        # After accelerate, a patch of type(model) lands on the accelerated class.
        owners = (kind, type(found)) if isinstance(found, Accelerated) else (kind,)
        if not all([is_original(getattr(owner, method), method) for owner in owners]):
            return f"{name}.{method} has been replaced in its class"
    return None


@functools.cache
def subclass(kind: type, accelerated: type[Accelerated]) -> type:
    """A subclass's own methods come first, and reach the accelerated ones through ``super()``."""
    if kind is accelerated.stock:
        return accelerated
    namespace = {"_joined": (kind, accelerated), "__module__": kind.__module__}
    return type(kind.__name__, (kind, accelerated), namespace)


def _new(kind: type, accelerated: Any) -> Any:
    """Pickles name this function."""
    return object.__new__(subclass(kind, accelerated))
