"""Sees which Python functions run, without patching them: ``accelerate`` would honour a patch."""

import contextlib
import inspect
import sys


@contextlib.contextmanager
def watched(functions):
    """Gives the set of names of those (owner, name) functions that ran inside the block."""
    names = {
        inspect.unwrap(getattr(owner, name)).__code__: f"{owner.__name__.split('.')[-1]}.{name}"
        for owner, name in functions
    }
    ran, before = set(), sys.getprofile()

    def note(frame, event, _):
        if event == "call" and frame.f_code in names:
            ran.add(names[frame.f_code])

    sys.setprofile(note)
    try:
        yield ran
    finally:
        sys.setprofile(before)


@contextlib.contextmanager
def forbidden(functions):
    with watched(functions) as ran:
        yield
    assert not ran, f"stock code ran: {sorted(ran)}"
