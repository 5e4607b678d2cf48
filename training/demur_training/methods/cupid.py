"""CUPID as one of a network's methods: where its plug-in sits, and the tail that it feeds."""

from typing import Literal

from torch import Tensor

from demur.schema.errors import UsageError
from demur_training.methods.base import Method, Setup, Tensors
from demur_training.methods.plug_in import PlugIn, fit_classifier_plug_in
from demur_training.model.backbones import SmallCnn
from demur_training.model.frozen import Frozen
from demur_training.model.trunk import Features, Trunk


class Cupid(Method):
    """Cut before the built-in backbone's last stage, or after pooling, which is far cheaper.

    Either tail holds the neck's ReLU, so neither is linear with an exact null space.
    """

    classifies = False
    reads_logits = True

    def __init__(
        self,
        setup: Setup,
        *,
        cut: Literal["auto", "stage", "pooled"] = "auto",
        eps: float = 0.5,
        deviation_weight: float = 0.01,
    ) -> None:
        super().__init__()
        backbone = setup.trunk.backbone
        staged = isinstance(backbone, SmallCnn)
        if cut == "stage" and not staged:
            raise UsageError("cupid.cut=stage needs the built-in backbone. Use cupid.cut=pooled.")
        self.spatial = cut == "stage" or (cut == "auto" and setup.alone and staged)
        self.deviation_weight = deviation_weight
        self.plug_in = PlugIn(
            backbone.widths[-2 if self.spatial else -1],
            setup.classes,
            spatial=self.spatial,
            width=64 if setup.alone else 32,
            eps=eps,
        )

    def forward(self, features: Features) -> Tensors:
        moved = self.plug_in(self._front(features))
        return {
            "logits": features.logits,
            "cupid_logits": self._tail(features.trunk, moved.features),
            "cupid_log_var": moved.log_var,
            "cupid_deviation": moved.deviation,
        }

    def fit_frozen(self, frozen: Frozen) -> None:
        fit_classifier_plug_in(
            self.plug_in,
            lambda features: self._tail(frozen.trunk, features),
            fit=frozen.gather(frozen.plugin, self._front),
            check=frozen.gather(frozen.tune, self._front),
            deviation_weight=self.deviation_weight,
        )

    def _front(self, features: Features) -> Tensor:
        return features.maps[-2] if self.spatial else features.pooled

    def _tail(self, trunk: Trunk, features: Tensor) -> Tensor:
        if self.spatial:
            assert isinstance(trunk.backbone, SmallCnn)
            features = trunk.backbone.stages[-1](features).mean(dim=(2, 3))
        logits: Tensor = trunk.classifier(trunk.neck(features))
        return logits
