"""Finds indirect calls: for example, `to_thread(load, path)` makes the call `load(path)`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.arguments import argument_for, shape_of
from mtpcheck._internal.static.infer.binding import bind
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.decorators import modifies
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import Outside, Values
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.worker.kernels.cuda.signature import Signature


class _Carrier(NamedTuple):
    """A function of the standard library that calls its parameter `target` or `function`."""

    signature: Signature
    packages: tuple[str, ...] = ()  # where it comes from, unless it is a method
    supplied: int = 0  # how many arguments it puts in front


def _carrier(parameters: str, *packages: str, supplied: int = 0) -> _Carrier:
    """`args` and `kwargs`, with or without stars, are what the function passes on."""
    names = parameters.split()
    plain = tuple(name for name in names if name[0] != "*")
    stars = [name.lstrip("*") if name in names else None for name in ("*args", "**kwargs")]
    return _Carrier(Signature(plain, 0, (), (), *stars), packages, supplied)


_PROCESSES: Final = ("threading", "multiprocessing", "torch", "")
_CARRIERS: Final = {
    "to_thread": _carrier("function *args **kwargs", "asyncio"),
    "partial": _carrier("function *args **kwargs", "functools"),
    "register": _carrier("function *args **kwargs", "atexit"),
    "finalize": _carrier("object function *args **kwargs", "weakref"),
    "Thread": _carrier("group target name args kwargs", *_PROCESSES),
    "Process": _carrier("group target name args kwargs", *_PROCESSES),
    "Timer": _carrier("interval function args kwargs", "threading"),
    "start_new_thread": _carrier("function args kwargs", "_thread"),
    "spawn": _carrier("fn args", "torch", supplied=1),
    "signal": _carrier("number function", "signal", supplied=2),
    "reduce": _carrier("function", "functools", supplied=2),
    **dict.fromkeys(("sorted", "min", "max"), _carrier("key", "builtins", supplied=1)),
    "submit": _carrier("function *args **kwargs"),
    "callback": _carrier("function *args **kwargs"),
    "run_in_executor": _carrier("executor function *args"),
    "call_soon": _carrier("function *args"),
    "call_soon_threadsafe": _carrier("function *args"),
    "call_later": _carrier("delay function *args"),
    "call_at": _carrier("when function *args"),
    "add_done_callback": _carrier("function", supplied=1),
    "apply_async": _carrier("func args kwds"),
    "apply": _carrier("func args kwds"),
    "imap": _carrier("func", supplied=1),
    "imap_unordered": _carrier("func", supplied=1),
    "map": _carrier("function *args", "builtins", ""),
}
# Other libraries have methods of these names too, so the receiver has to be seen to be a pool.
_AMBIGUOUS: Final = ("apply", "map", "callback", "submit")
_POOL_WORDS: Final = ("pool", "executor", "stack")
_CALLEE_PARAMETERS: Final = ("function", "target", "fn", "func", "key")
# Maps a word in the name of an RPC function to the name endings of the classes that serve it.
_RPC_SERVERS: Final = {"rpc": "Worker", "workers": "Worker", "utility": "EngineCore"}
_METHOD_WORDS: Final = ("method", "func", "fn", "name")
_COPIES: Final = ("replace", "_replace", "evolve")
_MORE: Final = ir.Star(ir.UNKNOWN)


class Relay(NamedTuple):
    """A call that is made on behalf of another."""

    call: ir.Call
    through: str  # the name of the function that makes it
    is_complete: bool = True  # False for `partial`, whose result may be given more arguments


class Relays:
    """Finds relayed calls."""

    def __init__(self, program: Program) -> None:
        self._program, self._infer = program, program.inference.infer
        self._made: list[Relay] = []  # keeps them alive, as inference caches by `id`

    def of(self, module: Module, call: ir.Call, targets: tuple[Target, ...]) -> list[Relay]:
        """`targets` are the callees in the tree that the call itself reaches."""
        name = module.name_of(call.callee)
        found = list(self._copies(module, call, name, targets) if name in _COPIES else ())
        if len({target.function for target in targets}) == 1 and targets[0].function:
            found += self._through_function(module, call, targets[0].function, targets[0].implicit)
        elif not targets and name in _CARRIERS and self._is_standard(module, call, name):
            relayed = self._without_chunk_size(module, call) if name == "map" else call
            found += _through_carrier(relayed, name)
        if not found and _is_rpc_name(name):
            found += self._by_rpc(module, call, name, targets)
        self._made += found
        return found

    def _is_standard(self, module: Module, call: ir.Call, name: str) -> bool:
        """Whether a callee that is named like a carrier is that carrier."""
        callee, packages = ir.unwrap(call.callee), _CARRIERS[name].packages
        values = self._infer(module, callee)
        imported = [value.name for value in values if type(value) is Outside and value.name]
        if imported or (packages and "" not in packages):
            return any(dotted.partition(".")[0] in packages for dotted in imported)
        if type(callee) is not ir.Attr or name not in _AMBIGUOUS:
            return type(callee) is ir.Attr
        words = " ".join(self._names_of(module, callee.owner)).lower()
        return any(word in words for word in _POOL_WORDS)

    def _without_chunk_size(self, module: Module, call: ir.Call) -> ir.Call:
        """Drop the third argument of `Pool.map`. Every other `map` takes an iterable there."""
        callee = ir.unwrap(call.callee)
        if type(callee) is not ir.Attr or len(call.args) != 3:
            return call
        is_executor = "executor" in " ".join(self._names_of(module, callee.owner)).lower()
        last = ir.unwrap(call.args[-1])
        if is_executor or isinstance(last, (ir.List, ir.Tuple)):
            return call
        is_number = type(last) is ir.Const and type(last.value) is int
        return replace(call, args=call.args[:2] if is_number else (*call.args[:2], _MORE))

    def _names_of(self, module: Module, receiver: ir.Expr) -> Iterator[str]:
        """What a receiver is called, and what made it."""
        for source in ir.alternatives(receiver, latest=True):
            source = source.manager if type(source) is ir.Enter else source
            yield ir.last_name(ir.without_call(source))
            if type(source) is ir.Global and (bound := module.global_named(source.name)):
                yield ir.last_name(ir.without_call(ir.unwrap(bound)))
            elif type(source) is ir.Param:
                annotations = module.function(source.function).record.annotations
                yield ir.last_name(annotations.get(source.name, ir.UNKNOWN))
            elif type(source) is ir.Attr and type(source.owner) is ir.SelfRef:
                for store in module.classes[source.owner.number].stores(source.name):
                    yield ir.last_name(ir.without_call(ir.unwrap(store.value)))

    def _copies(
        self, module: Module, call: ir.Call, name: str, targets: tuple[Target, ...]
    ) -> Iterator[Relay]:
        """`replace(meta, lens=x)` calls the constructor, and fills in the other fields itself."""
        callee, program = ir.unwrap(call.callee), self._program
        is_method = name == "_replace" and type(callee) is ir.Attr
        if not call.keyword_names or len(call.args) != (0 if is_method else 1):
            return
        if not all(_is_copy_function(target) for target in targets):
            return
        if not targets and not is_method:
            values = self._infer(module, callee)
            if not all(type(value) is Outside and value.name for value in values):
                return
        original = callee.owner if type(callee) is ir.Attr and is_method else call.args[0]
        values = self._infer(module, original)
        classes = program.hierarchy.classes_of(tuple(v for v in values if type(v) is Instance))
        keywords = (*call.keyword_names, None), (*call.keyword_values, ir.UNKNOWN)
        copy = ir.Call(ir.Inferred(tuple(classes[:1])), (), *keywords)
        if classes and all(
            isinstance(constructor, Target)
            and bind(constructor.signature, shape_of(copy), constructor.implicit)
            for constructor in program.callees.of_all(tuple(classes))
        ):
            yield Relay(copy, name)

    def _through_function(
        self, module: Module, call: ir.Call, function: Function, implicit: int
    ) -> Iterator[Relay]:
        """Follow a function of the tree that calls what it is given, or a method by its name."""
        relays, signature = function.record.relays, function.signature
        if len(relays) != 1 or not function.returns_as_written:
            return
        inner: ir.Call | None = relays[0]
        if (name := ir.last_name(relays[0].callee)) in _CARRIERS:
            inner = next((relay.call for relay in _through_carrier(relays[0], name)), None)
        if inner is None:
            return
        for source in ir.alternatives(inner.callee):
            callee = self._relayed_callee(module, call, function, implicit, source)
            if callee and (relayed := _substitute(function, inner, call, implicit, callee)):
                is_conditional = any(site.guard for site in function.sites if site.call is inner)
                if not is_conditional or signature.varargs or type(callee) is ir.Attr:
                    yield Relay(relayed, function.name)
                return

    def _relayed_callee(
        self, module: Module, call: ir.Call, function: Function, implicit: int, source: ir.Expr
    ) -> ir.Expr | None:
        def passed(expr: ir.Expr) -> ir.Expr | None:
            expr = ir.unwrap(expr)
            if type(expr) is not ir.Param or expr.function != function.number:
                return None
            return argument_for(function.signature, expr.name, call, implicit)

        if type(source) is not ir.Call or len(source.args) != 2:
            given = passed(source)
            return given if type(given) is not ir.Const else None
        name, receiver = passed(source.args[1]), source.args[0]
        if type(name) is not ir.Const or not isinstance(name.value, str):
            return None
        owner = passed(receiver) or ir.Inferred(self._infer(function.module, receiver))
        if type(owner) is ir.Inferred and Instance not in map(type, owner.values):
            return None
        return ir.Attr(owner, name.value)

    def _by_rpc(
        self, module: Module, call: ir.Call, name: str, targets: tuple[Target, ...]
    ) -> Iterator[Relay]:
        """Resolve an RPC by method name, which inference cannot follow into the other process."""
        program = self._program
        signatures = [(t.signature, t.implicit) for t in targets] or [
            (sender.signature, 1)
            for cls in program.index.definers[name]
            if (sender := cls.method(name))
        ]
        if not signatures or len(signatures[0][0].positional) <= signatures[0][1]:
            return
        signature, implicit = signatures[0]
        first = signature.positional[implicit]
        if not any(word in first for word in _METHOD_WORDS):
            return  # it may name the peer, as in `rpc_sync(to, func)`
        method = argument_for(signature, first, call, implicit)
        if type(method) is not ir.Const or not str(method.value).isidentifier():
            return
        if "args" not in (*signature.positional, *signature.keyword_only, signature.varargs):
            return
        word = next(_RPC_SERVERS[word] for word in name.split("_") if word in _RPC_SERVERS)
        if servers := self._servers(word, method.value):
            callee = ir.Attr(ir.Inferred(servers), method.value)
            yield Relay(_carried(signature, call, implicit, callee), name)

    def _servers(self, word: str, method: str) -> Values:
        """The classes that may serve an RPC. If none has the method, all of them count."""
        index, hierarchy = self._program.index, self._program.hierarchy
        definers = index.definers[method]
        classes: list[Class] = [
            cls
            for cls in definers or (() if index.is_callable[method] else index.definers["__init__"])
            if any(base.name.removesuffix("Base").endswith(word) for base in hierarchy.lineage(cls))
        ]
        return tuple(cls.declared for cls in classes)


@cache
def may_relay(name: str) -> bool:
    """Whether a callee of this last name is worth a look, even if it is outside the tree."""
    return name in _CARRIERS or name in _COPIES or _is_rpc_name(name)


def _is_rpc_name(name: str) -> bool:
    return not _RPC_SERVERS.keys().isdisjoint(name.split("_"))


def _is_copy_function(target: Target) -> bool:
    """Whether a project's own `replace` takes one object and any keywords, as the standard one."""
    signature, function = target.signature, target.function
    is_plain = function is not None and function.owner is None
    return is_plain and len(signature.positional) == 1 and signature.varkw is not None


def _through_carrier(call: ir.Call, name: str) -> Iterator[Relay]:
    signature, _, supplied = _CARRIERS[name]
    parameter = next(name for name in signature.positional if name in _CALLEE_PARAMETERS)
    if signature.varargs:  # the function can only be given by position
        position = signature.positional.index(parameter)
        is_given = position < len(call.args) and ir.Star not in map(type, call.args[: position + 1])
        callee = call.args[position] if is_given else None
        signature = signature._replace(positional_only=len(signature.positional))
    elif parameter == "key":
        callee = call.keyword(parameter)
    else:
        callee = argument_for(signature, parameter, call, 0)
    if callee is None or type(ir.unwrap(callee)) is ir.Const:
        return
    relayed = _carried(signature, call, 0, callee)
    relayed.args = (ir.UNKNOWN,) * supplied + relayed.args
    if name == "partial":
        relayed.args += (_MORE,)
        relayed.keyword_names += (None,)
        relayed.keyword_values += (ir.UNKNOWN,)
    yield Relay(relayed, name, is_complete=name != "partial")


def _star_of(signature: Signature, name: str, call: ir.Call, implicit: int) -> tuple[ir.Expr, ...]:
    """The arguments that `*name` stands for inside a function, in one call of it."""
    if name == signature.varargs:
        own = len(signature.positional) - implicit
        return (_MORE,) if ir.Star in map(type, call.args[:own]) else call.args[own:]
    given = argument_for(signature, name, call, implicit)
    if given is None:
        return (_MORE,) if call.has_unpacking() else ()
    if type(given) is ir.Tuple or (type(given) is ir.List and given.complete):
        return given.items
    return () if ir.is_constant(given, None) else (ir.Star(given),)


def _keywords_of(
    signature: Signature, name: str, call: ir.Call, implicit: int
) -> list[tuple[str | None, ir.Expr]]:
    """The keywords that `**name` stands for inside a function, in one call of it."""
    if name == signature.varkw:
        return [pair for pair in call.keywords() if not signature.takes_keyword(pair[0] or "")]
    given = argument_for(signature, name, call, implicit)
    if given is None:
        return [(None, ir.UNKNOWN)] if call.has_unpacking() else []
    return [] if ir.is_constant(given, None) else [(None, given)]


def _carried(signature: Signature, call: ir.Call, implicit: int, callee: ir.Expr) -> ir.Call:
    """`callee(*args, **kwargs)`, for a function whose parameters have those usual names."""
    names = {*signature.positional, *signature.keyword_only, signature.varargs, signature.varkw}
    args = _star_of(signature, "args", call, implicit) if "args" in names else ()
    mappings = [name for name in ("kwargs", "kwds") if name in names]
    keywords = [pair for name in mappings for pair in _keywords_of(signature, name, call, implicit)]
    return _call(callee, list(args), keywords)


def _substitute(
    function: Function, inner: ir.Call, call: ir.Call, implicit: int, callee: ir.Expr
) -> ir.Call | None:
    """A call in a function's body, with what one call of the function gives its `*` and `**`."""
    args: list[ir.Expr] = []
    keywords: list[tuple[str | None, ir.Expr]] = []
    for argument in inner.args:
        if type(argument) is not ir.Star:
            args.append(ir.UNKNOWN)
        elif name := _unchanged_parameter(function, argument.iterable):
            args += _star_of(function.signature, name, call, implicit)
        else:
            return None
    for keyword, value in inner.keywords():
        if keyword:
            keywords.append((keyword, ir.UNKNOWN))
        elif name := _unchanged_parameter(function, value):
            keywords += _keywords_of(function.signature, name, call, implicit)
        else:
            return None
    return _call(callee, args, keywords)


def _unchanged_parameter(function: Function, expr: ir.Expr) -> str:
    """The name of the parameter that an expression such as `kwargs or {}` stands for, or ""."""
    options = [
        option
        for option in ir.alternatives(expr)
        if option not in (ir.Dict((), ()), ir.Tuple(()), ir.List((), True))
    ]
    if len(options) != 1 or type(parameter := options[0]) is not ir.Param:
        return ""
    is_own = parameter.function == function.number and not modifies(function, parameter.name)
    default = function.record.defaults.get(parameter.name, ir.NONE)
    is_empty = default in (ir.NONE, ir.Tuple(()), ir.Dict((), ()))
    return parameter.name if is_own and is_empty else ""


def _call(
    callee: ir.Expr, args: list[ir.Expr], keywords: list[tuple[str | None, ir.Expr]]
) -> ir.Call:
    names, values = tuple(name for name, _ in keywords), tuple(value for _, value in keywords)
    return ir.Call(callee, tuple(args), names, values)
