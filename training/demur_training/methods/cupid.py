"""CUPID as one of a network's methods: where its plug-in sits, and the tail that it feeds."""

from typing import Literal

import torch
from torch import Tensor, nn

from demur.schema.errors import UsageError
from demur_training.methods.base import Method, Setup, Tensors
from demur_training.methods.plug_in import PlugIn, class_residual, cupid_loss, fit_plug_in
from demur_training.model.backbones import SmallCnn
from demur_training.model.frozen import FrozenTrunk
from demur_training.model.trunk import EMBEDDING_WIDTH, Features, Trunk

_BATCH = 64
_DRAWS_PER_EPOCH = 50 * _BATCH
_MAX_PASSES_PER_EPOCH = 6


class Cupid(Method):
    """Cut before the built-in backbone's last stage, after pooling, or at the embedding.

    Every tail holds the neck's ReLU, so none is linear with an exact null space.
    """

    classifies = False
    reads_logits = True

    def __init__(
        self,
        setup: Setup,
        *,
        cut: Literal["auto", "stage", "pooled", "embedding"] = "auto",
        eps: float = 0.5,
        deviation_weight: float = 0.3,
    ) -> None:
        super().__init__()
        staged = setup.trunk.built_in
        if cut == "stage" and not staged:
            raise UsageError("cupid.cut=stage needs the built-in backbone. Use cupid.cut=pooled.")
        if cut == "auto":
            # A pretrained backbone's thousands of features differ so much in scale that a move of
            # one size for all changes the prediction at random.
            cut = "embedding" if not staged else "stage" if setup.alone else "pooled"
        self.cut, self.spatial = cut, cut == "stage"
        width = setup.trunk.pooled_width if cut == "pooled" else EMBEDDING_WIDTH
        self.deviation_weight = deviation_weight
        # Summing the other classes gives 1 - p without cancellation.
        self.others = nn.Buffer(1 - torch.eye(setup.classes), persistent=False)
        self.plug_in = PlugIn(
            setup.trunk.widths[-2] if self.spatial else width,
            setup.classes,
            spatial=self.spatial,
            width=64 if setup.alone else 32,
            depth=2 if setup.alone else 1,
            eps=eps,
        )

    def forward(self, features: Features) -> Tensors:
        return self._outputs(features.trunk, self._front(features), features.logits)

    def fit_frozen(self, frozen: FrozenTrunk) -> None:
        """Fit on images that the trunk never saw, where it still errs."""

        def loss(front: Tensor, labels: Tensor) -> Tensors:
            logits = self._tail(frozen.trunk, front)
            found, shares = self._outputs(frozen.trunk, front, logits), logits.softmax(dim=1)
            # Unweighted, the many near-zero variances that see no error drag all the others down.
            weights = shares * (1 - shares) * logits.shape[1]
            return cupid_loss(
                output=logits,
                perturbed=found["cupid_logits"],
                residual=class_residual(logits, labels),
                log_var=found["cupid_log_var"],
                deviation=found["cupid_deviation"],
                deviation_weight=self.deviation_weight,
                weights=weights,
            )

        fronts, labels = frozen.gather("plugin", self._front, maps=self.spatial)
        check = frozen.gather("tune", self._front, maps=self.spatial)
        draws = min(_DRAWS_PER_EPOCH, _MAX_PASSES_PER_EPOCH * len(labels))
        self.plug_in.scale_to(fronts)
        fit_plug_in(
            self.plug_in,
            epoch=lambda: (
                loss(fronts[i], labels[i])
                for i in torch.randint(len(labels), [draws]).split(_BATCH)
            ),
            validate=lambda: loss(*check),
            rate=3e-3,
            judged_by="loss",
        )

    def _outputs(self, trunk: Trunk, front: Tensor, logits: Tensor) -> Tensors:
        moved, shares = self.plug_in(front), logits.softmax(dim=1)
        # A few held-out errors cannot teach the whole variance. So the plug-in only corrects that
        # of a calibrated classifier, p (1 - p), by a factor of e at most.
        calibrated = (shares * (shares @ self.others) + 1e-6).log()
        return {
            "logits": logits,
            "cupid_logits": self._tail(trunk, moved.features),
            "cupid_log_var": calibrated + moved.raw_log_var.tanh(),
            "cupid_deviation": moved.deviation,
        }

    def _front(self, features: Features) -> Tensor:
        if self.spatial:
            return features.early_maps[-1]
        return features.pooled if self.cut == "pooled" else features.embedding

    def _tail(self, trunk: Trunk, features: Tensor) -> Tensor:
        if self.spatial:
            assert isinstance(trunk.backbone, SmallCnn)
            features = trunk.backbone.stages[-1](features).mean(dim=(2, 3))
        embedding = features.relu() if self.cut == "embedding" else trunk.neck(features)
        logits: Tensor = trunk.classifier(embedding)
        return logits
