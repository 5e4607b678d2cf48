"""The types of the jobs' arguments. Python callers and the command get the same checks."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import wraps
from importlib.util import find_spec
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar, get_args, get_type_hints

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from demur.datasets.examples import composed
from demur.schema.errors import UsageError
from demur.text import plain_fault

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise ValueError("should be a list")
    return list(items)


def _in_order(items: Any) -> Any:
    if isinstance(items, set | frozenset):
        raise ValueError("should be a list, because the order matters")
    return items


def _as_path(path: Any) -> Any:
    if not isinstance(path, str | os.PathLike):
        raise ValueError("should be a path")
    return os.path.expanduser(path)  # noqa: PTH111 (pathlib would turn ./blood into blood)


def _as_share(share: Any) -> float:
    with suppress(ValueError):
        if 0 < (number := float(str(share))) < 1:  # By its text: float32's 0.02 is below 0.02.
            return number
    raise ValueError("should be between 0 and 1 (for 5%, pass 0.05)")


def _as_shape(size: Any) -> tuple[int, int]:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    found = re.fullmatch(r"\s*(\d{1,4})\s*(?:[x\u00d7,]\s*(\d{1,4})\s*)?", text, re.IGNORECASE)
    if not found or not all(8 <= int(side) <= 1024 for side in found.groups(found[1])):
        raise ValueError("should be a side from 8 to 1024, or HEIGHTxWIDTH such as 140x182")
    return int(found[1]), int(found[2] or found[1])


def _as_side_or_shape(size: Any) -> int | tuple[int, int]:
    shape = _as_shape(size)
    return shape[0] if str(size).strip().isdigit() else shape


StrPath: TypeAlias = Annotated[str | os.PathLike[str], BeforeValidator(_as_path)]
Paths = Annotated[Sequence[StrPath], BeforeValidator(_as_list)]
OneOrMorePaths = Annotated[
    Sequence[StrPath] | StrPath,
    Field(min_length=1),
    BeforeValidator(lambda x: [x] if isinstance(x, str | os.PathLike) else _as_list(x)),
]
Names = Annotated[Sequence[str], BeforeValidator(lambda x: [composed(str(n)) for n in _as_list(x)])]
OrderedNames = Annotated[Names, BeforeValidator(_in_order)]
Numbers = Annotated[Sequence[float], BeforeValidator(_as_list)]
Share = Annotated[float, BeforeValidator(_as_share)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Frames = Annotated[int, Field(ge=0, le=1000)]
Steps = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0)]
Shape = Annotated[str | int | tuple[int, int], BeforeValidator(_as_shape)]
SideOrShape = Annotated[str | int | tuple[int, int], BeforeValidator(_as_side_or_shape)]


@dataclass(frozen=True)
class Option:
    """Annotates an entry of a group in `options.py`."""

    help: str
    default: object = None


def option_of(annotation: object) -> Option | None:
    return next((each for each in get_args(annotation) if isinstance(each, Option)), None)


def _keywords(group: type) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(name, _KEYWORD, default=option.default, annotation=annotation)
        for name, annotation in get_type_hints(group, include_extras=True).items()
        if (option := option_of(annotation))
    ]


def checked(job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Check a job's arguments against their annotations, and raise UsageError for a wrong one.

    `**options: Unpack[Group]` becomes the group's keywords, and the job gets every one of them.
    """
    signature = inspect.signature(job)
    *own, last = signature.parameters.values()
    if last.kind is last.VAR_KEYWORD:
        signature = signature.replace(parameters=own + _keywords(*get_args(last.annotation)))

    @wraps(job)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for name in kwargs.keys() - signature.parameters.keys():
            hints = [f" Did you mean {n!r}?" for n in get_close_matches(name, signature.parameters)]
            raise TypeError(f"{job.__name__}() has no option {name!r}.{''.join(hints[:1])}")
        call = signature.bind(*args, **kwargs)
        for name, value in call.arguments.items():
            parameter = signature.parameters[name]
            kind = TypeAdapter(parameter.annotation, config={"arbitrary_types_allowed": True})
            try:
                call.arguments[name] = kind.validate_python(value)
            except ValidationError as error:
                fault = plain_fault(error.errors()[0]["msg"])
                shown = flag_of(name) if parameter.kind is _KEYWORD else name
                raise UsageError(
                    f"{shown} {fault.removeprefix('Input ')}, not {value!r:.200}."
                ) from None
        call.apply_defaults()
        return job(*call.args, **call.kwargs)

    # The validators would bury the names in help(), so the annotations stay out of the signature.
    run.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    run.__signature__ = signature.replace(parameters=bare)  # type: ignore[attr-defined]
    helps = [f"{n}: {o.help}" for n, each in run.__annotations__.items() if (o := option_of(each))]
    run.__doc__ = "\n".join([inspect.getdoc(job) or "", "", *helps])
    return run


def changed(options: Mapping[str, object], group: type) -> dict[str, object]:
    """Those of the group's options that are not at their defaults."""
    return {k.name: options[k.name] for k in _keywords(group) if options[k.name] != k.default}


def refuse_classifier_options(**given: object) -> None:
    for name, value in given.items():
        if value:
            raise UsageError(f"{flag_of(name)} applies only to a classifier. Leave it out.")


def require_torch(job: str) -> None:
    if not all(find_spec(name) for name in ("torch", "timm")):
        raise UsageError(f'demur {job} needs torch. In the checkout, run: pip install ".[train]"')


def named_classes(names: Iterable[str], classes: Sequence[str], *, option: str) -> tuple[str, ...]:
    """`names`, in the order of `classes`."""
    if unknown := [name for name in names if name not in classes]:
        raise UsageError(
            f"{option} names {', '.join(unknown)}, but the classes are {', '.join(classes)}."
        )
    return tuple(name for name in classes if name in names)


def flag_of(name: str) -> str:
    return f"--{name.rstrip('_').replace('_', '-')}"
