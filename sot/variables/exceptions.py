"""Exceptions."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from sot.variables.base import Raised, Var
from sot.variables.objects import ExceptionVar

if TYPE_CHECKING:
    from sot.variables.tracer import Tracer


def site_of(error: object) -> Hashable:
    """Where the traced code first raised this, if it is an exception that has been caught."""
    return error.raised_at if isinstance(error, ExceptionVar) else None


def caught(tr: Tracer, raised: Raised, site: Hashable) -> Var:
    """The exception as a handler gets it."""
    error = raised.error if isinstance(raised.error, Var) else ExceptionVar(raised.error, (), known=False)
    assert isinstance(error, ExceptionVar)
    return ExceptionVar(error.cls, error.items, error.known, site)
