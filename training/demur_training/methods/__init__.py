"""Every method and baseline, one module each, behind `Method`."""

from demur_training.methods.base import Method
from demur_training.methods.baselines import Energy, Gamblers, OutlierExposure, Softmax
from demur_training.methods.cupid import Cupid
from demur_training.methods.dropout import Ensemble, HeadDropout, McDropout
from demur_training.methods.fitted import Mahalanobis, Quality
from demur_training.methods.gem import Gem
from demur_training.methods.marvel import Marvel
from demur_training.methods.sync import SelectiveNet, Sync

METHODS: dict[str, type[Method]] = {
    "sync": Sync,
    "dropout": HeadDropout,
    "gem": Gem,
    "marvel": Marvel,
    "cupid": Cupid,
    "mahalanobis": Mahalanobis,
    "quality": Quality,
    "softmax": Softmax,
    "energy": Energy,
    "mc_dropout": McDropout,
    "ensemble": Ensemble,
    "selectivenet": SelectiveNet,
    "gamblers": Gamblers,
    "outlier_exposure": OutlierExposure,
}
DEFAULT_METHODS = ("sync", "dropout", "gem", "marvel", "cupid", "mahalanobis", "quality")
