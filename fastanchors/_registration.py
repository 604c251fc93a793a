"""What torch needs to know of an op besides its kernels: its results' shapes and derivatives.

Most ops that have a derivative also have a private twin without one, which is quicker to call. A
function takes the twin when :func:`is_plain` says that nothing could tell the difference.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import has_torch_function_unary
from torch.utils._pytree import _register_namedtuple, tree_leaves

from ._arguments import is_transformed, working_dtype

Function: TypeAlias = Callable[..., Any]
Kind = TypeVar("Kind", bound=type)

library = torch.library.Library("fastanchors", "FRAGMENT")


def is_plain(*inputs: Tensor) -> bool:
    """Whether the call is eager and unobserved, on ordinary tensors, and needs no derivative.

    A recorded program may be given inputs that need gradients later, so it never counts.
    """
    if is_compiling() or has_torch_function_unary(None) or _len_torch_dispatch_stack():
        return False
    for value in inputs:
        if type(value) is not Tensor or (value.requires_grad and is_grad_enabled()):
            return False
    if inputs and inputs[0].is_meta:
        return False
    return not (
        _are_functorch_transforms_active() or forward_ad._current_level >= 0 or _is_tracing()
    )


def storable(module: str) -> Callable[[Kind], Kind]:
    """Lets torch.export save a named tuple. Programs hold ``module``, its public home."""

    def register(kind: Kind) -> Kind:
        _register_namedtuple(kind, serialized_type_name=f"{module}.{kind.__name__}")
        return kind

    return register


def by_name(op: Any) -> Callable[..., dict[str, Any]]:
    """A function from a call's arguments to all of the schema's by name, defaults included."""
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return lambda *args, **kwargs: defaults | dict(zip(defaults, args)) | kwargs


def shapes(*overloads: Any) -> Callable[[Function], Function]:
    """Registers the results' shapes, for torch.compile, torch.export and meta tensors.

    The function gets every argument by name. Only the real kernels check them.
    """

    def register(function: Function) -> Function:
        for op in overloads:
            torch.library.register_fake(op, _fake_kernel(op, function))
        return function

    return register


def _fake_kernel(op: Any, function: Function) -> Function:
    name_all = by_name(op)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        given = name_all(*args, **kwargs)
        # One meta tensor among real ones leads here too, and nothing would fill the result.
        tensors = [(n, x) for n in given for x in tree_leaves(given[n]) if isinstance(x, Tensor)]
        for name, value in tensors:
            device, numbers = tensors[0][1].device, name == "image_info" and value.is_cpu
            if value.device != device and not numbers:
                raise ValueError(
                    f"{name.replace('image_info', 'image_sizes')} must be on {device} like the "
                    f"other inputs, got {value.device}"
                )
        return function(**given)

    return kernel


def reals(shape: Sequence[Any], *inputs: Tensor) -> Tensor:
    """A result in the working precision of ``inputs``."""
    return inputs[0].new_empty(shape, dtype=working_dtype(*inputs))


def integers(shape: Sequence[Any], like: Tensor) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


def places(max_output: int | None) -> Any:
    """The length of a padded result."""
    return torch.library.get_ctx().new_dynamic_size() if max_output is None else max_output


def without_derivative(*overloads: Any) -> None:
    """For twins and integer results. Otherwise a backward pass through them would only warn."""
    for op in overloads:
        library.impl(op, torch.library.fallthrough_kernel, "Autograd")


def derivative(op: Any) -> Callable[[Function], Function]:
    """Registers ``function(run, **arguments)``, which is called when a derivative may be wanted.

    ``run()`` gives the op's results without one. Unlike ``torch.library.register_autograd``, this
    also sees forward mode and ``torch.func``.
    """
    name_all = by_name(op)

    def register(function: Function) -> Function:
        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            def run() -> Any:
                with torch._C._AutoDispatchBelowAutograd():
                    return op.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)

            if not (is_transformed() or (is_grad_enabled() and torch._C._any_requires_grad(*args))):
                return run()
            return function(run, **name_all(*map(_savable, args), **kwargs))

        library.impl(op, kernel, "Autograd", with_keyset=True)
        return function

    return register


def as_last_derivative(op: Any, of: Any) -> None:
    """For the kernel of a first derivative. Higher ones come from the forward op's formula."""

    @derivative(op)
    def refuse(run: Function, **_: Any) -> None:
        raise RuntimeError(f"{op.name()} has no derivative; differentiate {of.name()}")


def _savable(value: Any) -> Any:
    """Autograd refuses to save a tensor that was made under ``inference_mode``."""
    if isinstance(value, list) and value and isinstance(value[0], Tensor):
        return [_savable(level) for level in value]
    return value.clone() if isinstance(value, Tensor) and value.is_inference() else value


def with_derivative_of(formula: Tensor, result: Tensor) -> Tensor:
    """The values of a kernel's ``result``, with the derivatives of the same in plain torch."""
    # Under nested transforms, the outer ones have given `result` a derivative already.
    return result.detach() - (formula.detach() - formula).nan_to_num()


def with_pullback(
    run: Function, formula: Function, pullback: Function, *inputs: Tensor | None
) -> Tensor:
    """``run()``, with a quick way to its first derivative in reverse mode.

    That is ``pullback(grad, wanted, *inputs)``, which gives a gradient or None for each input.
    Any other derivative is that of ``formula(*inputs)``.
    """
    if is_transformed():
        return with_derivative_of(formula(*inputs), run())
    return _Pullback.apply(run, formula, pullback, *inputs)


class _Pullback(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, run: Function, formula: Function, pullback: Function, *inputs: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(*inputs)
        ctx.formula, ctx.pullback = formula, pullback
        return run()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, wanted = ctx.saved_tensors, ctx.needs_input_grad[3:]
        if not (is_transformed() or is_grad_enabled()):
            with torch._C._AutoDispatchBelowAutograd():  # which spares its op a turn in Python
                return None, None, None, *ctx.pullback(grad, wanted, *inputs)

        def formula(*moving: Tensor) -> Tensor:
            rest = iter(moving)
            return ctx.formula(*[next(rest) if w else x for x, w in zip(inputs, wanted)])

        moving = [x for x, w in zip(inputs, wanted) if w]
        if is_transformed():
            found = iter(torch.func.vjp(formula, *moving)[1](grad))
        else:  # torch.func would refuse a checkpoint's hooks here
            # Aliases keep the inputs apart, should one be computed from another.
            moving = [x.view_as(x) for x in moving]
            found = iter(torch.autograd.grad(formula(*moving), moving, grad, create_graph=True))
        return None, None, None, *[next(found) if w else None for w in wanted]
