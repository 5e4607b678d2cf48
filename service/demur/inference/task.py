"""The one interface to a loaded model, whether it classifies or upscales."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from demur.bundle.contents import AnyBundle
from demur.images import Channels, ImageSource
from demur.inference.terms import Terms
from demur.policy.conformal import p_values
from demur.policy.drift import ONE_LOOK, drift_limit
from demur.schema.arrays import Floats, Pixels
from demur.schema.errors import InferenceError, WrongTaskError
from demur.schema.model_info import AnyInfo

AnswerDict: TypeAlias = dict[str, Any]
Kind = TypeVar("Kind", bound="Task")


class Query(NamedTuple):
    """What differs between the requests in one batch, apart from their pixels."""

    id: str
    terms: Terms | None


class Task(ABC):
    """A bundle whose graph is open and has reproduced its probes. Thread-safe."""

    action: ClassVar[str]
    """The name of its route, and of its method on `demur.Model`."""
    verb: ClassVar[str]
    batch_size: ClassVar[int]
    """How many images to decode and answer together."""
    pictures: Mapping[str, str] = {}
    """The fields of an answer that hold a PNG, each with a tag for its file's name."""
    bundle: AnyBundle
    info: AnyInfo
    ood_reference: Floats | None
    """The calibration images' OOD scores, sorted."""

    @abstractmethod
    def read(self, image: ImageSource, *, channels: Channels | None, frame: int | None) -> Pixels:
        """Decode an image to the pixels that `answer` takes."""

    def terms(self) -> Terms | None:
        """What a plain request is answered under. None for a task that makes no claims."""
        return None

    @abstractmethod
    def answer(
        self, images: Sequence[Pixels], queries: Sequence[Query]
    ) -> list[AnswerDict | InferenceError]:
        """Answer in order. An image that the graph fails on fails alone."""

    def drift_limit(self, *, site: str | None = None, chance: float = ONE_LOOK) -> float:
        """The highest share of low OOD p-values that is not drift. It needs an `ood_reference`."""
        assert self.ood_reference is not None
        scores, group_size = self._familiar(site)
        found = p_values(scores, sorted_reference=self.ood_reference)
        return drift_limit(found, group_size=group_size, chance=chance)

    def _familiar(self, site: str | None) -> tuple[Floats, float]:
        """The OOD scores that the images of `site` should have, and the size of their groups."""
        assert self.ood_reference is not None
        return self.ood_reference, 1

    def require(self, kind: type[Kind]) -> Kind:
        """This model, for a job that only one kind can do."""
        if isinstance(self, kind):
            return self
        raise WrongTaskError(
            f"{self.info.name} {self.verb} images, and this needs a model that {kind.verb} them. "
            f"Call {self.action}(), or name another model."
        )
